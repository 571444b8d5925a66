/* A stream that takes chunks with given offsets and timestamps. */
#include "streams/copy.h"

#include "support/fixture.h"
#include "support/publish_batches.h"

NODE_SUITE(stream_copy);

struct given {
    struct range offsets;
    uint64_t timestamp;
};

#define GIVEN(...)                                                                                                     \
    (struct given[])                                                                                                   \
    {                                                                                                                  \
        __VA_ARGS__,                                                                                                   \
        {                                                                                                              \
            {0, 0}, 0                                                                                                  \
        }                                                                                                              \
    }
#define EMPTY ((struct stream_tail){0})
#define WITH_GAPS GIVEN({{100, 103}, 1000}, {{105, 108}, 2000}, {{120, 121}, 3000})

static void add_chunk(struct buffer *out, struct given given, uint32_t size)
{
    struct buffer draft = {0};
    struct chunk_notes notes = {0};
    entry_begin(&draft, 0);
    buffer_extend(&draft, CHUNK_HEADER_SIZE);
    for (uint64_t id = given.offsets.first; id < given.offsets.end; id++) {
        buffer_add_u32(&draft, size);
        put_u64(memset(buffer_extend(&draft, size), (uint8_t)id, size), id);
        chunk_note_item(&notes, 0);
    }
    chunk_finish(
        &draft, &notes,
        &(struct entry){.offset = given.offsets.first, .count = notes.item_count, .timestamp = given.timestamp});
    buffer_add_long(out, (struct bytes){entry_draft_payload(&draft), entry_draft_size(&draft)});
    buffer_free(&draft);
}

static void ignore(struct task *task)
{
}

static bool ask(struct query *query)
{
    query->request.done.run = ignore;
    queue_ask(node_queue(&node, "s"), query);
    node_settle(&node);
    cr_assert(!request_is_pending(&query->request));
    return !request_failed(&query->request);
}

static struct stream_tail copy_sized(struct stream_tail after, const struct given *chunks, uint32_t size)
{
    struct query query = {.kind = QUERY_COPY};
    copy_begin_question(&query.question, after);
    for (; chunks && chunks->timestamp; chunks++)
        add_chunk(&query.question, *chunks, size);
    cr_assert(ask(&query), "%s", query.request.err.text);
    struct scanner in = scanner_of(buffer_bytes(&query.answer));
    struct stream_tail tail = copy_scan_answer(&in);
    query_reset(&query);
    return tail;
}

static struct stream_tail copy(struct stream_tail after, const struct given *chunks)
{
    return copy_sized(after, chunks, 8);
}

static void expect(struct stream_start start, const char *text)
{
    struct chunk_sink sink;
    chunk_sink_open(&sink, &node, "s", start);
    node_settle(&node);
    assert_chunks_read(&sink, text);
    chunk_sink_close(&sink);
}

static void track(enum track_mode mode, enum tracked_kind kind, uint64_t value)
{
    struct query query = {.kind = QUERY_TRACK};
    buffer_add_u8(&query.question, (uint8_t)mode);
    copy_add_record(&query.question, kind, BYTES("name"), value);
    cr_assert(ask(&query));
    query_reset(&query);
}

static uint64_t tracked(enum tracked_kind kind)
{
    return tracking_find(stream_tracking(node_queue(&node, "s"), kind), BYTES("name"))->value;
}

Test(stream_copy, readers_pass_the_gaps_in_the_journal_in_segments_and_after_a_restart)
{
    fixture_declare("s", QUEUE_STREAM);
    cr_assert_eq(copy(EMPTY, WITH_GAPS).end, 121);
    for (int round = 0; round < 3; round++) {
        expect(FROM_FIRST, "100-102 105-107 120");
        expect(FROM_OFFSET(103), "105-107 120");
        expect((struct stream_start){START_TIME, 2001}, "120");
        expect((struct stream_start){START_LAST, 0}, "120");
        cr_assert_eq(stream_extent(node_queue(&node, "s")).offsets.first, 100);
        cr_assert_eq(queue_count(node_queue(&node, "s")).ready, 7, "round %d", round);
        cr_assert(!stream_has_skipped(node_queue(&node, "s")));
        node_pass_time(&node, round * (uint64_t)QUIET_TIME);
        node_stop(&node);
        node_start(&node);
    }
}

Test(stream_copy, gaps_may_lie_within_and_between_segments)
{
    fixture_declare("s", QUEUE_STREAM);
    struct stream_tail tail = EMPTY;
    for (uint64_t i = 1; i <= 8; i++)
        tail = copy_sized(tail, GIVEN({{10 * i, 10 * i + 1}, i}), 30 * 1024);
    node_pass_time(&node, QUIET_TIME);
    node_stop(&node);
    node_start(&node);
    expect(FROM_OFFSET(31), "40 50 60 70 80");
    cr_assert_eq(queue_count(node_queue(&node, "s")).ready, 8);
}

Test(stream_copy, a_repeated_question_adds_only_what_is_missing)
{
    fixture_declare("s", QUEUE_STREAM);
    copy(EMPTY, GIVEN({{100, 103}, 1000}));
    cr_assert_eq(copy(EMPTY, WITH_GAPS).end, 121);
    cr_assert_eq(copy(EMPTY, WITH_GAPS).end, 121);
    expect(FROM_FIRST, "100-102 105-107 120");
}

Test(stream_copy, nothing_is_added_to_other_messages_or_after_a_missing_chunk)
{
    fixture_declare("s", QUEUE_STREAM);
    cr_assert_eq(copy((struct stream_tail){.end = 5, .timestamp = 1}, WITH_GAPS).end, 0);
    traffic_fill(&node, "s", (struct range){0, 1}, 100);
    cr_assert_eq(copy(EMPTY, GIVEN({{0, 1}, 7}, {{1, 2}, 8})).end, 1);
}

Test(stream_copy, a_timestamp_that_goes_back_is_remembered)
{
    fixture_declare("s", QUEUE_STREAM);
    copy(EMPTY, GIVEN({{0, 1}, 2000}, {{1, 3}, 1500}));
    node_pass_time(&node, QUIET_TIME);
    node_stop(&node);
    node_start(&node);
    struct stream_tail tail = copy(EMPTY, NULL);
    cr_assert(tail.end == 3 && tail.timestamp == 2000 && tail.chunk_offset == 1 && tail.chunk_timestamp == 1500);
}

Test(stream_copy, malformed_chunks_are_refused)
{
    fixture_declare("s", QUEUE_STREAM);
    struct query query = {.kind = QUERY_COPY};
    copy_begin_question(&query.question, EMPTY);
    add_chunk(&query.question, (struct given){{INT64_MAX, (uint64_t)INT64_MAX + 1}, 1}, 8);
    cr_assert(!ask(&query));
    query_reset(&query);
    copy_begin_question(&query.question, EMPTY);
    buffer_add_long(&query.question, BYTES("short"));
    cr_assert(!ask(&query));
    query_reset(&query);
    cr_assert_eq(copy(EMPTY, NULL).end, 0);
}

Test(stream_copy, a_chunk_of_rabbitmq_loses_its_bloom_filter_and_trailer_and_passes_every_filter)
{
    enum { TRAILER_SIZE_AT = 40, BLOOM_SIZE_AT = 44 };
    struct buffer plain = {0}, full = {0}, stored = {0};
    struct filter filter = {0};
    struct bytes data;
    add_chunk(&plain, (struct given){{5, 8}, 1000}, 8);
    buffer_consume(&plain, sizeof(uint32_t));
    put_u32(plain.data + TRAILER_SIZE_AT, 7);
    plain.data[BLOOM_SIZE_AT] = 5;
    buffer_add(&full, (struct bytes){plain.data, CHUNK_HEADER_SIZE});
    buffer_add(&full, BYTES("bloom"));
    buffer_add(&full, bytes_skip(buffer_bytes(&plain), CHUNK_HEADER_SIZE));
    buffer_add(&full, BYTES("trailer"));
    filter_add(&filter, BYTES("red"));
    for (int has_all = 0; has_all <= 1; has_all++) {
        struct chunk delivered = chunk_scan_delivered(buffer_bytes(has_all ? &full : &plain), false, &data);
        cr_assert(!delivered.malformed);
        stored.size = 0;
        chunk_add_foreign(&stored, &delivered, data);
        struct chunk chunk = chunk_check(buffer_bytes(&stored));
        cr_assert(!chunk.malformed && chunk.offset == 5 && chunk.count == 3 && chunk.timestamp == 1000);
        cr_assert(chunk.wire.size == plain.size && chunk.wire.data[BLOOM_SIZE_AT] == 0);
        cr_assert(filter_passes_chunk(&filter, &chunk));
    }
    for (size_t size = 0; size < plain.size; size++)
        cr_assert(chunk_scan_delivered((struct bytes){plain.data, size}, false, &data).malformed);
    filter_free(&filter);
    buffer_free(&plain);
    buffer_free(&full);
    buffer_free(&stored);
}

Test(stream_copy, only_a_position_that_is_set_goes_back)
{
    fixture_declare("s", QUEUE_STREAM);
    for (enum tracked_kind kind = TRACKED_SEQUENCE; kind <= TRACKED_POSITION; kind++) {
        track(TRACK_RAISE, kind, 7);
        track(TRACK_RAISE, kind, 6);
        cr_assert_eq(tracked(kind), 7);
        track(TRACK_SET, kind, 5);
    }
    node_stop(&node);
    node_start(&node);
    cr_assert(tracked(TRACKED_SEQUENCE) == 7 && tracked(TRACKED_POSITION) == 5);
}
