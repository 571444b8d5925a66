/* A log's latest snapshot, while it is in memory, and its way into the journal. */
#include "store/internal.h"

enum {
    LARGE = 512 * 1024,           /* A smaller one is quickly copied, or made again. */
    ROOM_AFTER_GAP = 1024 * 1024, /* So that the records which follow do not move the gap. */
};

static void release(struct kept_snapshot *kept)
{
    if (!kept || --kept->references > 0)
        return;
    buffer_free(&kept->bytes);
    free(kept);
}

void kept_drop(struct log *log)
{
    release(log->kept);
    log->kept = NULL;
}

void kept_put(struct log *log, struct buffer snapshot)
{
    kept_drop(log);
    log->kept = xmalloc(sizeof *log->kept);
    *log->kept = (struct kept_snapshot){1, snapshot};
}

void kept_put_copy(struct log *log, struct bytes snapshot)
{
    struct buffer copy = {0};
    buffer_add(&copy, snapshot);
    kept_put(log, copy);
}

struct bytes kept_bytes(const struct log *log)
{
    return log->kept ? buffer_bytes(&log->kept->bytes) : BYTES("");
}

void kept_review(struct log *log)
{
    if (!log->keeps_snapshots || kept_bytes(log).size < LARGE)
        kept_drop(log);
}

void kept_add_to_records(struct log *log)
{
    struct store *store = log->store;
    struct bytes bytes = kept_bytes(log);
    /* A salvage writes its batch itself. */
    if (bytes.size < LARGE || store->check) {
        buffer_add(&store->records, bytes);
        return;
    }
    log->kept->references++;
    RING_PUSH(&store->gaps, struct record_gap) = (struct record_gap){store->records.size, log->kept};
    buffer_reserve(&store->records, bytes.size + ROOM_AFTER_GAP);
    store->records.size += bytes.size;
}

void gaps_fill(const struct ring *gaps, struct buffer *records)
{
    for (size_t i = 0; i < gaps->count; i++) {
        const struct record_gap *gap = ring_at(gaps, i);
        put_bytes(records->data + gap->position, buffer_bytes(&gap->snapshot->bytes));
    }
}

void gaps_free(struct ring *gaps)
{
    for (size_t i = 0; i < gaps->count; i++)
        release(RING_AT(gaps, struct record_gap, i).snapshot);
    ring_free(gaps);
}
