/* Describes a receiver's consumers and deliveries to the operator's tools. */
#include "broker/session/receiver.h"

static bool report_consumer(const struct hash_link *by_tag, struct consumer_report *report)
{
    if (!by_tag)
        return false;
    const struct session_consumer *consumer = CONTAINER_OF(by_tag, struct session_consumer, by_tag);
    *report = (struct consumer_report){&consumer->consumer, consumer->tag, consumer->arguments,
                                       (uint64_t)receiver_ack_timeout(consumer)};
    return true;
}

bool receiver_report_consumer(const struct receiver *receiver, struct bytes tag, struct consumer_report *report)
{
    return report_consumer(hash_find(&receiver->tags, tag), report) && report->consumer->queue;
}

bool receiver_report_next_consumer(const struct receiver *receiver, struct consumer_report *report)
{
    const struct hash_link *last =
        report->consumer ? &CONTAINER_OF(report->consumer, struct session_consumer, consumer)->by_tag : NULL;
    while (report_consumer(last = hash_next(&receiver->tags, last), report))
        if (report->consumer->queue)
            return true;
    return false;
}

/* A delivery from before a failover has been requeued, although the client has yet to settle it. */
bool receiver_report_unacked(const struct receiver *receiver, uint64_t queue_id, uint64_t from,
                             struct unacked_report *report)
{
    for (const struct sent_delivery *sent; (sent = id_table_from(&receiver->unacked, from));
         from = id_table_id(sent) + 1) {
        const struct consumer *consumer = &sent->consumer->consumer;
        if (!consumer->queue || consumer->queue->identity->id != queue_id || sent->id < consumer->first_settleable_id)
            continue;
        *report = (struct unacked_report){id_table_id(sent), sent->offset, sent->consumer->tag,
                                          receiver_time_held(receiver, sent)};
        return true;
    }
    return false;
}
