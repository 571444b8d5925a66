/* Tiered streams on one node: the cost of seeks, damage in the store, the cache, retention and groups. */
#include <inttypes.h>
#include <time.h>

#include "broker/ops/admin.h"
#include "streams/tiering/tier.h"
#include "support/fixture.h"
#include "support/publish_batches.h"
#include "support/stored_stream.h"

/* Four messages fill an object, two a block, and eight a segment. */
enum { SIZE = 900, SEGMENT_SIZE = 7500, COUNT = 100, UPLOAD_TIME = 3000 };

static struct sim_bucket bucket;
static uint64_t began;

static void begin(void)
{
    sim_bucket_init(&bucket, 1);
    node_init(&node, 1);
    node.bucket = &bucket;
    node.options.tiering = TIERING_SMALL;
    node.options.tiering.object_size = 4 * SIZE;
    node.options.tiering.block_size = 2 * SIZE;
    node.options.tiering.upload_interval = 2 * UPLOAD_TIME;
    /* The search for orphans would read pages too. */
    node.options.tiering.orphan_age = TIERING_DEFAULTS.orphan_age;
    node.segment_size = SEGMENT_SIZE;
    node_start(&node);
    fixture_declare("s", QUEUE_STREAM);
    began = node.loop.wall;
}

static void end(void)
{
    node_free(&node);
    sim_bucket_free(&bucket);
}

TestSuite(tiering, .init = begin, .fini = end);

static struct stream *stream(void)
{
    return stream_of(node_queue(&node, "s"));
}

static void set_policy(struct bytes definition)
{
    struct call call;
    struct policy_spec spec = {BYTES("s"), BYTES("streams"), definition, 0};
    struct policy_names names = {POLICY_PLAIN, BYTES("/"), BYTES("p")};
    cr_assert(node_finish(&node, &call, admin_put_policy(node.broker, names, &spec, call_begin(&call))), "%s",
              call.request.err.text);
    node_pass_time(&node, UPLOAD_TIME);
}

#define TIERED ENTRY("local-retention-bytes", field_long(2 * SEGMENT_SIZE))

/* Message n is published n seconds after the start. */
static void fill_and_tier(void)
{
    for (uint64_t number = 0; number < COUNT; number++) {
        traffic_fill(&node, "s", (struct range){number, number + 1}, SIZE);
        node_pass_time(&node, 1000);
    }
    set_policy(TABLE(TIERED));
    cr_assert(stream_local_first(stream()) > COUNT / 2 && stream_local_first(stream()) < COUNT);
    cr_assert_eq(sim_bucket_count(&bucket, "*.data"), COUNT / 4);
    cr_assert_eq(sim_bucket_count(&bucket, "*.page"), COUNT / 16);
}

static const struct object_cache *cache(void)
{
    return &node.broker->host.tiering->cache;
}

static void empty_cache(void)
{
    node_pass_time(&node, 2 * CACHE_EXPIRY);
    cr_assert_eq(cache()->size, 0);
}

Test(tiering, a_seek_into_a_page_takes_at_most_three_requests)
{
    fill_and_tier();
    uint64_t most = 0;
    for (uint64_t i = 0; i < 2 * 40; i++) {
        uint64_t number = i / 2;
        empty_cache();
        uint64_t before = bucket.reads;
        struct chunk_sink reader;
        chunk_sink_open(&reader, &node, "s",
                        i % 2 ? FROM_OFFSET(number) : (struct stream_start){START_TIME, began + number * 1000 - 1});
        reader.limit = 1;
        node_settle(&node);
        cr_assert_eq(sink_at(&reader.sink, 0)->offset, number);
        most = MAX(most, bucket.reads - before);
        chunk_sink_close(&reader);
    }
    cr_assert_eq(most, 3);
}

/* ---- Damage ---- */

enum harm { HARM_REMOVE, HARM_TRUNCATE, HARM_SWAP, HARM_FLIP_HEADER, HARM_FLIP_END, HARM_COUNT };

static void harm(const char *pattern, enum harm kind)
{
    struct sim_object *object = sim_bucket_match(&bucket, pattern, 1);
    if (kind == HARM_REMOVE)
        sim_bucket_remove(&bucket, object->listed.name.text);
    else if (kind == HARM_TRUNCATE)
        object->listed.size--;
    else if (kind == HARM_SWAP)
        sim_bucket_write(&bucket, object->listed.name, sim_object_bytes(sim_bucket_match(&bucket, pattern, 2)), 0);
    else
        object->block->data[kind == HARM_FLIP_HEADER ? 20 : object->listed.size - 9] ^= 1;
}

/* The second match of the pattern has those offsets. */
static void expect_reports(const char *pattern, struct range offsets)
{
    fill_and_tier();
    struct sim_object intact = *sim_bucket_match(&bucket, pattern, 1);
    struct bytes content = pack("r", sim_object_bytes(&intact));
    for (enum harm kind = 0; kind < HARM_COUNT; kind++) {
        uint64_t reported = cache()->damage_count;
        harm(pattern, kind);
        empty_cache();
        struct sink sink;
        sink_open(&sink, &node, "s", COUNT);
        cr_assert(sink.dropped, "harm %d is not noticed", kind);
        assert_contains(sink.cause.text, "%s", intact.listed.name.text);
        cr_assert(sink.received.count >= offsets.first && sink.received.count < offsets.end);
        cr_assert_eq(sink_at(&sink, sink.received.count - 1)->number, sink.received.count - 1);
        sink_close(&sink);
        cr_assert_gt(cache()->damage_count, reported);
        assert_contains(tiering_fault(node.broker->host.tiering), "%s", intact.listed.name.text);
        sim_bucket_write(&bucket, intact.listed.name, content, node.loop.wall);
        node_pass_time(&node, UPLOAD_TIME);
        cr_assert_str_eq(traffic_peek(&node, "s"), "0-99");
    }
}

Test(tiering, a_damaged_object_is_named_and_never_skipped)
{
    expect_reports("*.data", (struct range){4, 8});
}

Test(tiering, a_damaged_page_is_named_and_never_skipped)
{
    expect_reports("*.page", (struct range){16, 17});
}

/* ---- The cache ---- */

Test(tiering, many_readers_keep_the_cache_within_its_budget)
{
    enum { READERS = 40 };
    static struct chunk_sink readers[READERS];
    fill_and_tier();
    bucket.faults.delay_max = 20;
    for (size_t i = 0; i < READERS; i++)
        chunk_sink_open(&readers[i], &node, "s", FROM_OFFSET(2 * i));
    size_t largest = 0;
    for (unsigned elapsed = 0; elapsed < 20000; elapsed++) {
        node_pass_time(&node, 1);
        largest = MAX(largest, cache()->size);
    }
    cr_assert(largest > cache()->budget / 2 && largest <= cache()->budget, "%zu", largest);
    for (size_t i = 0; i < READERS; i++) {
        cr_assert_eq(readers[i].sink.received.count, COUNT - 2 * i);
        cr_assert_eq(sink_at(&readers[i].sink, COUNT - 2 * i - 1)->offset, COUNT - 1);
        chunk_sink_close(&readers[i]);
    }
}

Test(tiering, entries_larger_than_the_cache_are_readable)
{
    traffic_fill(&node, "s", (struct range){0, 10}, 3 * TIERING_SMALL.cache_size);
    set_policy(TABLE(TIERED));
    cr_assert_geq(stream_local_first(stream()), 9);
    bucket.faults.delay_max = 20;
    struct sink sinks[3];
    for (size_t i = 0; i < LENGTH(sinks); i++)
        sink_open_with(&sinks[i], &node, "s", COUNT, TABLE(ENTRY("x-stream-offset", field_long(3 * (int64_t)i))));
    node_pass_time(&node, UPLOAD_TIME);
    for (size_t i = 0; i < LENGTH(sinks); i++) {
        cr_assert_str_eq(sink_text(&sinks[i]), object_name_of("%zu-9", 3 * i).text);
        sink_close(&sinks[i]);
    }
}

/* ---- Retention ---- */

static uint64_t dry_run(uint64_t age, uint64_t size)
{
    struct buffer question = {0};
    buffer_add_varint(&question, age);
    buffer_add_varint(&question, size);
    buffer_add_u8(&question, false);
    struct query query;
    batches_ask_with(&query, node_queue(&node, "s"), QUERY_RETENTION, literal_keep(&question));
    node_settle(&node);
    cr_assert(batches_is_answered(&query) && !request_failed(&query.request), "%s", query.request.err.text);
    struct scanner in = scanner_of(buffer_bytes(&query.answer));
    uint64_t count = scan_varint(&in);
    query_reset(&query);
    return count;
}

Test(tiering, the_dry_run_counts_what_retention_then_removes_from_either_tier)
{
    fill_and_tier();
    uint64_t message_size = retention_size(stream()) / COUNT;
    /* The newest messages are only local. */
    set_policy(TABLE(ENTRY("max-age", field_string("1Y"))));
    traffic_fill(&node, "s", (struct range){COUNT, COUNT + 44}, SIZE);
    cr_assert_eq(stream_remote_end(stream()), COUNT);
    cr_assert_eq(dry_run(node.loop.wall - began - 21500, INT64_MAX), 20);

    static const uint64_t kept[] = {138, 134, 101, 46, 20};
    for (size_t i = 0; i < LENGTH(kept); i++) {
        empty_cache();
        uint64_t first = stream()->first_offset, count = dry_run(INT64_MAX, kept[i] * message_size);
        cr_assert(count > 0 && stream()->first_offset == first);
        set_policy(TABLE(ENTRY("max-length-bytes", field_long((int64_t)(kept[i] * message_size)))));
        first += count;
        cr_assert_eq(stream()->first_offset, first);
        cr_assert(first + kept[i] + 8 > COUNT + 44 && first + kept[i] <= COUNT + 44 + 8, "%" PRIu64, first);
        cr_assert_str_eq(traffic_peek(&node, "s"), object_name_of("%" PRIu64 "-143", first).text);
        cr_assert_eq(queue_count(node_queue(&node, "s")).ready, COUNT + 44 - first);
        cr_assert_eq(sim_bucket_count(&bucket, "*.data"), (COUNT - MIN(first, COUNT)) / 4);
    }
}

/* ---- Groups and compaction ---- */

static void join(struct sink *sink, uint16_t prefetch)
{
    sink_open_with(sink, &node, "s", prefetch,
                   TABLE(ENTRY("x-stream-group", field_string("g")), ENTRY("x-stream-offset", field_string("first")),
                         ENTRY("x-stream-group-mode", field_string("shared"))));
}

Test(tiering, a_shared_group_gets_requeued_messages_that_have_left_the_disk)
{
    struct sink first, second;
    traffic_fill(&node, "s", (struct range){0, COUNT}, SIZE);
    join(&first, 95);
    cr_assert_str_eq(sink_text(&first), "0-94");
    set_policy(TABLE(TIERED));
    cr_assert(stream_local_first(stream()) > 70 && stream_local_first(stream()) < 94);
    sink_settle(&first, (struct range){3, 70}, OUTCOME_ACK);
    bucket.faults.is_down = true;
    sink_close(&first);
    join(&second, COUNT);
    node_pass_time(&node, UPLOAD_TIME);
    cr_assert(!second.dropped && second.received.count <= 3, "%s", sink_text(&second));
    bucket.faults.is_down = false;
    node_pass_time(&node, 3 * UPLOAD_TIME);
    cr_assert_str_eq(sink_text(&second), "0-2* 70-94* 95-99");
    sink_settle(&second, (struct range){1, 2}, OUTCOME_REQUEUE);
    node_pass_time(&node, UPLOAD_TIME);
    cr_assert_str_eq(sink_text(&second), "0-2* 70-94* 95-99 1*");
    sink_close(&second);
}

Test(tiering, a_stream_that_was_compacted_keeps_its_gaps)
{
    struct test_sender sender;
    struct query query;
    set_policy(TABLE(ENTRY("stream-compaction-header", field_string("key"))));
    test_sender_open(&sender, &node);
    for (uint64_t number = 0; number < 2 * COUNT; number++) {
        uint8_t key = number % 5 && number / 30 != 2 ? 1 : 2 + number * (number / 30 != 2);
        test_sender_publish(&sender, node_queue(&node, "s"), (struct numbered){number, SIZE, .key = key});
        if (number % 3 == 0)
            node_settle(&node);
    }
    node_settle(&node);
    test_sender_close(&sender);
    batches_ask(&query, node_queue(&node, "s"), QUERY_COMPACT, "");
    node_pass_time(&node, UPLOAD_TIME);
    batches_take_answer(&query);
    const char *compacted = traffic_peek(&node, "s");
    uint64_t count = queue_count(node_queue(&node, "s")).ready;
    cr_assert_lt(count, COUNT);
    set_policy(TABLE(TIERED));
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_gt(stream_local_first(stream()), 90);
    cr_assert_str_eq(traffic_peek(&node, "s"), compacted);
    cr_assert_eq(queue_count(node_queue(&node, "s")).ready, count);
    struct chunk_sink reader;
    chunk_sink_open(&reader, &node, "s", FROM_OFFSET(61));
    node_settle(&node);
    cr_assert_eq(sink_at(&reader.sink, 0)->offset, 89);
    chunk_sink_close(&reader);
}

/* ---- Size ---- */

static struct manifest_item item_after(const struct manifest *manifest, uint64_t size)
{
    struct tier_point end = manifest->end;
    return (struct manifest_item){
        end,
        {end.offset + size / KIB, end.position + size, end.count + size / KIB, end.timestamp + 1000},
        .term = 2,
        .nonce = (uint32_t)end.offset,
        .head_size = MIB,
        .checksum = UINT32_MAX};
}

/* Pages replace objects as they do in the uploader. */
static void generate(struct manifest *manifest, uint64_t size)
{
    struct tiering_options options = TIERING_DEFAULTS;
    RING_PUSH(&manifest->epochs, struct tier_epoch) = (struct tier_epoch){.number = 1, .stream_id = 1};
    bool fits = true;
    for (uint64_t count = 1; manifest_size(manifest) < size; count++) {
        struct manifest_item item = item_after(manifest, options.object_size);
        fits &= manifest_add_object(manifest, &item);
        if (count % options.page_length)
            continue;
        item.first = RING_AT(&manifest->items, struct manifest_item, manifest_first_object(manifest)).first;
        item.is_page = true;
        fits &= manifest_add_page(manifest, &item);
    }
    cr_assert(fits);
}

static void restore_from(const struct manifest *manifest)
{
    struct buffer body = {0};
    buffer_add_varint(&body, node.loop.wall);
    buffer_add_long(&body, NO_TABLE);
    buffer_add_varint(&body, 0);
    manifest_save(manifest, &body);
    struct object_request *put = object_put(NO_OBJECT_NAME);
    object_header_write(put, OBJECT_CHECKPOINT, (struct stream_description){BYTES("/"), BYTES("s"), NO_TABLE},
                        buffer_bytes(&body));
    struct query query;
    batches_ask_with(&query, node_queue(&node, "s"), QUERY_RESTORE,
                     RING_AT(&put->slices, struct object_slice, 0).bytes);
    node_settle(&node);
    batches_take_answer(&query);
    object_request_release(&put);
    buffer_free(&body);
}

Test(tiering, a_manifest_for_100_terabytes_is_small_and_costs_the_start_no_read)
{
    const uint64_t size = UINT64_C(100) * 1000 * 1000 * 1000 * 1000;
    struct manifest generated = MANIFEST_EMPTY;
    generate(&generated, size);
    node_crash(&node, SIM_KILL);
    node.options.tiering = TIERING_DEFAULTS;
    node_start(&node);
    restore_from(&generated);
    manifest_clear(&generated);
    node_pass_time(&node, UPLOAD_TIME);
    node_crash(&node, SIM_POWER_CUT);

    struct timespec before, after;
    bucket.faults.is_down = true;
    clock_gettime(CLOCK_MONOTONIC, &before);
    node_start(&node);
    clock_gettime(CLOCK_MONOTONIC, &after);
    const uint64_t *requests = node.options.tiering.store->counts.requests;
    /* Once it is ready, the node checks the store, and does not wait for that. It reads no object. */
    cr_assert_eq(requests[OBJECT_GET] + requests[OBJECT_DELETE], 0);
    cr_assert_leq(requests[OBJECT_PUT] + requests[OBJECT_LIST], 2);
    const struct manifest *manifest = &stream()->tier->manifest;
    size_t memory = (size_t)manifest->items.capacity * manifest->items.item_size;
    struct buffer snapshot = {0};
    state_save(&stream()->appender.replica, &snapshot);
    cr_log_info("%u items, %zu bytes of memory, a snapshot of %zu bytes, started in %ld us", manifest->items.count,
                memory, snapshot.size,
                (after.tv_sec - before.tv_sec) * 1000000 + (after.tv_nsec - before.tv_nsec) / 1000);
    cr_assert_geq(manifest_size(manifest), size);
    cr_assert_lt(memory, 4 * MIB);
    cr_assert_lt(snapshot.size, MIB);
    buffer_free(&snapshot);
}
