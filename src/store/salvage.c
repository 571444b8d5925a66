/* Makes a surveyed store one that starts. Nothing that the old journal refers to is touched until the new one is in
 * place, and nothing is deleted. */
#include "store/internal.h"
#include "store/segment_scan.h"

void salvage_decide(struct log *log, enum log_fate fate)
{
    if (log->survey)
        log->survey->fate = fate;
}

static bool copy_entry(void *writer, const struct entry *entry, struct error *err)
{
    (void)err;
    segment_writer_add(writer, entry);
    return true;
}

/* Puts a copy of its whole entries in the segment's place. */
static bool copy_segment(struct store *store, struct segment *segment, struct error *err)
{
    struct segment_writer writer;
    segment_writer_open(&writer, store->disk,
                        &(struct segment){.log_id = segment->log_id, .number = store->next_segment_number++});
    bool ok = segment_scan(store->disk, segment, &(struct segment_scan){.visit = copy_entry, .context = &writer}, err);
    if (!segment_writer_finish(&writer))
        ok = error_set(err, REPLY_RESOURCE_ERROR, "the disk has no room for a copy of %s", segment_path(segment).text);
    segment_writer_close(&writer, !ok || writer.segment.first_index == 0, false);
    *segment = writer.segment;
    return ok;
}

static bool mend_log(struct log *log, struct error *err)
{
    for (size_t i = log->segments.count; i-- > 0;) {
        struct segment *segment = ring_at(&log->segments, i);
        if (segment->damaged && !copy_segment(log->store, segment, err))
            return false;
        if (segment->first_index == 0)
            ring_remove(&log->segments, i, 1);
    }
    if (log->survey->mended_index) {
        log->snapshot_index = log->survey->mended_index;
        log->kept_snapshot.size = 0;
        buffer_add(&log->kept_snapshot, buffer_bytes(&log->survey->snapshot));
    }
    return true;
}

static bool restate_logs(struct store *store, struct error *err)
{
    store->records.size = JOURNAL_BATCH_HEADER_SIZE;
    HASH_EACH (log, &store->logs, struct log, by_id) {
        if (!log->survey || log->survey->fate == LOG_SET_ASIDE) {
            ring_free(&log->segments);
            continue;
        }
        if (log->survey->fate == LOG_KEPT && !mend_log(log, err))
            return false;
        checkpoint_restate(log);
    }
    disk_require(store->disk->sync_directory(store->disk, SEGMENT_DIRECTORY), "sync", SEGMENT_DIRECTORY);
    return true;
}

/* What a killed broker wrote may be only in the page cache, and the new journal is about to vouch for it. */
static void sync_segments(const struct log *log)
{
    struct disk *disk = log->store->disk;
    for (size_t i = 0; i < log->segments.count; i++) {
        struct segment_path path = segment_path(ring_at(&log->segments, i));
        int file = disk->open(disk, path.text, DISK_READ);
        if (file < 0)
            continue;
        disk_require(disk->sync(disk, file), "sync", path.text);
        disk->close(disk, file);
    }
}

static bool set_files_aside(struct store *store, struct error *err)
{
    struct disk *disk = store->disk;
    struct segment_files files = SEGMENT_FILES_EMPTY;
    bool ok = recovery_list_files(disk, &files, err);
    store->suspect = true;
    recovery_keep_orphans(store, &files);
    for (size_t i = 0; i < files.list.count; i++)
        segment_remove(disk, ring_at(&files.list, i));
    segment_files_free(&files);
    HASH_EACH (log, &store->logs, struct log, by_id)
        for (size_t i = 0; i < log->segments.count; i++)
            if (((struct segment *)ring_at(&log->segments, i))->damaged)
                segment_remove(disk, ring_at(&log->segments, i));
    /* The next start would delete any that a power cut brought back. */
    disk_require(disk->sync_directory(disk, DISK_DAMAGED_DIRECTORY), "sync", DISK_DAMAGED_DIRECTORY);
    disk_require(disk->sync_directory(disk, SEGMENT_DIRECTORY), "sync", SEGMENT_DIRECTORY);
    return ok;
}

bool salvage_run(struct store *store, bool renews_identity, struct error *err)
{
    uint64_t store_id = store->journal.store_id;
    if (renews_identity || store_id == 0)
        random_fill(&store_id, sizeof store_id);
    if (!recovery_make_directories(store->disk, err) || !restate_logs(store, err))
        return false;
    HASH_EACH (log, &store->logs, struct log, by_id)
        sync_segments(log);
    return journal_replace(&store->journal, store_id, &store->records, err) && set_files_aside(store, err);
}
