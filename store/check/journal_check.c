/* Reads a journal that may be damaged anywhere: it lists the batches whose headers are whole, and replays those that
 * count in the order of their sequence numbers, skipping the gaps. */
#include <errno.h>

#include "core/base/ring.h"
#include "store/disk/file_header.h"
#include "store/journal/journal_batch.h"

struct listed_batch {
    uint64_t position;
    struct batch_header header;
};

struct journal_scan {
    struct journal *journal;
    struct journal_check *check;
    struct ring batches; /* Holds struct listed_batch. */
    uint64_t last_generation, last_sequence;
    struct buffer records;
};

PRINTF_LIKE(3) static void note(struct journal_scan *scan, bool loses_batches, const char *format, ...)
{
    char text[512];
    FORMAT_ARGUMENTS(text, format);
    scan->check->note(scan->check->context, text);
    scan->check->is_broken |= loses_batches;
}

static uint64_t id_in_first_batch(struct disk *disk, int file)
{
    uint8_t bytes[JOURNAL_BATCH_HEADER_SIZE] = {0};
    struct batch_header header;
    disk->read(disk, file, bytes, sizeof bytes, JOURNAL_BLOCK);
    return batch_header_decode(&header, bytes) ? header.store_id : 0;
}

static bool open_file(struct journal_scan *scan, unsigned which, struct error *err)
{
    struct journal *journal = scan->journal;
    struct disk *disk = journal->disk;
    const char *path = journal_path(which);
    struct error damage;
    int file = journal->files[which] = disk->open(disk, path, DISK_READ);
    int64_t size = file < 0 ? file : disk->size(disk, file);
    if (size == -ENOENT) {
        return true;
    }
    if (size < 0)
        return error_set(err, ERROR_INTERNAL, "cannot open %s: %s", path, strerror((int)-size));
    journal->sizes[which] = (uint64_t)size / JOURNAL_BLOCK * JOURNAL_BLOCK;
    struct file_header header;
    if (!file_header_read(disk, file, path, JOURNAL_MAGIC, &header, &damage)) {
        if (damage.code == ERROR_UNAVAILABLE && scan->check->fails_at_read_error)
            return error_set(err, damage.code, "%s", damage.text);
        note(scan, false, "%s", damage.text);
        header.version = 0;
        header.owner = id_in_first_batch(disk, file);
    }
    journal->versions[which] = header.version;
    if (journal->store_id == 0) {
        journal->store_id = header.owner;
    } else if (header.owner && header.owner != journal->store_id) {
        note(scan, true, "%s comes from another data directory", path);
        scan->check->end_is_unknown = true;
    }
    return true;
}

static void list_batches(struct journal_scan *scan, unsigned which)
{
    for (uint64_t position = JOURNAL_BLOCK; position <= scan->journal->sizes[which]; position += JOURNAL_BLOCK) {
        struct batch_header header;
        if (!journal_read_header(scan->journal, which, position, &header))
            continue;
        RING_PUSH(&scan->batches, struct listed_batch) = (struct listed_batch){position, header};
        scan->last_generation = MAX(scan->last_generation, header.generation);
        scan->last_sequence = MAX(scan->last_sequence, header.sequence);
    }
}

/* Batches from before the last two generations are obsolete, and only wait to be overwritten. */
static const struct listed_batch *first_from(const struct journal_scan *scan, uint64_t sequence)
{
    const struct listed_batch *first = NULL;
    RING_EACH (batch, &scan->batches, const struct listed_batch)
        if (batch->header.generation + 1 >= scan->last_generation && batch->header.sequence >= sequence &&
            (!first || batch->header.sequence < first->header.sequence))
            first = batch;
    return first;
}

/* Moves past what could not be read. Returns false if no batch follows it. */
static bool skip_damage(struct journal_scan *scan)
{
    struct journal *journal = scan->journal;
    const struct listed_batch *broken = first_from(scan, journal->sequence),
                              *next = first_from(scan, journal->sequence + 1);
    if (!next)
        return false;
    if (broken != next) {
        journal->generation = broken->header.generation;
        journal->position = broken->position;
    } else if (next->header.generation != journal->generation && next->position > JOURNAL_BLOCK) {
        journal->generation = next->header.generation;
        journal->position = JOURNAL_BLOCK;
    }
    note(scan, true,
         "%s is damaged at offset %" PRIu64 ": %" PRIu64 " batch(es) of writes, to any queue, are not whole",
         journal_path(journal->generation), journal->position, next->header.sequence - journal->sequence);
    /* Without its header, a batch is taken to reach as far as the next. */
    struct batch_header header = {.generation = journal->generation};
    if (broken != next)
        header = broken->header;
    else if (next->header.generation == journal->generation && next->position > journal->position)
        header.size = (uint32_t)MIN(next->position - journal->position - JOURNAL_BATCH_HEADER_SIZE, INT32_MAX);
    journal_read_records(journal, journal->position, &header, &scan->records);
    scan->check->rescue(scan->check->context, buffer_bytes(&scan->records));
    journal->generation = next->header.generation;
    journal->sequence = next->header.sequence;
    journal->position = next->position;
    return true;
}

/* Looks at a place where the next batch could have been written. */
static void check_end(struct journal_scan *scan, uint64_t generation, uint64_t position)
{
    const struct journal *journal = scan->journal;
    struct batch_header header;
    bool is_torn = journal_is_torn_at(journal, generation, position);
    uint64_t size = journal->sizes[generation & 1], end = position;
    if (is_torn && journal_read_header(journal, generation, position, &header))
        end += batch_extent(header.size);
    bool is_idle = generation > journal->generation && journal->complete && !*scan->check->may_have_rotated;
    bool may_have_gone_on = end >= size && !is_idle;
    scan->check->end_is_unknown |= may_have_gone_on;
    if (journal->files[generation & 1] < 0) {
        note(scan, may_have_gone_on, "%s is missing; %s", journal_path(generation),
             is_idle ? "it was not in use" : "what it held cannot be told");
    } else if (may_have_gone_on) {
        note(scan, true, "%s has been cut short; what followed offset %" PRIu64 " cannot be told",
             journal_path(generation), MIN(position, size));
    } else if (size < JOURNAL_FIRST_SIZE) {
        note(scan, false, "%s has been cut short, in a part that was not in use", journal_path(generation));
    } else if (is_torn) {
        note(scan, false,
             "%s is damaged at offset %" PRIu64 ", in its last batch, which is lost; after a crash that is a "
             "write that was never confirmed",
             journal_path(generation), position);
    }
}

static bool replay(struct journal_scan *scan, struct error *err)
{
    struct journal *journal = scan->journal;
    journal_find_start(journal, &scan->records);
    do {
        while (journal_read_next(journal, &scan->records))
            if (!scan->check->visit(scan->check->context, buffer_bytes(&scan->records), err))
                return false;
    } while (skip_damage(scan));
    check_end(scan, journal->generation, journal->position);
    check_end(scan, journal->generation + 1, JOURNAL_BLOCK);
    journal->generation = scan->last_generation;
    journal->sequence = scan->last_sequence + 1;
    return true;
}

bool journal_check(struct journal *journal, struct disk *disk, struct journal_check *check, struct error *err)
{
    *journal = (struct journal){
        .disk = disk, .files = {-1, -1}, .direct_files = {-1, -1}, .is_checked = !check->fails_at_read_error};
    struct journal_scan scan = {.journal = journal, .check = check, .batches = RING_OF(struct listed_batch)};
    if (!open_file(&scan, 0, err) || !open_file(&scan, 1, err))
        return false;
    list_batches(&scan, 0);
    list_batches(&scan, 1);
    bool ok = replay(&scan, err);
    ring_free(&scan.batches);
    buffer_free(&scan.records);
    return ok;
}
