#include "broker/remote/fence.h"

#include "broker/model/state.h"
#include "broker/remote/absent_consumers.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"

/* Milliseconds. By then the node that asked for the fence has given up on its deletion. */
enum { LIFT_DELAY = TOPOLOGY_TIMEOUT + 1000 };

struct fence {
    struct declared_queue *queue;
    uint64_t number;
    bool is_stored;
    struct request storing;
    struct list requests; /* These wait for the fence to be stored. */
    struct timer lift;
};

static struct broker *broker_of(const struct fence *fence)
{
    return fence->queue->vhost->broker;
}

bool fence_check_conditions(struct queue *queue, struct delete_conditions conditions, struct error *err)
{
    const char *label = queue->identity->label;
    struct queue_counts counts = queue_count(queue);
    if (conditions.if_empty && counts.ready > 0)
        return error_set(err, ERROR_INVALID, "%s not empty", label);
    if (conditions.if_unused && counts.consumers > 0)
        return error_set(err, ERROR_INVALID, "%s in use", label);
    return true;
}

static void answer_requests(struct fence *fence)
{
    LIST_EACH (request, &fence->requests, struct request, done.link) {
        request->count = fence->number;
        request_complete(request, broker_of(fence)->loop);
    }
}

/* Storing fails only when the queue stops serving, which has destroyed the fence before this runs. */
static void on_stored(struct task *task)
{
    struct fence *fence = CONTAINER_OF(task, struct fence, storing.done);
    fence->is_stored = true;
    answer_requests(fence);
}

static void ask_for_lifting(struct timer *timer)
{
    const struct fence *fence = CONTAINER_OF(timer, struct fence, lift);
    const struct queue_identity *identity = &fence->queue->identity;
    logger_warning("%s was fenced for a deletion that has not come, and refuses publishes until that is cancelled",
                   identity->label);
    topology_submit(broker_of(fence), (struct command){COMMAND_LIFT_FENCE, .deletion = {identity->id, fence->number}},
                    NULL);
}

static struct fence *create(struct declared_queue *queue, uint64_t number)
{
    struct fence *fence = queue->fence = xmalloc(sizeof *fence);
    *fence =
        (struct fence){.queue = queue, .number = number, .storing.done.run = on_stored, .lift.fire = ask_for_lifting};
    list_init(&fence->requests);
    queue->local->is_fenced = true;
    return fence;
}

static void destroy(struct fence *fence)
{
    struct declared_queue *queue = fence->queue;
    struct loop *loop = broker_of(fence)->loop;
    LIST_EACH (request, &fence->requests, struct request, done.link) {
        error_format(&request->err, ERROR_INVALID, "%s could not be fenced for its deletion", queue->identity.label);
        request_complete(request, loop);
    }
    request_cancel(&fence->storing);
    timer_cancel(loop, &fence->lift);
    if (queue->local)
        queue->local->is_fenced = queue->local->refuses_consumers = false;
    queue->fence = NULL;
    free(fence);
}

/* On a node that stands alone a deletion is never given up, and a crash ends it together with its fence. */
static struct fence *begin(struct broker *broker, struct declared_queue *queue)
{
    struct fence *fence = create(queue, MAX(queue->local->replica->fence, queue->lifted_fence) + 1);
    fence->is_stored = !broker->options.dialer;
    if (fence->is_stored)
        return fence;
    queue_log_fence(queue->local, fence->number, &fence->storing);
    timer_set(broker->loop, &fence->lift, LIFT_DELAY);
    return fence;
}

static bool check(const struct declared_queue *queue, struct delete_conditions conditions, struct error *err)
{
    if (!queue->local->replica)
        return error_set(err, ERROR_INVALID, "%s cannot be read, and so can be deleted only without conditions",
                         queue->identity.label);
    if (conditions.if_unused && absent_consumers_exist(queue->vhost->broker, queue))
        return error_set(err, ERROR_INVALID, "%s in use, by consumers on a node that is out of reach",
                         queue->identity.label);
    return fence_check_conditions(queue->local, conditions, err);
}

void fence_raise(struct broker *broker, struct declared_queue *queue, struct delete_conditions conditions,
                 struct request *request)
{
    if (!check(queue, conditions, &request->err)) {
        request_complete(request, broker->loop);
        return;
    }
    struct fence *fence = queue->fence ? queue->fence : begin(broker, queue);
    queue->local->refuses_consumers |= conditions.if_unused;
    list_add(&fence->requests, &request->done.link);
    if (fence->is_stored)
        answer_requests(fence);
}

/* The deletion of an inherited fence may have committed, or may never be submitted. Only the topology can tell. */
static void inherit(struct broker *broker, struct declared_queue *queue)
{
    struct fence *fence = create(queue, queue->local->replica->fence);
    fence->is_stored = true;
    /* The log does not say whether it was for `if_unused`, which only a classic queue's clients can ask for. */
    queue->local->refuses_consumers = queue_traits(queue->identity.spec.type).delete_conditions == CONDITIONS_CHECKED;
    timer_set(broker->loop, &fence->lift, 0);
}

void fence_update(struct broker *broker, struct declared_queue *queue)
{
    const struct replica *replica = queue->local ? queue->local->replica : NULL;
    bool serves = replica && replica->serving;
    if (queue->fence && (!serves || queue->fence->number <= queue->lifted_fence))
        destroy(queue->fence);
    if (!queue->fence && serves && replica->fence > queue->lifted_fence)
        inherit(broker, queue);
}

bool apply_lift_fence(struct broker *broker, struct vhost *vhost, const struct command *command, struct error *err)
{
    struct declared_queue *queue = declared_queue_by_id(broker, command->deletion.queue_id);
    if (queue) {
        queue->lifted_fence = MAX(queue->lifted_fence, command->deletion.fence);
        fence_update(broker, queue);
    }
    return true;
}
