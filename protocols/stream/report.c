/* Describes connections, publishers and subscriptions to the operator's tools. */
#include "protocols/stream/connection.h"

static void report_connection(const struct client *client, struct connection_report *report)
{
    *report = connection_report(connection_of(client));
    report->protocol = "stream";
}

static const struct slot *find_with_stream(const struct slots *slots, uint32_t from)
{
    const struct slot *slot = slots_from(slots, from);
    while (slot && !slot->watch.queue)
        slot = slots_from(slots, slot->id + 1U);
    return slot;
}

static bool report_publisher(const struct client *client, uint32_t from, struct publisher_report *report)
{
    const struct slot *slot = find_with_stream(&stream_connection_of(connection_of(client))->producers, from);
    if (slot)
        producer_report(slot, report);
    return slot != NULL;
}

static bool report_subscription(const struct client *client, uint32_t from, struct subscription_report *report)
{
    const struct slot *slot = find_with_stream(&stream_connection_of(connection_of(client))->subscriptions, from);
    if (slot)
        subscription_report(slot, report);
    return slot != NULL;
}

const struct reporter stream_reporter = {
    .connection = report_connection, .publisher = report_publisher, .subscription = report_subscription};
