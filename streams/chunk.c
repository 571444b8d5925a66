#include "streams/chunk.h"

#include "core/message/amqp10.h"

enum { MAGIC_AND_VERSION = 0x50, TYPE_USER = 0, ITEM_COUNT_AT = 2, COUNT_AT = 4, TIMESTAMP_AT = 8, OFFSET_AT = 24 };
enum { CRC_AT = 32, DATA_SIZE_AT = 36, TRAILER_SIZE_AT = 40, BLOOM_SIZE_AT = 44, RUN_HEADER_SIZE = 8 };

#define REMAINDERS_FOLLOW (UINT32_C(1) << 31)

static struct chunk parse_header(struct bytes body)
{
    return (struct chunk){.whole = body,
                          .offset = load_u64(body.data + OFFSET_AT),
                          .timestamp = load_u64(body.data + TIMESTAMP_AT),
                          .count = load_u32(body.data + COUNT_AT),
                          .item_count = load_u16(body.data + ITEM_COUNT_AT)};
}

static struct chunk parse(struct bytes body)
{
    struct scanner in = scanner_of(body);
    if (in.rest.size < CHUNK_HEADER_SIZE)
        return (struct chunk){.malformed = true};
    struct chunk chunk = parse_header(body);
    chunk.wire = scan_bytes(&in, CHUNK_HEADER_SIZE + (size_t)load_u32(in.rest.data + DATA_SIZE_AT));
    uint32_t filters_size = in.rest.size ? scan_u32(&in) : 0;
    chunk.filters = scan_bytes(&in, filters_size & ~REMAINDERS_FOLLOW);
    chunk.has_remainders_apart = filters_size & REMAINDERS_FOLLOW;
    if (chunk.has_remainders_apart)
        chunk.remainders = scan_long(&in);
    chunk.sequences = in.rest;
    chunk.malformed = in.failed;
    return chunk;
}

static bool is_split(struct bytes body)
{
    return body.size && body.data[0] == CHUNK_SPLIT_MARK;
}

struct chunk chunk_of(const struct entry *entry)
{
    struct bytes body = entry_body(entry);
    if (entry_is_restore(entry))
        return (struct chunk){0};
    if (!is_split(body))
        return parse(body);
    struct scanner in = scanner_of(bytes_skip(body, 1));
    struct bytes sequences = scan_long(&in);
    return (struct chunk){.sequences = sequences, .malformed = in.failed};
}

struct chunk chunk_from(const struct entry *entry, uint64_t offset)
{
    struct bytes body = entry_body(entry);
    bool split = is_split(body);
    struct scanner in = scanner_of(bytes_skip(body, split));
    if (split)
        scan_long(&in);
    while (in.rest.size && !entry_is_restore(entry)) {
        struct chunk chunk = parse(split ? scan_long(&in) : scan_bytes(&in, body.size));
        chunk.timestamp = entry->timestamp;
        if (chunk.malformed || chunk.offset < entry->offset || chunk.offset > entry_end_offset(entry) ||
            chunk.count > entry_end_offset(entry) - chunk.offset)
            return (struct chunk){.malformed = true};
        if (chunk.offset + chunk.count > offset)
            return chunk;
    }
    return (struct chunk){.offset = entry_end_offset(entry)};
}

void chunk_note_filter(struct chunk_notes *notes, uint32_t filter)
{
    while (notes->filters.size / 4 < notes->item_count)
        buffer_add_u32(&notes->filters, 0);
    buffer_add_u32(&notes->filters, filter);
}

void chunk_note_remainder(struct chunk_notes *notes, struct bytes remainder)
{
    struct buffer *runs = &notes->remainders;
    if (runs->size) {
        uint8_t *last = runs->data + notes->last_run;
        uint16_t count = load_u16(last + 2);
        if (load_u16(last) + count == notes->item_count &&
            bytes_equal(bytes_skip(buffer_bytes(runs), notes->last_run + RUN_HEADER_SIZE), remainder)) {
            put_u16(last + 2, count + 1);
            return;
        }
    }
    notes->last_run = runs->size;
    buffer_add_u16(runs, notes->item_count);
    buffer_add_u16(runs, 1);
    buffer_add_long(runs, remainder);
}

void chunk_note_sequence(struct chunk_notes *notes, struct bytes reference, uint64_t publishing_id)
{
    struct scanner last = scanner_of(bytes_skip(buffer_bytes(&notes->sequences), notes->last_sequence));
    if (last.rest.size && bytes_equal(scan_short(&last), reference))
        notes->sequences.size = notes->last_sequence;
    notes->last_sequence = notes->sequences.size;
    buffer_add_short(&notes->sequences, reference);
    buffer_add_u64(&notes->sequences, publishing_id);
}

static void describe_data(uint8_t *chunk, size_t size)
{
    struct bytes data = bytes_skip((struct bytes){chunk, size}, CHUNK_HEADER_SIZE);
    put_u64(put_u32(put_u32(chunk + CRC_AT, bytes_crc32(0, data)), (uint32_t)data.size), 0);
}

void chunk_finish(struct buffer *draft, struct chunk_notes *notes, const struct entry *about)
{
    uint8_t *at = entry_draft_payload(draft);
    describe_data(at, entry_draft_size(draft));
    at = put_u32(put_u16(put_u8(put_u8(at, MAGIC_AND_VERSION), TYPE_USER), notes->item_count), about->count);
    put_u64(put_u64(put_u64(at, about->timestamp), about->term), about->offset);
    if (notes->has_remainders_apart || notes->filters.size || notes->sequences.size) {
        buffer_add_u32(draft, (uint32_t)notes->filters.size | (notes->has_remainders_apart ? REMAINDERS_FOLLOW : 0));
        buffer_add(draft, buffer_bytes(&notes->filters));
        if (notes->has_remainders_apart)
            buffer_add_long(draft, buffer_bytes(&notes->remainders));
        buffer_add(draft, buffer_bytes(&notes->sequences));
    }
    chunk_notes_free(notes);
}

void chunk_notes_free(struct chunk_notes *notes)
{
    buffer_free(&notes->filters);
    buffer_free(&notes->remainders);
    buffer_free(&notes->next_remainder);
    buffer_free(&notes->sequences);
    *notes = (struct chunk_notes){0};
}

static bool may_hold_inline(const struct chunk *chunk)
{
    for (struct scanner in = chunk_items(chunk); !chunk->has_remainders_apart && in.rest.size;) {
        struct chunk_item item = chunk_scan_item(&in);
        if (!item.is_batch && amqp10_may_be_inline(item.content))
            return true;
    }
    return false;
}

bool chunk_convert_inline(const struct chunk *chunk, struct buffer *wire)
{
    if (!may_hold_inline(chunk))
        return false;
    struct amqp10_memo memo = {0};
    struct scanner in = chunk_items(chunk);
    wire->size = 0;
    buffer_reserve(wire, chunk->wire.size);
    buffer_add(wire, (struct bytes){chunk->wire.data, CHUNK_HEADER_SIZE});
    while (in.rest.size) {
        struct chunk_item item = chunk_scan_item(&in);
        if (item.is_batch) {
            buffer_add(wire, item.whole);
            continue;
        }
        size_t start = buffer_begin_long(wire);
        amqp10_convert_inline(&memo, wire, item.content);
        buffer_end_long(wire, start);
    }
    amqp10_memo_free(&memo);
    describe_data(wire->data, wire->size);
    return !in.failed;
}

/* ---- Chunks of other brokers ---- */

static bool is_in_range(const struct chunk *chunk)
{
    return chunk->whole.data[0] == MAGIC_AND_VERSION && chunk->count > 0 &&
           chunk->offset <= (uint64_t)INT64_MAX - chunk->count && chunk->timestamp <= INT64_MAX;
}

bool chunk_has_messages(const struct chunk *chunk)
{
    return chunk->whole.data[1] == TYPE_USER;
}

/* The checksum does not cover the header, and compaction would turn a wrong count into a damaged entry. */
static bool matches_its_count(const struct chunk *chunk)
{
    struct scanner in = chunk_items(chunk);
    uint64_t found = 0;
    while (in.rest.size)
        found += chunk_scan_item(&in).count;
    return !in.failed && found == chunk->count;
}

struct chunk chunk_check(struct bytes whole)
{
    struct chunk chunk = parse(whole);
    struct scanner in = scanner_of(chunk.sequences);
    while (in.rest.size) {
        scan_short(&in);
        scan_u64(&in);
    }
    chunk.malformed = chunk.malformed || in.failed || !is_in_range(&chunk) || !chunk_has_messages(&chunk) ||
                      !matches_its_count(&chunk);
    return chunk;
}

struct chunk chunk_scan_delivered(struct bytes delivered, bool has_notes, struct bytes *data)
{
    if (delivered.size < CHUNK_HEADER_SIZE)
        return (struct chunk){.malformed = true};
    struct chunk chunk = parse_header(delivered);
    struct scanner in = scanner_of(delivered);
    size_t data_size = load_u32(delivered.data + DATA_SIZE_AT);
    chunk.wire = scan_bytes(&in, CHUNK_HEADER_SIZE);
    /* RabbitMQ's header has the sizes of its Bloom filter and its trailer, whether or not it sends them. */
    size_t bloom_size = delivered.data[BLOOM_SIZE_AT];
    if (!has_notes && in.rest.size == bloom_size + data_size + load_u32(delivered.data + TRAILER_SIZE_AT))
        scan_bytes(&in, bloom_size);
    *data = scan_bytes(&in, data_size);
    chunk.malformed = in.failed || !is_in_range(&chunk) || bytes_crc32(0, *data) != load_u32(delivered.data + CRC_AT) ||
                      (has_notes && chunk_check(delivered).malformed);
    return chunk;
}

void chunk_add_foreign(struct buffer *out, const struct chunk *chunk, struct bytes data)
{
    buffer_add(out, (struct bytes){chunk->wire.data, TRAILER_SIZE_AT});
    buffer_add_u64(out, 0);
    buffer_add(out, data);
    buffer_add_u32(out, 4U * chunk->item_count | REMAINDERS_FOLLOW);
    for (size_t i = 0; i < chunk->item_count; i++)
        buffer_add_u32(out, FILTER_UNKNOWN);
    buffer_add_u32(out, 0);
}
