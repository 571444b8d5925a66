/* Settling deliveries: basic.ack, basic.nack, basic.reject and basic.recover. */
#include <inttypes.h>

#include "amqp/channel.h"
#include "core/message/table.h"

enum { MULTIPLE = 1, NACK_REQUEUE = 2 };

enum { TIMEOUT_CHECK_INTERVAL = 1000, TIMEOUT_CHECK_INTERVAL_MIN = 10 };

int64_t settle_time_limit(const struct channel_consumer *consumer)
{
    const struct queue *queue = consumer->consumer.queue;
    int64_t limit = (int64_t)consumer->channel->connection->server->options.consumer_timeout;
    return queue ? settings_integer(queue->identity->settings, SETTING_CONSUMER_TIMEOUT, limit) : limit;
}

static void take(struct settler *settler, struct sent_delivery *sent, enum outcome outcome, bool at_once);

/* Zero for none. A stream's shared group has its settings in its consumers' arguments. */
static uint64_t visibility_timeout(const struct channel_consumer *consumer)
{
    const struct queue *queue = consumer->consumer.queue;
    if (queue && queue->identity->spec.type == QUEUE_STREAM)
        return (uint64_t)MAX(table_integer(consumer->arguments, settings_argument(SETTING_VISIBILITY_TIMEOUT), 0), 0);
    return queue ? (uint64_t)settings_integer(queue->identity->settings, SETTING_VISIBILITY_TIMEOUT, 0) : 0;
}

static uint64_t age_of(const struct channel *channel, const struct sent_delivery *sent)
{
    return channel_listening_time(channel) - MIN(sent->time, channel_listening_time(channel));
}

/* Their queues have taken them back, and their channel stays open. Were they kept, a consumer that never settles would
 * add to them with every timeout. */
static void forget_timed_out(struct channel *channel)
{
    struct settler settler = {.channel = channel};
    for (struct sent_delivery *sent; (sent = id_table_first(&channel->unacked));) {
        uint64_t timeout = visibility_timeout(sent->consumer);
        if (timeout == 0 || age_of(channel, sent) <= timeout + timeout / 16 + TIMEOUT_CHECK_INTERVAL)
            break;
        channel->forgotten_tag = id_table_id(sent);
        take(&settler, sent, OUTCOME_FAIL, true);
    }
    settler_flush(&settler);
}

/* A client that does not read its answers has itself to blame. */
static bool is_unheard(const struct channel *channel)
{
    return (channel->connection->paused & ~(unsigned)PAUSE_FOR_OUTPUT) ||
           (channel->wait && channel->set_aside.frames.size);
}

static void note_unheard(struct channel *channel, bool unheard)
{
    if (channel->is_unheard == unheard)
        return;
    channel->is_unheard = unheard;
    LIST_EACH (consumer, &channel->consumers, struct channel_consumer, in_channel)
        queue_pause_timeout(&consumer->consumer, unheard);
}

/* Pauses are sampled and not timed, because a busy publisher has very many. */
static void check_time(struct timer *timer)
{
    struct channel *channel = CONTAINER_OF(timer, struct channel, ack_timeout);
    note_unheard(channel, is_unheard(channel));
    if (channel->is_unheard) {
        channel->unheard_time += channel->connection->loop->now - channel->checked_at;
        settle_watch_time(channel);
        return;
    }
    /* A pause of the whole process is no more the client's fault. */
    channel->unheard_time += channel->connection->loop->now - timer->due;
    forget_timed_out(channel);
    const struct sent_delivery *oldest = id_table_first(&channel->unacked);
    if (!oldest)
        return;
    int64_t limit = settle_time_limit(oldest->consumer);
    if (age_of(channel, oldest) <= (uint64_t)limit || visibility_timeout(oldest->consumer)) {
        settle_watch_time(channel);
        return;
    }
    struct error err;
    error_format(&err, ERROR_INVALID,
                 "delivery acknowledgement on channel %u timed out. Timeout value used: %" PRId64
                 " ms. This timeout value can be configured, see consumers doc guide to learn more",
                 channel->number, limit);
    channel_raise(channel, &err);
}

/* A queue must hear of a pause well before its visibility timeout ends. */
void settle_watch_time(struct channel *channel)
{
    const struct sent_delivery *oldest = id_table_first(&channel->unacked);
    uint64_t timeout = oldest ? visibility_timeout(oldest->consumer) : 0;
    uint64_t interval = timeout ? MAX(timeout / 4, TIMEOUT_CHECK_INTERVAL_MIN) : TIMEOUT_CHECK_INTERVAL;
    channel->checked_at = channel->connection->loop->now;
    channel->ack_timeout.fire = check_time;
    timer_set(channel->connection->loop, &channel->ack_timeout, MIN(interval, TIMEOUT_CHECK_INTERVAL));
}

void settler_flush(struct settler *settler)
{
    struct channel_consumer *consumer = settler->consumer;
    if (!consumer)
        return;
    settler->consumer = NULL;
    if (settler->run.outcome == OUTCOME_ACK)
        activity_count_consumer(channel_client(settler->channel), &settler->channel->meter, &consumer->consumer,
                                COUNT_ACK, settler->run.count);
    /* Before the queue hears of it, or this consumer would take its turn ahead of those who have waited. */
    if (consumer->limited)
        settler->channel->shared_unacked -= settler->run.count;
    if (consumer->spread)
        consumer->spread->unsettled -= settler->run.count;
    if (consumer->limited || consumer->spread)
        consumers_resume(&settler->channel->over_limit);
    queue_settle(&consumer->consumer, &settler->run);
    consumer->unsettled -= settler->run.count;
    consumer_release(consumer);
}

void settler_add(struct settler *settler, const struct sent_delivery *delivery, enum outcome outcome)
{
    struct settlement *run = &settler->run;
    if (delivery->consumer == settler->consumer && delivery->id == run->first_id + run->count &&
        outcome == run->outcome) {
        run->count++;
        return;
    }
    bool follows = settler->consumer && outcome == run->outcome;
    settler_flush(settler);
    settler->consumer = delivery->consumer;
    *run = (struct settlement){delivery->id, 1, outcome, run->token, follows};
}

static void take(struct settler *settler, struct sent_delivery *sent, enum outcome outcome, bool at_once)
{
    struct channel *channel = settler->channel;
    struct sent_delivery delivery = *sent;
    id_table_remove(&channel->unacked, sent);
    if (channel->transaction && !at_once)
        transaction_add_settlement(channel, &delivery, outcome);
    else
        settler_add(settler, &delivery, outcome);
}

static void settle_through(struct channel *channel, uint64_t tag, enum outcome outcome, bool at_once)
{
    struct settler settler = {.channel = channel};
    for (struct sent_delivery *sent; (sent = id_table_first(&channel->unacked)) && id_table_id(sent) <= tag;)
        take(&settler, sent, outcome, at_once);
    settler_flush(&settler);
}

static bool settle(struct channel *channel, uint64_t tag, bool multiple, enum outcome outcome, struct error *err)
{
    struct sent_delivery *sent = id_table_find(&channel->unacked, tag);
    if (!sent && tag > 0 && tag <= channel->forgotten_tag)
        return true;
    if (!sent && !(multiple && tag == 0))
        return error_set(err, ERROR_INVALID, "unknown delivery tag %" PRIu64, tag);
    if (multiple) {
        settle_through(channel, tag ? tag : channel->last_tag, outcome, false);
    } else {
        struct settler settler = {.channel = channel};
        take(&settler, sent, outcome, false);
        settler_flush(&settler);
    }
    return true;
}

bool handle_basic_ack(struct channel *channel, struct scanner *in, struct error *err)
{
    uint64_t tag = scan_u64(in);
    return settle(channel, tag, scan_u8(in) & MULTIPLE, OUTCOME_ACK, err);
}

bool handle_basic_nack(struct channel *channel, struct scanner *in, struct error *err)
{
    uint64_t tag = scan_u64(in);
    uint8_t flags = scan_u8(in);
    return settle(channel, tag, flags & MULTIPLE, flags & NACK_REQUEUE ? OUTCOME_REQUEUE : OUTCOME_REJECT, err);
}

bool handle_basic_reject(struct channel *channel, struct scanner *in, struct error *err)
{
    uint64_t tag = scan_u64(in);
    return settle(channel, tag, false, scan_u8(in) & 1 ? OUTCOME_FAIL : OUTCOME_REJECT, err);
}

bool handle_basic_recover_async(struct channel *channel, struct scanner *in, struct error *err)
{
    if (!(scan_u8(in) & 1))
        return error_set(err, ERROR_UNSUPPORTED, "requeue=false");
    settle_through(channel, channel->last_tag, OUTCOME_REQUEUE, true);
    return true;
}

bool handle_basic_recover(struct channel *channel, struct scanner *in, struct error *err)
{
    if (!handle_basic_recover_async(channel, in, err))
        return false;
    channel_reply(channel, BASIC_RECOVER_OK);
    return true;
}
