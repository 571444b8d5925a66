/* Describes connections, channels and consumers to the operator's tools. */
#include "amqp/channel.h"

static const struct connection *connection_of(const struct client *client)
{
    return CONTAINER_OF(client, struct connection, client);
}

static const char *state_name(const struct connection *connection)
{
    if (connection->paused & PAUSE_FOR_ALARM)
        return "blocked";
    if (connection->server->broker->alarms.raised)
        return "blocking";
    return connection->paused & PAUSE_FOR_ROOM ? "flow" : "running";
}

static void report_connection(const struct client *client, struct connection_report *report)
{
    const struct connection *connection = connection_of(client);
    *report = (struct connection_report){
        .link = connection->link,
        .protocol = "AMQP 0-9-1",
        .mechanism = mechanism_names[connection->mechanism],
        .state = state_name(connection),
        .properties = connection->client_properties,
        .connected_at = connection->connected_at,
        .frame_max = connection->frame_max,
        .channel_count = connection->channel_count,
        .channel_max = connection->channel_max,
        .heartbeat = connection->heartbeat,
        .meter = connection->meter,
    };
}

static bool report_channel(const struct client *client, uint32_t from, struct channel_report *report)
{
    const struct connection *connection = connection_of(client);
    while (from < connection->channel_slots && !connection->channels[from])
        from++;
    if (from >= connection->channel_slots)
        return false;
    const struct channel *channel = connection->channels[from];
    bool confirms = channel->tracker && !channel->transaction;
    *report = (struct channel_report){
        .number = channel->number,
        .state = channel->closing ? "closing" : "running",
        .confirms = confirms,
        .transactional = channel->transaction != NULL,
        .prefetch = channel->prefetch,
        .shared_prefetch = channel->shared_prefetch,
        .consumer_count = channel->tags.count,
        .unacked = channel->unacked.count,
        .unconfirmed = confirms ? channel->tracker->pending.count : 0,
        .uncommitted = channel->transaction ? channel->sending.outbox.messages.count : 0,
        .uncommitted_acks = transaction_settlement_count(channel),
        .meter = channel->meter,
    };
    return true;
}

static bool report_consumer(const struct hash_link *by_tag, struct consumer_report *report)
{
    if (!by_tag)
        return false;
    const struct channel_consumer *consumer = CONTAINER_OF(by_tag, struct channel_consumer, by_tag);
    *report = (struct consumer_report){&consumer->consumer, consumer->tag, consumer->arguments,
                                       (uint64_t)settle_time_limit(consumer)};
    return true;
}

static bool find_consumer(const struct client *client, uint16_t channel, struct bytes tag,
                          struct consumer_report *report)
{
    return report_consumer(hash_find(&connection_of(client)->channels[channel]->tags, tag), report);
}

static bool next_consumer(const struct client *client, uint16_t channel, struct consumer_report *report)
{
    const struct hash_link *last =
        report->consumer ? &CONTAINER_OF(report->consumer, struct channel_consumer, consumer)->by_tag : NULL;
    return report_consumer(hash_next(&connection_of(client)->channels[channel]->tags, last), report);
}

const struct reporter connection_reporter = {.connection = report_connection,
                                             .channel = report_channel,
                                             .find_consumer = find_consumer,
                                             .next_consumer = next_consumer};
