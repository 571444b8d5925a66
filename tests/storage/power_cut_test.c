/* Crashes a broker before every write, sync, rename and deletion of a mixed workload, and the broker that starts after
 * it again. LEVERET_SEED chooses the first seed. LEVERET_SEEDS says how many to run, and also has the second crash come
 * at every step of every recovery, where otherwise it comes at some. */
#include <inttypes.h>
#include <stdio.h>

#include "storage/workload.h"
#include "support/campaign.h"

static struct {
    uint64_t seed, steps, first_crashes, second_cuts;
    bool is_thorough;
} sweep;

struct recovery {
    struct workload workload;
    size_t spacing; /* One step in so many gets the second cut. */
};

static void start_and_check(struct workload *workload, const char *crashes)
{
    struct error err;
    const char *fault = node_try_start(&workload->node, &err) ? NULL : err.text;
    fault = fault ? fault : promises_check_all(&workload->promises, &workload->node);
    if (fault)
        cr_assert_fail("seed %" PRIu64 ", after %s at step %" PRIu64 ": %s", sweep.seed, crashes, sweep.steps, fault);
}

static void inherit(struct workload *heir, struct workload *workload, enum sim_crash kind)
{
    *heir = (struct workload){.promises = workload->promises, .random = {seeded_next(&workload->node.disk->random)}};
    node_init_after(&heir->node, &workload->node, sim_disk_crash(workload->node.disk, kind));
}

static void cut_again(struct workload *workload)
{
    struct workload heir;
    inherit(&heir, workload, SIM_POWER_CUT);
    start_and_check(&heir, "a crash and a second cut");
    node_free(&heir.node);
    sweep.second_cuts++;
}

static void before_recovery_step(void *context, bool is_sync)
{
    struct recovery *recovery = context;
    /* Nearly all other steps of a first start write zeros. */
    size_t spacing = is_sync || sweep.steps > 0 ? recovery->spacing : 100 * recovery->spacing;
    if (seeded_one_in(&recovery->workload.random, spacing))
        cut_again(&recovery->workload);
}

static void crash(struct workload *workload, enum sim_crash kind, size_t spacing)
{
    struct recovery recovery = {.spacing = sweep.is_thorough ? 1 : spacing};
    struct workload *heir = &recovery.workload;
    inherit(heir, workload, kind);
    heir->node.disk->before_change = before_recovery_step;
    heir->node.disk->context = &recovery;
    start_and_check(heir, kind == SIM_KILL ? "a kill" : "a power cut");
    promises_note_kept_files(&heir->promises, heir->node.disk);
    workload_publish_one(heir, seeded_below(&heir->random, SUBJECT_COUNT),
                         seeded_one_in(&heir->random, 2) ? 100 : 30000);
    heir->node.disk->before_change = NULL;
    if (heir->promises.kept[0].path.text[0] || seeded_one_in(&heir->random, recovery.spacing))
        cut_again(heir);
    node_free(&heir->node);
    sweep.first_crashes++;
}

/* A kill leaves the next broker with what is not yet synced, of which there is the most just before a sync. */
static void before_step(void *workload, bool is_sync)
{
    sweep.steps += ((struct workload *)workload)->node.store != NULL;
    crash(workload, SIM_POWER_CUT, 40);
    if (is_sync || sweep.is_thorough)
        crash(workload, SIM_KILL, sweep.steps ? 4 : 1);
    for (unsigned i = 0; is_sync && sweep.steps == 0 && i < 8; i++)
        crash(workload, SIM_POWER_CUT, 40);
}

static void run_seeds(bool of_first_start)
{
    uint64_t first = campaign_setting("LEVERET_SEED", 1), count = campaign_setting("LEVERET_SEEDS", 0);
    sweep.is_thorough = count > 0;
    for (sweep.seed = first; sweep.seed < first + MAX(count, 1); sweep.seed++) {
        struct workload workload;
        sweep.steps = 0;
        workload_init(&workload, sweep.seed);
        workload.node.disk->context = &workload;
        workload.node.disk->before_change = of_first_start ? before_step : NULL;
        node_start(&workload.node);
        workload.node.disk->before_change = before_step;
        if (!of_first_start)
            workload_run(&workload);
        node_free(&workload.node);
    }
    cr_assert(sweep.first_crashes > 0 && sweep.second_cuts > 0);
    fprintf(stderr, "%s: %" PRIu64 " crashes, and %" PRIu64 " second cuts\n",
            of_first_start ? "first start" : "workload", sweep.first_crashes, sweep.second_cuts);
}

Test(power_cut, at_every_step_of_the_first_start)
{
    run_seeds(true);
}

Test(power_cut, at_every_step_of_a_mixed_workload)
{
    run_seeds(false);
}
