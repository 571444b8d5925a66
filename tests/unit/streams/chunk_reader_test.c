/* Whole chunks for native readers, and the open files from which they can be sent. */
#include "store/internal.h"
#include "support/fixture.h"
#include "support/publish_batches.h"

NODE_SUITE(chunk_reader);

/* Each is written straight to a segment, and three fill one. */
enum { SIZE = 30 * 1024 };

static struct chunk_sink chunk_sink;

static void fill(struct range ids, uint32_t size)
{
    struct test_sender sender;
    test_sender_open(&sender, &node);
    for (uint64_t id = ids.first; id < ids.end; id++, node_settle(&node))
        batches_publish(&sender, node_queue(&node, "s"), "named", (struct range){id, id + 1}, size + (uint32_t)id);
    test_sender_close(&sender);
}

static void declare_and_fill(uint64_t count)
{
    fixture_declare("s", QUEUE_STREAM);
    fill((struct range){0, count}, SIZE);
    node_pass_time(&node, QUIET_TIME);
}

static void read_from(struct stream_start start, size_t limit)
{
    chunk_sink_open(&chunk_sink, &node, "s", start);
    chunk_sink.limit = limit;
    node_settle(&node);
}

static void read_on(void)
{
    chunk_sink.limit = SIZE_MAX;
    loop_defer(&node.loop, &chunk_sink.wake);
    node_settle(&node);
}

Test(chunk_reader, the_place_in_the_file_holds_the_chunks_bytes_wherever_reading_starts)
{
    node.segment_size = 2 * MIB;
    declare_and_fill(100);
    fill((struct range){100, 103}, 100);
    for (uint64_t start = 0; start < 100; start += 11) {
        read_from(FROM_OFFSET(start), SIZE_MAX);
        cr_assert(chunk_sink.sink.received.count == 103 - start && sink_at(&chunk_sink.sink, 0)->number == start);
        cr_assert_eq(chunk_sink.located, 100 - start, "the last three are in no segment yet");
        chunk_sink_close(&chunk_sink);
    }
}

Test(chunk_reader, only_chunks_with_messages_in_the_inline_form_are_converted)
{
    node.segment_size = 2 * MIB;
    fixture_declare("s", QUEUE_STREAM);
    /* The next change of the topology would raise it again. */
    node.broker->cluster.mesh.feature_version = FEATURE_VERSION_1;
    fill((struct range){0, 2}, SIZE);
    traffic_fill(&node, "s", (struct range){2, 5}, SIZE);
    node.broker->cluster.mesh.feature_version = FEATURE_VERSION_2;
    traffic_fill(&node, "s", (struct range){5, 9}, SIZE);
    node_pass_time(&node, QUIET_TIME);
    read_from(FROM_FIRST, 5);
    cr_assert_eq(chunk_sink.located, 2, "those of the native publisher");
    read_on();
    cr_assert(chunk_sink.sink.received.count == 9 && chunk_sink.located == 6);
    chunk_sink_close(&chunk_sink);
}

Test(chunk_reader, a_file_is_offered_only_while_it_is_warm)
{
    declare_and_fill(6);
    unsigned open_before = node.disk->open_files;
    read_from(FROM_FIRST, 1);
    cr_assert(chunk_sink.located == 1 && node.disk->open_files == open_before + 1);
    cr_assert(chunk_reader_offset(&chunk_sink.chunk_reader) == 1 && chunk_reader_lag(&chunk_sink.chunk_reader) == 5 &&
              chunk_reader_committed_chunk(&chunk_sink.chunk_reader) == 5);
    node_pass_time(&node, 1000);
    cr_assert(node.store->cached_fds == 0 && node.disk->open_files == open_before);
    read_on();
    assert_chunks_read(&chunk_sink, "0-5");
    cr_assert_eq(chunk_sink.located, 4, "the rest of the first segment had been read, and has cooled");
    chunk_sink_close(&chunk_sink);
}

Test(chunk_reader, warm_files_are_bounded_and_readers_beyond_that_are_served_from_memory)
{
    static struct chunk_sink many[40];
    declare_and_fill(3);
    unsigned open_before = node.disk->open_files, located = 0;
    for (size_t i = 0; i < LENGTH(many); i++) {
        chunk_sink_open(&many[i], &node, "s", FROM_FIRST);
        many[i].limit = 1;
    }
    node_settle(&node);
    cr_assert_eq(node.disk->open_files, open_before + 32);
    for (size_t i = 0; i < LENGTH(many); i++) {
        assert_chunks_read(&many[i], "0");
        located += many[i].located;
        chunk_sink_close(&many[i]);
    }
    node_settle(&node);
    cr_assert(located == 32 && node.store->cached_fds == 0 && node.disk->open_files == open_before);
}

Test(chunk_reader, may_be_closed_during_a_read_and_is_closed_with_its_stream)
{
    declare_and_fill(3);
    node.disk->stalled[DISK_READS] = true;
    read_from(FROM_FIRST, SIZE_MAX);
    cr_assert_eq(chunk_sink.result, LOG_READ_WAIT);
    chunk_sink_close(&chunk_sink);
    node.disk->stalled[DISK_READS] = false;
    node_settle(&node);
    cr_assert_eq(node.store->cached_fds, 0);
    read_from(FROM_FIRST, 1);
    node_delete(&node, "s");
    cr_assert(!chunk_reader_is_open(&chunk_sink.chunk_reader) && node.store->cached_fds == 0);
    chunk_sink_close(&chunk_sink);
}

Test(chunk_reader, waits_at_damage_until_the_segment_is_repaired)
{
    declare_and_fill(9);
    struct sim_path path = fixture_segment("s", 1);
    sim_disk_flip_bit(node.disk, path.text, SIZE + SIZE / 2);
    read_from(FROM_FIRST, SIZE_MAX);
    read_on();
    assert_chunks_read(&chunk_sink, "0-3");
    node_pass_time(&node, QUIET_TIME);
    read_on();
    assert_chunks_read(&chunk_sink, "0-3 5-8");
    chunk_sink_close(&chunk_sink);
}

Test(chunk_reader, waits_at_the_end_for_what_is_durable)
{
    declare_and_fill(2);
    read_from(FROM_OFFSET(1000), SIZE_MAX);
    node.disk->stalled[DISK_JOURNAL] = true;
    fill((struct range){2, 4}, 100);
    assert_chunks_read(&chunk_sink, "");
    node.disk->stalled[DISK_JOURNAL] = false;
    node_settle(&node);
    assert_chunks_read(&chunk_sink, "2-3");
    chunk_sink_close(&chunk_sink);
}
