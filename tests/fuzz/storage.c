/* A start on a damaged data directory, and then a read of all that it holds. A step overwrites part of a file:
 *
 *   kind: an enum damage      payload: u8 which file | u32 position | bytes
 *
 * Hardly any damage gets past a checksum, so a script whose first kind is odd runs on a store that has none. */
#include "fuzz/conversation.h"
#include "fuzz/fatal_trap.h"

enum damage { OVERWRITE, TRUNCATE = 14, DAMAGE_COUNT = 16 };
enum { PIECE_SIZE = 512, POSITION_MAX = 2 * 1024 * 1024 };

#define SEGMENTS "segments/*"
#define JOURNALS "journal*"

bool fuzz_skips_checksums;

uint32_t __real_bytes_crc32(uint32_t crc, struct bytes bytes);

uint32_t __wrap_bytes_crc32(uint32_t crc, struct bytes bytes)
{
    return fuzz_skips_checksums ? 0 : __real_bytes_crc32(crc, bytes);
}

/* It has segments, snapshots, and entries that are only in the journal. */
static struct sim_disk *make_disk(void)
{
    struct node node;
    struct conversation conversation;
    struct buffer traffic = {0};
    amqp_add_traffic(&traffic);
    node_init(&node, 1);
    node.limits.tail_budget = node.limits.busy_size = KIB;
    node_start(&node);
    conversation_open(&conversation, &node);
    populate(&conversation);
    script_add(&traffic, STEP_KIND(ACT_HANG_UP, AMQP_ONE), BYTES(""));
    conversation_play(&conversation, buffer_bytes(&traffic));
    while (node_checkpoints(&node) == 0)
        conversation_play(&conversation, buffer_bytes(&traffic));
    conversation_play(&conversation, buffer_bytes(&traffic));
    struct sim_disk *disk = sim_disk_crash(node.disk, SIM_KILL);
    conversation_close(&conversation);
    node_free(&node);
    buffer_free(&traffic);
    return disk;
}

static struct sim_disk *model_disk(void)
{
    static struct sim_disk *models[2];
    if (!models[fuzz_skips_checksums])
        models[fuzz_skips_checksums] = make_disk();
    models[fuzz_skips_checksums]->random.state = 1;
    return models[fuzz_skips_checksums];
}

static void damage(struct sim_disk *disk, const char *pattern, struct step step)
{
    struct scanner in = scanner_of(step.payload);
    struct sim_path path = sim_disk_find(disk, pattern, scan_u8(&in) % sim_disk_count(disk, pattern));
    struct sim_file *file = sim_disk_file(disk, path.text);
    uint64_t position = scan_u32(&in) % POSITION_MAX;
    if (step.kind % DAMAGE_COUNT >= TRUNCATE)
        sim_file_truncate(file, position);
    else if (in.rest.size)
        sim_file_write(file, in.rest, position);
    sim_file_sync(file);
}

static void start_and_read(void *context)
{
    static struct buffer reading;
    if (reading.size == 0) {
        script_add(&reading, STEP_KIND(ACT_HTTP, 0), BYTES("POST /api/queues/%2F/s/peek\n{\"count\":99,\"offset\":0}"));
        amqp_add_traffic(&reading);
        stream_add_traffic(&reading);
        script_add(&reading, STEP_KIND(ACT_WAIT, 0), pack("2", QUIET_TIME));
    }
    struct node *node = context;
    struct conversation conversation;
    struct error err;
    if (!node_try_open(node, &err)) {
        cr_assert(err.text[0], "a refusal to start has no reason");
    } else {
        conversation_open(&conversation, node);
        conversation.trusts_node = !fuzz_skips_checksums;
        conversation_play(&conversation, buffer_bytes(&reading));
        conversation_close(&conversation);
        node_stop(node);
    }
}

static void run(const char *pattern, struct bytes script)
{
    fuzz_skips_checksums = script.size && script.data[0] % 2;
    struct sim_disk *disk = sim_disk_crash(model_disk(), SIM_KILL);
    struct step step;
    for (struct scanner in = scanner_of(script); script_next(&in, &step);)
        damage(disk, pattern, step);
    struct node node;
    node_init(&node, 2);
    sim_disk_destroy(node.disk);
    node.disk = disk;
    if (!fuzz_skips_checksums)
        start_and_read(&node);
    else if (fatal_trap_run(start_and_read, &node))
        fatal_trap_abandon(&node);
    node_free(&node);
}

/* Each piece of each file as it is, for the mutator to change. */
static void seed_file(const struct sim_file *file, size_t rank)
{
    uint8_t piece[PIECE_SIZE];
    for (uint64_t position = 0; position < file->live.size; position += PIECE_SIZE) {
        size_t size = sim_file_read(file, piece, sizeof piece, position);
        while (size && piece[size - 1] == 0)
            size--;
        if (size == 0)
            continue;
        struct buffer script = {0};
        script_add(&script, fuzz_skips_checksums, pack("14r", (int)rank, (int)position, (struct bytes){piece, size}));
        fuzz_seed(&script);
    }
}

static void add_seeds(const char *pattern)
{
    for (int unchecked = 0; unchecked < 2; unchecked++) {
        fuzz_skips_checksums = unchecked;
        const struct sim_disk *disk = model_disk();
        for (size_t rank = 0; rank < sim_disk_count(disk, pattern); rank++)
            seed_file(sim_disk_file(disk, sim_disk_find(disk, pattern, rank).text), rank);
    }
}

static void run_segment(struct bytes script)
{
    run(SEGMENTS, script);
}

static void seed_segment(void)
{
    add_seeds(SEGMENTS);
}

static void run_journal(struct bytes script)
{
    run(JOURNALS, script);
}

static void seed_journal(void)
{
    add_seeds(JOURNALS);
}

const struct fuzz_target fuzz_segment = {"segment", run_segment, seed_segment, true};
const struct fuzz_target fuzz_journal = {"journal", run_journal, seed_journal, true};
