/* Messages that a default would destroy are parked: what is, how many, and through which faults. */
#include <inttypes.h>

#include "broker/jobs/mover.h"
#include "broker/ops/admin.h"
#include "queues/engine/parking.h"
#include "server/data_check.h"
#include "support/fixture.h"

NODE_SUITE(parking);

enum { SIZE = 200 };

#define TYPO ENTRY("x-dead-letter-exchange", field_string("typo"))
#define ONE_DELIVERY ENTRY("x-delivery-limit", field_int(0))

static void declare(enum queue_type type, struct bytes arguments)
{
    node_declare(&node, queue_spec_of("q", type, arguments));
}

static struct queue_counts counts(void)
{
    return queue_count(node_queue(&node, "q"));
}

static uint64_t count_dropped(enum death_reason reason)
{
    return node.broker->host.losses.dropped[reason];
}

static void settle_all(enum outcome outcome)
{
    struct sink sink;
    sink_open(&sink, &node, "q", UINT16_MAX);
    sink_settle(&sink, (struct range){0, sink.received.count}, outcome);
    sink_close(&sink);
    node_settle(&node);
}

static void kill_messages(struct range numbers, enum outcome outcome)
{
    traffic_fill(&node, "q", numbers, SIZE);
    settle_all(outcome);
}

static uint64_t redrive(uint64_t count)
{
    struct call call;
    struct move_selection selection = {.count = count, .parked = true};
    struct mover *job = mover_start(&node.guest, BYTES("q"), selection, call_begin(&call));
    cr_assert(node_finish(&node, &call, job), "%s", call.request.err.text);
    mover_end(job);
    return call.request.count;
}

static const char *redrive_and_drain(void)
{
    redrive(UINT32_MAX);
    cr_assert_eq(counts().parked, 0);
    const char *text = fixture_numbers("q");
    traffic_drain(&node, "q");
    return text;
}

TEST_ON_CLASSIC_AND_QUORUM(parking, parked_messages_outlast_every_restart_and_are_not_delivered)
{
    declare(type, TABLE(ONE_DELIVERY));
    for (enum restart kind = 0; kind < RESTART_KIND_COUNT; kind++) {
        kill_messages((struct range){3 * kind, 3 * kind + 3}, OUTCOME_REQUEUE);
        node_restart(&node, kind);
        cr_assert(counts().parked == 3 * kind + 3 && counts().ready == 0 && counts().dead_letters == 0);
        cr_assert_str_eq(traffic_drain(&node, "q"), "");
    }
    cr_assert_eq(redrive(2), 2);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert(counts().parked == 7 && counts().ready == 2);
    cr_assert_str_eq(redrive_and_drain(), "0-8");
}

TEST_ON_CLASSIC_AND_QUORUM(parking, a_missing_exchange_parks_every_kind_of_death)
{
    declare(type, TABLE(TYPO, ENTRY("x-max-length", field_int(2)), ENTRY("x-message-ttl", field_int(1000))));
    kill_messages((struct range){0, 3}, OUTCOME_REJECT);
    traffic_fill(&node, "q", (struct range){3, 5}, SIZE);
    node_pass_time(&node, 1000);
    cr_assert(counts().parked == 5 && counts().ready == 0);
    cr_assert_eq(count_dropped(DEATH_MAXLEN) + count_dropped(DEATH_REJECTED) + count_dropped(DEATH_EXPIRED), 0);
    /* They die again at once, and the redrive still ends. */
    cr_assert_eq(redrive(UINT32_MAX), 5);
    cr_assert(counts().parked == 3 && counts().ready == 2);
}

Test(parking, a_message_that_was_never_logged_is_parked_among_others)
{
    declare(QUEUE_CLASSIC,
            TABLE(TYPO, ENTRY("x-max-length", field_int(2)), ENTRY("x-overflow", field_string("reject-publish-dlx"))));
    struct test_sender sender;
    test_sender_open(&sender, &node);
    for (uint64_t number = 0; number < 4; number++)
        test_sender_publish(&sender, node_queue(&node, "q"), (struct numbered){number, SIZE, .transient = true});
    node_settle(&node);
    test_sender_close(&sender);
    cr_assert_str_eq(traffic_drain(&node, "q"), "0-1");
    cr_assert_str_eq(redrive_and_drain(), "2-3");
}

Test(parking, a_message_past_its_limit_is_parked_if_its_exchange_routes_it_nowhere_or_its_target_refuses_it)
{
    declare(QUEUE_QUORUM, TABLE(ONE_DELIVERY, ENTRY("x-dead-letter-exchange", field_string(""))));
    kill_messages((struct range){0, 2}, OUTCOME_REQUEUE);
    node_declare(&node, queue_spec_of("numbered", QUEUE_CLASSIC,
                                      TABLE(ENTRY("x-max-length", field_int(1)),
                                            ENTRY("x-overflow", field_string("reject-publish")))));
    kill_messages((struct range){2, 5}, OUTCOME_REQUEUE);
    cr_assert_str_eq(fixture_numbers("numbered"), "2");
    cr_assert_str_eq(redrive_and_drain(), "0-1 3-4");
}

Test(parking, what_the_settings_ask_to_drop_is_dropped)
{
    declare(QUEUE_QUORUM, NO_TABLE);
    kill_messages((struct range){0, 2}, OUTCOME_REJECT);
    cr_assert(counts().parked == 0 && count_dropped(DEATH_REJECTED) == 2);
    node_delete(&node, "q");
    declare(QUEUE_QUORUM, TABLE(ONE_DELIVERY, TYPO, ENTRY("x-max-parked", field_int(0))));
    kill_messages((struct range){0, 2}, OUTCOME_REQUEUE);
    cr_assert(counts().parked == 0 && count_dropped(DEATH_DELIVERY_LIMIT) == 2);
}

Test(parking, at_least_once_keeps_its_letters_itself)
{
    declare(QUEUE_QUORUM, TABLE(ONE_DELIVERY, TYPO, ENTRY("x-overflow", field_string("reject-publish")),
                                ENTRY("x-dead-letter-strategy", field_string("at-least-once"))));
    kill_messages((struct range){0, 2}, OUTCOME_REQUEUE);
    cr_assert(counts().parked == 0 && counts().dead_letters == 2);
}

Test(parking, nothing_is_parked_while_an_older_node_may_have_to_read_the_log)
{
    declare(QUEUE_QUORUM, TABLE(ONE_DELIVERY));
    node.broker->cluster.mesh.feature_version = FEATURE_VERSION_1;
    kill_messages((struct range){0, 2}, OUTCOME_REQUEUE);
    cr_assert(counts().parked == 0 && count_dropped(DEATH_DELIVERY_LIMIT) == 2);

    struct call call;
    struct name name;
    struct queue_spec spec = queue_spec_of("new", QUEUE_QUORUM, TABLE(ENTRY("x-max-parked", field_int(1))));
    cr_assert_not(broker_declare_queue(&node.guest, spec, &name, call_begin(&call)));
    assert_contains(call.request.err.text, "'x-max-parked' needs cluster feature version 2");
    struct policy_spec policy = {
        .pattern = BYTES("q"), .apply_to = BYTES("queues"), .definition = TABLE(ENTRY("max-parked", field_int(1)))};
    cr_assert_not(admin_put_policy(node.broker, (struct policy_names){POLICY_PLAIN, BYTES("/"), BYTES("p")}, &policy,
                                   call_begin(&call)));
    assert_error(&call.request.err, ERROR_INVALID,
                 "'max-parked' needs cluster feature version 2, and the cluster has 1; upgrade all nodes first");
}

TEST_ON_CLASSIC_AND_QUORUM(parking, past_the_count_the_oldest_is_dropped)
{
    declare(type, TABLE(TYPO, ENTRY("x-max-parked", field_int(3))));
    captured_log_begin();
    kill_messages((struct range){0, 8}, OUTCOME_REJECT);
    assert_contains(captured_log_end(), "dropped a message (rejected): it was the oldest of more parked messages");
    cr_assert(counts().parked == 3 && count_dropped(DEATH_REJECTED) == 5);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(redrive_and_drain(), "5-7");
}

Test(parking, past_the_size_the_oldest_is_dropped)
{
    /* Each takes a little more than its body. */
    enum { FITTING = PARKED_SIZE_MAX / NUMBERED_SIZE_MAX - 1 };
    node.segment_size = 16 * MIB;
    declare(QUEUE_CLASSIC, TABLE(TYPO, ENTRY("x-max-length", field_int(0))));
    traffic_fill(&node, "q", (struct range){0, FITTING + 2}, NUMBERED_SIZE_MAX);
    cr_assert(counts().parked == FITTING && count_dropped(DEATH_MAXLEN) == 2);
}

TEST_ON_CLASSIC_AND_QUORUM(parking, a_purge_and_a_deletion_remove_them_and_say_so)
{
    struct call call;
    declare(type, TABLE(TYPO));
    kill_messages((struct range){0, 3}, OUTCOME_REJECT);
    traffic_fill(&node, "q", (struct range){3, 4}, SIZE);
    captured_log_begin();
    cr_assert(node_finish(&node, &call, broker_purge_queue(&node.guest, BYTES("q"), call_begin(&call))));
    assert_contains(captured_log_end(), "purging queue 'q' in vhost '/' removes 3 parked message(s)");
    cr_assert_eq(call.request.count, 1);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_eq(counts().parked, 0);

    kill_messages((struct range){4, 6}, OUTCOME_REJECT);
    captured_log_begin();
    node_delete(&node, "q");
    assert_contains(captured_log_end(), "deleting queue 'q' in vhost '/' removes 2 parked message(s)");
}

TEST_ON_CLASSIC_AND_QUORUM(parking, a_parked_message_keeps_no_others_on_disk)
{
    enum { ROUNDS = 60, BURST = 20 };
    node.segment_size = 2 * MIB;
    declare(type, TABLE(TYPO));
    struct test_sender sender;
    struct sink sink;
    test_sender_open(&sender, &node);
    sink_open(&sink, &node, "q", BURST);
    for (uint64_t first = 0; first < ROUNDS * BURST; first += BURST) {
        for (uint64_t number = first; number < first + BURST; number++)
            test_sender_publish(&sender, node_queue(&node, "q"), (struct numbered){number, .size = 10 * KIB});
        node_settle(&node);
        sink_settle(&sink, (struct range){first, first + 1}, OUTCOME_REJECT);
        sink_settle(&sink, (struct range){first + 1, first + BURST}, OUTCOME_ACK);
    }
    test_sender_close(&sender);
    sink_close(&sink);
    node_pass_time(&node, 20 * QUIET_TIME);
    uint64_t usage = sim_disk_usage(node.disk, "segments/*");
    cr_assert_lt(usage, ROUNDS * BURST * 10 * KIB / 3, "%" PRIu64 " bytes are in use", usage);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_eq(redrive(UINT32_MAX), ROUNDS);
    traffic_drain(&node, "q");
    node_pass_time(&node, QUIET_TIME);
    cr_assert_eq(sim_disk_count(node.disk, "segments/*"), 0);
}

TEST_ON_CLASSIC_AND_QUORUM(parking, a_power_cut_leaves_each_message_exactly_once)
{
    enum { COUNT = 8, FUSE_MAX = 40 };
    for (unsigned fuse = 1; fuse <= FUSE_MAX; fuse++) {
        declare(type, TABLE(TYPO));
        traffic_fill(&node, "q", (struct range){0, COUNT}, fuse % 2 ? SIZE : 30 * KIB);
        struct sink sink;
        sink_open(&sink, &node, "q", COUNT);
        sim_disk_set_fuse(node.disk, fuse, SIM_POWER_CUT);
        for (uint64_t id = 0; id < COUNT && !node.disk->wreck; id++) {
            sink_settle(&sink, (struct range){id, id + 1}, OUTCOME_REJECT);
            for (unsigned steps = 0; steps < 6 && !node.disk->wreck; steps++)
                node_step(&node);
        }
        node_restart(&node, RESTART_POWER_CUT);
        sink_close(&sink);
        settle_all(OUTCOME_REJECT);
        cr_assert_eq(counts().parked, COUNT, "%" PRIu64 " are parked after fuse %u", counts().parked, fuse);
        node_delete(&node, "q");
    }
}

TEST_ON_CLASSIC_AND_QUORUM(parking, a_salvage_keeps_those_that_are_whole)
{
    declare(type, TABLE(TYPO));
    for (uint64_t number = 0; number < 6; number++) {
        traffic_fill(&node, "q", (struct range){number, number + 1}, 30 * KIB);
        settle_all(OUTCOME_REJECT);
    }
    node_pass_time(&node, QUIET_TIME);
    struct sim_path oldest = fixture_segment("q", 0);
    node_stop(&node);
    sim_disk_flip_bit(node.disk, oldest.text, 45 * KIB);

    struct data_check check = {.salvages = true};
    struct error err;
    cr_assert(data_check_run(&check, &node.disk->disk, &err), "%s", err.text);
    buffer_add_u8(&check.report, 0);
    assert_contains((const char *)literal_keep(&check.report).data, "1 message(s) are lost");
    node_start(&node);
    cr_assert(counts().parked == 5 && counts().ready == 0);
    cr_assert_str_eq(redrive_and_drain(), "1-5");
}
