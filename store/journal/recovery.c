/* Start-up: rebuilds the logs from the journal and from the ends of their last segments, and clears away files that
 * nothing refers to. It blocks, and reads no full segment. */
#include <errno.h>

#include "store/check/losses.h"
#include "store/disk/file_header.h"
#include "store/internal.h"

/* Includes the entries that were synced to the segment after the journal last recorded its size. */
static bool extend_segment(struct segment *segment, struct segment_reader *reader, struct error *err)
{
    reader->position = segment->size;
    for (struct entry entry; segment_reader_next(reader, &entry, err) && entry.index == segment->last_index + 1;)
        segment_include(segment, &entry);
    return err->code != ERROR_UNAVAILABLE;
}

/* Cuts off what is not whole, and syncs the rest, which after a kill may be only in the page cache. */
static void seal_end(struct store *store, struct segment *segment, uint64_t file_size)
{
    struct disk *disk = store->disk;
    struct segment_path path = segment_path(segment);
    int file = disk->open(disk, path.text, DISK_WRITE);
    disk_require(file, "open", path.text);
    if (file_size > segment->size) {
        /* Without a copy the bytes stay where they are, and the segment takes no more entries. */
        segment->damaged = !disk_quarantine_range(disk, file, path.text, segment->size, file_size - segment->size);
        if (!segment->damaged)
            disk_require(disk->truncate(disk, file, segment->size), "truncate", path.text);
        store->suspect = true;
    }
    disk_require(disk->sync(disk, file), "sync", path.text);
    disk->close(disk, file);
}

static bool recover_last_segment(struct log *log, struct segment segment, struct error *err)
{
    struct disk *disk = log->store->disk;
    struct segment_reader reader;
    bool ok = segment_reader_open(&reader, disk, &segment, err);
    int64_t size = ok ? disk->size(disk, reader.file) : 0;
    if (ok && size < (int64_t)segment.size)
        ok = error_set(err, ERROR_INTERNAL, "%s is damaged at offset %" PRId64 ": it has been cut short",
                       segment_path(&segment).text, size);
    reader.segment.size = (uint64_t)size;
    bool grew = (uint64_t)size > segment.size;
    ok = ok && extend_segment(&segment, &reader, err);
    if (ok && grew) {
        seal_end(log->store, &segment, (uint64_t)size);
        log_put_segment(log, &segment);
        record_segment(log, &segment);
    }
    segment_reader_close(&reader);
    return ok;
}

size_t recovery_find_duplicate(const struct log *log, struct error *err)
{
    struct sorted_map numbers = {0};
    size_t slot = 0;
    for (; slot < log->segments.count; slot++) {
        const struct segment *segment = ring_at(&log->segments, slot);
        sorted_map_put(&numbers, (struct sorted_pair){.key = segment->number});
        if (sorted_map_count(&numbers) == slot) {
            error_set(err, ERROR_INTERNAL, "the journal lists %s twice", segment_path(segment).text);
            break;
        }
    }
    sorted_map_free(&numbers);
    return slot;
}

static void recover_log(struct log *log)
{
    struct segment *last = ring_last(&log->segments);
    struct error fault;
    if (last &&
        (recovery_find_duplicate(log, &fault) < log->segments.count || !recover_last_segment(log, *last, &fault))) {
        last->damaged = true;
        log->damage = error_copy(&fault);
    }
    log->covered_index = log->durable_index = log->last_index;
}

static void note_file(void *context, const char *name)
{
    struct segment_files *files = context;
    struct segment segment;
    if (!segment_parse_name(name, &segment))
        return;
    RING_PUSH(&files->list, struct segment) = segment;
    if (strstr(name, ".seg"))
        ranges_add(&files->present, (struct range){segment.number, segment.number + 1});
}

void segment_files_free(struct segment_files *files)
{
    ring_free(&files->list);
    ranges_free(&files->present);
}

/* A crash may have come between the repair of a segment and its move into quarantine. */
static bool is_named_by_loss(const struct store *store, const struct segment *file)
{
    RING_EACH (loss, store_losses(store), const struct loss)
        if (loss->log_id == file->log_id && strcmp(loss->file, segment_path(file).text) == 0)
            return true;
    return false;
}

/* A segment's number is unique in the store. */
void recovery_keep_orphans(struct store *store, struct segment_files *files)
{
    struct ranges used = RANGES_EMPTY;
    HASH_EACH (log, &store->logs, struct log, by_id)
        RING_EACH (segment, &log->segments, const struct segment)
            ranges_add(&used, (struct range){segment->number, segment->number + 1});
    uint32_t retained = 0;
    for (size_t i = 0; i < files->list.count; i++) {
        struct segment file = RING_AT(&files->list, struct segment, i);
        store->next_segment_number = MAX(store->next_segment_number, file.number + 1);
        file.damaged = store->suspect || is_named_by_loss(store, &file);
        if (ranges_next_absent(&used, file.number) == file.number)
            RING_AT(&files->list, struct segment, retained++) = file;
    }
    files->list.count = retained;
    ranges_free(&used);
}

bool recovery_make_directories(struct disk *disk, struct error *err)
{
    return disk_check(disk->make_directory(disk, SEGMENT_DIRECTORY), "use the data directory", err) &&
           disk_check(disk->make_directory(disk, DISK_DAMAGED_DIRECTORY), "use the data directory", err);
}

static int compare_files(const void *first, const void *second)
{
    const struct segment *a = first, *b = second;
    return a->number != b->number ? compare_u64(a->number, b->number) : compare_u64(a->log_id, b->log_id);
}

bool recovery_list_files(struct disk *disk, struct segment_files *files, struct error *err)
{
    int result = disk->list(disk, SEGMENT_DIRECTORY, note_file, files);
    /* The listing is in no order, and names a segment twice if it has an index. */
    ring_sort(&files->list, compare_files, true);
    return result == -ENOENT || disk_check(result, "use the data directory", err);
}

static void note_missing_segments(struct log *log, const struct ranges *present)
{
    RING_EACH (segment, &log->segments, struct segment) {
        if (ranges_next_absent(present, segment->number) != segment->number)
            continue;
        struct error fault;
        error_format(&fault, ERROR_NOT_FOUND, "%s is missing", segment_path(segment).text);
        log_note_fault(log, segment, &fault);
    }
}

bool recovery_run(struct store *store, struct error *err)
{
    struct disk *disk = store->disk;
    struct segment_files files = SEGMENT_FILES_EMPTY;
    /* Segments without a journal mean that it was lost. A new one would make them all look unused. */
    bool ok = store_may_open(disk, err) && recovery_make_directories(disk, err) &&
              recovery_list_files(disk, &files, err) &&
              journal_open(&store->journal, disk, files.list.count == 0, records_replay, store, err);
    if (ok) {
        store->suspect = store->journal.was_torn;
        HASH_EACH (log, &store->logs, struct log, by_id) {
            recover_log(log);
            note_missing_segments(log, &files.present);
        }
        losses_load(store);
        recovery_keep_orphans(store, &files);
        store_schedule_removals(store, &files.list);
        if (!store->journal.complete)
            checkpoint_begin(store);
    }
    segment_files_free(&files);
    return ok;
}

struct replay {
    struct log *log;
    uint64_t next_index;
    log_visitor *visit;
    void *context;
};

static bool check_next(const struct replay *replay, uint64_t index, struct error *err)
{
    return index == replay->next_index ||
           error_set(err, ERROR_INTERNAL, "log %" PRIu64 " lacks entry %" PRIu64, replay->log->id, replay->next_index);
}

static bool replay_entry(struct replay *replay, const struct entry *entry, struct error *err)
{
    if (!check_next(replay, entry->index, err))
        return false;
    replay->next_index++;
    return replay->visit(replay->context, entry, err);
}

static bool replay_segment(struct replay *replay, struct segment *segment, struct error *err)
{
    struct segment_reader reader;
    /* A search might write the index again, which a check must not. */
    uint64_t position = replay->log->store->check ? FILE_HEADER_SIZE : 0;
    bool ok = segment_reader_open(&reader, replay->log->store->disk, segment, err) &&
              segment_reader_seek(&reader, (struct entry_target){TARGET_INDEX, replay->next_index}, position, err);
    for (struct entry entry; ok && segment_reader_next(&reader, &entry, err);)
        ok = replay_entry(replay, &entry, err);
    segment_reader_close(&reader);
    segment->damaged = !ok || err->code != 0;
    return !segment->damaged;
}

bool log_replay(struct log *log, log_visitor *visit, void *context, struct error *err)
{
    if (log->damage) {
        *err = *log->damage;
        return false;
    }
    struct replay replay = {log, log->snapshot_index + 1, visit, context};
    RING_EACH (segment, &log->segments, struct segment)
        if (segment->last_index >= replay.next_index && !replay_segment(&replay, segment, err))
            return false;
    for (size_t i = log_tail_after(log, replay.next_index - 1); i < log->tail.count; i++)
        if (!replay_entry(&replay, ring_at(&log->tail, i), err))
            return false;
    return check_next(&replay, log->last_index + 1, err);
}
