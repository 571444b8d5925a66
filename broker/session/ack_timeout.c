/* Fails a receiver whose oldest delivery stays unsettled for too long. Time in which the broker does not read the
 * client's acks is not counted. */
#include "broker/session/receiver.h"
#include "core/message/table.h"

#include <inttypes.h>

enum { CHECK_INTERVAL = 1000, CHECK_INTERVAL_MIN = 10 }; /* Milliseconds. */

int64_t receiver_ack_timeout(const struct session_consumer *own)
{
    const struct queue *queue = own->consumer.queue;
    int64_t limit = (int64_t)own->receiver->session->connection->set->consumer_timeout;
    return queue ? queue_setting(queue, SETTING_CONSUMER_TIMEOUT, limit) : limit;
}

/* Zero for none. A stream's shared group has its settings in its consumers' arguments. */
static uint64_t visibility_timeout(const struct session_consumer *own)
{
    const struct queue *queue = own->consumer.queue;
    if (queue && traits_of(queue->identity).keeps_consumed)
        return (uint64_t)MAX(table_integer(own->arguments, settings_argument(SETTING_VISIBILITY_TIMEOUT), 0), 0);
    return queue ? (uint64_t)queue_setting(queue, SETTING_VISIBILITY_TIMEOUT, 0) : 0;
}

uint64_t receiver_time_held(const struct receiver *receiver, const struct sent_delivery *sent)
{
    uint64_t now = receiver_loop(receiver)->now - receiver->unread_time;
    return now - MIN(sent->time, now);
}

/* Forgets deliveries that their queues have requeued after a visibility timeout. The session stays open, so if they
 * were kept, a consumer that never settles would add to them with every timeout. */
static void forget_timed_out(struct receiver *receiver)
{
    struct settle_batch batch = {0};
    for (struct sent_delivery *sent; (sent = id_table_first(&receiver->unacked));) {
        uint64_t timeout = visibility_timeout(sent->consumer);
        if (timeout == 0 || receiver_time_held(receiver, sent) <= timeout + timeout / 16 + CHECK_INTERVAL)
            break;
        receiver->forgotten_tag = id_table_id(sent);
        settle_batch_take(&batch, sent, OUTCOME_FAIL);
    }
    settle_batch_flush(&batch);
}

/* Pauses are sampled and not timed, because a busy publisher has very many. */
static void sample_pause(struct receiver *receiver)
{
    bool is_unread = connection_is_unread(receiver->session->connection) || receiver->ops->is_stalled(receiver);
    /* A pause of the whole process, which makes the timer late, is not the client's fault either. */
    receiver->unread_time += receiver_loop(receiver)->now - (is_unread ? receiver->checked_at : receiver->timer.due);
    if (receiver->is_unread == is_unread)
        return;
    receiver->is_unread = is_unread;
    LIST_EACH (own, &receiver->consumers, struct session_consumer, in_receiver)
        queue_pause_timeout(&own->consumer, is_unread);
}

static void check_time(struct timer *timer)
{
    struct receiver *receiver = CONTAINER_OF(timer, struct receiver, timer);
    sample_pause(receiver);
    if (receiver->is_unread) {
        receiver_start_ack_timer(receiver);
        return;
    }
    forget_timed_out(receiver);
    const struct sent_delivery *oldest = id_table_first(&receiver->unacked);
    if (!oldest)
        return;
    int64_t limit = receiver_ack_timeout(oldest->consumer);
    if (receiver_time_held(receiver, oldest) <= (uint64_t)limit || visibility_timeout(oldest->consumer)) {
        receiver_start_ack_timer(receiver);
        return;
    }
    struct error err;
    error_format(&err, ERROR_INVALID,
                 "delivery acknowledgement on channel %u timed out. Timeout value used: %" PRId64
                 " ms. This timeout value can be configured, see consumers doc guide to learn more",
                 receiver->session->number, limit);
    receiver->ops->failed(oldest->consumer, &err);
}

/* A queue must hear of a pause well before its visibility timeout ends. */
void receiver_start_ack_timer(struct receiver *receiver)
{
    const struct sent_delivery *oldest = id_table_first(&receiver->unacked);
    uint64_t timeout = oldest ? visibility_timeout(oldest->consumer) : 0;
    uint64_t interval = timeout ? MAX(timeout / 4, CHECK_INTERVAL_MIN) : CHECK_INTERVAL;
    receiver->checked_at = receiver_loop(receiver)->now;
    receiver->timer.fire = check_time;
    timer_set(receiver_loop(receiver), &receiver->timer, MIN(interval, CHECK_INTERVAL));
}
