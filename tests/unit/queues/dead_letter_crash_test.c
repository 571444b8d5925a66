/* Wherever the power fails while messages move between two durable queues, each confirmed one is in one of them. */
#include <inttypes.h>

#include "core/message/death.h"
#include "support/fixture.h"

enum { ROUNDS = 12, BURST = 5, TTL = 25, LENGTH_LIMIT = 7, CUTS = 12, ENDLESS_FUSE = 1000000 };

/* Named after the routing key of numbered messages, which they must keep to be read. */
#define TARGET "numbered"

struct scenario {
    enum queue_type source, target;
    enum death_reason reason;
    bool at_least_once;
};

struct run {
    struct scenario scenario;
    struct seeded random;
    struct test_sender sender;
    struct sink rejecter;
    uint64_t published, rejected;
    uint64_t confirmed; /* Before the cut. */
};

static struct bytes source_arguments(struct scenario scenario)
{
    struct buffer table = {0};
    table_add_string(&table, BYTES("x-dead-letter-exchange"), BYTES(""));
    if (scenario.reason == DEATH_EXPIRED)
        table_add_u64(&table, BYTES("x-message-ttl"), FIELD_INT64, TTL);
    if (scenario.reason == DEATH_MAXLEN)
        table_add_u64(&table, BYTES("x-max-length"), FIELD_INT64, LENGTH_LIMIT);
    if (scenario.at_least_once) {
        table_add_string(&table, BYTES("x-dead-letter-strategy"), BYTES("at-least-once"));
        table_add_string(&table, BYTES("x-overflow"), BYTES("reject-publish"));
    }
    return literal_keep(&table);
}

/* Leaves work in flight, so that the next round overlaps it. */
static void step_some(struct run *run)
{
    for (size_t steps = seeded_below(&run->random, 16); steps > 0 && !node.disk->wreck; steps--) {
        node_step(&node);
        run->confirmed = run->sender.confirmed;
    }
}

static void play_round(struct run *run)
{
    /* Large ones go straight to segments, where the journal's order does not protect them. */
    for (unsigned i = 0; i < BURST; i++) {
        uint32_t size = seeded_one_in(&run->random, 6) ? 30 * KIB : 200;
        test_sender_publish(&run->sender, node_queue(&node, "source"),
                            (struct numbered){run->published++, .size = size});
    }
    step_some(run);
    sink_settle(&run->rejecter, (struct range){run->rejected, run->rejecter.received.count}, OUTCOME_REJECT);
    run->rejected = run->rejecter.received.count;
    node.loop.now += 10;
    node.loop.wall += 10;
    step_some(run);
}

static void note_survivors(const char *queue, bool *found)
{
    struct sink sink;
    sink_open(&sink, &node, queue, UINT16_MAX);
    for (size_t i = 0; i < sink.received.count; i++)
        found[sink_at(&sink, i)->number] = true;
    sink_close(&sink);
}

static void check_survivors(const struct run *run, uint64_t seed, unsigned fuse)
{
    bool found[ROUNDS * BURST] = {0};
    node_pass_time(&node, TTL);
    note_survivors("source", found);
    note_survivors(TARGET, found);
    for (uint64_t number = 0; number < run->confirmed; number++)
        if (!found[number])
            cr_assert_fail("message %" PRIu64 " is lost (seed %" PRIu64 ", fuse %u, to a %.*s queue)", number, seed,
                           fuse, BYTES_ARGS(queue_type_name(run->scenario.target)));
}

/* Returns how many disk operations there were before the cut. */
static unsigned play(struct scenario scenario, uint64_t seed, unsigned fuse)
{
    struct run run = {.scenario = scenario, .random = {seed}};
    node_init(&node, seed);
    node_start(&node);
    fixture_declare(TARGET, scenario.target);
    node_declare(&node, queue_spec_of("source", scenario.source, source_arguments(scenario)));
    test_sender_open(&run.sender, &node);
    if (scenario.reason == DEATH_REJECTED)
        sink_open(&run.rejecter, &node, "source", 2 * BURST);
    sim_disk_set_fuse(node.disk, fuse, SIM_POWER_CUT);
    for (unsigned round = 0; round < ROUNDS && !node.disk->wreck; round++)
        play_round(&run);
    unsigned operations = fuse - node.disk->fuse;
    cr_assert(run.sender.refused == 0 && (node.disk->wreck || node.broker->host.losses.dead_lettered[scenario.reason]));
    test_sender_close(&run.sender);
    node_restart(&node, RESTART_POWER_CUT);
    sink_close(&run.rejecter);
    check_survivors(&run, seed, fuse);
    node_free(&node);
    return operations;
}

static void cut_everywhere(enum queue_type source, enum death_reason reason, bool at_least_once)
{
    struct seeded random = {reason};
    for (enum queue_type target = QUEUE_CLASSIC; target <= QUEUE_QUORUM; target++) {
        struct scenario scenario = {source, target, reason, at_least_once};
        unsigned operations = play(scenario, 1, ENDLESS_FUSE);
        for (uint64_t seed = 1; seed <= CUTS; seed++)
            play(scenario, seed, 1 + (unsigned)seeded_below(&random, operations));
    }
}

TEST_ON_CLASSIC_AND_QUORUM(dead_letter_crash, no_rejected_message_is_lost)
{
    cut_everywhere(type, DEATH_REJECTED, false);
}

TEST_ON_CLASSIC_AND_QUORUM(dead_letter_crash, no_expired_message_is_lost)
{
    cut_everywhere(type, DEATH_EXPIRED, false);
}

TEST_ON_CLASSIC_AND_QUORUM(dead_letter_crash, no_message_over_the_length_limit_is_lost)
{
    cut_everywhere(type, DEATH_MAXLEN, false);
}

/* This strategy needs reject-publish, under which no message dies of the length limit. */
Test(dead_letter_crash, no_rejected_message_is_lost_at_least_once)
{
    cut_everywhere(QUEUE_QUORUM, DEATH_REJECTED, true);
}

Test(dead_letter_crash, no_expired_message_is_lost_at_least_once)
{
    cut_everywhere(QUEUE_QUORUM, DEATH_EXPIRED, true);
}
