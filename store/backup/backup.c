#include "store/backup/backup.h"

#include "core/base/scanner.h"
#include "store/disk/file_header.h"
#include "store/internal.h"
#include "store/journal/journal_batch.h"

enum { STEP_SIZE = 1024 * 1024, INVENTORY_ITEM_SIZE = 28, JOURNAL_OVERRUN = 4 };

/* A segment that the receiver has. */
struct held_segment {
    uint64_t number, log_id, size;
    uint32_t crc;
};

enum backup_phase { PHASE_AWAITING_BATCH, PHASE_AWAITING_SYNC, PHASE_JOURNAL, PHASE_SEGMENTS };

struct backup {
    struct store *store;
    struct task *wake; /* NULL once its caller has gone. */
    enum backup_phase phase;
    struct ring inventory, segments; /* Both are in order of number. The first segment is being sent. */
    struct ring postponed;           /* Segments whose removal waits for the backup. */
    struct error failure;
    bool is_reading;
    /* These belong to the disk thread while `is_reading` is set. */
    struct disk_job job;
    struct journal journal;
    struct segment segment;
    struct held_segment held;
    uint64_t position; /* Zero before a file is begun. */
    bool has_ended_file;
    struct buffer frames;
    struct error fault;
};

/* ---- On the disk thread ---- */

static size_t begin_frame(struct buffer *out, enum backup_frame_kind kind)
{
    buffer_add_u8(out, (uint8_t)kind);
    return buffer_begin_long(out);
}

static void add_file(struct buffer *out, const char *path, uint64_t kept, uint64_t size)
{
    size_t frame = begin_frame(out, BACKUP_FILE);
    buffer_add_u64(out, kept);
    buffer_add_u64(out, size);
    buffer_add(out, bytes_of(path));
    buffer_end_long(out, frame);
}

/* Returns the bytes, or none if they cannot all be read. */
static struct bytes add_data(struct buffer *out, struct disk *disk, int file, uint64_t position, size_t size)
{
    size_t frame = begin_frame(out, BACKUP_DATA);
    uint8_t *data = buffer_extend(out, size);
    buffer_end_long(out, frame);
    return (struct bytes){data, disk->read(disk, file, data, size, position) == (ssize_t)size ? size : 0};
}

static bool add_batch(struct backup *backup, struct disk *disk, int file)
{
    struct batch_header header;
    if (!journal_read_header(&backup->journal, backup->journal.generation, backup->position, &header))
        return false;
    struct bytes batch = add_data(&backup->frames, disk, file, backup->position, batch_extent(header.size));
    backup->position += batch.size;
    return batch.size &&
           bytes_crc32(0, (struct bytes){batch.data + JOURNAL_BATCH_HEADER_SIZE, header.size}) == header.crc;
}

static void read_journal(struct disk_job *job, struct disk *disk)
{
    struct backup *backup = CONTAINER_OF(job, struct backup, job);
    const struct journal *journal = &backup->journal;
    const char *path = journal_path(journal->generation);
    int file = journal->files[journal->generation & 1];
    bool ok = true;
    if (backup->position == 0) {
        add_file(&backup->frames, path, 0, journal->position + JOURNAL_FIRST_SIZE);
        ok = file_header_read(disk, file, path, JOURNAL_MAGIC, &(struct file_header){0}, &backup->fault) &&
             add_data(&backup->frames, disk, file, 0, JOURNAL_BLOCK).size;
        backup->position = JOURNAL_BLOCK;
    }
    while (ok && backup->position < journal->position && backup->frames.size < STEP_SIZE)
        ok = add_batch(backup, disk, file);
    backup->has_ended_file = backup->position >= journal->position;
    if (ok && backup->has_ended_file) {
        add_file(&backup->frames, journal_path(journal->generation + 1), 0, JOURNAL_FIRST_SIZE);
        ok = add_data(&backup->frames, disk, file, 0, FILE_HEADER_SIZE).size;
    }
    if (!ok)
        error_format(&backup->fault, ERROR_INTERNAL, "%s is damaged", path);
}

/* A number may have been used again since the receiver got its file, so the contents are compared. */
static uint64_t count_kept(const struct backup *backup, struct disk *disk, int file)
{
    const struct held_segment *held = &backup->held;
    uint8_t sample[BACKUP_SAMPLE_SIZE];
    size_t size = MIN(held->size, sizeof sample);
    bool is_prefix = held->size >= FILE_HEADER_SIZE && held->size <= backup->segment.size &&
                     disk->read(disk, file, sample, size, held->size - size) == (ssize_t)size &&
                     bytes_crc32(0, (struct bytes){sample, size}) == held->crc;
    return is_prefix ? held->size : 0;
}

static void begin_segment(struct backup *backup, struct disk *disk, int file)
{
    uint64_t kept = count_kept(backup, disk, file);
    add_file(&backup->frames, segment_path(&backup->segment).text, kept, backup->segment.size);
    backup->position = MAX(kept, FILE_HEADER_SIZE);
    if (kept == 0 && add_data(&backup->frames, disk, file, 0, FILE_HEADER_SIZE).size == 0)
        error_format(&backup->fault, ERROR_UNAVAILABLE, "cannot read %s", segment_path(&backup->segment).text);
}

static void read_segment(struct disk_job *job, struct disk *disk)
{
    struct backup *backup = CONTAINER_OF(job, struct backup, job);
    struct segment_reader reader;
    if (segment_reader_open(&reader, disk, &backup->segment, &backup->fault) && backup->position == 0)
        begin_segment(backup, disk, reader.file);
    if (backup->fault.code == 0) {
        /* The copy must have the recorded size, so it includes any entries that were cut off. */
        reader.segment.sealed = false;
        reader.position = backup->position;
        size_t frame = begin_frame(&backup->frames, BACKUP_DATA);
        for (struct entry entry; (reader.run.size || backup->frames.size < STEP_SIZE) &&
                                 segment_reader_next(&reader, &entry, &backup->fault);)
            buffer_add(&backup->frames, entry_bytes(&entry));
        buffer_end_long(&backup->frames, frame);
        backup->position = reader.position;
        backup->has_ended_file = reader.position >= backup->segment.size;
    }
    segment_reader_close(&reader);
}

/* ---- What the store keeps for it ---- */

static bool needs(const struct backup *backup, const struct segment *segment)
{
    size_t slot = ring_search(&backup->segments, offsetof(struct segment, number), segment->number);
    return backup->wake && !backup->failure.code && slot < backup->segments.count &&
           RING_AT(&backup->segments, struct segment, slot).number == segment->number;
}

void backup_hold_segments(struct store *store, struct ring *segments)
{
    for (size_t i = segments->count; store->backup && i-- > 0;) {
        if (needs(store->backup, ring_at(segments, i))) {
            RING_PUSH(&store->backup->postponed, struct segment) = RING_AT(segments, struct segment, i);
            ring_remove(segments, i, 1);
        }
    }
}

static void remove_postponed(struct backup *backup)
{
    struct ring segments = backup->postponed;
    backup->postponed = RING_OF(struct segment);
    store_remove_segments(backup->store, &segments);
    ring_free(&segments);
}

static void fail(struct backup *backup, const char *cause)
{
    if (backup->failure.code || !backup->wake)
        return;
    error_format(&backup->failure, ERROR_UNAVAILABLE, "the backup has been given up, because %s", cause);
    remove_postponed(backup);
    loop_defer(backup->store->loop, backup->wake);
}

bool backup_holds_journal(struct store *store)
{
    struct backup *backup = store->backup;
    if (!backup || backup->phase != PHASE_JOURNAL || store->journal.generation == backup->journal.generation)
        return false;
    if (store->journal.position > JOURNAL_OVERRUN * MAX(store->limits.journal_size, store->checkpoint_size))
        fail(backup, "it is received too slowly");
    return backup->wake && !backup->failure.code;
}

static int compare_segments(const void *first, const void *second)
{
    return compare_u64(((const struct segment *)first)->number, ((const struct segment *)second)->number);
}

/* The batch takes all records so far, so once it is durable the journal describes just the segments that are known now.
 */
void backup_note_submitted(struct store *store)
{
    struct backup *backup = store->backup;
    if (!backup || backup->phase != PHASE_AWAITING_BATCH || store->wants_checkpoint || store->in_checkpoint)
        return;
    HASH_EACH (log, &store->logs, struct log, by_id)
        for (size_t i = 0; log->persistent && i < log->segments.count; i++)
            RING_PUSH(&backup->segments, struct segment) = RING_AT(&log->segments, struct segment, i);
    ring_sort(&backup->segments, compare_segments, false);
    backup->phase = PHASE_AWAITING_SYNC;
}

void backup_note_written(struct store *store)
{
    struct backup *backup = store->backup;
    if (backup && store_is_full(store))
        fail(backup, "the disk is full");
    store->records_urgent |= backup && backup->phase == PHASE_AWAITING_BATCH;
    if (!backup || backup->phase != PHASE_AWAITING_SYNC)
        return;
    backup->journal = store->journal;
    backup->journal.is_checked = true;
    backup->phase = PHASE_JOURNAL;
    loop_defer(store->loop, backup->wake);
}

/* ---- Reading ---- */

static void destroy(struct backup *backup)
{
    backup->store->backup = NULL;
    remove_postponed(backup);
    ring_free(&backup->inventory);
    ring_free(&backup->segments);
    buffer_free(&backup->frames);
    free(backup);
}

static void report_fault(struct backup *backup)
{
    struct log *log = backup->phase == PHASE_SEGMENTS ? log_find(backup->store, backup->segment.log_id) : NULL;
    size_t slot;
    struct segment *segment = log ? log_find_segment(log, backup->segment.number, &slot) : NULL;
    if (segment)
        log_note_fault(log, segment, &backup->fault);
    fail(backup, backup->fault.text);
}

static void step_was_read(struct disk_job *job)
{
    struct backup *backup = CONTAINER_OF(job, struct backup, job);
    store_job_ended(backup->store, DISK_CLEANUP);
    backup->is_reading = false;
    if (!backup->wake) {
        destroy(backup);
        return;
    }
    loop_defer(backup->store->loop, backup->wake);
    if (backup->fault.code)
        report_fault(backup);
    if (backup->fault.code || !backup->has_ended_file)
        return;
    backup->position = 0;
    if (backup->phase == PHASE_SEGMENTS)
        ring_pop(&backup->segments);
    backup->phase = PHASE_SEGMENTS;
    remove_postponed(backup);
}

static void start_read(struct backup *backup)
{
    if (backup->phase == PHASE_SEGMENTS) {
        backup->segment = RING_AT(&backup->segments, struct segment, 0);
        size_t slot = ring_search(&backup->inventory, offsetof(struct held_segment, number), backup->segment.number);
        const struct held_segment *held = slot < backup->inventory.count ? ring_at(&backup->inventory, slot) : NULL;
        bool is_held = held && held->number == backup->segment.number && held->log_id == backup->segment.log_id;
        backup->held = is_held ? *held : (struct held_segment){0};
    }
    backup->is_reading = true;
    backup->job =
        (struct disk_job){.work = backup->phase == PHASE_JOURNAL ? read_journal : read_segment, .done = step_was_read};
    store_submit(backup->store, DISK_CLEANUP, &backup->job);
}

enum backup_status backup_read(struct backup *backup, struct buffer *out, struct error *err)
{
    if (backup->failure.code) {
        *err = backup->failure;
        return BACKUP_FAILED;
    }
    if (backup->is_reading || backup->phase < PHASE_JOURNAL)
        return BACKUP_WAITS;
    if (backup->frames.size) {
        buffer_add(out, buffer_bytes(&backup->frames));
        backup->frames.size = 0;
        return BACKUP_GOES_ON;
    }
    if (backup->phase == PHASE_SEGMENTS && backup->segments.count == 0)
        return BACKUP_IS_WHOLE;
    start_read(backup);
    return BACKUP_WAITS;
}

static int compare_held(const void *first, const void *second)
{
    return compare_u64(((const struct held_segment *)first)->number, ((const struct held_segment *)second)->number);
}

/* A checkpoint comes first, so that the journal is short. */
struct backup *backup_begin(struct store *store, struct bytes inventory, struct task *wake, struct error *err)
{
    if (inventory.size % INVENTORY_ITEM_SIZE)
        error_format(err, ERROR_SYNTAX, "the body is not an inventory of segments; use leveretctl backup");
    else if (store->backup || store_is_full(store))
        error_format(err, ERROR_UNAVAILABLE, "%s", store->backup ? "another backup is running" : "the disk is full");
    if (inventory.size % INVENTORY_ITEM_SIZE || store->backup || store_is_full(store))
        return NULL;
    struct backup *backup = store->backup = xmalloc(sizeof *backup);
    *backup = (struct backup){.store = store,
                              .wake = wake,
                              .inventory = RING_OF(struct held_segment),
                              .segments = RING_OF(struct segment),
                              .postponed = RING_OF(struct segment)};
    for (struct scanner in = scanner_of(inventory); in.rest.size;) {
        struct held_segment *held = ring_push(&backup->inventory);
        held->log_id = scan_u64(&in);
        held->number = scan_u64(&in);
        held->size = scan_u64(&in);
        held->crc = scan_u32(&in);
    }
    ring_sort(&backup->inventory, compare_held, false);
    store->wants_checkpoint = store->records_urgent = true;
    store_schedule(store);
    return backup;
}

void backup_end(struct backup *backup)
{
    if (backup)
        backup->wake = NULL;
    if (backup && !backup->is_reading)
        destroy(backup);
}
