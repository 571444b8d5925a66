#include "store/log/log_repair.h"

#include "store/internal.h"

struct log_staging {
    struct store *store;
    struct log *log; /* NULL once the staging is aborted. */
    struct task *wake;
    struct log_cut cut;
    uint64_t last_index, backlog;
    struct ring waiting; /* Holds struct entry. */
    bool busy;

    /* The rest belongs to the disk thread while `busy` is set. */
    struct disk_job job;
    uint64_t log_id, segment_size, next_number;
    struct ring writing, segments;
    bool out_of_space;
};

bool log_is_idle(const struct log *log)
{
    return log->jobs == 0 && log->durable_index == log->last_index && !list_linked(&log->in_batch);
}

static void truncate_segments(struct log *log, struct log_cut cut)
{
    struct segment *last;
    for (; (last = ring_last(&log->segments)) && last->first_index > cut.index; log->segments.count--) {
        record_drop(log, last);
        store_schedule_removal(log->store, last);
    }
    if (!last)
        return;
    /* Sealed even if the cut lies beyond it, or recovery could find new entries here beside old ones in the journal. */
    last->sealed = true;
    if (last->last_index > cut.index) {
        last->last_index = cut.index;
        last->offsets = (struct range){MIN(last->offsets.first, cut.offset), MIN(last->offsets.end, cut.offset)};
        last->last_timestamp = MIN(last->last_timestamp, cut.timestamp);
    }
    record_segment(log, last);
}

void log_truncate(struct log *log, struct log_cut cut)
{
    assert(log_is_idle(log));
    truncate_segments(log, cut);
    log_truncate_tail(log, cut.index);
    log->covered_index = log->durable_index = cut.index;
    log->truncations++;
    record_truncate(log);
    log_sync_hard_state(log);
}

struct log_staging *log_staging_begin(struct log *log, struct log_cut committed, struct task *wake)
{
    /* What is only in the tail is sent again, because segments cannot follow it. */
    const struct segment *last = ring_last(&log->segments);
    struct log_cut cut =
        last ? (struct log_cut){last->last_index, last->offsets.end, last->last_timestamp} : (struct log_cut){0};
    if (cut.index > committed.index)
        cut = committed;
    struct log_staging *staging = xmalloc(sizeof *staging);
    *staging = (struct log_staging){
        .store = log->store,
        .log = log,
        .wake = wake,
        .cut = cut,
        .last_index = cut.index,
        .waiting = RING_OF(struct entry),
        .log_id = log->id,
        .segment_size = log->segment_size,
        .writing = RING_OF(struct entry),
        .segments = RING_OF(struct segment),
    };
    return staging;
}

uint64_t log_staging_first_offset(const struct log_staging *staging)
{
    return staging->cut.offset;
}

/* Writes the entries from `*next` on, until the segment is full. */
static bool fill_segment(struct log_staging *staging, struct disk *disk, size_t *next)
{
    struct segment *last = ring_last(&staging->segments);
    if (!last || last->size >= staging->segment_size) {
        last = ring_push(&staging->segments);
        *last = (struct segment){.log_id = staging->log_id, .number = staging->next_number++};
    }
    struct segment_writer writer;
    segment_writer_open(&writer, disk, last);
    do
        segment_writer_add(&writer, ring_at(&staging->writing, (*next)++));
    while (*next < staging->writing.count && writer.segment.size < staging->segment_size);
    bool written = segment_writer_finish(&writer);
    *last = writer.segment;
    segment_writer_close(&writer, !written, written);
    return written;
}

static void write_entries(struct disk_job *job, struct disk *disk)
{
    struct log_staging *staging = CONTAINER_OF(job, struct log_staging, job);
    uint32_t before = staging->segments.count;
    for (size_t next = 0; next < staging->writing.count && !staging->out_of_space;)
        staging->out_of_space = !fill_segment(staging, disk, &next);
    if (staging->segments.count > before)
        disk_sync_names(disk, SEGMENT_DIRECTORY);
}

static void destroy(struct log_staging *staging)
{
    store_schedule_removals(staging->store, &staging->segments);
    ring_free(&staging->segments);
    entries_release(&staging->waiting);
    free(staging);
}

static void start_writing(struct log_staging *staging);

static void entries_written(struct disk_job *job)
{
    struct log_staging *staging = CONTAINER_OF(job, struct log_staging, job);
    store_job_ended(staging->store, DISK_CLEANUP);
    staging->busy = false;
    staging->backlog -= entries_release(&staging->writing);
    if (!staging->log) {
        destroy(staging);
        return;
    }
    loop_defer(staging->store->loop, staging->wake);
    start_writing(staging);
}

static void start_writing(struct log_staging *staging)
{
    if (staging->busy || staging->out_of_space || staging->waiting.count == 0)
        return;
    staging->busy = true;
    staging->writing = staging->waiting;
    staging->waiting = RING_OF(struct entry);
    staging->next_number = staging->store->next_segment_number;
    staging->store->next_segment_number += staging->writing.count;
    staging->job = (struct disk_job){.work = write_entries, .done = entries_written};
    store_submit(staging->store, DISK_CLEANUP, &staging->job);
}

void log_staging_add(struct log_staging *staging, const struct entry *entry)
{
    if (entry->index <= staging->last_index)
        return;
    staging->last_index = entry->index;
    staging->backlog += entry_bytes(entry).size;
    RING_PUSH(&staging->waiting, struct entry) = entry_copy(entry);
    start_writing(staging);
}

uint64_t log_staging_backlog(const struct log_staging *staging)
{
    return !staging->busy && staging->out_of_space ? UINT64_MAX : staging->backlog;
}

void log_staging_abort(struct log_staging *staging)
{
    if (staging)
        staging->log = NULL;
    if (staging && !staging->busy)
        destroy(staging);
}

void log_install(struct log_staging *staging, uint64_t index, struct bytes snapshot)
{
    struct log *log = staging->log;
    assert(staging->backlog == 0 && index >= staging->last_index);
    log_truncate(log, staging->cut);
    for (struct segment *segment; (segment = ring_first(&staging->segments)); ring_pop(&staging->segments)) {
        log_put_segment(log, segment);
        record_segment(log, segment);
    }
    log->last_index = log->covered_index = log->durable_index = log->snapshot_index = index;
    log->churn = 0;
    log_note_snapshot_size(log, snapshot.size);
    snapshot_cache_put_copy(log, snapshot);
    record_snapshot(log);
    snapshot_cache_trim(log);
    log_release(log, 0);
    destroy(staging);
}
