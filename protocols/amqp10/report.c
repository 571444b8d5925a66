/* Describes connections, sessions and links to the operator's tools. */
#include "core/message/amqp10_field.h"
#include "protocols/amqp10/link.h"

static const struct amqp10_connection *amqp10_of(const struct client *client)
{
    return amqp10_connection_of(connection_of(client));
}

static void report_connection(const struct client *client, struct connection_report *report)
{
    const struct amqp10_connection *connection = amqp10_of(client);
    *report = connection_report(&connection->base);
    report->protocol = "AMQP 1-0";
    report->container_id = connection->container_id;
    report->channel_max = connection->channel_max;
}

/* The session with the lowest number, counted from one, that is at least `from`. */
static const struct amqp10_session *find_session(const struct client *client, uint32_t from)
{
    const struct amqp10_connection *connection = amqp10_of(client);
    const struct amqp10_session *session = NULL;
    for (uint32_t number = MAX(from, 1); !session && number <= connection->channel_end; number++)
        session = amqp10_session_find(connection, (uint16_t)(number - 1));
    return session;
}

static bool report_session(const struct client *client, uint32_t from, struct channel_report *report)
{
    const struct amqp10_session *session = find_session(client, from);
    if (session)
        *report = (struct channel_report){.number = (uint16_t)(session->channel + 1),
                                          .consumer_count = session->receiver.tags.count};
    return session != NULL;
}

static const struct receiver *receiver_of(const struct client *client, uint16_t number)
{
    return &find_session(client, number)->receiver;
}

/* ---- Sessions and their links ---- */

static void add_count(struct buffer *table, const char *key, uint64_t count)
{
    table_add_u64(table, bytes_of(key), FIELD_INT64, MIN(count, INT64_MAX));
}

/* Pass the result to buffer_end_long(). */
static size_t begin_row(struct buffer *array)
{
    buffer_add_u8(array, FIELD_TABLE);
    return buffer_begin_long(array);
}

static void add_filter_value(struct buffer *row, const struct amqp10_value *value)
{
    if (value->code != AMQP10_MAP) {
        amqp10_add_header(row, BYTES("value"), value);
        return;
    }
    size_t entries = table_begin(row, BYTES("value"), FIELD_ARRAY);
    for (struct scanner in = scanner_of(value->bytes); in.rest.size;) {
        struct source_filter entry = amqp10_scan_filter(&in);
        size_t start = begin_row(row);
        amqp10_add_header(row, BYTES("key"), &entry.key);
        amqp10_add_header(row, BYTES("value"), &entry.value);
        buffer_end_long(row, start);
    }
    buffer_end_long(row, entries);
}

static void add_filters(struct buffer *table, struct bytes filter_set)
{
    size_t filters = table_begin(table, BYTES("filter"), FIELD_ARRAY);
    for (struct scanner in = scanner_of(filter_set); in.rest.size;) {
        struct source_filter filter = amqp10_scan_filter(&in);
        size_t start = begin_row(table);
        amqp10_add_header(table, BYTES("name"), &filter.key);
        amqp10_add_header(table, BYTES("descriptor"), &filter.descriptor);
        add_filter_value(table, &filter.value);
        buffer_end_long(table, start);
    }
    buffer_end_long(table, filters);
}

/* The name of a reply queue is a secret. */
static void add_address(struct buffer *table, struct bytes key, const struct amqp10_link *link)
{
    struct bytes replies = BYTES("/queues/amq.rabbitmq.reply-to");
    if (link->address.data)
        table_add_string(table, key, bytes_start_with(link->address, replies) ? replies : link->address);
    else
        table_add(table, key, (struct field){FIELD_VOID, {0}});
}

static void add_link(struct buffer *table, const struct amqp10_link *link)
{
    static const char *const modes[] = {"unsettled", "settled", "mixed"};
    add_count(table, "handle", link->handle);
    table_add_string(table, BYTES("link_name"), link->name);
    add_address(table, link->is_outgoing ? BYTES("source_address") : BYTES("target_address"), link);
    if (link->message_size_max)
        add_count(table, "max_message_size", link->message_size_max);
    else
        table_add_string(table, BYTES("max_message_size"), BYTES("unlimited"));
    add_count(table, "delivery_count", link->delivery_count);
    add_count(table, "credit", link->credit);
    if (link->is_outgoing) {
        table_add_string(table, BYTES("queue_name"), name_bytes(&link->node.queue));
        table_add_boolean(table, BYTES("send_settled"), link->send_mode == SEND_SETTLED);
        add_filters(table, link->filter);
    } else {
        table_add_string(table, BYTES("snd_settle_mode"), bytes_of(modes[link->send_mode]));
        add_count(table, "unconfirmed_messages", link->kind->publishes ? link->kind->count_outstanding(link) : 0);
    }
}

static int compare_handles(const void *left, const void *right)
{
    return compare_u64((*(const struct amqp10_link *const *)left)->handle,
                       (*(const struct amqp10_link *const *)right)->handle);
}

static void add_links(struct buffer *table, struct bytes key, const struct amqp10_session *session, bool are_outgoing)
{
    struct ring links = RING_OF(const struct amqp10_link *);
    HASH_EACH (link, &session->links, struct amqp10_link, by_handle)
        if (link->state == LINK_ATTACHED && link->is_outgoing == are_outgoing)
            RING_PUSH(&links, const struct amqp10_link *) = link;
    ring_sort(&links, compare_handles, false);
    size_t array = table_begin(table, key, FIELD_ARRAY);
    for (size_t i = 0; i < links.count; i++) {
        size_t row = begin_row(table);
        add_link(table, RING_AT(&links, const struct amqp10_link *, i));
        buffer_end_long(table, row);
    }
    buffer_end_long(table, array);
    ring_free(&links);
}

static void describe_session(const struct client *client, uint16_t number, struct buffer *table)
{
    const struct amqp10_session *session = find_session(client, number);
    add_count(table, "channel_number", session->channel);
    add_count(table, "handle_max", session->handle_max);
    add_count(table, "next_incoming_id", session->next_incoming_id);
    add_count(table, "incoming_window", session->incoming_window);
    add_count(table, "next_outgoing_id", session->next_outgoing_id);
    add_count(table, "remote_incoming_window", session->remote_incoming_window);
    add_count(table, "remote_outgoing_window", session->remote_outgoing_window);
    add_count(table, "outgoing_unsettled_deliveries", session->receiver.unacked.count);
    add_links(table, BYTES("incoming_links"), session, false);
    add_links(table, BYTES("outgoing_links"), session, true);
}

const struct reporter amqp10_reporter = {.connection = report_connection,
                                         .channel = report_session,
                                         .receiver = receiver_of,
                                         .describe_session = describe_session};
