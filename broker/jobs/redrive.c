/* It takes one message after another, and holds those that it passes over until the end, so that it meets none twice.
 */
#include "broker/jobs/redrive.h"

#include <inttypes.h>

#include "broker/ops/operations.h"
#include "broker/routing/activity.h"
#include "core/message/table.h"
#include "queues/engine/parking.h"

enum { SLICE = 256, SENT_MAX = 4096, RESEND_DELAY = 100 /* Milliseconds. */ };

/* Answers come in order, so one target that stalls keeps the letters of all the others in memory. */
#define SENT_SIZE_MAX (32 * MIB)

struct sent_letter {
    uint64_t id, target;
    struct message *letter; /* As the source delivered it. */
};

struct redrive {
    struct client *client;
    struct request *request; /* NULL once it has been completed. */
    struct redrive_selection selection;
    struct error failure; /* The first. */
    uint64_t moved;

    struct consumer consumer;
    struct request get;
    bool is_getting;
    bool missed;      /* The last get found nothing. A letter that is under way may be holding up its message group. */
    uint64_t left;    /* How many more were in the queue at the start. */
    struct range ids; /* Of all that it has taken. */
    struct message *taken; /* The last, until it is looked at. */

    struct confirm_tracker *copies, *acks;
    struct ring sent; /* Of struct sent_letter. */
    size_t sent_size; /* Of their messages. */
    /* The same: those whose queue was deleted before it took them. Its name may be in use again. */
    struct ring to_resend;
    struct timer resend;
    struct ranges refusing; /* Ids of the queues that have refused a letter, and so get no later ones. */
    struct task work, room;
    struct route route;
};

static struct loop *loop_of(const struct redrive *redrive)
{
    return redrive->client->broker->loop;
}

static void note_failure(struct redrive *redrive, const struct error *cause)
{
    if (!redrive->failure.code)
        redrive->failure = *cause;
}

static void abandon(struct redrive *redrive, const struct error *cause)
{
    note_failure(redrive, cause);
    redrive->left = 0;
    loop_defer(loop_of(redrive), &redrive->work);
}

/* ---- Taking ---- */

static struct redrive *redrive_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct redrive, consumer);
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct redrive *redrive = redrive_of(consumer);
    if (redrive->ids.first == redrive->ids.end)
        redrive->ids.first = delivery->id;
    redrive->ids.end = delivery->id + 1;
    redrive->taken = message_hold(delivery->message);
    if (redrive->left)
        redrive->left = MIN(redrive->left - 1, delivery->remaining);
}

/* What it held has gone back to the queue, so it cannot tell any more which messages it has met. */
static void interrupted(struct consumer *consumer)
{
    struct error cause;
    error_format(&cause, ERROR_UNAVAILABLE, "the queue was deleted, or has lost its leader");
    abandon(redrive_of(consumer), &cause);
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    struct redrive *redrive = redrive_of(consumer);
    if (request_failed(&redrive->get))
        cause = &redrive->get.err;
    request_cancel(&redrive->get);
    redrive->is_getting = false;
    if (cause)
        abandon(redrive, cause);
    else
        interrupted(consumer);
}

static void on_got(struct task *task)
{
    struct redrive *redrive = CONTAINER_OF(task, struct redrive, get.done);
    redrive->is_getting = false;
    if (request_failed(&redrive->get))
        abandon(redrive, &redrive->get.err);
    else if (redrive->get.count == 0 && redrive->missed)
        redrive->left = 0;
    redrive->missed = redrive->get.count == 0;
    (redrive->ids.end % SLICE ? loop_defer : loop_yield)(loop_of(redrive), &redrive->work);
}

/* ---- Sending ---- */

/* Whether the client could have sent the message there through the exchange that it names, by its routing key alone. */
static bool may_route(struct redrive *redrive, const struct message *message, const struct declared_queue *target)
{
    struct message_parts parts = {message_exchange(message), message_routing_key(message), .body = BYTES("")};
    parts.bcc = BYTES("");
    struct message *probe = message_compose(&parts, &(struct properties){0});
    struct error ignored;
    bool routed = route_find(&redrive->route, redrive->client, &probe, &ignored), reaches = false;
    for (size_t i = 0; routed && i < redrive->route.queues.count; i++)
        reaches |= route_queue(&redrive->route, i) == target->handle;
    message_release(probe);
    return reaches;
}

/* Anyone can write an x-death header, so it gives no right. The default exchange reaches every queue. */
static bool may_publish(struct redrive *redrive, const struct message *message, const struct declared_queue *target)
{
    struct error refusal;
    if (client_check_access(redrive->client, ACCESS_WRITE, DESTINATION_EXCHANGE, BYTES(""), &refusal) ||
        may_route(redrive, message, target))
        return true;
    error_format(&refusal, ERROR_DENIED, "user '%.*s' may not publish to %s", BYTES_ARGS(redrive->client->user->name),
                 target->identity.label);
    note_failure(redrive, &refusal);
    return false;
}

static void send_letter(struct redrive *redrive, struct sent_letter sent, struct message *message,
                        struct declared_queue *target)
{
    struct confirm_token token = confirm_tracker_begin(redrive->copies);
    RING_PUSH(&redrive->sent, struct sent_letter) = sent;
    redrive->sent_size += message_data_size(sent.letter);
    activity_count_on_queue(target->handle, COUNT_PUBLISH, 1);
    if (!queue_publish(target->handle, message, token))
        queue_await_room(target->handle, &redrive->room);
    confirm_token_answer(token, 1, true);
}

/* It may run for long, and nothing tells it of a change of permissions. */
static bool may_still_read(struct redrive *redrive)
{
    struct error refusal;
    if (client_check_access(redrive->client, ACCESS_READ, DESTINATION_QUEUE,
                            redrive->consumer.queue->identity->spec.name, &refusal))
        return true;
    abandon(redrive, &refusal);
    return false;
}

static void consider(struct redrive *redrive, uint64_t id, struct message *letter)
{
    struct death_record death;
    enum death_reason reason = redrive->selection.reason;
    if (!death_find_latest(letter, &death) ||
        (reason && !bytes_equal(death.reason, bytes_of(death_reason_name(reason)))))
        return;
    if (redrive->selection.origin.size && !bytes_equal(death.queue, redrive->selection.origin))
        return;
    struct declared_queue *target = declared_queue_find(redrive->client->vhost, death.queue);
    if (!target || traits_of(&target->identity).keeps_consumed ||
        ranges_next_absent(&redrive->refusing, target->identity.id) != target->identity.id)
        return;
    struct message *message = death_revive(letter, &death);
    if (may_publish(redrive, message, target))
        send_letter(redrive, (struct sent_letter){id, target->identity.id, message_hold(letter)}, message, target);
    message_release(message);
}

static void resend(struct timer *timer)
{
    struct redrive *redrive = CONTAINER_OF(timer, struct redrive, resend);
    for (struct sent_letter *first; (first = ring_first(&redrive->to_resend)); ring_pop(&redrive->to_resend)) {
        if (redrive->consumer.queue && !redrive->failure.code && may_still_read(redrive))
            consider(redrive, first->id, first->letter);
        message_release(first->letter);
    }
    loop_defer(loop_of(redrive), &redrive->work);
}

/* ---- Settling ---- */

static void take_confirm(struct redrive *redrive, enum publish_outcome outcome)
{
    struct sent_letter letter = RING_AT(&redrive->sent, struct sent_letter, 0);
    ring_pop(&redrive->sent);
    redrive->sent_size -= message_data_size(letter.letter);
    if (outcome == PUBLISH_MISSED) {
        RING_PUSH(&redrive->to_resend, struct sent_letter) = letter;
        return;
    }
    message_release(letter.letter);
    /* A queue that is deleted confirms all that it had. */
    if (outcome == PUBLISH_REFUSED || !declared_queue_by_id(redrive->client->broker, letter.target)) {
        ranges_add(&redrive->refusing, (struct range){letter.target, letter.target + 1});
        return;
    }
    redrive->moved++;
    if (!redrive->consumer.queue)
        return;
    struct settlement ack = {letter.id, 1, OUTCOME_ACK, .token = confirm_tracker_begin(redrive->acks)};
    activity_count_on_queue(redrive->consumer.queue, COUNT_ACK, 1);
    queue_settle(&redrive->consumer, &ack);
    confirm_token_answer(ack.token, 1, true);
}

static void take_answers(struct redrive *redrive)
{
    uint64_t last;
    bool accepted;
    enum publish_outcome outcome;
    for (uint64_t count; (count = confirm_tracker_take_outcome(redrive->copies, &last, &outcome));)
        while (count-- > 0)
            take_confirm(redrive, outcome);
    while (confirm_tracker_take(redrive->acks, &last, &accepted))
        if (!accepted)
            interrupted(&redrive->consumer);
}

static void let_go(struct redrive *redrive)
{
    struct range ids = redrive->ids;
    request_cancel(&redrive->get);
    if (ids.first < ids.end)
        queue_settle(&redrive->consumer,
                     &(struct settlement){ids.first, ids.end - ids.first, .outcome = OUTCOME_RELEASE});
    queue_detach(&redrive->consumer);
}

static void finish(struct redrive *redrive)
{
    struct request *request = redrive->request;
    redrive->request = NULL;
    let_go(redrive);
    request->count = redrive->moved;
    if (redrive->failure.code)
        error_format(&request->err, redrive->failure.code, "%" PRIu64 " moved, but %s", redrive->moved,
                     redrive->failure.text);
    request_complete(request, loop_of(redrive));
}

/* ---- The job ---- */

/* Returns whether letters wait to be sent again. They do until all others are answered, so that they keep their order.
 */
static bool awaits_resend(struct redrive *redrive)
{
    if (redrive->to_resend.count && redrive->sent.count == 0 && !timer_is_set(&redrive->resend))
        timer_set(loop_of(redrive), &redrive->resend, RESEND_DELAY);
    return redrive->to_resend.count > 0;
}

static bool may_send_more(const struct redrive *redrive)
{
    return redrive->sent.count < SENT_MAX && redrive->sent_size < SENT_SIZE_MAX && !task_waiting(&redrive->room);
}

static void work(struct task *task)
{
    struct redrive *redrive = CONTAINER_OF(task, struct redrive, work);
    if (!redrive->request)
        return;
    take_answers(redrive);
    if (redrive->is_getting || awaits_resend(redrive))
        return;
    struct message *letter = redrive->taken;
    redrive->taken = NULL;
    if (letter && redrive->consumer.queue && may_still_read(redrive))
        consider(redrive, redrive->ids.end - 1, letter);
    message_release(letter);
    /* An answer that came at once may be a refusal, which the next letter must not overtake. */
    take_answers(redrive);
    if (awaits_resend(redrive))
        return;
    uint64_t sent = redrive->sent.count;
    bool is_quiet = sent == 0 && redrive->acks->pending.count == 0;
    if (redrive->left == 0 || redrive->moved + sent >= redrive->selection.count) {
        if (is_quiet)
            finish(redrive);
    } else if (may_send_more(redrive) && (is_quiet || !redrive->missed)) {
        redrive->is_getting = true;
        queue_drain(&redrive->consumer, 1, &redrive->get);
    }
}

static void on_room(struct task *task)
{
    struct redrive *redrive = CONTAINER_OF(task, struct redrive, room);
    loop_defer(loop_of(redrive), &redrive->work);
}

static bool attach(struct redrive *redrive, struct bytes queue, struct error *err)
{
    struct buffer arguments = {0};
    if (redrive->selection.parked)
        table_add_boolean(&arguments, PARKED_KEY, true);
    bool ok = broker_attach(redrive->client, queue, &redrive->consumer,
                            arguments.size ? buffer_bytes(&arguments) : BYTES(""), err);
    buffer_free(&arguments);
    return ok;
}

struct redrive *redrive_start(struct client *client, struct bytes queue, struct redrive_selection selection,
                              struct request *request)
{
    static const struct consumer_ops ops = {NULL, deliver, dropped, interrupted};
    struct redrive *redrive = xmalloc(sizeof *redrive);
    *redrive = (struct redrive){
        .client = client,
        .request = request,
        .selection = selection,
        .consumer = {.ops = &ops, .mode = CONSUMER_INTERNAL},
        .get.done.run = on_got,
        .left = UINT64_MAX,
        .copies = confirm_tracker_create(client->broker->loop, &redrive->work),
        .acks = confirm_tracker_create(client->broker->loop, &redrive->work),
        .sent = RING_OF(struct sent_letter),
        .to_resend = RING_OF(struct sent_letter),
        .resend.fire = resend,
        .work.run = work,
        .room.run = on_room,
        .route = ROUTE_EMPTY,
    };
    if (!attach(redrive, queue, &request->err) || !alarms_check_clear(&client->broker->alarms, &request->err)) {
        redrive_end(redrive);
        return NULL;
    }
    loop_defer(loop_of(redrive), &redrive->work);
    return redrive;
}

static void free_letters(struct ring *letters)
{
    for (size_t i = 0; i < letters->count; i++)
        message_release(RING_AT(letters, struct sent_letter, i).letter);
    ring_free(letters);
}

void redrive_end(struct redrive *redrive)
{
    if (!redrive)
        return;
    let_go(redrive);
    message_release(redrive->taken);
    confirm_tracker_abandon(redrive->copies);
    confirm_tracker_abandon(redrive->acks);
    task_cancel(&redrive->room);
    timer_cancel(loop_of(redrive), &redrive->resend);
    free_letters(&redrive->sent);
    free_letters(&redrive->to_resend);
    ranges_free(&redrive->refusing);
    route_free(&redrive->route);
    free(redrive);
}
