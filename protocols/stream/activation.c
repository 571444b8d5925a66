/* Single active consumer: sends a membership's notices as ConsumerUpdate, and acts on the client's answers. */
#include "core/base/logger.h"
#include "core/message/table.h"
#include "protocols/stream/subscription.h"
#include "streams/groups/group_membership.h"

/* Milliseconds that a client may keep the rest of its group waiting. */
enum { TIMEOUT = 60000 };

static void send_update(struct activation *activation)
{
    struct stream_connection *connection = activation->subscription->slot.connection;
    struct buffer *out = stream_output(connection);
    connection->last_correlation = connection->last_correlation % INT32_MAX + 1;
    activation->correlation = connection->last_correlation;
    activation->announced = activation->granted;
    size_t frame = wire_begin(out, KEY_CONSUMER_UPDATE, 1);
    buffer_add_u32(out, activation->correlation);
    buffer_add_u8(out, activation->subscription->slot.id);
    buffer_add_u8(out, activation->announced);
    buffer_end_long(out, frame);
    timer_set(connection->base.loop, &activation->timeout, TIMEOUT);
}

static void advance(struct task *task)
{
    struct activation *activation = CONTAINER_OF(task, struct activation, advance);
    if (!activation->correlation && activation->announced != activation->granted)
        send_update(activation);
    if (activation->correlation || !activation->must_release)
        return;
    activation->must_release = false;
    queue_settle(&activation->membership, &(struct settlement){.first_id = activation->notice, .count = 1});
}

static void schedule(struct activation *activation)
{
    loop_defer(activation->subscription->job.loop, &activation->advance);
}

static void on_timeout(struct timer *timer)
{
    struct activation *activation = CONTAINER_OF(timer, struct activation, timeout);
    struct slot *slot = &activation->subscription->slot;
    /* The client's answer may be waiting behind publishes that are not being read. */
    if (connection_is_unread(&slot->connection->base)) {
        timer_set(slot->connection->base.loop, timer, TIMEOUT);
        return;
    }
    logger_warning("subscription %u of stream connection %s has not answered for %d s, and leaves its group on '%.*s'",
                   slot->id, link_name(slot->connection->base.link).text, TIMEOUT / 1000, BYTES_ARGS(slot->name));
    slot_break(slot);
}

void serve_consumer_update(struct stream_connection *connection, struct scanner *in)
{
    const struct slots *slots = &connection->subscriptions;
    scan_u16(in);
    struct stream_start start = wire_scan_start(in);
    for (struct slot *slot = slots_from(slots, 0); slot; slot = slots_from(slots, slot->id + 1U)) {
        struct stream_subscription *subscription = subscription_of(slot);
        struct activation *activation = subscription->activation;
        if (!activation || !activation->correlation || activation->correlation != connection->correlation)
            continue;
        activation->correlation = 0;
        timer_cancel(connection->base.loop, &activation->timeout);
        if (activation->seek_target.kind)
            start = activation->seek_target;
        if (activation->announced)
            subscription_seek(subscription, start.kind ? start : subscription->start, false);
        schedule(activation);
        return;
    }
}

/* ---- What the stream calls ---- */

static struct activation *activation_of(struct consumer *membership)
{
    return CONTAINER_OF(membership, struct activation, membership);
}

static void take_notice(struct consumer *membership, const struct delivery *notice)
{
    struct activation *activation = activation_of(membership);
    activation->granted = notice->offset != MEMBERSHIP_NOTICE_STOP;
    activation->must_release = !activation->granted;
    activation->notice = notice->id;
    activation->seek_target = (struct stream_start){0};
    if (notice->offset >= MEMBERSHIP_NOTICE_AT)
        activation->seek_target = (struct stream_start){START_OFFSET, notice->offset - MEMBERSHIP_NOTICE_AT};
    if (!activation->granted)
        chunk_reader_pause(&activation->subscription->reader);
    schedule(activation);
    job_wake(&activation->subscription->job);
}

static void interrupted(struct consumer *membership)
{
    struct activation *activation = activation_of(membership);
    activation->granted = activation->must_release = false;
    chunk_reader_pause(&activation->subscription->reader);
    schedule(activation);
}

static void dropped(struct consumer *membership, const struct error *cause)
{
    struct activation *activation = activation_of(membership);
    if (cause)
        logger_limited(LOGGER_WARNING, "a member of a group is dropped: %s", cause->text);
    activation->granted = false;
    slot_break(&activation->subscription->slot);
}

bool activation_join(struct stream_subscription *subscription, struct error *err)
{
    static const struct consumer_ops ops = {NULL, take_notice, dropped, interrupted};
    struct activation *activation = subscription->activation = xmalloc(sizeof *activation);
    *activation = (struct activation){
        .subscription = subscription, .membership.ops = &ops, .advance.run = advance, .timeout.fire = on_timeout};
    struct group_names names = {table_string(subscription->properties, BYTES("name")),
                                table_string(subscription->properties, BYTES("super-stream"))};
    return broker_join_stream_group(subscription->slot.watch.queue, &activation->membership, names, err);
}

void activation_destroy(struct activation *activation)
{
    queue_detach(&activation->membership);
    task_cancel(&activation->advance);
    timer_cancel(activation->subscription->job.loop, &activation->timeout);
    free(activation);
}
