/* What start-up makes of a journal that is torn, damaged, cut short or missing. */
#include "store/journal/journal.h"

#include <inttypes.h>

#include "store/internal.h"
#include "support/fixture.h"

NODE_SUITE(journal);

#define JOURNAL "journal.0"

/* Leaves the node down, with messages 0 to 2 in a batch each. Returns where the batch of `number` starts. */
static uint64_t crash_and_find_batch(uint64_t number)
{
    fixture_declare("q", QUEUE_CLASSIC);
    traffic_fill(&node, "q", (struct range){0, 3}, 1000);
    node_crash(&node, SIM_POWER_CUT);
    int64_t position = sim_disk_search(node.disk, JOURNAL, numbered_mark(number));
    cr_assert_gt(position, 0);
    return (uint64_t)position / JOURNAL_BLOCK * JOURNAL_BLOCK;
}

static const char *start_logged(void)
{
    captured_log_begin();
    struct error err;
    bool started = node_try_start(&node, &err);
    const char *log = captured_log_end();
    cr_assert(started, "%s", err.text);
    return log;
}

static const char *refusal(void)
{
    static struct error err;
    uint64_t written = node.disk->counts.bytes_written, removals = node.disk->counts.removals;
    cr_assert_not(node_try_start(&node, &err));
    cr_assert(node.disk->counts.bytes_written == written && node.disk->counts.removals == removals);
    return err.text;
}

Test(journal, a_torn_tail_is_cut_kept_aside_and_logged)
{
    static const uint8_t lost[SIM_SECTOR];
    uint64_t batch = crash_and_find_batch(2);
    sim_file_write(sim_disk_file(node.disk, JOURNAL), (struct bytes){lost, sizeof lost}, batch + SIM_SECTOR);

    const char *log = start_logged();
    cr_assert_eq(sim_disk_count(node.disk, "damaged/*"), 1);
    struct sim_path kept = sim_disk_find(node.disk, "damaged/*", 0);
    assert_contains(log, JOURNAL " ends in an unfinished write at offset %" PRIu64, batch);
    assert_contains(log, "kept in %s", kept.text);
    cr_assert_geq(sim_disk_search(node.disk, kept.text, numbered_mark(2)), 0);

    traffic_fill(&node, "q", (struct range){3, 5}, 1000);
    node_crash(&node, SIM_POWER_CUT);
    cr_assert_str_eq(start_logged(), "");
    cr_assert_str_eq(fixture_numbers("q"), "0-1 3-4");
}

Test(journal, a_bit_flipped_in_the_header_of_the_last_batch_is_never_passed_over_in_silence)
{
    uint64_t batch = crash_and_find_batch(2);
    struct sim_disk *intact = node.disk;
    for (uint64_t at = batch; at < batch + JOURNAL_BATCH_HEADER_SIZE; at++) {
        node.disk = sim_disk_crash(intact, SIM_KILL);
        sim_disk_flip_bit(node.disk, JOURNAL, at);
        assert_contains(start_logged(), "unfinished write at offset %" PRIu64, batch);
        node_stop(&node);
        sim_disk_destroy(node.disk);
    }
    node.disk = intact;
}

Test(journal, damage_before_a_whole_batch_refuses_the_start_and_changes_nothing)
{
    uint64_t batch = crash_and_find_batch(1);
    struct sim_disk *intact = node.disk;
    for (uint64_t at = batch; at < batch + 1000; at += at < batch + JOURNAL_BATCH_HEADER_SIZE ? 1 : 97) {
        node.disk = sim_disk_crash(intact, SIM_KILL);
        sim_disk_flip_bit(node.disk, JOURNAL, at);
        assert_contains(refusal(), JOURNAL " is damaged at offset %" PRIu64, batch);
        sim_disk_destroy(node.disk);
    }
    node.disk = intact;
}

Test(journal, damage_at_the_start_of_a_later_generation_refuses_the_start)
{
    fixture_declare("q", QUEUE_QUORUM);
    uint64_t number = 0;
    for (uint64_t generation = 1; generation <= 3; generation++) {
        for (; node_checkpoints(&node) < generation; number++)
            traffic_fill(&node, "q", (struct range){number, number + 1}, 100);
        traffic_fill(&node, "q", (struct range){number, number + 2}, 100);
        node_crash(&node, SIM_POWER_CUT);
        const char *path = generation % 2 ? "journal.1" : "journal.0";
        struct sim_disk *intact = node.disk;
        for (uint64_t at = 0; at < 2 * JOURNAL_BATCH_HEADER_SIZE; at += 7) {
            node.disk = sim_disk_crash(intact, SIM_KILL);
            sim_disk_flip_bit(node.disk, path, JOURNAL_BLOCK + at);
            assert_contains(refusal(), "%s is damaged at offset %d", path, JOURNAL_BLOCK);
            sim_disk_destroy(node.disk);
        }
        node.disk = intact;
        node_start(&node);
    }
}

Test(journal, a_damaged_file_header_refuses_the_start)
{
    crash_and_find_batch(0);
    sim_disk_flip_bit(node.disk, JOURNAL, 3);
    assert_contains(refusal(), JOURNAL " is damaged at offset 0");
}

Test(journal, a_journal_cut_short_refuses_the_start)
{
    uint64_t batch = crash_and_find_batch(1);
    struct sim_disk *intact = node.disk;
    const uint64_t sizes[] = {batch + 2000, batch + 500, batch, JOURNAL_BLOCK};
    for (size_t i = 0; i < LENGTH(sizes); i++) {
        node.disk = sim_disk_crash(intact, SIM_KILL);
        sim_disk_truncate(node.disk, JOURNAL, sizes[i]);
        assert_contains(refusal(), JOURNAL " has been cut short");
        sim_disk_destroy(node.disk);
    }
    node.disk = intact;
}

Test(journal, segments_without_a_journal_refuse_the_start)
{
    fixture_declare("q", QUEUE_CLASSIC);
    traffic_fill(&node, "q", (struct range){0, 3}, 100 * KIB);
    node_stop(&node);
    struct disk *disk = &node.disk->disk;
    cr_assert(disk->remove(disk, "journal.0") == 0 && disk->remove(disk, "journal.1") == 0);
    assert_contains(refusal(), "cannot open journal.0");
}

Test(journal, a_power_cut_anywhere_in_the_first_start_is_harmless)
{
    bool blew = true;
    /* Most of the operations only fill the two files with zeros. */
    for (unsigned fuse = 1; blew; fuse += fuse % 384 > 20 && fuse % 384 < 360 ? 60 : 1) {
        node_free(&node);
        node_init(&node, fuse);
        sim_disk_set_fuse(node.disk, fuse, SIM_POWER_CUT);
        node_start(&node);
        blew = node.disk->wreck != NULL;
        node_restart(&node, RESTART_POWER_CUT);
        cr_assert_not_null(fixture_declare("q", QUEUE_CLASSIC));
    }
}

Test(journal, a_log_that_claims_more_entries_than_it_has_is_damaged)
{
    struct log *log = log_find_or_create(node.store, fixture_declare("q", QUEUE_QUORUM)->identity->id);
    traffic_fill(&node, "q", (struct range){0, 3}, 1000);
    log->last_index++;
    record_truncate(log);
    log->last_index--;
    fixture_declare("other", QUEUE_QUORUM);
    node_crash(&node, SIM_POWER_CUT);
    assert_contains(start_logged(), "lacks entry");
    traffic_fill(&node, "other", (struct range){0, 1}, 1000);
}

Test(journal, a_log_that_lists_a_segment_twice_is_damaged)
{
    fixture_declare("q", QUEUE_QUORUM);
    traffic_fill(&node, "q", (struct range){0, 2}, 30 * KIB);
    fixture_list_segment_twice("q");
    fixture_declare("other", QUEUE_QUORUM);
    node_crash(&node, SIM_POWER_CUT);
    assert_contains(start_logged(), ".seg twice");
    traffic_fill(&node, "other", (struct range){0, 1}, 1000);
}
