/* A redrive pulls one message at a time. It holds those that it skips until the end, so that it sees none twice. */
#include "broker/jobs/redrive.h"

#include <inttypes.h>

#include "broker/model/state.h"
#include "broker/ops/operations.h"
#include "broker/session/sender.h"
#include "core/message/table.h"
#include "queues/engine/parking.h"

enum { STEP_COST = 32, SENT_MAX = 4096, RESEND_DELAY = 100 /* Milliseconds. */ };

/* Answers come in order, so one target that stalls keeps the letters of all the others in memory. */
#define SENT_SIZE_MAX (32 * MIB)

struct sent_dead_letter {
    uint64_t id, target;
    struct message *letter; /* As the source delivered it. */
};

struct redrive {
    struct session session;
    struct sender sender;
    struct job job;
    struct request_slot caller;
    struct redrive_selection selection;
    struct error failure; /* The first failure. */
    uint64_t moved;

    struct consumer consumer;
    struct request pull;
    bool found_none;       /* The last pull found no message. */
    uint64_t left;         /* How many more were in the queue at the start. */
    struct range ids;      /* The ids of all deliveries so far. */
    struct message *taken; /* The last delivery, until it has been examined. */

    struct confirm_tracker *acks;
    struct ring sent; /* Of struct sent_dead_letter. */
    size_t sent_size; /* Of their messages. */
    /* Dead letters whose target was deleted before it took them. Its name may be in use again. */
    struct ring to_resend;
    struct timer resend;
    struct ranges refusing; /* Ids of the queues that have refused a letter, and so get no later ones. */
};

static void note_failure(struct redrive *redrive, const struct error *cause)
{
    if (!redrive->failure.code)
        redrive->failure = *cause;
}

static void abandon(struct redrive *redrive, const struct error *cause)
{
    note_failure(redrive, cause);
    redrive->left = 0;
    job_wake(&redrive->job);
}

/* ---- Taking ---- */

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct redrive *redrive = CONTAINER_OF(consumer, struct redrive, consumer);
    if (redrive->ids.first == redrive->ids.end)
        redrive->ids.first = delivery->id;
    redrive->ids.end = delivery->id + 1;
    redrive->taken = message_hold(delivery->message);
    if (redrive->left)
        redrive->left = MIN(redrive->left - 1, delivery->remaining);
}

/* The held messages have been requeued, so the redrive can no longer tell which ones it has seen. */
static void interrupted(struct consumer *consumer)
{
    struct error cause;
    error_format(&cause, ERROR_UNAVAILABLE, "the queue was deleted, or has lost its leader");
    abandon(CONTAINER_OF(consumer, struct redrive, consumer), &cause);
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    struct redrive *redrive = CONTAINER_OF(consumer, struct redrive, consumer);
    if (request_failed(&redrive->pull))
        cause = &redrive->pull.err;
    request_cancel(&redrive->pull);
    if (cause)
        abandon(redrive, cause);
    else
        interrupted(consumer);
}

/* A dead letter in flight may block its message group, so one empty pull does not show that the queue is empty. */
static void on_pulled(struct task *task)
{
    struct redrive *redrive = CONTAINER_OF(task, struct redrive, pull.done);
    bool found_none = redrive->pull.count == 0;
    if (request_failed(&redrive->pull))
        abandon(redrive, &redrive->pull.err);
    else if (found_none && redrive->found_none)
        redrive->left = 0;
    redrive->found_none = found_none;
    job_wake(&redrive->job);
}

/* ---- Sending ---- */

/* Whether the client could have sent the message there through the exchange that it names, by its routing key alone. */
static bool may_route(struct redrive *redrive, const struct message *message, const struct declared_queue *target)
{
    struct message_parts parts = {message_exchange(message), message_routing_key(message), .body = BYTES("")};
    parts.bcc = BYTES("");
    struct message *probe = message_compose(&parts, &(struct properties){0});
    struct error ignored;
    bool routed = route_find(&redrive->sender.route, redrive->session.client, &probe, &ignored), reaches = false;
    for (size_t i = 0; routed && i < redrive->sender.route.queues.count; i++)
        reaches |= route_queue(&redrive->sender.route, i) == target->handle;
    message_release(probe);
    return reaches;
}

/* Anyone can write an x-death header, so it gives no right. The default exchange reaches every queue. */
static bool may_publish(struct redrive *redrive, const struct message *message, const struct declared_queue *target)
{
    struct error refusal;
    if (client_check_access(redrive->session.client, ACCESS_WRITE, DESTINATION_EXCHANGE, BYTES(""), &refusal) ||
        may_route(redrive, message, target))
        return true;
    error_format(&refusal, ERROR_DENIED, "user '%.*s' may not publish to %s",
                 BYTES_ARGS(redrive->session.client->principal->name), target->identity.label);
    note_failure(redrive, &refusal);
    return false;
}

static void send_letter(struct redrive *redrive, struct sent_dead_letter sent, struct message *message,
                        struct declared_queue *target)
{
    RING_PUSH(&redrive->sent, struct sent_dead_letter) = sent;
    redrive->sent_size += message_data_size(sent.letter);
    sender_publish_to(&redrive->sender, target->handle, message, 1);
}

/* A redrive may run for long, and is not told when permissions change. */
static bool may_still_read(struct redrive *redrive)
{
    struct error refusal;
    if (client_check_access(redrive->session.client, ACCESS_READ, DESTINATION_QUEUE,
                            redrive->consumer.queue->identity->spec.name, &refusal))
        return true;
    abandon(redrive, &refusal);
    return false;
}

static void move_if_selected(struct redrive *redrive, uint64_t id, struct message *letter)
{
    struct death_record death;
    enum death_reason reason = redrive->selection.reason;
    if (!death_find_latest(letter, &death) ||
        (reason && !bytes_equal(death.reason, bytes_of(death_reason_name(reason)))))
        return;
    if (redrive->selection.origin.size && !bytes_equal(death.queue, redrive->selection.origin))
        return;
    struct declared_queue *target = declared_queue_find(redrive->session.client->vhost, death.queue);
    if (!target || traits_of(&target->identity).keeps_consumed ||
        ranges_next_absent(&redrive->refusing, target->identity.id) != target->identity.id)
        return;
    struct message *message = death_prepare_redrive(letter, &death);
    if (may_publish(redrive, message, target))
        send_letter(redrive, (struct sent_dead_letter){id, target->identity.id, message_hold(letter)}, message, target);
    message_release(message);
}

static void resend(struct timer *timer)
{
    struct redrive *redrive = CONTAINER_OF(timer, struct redrive, resend);
    for (struct sent_dead_letter *first; (first = ring_first(&redrive->to_resend)); ring_pop(&redrive->to_resend)) {
        if (redrive->consumer.queue && !redrive->failure.code && may_still_read(redrive))
            move_if_selected(redrive, first->id, first->letter);
        message_release(first->letter);
    }
    job_wake(&redrive->job);
}

/* ---- Settling ---- */

static void take_confirm(struct redrive *redrive, enum publish_outcome outcome)
{
    struct sent_dead_letter letter = RING_AT(&redrive->sent, struct sent_dead_letter, 0);
    ring_pop(&redrive->sent);
    redrive->sent_size -= message_data_size(letter.letter);
    if (outcome == PUBLISH_MISSED) {
        RING_PUSH(&redrive->to_resend, struct sent_dead_letter) = letter;
        return;
    }
    message_release(letter.letter);
    /* A queue that is deleted confirms all that it had. */
    if (outcome == PUBLISH_REFUSED || !declared_queue_by_id(redrive->session.client->broker, letter.target)) {
        ranges_add(&redrive->refusing, (struct range){letter.target, letter.target + 1});
        return;
    }
    redrive->moved++;
    if (!redrive->consumer.queue)
        return;
    struct settlement ack = {letter.id, 1, OUTCOME_ACK, .token = confirm_tracker_begin(redrive->acks)};
    queue_count_activity(redrive->consumer.queue, COUNT_ACK, 1);
    queue_settle(&redrive->consumer, &ack);
    confirm_token_answer(ack.token, 1, true);
}

static void take_confirms(struct sender *sender, uint64_t last, uint64_t count, enum publish_outcome outcome)
{
    struct redrive *redrive = CONTAINER_OF(sender, struct redrive, sender);
    while (count-- > 0)
        take_confirm(redrive, outcome);
    job_wake(&redrive->job);
}

static void on_room(struct sender *sender)
{
    job_wake(&CONTAINER_OF(sender, struct redrive, sender)->job);
}

static void take_answers(struct redrive *redrive)
{
    sender_report_outcomes(&redrive->sender);
    for (struct confirm_run run; confirm_tracker_take(redrive->acks, &run);)
        if (run.outcome != PUBLISH_TAKEN)
            interrupted(&redrive->consumer);
}

static void detach_source(struct redrive *redrive)
{
    struct range ids = redrive->ids;
    request_cancel(&redrive->pull);
    if (ids.first < ids.end)
        queue_settle(&redrive->consumer,
                     &(struct settlement){ids.first, ids.end - ids.first, .outcome = OUTCOME_RELEASE});
    queue_detach(&redrive->consumer);
}

static void finish(struct redrive *redrive)
{
    struct request *request = redrive->caller.request;
    detach_source(redrive);
    request->count = redrive->moved;
    if (redrive->failure.code)
        error_format(&request->err, redrive->failure.code, "%" PRIu64 " moved, but %s", redrive->moved,
                     redrive->failure.text);
    request_complete(request, redrive->job.loop);
}

/* ---- The job ---- */

/* Whether dead letters wait to be sent again. They wait until all others are answered, to keep their order. */
static bool awaits_resend(struct redrive *redrive)
{
    if (redrive->to_resend.count && redrive->sent.count == 0 && !timer_is_set(&redrive->resend))
        timer_set(redrive->job.loop, &redrive->resend, RESEND_DELAY);
    return redrive->to_resend.count > 0;
}

static bool may_send_more(const struct redrive *redrive)
{
    return redrive->sent.count < SENT_MAX && redrive->sent_size < SENT_SIZE_MAX && !sender_is_busy(&redrive->sender);
}

static enum job_status take_step(struct job *job)
{
    struct redrive *redrive = CONTAINER_OF(job, struct redrive, job);
    if (!redrive->caller.request)
        return JOB_WAIT;
    take_answers(redrive);
    if (request_is_pending(&redrive->pull) || awaits_resend(redrive))
        return JOB_WAIT;
    struct message *letter = redrive->taken;
    redrive->taken = NULL;
    if (letter && redrive->consumer.queue && may_still_read(redrive))
        move_if_selected(redrive, redrive->ids.end - 1, letter);
    message_release(letter);
    /* An answer that came at once may be a refusal, which the next letter must not overtake. */
    take_answers(redrive);
    if (awaits_resend(redrive))
        return JOB_WAIT;
    uint64_t sent = redrive->sent.count;
    bool is_quiet = sent == 0 && redrive->acks->pending.count == 0;
    if (redrive->left == 0 || redrive->moved + sent >= redrive->selection.count) {
        if (is_quiet)
            finish(redrive);
    } else if (may_send_more(redrive) && (is_quiet || !redrive->found_none)) {
        queue_drain(&redrive->consumer, 1, &redrive->pull);
    }
    return JOB_WAIT;
}

static bool attach(struct redrive *redrive, struct bytes queue, struct error *err)
{
    struct buffer arguments = {0};
    if (redrive->selection.parked)
        table_add_boolean(&arguments, PARKED_KEY, true);
    bool ok = broker_attach(redrive->session.client, queue, &redrive->consumer,
                            arguments.size ? buffer_bytes(&arguments) : BYTES(""), err);
    buffer_free(&arguments);
    return ok;
}

struct redrive *redrive_start(struct client *client, struct bytes queue, struct redrive_selection selection,
                              struct request *request)
{
    static const struct consumer_ops ops = {NULL, deliver, dropped, interrupted};
    static const struct sender_ops sender_ops = {.confirm = take_confirms, .resumed = on_room};
    static const struct job_type type = {take_step, STEP_COST, NULL};
    struct redrive *redrive = xmalloc(sizeof *redrive);
    *redrive = (struct redrive){
        .session.client = client,
        .job = job_of(client->broker->loop, &type),
        .selection = selection,
        .consumer = {.ops = &ops, .mode = CONSUMER_INTERNAL},
        .pull.done.run = on_pulled,
        .left = UINT64_MAX,
        .acks = confirm_tracker_create(client->broker->loop, &redrive->job.task),
        .sent = RING_OF(struct sent_dead_letter),
        .to_resend = RING_OF(struct sent_dead_letter),
        .resend.fire = resend,
    };
    sender_init(&redrive->sender, &redrive->session, &sender_ops);
    sender_enable_confirms(&redrive->sender);
    request_slot_put(&redrive->caller, request);
    if (!attach(redrive, queue, &request->err) || !alarms_check_clear(&client->broker->alarms, &request->err)) {
        redrive_end(redrive);
        return NULL;
    }
    job_wake(&redrive->job);
    return redrive;
}

static void free_letters(struct ring *letters)
{
    for (size_t i = 0; i < letters->count; i++)
        message_release(RING_AT(letters, struct sent_dead_letter, i).letter);
    ring_free(letters);
}

void redrive_end(struct redrive *redrive)
{
    if (!redrive)
        return;
    detach_source(redrive);
    message_release(redrive->taken);
    sender_close(&redrive->sender);
    confirm_tracker_abandon(redrive->acks);
    request_slot_take(&redrive->caller);
    timer_cancel(redrive->job.loop, &redrive->resend);
    free_letters(&redrive->sent);
    free_letters(&redrive->to_resend);
    ranges_free(&redrive->refusing);
    free(redrive);
}
