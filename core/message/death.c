#include "core/message/death.h"

#include "core/message/envelope.h"
#include "core/message/table.h"

#define HISTORY_KEY BYTES("x-death")
#define COUNT_KEY BYTES("count")
#define REASON_KEY BYTES("reason")
#define QUEUE_KEY BYTES("queue")
#define EXCHANGE_KEY BYTES("exchange")
#define ROUTING_KEYS_KEY BYTES("routing-keys")

const char *death_reason_name(enum death_reason reason)
{
    static const char *const names[DEATH_REASON_COUNT] = {"none", "rejected", "expired", "maxlen", "delivery_limit"};
    return names[reason];
}

enum death_reason death_reason_find(struct bytes name)
{
    for (enum death_reason reason = DEATH_NONE + 1; reason < DEATH_REASON_COUNT; reason++)
        if (bytes_equal(name, bytes_of(death_reason_name(reason))))
            return reason;
    return DEATH_NONE;
}

static struct scanner scan_history(const struct message *message)
{
    struct field history;
    bool ours = (message->flags & MESSAGE_DEAD_LETTERED) && table_find(message_headers(message), HISTORY_KEY, &history);
    return scanner_of(ours ? history.value : BYTES(""));
}

static bool has_reason(struct field entry, enum death_reason reason)
{
    return bytes_equal(table_string(entry.value, REASON_KEY), bytes_of(death_reason_name(reason)));
}

static bool has_queue(struct field entry, struct bytes queue)
{
    return bytes_equal(table_string(entry.value, QUEUE_KEY), queue);
}

static void add_new_entry(struct buffer *out, const struct message *message, const struct death *death)
{
    table_add_u64(out, COUNT_KEY, FIELD_INT64, 1);
    table_add_string(out, REASON_KEY, bytes_of(death_reason_name(death->reason)));
    table_add_string(out, QUEUE_KEY, death->queue);
    table_add_u64(out, BYTES("time"), FIELD_TIMESTAMP, death->time / 1000);
    table_add_string(out, EXCHANGE_KEY, message_exchange(message));
    size_t keys = table_begin(out, ROUTING_KEYS_KEY, FIELD_ARRAY);
    message_add_routing_keys(out, message);
    buffer_end_long(out, keys);
    struct properties properties;
    message_decode_properties(message, &properties);
    if (properties_have(&properties, PROPERTY_EXPIRATION))
        table_add_string(out, BYTES("original-expiration"), properties.values[PROPERTY_EXPIRATION]);
}

static void add_repeated_entry(struct buffer *out, struct bytes entry)
{
    table_add_u64(out, COUNT_KEY, FIELD_INT64, (uint64_t)table_integer(entry, COUNT_KEY, 0) + 1);
    table_add_without(out, entry, COUNT_KEY);
}

static void add_history(struct buffer *out, const struct message *message, const struct death *death)
{
    struct bytes same = {0};
    struct scanner in = scan_history(message);
    for (struct field entry; array_next(&in, &entry);)
        if (has_queue(entry, death->queue) && has_reason(entry, death->reason))
            same = entry.value;

    size_t history = table_begin(out, HISTORY_KEY, FIELD_ARRAY);
    buffer_add_u8(out, FIELD_TABLE);
    size_t latest = buffer_begin_long(out);
    if (same.data)
        add_repeated_entry(out, same);
    else
        add_new_entry(out, message, death);
    buffer_end_long(out, latest);
    in = scan_history(message);
    for (struct field entry; array_next(&in, &entry);)
        if (entry.value.data != same.data)
            array_add(out, entry);
    buffer_end_long(out, history);
}

/* AMQP 1.0 tells more of the times than x-death does. They are in the order that add_history() gives the entries. */
static void add_death_times(struct buffer *out, const struct message *message, const struct death *death,
                            struct bytes earlier)
{
    buffer_add_u64(out, death->time);
    buffer_add_u64(out, death->time);
    struct scanner in = scan_history(message), times = scanner_of(earlier);
    for (struct field entry; times.rest.size >= DEATH_TIMES_SIZE && array_next(&in, &entry);) {
        struct bytes pair = scan_bytes(&times, DEATH_TIMES_SIZE);
        if (has_queue(entry, death->queue) && has_reason(entry, death->reason))
            put_u64(out->data, load_u64(pair.data));
        else
            buffer_add(out, pair);
    }
}

static struct bytes renew_envelope(struct buffer *out, const struct message *message, const struct death *death)
{
    if (message_format(message) != FORMAT_AMQP_10)
        return message_envelope(message);
    struct amqp10_envelope envelope = amqp10_envelope_of(message);
    struct buffer times = {0};
    add_death_times(&times, message, death, envelope.death_times);
    envelope.death_times = buffer_bytes(&times);
    amqp10_envelope_add(out, &envelope);
    buffer_free(&times);
    return buffer_bytes(out);
}

static void add_summaries(struct buffer *out, const struct message *message, const struct death *death)
{
    struct bytes reason = bytes_of(death_reason_name(death->reason));
    if (!(message->flags & MESSAGE_DEAD_LETTERED)) {
        table_add_string(out, BYTES("x-first-death-exchange"), message_exchange(message));
        table_add_string(out, BYTES("x-first-death-queue"), death->queue);
        table_add_string(out, BYTES("x-first-death-reason"), reason);
    }
    table_add_string(out, BYTES("x-last-death-exchange"), message_exchange(message));
    table_add_string(out, BYTES("x-last-death-queue"), death->queue);
    table_add_string(out, BYTES("x-last-death-reason"), reason);
}

struct message *death_record(const struct message *message, const struct death *death)
{
    struct buffer added = {0}, headers = {0}, envelope = {0};
    add_history(&added, message, death);
    add_summaries(&added, message, death);
    table_add_merged(&headers, message_headers(message), buffer_bytes(&added));

    struct properties properties;
    message_decode_properties(message, &properties);
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&headers));
    properties_clear(&properties, PROPERTY_EXPIRATION);
    struct message_parts parts = message_parts(message);
    parts.exchange = death->exchange;
    parts.envelope = renew_envelope(&envelope, message, death);
    if (death->routing_key.data) {
        parts.routing_key = death->routing_key;
        parts.bcc = BYTES("");
    }
    struct message *dead_letter = message_compose(&parts, &properties);
    dead_letter->flags |= MESSAGE_DEAD_LETTERED;
    if (death->routing_key.data || (message->flags & MESSAGE_IGNORES_CC))
        dead_letter->flags |= MESSAGE_IGNORES_CC;
    buffer_free(&added);
    buffer_free(&headers);
    buffer_free(&envelope);
    return dead_letter;
}

bool death_is_cycle(const struct message *dead_letter, struct bytes queue)
{
    struct scanner in = scan_history(dead_letter);
    for (struct field entry; array_next(&in, &entry) && !has_reason(entry, DEATH_REJECTED);)
        if (has_queue(entry, queue))
            return true;
    return false;
}

static bool find_first_item(struct bytes table, struct bytes key, enum field_type type, struct bytes *value)
{
    struct field array, item;
    if (!table_find(table, key, &array) || array.type != FIELD_ARRAY)
        return false;
    struct scanner in = scanner_of(array.value);
    if (!array_next(&in, &item) || item.type != type)
        return false;
    *value = item.value;
    return true;
}

bool death_find_latest(const struct message *dead_letter, struct death_record *death)
{
    struct bytes entry;
    if ((dead_letter->flags & MESSAGE_REDRIVEN) ||
        !find_first_item(message_headers(dead_letter), HISTORY_KEY, FIELD_TABLE, &entry))
        return false;
    death->reason = table_string(entry, REASON_KEY);
    death->queue = table_string(entry, QUEUE_KEY);
    death->exchange = table_string(entry, EXCHANGE_KEY);
    if (!find_first_item(entry, ROUTING_KEYS_KEY, FIELD_STRING, &death->routing_key))
        death->routing_key = message_routing_key(dead_letter);
    return death->exchange.size <= UINT8_MAX && death->routing_key.size <= UINT8_MAX;
}

struct message *death_prepare_redrive(const struct message *dead_letter, const struct death_record *death)
{
    struct message_parts parts = message_parts(dead_letter);
    parts.exchange = death->exchange;
    parts.routing_key = death->routing_key;
    struct message *message = message_without_header(dead_letter, &parts, DELIVERY_COUNT_KEY);
    message->flags |= MESSAGE_REDRIVEN | (dead_letter->flags & MESSAGE_DEAD_LETTERED);
    return message;
}
