#include "support/native_stream.h"

#include <libdeflate.h>
#include <string.h>

#include "support/check.h"
#include "support/raw.h"
#include "support/scratch.h"

enum { OWN_PUBLISHER = 255, CHUNK_MAGIC = 0x50, BATCH_FLAG = 0x80, DATA_SECTION = 0x75, VBIN32 = 0xb0 };

const struct queue *stream_create(struct native *native, const char *arguments)
{
    const struct queue *stream = queue_undeclared(STREAM);
    QUERY(native, KEY_CREATE, "sm", stream->name, arguments);
    return stream;
}

const char *super_stream_name(int count, const char **partitions)
{
    const char *name = exchange_undeclared()->name;
    *partitions = "";
    for (int i = 0; i < count; i++)
        *partitions = text_append(*partitions, queue_named(STREAM, text_format("%s-%d", name, i))->name);
    return name;
}

const char *super_stream_create(struct native *native, int count)
{
    const char *partitions, *name = super_stream_name(count, &partitions);
    const char *keys = text_replace(partitions, text_format("%s-", name), "");
    QUERY(native, KEY_CREATE_SUPER_STREAM, "sllm", name, partitions, keys, "");
    return name;
}

int64_t stream_statistic(struct native *native, const struct queue *stream, const char *name)
{
    amqp_bytes_t in = QUERY(native, KEY_STREAM_STATS, "s", stream->name);
    for (uint64_t count = wire_number(&in, 4); count > 0; count--) {
        const char *key = wire_string(&in);
        int64_t value = (int64_t)wire_number(&in, 8);
        if (strcmp(key, name) == 0)
            return value;
    }
    check_fail("the statistics have no %s", name);
}

amqp_bytes_t data_section(amqp_bytes_t body)
{
    return wire("r1b", RAW("\x00\x53\x75"), VBIN32, body);
}

amqp_bytes_t entries_of(const char *bodies)
{
    amqp_bytes_t entries = RAW("");
    for (const char **body = text_words(bodies); *body; body++)
        entries = wire("rb", entries, data_section(bytes_of(*body)));
    return entries;
}

static amqp_bytes_t gzip(amqp_bytes_t plain)
{
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(1);
    size_t bound = libdeflate_gzip_compress_bound(compressor, plain.len);
    amqp_bytes_t packed = {.bytes = scratch_alloc(bound)};
    packed.len = libdeflate_gzip_compress(compressor, plain.bytes, plain.len, packed.bytes, bound);
    libdeflate_free_compressor(compressor);
    return packed;
}

amqp_bytes_t batch_of(enum compression compression, int count, amqp_bytes_t entries)
{
    return wire("124b", BATCH_FLAG | (int)compression << 4, count, (int)entries.len,
                compression == GZIP ? gzip(entries) : entries);
}

int publisher_declare(struct native *native, int publisher, const char *reference, const struct queue *stream)
{
    return ASK(native, KEY_DECLARE_PUBLISHER, "1ss", publisher, reference, stream->name);
}

void publisher_expect_confirms(struct native *native, int publisher, uint64_t first, uint64_t last)
{
    for (uint64_t left = last - first + 1; left > 0;) {
        amqp_bytes_t in = native_await(native, KEY_PUBLISH_CONFIRM)->fields;
        CHECK_EQUAL(wire_number(&in, 1), publisher);
        uint64_t count = wire_number(&in, 4);
        CHECK(count <= left);
        for (left -= count; count > 0; count--)
            CHECK_EQUAL(wire_number(&in, 8), first++);
        CHECK_EQUAL(in.len, 0);
    }
}

void publisher_send_entry(struct native *native, int publisher, uint64_t id, amqp_bytes_t entry)
{
    TELL(native, KEY_PUBLISH, "148r", publisher, 1, id, entry);
    publisher_expect_confirms(native, publisher, id, id);
}

void publisher_send(struct native *native, int publisher, uint64_t id, const char *body)
{
    publisher_send_entry(native, publisher, id, entries_of(body));
}

uint64_t publisher_sequence(struct native *native, const char *reference, const struct queue *stream)
{
    amqp_bytes_t in = QUERY(native, KEY_QUERY_SEQUENCE, "ss", reference, stream->name);
    return wire_number(&in, 8);
}

static void write_once(struct native *native, const struct queue *stream, int version, amqp_bytes_t entry)
{
    uint64_t id = ++native->last_id;
    CHECK_EQUAL(publisher_declare(native, OWN_PUBLISHER, "", stream), CODE_OK);
    native_send(native, KEY_PUBLISH, version, wire("148r", OWN_PUBLISHER, 1, id, entry));
    publisher_expect_confirms(native, OWN_PUBLISHER, id, id);
    QUERY(native, KEY_DELETE_PUBLISHER, "1", OWN_PUBLISHER);
}

void stream_write_entry(struct native *native, const struct queue *stream, amqp_bytes_t entry)
{
    write_once(native, stream, 1, entry);
}

void stream_write(struct native *native, const struct queue *stream, const char *bodies)
{
    for (const char **body = text_words(bodies); *body; body++)
        stream_write_entry(native, stream, entries_of(*body));
}

void stream_write_filtered(struct native *native, const struct queue *stream, const char *value, const char *body)
{
    write_once(native, stream, 2, wire("sr", value, entries_of(body)));
}

int subscription_start(struct native *native, struct subscription subscription)
{
    int credit = subscription.credit < 0 ? 0 : subscription.credit ? subscription.credit : AMPLE_CREDIT;
    return ASK(native, KEY_SUBSCRIBE, "1s2r2m", subscription.id, subscription.stream->name,
               subscription.from ? subscription.from : FROM_FIRST,
               subscription.from >= FROM_OFFSET ? wire("8", subscription.at) : RAW(""), credit,
               subscription.properties ? subscription.properties : "");
}

static void check_counts(amqp_bytes_t in, uint64_t entries, uint64_t records)
{
    for (; entries > 0; entries--) {
        CHECK(in.len > 0);
        if (*(const uint8_t *)in.bytes & BATCH_FLAG) {
            wire_take(&in, 1);
            records -= wire_number(&in, 2);
            wire_take(&in, 4);
        } else {
            records--;
        }
        wire_take(&in, wire_number(&in, 4));
    }
    CHECK_EQUAL(in.len, 0);
    CHECK_EQUAL(records, 0);
}

struct chunk chunk_receive(struct native *native)
{
    const struct native_frame *frame = native_await(native, KEY_DELIVER);
    amqp_bytes_t in = frame->fields;
    struct chunk chunk = {.version = frame->version, .subscription = (int)wire_number(&in, 1)};
    if (frame->version == 2)
        chunk.committed = wire_number(&in, 8);

    CHECK_EQUAL(wire_number(&in, 1), CHUNK_MAGIC);
    CHECK_EQUAL(wire_number(&in, 1), 0); /* Only chunks of messages are delivered. */
    uint64_t entries = wire_number(&in, 2);
    chunk.records = wire_number(&in, 4);
    chunk.timestamp = (int64_t)wire_number(&in, 8);
    wire_take(&in, 8); /* The epoch. */
    chunk.first = wire_number(&in, 8);
    uint64_t crc = wire_number(&in, 4), size = wire_number(&in, 4);
    wire_take(&in, 8); /* The sizes of the trailer and the filter, neither of which is sent. */

    CHECK_EQUAL(in.len, size);
    CHECK_EQUAL(libdeflate_crc32(0, in.bytes, in.len), crc);
    check_counts(in, entries, chunk.records);
    chunk.entries = in;
    return chunk;
}

/* Passes over any value of AMQP 1.0 that is not described, and returns its content. */
static amqp_bytes_t take_value(amqp_bytes_t *in)
{
    static const size_t fixed_sizes[] = {0, 1, 2, 4, 8, 16};
    uint64_t category = wire_number(in, 1) >> 4;
    CHECK(category >= 4);
    return wire_take(in, category < 0xa ? fixed_sizes[category - 4] : wire_number(in, category % 2 ? 4 : 1));
}

static const char *body_of(amqp_bytes_t message)
{
    for (;;) {
        CHECK_EQUAL(wire_number(&message, 2), 0x53);
        uint64_t section = wire_number(&message, 1);
        amqp_bytes_t content = take_value(&message);
        if (section == DATA_SECTION)
            return text_of(content);
    }
}

const char *chunk_bodies(struct chunk chunk)
{
    const char *bodies = "";
    while (chunk.entries.len > 0)
        bodies = text_append(bodies, body_of(wire_take(&chunk.entries, wire_number(&chunk.entries, 4))));
    return bodies;
}

struct chunk expect_chunks(struct native *native, const char *bodies)
{
    const char *received = "";
    struct chunk chunk;
    do {
        chunk = chunk_receive(native);
        received = text_append(received, chunk_bodies(chunk));
    } while (strlen(received) < strlen(bodies) && strncmp(received, bodies, strlen(received)) == 0);
    CHECK_TEXT(received, bodies);
    return chunk;
}

void expect_stream(const struct queue *stream, const char *bodies)
{
    struct native *native = native_open();
    stream_write(native, stream, "marker");
    CHECK_EQUAL(SUBSCRIBE(native, stream), CODE_OK);
    expect_chunks(native, text_append(bodies, "marker"));
    native_drop(native);
}

int64_t offset_query(struct native *native, const char *reference, const struct queue *stream)
{
    amqp_bytes_t in = native_call(native, KEY_QUERY_OFFSET, wire("ss", reference, stream->name));
    uint64_t code = wire_number(&in, 2), offset = wire_number(&in, 8);
    if (code == CODE_NO_OFFSET)
        return -1;
    CHECK_EQUAL(code, CODE_OK);
    return (int64_t)offset;
}

void offset_store(struct native *native, const char *reference, const struct queue *stream, uint64_t offset)
{
    TELL(native, KEY_STORE_OFFSET, "ss8", reference, stream->name, offset);
    EVENTUALLY(offset_query(native, reference, stream) == (int64_t)offset);
}

void expect_metadata_update(struct native *native, const struct queue *stream)
{
    amqp_bytes_t in = native_await(native, KEY_METADATA_UPDATE)->fields;
    CHECK_EQUAL(wire_number(&in, 2), CODE_NOT_AVAILABLE);
    CHECK_TEXT(wire_string(&in), stream->name);
}
