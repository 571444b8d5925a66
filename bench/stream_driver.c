/* RabbitMQ's native stream protocol, as a client. It shares no code with the broker's side, which it checks. */
#include <inttypes.h>

#include "core/base/scanner.h"
#include "driver.h"
#include "transport.h"
#include "worker_stats.h"

enum key {
    KEY_DECLARE_PUBLISHER = 1,
    KEY_PUBLISH = 2,
    KEY_PUBLISH_CONFIRM = 3,
    KEY_PUBLISH_ERROR = 4,
    KEY_SUBSCRIBE = 7,
    KEY_DELIVER = 8,
    KEY_CREDIT = 9,
    KEY_CREATE = 13,
    KEY_DELETE = 14,
    KEY_METADATA_UPDATE = 16,
    KEY_PEER_PROPERTIES = 17,
    KEY_SASL_HANDSHAKE = 18,
    KEY_SASL_AUTHENTICATE = 19,
    KEY_TUNE = 20,
    KEY_OPEN = 21,
    KEY_CLOSE = 22,
    KEY_HEARTBEAT = 23,
    KEY_RESPONSE = 0x8000,
};

enum { CODE_OK = 1, CODE_STREAM_EXISTS = 5 };
/* The bytes of a publish frame before its messages, and of a message before its section. */
enum { PUBLISH_HEAD = 13, ENTRY_HEAD = 12 };
/* An AMQP 1.0 data section begins with one of these, and then a size of one byte or of four. */
enum { SHORT_DATA = 0x005375a0, LONG_DATA = 0x005375b0 };

struct session {
    const struct options *options;
    const struct target *target;
    struct transport transport;
    uint32_t frame_max;
    uint64_t next_offset;
    uint16_t credit_owed;
};

static size_t begin_frame(struct session *session, uint16_t key)
{
    size_t start = buffer_begin_long(&session->transport.out);
    buffer_add_u16(&session->transport.out, key);
    buffer_add_u16(&session->transport.out, 1);
    return start;
}

/* One request is open at a time, so its key will do as its correlation id. */
static size_t begin_request(struct session *session, uint16_t key)
{
    size_t start = begin_frame(session, key);
    buffer_add_u32(&session->transport.out, key);
    return start;
}

static void add_string(struct session *session, const char *text)
{
    buffer_add_u16(&session->transport.out, (uint16_t)strlen(text));
    buffer_add(&session->transport.out, bytes_of(text));
}

/* Leaves out the pairs whose value is NULL. */
static void add_map(struct session *session, const char *pairs[][2], size_t count)
{
    uint32_t present = 0;
    for (size_t i = 0; i < count; i++)
        present += pairs[i][1] != NULL;
    buffer_add_u32(&session->transport.out, present);
    for (size_t i = 0; i < count; i++) {
        if (pairs[i][1]) {
            add_string(session, pairs[i][0]);
            add_string(session, pairs[i][1]);
        }
    }
}

/* Returns the key of the next frame, or 0 if it has not come whole. The frame lasts until the next exchange. */
static uint16_t take_frame(struct session *session, struct scanner *frame)
{
    struct scanner in = scanner_of(transport_unread(&session->transport));
    struct bytes content = scan_long(&in);
    if (in.failed)
        return 0;
    session->transport.taken += 4 + content.size;
    *frame = scanner_of(content);
    uint16_t key = scan_u16(frame);
    return scan_u16(frame) == 1 && key ? key : UINT16_MAX;
}

static bool fail_on_frame(uint16_t key, struct scanner *frame, struct error *err)
{
    if (key == KEY_METADATA_UPDATE)
        return FAIL(err, "the stream was deleted, or its leader changed");
    if (key == KEY_PUBLISH_ERROR) {
        scan_bytes(frame, 1 + 4 + 8);
        return FAIL(err, "the broker refused a message with code %u", scan_u16(frame));
    }
    if (key != KEY_CLOSE)
        return FAIL(err, "the broker sent an unexpected frame, with key %#x", key);
    scan_bytes(frame, 4 + 2);
    struct bytes reason = scan_bytes(frame, scan_u16(frame));
    return FAIL(err, "the broker closed the connection: %.*s", BYTES_ARGS(reason));
}

static bool await_frame(struct session *session, uint16_t wanted, struct scanner *frame, struct error *err)
{
    uint64_t deadline = clock_ns() + ANSWER_SECONDS * SECOND_NS;
    for (uint16_t key; (key = take_frame(session, frame)) != wanted;) {
        /* A consumer that has had enough may still have chunks on their way. */
        if (key != 0 && key != KEY_HEARTBEAT && key != KEY_DELIVER)
            return fail_on_frame(key, frame, err);
        if (clock_ns() > deadline)
            return FAIL(err, "the broker did not answer in %d seconds", ANSWER_SECONDS);
        if (key == 0 && !transport_exchange(&session->transport, SECOND_NS, err))
            return false;
    }
    return true;
}

static const char *code_text(uint16_t code)
{
    static const char *const texts[] = {
        [2] = "no such stream",          [6] = "the stream is not available",
        [8] = "wrong user or password",  [11] = "the user may connect only over loopback",
        [12] = "no access to the vhost", [16] = "access refused",
        [17] = "precondition failed",
    };
    return code < LENGTH(texts) && texts[code] ? texts[code] : "refused";
}

/* Sends the request that was begun at `start`, and waits for its success. */
static bool call(struct session *session, size_t start, const char *action, struct error *err)
{
    uint16_t key = load_u16(session->transport.out.data + start);
    buffer_end_long(&session->transport.out, start);
    struct scanner frame;
    if (!await_frame(session, key | KEY_RESPONSE, &frame, err))
        return false;
    scan_u32(&frame);
    uint16_t code = scan_u16(&frame);
    return code == CODE_OK || (key == KEY_CREATE && code == CODE_STREAM_EXISTS) ||
           FAIL(err, "cannot %s: %s (code %u)", action, code_text(code), code);
}

static bool log_in(struct session *session, struct error *err)
{
    size_t start = begin_request(session, KEY_PEER_PROPERTIES);
    add_map(session, (const char *[][2]){{"product", "leveret-perf"}}, 1);
    if (!call(session, start, "exchange properties", err) ||
        !call(session, begin_request(session, KEY_SASL_HANDSHAKE), "list the mechanisms", err))
        return false;

    const struct target *target = session->target;
    struct buffer *out = &session->transport.out;
    start = begin_request(session, KEY_SASL_AUTHENTICATE);
    add_string(session, "PLAIN");
    size_t secret = buffer_begin_long(out);
    buffer_format(out, "%c%s%c%s", 0, target->user, 0, target->password);
    buffer_end_long(out, secret);
    return call(session, start, "log in", err);
}

static size_t entry_size(const struct session *session)
{
    return ENTRY_HEAD + (session->options->size > UINT8_MAX ? 8U : 5U) + session->options->size;
}

static bool tune_and_open(struct session *session, struct error *err)
{
    struct scanner frame;
    if (!await_frame(session, KEY_TUNE, &frame, err))
        return false;
    uint32_t offered = scan_u32(&frame);
    session->frame_max = offered ? offered : MIB;
    if (PUBLISH_HEAD + entry_size(session) > session->frame_max)
        return FAIL(err, "a message does not fit in the broker's frames of %u bytes", session->frame_max);

    size_t start = begin_frame(session, KEY_TUNE | KEY_RESPONSE);
    buffer_add_u32(&session->transport.out, session->frame_max);
    buffer_add_u32(&session->transport.out, 0); /* No heartbeats. */
    buffer_end_long(&session->transport.out, start);
    start = begin_request(session, KEY_OPEN);
    add_string(session, session->target->vhost);
    return call(session, start, "open the vhost", err);
}

static void discard(struct session *session)
{
    transport_close(&session->transport);
    free(session);
}

static struct session *stream_open(const struct options *options, const struct target *target, struct error *err)
{
    struct session *session = xcalloc(1, sizeof *session);
    session->options = options;
    session->target = target;
    if (transport_open(&session->transport, target, options->ca_file, err) && log_in(session, err) &&
        tune_and_open(session, err))
        return session;
    discard(session);
    return NULL;
}

static void stream_close(struct session *session)
{
    /* A goodbye keeps a warning out of the broker's log, and no result depends on it. */
    struct error ignored;
    if (session->transport.out.size == 0) {
        size_t start = begin_request(session, KEY_CLOSE);
        buffer_add_u16(&session->transport.out, CODE_OK);
        add_string(session, "done");
        call(session, start, "close", &ignored);
    }
    discard(session);
}

static bool stream_declare(struct session *session, const char *stream, struct error *err)
{
    /* Readers alone take the stream as it is, whatever its arguments. */
    if (session->options->producers == 0)
        return true;
    const char *arguments[][2] = {
        {"max-length-bytes", session->options->max_length_bytes},
        {"stream-max-segment-size-bytes", session->options->segment_bytes},
    };
    size_t start = begin_request(session, KEY_CREATE);
    add_string(session, stream);
    add_map(session, arguments, LENGTH(arguments));
    return call(session, start, "create the stream with these arguments", err);
}

static bool stream_remove(struct session *session, const char *stream, struct error *err)
{
    size_t start = begin_request(session, KEY_DELETE);
    add_string(session, stream);
    return call(session, start, "delete the stream", err);
}

static bool stream_start_producing(struct session *session, const char *stream, struct error *err)
{
    size_t start = begin_request(session, KEY_DECLARE_PUBLISHER);
    buffer_add_u8(&session->transport.out, 0);
    add_string(session, "");
    add_string(session, stream);
    return call(session, start, "publish", err);
}

/* Without credit at first, so that nothing is sent before the clock starts. */
static bool stream_start_consuming(struct session *session, const char *stream, struct error *err)
{
    static const uint16_t types[] = {[START_FIRST] = 1, [START_LAST] = 2, [START_NEXT] = 3, [START_OFFSET] = 4};
    const struct options *options = session->options;
    struct buffer *out = &session->transport.out;
    size_t start = begin_request(session, KEY_SUBSCRIBE);
    buffer_add_u8(out, 0);
    add_string(session, stream);
    buffer_add_u16(out, types[options->start]);
    if (options->start == START_OFFSET)
        buffer_add_u64(out, options->start_offset);
    buffer_add_u16(out, 0);
    add_map(session, NULL, 0);
    session->credit_owed = (uint16_t)options->credits;
    return call(session, start, "subscribe", err);
}

static void stream_publish(struct session *session, uint64_t first, const uint8_t *bodies, size_t count)
{
    struct buffer *out = &session->transport.out;
    size_t size = session->options->size, each = entry_size(session);
    while (count > 0) {
        size_t taken = MIN(count, (session->frame_max - PUBLISH_HEAD) / each);
        size_t start = begin_frame(session, KEY_PUBLISH);
        uint8_t *at = put_u32(put_u8(buffer_extend(out, 5 + taken * each), 0), (uint32_t)taken);
        for (count -= taken; taken > 0; taken--, bodies += size) {
            at = put_u32(put_u64(at, first++), (uint32_t)(each - ENTRY_HEAD));
            at = size > UINT8_MAX ? put_u32(put_u32(at, LONG_DATA), (uint32_t)size)
                                  : put_u8(put_u32(at, SHORT_DATA), (uint8_t)size);
            at = put_bytes(at, (struct bytes){bodies, size});
        }
        buffer_end_long(out, start);
    }
}

static bool on_confirm(struct scanner *frame, struct events *events, struct error *err)
{
    scan_u8(frame);
    size_t count = scan_u32(frame);
    struct bytes ids = scan_bytes(frame, count * 8);
    if (!scanner_done(frame))
        return FAIL(err, "a confirm is malformed");
    for (size_t i = 0, run; i < count; i += run) {
        uint64_t first = load_u64(ids.data + i * 8);
        for (run = 1; i + run < count && load_u64(ids.data + (i + run) * 8) == first + run;)
            run++;
        if (!events->confirmed(events, first, run, err))
            return false;
    }
    return true;
}

static bool scan_body(struct scanner *entries, struct bytes *body)
{
    struct scanner message = scanner_of(scan_long(entries));
    uint32_t form = scan_u32(&message);
    *body = form == SHORT_DATA ? scan_short(&message) : scan_long(&message);
    return (form == SHORT_DATA || form == LONG_DATA) && scanner_done(&message);
}

static bool report_entries(const struct session *session, struct bytes data, uint64_t offset, struct events *events,
                           struct error *err)
{
    struct scanner entries = scanner_of(data);
    struct bytes bodies[BODIES_AT_ONCE];
    /* A chunk comes whole, even if it begins before the offset that was asked for. */
    uint64_t wanted = session->options->start_offset;
    while (offset < session->next_offset) {
        size_t count = 0;
        for (; count < BODIES_AT_ONCE && offset < session->next_offset; offset++) {
            if (!scan_body(&entries, &bodies[count]))
                return FAIL(err, "the entry at offset %" PRIu64 " is not a message of one data section", offset);
            count += offset >= wanted;
        }
        if (!events->received(events, bodies, events->claim(events, count), err))
            return false;
    }
    return scanner_done(&entries) || FAIL(err, "the chunk before offset %" PRIu64 " has bytes left over", offset);
}

static bool on_deliver(struct session *session, struct scanner *frame, struct events *events, struct error *err)
{
    scan_bytes(frame, 1 + 1 + 1 + 2); /* The subscription, the magic, the type and the count of entries. */
    uint32_t records = scan_u32(frame);
    scan_bytes(frame, 8 + 8); /* The time and the epoch. */
    uint64_t first = scan_u64(frame);
    uint32_t crc = scan_u32(frame), size = scan_u32(frame);
    scan_bytes(frame, 4 + 4); /* The sizes of the trailer and the filter, neither of which is sent. */
    struct bytes data = scan_bytes(frame, size);
    if (!scanner_done(frame) || (!session->options->count_only && bytes_crc32(0, data) != crc))
        return FAIL(err, "the chunk at offset %" PRIu64 " has a wrong size or checksum", first);
    /* RabbitMQ's offsets may skip, so gaps are found by the messages' own numbers. */
    if (first < session->next_offset)
        return FAIL(err, "offset %" PRIu64 " came after offset %" PRIu64, first, session->next_offset - 1);
    session->next_offset = first + records;
    session->credit_owed++;
    if (!session->options->count_only)
        return report_entries(session, data, first, events, err);
    events->claim(events, session->next_offset - MIN(MAX(first, session->options->start_offset), session->next_offset));
    return true;
}

static bool stream_poll(struct session *session, struct events *events, uint64_t wait_ns, struct error *err)
{
    if (session->credit_owed) {
        size_t start = begin_frame(session, KEY_CREDIT);
        buffer_add_u8(&session->transport.out, 0);
        buffer_add_u16(&session->transport.out, session->credit_owed);
        buffer_end_long(&session->transport.out, start);
        session->credit_owed = 0;
    }
    bool fine = transport_exchange(&session->transport, wait_ns, err);
    struct scanner frame;
    for (uint16_t key; fine && (key = take_frame(session, &frame));) {
        if (key == KEY_DELIVER && events->received)
            fine = on_deliver(session, &frame, events, err);
        else if (key == KEY_PUBLISH_CONFIRM && events->confirmed)
            fine = on_confirm(&frame, events, err);
        else if (key != KEY_HEARTBEAT)
            fine = fail_on_frame(key, &frame, err);
    }
    return fine;
}

static bool stream_is_congested(const struct session *session)
{
    return session->transport.out.size > 0;
}

const struct driver stream_driver = {
    .scheme = "rabbitmq-stream",
    .tls_scheme = "rabbitmq-stream+tls",
    .port = "5552",
    .tls_port = "5551",
    .open = stream_open,
    .close = stream_close,
    .declare = stream_declare,
    .remove = stream_remove,
    .start_producing = stream_start_producing,
    .start_consuming = stream_start_consuming,
    .publish = stream_publish,
    .poll = stream_poll,
    .is_congested = stream_is_congested,
};
