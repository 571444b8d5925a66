/* A log's latest snapshot, while it is in memory, and its way into the journal. */
#include "store/internal.h"

enum {
    LARGE = 512 * 1024,           /* A smaller snapshot is quickly copied, or made again. */
    ROOM_AFTER_GAP = 1024 * 1024, /* Keeps the records that follow from moving the gap. */
};

static void release(struct cached_snapshot *snapshot)
{
    if (!snapshot || --snapshot->references > 0)
        return;
    buffer_free(&snapshot->bytes);
    free(snapshot);
}

void snapshot_cache_drop(struct log *log)
{
    release(log->cached_snapshot);
    log->cached_snapshot = NULL;
}

void snapshot_cache_put(struct log *log, struct buffer snapshot)
{
    snapshot_cache_drop(log);
    log->cached_snapshot = xmalloc(sizeof *log->cached_snapshot);
    *log->cached_snapshot = (struct cached_snapshot){1, snapshot};
}

void snapshot_cache_put_copy(struct log *log, struct bytes snapshot)
{
    struct buffer copy = {0};
    buffer_add(&copy, snapshot);
    snapshot_cache_put(log, copy);
}

struct bytes snapshot_cache_bytes(const struct log *log)
{
    return log->cached_snapshot ? buffer_bytes(&log->cached_snapshot->bytes) : BYTES("");
}

void snapshot_cache_trim(struct log *log)
{
    if (!log->caches_snapshots || snapshot_cache_bytes(log).size < LARGE)
        snapshot_cache_drop(log);
}

void snapshot_cache_record(struct log *log)
{
    struct store *store = log->store;
    struct bytes bytes = snapshot_cache_bytes(log);
    /* A salvage writes its batch itself. */
    if (bytes.size < LARGE || store->check) {
        buffer_add(&store->records, bytes);
        return;
    }
    log->cached_snapshot->references++;
    RING_PUSH(&store->gaps, struct record_gap) = (struct record_gap){store->records.size, log->cached_snapshot};
    buffer_reserve(&store->records, bytes.size + ROOM_AFTER_GAP);
    store->records.size += bytes.size;
}

void gaps_fill(const struct ring *gaps, struct buffer *records)
{
    RING_EACH (gap, gaps, const struct record_gap)
        put_bytes(records->data + gap->position, buffer_bytes(&gap->snapshot->bytes));
}

void gaps_free(struct ring *gaps)
{
    for (size_t i = 0; i < gaps->count; i++)
        release(RING_AT(gaps, struct record_gap, i).snapshot);
    ring_free(gaps);
}
