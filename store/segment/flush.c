/* Moves tails into segments: to write a busy log's data only once, to close a full segment, and to free memory. */
#include "store/internal.h"

enum {
    FLUSH_LOGS_MAX = 32, /* Also bounds the open files. */
    FLUSH_SIZE_MAX = 8 * 1024 * 1024,
    FLUSH_SEGMENTS_MAX = 8, /* For one log, so that tiny segments do not keep other logs waiting. */
    TAIL_SIZE_MAX = 1024 * 1024,
};

struct flush_item {
    struct log *log; /* For the loop thread only. */
    bool persistent;
    uint64_t segment_size;
    struct ring entries;  /* Each holds its block. */
    struct ring segments; /* The segment to start in; afterwards, all that were written. */
    uint64_t next_number;
    bool is_contiguous; /* The entries continue an existing segment with no gap, so recovery would find them. */
    bool written;
    struct segment_writer writer;
};

struct flush {
    struct disk_job job;
    struct store *store;
    size_t count;
    struct flush_item items[FLUSH_LOGS_MAX];
};

/* The tail of a log that keeps being drained may be larger, so that its entries die there. */
static size_t tail_size_max(const struct log *log)
{
    return log->is_drained ? log->store->limits.tail_budget / 2 : TAIL_SIZE_MAX;
}

/* The journal overwrites its blocks, which syncs faster than an append. But what stays live is then written twice. */
bool flush_is_preferred(const struct log *log)
{
    const struct store_limits *limits = &log->store->limits;
    return log->unwritten_size >=
           (log->is_drained ? MAX(limits->busy_size, limits->tail_budget / 4) : limits->busy_size);
}

bool flush_is_due(const struct log *log)
{
    if (log->tail.count == 0)
        return false;
    const struct segment *last = ring_last(&log->segments);
    uint64_t used = last && last->size < log->segment_size ? last->size : 0;
    return flush_is_preferred(log) || log->tail_size >= tail_size_max(log) ||
           used + log_span(log, log->segments.count).size >= log->segment_size;
}

static bool finish_segment(struct flush_item *item)
{
    RING_AT(&item->segments, struct segment, item->segments.count - 1) = item->writer.segment;
    return segment_writer_finish(&item->writer);
}

/* Leaves the last segment open. If space runs out, the entries that went into earlier ones still count. */
static void write_item(struct flush_item *item, struct disk *disk)
{
    struct segment_writer *writer = &item->writer;
    segment_writer_open(writer, disk, ring_first(&item->segments));
    for (size_t i = 0; i < item->entries.count; i++) {
        if (writer->segment.first_index && writer->segment.size >= item->segment_size) {
            if (item->segments.count == FLUSH_SEGMENTS_MAX)
                break;
            if (!finish_segment(item))
                return;
            segment_writer_close(writer, false, item->persistent);
            struct segment *next = ring_push(&item->segments);
            *next = (struct segment){.log_id = writer->segment.log_id, .number = item->next_number++};
            segment_writer_open(writer, disk, next);
            item->is_contiguous = false;
        }
        segment_writer_add(writer, ring_at(&item->entries, i));
    }
    item->written = finish_segment(item);
}

static void write_segments(struct disk_job *job, struct disk *disk)
{
    struct flush *flush = CONTAINER_OF(job, struct flush, job);
    struct flush_item *end = flush->items + flush->count;
    bool new_names = false;
    for (struct flush_item *item = flush->items; item < end; item++) {
        write_item(item, disk);
        new_names |= item->persistent && item->writer.size_before == 0;
        if (item->persistent && item->written && flush->count > 1)
            disk->start_sync(disk, item->writer.file);
    }
    for (struct flush_item *item = flush->items; item < end; item++) {
        segment_writer_close(&item->writer, !item->written, item->persistent);
        if (!item->written)
            ring_remove(&item->segments, item->segments.count - 1, 1);
    }
    if (new_names)
        disk_sync_names(disk, SEGMENT_DIRECTORY);
}

static void adopt_segments(struct log *log, const struct flush_item *item)
{
    struct store *store = log->store;
    RING_EACH (segment, &item->segments, const struct segment) {
        log_put_segment(log, segment);
        record_segment(log, segment);
        log->covered_index = MAX(log->covered_index, segment->last_index);
    }
    if (!item->is_contiguous)
        log->marker_batch = store->batches_started + 1;
    log->flush_index = 0;
    log->unwritten_size = 0;
    for (size_t i = log_tail_after(log, log->covered_index); i < log->tail.count; i++)
        log->unwritten_size += entry_bytes(ring_at(&log->tail, i)).size;
    list_remove(&log->in_flush_queue);
    if (flush_is_due(log))
        list_add(&store->flush_queue, &log->in_flush_queue);
    log_mark_dirty(log);
    /* What was written may have been settled before, and then nothing else would ever look at it. */
    log_release(log, 0);

    const struct segment *last = ring_last(&item->segments);
    bool findable = last && log->marker_batch <= store->batches_durable;
    store->records_urgent |= log->persistent && !findable;
    log_raise_durable(log, findable ? last->last_index : 0);
}

static void finish_item(struct store *store, struct flush_item *item)
{
    entries_release(&item->entries);
    if (log_job_ended(item->log))
        adopt_segments(item->log, item);
    else
        store_schedule_removals(store, &item->segments);
    ring_free(&item->segments);
}

static void segments_written(struct disk_job *job)
{
    struct flush *flush = CONTAINER_OF(job, struct flush, job);
    struct store *store = flush->store;
    bool out_of_space = false;
    for (size_t i = 0; i < flush->count; i++) {
        out_of_space |= !flush->items[i].written;
        finish_item(store, &flush->items[i]);
    }
    store->flushing = false;
    store_note_space(store, &store->flush_out_of_space, out_of_space);
    if (out_of_space) {
        timer_set(store->loop, &store->flush_retry, STORE_RETRY_DELAY);
        LIST_EACH (log, &store->flush_queue, struct log, in_flush_queue)
            log_mark_dirty(log);
    }
    store_job_ended(store, DISK_WRITES);
    free(flush);
}

static void add_item(struct flush *flush, struct log *log)
{
    struct store *store = log->store;
    struct flush_item *item = &flush->items[flush->count++];
    *item = (struct flush_item){
        .log = log,
        .persistent = log->persistent,
        .segment_size = log->segment_size,
        .entries = RING_OF(struct entry),
        .segments = RING_OF(struct segment),
        .next_number = store->next_segment_number,
    };
    store->next_segment_number += FLUSH_SEGMENTS_MAX;

    const struct segment *last = ring_last(&log->segments);
    item->is_contiguous = log->owner && last && last->size < log->segment_size && !last->damaged && !last->sealed;
    RING_PUSH(&item->segments, struct segment) =
        item->is_contiguous ? *last : (struct segment){.log_id = log->id, .number = item->next_number++};
    for (size_t i = 0, size = 0; i < log->tail.count && size <= FLUSH_SEGMENTS_MAX * log->segment_size; i++) {
        const struct entry *entry = ring_at(&log->tail, i);
        size += entry_bytes(entry).size;
        item->is_contiguous = item->is_contiguous && last && entry->index == last->last_index + 1 + i;
        block_hold(entry->block);
        RING_PUSH(&item->entries, struct entry) = *entry;
        log->flush_index = entry->index;
    }
    log->jobs++;
    log->unwritten_size = 0;
    list_remove(&log->in_flush_queue);
}

/* `planned` is how many bytes of tails are already being flushed. */
static struct log *next_to_flush(struct store *store, size_t planned)
{
    for (struct log *log; (log = LIST_POP(&store->flush_queue, struct log, in_flush_queue));)
        if (flush_is_due(log))
            return log;
    if (store->tail_size - planned <= store->limits.tail_budget)
        return NULL;
    LIST_EACH (log, &store->tails, struct log, in_tails)
        if (log->flush_index == 0)
            return log;
    return NULL;
}

void flush_start(struct store *store)
{
    if (store->flushing || timer_is_set(&store->flush_retry))
        return;
    struct log *log = next_to_flush(store, 0);
    if (!log) {
        store_note_space(store, &store->flush_out_of_space, false);
        return;
    }
    struct flush *flush = xmalloc(sizeof *flush);
    flush->job = (struct disk_job){.work = write_segments, .done = segments_written};
    flush->store = store;
    flush->count = 0;
    size_t planned = 0;
    do {
        planned += log->tail_size;
        add_item(flush, log);
    } while (flush->count < FLUSH_LOGS_MAX && planned < FLUSH_SIZE_MAX && (log = next_to_flush(store, planned)));
    store->flushing = true;
    store_submit(store, DISK_WRITES, &flush->job);
}

static void retry(struct timer *timer)
{
    store_schedule(CONTAINER_OF(timer, struct store, flush_retry));
}

void flush_init(struct store *store)
{
    list_init(&store->flush_queue);
    list_init(&store->tails);
    store->flush_retry.fire = retry;
}
