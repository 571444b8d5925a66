/* AMQP 0-9-1: declaring, publishing from a template, and reading deliveries where they lie in the input. */
#include <inttypes.h>

#include "amqp_link.h"
#include "core/base/ranges.h"
#include "driver.h"

enum { DURABLE = 2, AUTO_DELETE = 8, NO_ACK = 2, HAS_DELIVERY_MODE = 0x1000, PERSISTENT = 2, NOT_EQUIVALENT = 406 };

struct session {
    const struct options *options;
    struct amqp_link link;
    bool is_polling;

    struct buffer heads; /* The method and the header for each routing key, all of one size. */
    size_t head_size, next_head;
    uint64_t confirmed;  /* So many are, with no gap. */
    struct ranges early; /* Those beyond a gap. */

    uint64_t delivered, claimed, acknowledged; /* Delivery tags, which count from 1. */
    struct bytes bodies[BODIES_AT_ONCE];
    size_t body_count;
};

static struct buffer *output(struct session *session)
{
    return &session->link.transport.out;
}

static void acknowledge(struct session *session, uint64_t tag)
{
    struct buffer *out = output(session);
    size_t start = amqp_begin_method(out, BASIC_ACK);
    buffer_add_u64(out, tag);
    buffer_add_u8(out, tag > session->acknowledged + 1);
    amqp_end_frame(out, start);
    session->acknowledged = tag;
}

static void amqp_close(struct session *session)
{
    /* Messages are left unsent only by a run that failed. */
    session->link.is_broken |= session->heads.size && output(session)->size;
    if (!session->options->auto_ack && session->claimed > session->acknowledged)
        acknowledge(session, session->claimed);
    amqp_link_close(&session->link);
    buffer_free(&session->heads);
    ranges_free(&session->early);
    free(session);
}

static struct session *amqp_open(const struct options *options, const struct target *target, struct error *err)
{
    struct session *session = xcalloc(1, sizeof *session);
    session->options = options;
    if (amqp_link_open(&session->link, target, options->ca_file, err))
        return session;
    amqp_close(session);
    return NULL;
}

/* ---- Setting up ---- */

/* Most methods begin with a reserved field and a name. */
static size_t begin_named(struct buffer *out, uint32_t method, const char *name)
{
    size_t start = amqp_begin_method(out, method);
    buffer_add_u16(out, 0);
    buffer_add_short(out, bytes_of(name));
    return start;
}

static bool call_with_flags(struct session *session, size_t start, uint8_t flags, struct error *err)
{
    buffer_add_u8(output(session), flags);
    buffer_add_long(output(session), BYTES(""));
    return amqp_link_call(&session->link, start, err);
}

static size_t key_count(const struct options *options)
{
    return MAX(options->bindings, 1);
}

/* Under --bindings, `last_word` is that of a key or of a pattern. */
static void add_key(struct buffer *out, const struct options *options, const char *queue, size_t number, char last_word)
{
    char *scattered = options->bindings ? xformat("%s.%06zu.%c", queue, number, last_word) : NULL;
    buffer_add_short(out, bytes_of(scattered ? scattered : options->routing_key ? options->routing_key : queue));
    free(scattered);
}

static bool add_queue_arguments(struct buffer *out, const struct options *options, struct error *err)
{
    const char *named[][2] = {
        {"x-queue-type", options->queue_type},
        {"x-max-length-bytes", options->max_length_bytes},
        {"x-stream-max-segment-size-bytes", options->segment_bytes},
    };
    size_t table = buffer_begin_long(out);
    for (size_t i = 0; i < LENGTH(named); i++)
        if (named[i][1])
            amqp_add_guessed(out, bytes_of(named[i][0]), bytes_of(named[i][1]));
    for (struct bytes rest = bytes_of(options->queue_arguments ? options->queue_arguments : ""); rest.size;) {
        struct bytes pair = bytes_take_word(&rest, ','), value = pair, key = bytes_take_word(&value, '=');
        if (key.size == 0 || key.size == pair.size || key.size > UINT8_MAX)
            return FAIL(err, "--queue-args takes KEY=VALUE, not '%.*s'", BYTES_ARGS(pair));
        amqp_add_guessed(out, key, value);
    }
    buffer_end_long(out, table);
    return true;
}

static bool declare_queue(struct session *session, const char *queue, struct error *err)
{
    const struct options *options = session->options;
    size_t start = begin_named(output(session), QUEUE_DECLARE, queue);
    buffer_add_u8(output(session), options->auto_delete ? DURABLE | AUTO_DELETE : DURABLE);
    session->link.is_broken = !add_queue_arguments(output(session), options, err);
    /* Readers alone take the queue as it is, whatever its arguments. */
    return !session->link.is_broken && (amqp_link_call(&session->link, start, err) ||
                                        (options->producers == 0 && session->link.refusal == NOT_EQUIVALENT));
}

static bool declare_exchange(struct session *session, struct error *err)
{
    if (bytes_start_with(bytes_of(session->options->exchange), BYTES("amq.")))
        return true;
    size_t start = begin_named(output(session), EXCHANGE_DECLARE, session->options->exchange);
    buffer_add_short(output(session), bytes_of(session->options->exchange_type));
    return call_with_flags(session, start, 0, err);
}

static bool bind_queue(struct session *session, const char *queue, struct error *err)
{
    for (size_t number = 0; number < key_count(session->options); number++) {
        size_t start = begin_named(output(session), QUEUE_BIND, queue);
        buffer_add_short(output(session), bytes_of(session->options->exchange));
        add_key(output(session), session->options, queue, number, "x*#"[number % 3]);
        if (!call_with_flags(session, start, 0, err))
            return false;
    }
    return true;
}

static bool amqp_declare(struct session *session, const char *queue, struct error *err)
{
    if (!session->options->exchange[0])
        return declare_queue(session, queue, err);
    return declare_exchange(session, err) && declare_queue(session, queue, err) && bind_queue(session, queue, err);
}

static bool amqp_remove(struct session *session, const char *queue, struct error *err)
{
    size_t start = begin_named(output(session), QUEUE_DELETE, queue);
    buffer_add_u8(output(session), 0);
    return amqp_link_call(&session->link, start, err);
}

static void add_head(struct buffer *head, const struct options *options, const char *queue, size_t key)
{
    size_t start = begin_named(head, BASIC_PUBLISH, options->exchange);
    add_key(head, options, queue, key, 'x');
    buffer_add_u8(head, options->mandatory);
    amqp_end_frame(head, start);

    start = amqp_begin_frame(head, FRAME_HEADER, LINK_CHANNEL);
    buffer_add_u16(head, CLASS_BASIC);
    buffer_add_u16(head, 0);
    buffer_add_u64(head, options->size);
    buffer_add_u16(head, options->persistent ? HAS_DELIVERY_MODE : 0);
    if (options->persistent)
        buffer_add_u8(head, PERSISTENT);
    amqp_end_frame(head, start);
}

static bool amqp_start_producing(struct session *session, const char *queue, struct error *err)
{
    enum { STRIDE = 104729 }; /* A prime above any count, so that each key has its turn. */
    const struct options *options = session->options;
    for (size_t i = 0; i < key_count(options); i++)
        add_head(&session->heads, options, queue, i * STRIDE % key_count(options));
    session->head_size = session->heads.size / key_count(options);
    if (!options->confirms)
        return true;
    size_t start = amqp_begin_method(output(session), CONFIRM_SELECT);
    buffer_add_u8(output(session), 0);
    return amqp_link_call(&session->link, start, err);
}

static bool set_prefetch(struct session *session, struct error *err)
{
    size_t start = amqp_begin_method(output(session), BASIC_QOS);
    buffer_add_u32(output(session), 0);
    buffer_add_u16(output(session), (uint16_t)session->options->prefetch);
    buffer_add_u8(output(session), 0);
    return amqp_link_call(&session->link, start, err);
}

static bool amqp_start_consuming(struct session *session, const char *queue, struct error *err)
{
    const struct options *options = session->options;
    struct buffer *out = output(session);
    if (options->prefetch && !set_prefetch(session, err))
        return false;
    size_t start = begin_named(out, BASIC_CONSUME, queue);
    buffer_add_short(out, BYTES("perf"));
    buffer_add_u8(out, options->auto_ack ? NO_ACK : 0);
    size_t table = buffer_begin_long(out);
    if (options->is_stream)
        amqp_add_guessed(out, BYTES("x-stream-offset"), bytes_of(options->offset));
    buffer_end_long(out, table);
    return amqp_link_call(&session->link, start, err);
}

/* ---- Publishing ---- */

static void amqp_publish(struct session *session, uint64_t first, const uint8_t *bodies, size_t count)
{
    size_t size = session->options->size, most = session->link.frame_max - FRAME_HEAD - 1;
    size_t frames = (size + most - 1) / most;
    uint8_t *at = buffer_extend(output(session), count * (session->head_size + size + frames * (FRAME_HEAD + 1)));
    for (; count > 0; count--) {
        at = put_bytes(at, (struct bytes){session->heads.data + session->next_head, session->head_size});
        session->next_head += session->head_size;
        if (session->next_head == session->heads.size)
            session->next_head = 0;
        for (size_t left = size, part; left > 0; left -= part, bodies += part) {
            part = MIN(left, most);
            at = put_u32(put_u16(put_u8(at, FRAME_BODY), LINK_CHANNEL), (uint32_t)part);
            at = put_u8(put_bytes(at, (struct bytes){bodies, part}), FRAME_END);
        }
    }
}

/* A broker may confirm in any order. They are passed on in that of publishing. */
static bool on_ack(struct session *session, struct scanner *fields, struct events *events, struct error *err)
{
    uint64_t tag = scan_u64(fields), before = session->confirmed;
    bool multiple = scan_u8(fields) & 1;
    if (tag == UINT64_MAX || tag <= before || (!multiple && ranges_next_absent(&session->early, tag - 1) >= tag))
        return (multiple && tag > 0 && tag <= before) ||
               FAIL(err, "the confirm of message %" PRIu64 " came twice, or is malformed", tag);
    if (!multiple && tag > before + 1) {
        ranges_add(&session->early, (struct range){tag - 1, tag});
        return true;
    }
    session->confirmed = ranges_next_absent(&session->early, tag);
    if (ranges_count(&session->early))
        ranges_add(&session->early, (struct range){0, session->confirmed});
    return events->confirmed(events, before, session->confirmed - before, err);
}

/* ---- Consuming ---- */

enum outcome { WHOLE, PARTIAL, MALFORMED };

static enum outcome take_typed(struct bytes *in, int wanted, struct bytes *payload)
{
    int type = amqp_take_frame(in, payload);
    return type == wanted ? WHOLE : type == FRAME_NONE ? PARTIAL : MALFORMED;
}

/* Moves each later frame's bytes up to those of the first. */
static void join_frames(struct bytes frames, struct bytes *body)
{
    amqp_take_frame(&frames, body);
    for (struct bytes part; amqp_take_frame(&frames, &part) == FRAME_BODY; body->size += part.size)
        memmove((uint8_t *)body->data + body->size, part.data, part.size);
}

static enum outcome take_content(struct bytes *in, struct bytes *body)
{
    struct bytes header;
    enum outcome outcome = take_typed(in, FRAME_HEADER, &header);
    if (outcome != WHOLE || header.size < 12)
        return outcome == PARTIAL ? PARTIAL : MALFORMED;
    uint64_t size = load_u64(header.data + 4), found = 0;
    const uint8_t *frames = in->data;
    for (*body = BYTES(""); found < size; found += body->size)
        if ((outcome = take_typed(in, FRAME_BODY, body)) != WHOLE)
            return outcome;
    if (body->size < found)
        join_frames((struct bytes){frames, (size_t)(in->data - frames)}, body);
    return found == size ? WHOLE : MALFORMED;
}

static bool report_bodies(struct session *session, struct events *events, struct error *err)
{
    const struct options *options = session->options;
    size_t count = events->claim(events, session->body_count);
    session->body_count = 0;
    if (!options->count_only && !events->received(events, session->bodies, count, err))
        return false;
    session->claimed += count;
    while (!options->auto_ack && session->claimed - session->acknowledged >= options->ack_every)
        acknowledge(session, session->acknowledged + options->ack_every);
    return true;
}

static bool on_deliver(struct session *session, struct scanner *fields, struct events *events, struct error *err)
{
    scan_short(fields);
    uint64_t tag = scan_u64(fields);
    events->has_redeliveries |= scan_u8(fields) & 1;
    if (tag != ++session->delivered)
        return FAIL(err, "delivery %" PRIu64 " has the tag %" PRIu64, session->delivered, tag);
    return ++session->body_count < BODIES_AT_ONCE || report_bodies(session, events, err);
}

static bool read_input(struct session *session, struct events *events, struct error *err)
{
    struct transport *transport = &session->link.transport;
    for (struct bytes in = transport_unread(transport), payload = {0};;) {
        enum outcome outcome = take_typed(&in, FRAME_METHOD, &payload);
        struct scanner fields = scanner_of(payload);
        uint32_t method = outcome == WHOLE ? scan_u32(&fields) : 0;
        if (method == BASIC_DELIVER)
            outcome = take_content(&in, &session->bodies[session->body_count]);
        if (outcome == MALFORMED)
            return FAIL(err, "the broker sent a frame that is broken, or out of its place");
        if (outcome == PARTIAL)
            return session->body_count == 0 || report_bodies(session, events, err);
        transport->taken = transport->in.size - in.size;
        bool fine = method == BASIC_DELIVER && events->received ? on_deliver(session, &fields, events, err)
                    : method == BASIC_ACK && events->confirmed  ? on_ack(session, &fields, events, err)
                                                                : amqp_fail_on(method, &fields, err);
        if (!fine)
            return false;
    }
}

static bool amqp_poll(struct session *session, struct events *events, uint64_t wait_ns, struct error *err)
{
    /* The first deliveries may have come with the answer to the subscription. */
    wait_ns = session->is_polling ? wait_ns : 0;
    session->is_polling = true;
    bool is_connected = transport_exchange(&session->link.transport, wait_ns, err);
    /* If the connection has ended, what came before is the better reason. */
    session->link.is_broken = !read_input(session, events, err) || !is_connected;
    return !session->link.is_broken;
}

static bool amqp_is_congested(const struct session *session)
{
    return session->link.transport.out.size > 0;
}

const struct driver amqp_driver = {
    .scheme = "amqp",
    .tls_scheme = "amqps",
    .port = "5672",
    .tls_port = "5671",
    .open = amqp_open,
    .close = amqp_close,
    .declare = amqp_declare,
    .remove = amqp_remove,
    .start_producing = amqp_start_producing,
    .start_consuming = amqp_start_consuming,
    .publish = amqp_publish,
    .poll = amqp_poll,
    .is_congested = amqp_is_congested,
};
