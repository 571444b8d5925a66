/* bulk_delete.h: deletes an exchange with so many bindings that removing them at once would hold up the loop. */
#pragma once

#include "core/base/job.h"
#include "exchange/exchange.h"

struct broker;

/* Lives inside the broker. */
struct bulk_deletes {
    struct ring exchanges; /* Of struct exchange pointers. */
    struct job job;
};

void bulk_deletes_init(struct bulk_deletes *all, struct loop *loop);
void bulk_deletes_free(struct bulk_deletes *all);

/* As exchange_destroy(), for an exchange that has left its vhost's table. Its bindings may stay on their destinations'
 * lists for some turns of the loop, where `is_deleted` of their source marks them. */
void bulk_delete_exchange(struct broker *broker, struct exchange *exchange);
