#include "store/log/log_repair.h"

#include "store/internal.h"

struct log_intake {
    struct store *store;
    struct log *log; /* NULL once it is abandoned. */
    struct task *wake;
    struct log_cut cut;
    uint64_t last_index, backlog;
    struct ring waiting; /* Of struct entry. */
    bool busy;

    /* The disk thread's while it is busy. */
    struct disk_job job;
    uint64_t log_id, segment_size, next_number;
    struct ring writing, segments;
    bool starved;
};

bool log_is_quiet(const struct log *log)
{
    return log->jobs == 0 && log->durable_index == log->last_index && !list_linked(&log->in_batch);
}

static void cut_segments(struct log *log, struct log_cut cut)
{
    struct segment *last;
    for (; (last = ring_last(&log->segments)) && last->first_index > cut.index; log->segments.count--) {
        record_drop(log, last);
        store_schedule_removal(log->store, last);
    }
    if (!last)
        return;
    /* Even if the cut lies beyond it: recovery must not find new entries in it beside old ones in the journal. */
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
    assert(log_is_quiet(log));
    cut_segments(log, cut);
    log_cut_tail(log, cut.index);
    log->covered_index = log->durable_index = cut.index;
    log->cuts++;
    record_truncate(log);
    log_promise(log);
}

struct log_intake *log_intake_begin(struct log *log, struct log_cut committed, struct task *wake)
{
    /* What is only in the tail is sent again, because segments cannot follow it. */
    const struct segment *last = ring_last(&log->segments);
    struct log_cut cut =
        last ? (struct log_cut){last->last_index, last->offsets.end, last->last_timestamp} : (struct log_cut){0};
    if (cut.index > committed.index)
        cut = committed;
    struct log_intake *intake = xmalloc(sizeof *intake);
    *intake = (struct log_intake){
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
    return intake;
}

uint64_t log_intake_first_offset(const struct log_intake *intake)
{
    return intake->cut.offset;
}

/* Writes the entries from `*next` on, until the segment is full. */
static bool fill_segment(struct log_intake *intake, struct disk *disk, size_t *next)
{
    struct segment *last = ring_last(&intake->segments);
    if (!last || last->size >= intake->segment_size) {
        last = ring_push(&intake->segments);
        *last = (struct segment){.log_id = intake->log_id, .number = intake->next_number++};
    }
    struct segment_writer writer;
    segment_writer_open(&writer, disk, last);
    do
        segment_writer_add(&writer, ring_at(&intake->writing, (*next)++));
    while (*next < intake->writing.count && writer.segment.size < intake->segment_size);
    bool written = segment_writer_finish(&writer);
    *last = writer.segment;
    segment_writer_close(&writer, !written, written);
    return written;
}

static void write_entries(struct disk_job *job, struct disk *disk)
{
    struct log_intake *intake = CONTAINER_OF(job, struct log_intake, job);
    uint32_t before = intake->segments.count;
    for (size_t next = 0; next < intake->writing.count && !intake->starved;)
        intake->starved = !fill_segment(intake, disk, &next);
    if (intake->segments.count > before)
        disk_require(disk->sync_directory(disk, SEGMENT_DIRECTORY), "sync", SEGMENT_DIRECTORY);
}

/* Returns their size. */
static uint64_t release_entries(struct ring *entries)
{
    uint64_t size = 0;
    for (size_t i = 0; i < entries->count; i++) {
        const struct entry *entry = ring_at(entries, i);
        size += entry_bytes(entry).size;
        block_release(entry->block);
    }
    ring_free(entries);
    return size;
}

static void destroy(struct log_intake *intake)
{
    for (size_t i = 0; i < intake->segments.count; i++)
        store_schedule_removal(intake->store, ring_at(&intake->segments, i));
    ring_free(&intake->segments);
    release_entries(&intake->waiting);
    free(intake);
}

static void start_writing(struct log_intake *intake);

static void entries_written(struct disk_job *job)
{
    struct log_intake *intake = CONTAINER_OF(job, struct log_intake, job);
    store_job_ended(intake->store, DISK_CLEANUP);
    intake->busy = false;
    intake->backlog -= release_entries(&intake->writing);
    if (!intake->log) {
        destroy(intake);
        return;
    }
    loop_defer(intake->store->loop, intake->wake);
    start_writing(intake);
}

static void start_writing(struct log_intake *intake)
{
    if (intake->busy || intake->starved || intake->waiting.count == 0)
        return;
    intake->busy = true;
    intake->writing = intake->waiting;
    intake->waiting = RING_OF(struct entry);
    intake->next_number = intake->store->next_segment_number;
    intake->store->next_segment_number += intake->writing.count;
    intake->job = (struct disk_job){.work = write_entries, .done = entries_written};
    store_submit(intake->store, DISK_CLEANUP, &intake->job);
}

void log_intake_add(struct log_intake *intake, const struct entry *entry)
{
    if (entry->index <= intake->last_index)
        return;
    intake->last_index = entry->index;
    intake->backlog += entry_bytes(entry).size;
    RING_PUSH(&intake->waiting, struct entry) = entry_copy(entry);
    start_writing(intake);
}

uint64_t log_intake_backlog(const struct log_intake *intake)
{
    return !intake->busy && intake->starved ? UINT64_MAX : intake->backlog;
}

void log_intake_abandon(struct log_intake *intake)
{
    if (intake)
        intake->log = NULL;
    if (intake && !intake->busy)
        destroy(intake);
}

void log_install(struct log_intake *intake, uint64_t index, struct bytes snapshot)
{
    struct log *log = intake->log;
    assert(intake->backlog == 0 && index >= intake->last_index);
    log_truncate(log, intake->cut);
    for (struct segment *segment; (segment = ring_first(&intake->segments)); ring_pop(&intake->segments)) {
        log_put_segment(log, segment);
        record_segment(log, segment);
    }
    log->last_index = log->covered_index = log->durable_index = log->snapshot_index = index;
    log->churn = 0;
    log_note_snapshot_size(log, snapshot.size);
    kept_put_copy(log, snapshot);
    record_snapshot(log);
    kept_review(log);
    log_release(log, 0);
    destroy(intake);
}
