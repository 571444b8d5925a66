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

static const struct receiver *receiver_of(const struct client *client, uint16_t channel)
{
    return &amqp_of(client)->channels[channel]->receiver;
}

const struct reporter amqp_reporter = {
    .connection = report_connection, .channel = report_channel, .receiver = receiver_of};
