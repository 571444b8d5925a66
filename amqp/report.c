/* Describes connections, channels and consumers to the operator's tools. */
#include "amqp/channel.h"

static const struct amqp_connection *amqp_of(const struct client *client)
{
    return amqp_connection_of(connection_of(client));
}

static void report_connection(const struct client *client, struct connection_report *report)
{
    const struct amqp_connection *connection = amqp_of(client);
    *report = connection_report(&connection->base);
    report->protocol = "AMQP 0-9-1";
    report->channel_count = connection->channel_count;
    report->channel_max = connection->channel_max;
}

static bool report_channel(const struct client *client, uint32_t from, struct channel_report *report)
{
    const struct amqp_connection *connection = amqp_of(client);
    while (from < connection->channel_slots && !connection->channels[from])
        from++;
    if (from >= connection->channel_slots)
        return false;
    const struct channel *channel = connection->channels[from];
    bool confirms = channel->sender.tracker && !channel->sender.transaction;
    *report = (struct channel_report){
        .number = channel->number,
        .state = channel->closing ? "closing" : "running",
        .confirms = confirms,
        .transactional = channel->sender.transaction != NULL,
        .prefetch = channel->prefetch,
        .shared_prefetch = channel->receiver.shared.limit,
        .consumer_count = channel->receiver.tags.count,
        .unacked = channel->receiver.unacked.count,
        .unconfirmed = confirms ? channel->sender.tracker->pending.count : 0,
        .uncommitted = channel->sender.transaction ? channel->sender.outbox.messages.count : 0,
        .uncommitted_acks = transaction_settlement_count(channel->sender.transaction),
        .meter = channel->meter,
    };
    return true;
}

static bool report_consumer(const struct hash_link *by_tag, struct consumer_report *report)
{
    if (!by_tag)
        return false;
    const struct session_consumer *consumer = CONTAINER_OF(by_tag, struct session_consumer, by_tag);
    *report = (struct consumer_report){&consumer->consumer, consumer->tag, consumer->arguments,
                                       (uint64_t)receiver_ack_timeout(consumer)};
    return true;
}

static bool find_consumer(const struct client *client, uint16_t channel, struct bytes tag,
                          struct consumer_report *report)
{
    return report_consumer(hash_find(&amqp_of(client)->channels[channel]->receiver.tags, tag), report);
}

static bool next_consumer(const struct client *client, uint16_t channel, struct consumer_report *report)
{
    const struct hash_link *last =
        report->consumer ? &CONTAINER_OF(report->consumer, struct session_consumer, consumer)->by_tag : NULL;
    return report_consumer(hash_next(&amqp_of(client)->channels[channel]->receiver.tags, last), report);
}

/* A delivery from before a failover has been requeued, although the client has yet to settle it. */
static bool report_unacked(const struct client *client, uint16_t channel, uint64_t queue_id, uint64_t from,
                           struct unacked_report *report)
{
    const struct receiver *receiver = &amqp_of(client)->channels[channel]->receiver;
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

const struct reporter amqp_reporter = {.connection = report_connection,
                                       .channel = report_channel,
                                       .find_consumer = find_consumer,
                                       .next_consumer = next_consumer,
                                       .unacked = report_unacked};
