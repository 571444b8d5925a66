/* Repairs a checked store so that it can start, without deleting anything. First it only adds files: copies of
 * segments, and the draft of a journal. Then, under a marker that keeps a broker from starting, it swaps the journals
 * and quarantines what the new one does not refer to, which a start would delete. */
#include "store/internal.h"
#include "store/segment/segment_scan.h"

#define MARKER "salvaging"

void salvage_decide(struct log *log, enum salvage_action action)
{
    if (log->check)
        log->check->action = action;
}

static bool copy_entry(void *writer, const struct entry *entry, struct error *err)
{
    segment_writer_add(writer, entry);
    return true;
}

/* Replaces the segment by a copy of its intact entries. */
static bool copy_segment(struct store *store, struct segment *segment, struct error *err)
{
    struct segment_writer writer;
    segment_writer_open(&writer, store->disk,
                        &(struct segment){.log_id = segment->log_id, .number = store->next_segment_number++});
    bool ok =
        segment_scan(store->disk, segment,
                     &(struct segment_scan){copy_entry, NULL, &writer, store->check->options.fails_at_read_error}, err);
    if (!segment_writer_finish(&writer))
        ok = error_set(err, ERROR_UNAVAILABLE, "the disk has no room for a copy of %s", segment_path(segment).text);
    segment_writer_close(&writer, !ok || writer.segment.first_index == 0, false);
    *segment = writer.segment;
    return ok;
}

static bool repair_log(struct log *log, struct error *err)
{
    for (size_t i = log->segments.count; i-- > 0;) {
        struct segment *segment = ring_at(&log->segments, i);
        if (segment->damaged && !copy_segment(log->store, segment, err))
            return false;
        if (segment->first_index == 0)
            ring_remove(&log->segments, i, 1);
    }
    if (log->check->repaired_index) {
        log->snapshot_index = log->check->repaired_index;
        snapshot_cache_put_copy(log, buffer_bytes(&log->check->snapshot));
    }
    return true;
}

static bool checkpoint_logs(struct store *store, struct error *err)
{
    store->records.size = JOURNAL_BATCH_HEADER_SIZE;
    HASH_EACH (log, &store->logs, struct log, by_id) {
        if (!log->check || log->check->action == SALVAGE_QUARANTINE) {
            ring_free(&log->segments);
            continue;
        }
        if (log->check->action == SALVAGE_KEEP && !repair_log(log, err))
            return false;
        checkpoint_log(log);
    }
    disk_sync_names(store->disk, SEGMENT_DIRECTORY);
    return true;
}

/* What a killed broker wrote may be only in the page cache, and the new journal is about to vouch for it. */
static void sync_segments(const struct log *log)
{
    struct disk *disk = log->store->disk;
    RING_EACH (segment, &log->segments, const struct segment) {
        struct segment_path path = segment_path(segment);
        int file = disk->open(disk, path.text, DISK_READ);
        if (file < 0)
            continue;
        disk_require(disk->sync(disk, file), "sync", path.text);
        disk->close(disk, file);
    }
}

static bool quarantine(struct disk *disk, const struct segment *segment, struct error *err)
{
    return segment_remove(disk, segment) ||
           error_set(err, ERROR_INTERNAL, "cannot set %s aside", segment_path(segment).text);
}

static bool quarantine_orphans(struct store *store, struct error *err)
{
    struct segment_files files = SEGMENT_FILES_EMPTY;
    bool ok = recovery_list_files(store->disk, &files, err);
    store->suspect = true;
    recovery_keep_orphans(store, &files);
    for (size_t i = 0; ok && i < files.list.count; i++)
        ok = quarantine(store->disk, ring_at(&files.list, i), err);
    segment_files_free(&files);
    return ok;
}

/* Only a log that its peers will rebuild still has damaged segments. */
static bool quarantine_damaged(struct store *store, struct error *err)
{
    HASH_EACH (log, &store->logs, struct log, by_id) {
        RING_EACH (segment, &log->segments, const struct segment)
            if (segment->damaged && !quarantine(store->disk, segment, err))
                return false;
    }
    return true;
}

static bool put_marker(struct disk *disk, struct error *err)
{
    int file = disk->open(disk, MARKER, DISK_CREATE);
    if (file >= 0)
        disk->close(disk, file);
    return disk_check(file, "change " MARKER, err);
}

/* The marker must be durable before the swap, even if it was created by a salvage that was killed. */
static bool swap_journals(struct disk *disk, struct error *err)
{
    disk_sync_names(disk, ".");
    return journal_adopt_draft(disk, err);
}

static bool remove_marker(struct disk *disk, struct error *err)
{
    disk_sync_names(disk, DISK_DAMAGED_DIRECTORY);
    disk_sync_names(disk, SEGMENT_DIRECTORY);
    if (!disk_check(disk->remove(disk, MARKER), "change " MARKER, err))
        return false;
    disk_sync_names(disk, ".");
    return true;
}

bool salvage_run(struct store *store, struct error *err)
{
    struct disk *disk = store->disk;
    if (store->journal.store_id == 0)
        check_renew_identity(store);
    /* The headers that tell the version may be the damaged part, and the topology tells it too. */
    store->journal.versions[0] = MAX(store->journal.versions[0], store->format_version);
    if (!recovery_make_directories(disk, err) || !checkpoint_logs(store, err))
        return false;
    HASH_EACH (log, &store->logs, struct log, by_id)
        sync_segments(log);
    return journal_draft(&store->journal, store->journal.store_id, &store->records, err) && put_marker(disk, err) &&
           swap_journals(disk, err) && quarantine_orphans(store, err) && quarantine_damaged(store, err) &&
           remove_marker(disk, err);
}

bool salvage_is_unfinished(struct disk *disk)
{
    return disk_has(disk, MARKER);
}

bool salvage_finish(struct loop *loop, struct disk *disk, struct error *err)
{
    if (!journal_check_format(disk, err) || !recovery_make_directories(disk, err) || !swap_journals(disk, err))
        return false;
    struct store *store = check_open(loop, disk, (struct check_options){0}, err);
    if (!store)
        return false;
    bool ok = quarantine_orphans(store, err) && remove_marker(disk, err);
    store_close(store);
    return ok;
}
