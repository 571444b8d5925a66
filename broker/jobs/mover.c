/* A mover pulls one message at a time. It holds those that it skips until the end, so that it sees none twice. */
#include "broker/jobs/mover.h"

#include <inttypes.h>

#include "broker/audit/audit.h"
#include "broker/auth/access.h"
#include "broker/model/name.h"
#include "broker/model/state.h"
#include "broker/ops/operations.h"
#include "broker/session/sender.h"
#include "core/message/table.h"
#include "queues/engine/parking.h"

enum { STEP_COST = 32, SENT_MAX = 4096, RESEND_DELAY = 100 /* Milliseconds. */ };

/* Answers come in order, so one target that stalls keeps the messages of all the others in memory. */
#define SENT_SIZE_MAX (32 * MIB)

struct sent_message {
    uint64_t id, target;
    struct message *original; /* As the source delivered it. */
};

struct mover {
    struct session session;
    struct sender sender;
    struct job job;
    struct request_slot caller;
    struct move_selection selection;
    struct error failure; /* The first failure. */
    struct name source;
    uint64_t moved, skipped[SKIP_REASON_COUNT];

    struct consumer consumer;
    struct request pull;
    bool found_none;       /* The last pull found no message. */
    uint64_t left;         /* How many more were in the queue at the start. */
    struct range ids;      /* The ids of all deliveries so far. */
    struct message *taken; /* The last delivery, until it has been examined. */

    struct confirm_tracker *acks;
    struct ring sent; /* Of struct sent_message. */
    size_t sent_size; /* Of their messages. */
    /* Messages whose target was deleted before it took them. Its name may be in use again. */
    struct ring to_resend;
    struct task permitted;
    bool lacks_default_exchange;
    struct timer resend;
    struct ranges refusing; /* Ids of the queues that have refused a message, and so get no later ones. */
};

static void note_failure(struct mover *mover, const struct error *cause)
{
    if (!mover->failure.code)
        mover->failure = *cause;
}

static void abandon(struct mover *mover, const struct error *cause)
{
    note_failure(mover, cause);
    mover->left = 0;
    job_wake(&mover->job);
}

/* ---- Taking ---- */

/* The count belongs to the source, which adds it to each delivery. */
static struct message *without_delivery_count(struct message *message)
{
    struct field count;
    if (!table_find(message_headers(message), DELIVERY_COUNT_KEY, &count))
        return message_hold(message);
    struct message_parts parts = message_parts(message);
    struct message *copy = message_without_header(message, &parts, DELIVERY_COUNT_KEY);
    copy->flags |= message->flags & MESSAGE_HISTORY_FLAGS;
    return copy;
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct mover *mover = CONTAINER_OF(consumer, struct mover, consumer);
    if (mover->ids.first == mover->ids.end)
        mover->ids.first = delivery->id;
    mover->ids.end = delivery->id + 1;
    mover->taken = delivery->redelivered ? without_delivery_count(delivery->message) : message_hold(delivery->message);
    if (mover->left)
        mover->left = MIN(mover->left - 1, delivery->remaining);
}

/* The held messages have been requeued, so the mover can no longer tell which ones it has seen. */
static void interrupted(struct consumer *consumer)
{
    struct error cause;
    error_format(&cause, ERROR_UNAVAILABLE, "the queue was deleted, or has lost its leader");
    abandon(CONTAINER_OF(consumer, struct mover, consumer), &cause);
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    struct mover *mover = CONTAINER_OF(consumer, struct mover, consumer);
    if (request_failed(&mover->pull))
        cause = &mover->pull.err;
    request_cancel(&mover->pull);
    if (cause)
        abandon(mover, cause);
    else
        interrupted(consumer);
}

/* A message in flight may block its message group, so one empty pull does not show that the queue is empty. */
static void on_pulled(struct task *task)
{
    struct mover *mover = CONTAINER_OF(task, struct mover, pull.done);
    bool found_none = mover->pull.count == 0;
    if (request_failed(&mover->pull))
        abandon(mover, &mover->pull.err);
    else if (found_none && mover->found_none)
        mover->left = 0;
    mover->found_none = found_none;
    job_wake(&mover->job);
}

/* ---- Sending ---- */

/* Whether the client could have sent the message there through the exchange that it names, by its routing key alone. */
static bool may_route(struct mover *mover, const struct message *message, const struct declared_queue *target,
                      struct error *err)
{
    struct message_parts parts = {message_exchange(message), message_routing_key(message), .body = BYTES("")};
    parts.bcc = BYTES("");
    struct message *probe = message_compose(&parts, &(struct properties){0});
    bool routed = route_find(&mover->sender.route, mover->session.client, &probe, err), reaches = false;
    for (size_t i = 0; routed && i < mover->sender.route.queues.count; i++)
        reaches |= route_queue(&mover->sender.route, i) == target->handle;
    message_release(probe);
    return reaches;
}

/* Anyone can write an x-death header, so it gives no right. The default exchange reaches every queue. */
static enum verdict may_publish(struct mover *mover, const struct message *message, const struct declared_queue *target)
{
    struct error refusal;
    refusal.code = ERROR_NONE;
    if (!mover->lacks_default_exchange &&
        client_check_access(mover->session.client, ACCESS_WRITE, DESTINATION_EXCHANGE, BYTES(""), &refusal))
        return VERDICT_ALLOWED;
    /* A server's refusal is soon forgotten, and would be asked for again and again. */
    mover->lacks_default_exchange |= refusal.code == ERROR_DENIED && client_may_wait(mover->session.client);
    if (refusal.code != ERROR_PENDING && may_route(mover, message, target, &refusal))
        return VERDICT_ALLOWED;
    if (refusal.code == ERROR_PENDING)
        return VERDICT_UNKNOWN;
    error_format(&refusal, ERROR_DENIED, "user '%.*s' may not publish to %s",
                 BYTES_ARGS(mover->session.client->principal->name), target->identity.label);
    note_failure(mover, &refusal);
    return VERDICT_DENIED;
}

static void send_message(struct mover *mover, struct sent_message sent, struct message *message,
                         struct declared_queue *target)
{
    RING_PUSH(&mover->sent, struct sent_message) = sent;
    mover->sent_size += message_data_size(sent.original);
    sender_publish_to(&mover->sender, target->handle, message, 1);
}

/* A mover may run for long, and is not told when permissions change. */
static bool may_still_read(struct mover *mover)
{
    struct error refusal;
    if (client_recheck_access(mover->session.client, ACCESS_READ, DESTINATION_QUEUE,
                              mover->consumer.queue->identity->spec.name, &refusal))
        return true;
    abandon(mover, &refusal);
    return false;
}

static bool is_redrive(const struct mover *mover)
{
    return mover->selection.target.size == 0;
}

static void *skip(struct mover *mover, enum skip_reason reason)
{
    mover->skipped[reason]++;
    return NULL;
}

/* Returns NULL for a message that stays. For a redrive, it also fills `death`. */
static struct declared_queue *find_target(struct mover *mover, const struct message *message,
                                          struct death_record *death)
{
    const struct move_selection *selection = &mover->selection;
    struct bytes name = selection->target;
    if (!selector_matches(selection->selector, message))
        return skip(mover, SKIP_NOT_SELECTED);
    if (is_redrive(mover)) {
        if (!death_find_latest(message, death))
            return skip(mover, SKIP_NOT_DEAD);
        if ((selection->reason && death_reason_find(death->reason) != selection->reason) ||
            (selection->origin.size && !bytes_equal(death->queue, selection->origin)))
            return skip(mover, SKIP_NOT_SELECTED);
        name = death->queue;
    }
    struct declared_queue *target = declared_queue_find(mover->session.client->vhost, name);
    if (!target)
        return skip(mover, SKIP_NO_TARGET);
    if (is_redrive(mover) && traits_of(&target->identity).keeps_consumed)
        return skip(mover, SKIP_FROM_STREAM);
    if (ranges_next_absent(&mover->refusing, target->identity.id) != target->identity.id)
        return skip(mover, SKIP_REFUSED);
    return target;
}

/* A redrive goes on with the messages of other queues. A move has only one target, so it ends. */
static void stop_if_target_fails(struct mover *mover)
{
    if (is_redrive(mover) || !(mover->skipped[SKIP_NO_TARGET] || mover->skipped[SKIP_REFUSED]))
        return;
    struct error cause;
    error_format(&cause, ERROR_INVALID, "%s %s",
                 vhost_label(mover->session.client->vhost, DESTINATION_QUEUE, mover->selection.target).text,
                 mover->skipped[SKIP_REFUSED] ? "refused a message" : "has been deleted");
    abandon(mover, &cause);
}

/* The copy lacks MESSAGE_AT_MOST_ONCE, which would let it into a quorum queue that is full. */
static struct message *prepare_move(const struct message *original)
{
    struct message_parts parts = message_parts(original);
    struct message *copy = message_create(&parts);
    copy->flags |= MESSAGE_MOVED | (original->flags & MESSAGE_HISTORY_FLAGS);
    return copy;
}

/* Returns false if it has to wait for a permission, and has done nothing. */
static bool move_if_selected(struct mover *mover, uint64_t id, struct message *original)
{
    struct death_record death;
    struct declared_queue *target = find_target(mover, original, &death);
    stop_if_target_fails(mover);
    if (!target)
        return true;
    struct message *message = is_redrive(mover) ? death_prepare_redrive(original, &death) : prepare_move(original);
    enum verdict verdict = may_publish(mover, message, target);
    if (verdict == VERDICT_UNKNOWN)
        client_await_access(mover->session.client, &mover->permitted);
    else if (verdict == VERDICT_ALLOWED)
        send_message(mover, (struct sent_message){id, target->identity.id, message_hold(original)}, message, target);
    else if (!is_redrive(mover))
        mover->left = 0;
    message_release(message);
    return verdict != VERDICT_UNKNOWN;
}

static void on_permitted(struct task *task)
{
    job_wake(&CONTAINER_OF(task, struct mover, permitted)->job);
}

static void resend(struct timer *timer)
{
    struct mover *mover = CONTAINER_OF(timer, struct mover, resend);
    for (struct sent_message *first; (first = ring_first(&mover->to_resend)); ring_pop(&mover->to_resend)) {
        if (mover->consumer.queue && !mover->failure.code && may_still_read(mover) &&
            !move_if_selected(mover, first->id, first->original))
            return;
        message_release(first->original);
    }
    job_wake(&mover->job);
}

/* ---- Settling ---- */

static void take_confirm(struct mover *mover, enum publish_outcome outcome)
{
    struct sent_message sent = RING_AT(&mover->sent, struct sent_message, 0);
    ring_pop(&mover->sent);
    mover->sent_size -= message_data_size(sent.original);
    if (outcome == PUBLISH_MISSED) {
        RING_PUSH(&mover->to_resend, struct sent_message) = sent;
        return;
    }
    message_release(sent.original);
    /* A queue that is deleted confirms all that it had. */
    if (outcome == PUBLISH_REFUSED || !declared_queue_by_id(mover->session.client->broker, sent.target)) {
        ranges_add(&mover->refusing, (struct range){sent.target, sent.target + 1});
        mover->skipped[SKIP_REFUSED]++;
        stop_if_target_fails(mover);
        return;
    }
    mover->moved++;
    if (!mover->consumer.queue)
        return;
    struct settlement ack = {sent.id, 1, OUTCOME_ACK, .token = confirm_tracker_begin(mover->acks)};
    queue_count_activity(mover->consumer.queue, COUNT_ACK, 1);
    queue_settle(&mover->consumer, &ack);
    confirm_token_answer(ack.token, 1, true);
}

static void take_confirms(struct sender *sender, uint64_t last, uint64_t count, enum publish_outcome outcome)
{
    struct mover *mover = CONTAINER_OF(sender, struct mover, sender);
    while (count-- > 0)
        take_confirm(mover, outcome);
    job_wake(&mover->job);
}

static void on_room(struct sender *sender)
{
    job_wake(&CONTAINER_OF(sender, struct mover, sender)->job);
}

static void take_answers(struct mover *mover)
{
    sender_report_outcomes(&mover->sender);
    for (struct confirm_run run; confirm_tracker_take(mover->acks, &run);)
        if (run.outcome != PUBLISH_TAKEN)
            interrupted(&mover->consumer);
}

static void detach_source(struct mover *mover)
{
    struct range ids = mover->ids;
    request_cancel(&mover->pull);
    if (ids.first < ids.end)
        queue_settle(&mover->consumer,
                     &(struct settlement){ids.first, ids.end - ids.first, .outcome = OUTCOME_RELEASE});
    queue_detach(&mover->consumer);
}

static void finish(struct mover *mover)
{
    struct request *request = mover->caller.request;
    detach_source(mover);
    request->count = mover->moved;
    if (mover->failure.code)
        error_format(&request->err, mover->failure.code, "%" PRIu64 " moved, but %s", mover->moved,
                     mover->failure.text);
    request_complete(request, mover->job.loop);
}

/* ---- The job ---- */

/* Whether messages wait to be sent again. They wait until all others are answered, to keep their order. */
static bool awaits_resend(struct mover *mover)
{
    if (mover->to_resend.count && mover->sent.count == 0 && !timer_is_set(&mover->resend))
        timer_set(mover->job.loop, &mover->resend, RESEND_DELAY);
    return mover->to_resend.count > 0;
}

static bool may_send_more(const struct mover *mover)
{
    return mover->sent.count < SENT_MAX && mover->sent_size < SENT_SIZE_MAX && !sender_is_busy(&mover->sender);
}

static enum job_status take_step(struct job *job)
{
    struct mover *mover = CONTAINER_OF(job, struct mover, job);
    if (!mover->caller.request)
        return JOB_WAIT;
    take_answers(mover);
    if (request_is_pending(&mover->pull) || awaits_resend(mover))
        return JOB_WAIT;
    struct message *original = mover->taken;
    if (original && mover->consumer.queue && may_still_read(mover) &&
        !move_if_selected(mover, mover->ids.end - 1, original))
        return JOB_WAIT;
    mover->taken = NULL;
    message_release(original);
    /* An answer that came at once may be a refusal, which the next message must not overtake. */
    take_answers(mover);
    if (awaits_resend(mover))
        return JOB_WAIT;
    uint64_t sent = mover->sent.count;
    bool is_quiet = sent == 0 && mover->acks->pending.count == 0;
    if (mover->left == 0 || mover->moved + sent >= mover->selection.count) {
        if (is_quiet)
            finish(mover);
    } else if (may_send_more(mover) && (is_quiet || !mover->found_none)) {
        queue_drain(&mover->consumer, 1, &mover->pull);
    }
    return JOB_WAIT;
}

static bool attach(struct mover *mover, struct bytes queue, struct error *err)
{
    struct buffer arguments = {0};
    if (mover->selection.parked)
        table_add_boolean(&arguments, PARKED_KEY, true);
    bool ok = broker_attach(mover->session.client, queue, &mover->consumer,
                            arguments.size ? buffer_bytes(&arguments) : BYTES(""), err);
    buffer_free(&arguments);
    return ok;
}

static bool check_target(const struct mover *mover, struct bytes source, struct error *err)
{
    const struct client *client = mover->session.client;
    struct bytes name = mover->selection.target;
    if (is_redrive(mover))
        return true;
    const struct declared_queue *target = declared_queue_find(client->vhost, name);
    if (!target)
        return vhost_lacks(client->vhost, DESTINATION_QUEUE, name, err);
    if (bytes_equal(name, source) && !mover->selection.parked)
        return error_set(err, ERROR_INVALID, "the messages are in %s already", target->identity.label);
    return declared_queue_check_owner(target, client->id, false, err);
}

struct mover *mover_start(struct client *client, struct bytes queue, struct move_selection selection,
                          struct request *request)
{
    static const struct consumer_ops ops = {NULL, deliver, dropped, interrupted};
    static const struct sender_ops sender_ops = {.confirm = take_confirms, .resumed = on_room};
    static const struct job_type type = {take_step, STEP_COST, NULL};
    struct mover *mover = xmalloc(sizeof *mover);
    *mover = (struct mover){
        .session.client = client,
        .job = job_of(client->broker->loop, &type),
        .selection = selection,
        .source = name_clean(queue),
        .consumer = {.ops = &ops, .mode = CONSUMER_INTERNAL},
        .pull.done.run = on_pulled,
        .left = UINT64_MAX,
        .acks = confirm_tracker_create(client->broker->loop, &mover->job.task),
        .sent = RING_OF(struct sent_message),
        .to_resend = RING_OF(struct sent_message),
        .resend.fire = resend,
        .permitted.run = on_permitted,
    };
    sender_init(&mover->sender, &mover->session, &sender_ops);
    sender_enable_confirms(&mover->sender);
    request_slot_put(&mover->caller, request);
    if (!attach(mover, queue, &request->err) || !check_target(mover, queue, &request->err) ||
        !alarms_check_clear(&client->broker->alarms, &request->err)) {
        mover_end(mover);
        return NULL;
    }
    job_wake(&mover->job);
    return mover;
}

uint64_t mover_skipped(const struct mover *mover, enum skip_reason reason)
{
    return mover->skipped[reason];
}

static void report(const struct mover *mover)
{
    const struct client *client = mover->session.client;
    struct audit_event event = {.key = is_redrive(mover) ? "queue.messages.redriven" : "queue.messages.moved",
                                .is_logged = true};
    audit_add_names(&event, client->vhost->name, name_bytes(&mover->source));
    if (!is_redrive(mover))
        audit_add_text(&event, "to", mover->selection.target);
    audit_add_count(&event, "messages", mover->moved);
    audit_emit(client->broker, client->principal, &event);
}

static void free_messages(struct ring *messages)
{
    for (size_t i = 0; i < messages->count; i++)
        message_release(RING_AT(messages, struct sent_message, i).original);
    ring_free(messages);
}

void mover_end(struct mover *mover)
{
    if (!mover)
        return;
    if (mover->moved)
        report(mover);
    detach_source(mover);
    message_release(mover->taken);
    sender_close(&mover->sender);
    confirm_tracker_abandon(mover->acks);
    request_slot_take(&mover->caller);
    timer_cancel(mover->job.loop, &mover->resend);
    task_cancel(&mover->permitted);
    free_messages(&mover->sent);
    free_messages(&mover->to_resend);
    ranges_free(&mover->refusing);
    free(mover);
}
