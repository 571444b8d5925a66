/* bulk_delete.h: frees an exchange or a queue with so many bindings that doing it at once would hold up the loop. */
#pragma once

#include "core/base/job.h"
#include "exchange/exchange.h"

struct broker;
struct declared_queue;

/* Lives inside the broker. */
struct bulk_deletes {
    struct ring exchanges; /* Of struct exchange pointers. */
    struct ring queues;    /* Of struct declared_queue pointers. */
    struct job job;
};

void bulk_deletes_init(struct bulk_deletes *all, struct loop *loop);
void bulk_deletes_free(struct bulk_deletes *all);

/* As exchange_destroy(), for an exchange that has left its vhost's table. Its bindings may stay on their destinations'
 * lists for some turns of the loop, where `is_deleted` of their source marks them. */
void bulk_delete_exchange(struct broker *broker, struct exchange *exchange);
/* Frees the queue's retired bindings, and then its memory, which is all that is left of it. */
void bulk_delete_queue(struct broker *broker, struct declared_queue *queue);
