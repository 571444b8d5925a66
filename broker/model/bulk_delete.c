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
    struct list caller; /* Its request, unless that has been cancelled. */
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
    list_remove(&job->in_all);
    bytes_free(job->name);
    free(job);
}

static void finish(struct bulk_delete *job)
{
    struct request *request = LIST_POP(&job->caller, struct request, done.link);
    if (!request_failed(&job->step)) {
        topology_submit(&job->broker->topology, &(struct command){.kind = COMMAND_DELETE_VHOST, .vhost = job->name},
                        request);
    } else if (request) {
        request->err = job->step.err;
        request_complete(request, job->broker->loop);
    }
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
    list_init(&job->caller);
    list_add(&job->caller, &request->done.link);
    list_add(&broker->bulk_deletes.vhosts, &job->in_all);
    take_step(&job->step.done);
}

/* ---- Exchanges ---- */

static void destroy_first_exchange(struct bulk_deletes *all)
{
    exchange_destroy(RING_AT(&all->exchanges, struct exchange *, 0));
    ring_pop(&all->exchanges);
}

static void sweep(struct task *task)
{
    struct broker *broker = CONTAINER_OF(task, struct broker, bulk_deletes.sweep);
    struct bulk_deletes *all = &broker->bulk_deletes;
    struct list *bindings = &(RING_AT(&all->exchanges, struct exchange *, 0))->bindings;
    for (size_t left = BINDINGS_AT_ONCE; left > 0 && !list_empty(bindings); left--)
        exchange_unbind(LIST_FIRST(bindings, struct binding, in_source));
    if (list_empty(bindings))
        destroy_first_exchange(all);
    if (all->exchanges.count)
        loop_yield(broker->loop, task);
}

void bulk_delete_exchange(struct broker *broker, struct exchange *exchange)
{
    if (exchange->by_identity.count <= BINDINGS_AT_ONCE) {
        exchange_destroy(exchange);
        return;
    }
    exchange->is_deleted = true;
    RING_PUSH(&broker->bulk_deletes.exchanges, struct exchange *) = exchange;
    loop_yield(broker->loop, &broker->bulk_deletes.sweep);
}

/* ---- Opening and closing ---- */

void bulk_deletes_init(struct bulk_deletes *all)
{
    *all = (struct bulk_deletes){.exchanges = RING_OF(struct exchange *), .sweep.run = sweep};
    list_init(&all->vhosts);
}

void bulk_deletes_free(struct bulk_deletes *all)
{
    LIST_EACH (job, &all->vhosts, struct bulk_delete, in_all)
        destroy(job);
    while (all->exchanges.count)
        destroy_first_exchange(all);
    ring_free(&all->exchanges);
    task_cancel(&all->sweep);
}
