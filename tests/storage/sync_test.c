/* The syncs that the workload of power_cut_test.c does not reach: those of a follower that is rebuilt and of a node
 * that joins a cluster, and the system calls behind them all. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "server/joining.h"
#include "storage/promises.h"
#include "store/check/check.h"
#include "store/disk/system_disk.h"
#include "store/log/log_repair.h"

enum { CUTS_PER_STEP = 16 };

static struct node node;
static void (*check_wreck)(struct sim_disk *wreck);

static void cut_power(void *context, bool is_sync)
{
    for (unsigned i = 0; i < CUTS_PER_STEP; i++) {
        struct sim_disk *wreck = sim_disk_crash(node.disk, SIM_POWER_CUT);
        check_wreck(wreck);
        sim_disk_destroy(wreck);
    }
}

/* ---- A follower that is rebuilt ---- */

enum { LOG_ID = 7, ENTRY_COUNT = 6 };

static bool is_installed;

static bool count_entry(void *count, const struct entry *entry, struct error *err)
{
    *(unsigned *)count += entry->count;
    return true;
}

static void check_staging(struct sim_disk *wreck)
{
    struct loop loop;
    struct error err;
    loop_init(&loop);
    struct store *store = check_open(&loop, &wreck->disk, (struct check_options){0}, &err);
    cr_assert(store, "%s", err.text);
    unsigned count = 0;
    struct log *log = log_open(store, LOG_ID, true, KIB);
    cr_assert(log_visit_entries(log, count_entry, &count, &err) && !log_needs_repair(log));
    cr_assert(count == ENTRY_COUNT || (count == 0 && !is_installed), "it has %u entries", count);
    store_close(store);
    loop_free(&loop);
}

static void ignore(struct task *task)
{
}

Test(sync, a_rebuilt_follower_has_all_that_it_was_sent_or_none)
{
    node_init(&node, 1);
    node_start(&node);
    struct task wake = {.run = ignore};
    struct log *log = log_open(node.store, LOG_ID, true, KIB);
    struct log_staging *staging = log_staging_begin(log, (struct log_cut){0}, &wake);
    check_wreck = check_staging;
    node.disk->before_change = cut_power;
    for (uint64_t i = 0; i < ENTRY_COUNT; i++) {
        struct buffer draft = {0};
        struct entry entry = {.kind = ENTRY_MESSAGES, .index = i + 1, .offset = i, .count = 1};
        entry_begin(&draft, 0);
        memset(buffer_extend(&draft, 600), 'x', 600);
        entry_finish(&entry, &draft);
        log_staging_add(staging, &entry);
        block_release(entry.block);
    }
    node_settle(&node);
    log_install(staging, ENTRY_COUNT, BYTES("snapshot"));
    node_settle(&node);
    is_installed = log_hard_state_is_durable(log);
    cr_assert(is_installed);
    cut_power(NULL, false);
    node_free(&node);
}

/* ---- Joining a cluster ---- */

#define PEER "peer:25672"

static enum { NOT_ASKED, ASKED, PREPARED } join_stage;

static void check_join(struct sim_disk *wreck)
{
    char address[MESH_TEXT_MAX + 1];
    struct error err;
    cr_assert(join_stage < PREPARED || sim_disk_count(wreck, "join-wanted") == 0,
              "a new journal would replace the old");
    cr_assert(joining_prepare(&wreck->disk, address, &err), "%s", err.text);
    bool joins = address[0] || join_stage > NOT_ASKED;
    cr_assert_str_eq(address, joins ? PEER : "");
    cr_assert_eq(sim_disk_count(wreck, "before-join/journal.?"), joins ? 2 : 0);
    cr_assert_eq(sim_disk_count(wreck, "journal.?"), joins ? 0 : 2);
}

Test(sync, a_node_that_joins_has_set_all_its_data_aside_or_none)
{
    char address[MESH_TEXT_MAX + 1];
    struct error err;
    node_init(&node, 1);
    node_start(&node);
    node_stop(&node);
    check_wreck = check_join;
    node.disk->before_change = cut_power;
    cr_assert(joining_request(&node.disk->disk, PEER, &err));
    join_stage = ASKED;
    cr_assert(joining_prepare(&node.disk->disk, address, &err));
    join_stage = PREPARED;
    cut_power(NULL, false);
    node_free(&node);
}

/* ---- The system ---- */

static ino_t last_synced;

static int note_sync(int file)
{
    struct stat status;
    cr_assert_eq(fstat(file, &status), 0);
    last_synced = status.st_ino;
    return 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker sends the calls to these names. */
int __wrap_fdatasync(int file)
{
    return note_sync(file);
}

int __wrap_fsync(int file)
{
    return note_sync(file);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static bool was_synced(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_ino == last_synced;
}

Test(sync, the_real_disk_asks_the_system)
{
    char parent[] = "/tmp/leveret-sync-XXXXXX";
    cr_assert(mkdtemp(parent) && chdir(parent) == 0);
    struct system_disk system;
    struct disk *disk = &system.disk;
    struct error err;
    cr_assert(system_disk_open(&system, "data", &err), "%s", err.text);
    cr_expect(was_synced("."), "a new data directory must outlast a power cut");
    int file = disk->open(disk, "file", DISK_CREATE);
    cr_expect(disk->sync(disk, file) == 0 && was_synced("data/file"));
    cr_expect(disk->sync_directory(disk, ".") == 0 && was_synced("data"));
    disk->close(disk, file);
    system_disk_close(&system);
    cr_assert(remove("data/file") == 0 && remove("data") == 0 && remove(parent) == 0);
}
