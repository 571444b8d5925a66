#include "broker/model/bulk_delete.h"

#include "broker/model/state.h"

enum { BINDINGS_AT_ONCE = 1024 };

static void destroy_first_exchange(struct bulk_deletes *all)
{
    exchange_destroy(RING_AT(&all->exchanges, struct exchange *, 0));
    ring_pop(&all->exchanges);
}

static enum job_status unbind_next(struct job *job)
{
    struct bulk_deletes *all = CONTAINER_OF(job, struct bulk_deletes, job);
    struct list *bindings = &RING_AT(&all->exchanges, struct exchange *, 0)->bindings;
    if (list_empty(bindings))
        destroy_first_exchange(all);
    else
        exchange_unbind(LIST_FIRST(bindings, struct binding, in_source));
    return all->exchanges.count ? JOB_AGAIN : JOB_WAIT;
}

void bulk_delete_exchange(struct broker *broker, struct exchange *exchange)
{
    if (exchange->by_identity.count <= BINDINGS_AT_ONCE) {
        exchange_destroy(exchange);
        return;
    }
    exchange->is_deleted = true;
    RING_PUSH(&broker->bulk_deletes.exchanges, struct exchange *) = exchange;
    job_wake(&broker->bulk_deletes.job);
}

void bulk_deletes_init(struct bulk_deletes *all, struct loop *loop)
{
    static const struct job_type type = {unbind_next, LOOP_BUDGET / BINDINGS_AT_ONCE, NULL};
    *all = (struct bulk_deletes){.exchanges = RING_OF(struct exchange *), .job = job_of(loop, &type)};
}

void bulk_deletes_free(struct bulk_deletes *all)
{
    while (all->exchanges.count)
        destroy_first_exchange(all);
    ring_free(&all->exchanges);
    task_cancel(&all->job.task);
}
