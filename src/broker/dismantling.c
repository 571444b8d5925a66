#include "broker/dismantling.h"

#include "broker/broker.h"
#include "broker/describe.h"

enum {
    AT_ONCE_MAX = 1024, /* Queues or bindings that the last command may take with it. */
    STEP_SIZE = 256,
};

struct dismantling {
    struct request step;
    struct broker *broker;
    struct list in_broker;
    struct list caller; /* Its request, unless that has been cancelled. */
    struct command last;
    uint32_t cursor;
    size_t steps_left; /* Clients may be adding more meanwhile. */
};

/* The queues or bindings that the command would remove now. */
static size_t count_parts(const struct broker *broker, const struct command *command)
{
    const struct vhost *vhost = vhost_find(broker, command->vhost);
    if (!vhost)
        return 0;
    if (command->kind == COMMAND_DELETE_VHOST)
        return vhost_is_protected(vhost) ? 0 : vhost->queues.count;
    const struct exchange *exchange = vhost_find_exchange(vhost, command->name);
    return exchange && !(command->flags & FLAG_IF_UNUSED) ? exchange->by_identity.count : 0;
}

static void delete_some_queues(struct dismantling *job, const struct vhost *vhost)
{
    for (size_t count = 0; count < STEP_SIZE;) {
        for (struct hash_link *link = hash_scan(&vhost->queues, &job->cursor); link; link = link->next, count++) {
            uint64_t id = CONTAINER_OF(link, struct declared_queue, by_name)->identity.id;
            request_cancel(&job->step);
            topology_submit(&job->broker->topology, &(struct command){.kind = COMMAND_DELETE_QUEUE, .id = id},
                            &job->step);
        }
    }
}

static void remove_some_bindings(struct dismantling *job, const struct vhost *vhost)
{
    const struct exchange *exchange = vhost_find_exchange(vhost, job->last.name);
    size_t count = 0;
    LIST_EACH (binding, &exchange->bindings, struct binding, in_source) {
        if (count++ == STEP_SIZE)
            break;
        struct command command = describe_binding(vhost, exchange, &binding->spec);
        command.kind = COMMAND_UNBIND;
        request_cancel(&job->step);
        topology_submit(&job->broker->topology, &command, &job->step);
    }
}

static void destroy(struct dismantling *job)
{
    request_cancel(&job->step);
    list_remove(&job->in_broker);
    bytes_free(job->last.vhost);
    bytes_free(job->last.name);
    free(job);
}

static void finish(struct dismantling *job)
{
    struct request *request = LIST_POP(&job->caller, struct request, done.link);
    if (!request_failed(&job->step)) {
        topology_submit(&job->broker->topology, &job->last, request);
    } else if (request) {
        request->err = job->step.err;
        request_complete(request, job->broker->loop);
    }
    destroy(job);
}

/* Only the last command of a step is awaited, because they are applied in order. */
static void take_step(struct task *task)
{
    struct dismantling *job = CONTAINER_OF(task, struct dismantling, step.done);
    if (request_failed(&job->step) || job->steps_left-- == 0 || count_parts(job->broker, &job->last) <= AT_ONCE_MAX)
        finish(job);
    else if (job->last.kind == COMMAND_DELETE_VHOST)
        delete_some_queues(job, vhost_find(job->broker, job->last.vhost));
    else
        remove_some_bindings(job, vhost_find(job->broker, job->last.vhost));
}

void dismantling_submit(struct broker *broker, const struct command *command, struct request *request)
{
    size_t parts = count_parts(broker, command);
    if (parts <= AT_ONCE_MAX) {
        topology_submit(&broker->topology, command, request);
        return;
    }
    struct dismantling *job = xmalloc(sizeof *job);
    *job = (struct dismantling){
        .step.done.run = take_step, .broker = broker, .last = *command, .steps_left = parts / STEP_SIZE};
    job->last.vhost = bytes_copy(command->vhost);
    job->last.name = bytes_copy(command->name);
    list_init(&job->caller);
    list_add(&job->caller, &request->done.link);
    list_add(&broker->dismantlings, &job->in_broker);
    take_step(&job->step.done);
}

void dismantlings_free(struct broker *broker)
{
    LIST_EACH (job, &broker->dismantlings, struct dismantling, in_broker)
        destroy(job);
}
