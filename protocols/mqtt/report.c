/* Describes a connection and its subscriptions to the operator's tools. */
#include "core/message/table.h"
#include "protocols/mqtt/deliverer.h"

static const struct mqtt_connection *mqtt_of(const struct client *client)
{
    return mqtt_connection_of(connection_of(client));
}

static void report_connection(const struct client *client, struct connection_report *report)
{
    static const char *const names[][3] = {{"MQTT 3-1", "MQTT 3-1-1", "MQTT 5-0"},
                                           {"Web MQTT 3-1", "Web MQTT 3-1-1", "Web MQTT 5-0"}};
    const struct mqtt_connection *connection = mqtt_of(client);
    *report = connection_report(&connection->base);
    report->protocol = names[connection->base.link->is_websocket][connection->version - MQTT_3_1];
}

/* Its consumers are reported as those of one channel. */
static bool report_channel(const struct client *client, uint32_t from, struct channel_report *report)
{
    const struct mqtt_connection *connection = mqtt_of(client);
    if (from > connection->session.number || !connection->deliverer)
        return false;
    *report = (struct channel_report){connection->session.number,
                                      .consumer_count = connection->deliverer->receiver.tags.count};
    return true;
}

static const struct receiver *receiver_of(const struct client *client, uint16_t number)
{
    return &mqtt_of(client)->deliverer->receiver;
}

static void describe_connection(const struct client *client, struct buffer *table)
{
    const struct mqtt_connection *connection = mqtt_of(client);
    table_add_string(table, BYTES("client_id"), connection->client_id);
    table_add_boolean(table, BYTES("clean_sess"), connection->is_clean_start && connection->expiry == 0);
    table_add_u64(table, BYTES("session_expiry_interval"), FIELD_INT64, connection->expiry);
    table_add_string(table, BYTES("exchange"), bytes_of(mqtt_options_of(connection)->exchange));
    table_add_u64(table, BYTES("prefetch"), FIELD_INT64, connection->window);
    table_add_u64(table, BYTES("messages_unacknowledged"), FIELD_INT64,
                  connection->deliverer ? in_flight_count(&connection->deliverer->in_flight) : 0);
    size_t array = table_begin(table, BYTES("subscriptions"), FIELD_ARRAY);
    RING_EACH (subscription, &connection->subscriptions, const struct mqtt_subscription) {
        buffer_add_u8(table, FIELD_TABLE);
        size_t row = buffer_begin_long(table);
        table_add_string(table, BYTES("topic_filter"), subscription->name);
        table_add_u64(table, BYTES("qos"), FIELD_INT64, subscription->qos);
        buffer_end_long(table, row);
    }
    buffer_end_long(table, array);
}

const struct reporter mqtt_reporter = {.connection = report_connection,
                                       .channel = report_channel,
                                       .receiver = receiver_of,
                                       .describe_connection = describe_connection};
