/* Seeded runs of a few queues of all types on one node, with slow disk workers, a full disk, stops, kills and power
 * cuts. LEVERET_SEED chooses the first seed, and LEVERET_SEEDS how many each test runs. */
#include <inttypes.h>
#include <stdio.h>

#include "support/campaign.h"
#include "unit/model/model.h"

struct scale {
    uint64_t seeds, steps;
    unsigned subjects;
    uint32_t size_max;
    size_t unit; /* The limits are a few of these. */
    uint64_t segment_size;
};

static size_t roll(struct world *world, size_t limit)
{
    return seeded_below(&world->random, limit);
}

static enum sim_crash roll_crash(struct world *world)
{
    return roll(world, 3) ? SIM_POWER_CUT : SIM_KILL;
}

static void choose_limits(struct world *world, const struct scale *scale)
{
    struct node *node = &world->node;
    node->limits.journal_size = scale->unit << (3 + roll(world, 6));
    node->limits.tail_budget = scale->unit << roll(world, 7);
    node->limits.busy_size = scale->unit / 2 << roll(world, 7);
    node->options.cache_budget = scale->unit << roll(world, 8);
    node->segment_size = scale->segment_size ? scale->segment_size : scale->unit << roll(world, 6);
}

/* Takes away every hindrance, and lets the broker finish all that it has been asked. */
static void rest(struct world *world, uint64_t time)
{
    struct sim_disk *disk = world->node.disk;
    memset(disk->stalled, 0, sizeof disk->stalled);
    sim_disk_set_fuse(disk, 0, SIM_KILL);
    disk->capacity = UINT64_MAX;
    node_pass_time(&world->node, world->was_full ? QUIET_TIME : time);
    world->was_full = false;
    for (struct subject *subject = world->subjects; subject < world->subjects + SUBJECT_COUNT; subject++)
        subject_rested(subject);
}

static void start_again(struct world *world)
{
    struct node *node = &world->node;
    while (roll(world, 4) == 0) {
        unsigned fuse = 1 + roll(world, 12);
        sim_disk_set_fuse(node->disk, fuse, roll_crash(world));
        node_start(node);
        node_crash(node, roll_crash(world));
    }
    node_start(node);
    world->crashed = world->was_full = false;
    world->coverage->restarts++;
    for (struct subject *subject = world->subjects; subject < world->subjects + SUBJECT_COUNT; subject++)
        subject_restarted(subject);
}

static void crash(struct world *world)
{
    world->crashed = true;
    world->coverage->crashes_in_jobs += world->node.disk->wreck != NULL;
    node_crash(&world->node, roll_crash(world));
    start_again(world);
}

static void leave_and_rest(struct world *world)
{
    for (struct subject *subject = world->subjects; subject < world->subjects + SUBJECT_COUNT; subject++)
        subject_leave(subject);
    rest(world, 0);
}

static void restart_cleanly(struct world *world)
{
    leave_and_rest(world);
    node_stop(&world->node);
    node_crash(&world->node, roll_crash(world));
    start_again(world);
}

/* Several jobs may end before the loop has its turn, as they do with threads. */
static void run_briefly(struct world *world)
{
    struct node *node = &world->node;
    for (size_t steps = 1 + roll(world, 6); steps > 0 && !node->disk->wreck; steps--) {
        if (roll(world, 4))
            node_step(node);
        else
            sim_disk_step(node->disk);
    }
}

static void disturb(struct world *world)
{
    struct sim_disk *disk = world->node.disk;
    size_t choice = roll(world, 100);
    if (choice < 8) {
        crash(world);
    } else if (choice < 22) {
        unsigned fuse = 1 + roll(world, 30);
        sim_disk_set_fuse(disk, fuse, roll_crash(world));
    } else if (choice < 27) {
        restart_cleanly(world);
    } else if (choice < 40) {
        rest(world, roll(world, QUIET_TIME));
    } else if (choice < 46) {
        disk->capacity = sim_disk_usage(disk, "*") + roll(world, 4 * (size_t)world->size_max);
        world->was_full = true;
    } else if (choice < 70) {
        disk->stalled[roll(world, DISK_WORKER_COUNT)] = true;
    } else {
        memset(disk->stalled, 0, sizeof disk->stalled);
        disk->capacity = choice % 2 ? UINT64_MAX : disk->capacity;
    }
}

static void take_step(struct world *world, const struct scale *scale)
{
    struct loop *loop = &world->node.loop;
    size_t choice = roll(world, 100);
    if (choice < 52) {
        subject_act(&world->subjects[roll(world, scale->subjects)]);
    } else if (choice < 91) {
        run_briefly(world);
    } else if (choice < 96) {
        uint64_t time = roll(world, 600);
        loop->now += time;
        /* The wall clock is sometimes set back. */
        loop->wall = choice == 95 ? loop->wall - time : loop->wall + time;
    } else {
        disturb(world);
    }
    /* The loop has had no turn since the fuse blew, so all that the model has heard came before. */
    for (struct subject *subject = world->subjects; subject < world->subjects + SUBJECT_COUNT; subject++)
        subject_observe(subject);
    if (world->node.disk->wreck)
        crash(world);
}

static void finish(struct world *world)
{
    /* Log 0 is the topology's. */
    static const char queue_files[] = "segments/[1-9]*";
    struct node *node = &world->node;
    leave_and_rest(world);
    for (struct subject *subject = world->subjects; subject < world->subjects + SUBJECT_COUNT; subject++)
        if (subject->stage == PRESENT)
            subject->kind->drain(subject);
    leave_and_rest(world);
    node_pass_time(node, QUIET_TIME);
    for (struct subject *subject = world->subjects; subject < world->subjects + SUBJECT_COUNT; subject++) {
        char files[48];
        snprintf(files, sizeof files, "segments/%" PRIu64 "-*", subject->id);
        if (subject->stage == PRESENT && subject->spec.type != QUEUE_STREAM)
            REQUIRE(subject, sim_disk_count(node->disk, files) == 0);
        node_delete(node, subject->name);
    }
    node_pass_time(node, QUIET_TIME);
    if (sim_disk_count(node->disk, queue_files) > 0)
        cr_assert_fail("seed %" PRIu64 " leaves %s", world->seed, sim_disk_find(node->disk, queue_files, 0).text);
}

static void add_coverage(struct coverage *coverage, const struct node *node)
{
    const struct sim_counts *counts = &node->disk->counts;
    coverage->checkpoints += node_checkpoints(node);
    coverage->segments += counts->files_made[DISK_WRITES];
    coverage->rewrites += counts->files_made[DISK_CLEANUP];
    coverage->cold_reads += counts->jobs[DISK_READS];
    coverage->removals += counts->removals;
    coverage->refusals += counts->refusals;
}

static void run_seed(uint64_t seed, const struct scale *scale, struct coverage *coverage)
{
    struct world world = {.seed = seed, .random = {seed}, .size_max = scale->size_max, .coverage = coverage};
    node_init(&world.node, seeded_next(&world.random));
    choose_limits(&world, scale);
    node_start(&world.node);
    for (unsigned i = 0; i < SUBJECT_COUNT; i++)
        subject_init(&world.subjects[i], &world, i);
    for (; world.step < scale->steps; world.step++)
        take_step(&world, scale);
    finish(&world);
    add_coverage(coverage, &world.node);
    for (struct subject *subject = world.subjects; subject < world.subjects + SUBJECT_COUNT; subject++)
        subject_free(subject);
    node_free(&world.node);
}

static void check_coverage(const struct coverage *met, bool report)
{
    const struct {
        const char *name;
        uint64_t count;
    } rows[] = {
        {"messages", met->published},
        {"deliveries", met->delivered},
        {"restarts", met->restarts},
        {"crashes inside a job", met->crashes_in_jobs},
        {"doubtful messages", met->doubts},
        {"purges", met->purges},
        {"deletions", met->deletions},
        {"readers overtaken", met->overtaken},
        {"checkpoints", met->checkpoints},
        {"segments", met->segments},
        {"cold reads", met->cold_reads},
        {"files removed", met->removals},
        {"writes without space", met->refusals},
    };
    for (size_t i = 0; i < LENGTH(rows); i++) {
        cr_expect_gt(rows[i].count, 0, "the runs had no %s", rows[i].name);
        if (report)
            fprintf(stderr, "%s: %" PRIu64 "\n", rows[i].name, rows[i].count);
    }
    if (report)
        fprintf(stderr, "rewrites: %" PRIu64 "\n", met->rewrites);
}

static void run_campaign(struct scale scale)
{
    struct coverage coverage = {0};
    uint64_t first = campaign_setting("LEVERET_SEED", 1), count = campaign_setting("LEVERET_SEEDS", scale.seeds);
    /* A sanitizer's report does not name the seed. */
    bool verbose = count != scale.seeds;
    for (uint64_t seed = first; seed < first + count; seed++) {
        if (verbose)
            fprintf(stderr, "seed %" PRIu64 "\n", seed);
        run_seed(seed, &scale, &coverage);
    }
    if (count < scale.seeds)
        return;
    check_coverage(&coverage, verbose);
    cr_expect(coverage.rewrites > 0 || scale.segment_size < MIB, "the runs had no rewrites");
}

Test(model, small_messages_in_many_segments)
{
    run_campaign((struct scale){.seeds = 150, .steps = 1500, .subjects = 4, .size_max = 2 * KIB, .unit = 2 * KIB});
}

Test(model, large_messages_in_segments_that_are_rewritten)
{
    run_campaign((struct scale){
        .seeds = 30, .steps = 1000, .subjects = 2, .size_max = 200 * KIB, .unit = 32 * KIB, .segment_size = MIB});
}
