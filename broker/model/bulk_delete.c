#include "broker/model/bulk_delete.h"

#include "broker/model/state.h"

enum { BINDINGS_AT_ONCE = 1024 };

/* Both free one binding, or else its owner, and return whether there is more. */
static bool shrink_exchange(struct exchange *exchange)
{
    struct list *bindings = list_empty(&exchange->bindings) ? &exchange->retired : &exchange->bindings;
    struct binding *binding = LIST_FIRST(bindings, struct binding, in_source);
    if (!binding) {
        exchange_destroy(exchange);
        return false;
    }
    exchange_unbind(binding);
    return true;
}

static bool shrink_queue(struct declared_queue *queue)
{
    struct binding *binding = LIST_FIRST(&queue->destination.bindings, struct binding, in_destination);
    if (!binding) {
        free(queue);
        return false;
    }
    exchange_unbind(binding);
    return true;
}

static enum job_status unbind_next(struct job *job)
{
    struct bulk_deletes *all = CONTAINER_OF(job, struct bulk_deletes, job);
    if (all->exchanges.count) {
        if (!shrink_exchange(RING_AT(&all->exchanges, struct exchange *, 0)))
            ring_pop(&all->exchanges);
    } else if (all->queues.count && !shrink_queue(RING_AT(&all->queues, struct declared_queue *, 0))) {
        ring_pop(&all->queues);
    }
    return all->exchanges.count || all->queues.count ? JOB_AGAIN : JOB_WAIT;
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

void bulk_delete_queue(struct broker *broker, struct declared_queue *queue)
{
    for (unsigned i = 0; i <= BINDINGS_AT_ONCE; i++)
        if (!shrink_queue(queue))
            return;
    RING_PUSH(&broker->bulk_deletes.queues, struct declared_queue *) = queue;
    job_wake(&broker->bulk_deletes.job);
}

void bulk_deletes_init(struct bulk_deletes *all, struct loop *loop)
{
    static const struct job_type type = {unbind_next, LOOP_BUDGET / BINDINGS_AT_ONCE, NULL};
    *all = (struct bulk_deletes){RING_OF(struct exchange *), RING_OF(struct declared_queue *), job_of(loop, &type)};
}

void bulk_deletes_free(struct bulk_deletes *all)
{
    while (unbind_next(&all->job) == JOB_AGAIN)
        continue;
    ring_free(&all->exchanges);
    ring_free(&all->queues);
    task_cancel(&all->job.task);
}
