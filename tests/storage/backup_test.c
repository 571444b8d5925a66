/* Takes backups at seeded moments of a mixed workload, all into one directory, and starts a broker from each, and from
 * what a power cut leaves while one is written. LEVERET_SEED and LEVERET_SEEDS choose the seeds. */
#include <inttypes.h>
#include <stdio.h>

#include "server/data_check.h"
#include "server/recovery.h"
#include "storage/workload.h"
#include "store/backup/backup.h"
#include "store/backup/backup_writer.h"
#include "support/campaign.h"

static struct {
    uint64_t seed, backups, cuts;
    struct workload workload;
    struct seeded random;
    struct sim_disk *target;
    struct backup *backup;
    struct backup_writer writer;
    struct task step;
    struct promises at_begin, earlier; /* `earlier` holds for the last backup that was finished. */
    bool has_earlier;
} run;

/* A backup has all that was promised when it began and still is, and may have what came in between. */
static struct promises promised_throughout(const struct promises *first, const struct promises *second)
{
    struct promises both = *second;
    both.exchange = UNSURE;
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        struct promise *promise = &both.subjects[subject];
        const struct promise *earlier = &first->subjects[subject];
        if (promise->queue != earlier->queue || subject == FLEETING)
            promise->queue = UNSURE;
        for (size_t number = 0; number < MESSAGES_MAX; number++)
            if (promise->messages[number] != earlier->messages[number] || subject == FLEETING ||
                (number >= earlier->published && number < promise->published))
                promise->messages[number] = UNSURE;
    }
    return both;
}

/* Takes over the disk. Returns what is wrong, or NULL. */
static const char *restore(struct sim_disk *disk, struct promises promises)
{
    struct data_check check = {0};
    struct error err;
    cr_assert(data_check_run(&check, &disk->disk, &err), "seed %" PRIu64 ": %s", run.seed, err.text);
    cr_assert_not(check.found_damage, "seed %" PRIu64 ": %.*s", run.seed, BYTES_ARGS(buffer_bytes(&check.report)));
    struct node node;
    node_init_after(&node, &run.workload.node, disk);
    cr_assert(recovery_adopt_backup(&disk->disk, &err) && node_try_start(&node, &err), "%s", err.text);
    const char *fault = promises_check_all(&promises, &node);
    node_free(&node);
    return fault;
}

static void cut_power(void *context, bool is_sync)
{
    if (!run.has_earlier || !seeded_one_in(&run.random, backup_is_unsettled(&run.target->disk) ? 2 : 12))
        return;
    struct sim_disk *left = sim_disk_crash(run.target, SIM_POWER_CUT), *same = sim_disk_crash(left, SIM_KILL);
    const char *fault = restore(left, run.earlier);
    if (fault)
        fault = restore(same, promised_throughout(&run.at_begin, &run.workload.promises));
    else
        sim_disk_destroy(same);
    cr_assert_null(fault, "seed %" PRIu64 ", after a cut: %s", run.seed, fault);
    run.cuts++;
}

static void end_backup(void)
{
    backup_end(run.backup);
    run.backup = NULL;
    backup_writer_close(&run.writer);
    run.earlier = promised_throughout(&run.at_begin, &run.workload.promises);
    run.has_earlier = true;
    const char *fault = restore(sim_disk_crash(run.target, SIM_POWER_CUT), run.earlier);
    cr_assert_null(fault, "seed %" PRIu64 ": %s", run.seed, fault);
    run.backups++;
}

static void take_step(struct task *task)
{
    struct buffer frames = {0};
    struct error err;
    if (!run.backup) {
        cr_assert(backup_writer_open(&run.writer, &run.target->disk, &frames, &err), "%s", err.text);
        run.at_begin = run.workload.promises;
        run.backup = backup_begin(run.workload.node.store, buffer_bytes(&frames), &run.step, &err);
        cr_assert(run.backup, "%s", err.text);
        frames.size = 0;
    }
    enum backup_status status;
    while ((status = backup_read(run.backup, &frames, &err)) == BACKUP_GOES_ON)
        continue;
    cr_assert_neq(status, BACKUP_FAILED, "%s", err.text);
    if (status == BACKUP_IS_WHOLE) {
        buffer_add_u8(&frames, BACKUP_END);
        buffer_add_long(&frames, BYTES(BACKUP_OF_LONE_NODE "\n"));
    }
    cr_assert(backup_writer_feed(&run.writer, buffer_bytes(&frames), &err), "%s", err.text);
    buffer_free(&frames);
    if (status == BACKUP_IS_WHOLE)
        end_backup();
}

static void begin_sometimes(void *context, bool is_sync)
{
    if (!run.backup && is_sync && seeded_one_in(&run.random, 40))
        loop_defer(&run.workload.node.loop, &run.step);
}

Test(backup, has_all_that_was_confirmed_before_it_began)
{
    uint64_t first = campaign_setting("LEVERET_SEED", 1), count = campaign_setting("LEVERET_SEEDS", 3);
    for (run.seed = first; run.seed < first + count; run.seed++) {
        struct node *node = &run.workload.node;
        run.random = (struct seeded){run.seed};
        run.step = (struct task){.run = take_step};
        run.has_earlier = false;
        run.target = sim_disk_create(run.seed);
        run.target->before_change = cut_power;
        workload_init(&run.workload, run.seed);
        node_start(node);
        node->disk->before_change = begin_sometimes;
        workload_run(&run.workload);
        node->disk->before_change = NULL;
        node_pass_time(node, QUIET_TIME);
        cr_assert_null(run.backup);
        node_free(node);
        sim_disk_destroy(run.target);
    }
    cr_assert(run.backups > count && run.cuts > 0);
    fprintf(stderr, "%" PRIu64 " backups, and %" PRIu64 " power cuts while one was written\n", run.backups, run.cuts);
}

static void expect_refusal(struct bytes path)
{
    struct sim_disk *disk = sim_disk_create(1);
    struct buffer frames = {0};
    struct backup_writer writer;
    struct error err;
    cr_assert(backup_writer_open(&writer, &disk->disk, &frames, &err));
    struct bytes paths[] = {BYTES("journal.0"), BYTES("journal.1"), path};
    for (size_t i = 0; i < LENGTH(paths); i++) {
        buffer_add_u8(&frames, BACKUP_FILE);
        size_t frame = buffer_begin_long(&frames);
        buffer_add_u64(&frames, 0);
        buffer_add_u64(&frames, 1);
        buffer_add(&frames, paths[i]);
        buffer_end_long(&frames, frame);
    }
    cr_assert(!backup_writer_feed(&writer, buffer_bytes(&frames), &err) && strstr(err.text, "is not a backup"));
    backup_writer_close(&writer);
    cr_assert_eq(sim_disk_count(disk, "*.*/*"), 0);
    buffer_free(&frames);
    sim_disk_destroy(disk);
}

Test(backup, takes_no_path_but_those_of_a_store)
{
    expect_refusal(BYTES("../1-1.seg"));
    expect_refusal(BYTES("segments/../../1-1.seg"));
    expect_refusal(BYTES("/etc/passwd"));
    expect_refusal(BYTES(""));
}
