/* Harms one file of what a mixed workload left, at a seeded place, and then tries a start, a check and a salvage.
 * LEVERET_SEED chooses the first seed, and LEVERET_SEEDS how many to run. Each has a workload of its own. */
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "server/data_check.h"
#include "storage/workload.h"
#include "store/check/check.h"
#include "store/check/losses.h"
#include "store/disk/file_header.h"
#include "store/journal/journal.h"
#include "store/segment/entry.h"
#include "support/campaign.h"
#include "support/captured_log.h"

enum { TRIALS_PER_SEED = 80 };

enum harm { FLIP, ZERO_SECTOR, TRUNCATE, REMOVE };

struct trial {
    struct workload *origin;
    uint64_t seed, position;
    enum harm harm;
    struct sim_path path;
    struct sim_disk *disk; /* Each part of the trial works on a copy. */
    const char *report;
    bool found_damage;
};

static struct {
    uint64_t trials, harmless, refused, served, salvage_cuts, lost;
} totals;

#define REQUIRE(trial, condition, detail) ((condition) ? (void)0 : fail(trial, #condition, detail))

static void fail(const struct trial *trial, const char *condition, const char *detail)
{
    static const char *const harms[] = {"a flipped bit", "a sector of zeros", "a truncation", "a removal"};
    cr_assert_fail("seed %" PRIu64 ", %s at %" PRIu64 " of %s: not %s: %s\n%s", trial->seed, harms[trial->harm],
                   trial->position, trial->path.text, condition, detail ? detail : "",
                   trial->report ? trial->report : "");
}

static bool is_in_journal(const struct trial *trial)
{
    return strncmp(trial->path.text, "journal", strlen("journal")) == 0;
}

/* ---- Harm ---- */

/* Most of a journal is zeros, and the start of a block is where the headers are. */
static uint64_t choose_position(struct trial *trial, struct seeded *random)
{
    const struct sim_file *file = sim_disk_file(trial->disk, trial->path.text);
    for (;;) {
        uint64_t position = seeded_below(random, file->live.size);
        if (seeded_one_in(random, 3))
            position =
                (is_in_journal(trial) ? position / JOURNAL_BLOCK * JOURNAL_BLOCK : 0) + seeded_below(random, 100);
        uint8_t byte = 0;
        bool is_inside = sim_file_read(file, &byte, 1, position) == 1;
        if (is_inside && (byte || seeded_one_in(random, is_in_journal(trial) ? 200 : 1)))
            return position;
    }
}

static void do_harm(struct trial *trial, struct seeded *random)
{
    static const enum harm harms[] = {FLIP, FLIP, FLIP, FLIP, ZERO_SECTOR, TRUNCATE, TRUNCATE, REMOVE};
    static const uint8_t zeros[SIM_SECTOR];
    struct sim_disk *disk = trial->disk;
    const char *pattern = seeded_one_in(random, 2) ? "journal.?" : "segments/*", *path = trial->path.text;
    trial->path = sim_disk_find(disk, pattern, seeded_below(random, sim_disk_count(disk, pattern)));
    trial->harm = harms[seeded_below(random, LENGTH(harms))];
    trial->position = choose_position(trial, random);
    struct sim_file *file = sim_disk_file(disk, path);
    if (trial->harm == FLIP) {
        sim_disk_flip_bit(disk, path, trial->position);
    } else if (trial->harm == ZERO_SECTOR) {
        trial->position -= trial->position % SIM_SECTOR;
        sim_file_write(file, (struct bytes){zeros, MIN(sizeof zeros, file->live.size - trial->position)},
                       trial->position);
        sim_file_sync(file);
    } else if (trial->harm == TRUNCATE) {
        sim_disk_truncate(disk, path, trial->position);
    } else {
        disk->disk.remove(&disk->disk, path);
        disk->disk.sync_directory(&disk->disk, is_in_journal(trial) ? "." : "segments");
    }
}

/* ---- Checking ---- */

static void refuse_change(void *trial, bool is_sync)
{
    fail(trial, "unchanged", NULL);
}

static bool run_check(struct trial *trial, struct sim_disk *disk, bool salvages, const char **report)
{
    struct data_check check = {.salvages = salvages};
    struct error err;
    if (!salvages) {
        disk->before_change = refuse_change;
        disk->context = trial;
    }
    REQUIRE(trial, data_check_run(&check, &disk->disk, &err), err.text);
    disk->before_change = NULL;
    buffer_add_u8(&check.report, 0);
    *report = (const char *)literal_keep(&check.report).data;
    return check.found_damage;
}

/* ---- Starting without a salvage ---- */

static bool is_on_record(const struct node *node, const struct queue *queue, uint64_t offset)
{
    RING_EACH (loss, store_losses(node->store), const struct loss)
        if (loss->log_id == LOSS_UNKNOWN_LOG ||
            (loss->log_id == queue->identity->id && loss->offsets.first <= offset && offset < loss->offsets.end))
            return true;
    return false;
}

/* Every queue serves, and each message that it lacks is on record. Only the end of the journal can go unnoticed. */
static void check_service(struct trial *trial, struct node *node)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        promises_look(node, subject);
        node_pass_time(node, QUIET_TIME);
    }
    unsigned harmed = 0;
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        const struct promise *promise = &trial->origin->promises.subjects[subject];
        const char *name = subject_names[subject];
        struct sight sight = promises_look(node, subject);
        REQUIRE(trial, sight.fault.code == 0, sight.fault.text);
        REQUIRE(trial, sight.exists == (promise->queue == PRESENT), name);
        harmed += promise_check(&trial->origin->promises, subject, &sight) != NULL;
        for (size_t number = 0; sight.exists && subject != COMPACTED && number < promise->published; number++)
            REQUIRE(trial,
                    sight.has[number] || promise->messages[number] != PRESENT ||
                        is_on_record(node, node_queue(node, name), number) ||
                        (is_in_journal(trial) && store_losses(node->store)->count),
                    name);
    }
    const char *log = captured_log_end();
    REQUIRE(trial, harmed == 0 || (trial->found_damage && strstr(log, trial->path.text)), log);
    REQUIRE(trial, harmed <= 1 || is_in_journal(trial), log);
    char kept[2 * sizeof trial->path.text];
    snprintf(kept, sizeof kept, "*%s*", is_in_journal(trial) ? trial->path.text : strchr(trial->path.text, '/'));
    REQUIRE(trial, harmed == 0 || trial->harm == REMOVE || sim_disk_count(node->disk, kept) > 0, "the file is gone");
    totals.served += trial->found_damage;
}

/* As the server does. */
static bool start_healing(struct trial *trial, struct node *node, struct error *err)
{
    if (node_try_start(node, err) && !data_check_is_needed(node->broker))
        return true;
    if (node->broker)
        node_stop(node);
    else
        REQUIRE(trial, trial->found_damage && strstr(err->text, "--check-data"), err->text);
    return data_check_heal((struct data_check){.now = node->loop.wall}, &node->disk->disk, err) &&
           node_try_start(node, err);
}

static void try_start(struct trial *trial)
{
    struct node node;
    struct error err;
    node_init_after(&node, &trial->origin->node, sim_disk_crash(trial->disk, SIM_KILL));
    struct sim_counts before = node.disk->counts;
    captured_log_begin();
    if (start_healing(trial, &node, &err)) {
        check_service(trial, &node);
    } else {
        captured_log_end();
        REQUIRE(trial, strstr(err.text, "topology"), err.text);
        REQUIRE(trial,
                node.disk->counts.bytes_written == before.bytes_written &&
                    node.disk->counts.removals == before.removals,
                err.text);
        totals.refused++;
    }
    node_free(&node);
}

/* ---- Salvaging ---- */

static void read_losses(const char *report, enum subject subject, bool lost[MESSAGES_MAX])
{
    static const char lead[] = "are lost, at offsets ";
    char label[48];
    snprintf(label, sizeof label, "queue '%s'", subject_names[subject]);
    for (const char *line = report; (line = strstr(line, label)); line++) {
        char *at = strstr(line, lead);
        if (!at || at > strchr(line, '\n'))
            continue;
        uint64_t first = strtoull(at + strlen(lead), &at, 10), last = strtoull(at + strlen(" to "), NULL, 10);
        for (uint64_t offset = first; offset <= last && offset < MESSAGES_MAX; offset++)
            lost[offset] = true;
    }
}

/* After damage to a segment, just what the report names is lost. Compaction's gaps beside the damage may be named too.
 */
static void expect_losses(struct trial *trial, enum subject subject, const struct sight *sight)
{
    const struct promise *promise = &trial->origin->promises.subjects[subject];
    bool lost[MESSAGES_MAX] = {0}, is_exact = !is_in_journal(trial);
    read_losses(trial->report, subject, lost);
    REQUIRE(trial, sight->fault.code == 0, sight->fault.text);
    REQUIRE(trial, sight->exists == (promise->queue == PRESENT) || (!is_exact && trial->harm != FLIP),
            subject_names[subject]);
    for (size_t number = 0; sight->exists && number < promise->published; number++) {
        bool was_there = promise->messages[number] == PRESENT, has = sight->has[number];
        totals.lost += was_there && !has;
        REQUIRE(trial, !(lost[number] && has), subject_names[subject]);
        if (is_exact && subject != COMPACTED && !strstr(trial->report, "may come again"))
            REQUIRE(trial, has == (was_there && !lost[number]) && (was_there || !lost[number]), subject_names[subject]);
        else if (is_exact && subject != COMPACTED)
            REQUIRE(trial, has || !was_there || lost[number], subject_names[subject]);
    }
}

static void check_salvaged(struct trial *trial, struct sim_disk *disk)
{
    const char *report;
    REQUIRE(trial, !run_check(trial, disk, false, &report), report);
    struct workload heir = {0};
    struct error err;
    node_init_after(&heir.node, &trial->origin->node, disk);
    REQUIRE(trial, node_try_start(&heir.node, &err), err.text);
    heir.promises.exchange = UNSURE;
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        struct sight sight = promises_look(&heir.node, subject);
        expect_losses(trial, subject, &sight);
        struct promise *promise = &heir.promises.subjects[subject];
        *promise = (struct promise){sight.exists ? PRESENT : ABSENT, MESSAGES_MAX - 2, {0}};
        for (size_t number = 0; number < MESSAGES_MAX; number++)
            promise->messages[number] = sight.has[number] ? PRESENT : ABSENT;
        workload_publish_one(&heir, subject, 100);
        workload_publish_one(&heir, subject, 30000);
    }
    node_restart(&heir.node, RESTART_POWER_CUT);
    const char *fault = promises_check_all(&heir.promises, &heir.node);
    REQUIRE(trial, !fault, fault);
    node_free(&heir.node);
}

static void check_files_kept(struct trial *trial, const struct sim_disk *disk)
{
    char kept[2 * sizeof trial->path.text];
    snprintf(kept, sizeof kept, "damaged/%s*",
             is_in_journal(trial) ? trial->path.text : strchr(trial->path.text, '/') + 1);
    REQUIRE(trial, trial->harm == REMOVE || sim_disk_count(disk, kept) > 0, "the file is gone");
}

static void try_salvage(struct trial *trial)
{
    const char *report;
    struct sim_disk *disk = sim_disk_crash(trial->disk, SIM_KILL);
    run_check(trial, disk, true, &report);
    REQUIRE(trial, strcmp(report, trial->report) == 0, report);
    struct sim_disk *left = sim_disk_crash(disk, SIM_POWER_CUT);
    sim_disk_destroy(disk);
    check_files_kept(trial, left);
    check_salvaged(trial, left);
}

/* ---- The sweep ---- */

static void run_trial(struct workload *origin, uint64_t seed)
{
    struct trial trial = {.origin = origin, .seed = seed, .disk = sim_disk_crash(origin->node.disk, SIM_KILL)};
    do_harm(&trial, &origin->random);
    trial.found_damage = run_check(&trial, trial.disk, false, &trial.report);
    REQUIRE(&trial, !trial.found_damage || strstr(trial.report, trial.path.text), NULL);
    try_start(&trial);
    if (trial.found_damage)
        try_salvage(&trial);
    totals.trials++;
    totals.harmless += !trial.found_damage;
    sim_disk_destroy(trial.disk);
}

/* After a crash, the journal may not yet know how far the last segments go. */
static void prepare(struct workload *origin, uint64_t seed, bool crashes)
{
    workload_init(origin, seed);
    node_start(&origin->node);
    workload_run(origin);
    if (crashes) {
        node_pass_time(&origin->node, 100);
        node_crash(&origin->node, SIM_KILL);
    } else {
        node_stop(&origin->node);
    }
}

static void run_sweep(bool crashes)
{
    uint64_t first = campaign_setting("LEVERET_SEED", 1), count = campaign_setting("LEVERET_SEEDS", 1);
    for (uint64_t seed = first; seed < first + count; seed++) {
        struct workload origin;
        prepare(&origin, 2 * seed + crashes, crashes);
        for (unsigned i = 0; i < TRIALS_PER_SEED; i++)
            run_trial(&origin, seed);
        node_free(&origin.node);
    }
    cr_assert(totals.refused > 0 && totals.served > 0 && totals.lost > 0);
    fprintf(stderr,
            "%" PRIu64 " faults: %" PRIu64 " touched nothing in use, %" PRIu64 " needed an operator, and with %" PRIu64
            " it served\n",
            totals.trials, totals.harmless, totals.refused, totals.served);
}

Test(bad_disk, after_a_clean_stop)
{
    run_sweep(false);
}

Test(bad_disk, after_a_kill)
{
    run_sweep(true);
}

/* ---- A salvage that is interrupted ---- */

/* An operator may well try a start first, which must not take the damaged file for litter. */
static void try_early_start(struct trial *trial, struct sim_disk *disk)
{
    struct node node;
    struct error err;
    node_init_after(&node, &trial->origin->node, sim_disk_crash(disk, SIM_KILL));
    if (node_try_start(&node, &err))
        node_pass_time(&node, QUIET_TIME);
    else
        REQUIRE(trial, strstr(err.text, "--check-data"), err.text);
    if (sim_disk_count(node.disk, trial->path.text) == 0)
        check_files_kept(trial, node.disk);
    node_free(&node);
}

static void finish_salvage(struct trial *trial, struct sim_disk *disk)
{
    const char *report;
    try_early_start(trial, disk);
    bool is_left = run_check(trial, disk, false, &report);
    REQUIRE(trial, run_check(trial, disk, true, &report) == is_left && !strstr(report, "journal"), report);
    check_files_kept(trial, disk);
    REQUIRE(trial, sim_disk_count(disk, "damaged/journal.?") == 2, "the old journal is gone");
    check_salvaged(trial, disk);
    totals.salvage_cuts++;
}

static void cut_salvage(void *context, bool is_sync)
{
    struct trial *trial = context;
    /* The most can go wrong when the marker has just been made. */
    bool is_turning = sim_disk_count(trial->disk, "salvaging") && sim_disk_count(trial->disk, "journal.*") == 4;
    for (unsigned i = 0; is_sync && i < (is_turning ? 40 : 10); i++)
        finish_salvage(trial, sim_disk_crash(trial->disk, i ? SIM_POWER_CUT : SIM_KILL));
}

static struct trial harm_a_segment(struct workload *origin)
{
    prepare(origin, 1, false);
    struct trial trial = {.origin = origin, .disk = origin->node.disk};
    trial.path = sim_disk_find(trial.disk, "segments/3-*.seg", 1);
    sim_disk_flip_bit(trial.disk, trial.path.text, trial.position = 100);
    cr_assert(run_check(&trial, trial.disk, false, &trial.report));
    return trial;
}

Test(bad_disk, a_salvage_that_is_interrupted_can_be_run_again)
{
    struct workload origin;
    struct trial trial = harm_a_segment(&origin);
    trial.disk->before_change = cut_salvage;
    trial.disk->context = &trial;
    const char *report;
    run_check(&trial, trial.disk, true, &report);
    cr_assert_gt(totals.salvage_cuts, 0);
    for (unsigned i = 0; i < 16; i++) {
        struct sim_disk *left = sim_disk_crash(trial.disk, SIM_POWER_CUT);
        check_files_kept(&trial, left);
        REQUIRE(&trial, sim_disk_count(left, trial.path.text) == 0, "a start would delete it");
        REQUIRE(&trial, !run_check(&trial, left, false, &report), report);
        sim_disk_destroy(left);
    }
    node_free(&origin.node);
}

/* ---- After a salvage, and on a worse disk ---- */

Test(bad_disk, a_salvaged_journal_that_is_damaged_does_not_pass_for_an_empty_one)
{
    struct workload origin;
    struct trial trial = harm_a_segment(&origin);
    struct error err;
    const char *report;
    run_check(&trial, trial.disk, true, &report);
    sim_disk_flip_bit(trial.disk, "journal.0", JOURNAL_BLOCK + 20);
    cr_assert(!node_try_start(&origin.node, &err) && strstr(err.text, "journal.0 is damaged"));

    cr_assert(run_check(&trial, trial.disk, true, &report));
    cr_assert_eq(sim_disk_count(trial.disk, "damaged/journal.*"), 4, "what is set aside replaces nothing");
    node_free(&origin.node);
}

static struct {
    ssize_t (*read)(struct disk *disk, int file, uint8_t *out, size_t size, uint64_t position);
    int file;
} worn;

static ssize_t read_worn(struct disk *disk, int file, uint8_t *out, size_t size, uint64_t position)
{
    return file == worn.file && position == 0 ? -EIO : worn.read(disk, file, out, size, position);
}

Test(bad_disk, a_journal_with_a_sector_that_cannot_be_read_is_salvaged)
{
    struct workload origin;
    struct trial trial = harm_a_segment(&origin);
    struct disk *disk = &trial.disk->disk;
    worn.file = disk->open(disk, "journal.0", DISK_READ);
    disk->close(disk, worn.file);
    worn.read = disk->read;
    disk->read = read_worn;
    cr_assert(run_check(&trial, trial.disk, true, &trial.report) && strstr(trial.report, "cannot read journal.0"));
    check_salvaged(&trial, sim_disk_crash(trial.disk, SIM_POWER_CUT));
    node_free(&origin.node);
}

Test(bad_disk, of_a_segment_and_its_unfinished_copy_a_salvage_takes_the_segment)
{
    struct workload origin;
    prepare(&origin, 1, false);
    struct sim_disk *sim = origin.node.disk;
    struct sim_path path = sim_disk_find(sim, "segments/3-*.seg", 1);
    struct disk *disk = &sim->disk;
    struct sim_file *whole = sim_disk_file(sim, path.text);
    uint8_t head[FILE_HEADER_SIZE + ENTRY_HEADER_SIZE];
    sim_file_read(whole, head, sizeof head, 0);
    size_t size = FILE_HEADER_SIZE + entry_claimed_size((struct bytes){head + FILE_HEADER_SIZE, ENTRY_HEADER_SIZE});
    uint8_t *first_entry = xmalloc(size);
    sim_file_read(whole, first_entry, size, 0);
    int copy = disk->open(disk, "segments/3-999999.seg", DISK_CREATE);
    disk->write(disk, copy, (struct bytes){first_entry, size}, 0);
    disk->close(disk, copy);
    free(first_entry);
    /* The simulated disk lists names in the order of their last change. */
    disk->rename(disk, path.text, "moved");
    disk->rename(disk, "moved", path.text);
    disk->remove(disk, "journal.0");
    disk->remove(disk, "journal.1");

    struct loop loop;
    struct error err;
    loop_init(&loop);
    struct store *store = check_open(&loop, disk, (struct check_options){0}, &err);
    cr_assert(store && salvage_run(store, &err), "%s", err.text);
    cr_assert_eq(sim_disk_count(sim, path.text), 1);
    cr_assert_eq(sim_disk_count(sim, "damaged/3-999999.seg"), 1);
    store_close(store);
    loop_free(&loop);
    node_free(&origin.node);
}
