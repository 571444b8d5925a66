#include "protocols/amqp10/address.h"

#include "core/base/percent.h"
#include "core/base/scanner.h"

#define QUEUES BYTES("/queues/")

static bool take_prefix(struct bytes *text, struct bytes prefix)
{
    if (!bytes_start_with(*text, prefix))
        return false;
    *text = bytes_skip(*text, prefix.size);
    return true;
}

static bool has_slash(struct bytes text)
{
    return text.size && memchr(text.data, '/', text.size);
}

bool amqp10_decode_name(struct name *name, struct bytes encoded)
{
    struct bytes decoded;
    bool is_valid = percent_decode(encoded, name->data, sizeof name->data, &decoded);
    name->size = is_valid ? (uint8_t)decoded.size : 0;
    return is_valid;
}

void amqp10_encode_name(struct buffer *out, struct bytes name)
{
    buffer_commit(out, percent_encode(buffer_reserve(out, PERCENT_ESCAPE_SIZE * name.size), name));
}

void amqp10_format_queue_address(struct buffer *out, struct bytes queue)
{
    buffer_add(out, QUEUES);
    amqp10_encode_name(out, queue);
}

static bool parse_v2_exchange(struct amqp10_address *address, struct bytes rest)
{
    struct bytes exchange = bytes_take_word(&rest, '/');
    address->kind = ADDRESS_EXCHANGE;
    return exchange.size && !bytes_equal(exchange, BYTES("amq.default")) && !has_slash(rest) &&
           amqp10_decode_name(&address->exchange, exchange) && amqp10_decode_name(&address->key, rest);
}

/* Version 1 escapes only the slash. */
static bool decode_v1_name(struct name *name, struct bytes text)
{
    if (has_slash(text))
        return false;
    struct scanner in = scanner_of(text);
    for (name->size = 0; in.rest.size && name->size < sizeof name->data; name->size++)
        name->data[name->size] = take_prefix(&in.rest, BYTES("%2F")) ? '/' : scan_u8(&in);
    return in.rest.size == 0;
}

static bool parse_v1(struct amqp10_address *address, struct bytes text)
{
    address->is_v1 = true;
    if (take_prefix(&text, BYTES("/amq/queue/")))
        return text.size && decode_v1_name(&address->key, text);
    struct bytes exchange = BYTES("amq.topic");
    if (take_prefix(&text, BYTES("/exchange/"))) {
        exchange = bytes_take_word(&text, '/');
    } else if (bytes_equal(text, BYTES("/queue"))) {
        exchange = text = BYTES("");
    } else if (!take_prefix(&text, BYTES("/topic/"))) {
        take_prefix(&text, BYTES("/queue/"));
        address->declares = true;
        return text.size && decode_v1_name(&address->key, text);
    }
    address->kind = ADDRESS_EXCHANGE;
    address->key_is_subject = text.size == 0;
    return decode_v1_name(&address->exchange, exchange) && decode_v1_name(&address->key, text);
}

bool amqp10_parse_address(struct amqp10_address *address, struct bytes text, struct error *err)
{
    struct bytes rest = text;
    address->kind = ADDRESS_QUEUE;
    address->exchange.size = 0;
    address->is_v1 = address->declares = address->key_is_subject = false;
    bool is_valid;
    if (take_prefix(&rest, QUEUES))
        is_valid = rest.size && amqp10_decode_name(&address->key, rest);
    else if (take_prefix(&rest, BYTES("/exchanges/")))
        is_valid = parse_v2_exchange(address, rest);
    else
        is_valid = parse_v1(address, text);
    return is_valid || error_set(err, ERROR_SYNTAX,
                                 "bad address '%.*s': expected /queues/QUEUE, /exchanges/EXCHANGE or "
                                 "/exchanges/EXCHANGE/KEY, with names of up to 255 bytes, percent-encoded",
                                 BYTES_ARGS(((struct bytes){text.data, MIN(text.size, UINT8_MAX)})));
}
