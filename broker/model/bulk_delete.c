#include "broker/model/bulk_delete.h"

#include "broker/broker.h"

enum {
    QUEUES_AT_ONCE = 1024, /* What the last command may take with it. */
    QUEUES_IN_STEP = 128,
    BINDINGS_AT_ONCE = 1024,
};

/* ---- Vhosts ---- */

struct bulk_delete {
    struct request step;
    struct broker *broker;
    struct list in_all;
    struct request_slot caller;
    struct bytes name;
    uint32_t cursor;
    size_t steps_left; /* Clients may be adding more meanwhile. */
};

/* Those that its deletion would remove now. */
static size_t count_queues(const struct vhost *vhost)
{
    return vhost && !vhost_is_protected(vhost) ? vhost->queues.count : 0;
}

/* A protection may be ahead of these commands in the log, and not yet applied here. */
static void delete_some_queues(struct bulk_delete *job, const struct vhost *vhost)
{
    struct command command = {.kind = COMMAND_DELETE_QUEUE, .flags = FLAG_IF_UNPROTECTED};
    for (size_t count = 0; count < QUEUES_IN_STEP;) {
        for (struct hash_link *link = hash_scan(&vhost->queues, &job->cursor); link; link = link->next, count++) {
            command.id = CONTAINER_OF(link, struct declared_queue, by_name)->identity.id;
            request_cancel(&job->step);
            topology_submit(&job->broker->topology, &command, &job->step);
        }
    }
}

static void destroy(struct bulk_delete *job)
{
    request_cancel(&job->step);
    request_slot_take(&job->caller);
    list_remove(&job->in_all);
    bytes_free(job->name);
    free(job);
}

static void finish(struct bulk_delete *job)
{
    struct command command = {.kind = COMMAND_DELETE_VHOST, .vhost = job->name};
    if (request_failed(&job->step))
        request_slot_complete(&job->caller, job->broker->loop, &job->step.err);
    else
        topology_submit(&job->broker->topology, &command, request_slot_take(&job->caller));
    destroy(job);
}

/* Only the last command of a step is awaited, because they are applied in order. */
static void take_step(struct task *task)
{
    struct bulk_delete *job = CONTAINER_OF(task, struct bulk_delete, step.done);
    const struct vhost *vhost = vhost_find(job->broker, job->name);
    if (request_failed(&job->step) || job->steps_left-- == 0 || count_queues(vhost) <= QUEUES_AT_ONCE)
        finish(job);
    else
        delete_some_queues(job, vhost);
}

void bulk_delete_vhost(struct broker *broker, struct bytes name, struct request *request)
{
    struct bulk_delete *job = xmalloc(sizeof *job);
    *job = (struct bulk_delete){
        .step.done.run = take_step,
        .broker = broker,
        .name = bytes_copy(name),
        .steps_left = count_queues(vhost_find(broker, name)) / QUEUES_IN_STEP,
    };
    request_slot_put(&job->caller, request);
    list_add(&broker->bulk_deletes.vhosts, &job->in_all);
    take_step(&job->step.done);
}

/* ---- Exchanges ---- */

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

/* ---- Opening and closing ---- */

void bulk_deletes_init(struct bulk_deletes *all, struct loop *loop)
{
    static const struct job_type type = {unbind_next, LOOP_BUDGET / BINDINGS_AT_ONCE, NULL};
    *all = (struct bulk_deletes){.exchanges = RING_OF(struct exchange *), .job = job_of(loop, &type)};
    list_init(&all->vhosts);
}

void bulk_deletes_free(struct bulk_deletes *all)
{
    LIST_EACH (job, &all->vhosts, struct bulk_delete, in_all)
        destroy(job);
    while (all->exchanges.count)
        destroy_first_exchange(all);
    ring_free(&all->exchanges);
    task_cancel(&all->job.task);
}
