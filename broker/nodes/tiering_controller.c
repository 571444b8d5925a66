#include "broker/nodes/tiering_controller.h"

#include "broker/apply/describe.h"
#include "broker/model/state.h"
#include "broker/topology/topology.h"
#include "streams/tiering/object_scan.h"

enum { CHECK_INTERVAL = 1000 /* Milliseconds. */ };

struct tiering_controller {
    struct tiering tiering;
    struct broker *broker;
    struct task wake;
    struct timer timer;
    uint64_t checked_generation, next_due; /* The topology that had no work, and until when. */

    /* The checkpoints of a deleted stream go first, so that nobody restores what is left of it. */
    enum { DELETION_IDLE, DELETION_CHECKPOINTS, DELETION_OBJECTS, DELETION_RECORDING } phase;
    struct epoch_claim claim;
    struct object_scan scan;
    struct request recorded;
};

static struct tiering_controller *controller_of(const struct broker *broker)
{
    return broker->host.tiering ? CONTAINER_OF(broker->host.tiering, struct tiering_controller, tiering) : NULL;
}

/* ---- Claims ---- */

static void submit(struct broker *broker, enum command_kind kind, struct tier_epoch epoch, struct bytes value,
                   struct request *request)
{
    struct epoch_name name = epoch_name(epoch);
    struct parameter_names names = {BYTES(""), EPOCH_CLAIM_COMPONENT, bytes_of(name.text)};
    topology_submit(broker, parameter_command(kind, names, value), request);
}

void epoch_claim_submit(struct broker *broker, const struct epoch_claim *claim, struct request *request)
{
    struct buffer value = {0};
    epoch_claim_encode(claim, &value);
    submit(broker, COMMAND_PUT_PARAMETER, claim->epoch, buffer_bytes(&value), request);
    buffer_free(&value);
}

/* A `queue_id` of zero stands for all streams. */
static void renounce(struct broker *broker, uint64_t queue_id, struct request *request)
{
    struct epoch_claim claim;
    HASH_EACH (parameter, &broker->parameters, struct parameter, by_names) {
        if (!epoch_claim_read(parameter, &claim) || (queue_id && claim.queue_id != queue_id))
            continue;
        request_cancel(request);
        submit(broker, COMMAND_CLEAR_PARAMETER, claim.epoch, BYTES(""), request);
        request->count++;
    }
    if (request->count == 0)
        request_complete(request, broker->loop);
}

void epoch_claims_renounce(struct broker *broker, struct request *request)
{
    renounce(broker, 0, request);
}

static void renounce_for(const struct queue *stream, struct request *request)
{
    renounce(declared_queue_of(stream)->vhost->broker, stream->identity->id, request);
}

static enum epoch_right right_of(const struct queue *stream, struct tier_epoch epoch)
{
    struct epoch_claim claim;
    bool is_claimed = epoch_claim_find(declared_queue_of(stream)->vhost->broker, epoch, &claim);
    return is_claimed && claim.queue_id == stream->identity->id ? claim.right : EPOCH_INHERITED;
}

static struct bytes vhost_of(const struct queue *stream)
{
    return declared_queue_of(stream)->vhost->name;
}

static void claim_for(const struct queue *stream, struct tier_epoch epoch, struct request *request)
{
    const struct queue_identity *identity = stream->identity;
    struct epoch_claim claim = {epoch, identity->id, EPOCH_OWN, stream_digest(vhost_of(stream), identity->spec.name),
                                0};
    epoch_claim_submit(declared_queue_of(stream)->vhost->broker, &claim, request);
}

/* ---- Deleted streams ---- */

static bool find_deleted(struct tiering_controller *controller)
{
    struct broker *broker = controller->broker;
    struct epoch_claim *claim = &controller->claim;
    if (controller->checked_generation == broker->generation && broker->loop->wall < controller->next_due)
        return false;
    controller->next_due = UINT64_MAX;
    HASH_EACH (parameter, &broker->parameters, struct parameter, by_names) {
        if (!epoch_claim_read(parameter, claim) || declared_queue_by_id(broker, claim->queue_id))
            continue;
        uint64_t due = claim->emptied_at ? claim->emptied_at + controller->tiering.options.deletion_grace : 0;
        controller->next_due = MIN(controller->next_due, due);
        if (due <= broker->loop->wall)
            return true;
    }
    controller->checked_generation = broker->generation;
    return false;
}

static enum scan_verdict visit_checkpoint(struct object_scan *scan, const struct listed_object *object)
{
    struct tier_epoch epoch = CONTAINER_OF(scan, struct tiering_controller, scan)->claim.epoch;
    struct checkpoint_name name;
    return checkpoint_name_parse(&object->name, &name) && tier_epoch_equals(name.epoch, epoch) ? SCAN_DELETE
                                                                                               : SCAN_KEEP;
}

static enum scan_verdict visit_object(struct object_scan *scan, const struct listed_object *object)
{
    return SCAN_DELETE;
}

static void start_scan(struct tiering_controller *controller, struct object_name prefix, object_visitor *visit)
{
    object_scan_start(&controller->scan, controller->tiering.options.store, object_list(prefix, NO_OBJECT_NAME), visit,
                      &controller->wake);
}

static void on_recorded(struct task *task)
{
    struct tiering_controller *controller = CONTAINER_OF(task, struct tiering_controller, recorded.done);
    controller->phase = DELETION_IDLE;
    loop_defer(controller->broker->loop, &controller->wake);
}

/* An upload that was under way may arrive after the first pass, so the claim stays for a second one. */
static void record_pass(struct tiering_controller *controller)
{
    struct epoch_claim *claim = &controller->claim;
    controller->recorded = (struct request){.done.run = on_recorded};
    if (claim->emptied_at) {
        submit(controller->broker, COMMAND_CLEAR_PARAMETER, claim->epoch, BYTES(""), &controller->recorded);
        return;
    }
    claim->emptied_at = controller->broker->loop->wall;
    epoch_claim_submit(controller->broker, claim, &controller->recorded);
}

static void continue_deletion(struct task *task)
{
    struct tiering_controller *controller = CONTAINER_OF(task, struct tiering_controller, wake);
    struct broker *broker = controller->broker;
    if (broker->host.stopping || controller->phase == DELETION_RECORDING)
        return;
    if (!broker->topology->replica.serving) {
        object_scan_end(&controller->scan);
        controller->phase = DELETION_IDLE;
    } else if (!object_scan_continue(&controller->scan)) {
        return;
    } else if (controller->phase == DELETION_CHECKPOINTS) {
        controller->phase = DELETION_OBJECTS;
        start_scan(controller, epoch_prefix(controller->claim.epoch), visit_object);
    } else if (controller->phase == DELETION_OBJECTS) {
        controller->phase = DELETION_RECORDING;
        record_pass(controller);
    } else if (find_deleted(controller)) {
        controller->phase = DELETION_CHECKPOINTS;
        start_scan(controller, catalog_prefix(controller->claim.stream), visit_checkpoint);
    }
}

static void on_timer(struct timer *timer)
{
    struct tiering_controller *controller = CONTAINER_OF(timer, struct tiering_controller, timer);
    loop_defer(controller->broker->loop, &controller->wake);
    timer_set(controller->broker->loop, timer, CHECK_INTERVAL);
}

/* ---- Starting and stopping ---- */

void tiering_controller_open(struct broker *broker)
{
    static const struct tiering_ops ops = {right_of, claim_for, renounce_for, vhost_of};
    if (!broker->options.tiering.store)
        return;
    struct tiering_controller *controller = xmalloc(sizeof *controller);
    *controller = (struct tiering_controller){.broker = broker, .wake.run = continue_deletion, .timer.fire = on_timer};
    tiering_init(&controller->tiering, &broker->options.tiering, &ops);
    broker->host.tiering = &controller->tiering;
}

void tiering_controller_start(struct broker *broker)
{
    struct tiering_controller *controller = controller_of(broker);
    if (!controller)
        return;
    controller->tiering.is_active = true;
    timer_set(broker->loop, &controller->timer, CHECK_INTERVAL);
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (queue->local && queue->identity.spec.type == QUEUE_STREAM)
            queue->local->ops->reconfigure(queue->local);
}

void tiering_controller_close(struct broker *broker)
{
    struct tiering_controller *controller = controller_of(broker);
    if (!controller)
        return;
    object_scan_end(&controller->scan);
    request_cancel(&controller->recorded);
    task_cancel(&controller->wake);
    timer_cancel(broker->loop, &controller->timer);
    tiering_close(&controller->tiering);
    broker->host.tiering = NULL;
    free(controller);
}
