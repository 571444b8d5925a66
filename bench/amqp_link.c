#include "amqp_link.h"

#include "driver.h"
#include "worker_stats.h"

enum { FRAME_MIN = 4096, REPLY_FINE = 200 };

size_t amqp_begin_frame(struct buffer *out, enum frame_type type, uint16_t channel)
{
    buffer_add_u8(out, (uint8_t)type);
    buffer_add_u16(out, channel);
    return buffer_begin_long(out);
}

size_t amqp_begin_method(struct buffer *out, uint32_t method)
{
    size_t start = amqp_begin_frame(out, FRAME_METHOD, method >> 16 == CLASS_CONNECTION ? 0 : LINK_CHANNEL);
    buffer_add_u32(out, method);
    return start;
}

void amqp_end_frame(struct buffer *out, size_t start)
{
    buffer_end_long(out, start);
    buffer_add_u8(out, FRAME_END);
}

static void add_key(struct buffer *out, struct bytes key, uint8_t type)
{
    buffer_add_short(out, key);
    buffer_add_u8(out, type);
}

static void amqp_add_text(struct buffer *out, struct bytes key, struct bytes text)
{
    add_key(out, key, 'S');
    buffer_add_long(out, text);
}

void amqp_add_guessed(struct buffer *out, struct bytes key, struct bytes value)
{
    bool is_negative = bytes_start_with(value, BYTES("-")), is_true = bytes_equal(value, BYTES("true"));
    uint64_t number;
    if (bytes_to_u64(bytes_skip(value, is_negative), &number) && number <= INT64_MAX) {
        add_key(out, key, 'l');
        buffer_add_u64(out, is_negative ? -number : number);
    } else if (is_true || bytes_equal(value, BYTES("false"))) {
        add_key(out, key, 't');
        buffer_add_u8(out, is_true);
    } else {
        amqp_add_text(out, key, value);
    }
}

bool amqp_fail_on(uint32_t method, struct scanner *fields, struct error *err)
{
    if (method == BASIC_NACK)
        return FAIL(err, "the broker refused a message");
    if (method == BASIC_CANCEL)
        return FAIL(err, "the broker cancelled the consumer");
    if (method != CONNECTION_CLOSE && method != CHANNEL_CLOSE && method != BASIC_RETURN)
        return FAIL(err, "the broker sent an unexpected method, %u.%u", method >> 16, method & UINT16_MAX);
    uint16_t code = scan_u16(fields);
    struct bytes text = scan_short(fields);
    return FAIL(err, "%s: %u %.*s", method == BASIC_RETURN ? "a message was returned" : "the broker refused", code,
                BYTES_ARGS(text));
}

/* Skips deliveries, which may still be on their way to a consumer that has had enough. Returns 0 on failure. */
static uint32_t await_method(struct amqp_link *link, struct scanner *fields, struct error *err)
{
    struct transport *transport = &link->transport;
    for (uint64_t deadline = clock_ns() + ANSWER_SECONDS * SECOND_NS; clock_ns() < deadline;) {
        struct bytes in = transport_unread(transport), payload = {0};
        int type = amqp_take_frame(&in, &payload);
        transport->taken = transport->in.size - in.size;
        *fields = scanner_of(payload);
        uint32_t method = type == FRAME_METHOD ? scan_u32(fields) : 0;
        if (method && method != BASIC_DELIVER)
            return method;
        if (type < 0)
            return FAIL(err, "the broker does not speak AMQP 0-9-1");
        if (type == FRAME_NONE && !transport_exchange(transport, SECOND_NS, err))
            return 0;
    }
    return FAIL(err, "the broker did not answer in %d seconds", ANSWER_SECONDS);
}

static bool expect(struct amqp_link *link, uint32_t wanted, struct scanner *fields, struct error *err)
{
    uint32_t method = await_method(link, fields, err);
    link->is_broken = method != wanted;
    link->refusal = method == CHANNEL_CLOSE && fields->rest.size >= 2 ? load_u16(fields->rest.data) : 0;
    return method == wanted || (method && amqp_fail_on(method, fields, err));
}

static bool ask(struct amqp_link *link, size_t start, struct error *err)
{
    uint32_t method = load_u32(link->transport.out.data + start);
    struct scanner fields;
    amqp_end_frame(&link->transport.out, start);
    return expect(link, method + 1, &fields, err);
}

static bool open_channel(struct amqp_link *link, struct error *err)
{
    size_t start = amqp_begin_method(&link->transport.out, CHANNEL_OPEN);
    buffer_add_short(&link->transport.out, BYTES(""));
    return ask(link, start, err);
}

bool amqp_link_call(struct amqp_link *link, size_t start, struct error *err)
{
    if (ask(link, start, err))
        return true;
    uint16_t refusal = link->refusal;
    if (refusal) {
        amqp_end_frame(&link->transport.out, amqp_begin_method(&link->transport.out, CHANNEL_CLOSE + 1));
        link->refusal = open_channel(link, err) ? refusal : 0;
    }
    return false;
}

static void add_login(struct buffer *out, const struct target *target)
{
    size_t start = amqp_begin_method(out, CONNECTION_START + 1), properties = buffer_begin_long(out);
    amqp_add_text(out, BYTES("product"), BYTES("leveret-perf"));
    add_key(out, BYTES("capabilities"), 'F');
    size_t capabilities = buffer_begin_long(out);
    amqp_add_guessed(out, BYTES("authentication_failure_close"), BYTES("true"));
    amqp_add_guessed(out, BYTES("consumer_cancel_notify"), BYTES("true"));
    buffer_end_long(out, capabilities);
    buffer_end_long(out, properties);
    buffer_add_short(out, BYTES("PLAIN"));
    size_t secret = buffer_begin_long(out);
    buffer_format(out, "%c%s%c%s", 0, target->user, 0, target->password);
    buffer_end_long(out, secret);
    buffer_add_short(out, BYTES("en_US"));
    amqp_end_frame(out, start);
}

static bool tune(struct amqp_link *link, struct error *err)
{
    struct buffer *out = &link->transport.out;
    struct scanner fields;
    if (!expect(link, CONNECTION_TUNE, &fields, err))
        return false;
    scan_u16(&fields);
    uint32_t offered = scan_u32(&fields);
    link->frame_max = offered ? MAX(offered, FRAME_MIN) : MIB;
    size_t start = amqp_begin_method(out, CONNECTION_TUNE + 1);
    buffer_add_u16(out, LINK_CHANNEL);
    buffer_add_u32(out, link->frame_max);
    buffer_add_u16(out, 0); /* No heartbeats. */
    amqp_end_frame(out, start);
    return true;
}

bool amqp_link_open(struct amqp_link *link, const struct target *target, const char *ca_file, struct error *err)
{
    struct buffer *out = &link->transport.out;
    struct scanner fields;
    link->is_broken = true;
    if (!transport_open(&link->transport, target, ca_file, err))
        return false;
    buffer_add(out, BYTES("AMQP\0\0\x09\x01"));
    if (!expect(link, CONNECTION_START, &fields, err))
        return false;
    add_login(out, target);
    if (!tune(link, err))
        return false;
    size_t start = amqp_begin_method(out, CONNECTION_OPEN);
    buffer_add_short(out, bytes_of(target->vhost));
    buffer_add_u16(out, 0); /* Two reserved fields. */
    return ask(link, start, err) && open_channel(link, err);
}

static bool send_close(struct amqp_link *link, uint32_t method)
{
    struct error ignored;
    size_t start = amqp_begin_method(&link->transport.out, method);
    buffer_add_u16(&link->transport.out, REPLY_FINE);
    buffer_add_short(&link->transport.out, BYTES("done"));
    buffer_add_u32(&link->transport.out, 0);
    return ask(link, start, &ignored);
}

void amqp_link_close(struct amqp_link *link)
{
    if (!link->is_broken && send_close(link, CHANNEL_CLOSE))
        send_close(link, CONNECTION_CLOSE);
    transport_close(&link->transport);
}
