/* How a node that has lost its disk, found damage or been salvaged is made whole again. */
#include "broker/ops/cluster_admin.h"
#include "broker/remote/deletion.h"
#include "server/data_check.h"
#include "simulation/trio.h"
#include "store/check/losses.h"
#include "store/check/scrubber.h"
#include "support/captured_log.h"
#include "support/traffic.h"

TRIO_SUITE(repair);

Test(repair, a_node_that_has_lost_its_disk_is_rebuilt_under_traffic_and_can_lead)
{
    trio_publish_both(&hosts[1], 200, 3000);
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    host_wipe(&hosts[2]);
    host_start(&hosts[2]);
    for (unsigned i = 0; i < 200; i++) {
        trio_publish_both(&hosts[1], 2, 3000);
        world_run(world, 10);
    }
    AWAIT(5000, trio_is_settled_on(&hosts[2], SUBJECT_QUEUE, 3) && trio_is_settled_on(&hosts[2], SUBJECT_STREAM, 3));
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        remote_hand_over(hosts[2].node.broker, history_queue(&hosts[2], subject), host_id(&hosts[2]));
        AWAIT(1000, history_queue(&hosts[2], subject)->leader == host_id(&hosts[2]));
    }
    history_verify(&history, &hosts[2]);
    cr_assert_eq(sorted_map_count(&history.checker.stream), 600);
}

static void crash_with_damage(struct host *host)
{
    history_crash(&history, host, SIM_KILL);
    for (size_t i = 0; i < sim_disk_count(host->node.disk, "segments/*.seg"); i++)
        sim_disk_truncate(host->node.disk, sim_disk_find(host->node.disk, "segments/*.seg", i).text, 100);
    world->observe = NULL;
}

Test(repair, when_all_members_are_damaged_none_gives_up_its_log)
{
    trio_publish_both(&hosts[1], 100, 3000);
    world_run(world, 500);
    for (unsigned i = 0; i < 3; i++)
        crash_with_damage(&hosts[i]);
    for (unsigned i = 0; i < 3; i++)
        host_start(&hosts[i]);
    world_run(world, 5000);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        cr_assert_eq(placement_of(history_queue(&hosts[0], subject)).generation, 0);
}

Test(repair, a_damaged_member_of_two_keeps_its_log)
{
    uint64_t id = history_queue(&hosts[0], SUBJECT_QUEUE)->identity.id;
    trio_command(
        (struct command){COMMAND_MOVE_MEMBER, FLAG_REMOVE, .move.queue_id = id, .move.member = host_id(&hosts[1])});
    AWAIT(5000, trio_is_settled_on(&hosts[0], SUBJECT_QUEUE, 2));
    trio_publish_both(&hosts[1], 100, 3000);
    world_run(world, 500);
    crash_with_damage(&hosts[2]);
    host_start(&hosts[2]);
    world_run(world, 5000);
    cr_assert(history_queue(&hosts[2], SUBJECT_QUEUE)->copy_damaged);
    cr_assert_eq(placement_of(history_queue(&hosts[0], SUBJECT_QUEUE)).generation, 1);
}

Test(repair, a_queue_whose_majority_has_ended_is_deleted_without_waiting_for_it)
{
    struct declared_queue *queue = history_queue(&hosts[0], SUBJECT_QUEUE);
    trio_command((struct command){COMMAND_MOVE_MEMBER, FLAG_REMOVE, .move = {queue->identity.id, host_id(&hosts[1])}});
    AWAIT(5000, trio_is_settled_on(&hosts[0], SUBJECT_QUEUE, 2));
    history_crash(&history, &hosts[2], SIM_KILL);
    world->observe = NULL;
    world_run(world, 5000);
    struct call call;
    cr_assert(deletion_start(hosts[0].node.broker, queue, (struct delete_conditions){0}, call_begin(&call)));
    AWAIT(1000, call.done);
    cr_assert_null(history_queue(&hosts[0], SUBJECT_QUEUE));
}

Test(repair, a_forced_shrink_keeps_the_files_of_a_copy_that_cannot_be_opened)
{
    trio_publish_both(&hosts[1], 100, 3000);
    world_run(world, 500);
    history_crash(&history, &hosts[2], SIM_KILL);
    hosts[2].node.disk->forbidden = "segments/1-*.seg";
    world->observe = NULL;
    host_start(&hosts[2]);
    world_run(world, 5000);
    const struct declared_queue *queue = history_queue(&hosts[2], SUBJECT_QUEUE);
    cr_assert(queue->copy_damaged);
    hosts[2].node.disk->forbidden = NULL;
    size_t files = sim_disk_count(hosts[2].node.disk, "segments/1-*.seg");
    trio_command(
        (struct command){COMMAND_MOVE_MEMBER, FLAG_FORCE, .move = {queue->identity.id, queue->identity.member}});
    AWAIT(5000, trio_is_settled_on(&hosts[2], SUBJECT_QUEUE, 1));
    world_run(world, 500);
    cr_assert_gt(files, 1);
    cr_assert_eq(sim_disk_count(hosts[2].node.disk, "damaged/1-*.seg"), files);
}

Test(repair, a_member_that_is_not_allowed_to_open_its_log_keeps_it)
{
    trio_publish_both(&hosts[1], 100, 3000);
    world_run(world, 500);
    history_crash(&history, &hosts[2], SIM_KILL);
    hosts[2].node.disk->forbidden = "segments/[12]-*.seg";
    world->observe = NULL;
    host_start(&hosts[2]);
    world_run(world, 5000);
    cr_assert(history_queue(&hosts[2], SUBJECT_QUEUE)->copy_damaged);

    history_crash(&history, &hosts[2], SIM_KILL);
    host_start(&hosts[2]);
    AWAIT(3000, host_is_ready(&hosts[2]));
    history_verify(&history, &hosts[2]);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        cr_assert_eq(placement_of(history_queue(&hosts[0], subject)).generation, 0);
}

static bool is_rebuilt(struct host *host, enum subject subject)
{
    const struct declared_queue *queue = history_queue(host, subject);
    return trio_is_settled_on(host, subject, 3) && placement_of(queue).generation > 0 && queue->local->replica;
}

/* All is read from the host's own copies. */
static void verify_rebuilt(struct host *host)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        AWAIT(5000, is_rebuilt(host, subject));
        remote_hand_over(host->node.broker, history_queue(host, subject), host_id(host));
        AWAIT(1000, history_queue(host, subject)->leader == host_id(host));
    }
    history_verify(&history, host);
    cr_assert(sim_disk_count(host->node.disk, "damaged/*.seg") > 0);
}

Test(repair, a_member_with_a_damaged_log_is_rebuilt)
{
    trio_publish_both(&hosts[1], 100, 3000);
    world_run(world, 500);
    crash_with_damage(&hosts[2]);
    host_start(&hosts[2]);
    verify_rebuilt(&hosts[2]);
}

Test(repair, a_member_that_starts_with_damage_is_rebuilt_once_the_others_have_a_leader)
{
    trio_publish_both(&hosts[1], 100, 3000);
    world_run(world, 500);
    history_crash(&history, &hosts[1], SIM_KILL);
    crash_with_damage(&hosts[2]);
    world_run(world, 3000);
    host_start(&hosts[2]);
    world_run(world, 5000);
    cr_assert_eq(placement_of(history_queue(&hosts[0], SUBJECT_QUEUE)).generation, 0);
    host_start(&hosts[1]);
    verify_rebuilt(&hosts[2]);
}

/* Leaves a snapshot after the last message, so that only a reader meets the first segments. */
static void fill_and_flip_bits(struct host *host)
{
    for (unsigned i = 0; i < 5; i++) {
        trio_publish_both(&hosts[1], 20, 3000);
        world_run(world, 100);
    }
    world_run(world, 5000);
    sim_disk_flip_bit(host->node.disk, sim_disk_find(host->node.disk, "segments/1-*.seg", 2).text, 5000);
    sim_disk_flip_bit(host->node.disk, sim_disk_find(host->node.disk, "segments/2-*.seg", 2).text, 5000);
    world->observe = NULL;
}

static void expect_repaired_in_place(struct host *host, size_t segments)
{
    AWAIT(5000, sim_disk_count(host->node.disk, "damaged/*.seg") == segments);
    cr_assert_eq(store_losses(host->node.store)->count, 0);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        cr_assert_eq(placement_of(history_queue(&hosts[0], subject)).generation, 0);
}

Test(repair, a_leader_that_reads_a_damaged_segment_gets_the_entries_from_a_follower)
{
    fill_and_flip_bits(&hosts[0]);
    history_attach(&history, &hosts[0], SUBJECT_QUEUE, 1000);
    history_attach(&history, &hosts[1], SUBJECT_STREAM, 1000);
    AWAIT(1000, delivery_checker_has_all(&history.checker, SUBJECT_QUEUE) &&
                    delivery_checker_has_all(&history.checker, SUBJECT_STREAM));
    expect_repaired_in_place(&hosts[0], 2);
}

Test(repair, a_scrub_of_a_follower_copies_only_what_is_damaged)
{
    fill_and_flip_bits(&hosts[2]);
    struct call call;
    uint64_t sent = world->bytes_sent;
    scrubber_start(hosts[2].node.store, 0, 100 * MIB);
    scrubber_run(hosts[2].node.store, &call_begin(&call)->done);
    AWAIT(1000, call.done);
    expect_repaired_in_place(&hosts[2], 2);
    cr_assert_lt(world->bytes_sent - sent, 3 * 20 * 3000);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        remote_hand_over(hosts[2].node.broker, history_queue(&hosts[2], subject), host_id(&hosts[2]));
        AWAIT(1000, history_queue(&hosts[2], subject)->leader == host_id(&hosts[2]));
    }
    history_verify(&history, &hosts[2]);
    cr_assert_eq(scrubber_counts(hosts[2].node.store).healed, 2);
}

/* Each would ask the other first, and both then ask the third. */
Test(repair, two_members_with_damage_in_the_same_segment_are_both_repaired_in_place)
{
    fill_and_flip_bits(&hosts[0]);
    struct sim_disk *disk = hosts[1].node.disk;
    sim_disk_flip_bit(disk, sim_disk_find(disk, "segments/1-*.seg", 2).text, 5000);
    sim_disk_flip_bit(disk, sim_disk_find(disk, "segments/2-*.seg", 2).text, 5000);
    struct call calls[2];
    for (size_t i = 0; i < LENGTH(calls); i++) {
        scrubber_start(hosts[i].node.store, 0, 100 * MIB);
        scrubber_run(hosts[i].node.store, &call_begin(&calls[i])->done);
    }
    AWAIT(2000, calls[0].done && calls[1].done);
    for (size_t i = 0; i < LENGTH(calls); i++)
        expect_repaired_in_place(&hosts[i], 2);
    history_verify(&history, &hosts[0]);
}

Test(repair, a_damaged_member_skips_nothing_while_the_others_are_down)
{
    fill_and_flip_bits(&hosts[2]);
    history_crash(&history, &hosts[0], SIM_KILL);
    history_crash(&history, &hosts[1], SIM_KILL);
    struct call call;
    scrubber_start(hosts[2].node.store, 0, 100 * MIB);
    scrubber_run(hosts[2].node.store, &call_begin(&call)->done);
    AWAIT(20000, call.done);
    cr_assert(store_losses(hosts[2].node.store)->count == 0 && scrubber_counts(hosts[2].node.store).healed == 0);
    host_start(&hosts[0]);
    host_start(&hosts[1]);
    world_run(world, 70000);
    cr_assert_eq(sim_disk_count(hosts[2].node.disk, "damaged/*.seg"), 2);
    history_verify(&history, &hosts[2]);
}

Test(repair, a_damaged_leader_is_repaired_by_one_follower_while_the_other_is_down)
{
    fill_and_flip_bits(&hosts[0]);
    history_crash(&history, &hosts[2], SIM_KILL);
    world_run(world, 1000);
    struct sink sink;
    struct error err;
    sink_init(&sink, 1000);
    struct bytes from_first = TABLE(ENTRY("x-stream-offset", field_string("first")));
    cr_assert(queue_attach(history_queue(&hosts[0], SUBJECT_STREAM)->handle, &sink.consumer, from_first, &err));
    queue_resume(&sink.consumer);
    world_run(world, 5000);
    cr_assert(!sink.dropped && sink.received.count == 100);
    sink_close(&sink);
    expect_repaired_in_place(&hosts[0], 1);
}

Test(repair, a_queue_that_grows_after_losing_a_held_message_goes_on)
{
    struct node *node = &hosts[0].node;
    struct bytes arguments =
        TABLE(ENTRY("x-quorum-initial-group-size", field_long(1)), ENTRY("x-delivery-limit", field_long(10)));
    struct declared_queue *queue = trio_declare(&hosts[0], queue_spec_of("grown", QUEUE_QUORUM, arguments));
    /* With so little memory, a delivered message is kept only in the log. */
    node->broker->cache.budget = 2;
    struct test_sender sender;
    test_sender_open(&sender, node);
    for (uint64_t number = 0; number < 2; number++) {
        test_sender_publish(&sender, queue->handle, (struct numbered){.number = number, .size = 30000});
        AWAIT(1000, sender.confirmed > number);
    }
    struct sink sink;
    sink_init(&sink, 10);
    cr_assert(queue_attach(queue->handle, &sink.consumer, BYTES(""), &(struct error){0}));
    queue_resume(&sink.consumer);
    world_run(world, 5000);
    struct sim_path path = sim_disk_find(node->disk, "segments/3-*.seg", 0);
    sim_disk_flip_bit(node->disk, path.text, (uint64_t)sim_disk_search(node->disk, path.text, numbered_mark(1)) + 1000);
    struct call call;
    scrubber_start(node->store, 0, 100 * MIB);
    scrubber_run(node->store, &call_begin(&call)->done);
    AWAIT(5000, call.done);
    cr_assert_eq(store_losses(node->store)->count, 1);

    trio_command((struct command){COMMAND_MOVE_MEMBER, FLAG_ADD, .move = {queue->identity.id, host_id(&hosts[1])}});
    world_run(world, 5000);
    cr_assert_not(replica_is_sole(queue->local->replica));
    captured_log_begin();
    sink_settle(&sink, (struct range){0, 2}, OUTCOME_REQUEUE);
    world_run(world, 1000);
    const char *log = captured_log_end();
    cr_assert_null(strstr(log, "is missing"), "%s", log);
    cr_assert_not(sink.dropped, "%s", sink.cause.text);
    test_sender_publish(&sender, queue->handle, (struct numbered){.number = 2, .size = 100});
    world_run(world, 1000);
    cr_assert_str_eq(sink_text(&sink), "0-1 0* 2");
    test_sender_close(&sender);
    sink_close(&sink);
}

Test(repair, the_lead_does_not_go_back_and_forth_between_two_damaged_members)
{
    fill_and_flip_bits(&hosts[0]);
    struct sim_disk *disk = hosts[1].node.disk;
    sim_disk_flip_bit(disk, sim_disk_find(disk, "segments/2-*.seg", 2).text, 5000);
    history_crash(&history, &hosts[2], SIM_KILL);
    world_run(world, 1000);
    struct sink sink;
    struct error err;
    sink_init(&sink, 1000);
    struct declared_queue *stream = history_queue(&hosts[0], SUBJECT_STREAM);
    cr_assert(
        queue_attach(stream->handle, &sink.consumer, TABLE(ENTRY("x-stream-offset", field_string("first"))), &err));
    queue_resume(&sink.consumer);
    AWAIT(5000, sink.dropped);
    cr_assert(strstr(sink.cause.text, "is damaged at offset"));
    uint64_t term = stream->leader_term;
    world_run(world, 5000);
    cr_assert_eq(stream->leader_term, term);
    ring_free(&sink.received);
}

Test(repair, a_leader_that_may_not_open_a_segment_hands_over_and_keeps_its_log)
{
    for (unsigned i = 0; i < 5; i++) {
        trio_publish_both(&hosts[1], 20, 3000);
        world_run(world, 100);
    }
    world_run(world, 5000);
    hosts[0].node.disk->forbidden = "segments/1-*.seg";
    history_attach(&history, &hosts[2], SUBJECT_QUEUE, 1000);
    AWAIT(1000, delivery_checker_has_all(&history.checker, SUBJECT_QUEUE));
    world_run(world, 5000);
    cr_assert_eq(placement_of(history_queue(&hosts[0], SUBJECT_QUEUE)).generation, 0);
    hosts[0].node.disk->forbidden = NULL;
}

/* Returns whether there was damage. */
static bool salvage(struct sim_disk *disk)
{
    struct data_check check = {.salvages = true};
    struct error err;
    cr_assert(data_check_run(&check, &disk->disk, &err), "%s", err.text);
    buffer_free(&check.report);
    return check.found_damage;
}

static void cut_salvage(void *disk, bool is_sync)
{
    if (!is_sync)
        return;
    struct sim_disk *left = sim_disk_crash(disk, SIM_POWER_CUT);
    salvage(left);
    cr_assert(sim_disk_count(left, "segments/3-*.seg") > 0, "the classic queue has been set aside");
    sim_disk_destroy(left);
}

Test(repair, a_salvage_leaves_damaged_members_to_be_rebuilt)
{
    fill_and_flip_bits(&hosts[2]);
    uint64_t id = host_id(&hosts[2]);
    history_crash(&history, &hosts[2], SIM_KILL);
    cr_assert(salvage(hosts[2].node.disk));
    host_start(&hosts[2]);
    cr_assert_eq(host_id(&hosts[2]), id);
    verify_rebuilt(&hosts[2]);
}

Test(repair, a_node_whose_journal_is_salvaged_rejoins_as_a_new_one_with_its_classic_queues)
{
    struct test_sender sender;
    struct queue *classic = trio_declare(&hosts[2], queue_spec_of("classic", QUEUE_CLASSIC, BYTES("")))->handle;
    test_sender_open(&sender, &hosts[2].node);
    for (uint64_t number = 0; number < 3; number++) {
        test_sender_publish(&sender, classic, (struct numbered){.number = number, .size = number ? 100 : 30000});
        AWAIT(100, sender.confirmed > number);
    }
    test_sender_close(&sender);
    fill_and_flip_bits(&hosts[2]);
    uint64_t id = host_id(&hosts[2]);
    const char *journal = node_checkpoints(&hosts[2].node) % 2 ? "journal.1" : "journal.0";
    history_crash(&history, &hosts[2], SIM_KILL);
    struct sim_disk *disk = hosts[2].node.disk;
    sim_disk_flip_bit(disk, journal, 3 * SIM_BLOCK + 45);
    disk->before_change = cut_salvage;
    disk->context = disk;
    cr_assert(salvage(disk));
    disk->before_change = NULL;
    /* Until it has rejoined, no topology tells a second salvage whose the log is. */
    sim_disk_flip_bit(disk, "journal.1", 0);
    cr_assert(salvage(disk));
    host_start(&hosts[2]);
    cr_assert_neq(host_id(&hosts[2]), id);
    AWAIT(5000, host_is_ready(&hosts[2]));
    verify_rebuilt(&hosts[2]);
    cr_assert_str_eq(traffic_peek(&hosts[2].node, "classic"), "0-2*");
}

/* ---- Damage that a start meets ---- */

/* As the server does. */
static void start_healing(struct host *host)
{
    struct data_check check = {.has_peers = true, .salvages = true, .heals = true};
    struct error err;
    cr_assert(data_check_run(&check, &host->node.disk->disk, &err), "%s", err.text);
    buffer_free(&check.report);
    host_start(host);
}

Test(repair, no_damage_to_the_journal_of_one_node_needs_an_operator_or_loses_a_message)
{
    for (unsigned round = 0; round < 12; round++) {
        struct host *host = &hosts[round % 3];
        trio_publish_both(&hosts[(round + 1) % 3], 5, 3000);
        world_run(world, 500);
        const char *journal = node_checkpoints(&host->node) % 2 ? "journal.1" : "journal.0";
        history_crash(&history, host, SIM_KILL);
        world->observe = NULL;
        if (round % 4 == 3)
            host->node.disk->disk.remove(&host->node.disk->disk, journal);
        else if (round % 4 == 2)
            sim_disk_truncate(host->node.disk, journal, 2 * SIM_BLOCK + 100);
        else
            sim_disk_flip_bit(host->node.disk, journal, (1 + round % 2) * SIM_BLOCK + seeded_below(&world->random, 60));
        start_healing(host);
        AWAIT(10000, host_is_ready(host) && trio_is_settled_on(host, SUBJECT_QUEUE, 3) &&
                         trio_is_settled_on(host, SUBJECT_STREAM, 3));
        world_run(world, 3000);
    }
    history_verify(&history, &hosts[2]);
}
