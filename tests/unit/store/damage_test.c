/* Segments and their indexes, damaged while the broker was down. */
#include <errno.h>
#include <inttypes.h>

#include "cluster/raft/raft_group.h"
#include "store/check/losses.h"
#include "store/check/scrubber.h"
#include "store/disk/file_header.h"
#include "store/segment/entry.h"
#include "support/fixture.h"

NODE_SUITE(damage);

/* Each is written straight to a segment, and three fill one. */
enum { SIZE = 30 * 1024, COUNT = 12 };

/* Leaves a snapshot after the last message, so that start-up reads no segment. */
static void fill_two_queues(enum queue_type type)
{
    fixture_declare("q", type);
    fixture_declare("other", type);
    traffic_fill(&node, "q", (struct range){0, COUNT}, SIZE);
    traffic_fill(&node, "other", (struct range){0, COUNT}, SIZE);
    node_restart(&node, RESTART_CLEAN);
    node_pass_time(&node, QUIET_TIME);
}

static uint64_t position_of(struct sim_path path, uint64_t number)
{
    int64_t position = sim_disk_search(node.disk, path.text, numbered_mark(number));
    cr_assert_gt(position, 0, "message %" PRIu64 " is not in %s", number, path.text);
    return (uint64_t)position;
}

static uint64_t entry_holding(struct sim_path path, uint64_t position)
{
    uint8_t header[ENTRY_HEADER_SIZE];
    for (uint64_t start = FILE_HEADER_SIZE, end;; start = end) {
        cr_assert_eq(sim_file_read(sim_disk_file(node.disk, path.text), header, sizeof header, start), sizeof header);
        end = start + entry_claimed_size((struct bytes){header, sizeof header});
        if (end > position)
            return start;
    }
}

static void expect_others_to_serve(void)
{
    traffic_fill(&node, "other", (struct range){COUNT, COUNT + 1}, SIZE);
    cr_assert_str_eq(fixture_numbers("other"), "0-12");
}

/* Acknowledges as it goes. Returns the reason with which it was dropped, which must have been logged too. */
static const char *read_up_to_damage(uint64_t expected_count)
{
    static struct sink sink;
    captured_log_begin();
    sink_open(&sink, &node, "q", 1);
    for (uint64_t id = 0; id < sink.received.count; id++) {
        sink_settle(&sink, (struct range){id, id + 1}, OUTCOME_ACK);
        node_settle(&node);
    }
    node_pass_time(&node, QUIET_TIME);
    const char *log = captured_log_end();
    cr_assert_eq(sink.received.count, expected_count, "got %s", sink_text(&sink));
    cr_assert(sink.dropped && sink.cause.code == ERROR_INVALID);
    assert_contains(sink.cause.text, "cannot read queue 'q' in vhost '/': ");
    assert_contains(log, "%s", strstr(sink.cause.text, "': ") + strlen("': "));
    sink_close(&sink);
    return sink.cause.text;
}

static const char *take_all(uint16_t prefetch)
{
    static struct sink sink;
    sink_open(&sink, &node, "q", prefetch);
    node_pass_time(&node, QUIET_TIME);
    cr_assert_not(sink.dropped, "%s", sink.cause.text);
    const char *text = sink_text(&sink);
    sink_close(&sink);
    return text;
}

static void expect_loss(struct range offsets, struct sim_path path)
{
    cr_assert_eq(store_losses(node.store)->count, 1);
    const struct loss *loss = ring_first(store_losses(node.store));
    cr_assert(loss->offsets.first == offsets.first && loss->offsets.end == offsets.end);
    cr_assert_str_eq(loss->file, path.text);
}

static struct sim_path flip_bit_of(uint64_t number)
{
    struct sim_path path = fixture_segment("q", number / 3);
    sim_disk_flip_bit(node.disk, path.text, position_of(path, number) + 1000);
    return path;
}

TEST_ON_EVERY_TYPE(damage, a_flipped_bit_costs_its_entry_and_stays_on_record_until_it_is_acknowledged)
{
    fill_two_queues(type);
    struct sim_path path = flip_bit_of(4);
    captured_log_begin();
    cr_assert_str_eq(take_all(100), "0-3 5-11");
    assert_contains(captured_log_end(), "%s is damaged at offset", path.text);
    expect_others_to_serve();
    cr_assert_eq(sim_disk_count(node.disk, "damaged/*"), 1);
    assert_contains(sim_disk_find(node.disk, "damaged/*", 0).text, "%s", strchr(path.text, '/'));

    node_restart(&node, RESTART_POWER_CUT);
    expect_loss((struct range){4, 5}, path);
    traffic_fill(&node, "q", (struct range){COUNT, COUNT + 1}, SIZE);
    cr_assert_str_eq(fixture_numbers("q"), "0-3 5-12");
    cr_assert(type == QUEUE_STREAM || queue_count(node_queue(&node, "q")).ready == COUNT);
    cr_assert(store_acknowledge_losses(node.store, &(struct error){0}));
    node_settle(&node);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_eq(store_losses(node.store)->count, 0);
}

TEST_ON_EVERY_TYPE(damage, a_crash_at_any_step_of_a_repair_hides_no_loss)
{
    fill_two_queues(type);
    flip_bit_of(4);
    struct sim_disk *start = sim_disk_crash(node.disk, SIM_KILL);
    for (unsigned step = 1;; step++) {
        sim_disk_set_fuse(node.disk, step, SIM_POWER_CUT);
        take_all(100);
        bool has_crashed = node.disk->wreck;
        node_restart(&node, RESTART_POWER_CUT);
        take_all(100);
        cr_assert_str_eq(fixture_numbers("q"), "0-3 5-11", "step %u", step);
        cr_assert_eq(store_lost_count(node.store), 1, "step %u", step);
        cr_assert_gt(sim_disk_count(node.disk, "damaged/1-*.seg*"), 0, "step %u", step);
        if (!has_crashed)
            break;
        node_stop(&node);
        sim_disk_destroy(node.disk);
        node.disk = sim_disk_crash(start, SIM_KILL);
        node_start(&node);
    }
    sim_disk_destroy(start);
}

TEST_ON_CLASSIC_AND_QUORUM(damage, a_length_limit_goes_on_past_it)
{
    node_declare(&node, queue_spec_of("q", type, TABLE(ENTRY("x-max-length", field_long(COUNT)))));
    traffic_fill(&node, "q", (struct range){0, COUNT}, SIZE);
    node_restart(&node, RESTART_CLEAN);
    node_pass_time(&node, QUIET_TIME);
    flip_bit_of(1);
    for (uint64_t number = COUNT; number < COUNT + 4; number++) {
        traffic_fill(&node, "q", (struct range){number, number + 1}, SIZE);
        node_pass_time(&node, QUIET_TIME);
    }
    cr_assert_str_eq(fixture_numbers("q"), "4-15");
}

TEST_ON_CLASSIC_AND_QUORUM(damage, a_queue_with_message_groups_stops_until_the_loss_is_acknowledged)
{
    node_declare(&node, queue_spec_of("q", type, TABLE(ENTRY("x-message-group-header", field_string("key")))));
    traffic_fill(&node, "q", (struct range){0, COUNT}, SIZE);
    node_restart(&node, RESTART_CLEAN);
    node_pass_time(&node, QUIET_TIME);
    flip_bit_of(4);
    take_all(100);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(take_all(100), "");

    struct sink sink;
    sink_open(&sink, &node, "q", 100);
    cr_assert(store_acknowledge_losses(node.store, &(struct error){0}));
    node_pass_time(&node, QUIET_TIME);
    cr_assert_eq(sink.received.count, COUNT - 1, "%s", sink_text(&sink));
    sink_close(&sink);
}

static ssize_t (*read_sound)(struct disk *disk, int file, uint8_t *out, size_t size, uint64_t position);

static ssize_t read_failing(struct disk *disk, int file, uint8_t *out, size_t size, uint64_t position)
{
    return position + size > FILE_HEADER_SIZE ? -EIO : read_sound(disk, file, out, size, position);
}

TEST_ON_EVERY_TYPE(damage, a_read_error_costs_nothing)
{
    fill_two_queues(type);
    read_sound = node.disk->disk.read;
    node.disk->disk.read = read_failing;
    assert_contains(read_up_to_damage(0), "Input/output error");
    node_pass_time(&node, QUIET_TIME);
    node.disk->disk.read = read_sound;
    cr_assert_str_eq(fixture_numbers("q"), "0-11");
    cr_assert_eq(store_losses(node.store)->count, 0);
}

TEST_ON_EVERY_TYPE(damage, the_scrubber_finds_it_within_its_period_and_keeps_to_its_rate)
{
    enum { PERIOD = 600 * 1000 };
    fill_two_queues(type);
    struct sim_path path = flip_bit_of(7);
    scrubber_start(node.store, PERIOD, SIZE);
    node_pass_time(&node, PERIOD + 30 * 1000);
    expect_loss((struct range){7, 8}, path);

    struct call call;
    uint64_t before = scrubber_counts(node.store).bytes;
    scrubber_run(node.store, &call_begin(&call)->done);
    node_pass_time(&node, 10 * 1000);
    cr_assert(!call.done && scrubber_counts(node.store).bytes - before <= 14 * SIZE);
    node_pass_time(&node, 30 * 1000);
    cr_assert(call.done && scrubber_counts(node.store).bytes - before >= (2 * COUNT - 1) * SIZE);
}

/* Were it left until its delivery, the queue might have other members by then, and would take the gap for damage. */
TEST_ON_CLASSIC_AND_QUORUM(damage, a_requeued_message_that_is_lost_is_settled_at_once)
{
    node_declare(&node, queue_spec_of("q", type, TABLE(ENTRY("x-delivery-limit", field_long(10)))));
    traffic_fill(&node, "q", (struct range){0, COUNT}, SIZE);
    node_restart(&node, RESTART_CLEAN);
    /* With so little memory, a delivered message is kept only in the log. */
    node.broker->cache.budget = 2;
    struct sink sink;
    sink_open(&sink, &node, "q", 5);
    node_pass_time(&node, QUIET_TIME);
    queue_cancel(&sink.consumer);
    sink_settle(&sink, (struct range){0, 5}, OUTCOME_REQUEUE);
    sink_close(&sink);
    node_pass_time(&node, QUIET_TIME);
    struct sim_path path = flip_bit_of(4);
    struct call call;
    scrubber_start(node.store, 0, 100 * MIB);
    scrubber_run(node.store, &call_begin(&call)->done);
    node_pass_time(&node, QUIET_TIME);
    expect_loss((struct range){4, 5}, path);
    cr_assert_eq(queue_count(node_queue(&node, "q")).ready, COUNT - 1);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_eq(queue_count(node_queue(&node, "q")).ready, COUNT - 1);
    cr_assert_str_eq(fixture_numbers("q"), "0-3 5-11");
}

enum { LOW_OFFSET_AT = 28, LOW_TIMESTAMP_AT = 36, TRAILER_AND_KIND_AT = 44 };

/* Changes four bytes of the entry that holds that message, and repairs its checksum. */
static void forge(size_t segment, uint64_t number, size_t at, uint32_t value)
{
    static uint8_t bytes[2 * SIZE];
    struct sim_path path = fixture_segment("q", segment);
    uint64_t entry = entry_holding(path, position_of(path, number));
    node_crash(&node, SIM_KILL);
    struct sim_file *file = sim_disk_file(node.disk, path.text);
    struct bytes forged = {bytes, sim_file_read(file, bytes, sizeof bytes, entry)};
    forged.size = entry_claimed_size(forged);
    put_u32(bytes + at, value);
    put_u32(bytes, bytes_crc32(0, bytes_skip(forged, 4)));
    sim_file_write(file, forged, entry);
    node_start(&node);
}

TEST_ON_EVERY_TYPE(damage, a_message_that_overruns_its_entry_is_reported_despite_a_right_checksum)
{
    enum { CHUNK_DATA_SIZE_AT = 36 };
    fill_two_queues(type);
    forge(1, 4, ENTRY_HEADER_SIZE + (type == QUEUE_STREAM ? CHUNK_DATA_SIZE_AT : 0), 2 * SIZE);
    assert_contains(read_up_to_damage(4), "is damaged: its message at offset 4 is ");
    expect_others_to_serve();
}

Test(damage, an_entry_that_claims_offsets_past_the_end_is_reported_despite_a_right_checksum)
{
    fill_two_queues(QUEUE_CLASSIC);
    forge(1, 4, LOW_OFFSET_AT, 1000);
    assert_contains(read_up_to_damage(5), "is damaged: its message at offset 1001 is missing");
    expect_others_to_serve();
}

static void expect_contradiction(enum queue_type type, size_t at, uint32_t value)
{
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 2}, SIZE);
    captured_log_begin();
    forge(0, 1, at, value);
    assert_contains(captured_log_end(), "of its log contradicts the one before");
}

TEST_ON_EVERY_TYPE(damage, an_entry_whose_offset_goes_back_is_reported_at_the_start)
{
    expect_contradiction(type, LOW_OFFSET_AT, 0);
}

TEST_ON_EVERY_TYPE(damage, an_entry_whose_time_goes_back_is_reported_at_the_start)
{
    expect_contradiction(type, LOW_TIMESTAMP_AT, 0);
}

/* A true one would wait for its commit, and so not be applied at the start. */
TEST_ON_EVERY_TYPE(damage, messages_that_pose_as_a_change_of_members_are_reported_at_the_start)
{
    expect_contradiction(type, TRAILER_AND_KIND_AT, ENTRY_MEMBERS);
}

Test(damage, a_change_to_no_members_is_reported_at_the_start)
{
    struct replica *replica = fixture_declare("q", QUEUE_QUORUM)->replica;
    traffic_fill(&node, "q", (struct range){0, 1}, SIZE);
    struct entry entry = {.term = replica->proposed.term,
                          .offset = replica->proposed.offset,
                          .timestamp = replica->proposed.timestamp,
                          .kind = ENTRY_MEMBERS};
    struct buffer draft = {0};
    entry_begin(&draft, 0);
    members_encode(&(struct members){0}, &draft);
    log_append(replica->log, &entry, &draft);
    node_settle(&node);

    captured_log_begin();
    node_restart(&node, RESTART_KILL);
    assert_contains(captured_log_end(), "of its log cannot be read");
}

Test(damage, a_queue_that_claims_a_second_member_on_a_lone_node_confirms_nothing)
{
    fill_two_queues(QUEUE_QUORUM);
    traffic_fill(&node, "q", (struct range){COUNT, COUNT + 1}, SIZE);
    struct replica *replica = node_queue(&node, "q")->replica;
    members_put(&replica->group->members, UINT64_C(1) << 63, true);
    log_request_backup_snapshot(replica->log, true);
    node_settle(&node);
    node_restart(&node, RESTART_KILL);

    struct test_sender sender;
    test_sender_open(&sender, &node);
    test_sender_publish(&sender, node_queue(&node, "q"), (struct numbered){.number = 99, .size = 100});
    node_pass_time(&node, QUIET_TIME);
    cr_assert_eq(sender.confirmed, 0);
    test_sender_close(&sender);
    expect_others_to_serve();
}

TEST_ON_EVERY_TYPE(damage, a_segment_cut_short_costs_its_end)
{
    fill_two_queues(type);
    struct sim_path path = fixture_segment("q", 1);
    sim_disk_truncate(node.disk, path.text, entry_holding(path, position_of(path, 5)));
    node_restart(&node, RESTART_CLEAN);
    cr_assert_str_eq(take_all(100), "0-4 6-11");
    expect_loss((struct range){5, 6}, path);
}

TEST_ON_EVERY_TYPE(damage, a_missing_segment_costs_its_messages)
{
    fill_two_queues(type);
    struct sim_path path = fixture_segment("q", 1);
    node_stop(&node);
    cr_assert_eq(node.disk->disk.remove(&node.disk->disk, path.text), 0);
    node_start(&node);
    cr_assert_str_eq(take_all(100), "0-2 6-11");
    expect_loss((struct range){3, 6}, path);
}

TEST_ON_CLASSIC_AND_QUORUM(damage, settled_messages_are_no_loss)
{
    fill_two_queues(type);
    struct sink sink;
    sink_open(&sink, &node, "q", 5);
    sink_settle(&sink, (struct range){4, 5}, OUTCOME_ACK);
    sink_close(&sink);
    flip_bit_of(4);
    node_restart(&node, RESTART_CLEAN);
    take_all(100);
    cr_assert_str_eq(fixture_numbers("q"), "0-3 5-11");
    cr_assert_eq(store_losses(node.store)->count, 0);
}

TEST_ON_EVERY_TYPE(damage, a_queue_that_cannot_be_opened_refuses_all_and_keeps_its_files)
{
    fill_two_queues(type);
    struct sim_path path = fixture_segment("q", COUNT / 3 - 1);
    node_stop(&node);
    sim_disk_truncate(node.disk, path.text, 5000);
    size_t files = sim_disk_count(node.disk, "segments/1-*");
    captured_log_begin();
    node_start(&node);
    assert_contains(captured_log_end(), "%s is damaged at offset 5000", path.text);

    struct test_sender sender;
    test_sender_open(&sender, &node);
    test_sender_publish(&sender, node_queue(&node, "q"), (struct numbered){.number = 99, .size = 100});
    node_settle(&node);
    cr_assert(sender.refused == 1 && sender.confirmed == 0);
    test_sender_close(&sender);
    expect_others_to_serve();

    for (uint64_t start = node_checkpoints(&node); node_checkpoints(&node) < start + 2;)
        traffic_fill(&node, "other", (struct range){0, 1}, 100);
    node_restart(&node, RESTART_POWER_CUT);
    struct sink sink;
    struct error err;
    sink_init(&sink, 1);
    cr_assert_not(queue_attach(node_queue(&node, "q"), &sink.consumer, NO_TABLE, &err));
    assert_contains(err.text, "%s is damaged at offset 5000", path.text);
    node_pass_time(&node, QUIET_TIME);
    cr_assert_eq(sim_disk_count(node.disk, "segments/1-*"), files);

    node_delete(&node, "q");
    fixture_declare("q", type);
    cr_assert_str_eq(fixture_numbers("q"), "");
}

TEST_ON_EVERY_TYPE(damage, an_unfinished_write_at_the_end_of_a_segment_is_cut_and_kept)
{
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 2}, SIZE);
    struct sim_path path = fixture_segment("q", 0);
    node_crash(&node, SIM_POWER_CUT);
    struct sim_file *file = sim_disk_file(node.disk, path.text);
    uint64_t end = file->live.size;
    sim_file_write(file, BYTES("the start of an entry"), end);

    captured_log_begin();
    node_start(&node);
    assert_contains(captured_log_end(), "%s ends in an unfinished write at offset %" PRIu64, path.text, end);
    cr_assert_eq(sim_disk_search(node.disk, sim_disk_find(node.disk, "damaged/*", 0).text, BYTES("the start")), 0);
    traffic_fill(&node, "q", (struct range){2, 5}, SIZE);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(fixture_numbers("q"), "0-4");
}

/* ---- The sparse index ---- */

enum { INDEXED_COUNT = 70 };

static struct sim_path fill_indexed_stream(void)
{
    node.segment_size = 4 * MIB;
    fixture_declare("q", QUEUE_STREAM);
    traffic_fill(&node, "q", (struct range){0, INDEXED_COUNT}, SIZE);
    cr_assert_eq(sim_disk_count(node.disk, "segments/*.idx"), 1);
    return sim_disk_find(node.disk, "segments/*.idx", 0);
}

static void expect_to_find(uint64_t offset)
{
    struct sink sink;
    sink_open_with(&sink, &node, "q", 1, TABLE(ENTRY("x-stream-offset", field_long((int64_t)offset))));
    cr_assert(sink.received.count == 1 && sink_at(&sink, 0)->number == offset, "%s", sink.cause.text);
    sink_close(&sink);
}

Test(damage, a_missing_index_is_harmless_and_is_written_again)
{
    struct sim_path path = fill_indexed_stream();
    cr_assert_eq(node.disk->disk.remove(&node.disk->disk, path.text), 0);
    node_restart(&node, RESTART_KILL);
    for (uint64_t offset = INDEXED_COUNT; offset-- > 0;)
        expect_to_find(offset);
    cr_assert_eq(sim_disk_count(node.disk, path.text), 1);
}

Test(damage, a_damaged_index_is_harmless)
{
    struct sim_path path = fill_indexed_stream();
    uint64_t size = sim_disk_file(node.disk, path.text)->live.size;
    for (uint64_t position = 0; position < size; position += 11) {
        sim_disk_flip_bit(node.disk, path.text, position);
        for (uint64_t offset = position % 9; offset < INDEXED_COUNT; offset += 9)
            expect_to_find(offset);
    }
    sim_disk_truncate(node.disk, path.text, size / 2 + 1);
    expect_to_find(INDEXED_COUNT - 1);
}
