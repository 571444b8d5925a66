/* Single active consumer: the notices of a seat become ConsumerUpdate, and the client's answers start and release it.
 */
#include "core/base/logger.h"
#include "core/message/table.h"
#include "protocols/stream/subscription.h"
#include "streams/groups/group_membership.h"

/* Milliseconds that a client may keep the rest of its group waiting. */
enum { PATIENCE = 60000 };

static struct session *session_of(const struct turn *turn)
{
    return turn->subscription->slot.session;
}

static void tell(struct turn *turn)
{
    struct session *session = session_of(turn);
    struct buffer *out = session_output(session);
    session->last_correlation = session->last_correlation % INT32_MAX + 1;
    turn->question = session->last_correlation;
    turn->told = turn->granted;
    size_t frame = wire_begin(out, KEY_CONSUMER_UPDATE, 1);
    buffer_add_u32(out, turn->question);
    buffer_add_u8(out, turn->subscription->slot.id);
    buffer_add_u8(out, turn->told);
    buffer_end_long(out, frame);
    timer_set(session->loop, &turn->patience, PATIENCE);
}

static void advance(struct task *task)
{
    struct turn *turn = CONTAINER_OF(task, struct turn, advance);
    if (!turn->question && turn->told != turn->granted)
        tell(turn);
    if (turn->question || !turn->owes_release)
        return;
    turn->owes_release = false;
    queue_settle(&turn->seat, &(struct settlement){.first_id = turn->notice, .count = 1});
}

static void schedule(struct turn *turn)
{
    loop_defer(session_of(turn)->loop, &turn->advance);
}

static void lose_patience(struct timer *timer)
{
    struct turn *turn = CONTAINER_OF(timer, struct turn, patience);
    struct slot *slot = &turn->subscription->slot;
    /* Its answer may be waiting behind publishes that are not being read. */
    if (slot->session->paused & ~(unsigned)PAUSED_FOR_OUTPUT) {
        timer_set(slot->session->loop, timer, PATIENCE);
        return;
    }
    logger_warning("subscription %u of stream connection %s has not answered for %d s, and leaves its group on '%.*s'",
                   slot->id, link_name(slot->session->link).text, PATIENCE / 1000, BYTES_ARGS(slot->name));
    slot_break(slot);
}

void serve_consumer_update(struct session *session, struct scanner *in)
{
    const struct slots *slots = &session->subscriptions;
    scan_u16(in);
    struct stream_start start = wire_scan_start(in);
    for (struct slot *slot = slots_from(slots, 0); slot; slot = slots_from(slots, slot->id + 1U)) {
        struct subscription *subscription = subscription_of(slot);
        struct turn *turn = subscription->turn;
        if (!turn || !turn->question || turn->question != session->correlation)
            continue;
        turn->question = 0;
        timer_cancel(session->loop, &turn->patience);
        if (turn->sought.kind)
            start = turn->sought;
        if (turn->told)
            subscription_place(subscription, start.kind ? start : subscription->start, NULL);
        schedule(turn);
        return;
    }
}

/* ---- What the stream calls ---- */

static struct turn *turn_of(struct consumer *seat)
{
    return CONTAINER_OF(seat, struct turn, seat);
}

static bool has_room(struct consumer *seat)
{
    (void)seat;
    return true;
}

static void take_notice(struct consumer *seat, const struct delivery *notice)
{
    struct turn *turn = turn_of(seat);
    turn->granted = seat_notice_activates(notice);
    turn->owes_release = !turn->granted;
    turn->notice = notice->id;
    turn->sought = (struct stream_start){0};
    if (notice->offset >= SEAT_NOTICE_AT)
        turn->sought = (struct stream_start){START_OFFSET, notice->offset - SEAT_NOTICE_AT};
    if (!turn->granted)
        tap_pause(&turn->subscription->tap);
    schedule(turn);
    loop_defer(session_of(turn)->loop, &turn->subscription->run);
}

static void interrupted(struct consumer *seat)
{
    struct turn *turn = turn_of(seat);
    turn->granted = turn->owes_release = false;
    tap_pause(&turn->subscription->tap);
    schedule(turn);
}

static void dropped(struct consumer *seat, const struct error *cause)
{
    struct turn *turn = turn_of(seat);
    if (cause)
        logger_limited(LOGGER_WARNING, "a member of a group is dropped: %s", cause->text);
    turn->granted = false;
    slot_break(&turn->subscription->slot);
}

bool turn_join(struct subscription *subscription, struct error *err)
{
    static const struct consumer_ops ops = {has_room, take_notice, dropped, interrupted};
    struct turn *turn = subscription->turn = xmalloc(sizeof *turn);
    *turn = (struct turn){
        .subscription = subscription, .seat.ops = &ops, .advance.run = advance, .patience.fire = lose_patience};
    struct seat_names names = {table_string(subscription->properties, BYTES("name")),
                               table_string(subscription->properties, BYTES("super-stream"))};
    return broker_take_seat(subscription->slot.watch.queue, &turn->seat, names, err);
}

void turn_destroy(struct turn *turn)
{
    queue_detach(&turn->seat);
    task_cancel(&turn->advance);
    timer_cancel(session_of(turn)->loop, &turn->patience);
    free(turn);
}
