/* bulk_delete.h: deleting what has so many parts that to do it at once would hold up the loop.
 * Failure: a vhost whose deletion fails or is cut short keeps the queues that are left, and can be deleted again. An
 * exchange goes whole or not at all. */
#pragma once

#include "core/base/job.h"
#include "exchange/exchange.h"
#include "queues/request.h"

struct broker;

/* Lives inside the broker. */
struct bulk_deletes {
    struct list vhosts;
    struct ring exchanges; /* Of struct exchange pointers. */
    struct job job;
};

void bulk_deletes_init(struct bulk_deletes *all, struct loop *loop);
void bulk_deletes_free(struct bulk_deletes *all);

/* Submits the deletion of most of its queues, a few at a time, and then its own. */
void bulk_delete_vhost(struct broker *broker, struct bytes name, struct request *request);
/* As exchange_destroy(), for one that has left its vhost's table. Its bindings may stay for some turns on
 * their destinations' lists, where `is_deleted` of their source tells them from real ones. */
void bulk_delete_exchange(struct broker *broker, struct exchange *exchange);
