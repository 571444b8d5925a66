#include "support/numbered.h"

#include "core/message/table.h"
#include "support/seeded.h"

enum { SHIFTS = 4093 };

#define ROUTING_KEY BYTES("numbered")

bool numbered_may_be_readdressed;

static struct bytes filling(struct numbered numbered)
{
    static uint8_t noise[NUMBERED_SIZE_MAX + SHIFTS];
    static struct seeded random;
    if (random.state == 0)
        for (size_t at = 0; at + sizeof(uint64_t) <= sizeof noise; at += sizeof(uint64_t))
            put_u64(noise + at, seeded_next(&random));
    return (struct bytes){noise + (numbered.number + numbered.size) % SHIFTS, numbered.size - NUMBERED_SIZE_MIN};
}

struct bytes numbered_mark(uint64_t number)
{
    static uint8_t mark[NUMBERED_SIZE_MIN];
    put_u64(put_bytes(mark, BYTES("message#")), number);
    return (struct bytes){mark, sizeof mark};
}

struct message *numbered_create(struct numbered numbered)
{
    assert(numbered.size >= NUMBERED_SIZE_MIN && numbered.size <= NUMBERED_SIZE_MAX);
    uint8_t mode = numbered.transient ? DELIVERY_MODE_TRANSIENT : DELIVERY_MODE_PERSISTENT;
    struct properties properties = {0};
    properties_set(&properties, PROPERTY_DELIVERY_MODE, (struct bytes){&mode, 1});
    if (numbered.priority)
        properties_set(&properties, PROPERTY_PRIORITY, (struct bytes){&numbered.priority, 1});
    struct buffer headers = {0};
    if (numbered.key) {
        table_add_string(&headers, BYTES("key"), (struct bytes){&numbered.key, 1});
        properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&headers));
    }
    struct message_parts parts = {.routing_key = ROUTING_KEY, .body.size = numbered.size};
    struct message *message = message_compose(&parts, &properties);
    put_bytes(put_bytes(message_body_space(message), numbered_mark(numbered.number)), filling(numbered));
    buffer_free(&headers);
    return message;
}

bool numbered_read(const struct message *message, struct numbered *numbered)
{
    struct bytes body = message_body(message);
    if (body.size < NUMBERED_SIZE_MIN || body.size > NUMBERED_SIZE_MAX)
        return false;
    *numbered = (struct numbered){load_u64(body.data + NUMBERED_SIZE_MIN - sizeof(uint64_t)), message->body_size,
                                  message->priority, !(message->flags & MESSAGE_PERSISTENT), 0};
    return bytes_start_with(body, numbered_mark(numbered->number)) &&
           bytes_equal(bytes_skip(body, NUMBERED_SIZE_MIN), filling(*numbered)) &&
           (numbered_may_be_readdressed ||
            (bytes_equal(message_routing_key(message), ROUTING_KEY) && message->exchange_size == 0));
}

uint64_t numbered_header(const struct message *message, const char *key)
{
    struct field field;
    int64_t value;
    return table_find(message_headers(message), bytes_of(key), &field) && field_to_integer(field, &value)
               ? (uint64_t)value
               : 0;
}
