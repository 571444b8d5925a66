#include "broker/remote/deletion.h"

#include "broker/auth/principal.h"
#include "broker/model/state.h"
#include "broker/remote/remote.h"
#include "broker/topology/proposals.h"

/* Milliseconds. */
enum { CONTACT_POLL_TIME = 50, FENCING_TIME = 10000 };
/* A failover cancels the attempt that it interrupts. */
enum { ATTEMPTS_MAX = 3 };

struct deletion {
    struct request step;
    struct timer timer;
    struct broker *broker;
    struct list in_broker;
    struct request_slot caller;
    struct principal *actor;
    uint64_t queue_id, began_at, ready_count;
    struct delete_conditions conditions;
    unsigned attempts_left;
    bool is_expiry;
};

static struct declared_queue *queue_of(const struct deletion *deletion)
{
    return declared_queue_by_id(deletion->broker, deletion->queue_id);
}

static bool can_fence(const struct broker *broker)
{
    return cluster_supports(&broker->cluster, FEATURE_VERSION_2);
}

static void destroy(struct deletion *deletion)
{
    request_cancel(&deletion->step);
    timer_cancel(deletion->broker->loop, &deletion->timer);
    request_slot_take(&deletion->caller);
    list_remove(&deletion->in_broker);
    principal_release(deletion->actor);
    free(deletion);
}

/* Completes the caller's request with the outcome of the last step. */
static void finish(struct deletion *deletion)
{
    struct declared_queue *queue = queue_of(deletion);
    if (deletion->caller.request)
        deletion->caller.request->count = deletion->ready_count;
    request_slot_complete(&deletion->caller, deletion->broker->loop, &deletion->step.err);
    if (deletion->is_expiry && queue && declared_queue_is_served_here(queue))
        queue_reset_expiry(queue->local);
    destroy(deletion);
}

static struct request *next_step(struct deletion *deletion, void (*done)(struct task *task))
{
    timer_cancel(deletion->broker->loop, &deletion->timer);
    deletion->step = (struct request){.done.run = done, .actor = deletion->actor};
    return &deletion->step;
}

static void attempt(struct timer *timer);

static void on_submitted(struct task *task)
{
    struct deletion *deletion = CONTAINER_OF(task, struct deletion, step.done);
    bool was_cancelled = deletion->step.err.code == ERROR_INVALID;
    if (was_cancelled && --deletion->attempts_left > 0)
        attempt(&deletion->timer);
    else
        finish(deletion);
}

static void submit(struct deletion *deletion, uint64_t fence)
{
    struct command command = {COMMAND_DELETE_QUEUE, .deletion = {deletion->queue_id, fence}};
    topology_submit(deletion->broker, command, next_step(deletion, on_submitted));
}

/* Whether the members that are out of reach could still be confirming publishes. */
static bool may_serve_elsewhere(struct broker *broker, const struct declared_queue *queue)
{
    struct members members = placement_of(queue).members;
    size_t silent = 0;
    for (size_t i = 0; i < members.count; i++)
        silent += members_votes(&members, i) && node_is_silent(broker, member_node(members.ids[i]));
    return 2 * silent > members_voter_count(&members);
}

/* Whether so many members have ended that no leader can answer a fence. */
static bool has_lost_majority(struct broker *broker, const struct declared_queue *queue)
{
    struct placement placement = placement_of(queue);
    size_t ended = 0;
    for (size_t i = 0; i < placement.members.count; i++) {
        uint64_t node = member_node(placement.members.ids[i]);
        ended += !mesh_is_up(&broker->cluster.mesh, node) && !node_is_silent(broker, node);
    }
    return traits_of(&queue->identity).is_replicated && placement.settled && 2 * ended >= placement.members.count;
}

bool deletion_check_vhost(struct broker *broker, const struct vhost *vhost, struct error *err)
{
    HASH_EACH (queue, &vhost->queues, struct declared_queue, by_name)
        if (may_serve_elsewhere(broker, queue))
            return error_set(err, ERROR_UNAVAILABLE,
                             "%s may still be serving on a node that is out of reach, so its vhost is not deleted",
                             queue->identity.label);
    return true;
}

static void on_fenced(struct task *task)
{
    struct deletion *deletion = CONTAINER_OF(task, struct deletion, step.done);
    struct broker *broker = deletion->broker;
    struct declared_queue *queue = queue_of(deletion);
    struct request *step = &deletion->step;
    /* Another deletion came first. The command does nothing, but is answered only when all nodes know that. */
    if (!queue) {
        submit(deletion, 0);
        return;
    }
    if (request_failed(step)) {
        if (deletion->conditions.if_empty || deletion->conditions.if_unused || may_serve_elsewhere(broker, queue))
            finish(deletion);
        else
            submit(deletion, 0);
        return;
    }
    deletion->ready_count = queue_count(queue->handle).ready;
    submit(deletion, step->count);
}

/* While older nodes are in the cluster, the conditions can only be checked a moment before the deletion. */
static void on_counted(struct task *task)
{
    struct deletion *deletion = CONTAINER_OF(task, struct deletion, step.done);
    struct declared_queue *queue = queue_of(deletion);
    if (queue && !request_failed(&deletion->step))
        fence_check_conditions(queue->handle, deletion->conditions, &deletion->step.err);
    deletion->step.count = 0;
    on_fenced(task);
}

static void give_up_fencing(struct timer *timer)
{
    struct deletion *deletion = CONTAINER_OF(timer, struct deletion, timer);
    const struct declared_queue *queue = queue_of(deletion);
    if (queue)
        error_format(&deletion->step.err, ERROR_INVALID,
                     "%s has not answered for %d s; a majority of its members must be up", queue->identity.label,
                     FENCING_TIME / 1000);
    request_complete(&deletion->step, deletion->broker->loop);
}

static void start_fencing(struct deletion *deletion, struct declared_queue *queue)
{
    struct broker *broker = deletion->broker;
    if (!can_fence(broker))
        queue_catch_up(queue->handle, next_step(deletion, on_counted));
    else if (declared_queue_is_remote(queue) && !deletion->is_expiry)
        proxy_fence(queue->handle, deletion->conditions, next_step(deletion, on_fenced));
    else
        fence_raise(broker, queue, deletion->conditions, next_step(deletion, on_fenced));
    deletion->timer.fire = give_up_fencing;
    timer_set(broker->loop, &deletion->timer, FENCING_TIME);
}

/* Without a majority a fence could not be lifted either, and a queue that works would refuse publishes for nothing. */
static void attempt(struct timer *timer)
{
    struct deletion *deletion = CONTAINER_OF(timer, struct deletion, timer);
    struct broker *broker = deletion->broker;
    struct declared_queue *queue = queue_of(deletion);
    if (!queue || !queue->handle) {
        submit(deletion, 0);
    } else if (!topology_is_cut_off(broker->topology)) {
        if (deletion->conditions.if_empty || deletion->conditions.if_unused || !has_lost_majority(broker, queue))
            start_fencing(deletion, queue);
        else
            submit(deletion, 0);
    } else if (!deletion->is_expiry && broker->loop->now < deletion->began_at + TOPOLOGY_TIMEOUT) {
        timer->fire = attempt;
        timer_set(broker->loop, timer, CONTACT_POLL_TIME);
    } else {
        error_format(&deletion->step.err, ERROR_UNAVAILABLE,
                     "no majority of the cluster's nodes has been in reach for %d s, so %s is not deleted",
                     TOPOLOGY_TIMEOUT / 1000, queue->identity.label);
        finish(deletion);
    }
}

static struct deletion *create(struct broker *broker, const struct declared_queue *queue,
                               struct delete_conditions conditions, unsigned attempts)
{
    struct deletion *deletion = xmalloc(sizeof *deletion);
    *deletion = (struct deletion){
        .broker = broker,
        .queue_id = queue->identity.id,
        .began_at = broker->loop->now,
        .conditions = conditions,
        .attempts_left = attempts,
    };
    list_add(&broker->deletions, &deletion->in_broker);
    return deletion;
}

bool deletion_start(struct broker *broker, struct declared_queue *queue, struct delete_conditions conditions,
                    struct request *request)
{
    struct queue_traits traits = queue_traits(queue->identity.spec.type);
    if (traits.delete_conditions == CONDITIONS_REFUSED && (conditions.if_unused || conditions.if_empty))
        return error_set(
            &request->err, ERROR_UNSUPPORTED,
            "cannot delete %s. queue.delete operations with %s flag set are not supported by quorum queues",
            queue->identity.label, conditions.if_unused ? "if-unused" : "if-empty");
    struct deletion *deletion = create(
        broker, queue, traits.delete_conditions == CONDITIONS_IGNORED ? (struct delete_conditions){0} : conditions,
        ATTEMPTS_MAX);
    request_slot_put(&deletion->caller, request);
    deletion->actor = principal_hold(request->actor);
    attempt(&deletion->timer);
    return true;
}

/* A replicated queue may have another leader, and users again, by the time that a late deletion commits. The fence
 * lets that leader cancel it. Any other queue has only this node, which lets nobody use it any more. */
void deletion_start_unused(struct broker *broker, struct declared_queue *queue)
{
    if (!traits_of(&queue->identity).is_replicated || !broker->options.dialer || !can_fence(broker)) {
        declared_queue_discard(broker, queue);
        return;
    }
    struct deletion *deletion = create(broker, queue, (struct delete_conditions){.if_unused = true}, 1);
    deletion->is_expiry = true;
    attempt(&deletion->timer);
}

void deletions_free(struct broker *broker)
{
    LIST_EACH (deletion, &broker->deletions, struct deletion, in_broker)
        destroy(deletion);
}
