/* Copies the few live entries of a mostly settled segment to a new one, so that a stuck message pins little.
 * An edit is the same copy, with the owner deciding what stays of each entry. */
#include "store/internal.h"
#include "store/log/log_edit.h"

enum {
    REWRITE_SIZE_MIN = 1024 * 1024,
    REWRITE_RANGES_MAX = 1024,
    LIVE_SHARE = 4, /* At most one message in this many is live. */
};

struct rewrite {
    struct disk_job job;
    struct log *log; /* For the loop thread only. */
    bool persistent;
    struct segment old, new;
    struct ranges live;
    uint64_t live_count;
    struct log_edit *edit; /* In place of `live`. */
    struct error fault, refusal;
    bool written;
};

/* The last entry, and the last one with messages, stay even if emptied, so that the segment ends where it did. */
static void copy_revised(struct rewrite *rewrite, struct segment_writer *writer, struct entry entry)
{
    struct buffer draft = {0};
    uint32_t retained = entry.count ? rewrite->edit->revise(rewrite->edit, &entry, &draft, &rewrite->refusal) : 0;
    bool ends =
        entry.index == rewrite->old.last_index || (entry.count && entry_end_offset(&entry) == rewrite->old.offsets.end);
    rewrite->live_count += retained;
    if (draft.size)
        entry_finish(&entry, &draft);
    if (retained || ends)
        segment_writer_add(writer, &entry);
    block_release(entry.block);
}

static void copy_live_entries(struct disk_job *job, struct disk *disk)
{
    struct rewrite *rewrite = CONTAINER_OF(job, struct rewrite, job);
    struct segment_reader reader;
    struct segment_writer writer;
    segment_writer_open(&writer, disk, &rewrite->new);
    if (segment_reader_open(&reader, disk, &rewrite->old, &rewrite->fault)) {
        for (struct entry entry; !rewrite->refusal.code && segment_reader_next(&reader, &entry, &rewrite->fault);)
            if (rewrite->edit)
                copy_revised(rewrite, &writer, entry);
            else if (ranges_overlap(&rewrite->live, (struct range){entry.offset, entry_end_offset(&entry)}))
                segment_writer_add(&writer, &entry);
    }
    segment_reader_close(&reader);
    rewrite->written = segment_writer_finish(&writer) && rewrite->fault.code == 0 && rewrite->refusal.code == 0;
    rewrite->new = writer.segment;
    segment_writer_close(&writer, !rewrite->written, rewrite->written && rewrite->persistent);
    if (rewrite->written && rewrite->persistent)
        disk_sync_names(disk, SEGMENT_DIRECTORY);
}

/* Returns false if the copy is of no use, because the segment has gone or grown meanwhile. */
static bool swap_segments(struct log *log, struct rewrite *rewrite)
{
    size_t slot;
    struct segment *old = log_find_segment(log, rewrite->old.number, &slot);
    if (old && rewrite->fault.code)
        log_note_fault(log, old, &rewrite->fault);
    if (old && !rewrite->refusal.code)
        rewrite->refusal = rewrite->fault;
    if (old && !rewrite->written && !rewrite->refusal.code)
        error_format(&rewrite->refusal, ERROR_UNAVAILABLE, "the disk has no room for a copy of a segment");
    if (!old || !rewrite->written || old->size != rewrite->old.size)
        return false;
    /* An edited segment was closed, and must stay so although it has shrunk. */
    bool is_last = slot + 1 == log->segments.count;
    if (is_last && !rewrite->edit)
        return false;
    rewrite->new.sealed = is_last;
    log->edit_batch = log->store->batches_started + 1;
    record_drop(log, old);
    store_schedule_removal(log->store, old);
    rewrite->new.live_count = rewrite->live_count;
    if (rewrite->live_count == 0 ? !is_last : rewrite->new.first_index == 0) {
        ring_remove(&log->segments, slot, 1);
        return false;
    }
    *old = rewrite->new;
    record_segment(log, old);
    return true;
}

static void entries_copied(struct disk_job *job)
{
    struct rewrite *rewrite = CONTAINER_OF(job, struct rewrite, job);
    struct store *store = rewrite->log->store;
    bool alive = log_job_ended(rewrite->log);
    if (!(alive && swap_segments(rewrite->log, rewrite)) && rewrite->written)
        store_schedule_removal(store, &rewrite->new);
    if (alive && rewrite->written)
        log_release(rewrite->log, rewrite->old.size);
    store->rewriting = false;
    if (rewrite->edit)
        rewrite->edit->done(rewrite->edit, &rewrite->refusal);
    store_job_ended(store, DISK_CLEANUP);
    ranges_free(&rewrite->live);
    free(rewrite);
}

/* Returns false if too much is live, or if consumers are still working their way through the segment. */
static bool find_live(struct log *log, const struct segment *segment, struct ranges *live, uint64_t *count)
{
    *count = 0;
    for (uint64_t from = segment->offsets.first; from < segment->offsets.end;) {
        struct range range = log->owner->ops->next_live(log->owner, from);
        if (range.first >= segment->offsets.end)
            break;
        *count += range.end - range.first;
        if (range.end > segment->offsets.end || *count > segment->live_count / LIVE_SHARE ||
            ranges_count(live) == REWRITE_RANGES_MAX)
            return false;
        ranges_add(live, range);
        from = range.end;
    }
    return true;
}

static void start(struct log *log, const struct segment *segment, struct rewrite what)
{
    struct store *store = log->store;
    struct rewrite *rewrite = xmalloc(sizeof *rewrite);
    *rewrite = what;
    rewrite->job = (struct disk_job){.work = copy_live_entries, .done = entries_copied};
    rewrite->log = log;
    rewrite->persistent = log->persistent;
    rewrite->old = *segment;
    rewrite->new = (struct segment){.log_id = log->id, .number = store->next_segment_number++};
    log->jobs++;
    store->rewriting = true;
    store_submit(store, DISK_CLEANUP, &rewrite->job);
}

void rewrite_consider(struct log *log, const struct segment *segment)
{
    struct store *store = log->store;
    if (store->rewriting || store_is_behind(store) || store_is_full(store) || segment->damaged ||
        segment->size < REWRITE_SIZE_MIN)
        return;
    struct ranges live = RANGES_EMPTY;
    uint64_t count;
    if (!find_live(log, segment, &live, &count)) {
        ranges_free(&live);
        return;
    }
    start(log, segment, (struct rewrite){.live = live, .live_count = count});
}

bool log_edit_start(struct log *log, size_t span, struct log_edit *edit)
{
    const struct segment *segment = ring_at(&log->segments, span);
    if (segment->last_index > log->snapshot_index) {
        gc_want_snapshot(log);
        return false;
    }
    if (log->store->rewriting)
        return false;
    start(log, segment, (struct rewrite){.edit = edit});
    return true;
}

bool log_edits_are_durable(const struct log *log)
{
    return log->edit_batch <= log->store->batches_durable;
}

bool log_is_flushing(const struct log *log)
{
    return log->flush_index || list_linked(&log->in_flush_queue);
}

size_t log_span_at(const struct log *log, uint64_t offset)
{
    return ring_search(&log->segments, offsetof(struct segment, offsets.end), offset + 1);
}

void log_recount(struct log *log, size_t span, uint64_t count)
{
    struct segment *segment = ring_at(&log->segments, span);
    segment->live_count = count;
    record_segment(log, segment);
    store_schedule(log->store);
}
