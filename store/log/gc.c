/* Decides when a log takes a snapshot, and drops the segments and tail entries that it leaves without use.
 * The files go only once the snapshot is durable, and a tail entry is still in the journal until then. */
#include "store/internal.h"

enum {
    CHURN_WORTHWHILE = 64 * 1024,   /* A snapshot may join a batch that is being written anyway. */
    CHURN_URGENT = 4 * 1024 * 1024, /* The snapshot gets its own batch. This bounds the replay at start-up. */
    GC_DELAY = 1000,                /* Milliseconds after which an idle log also gives back its space. */
    GC_LOGS_PER_BATCH = 1024,       /* Keeps many logs that go idle together from stalling the loop. */
    /* A follower that is further behind gets the live entries and a snapshot. */
    FOLLOWER_RETENTION = 256 * 1024 * 1024,
};

/* The bytes of churn that justify a snapshot, so that a large state is written less often. */
static uint64_t gc_cost(const struct log *log)
{
    return 8 * log->snapshot_size + 64 * ((uint64_t)log->segments.count + log->tail.count);
}

bool gc_is_worthwhile(const struct log *log)
{
    return log->churn >= MAX(CHURN_WORTHWHILE, gc_cost(log));
}

void gc_want_snapshot(struct log *log)
{
    log->snapshot_wanted = true;
    log_mark_dirty(log);
}

void gc_note_churn(struct log *log, uint64_t size)
{
    log->churn += size;
    if (gc_is_worthwhile(log) && (log->churn >= CHURN_URGENT || !log->persistent))
        gc_want_snapshot(log);
}

static void gc_schedule(struct log *log)
{
    struct store *store = log->store;
    list_add(&store->gc_pending, &log->in_gc_pending);
    if (!timer_is_set(&store->gc_timer))
        timer_set(store->loop, &store->gc_timer, GC_DELAY);
}

void log_release(struct log *log, uint64_t size)
{
    gc_note_churn(log, size);
    /* On a full disk, a dead tail that waits for a segment would keep the publishers waiting too. */
    if (log->segments.count || log->flush_index || (log->churn && store_is_full(log->store)))
        gc_schedule(log);
}

void log_request_backup_snapshot(struct log *log, bool at_once)
{
    if (log->last_index == log->snapshot_index)
        return;
    log->snapshot_is_backup = true;
    if (at_once)
        gc_want_snapshot(log);
    else
        gc_schedule(log);
}

static void on_gc_timer(struct timer *timer)
{
    struct store *store = CONTAINER_OF(timer, struct store, gc_timer);
    list_move_all(&store->gc_due, &store->gc_pending);
    store_schedule(store);
}

void gc_continue(struct store *store)
{
    struct log *log;
    for (size_t left = GC_LOGS_PER_BATCH; left > 0 && (log = LIST_POP(&store->gc_due, struct log, in_gc_pending));
         left--)
        if (log->snapshot_size < CHURN_WORTHWHILE || log->churn >= log->snapshot_size)
            gc_want_snapshot(log);
    store->records_urgent |= !list_empty(&store->gc_due);
}

void gc_init(struct store *store)
{
    list_init(&store->gc_pending);
    list_init(&store->gc_due);
    store->gc_timer.fire = on_gc_timer;
}

static bool is_dead(const struct log *log, struct range offsets)
{
    return offsets.first == offsets.end || log->owner->ops->next_live(log->owner, offsets.first).first >= offsets.end;
}

/* The last index that may be dropped. */
static uint64_t droppable_end(struct log *log)
{
    uint64_t needed = log->owner->ops->first_needed(log->owner), retained = 0;
    if (needed > log->snapshot_index)
        return log->snapshot_index;
    /* Checks again later, when the member may have caught up. */
    if (log->segments.count || log->flush_index || store_is_full(log->store))
        gc_schedule(log);
    for (size_t i = log->segments.count; i > 0; i--) {
        const struct segment *segment = ring_at(&log->segments, i - 1);
        if (segment->last_index < needed)
            break;
        retained += segment->size;
        if (retained > FOLLOWER_RETENTION && i < log->segments.count)
            return MIN(segment->last_index, log->snapshot_index);
    }
    return needed - 1;
}

static void drop_dead_segments(struct log *log, uint64_t end)
{
    uint32_t count = log->segments.count, retained = 0;
    for (size_t i = 0; i < count; i++) {
        struct segment segment = RING_AT(&log->segments, struct segment, i);
        bool last = i + 1 == count;
        bool covered = segment.last_index <= end && !(last && log->flush_index);
        if (covered && is_dead(log, segment.offsets)) {
            record_drop(log, &segment);
            store_schedule_removal(log->store, &segment);
            continue;
        }
        RING_AT(&log->segments, struct segment, retained++) = segment;
        if (covered && !last)
            rewrite_consider(log, &segment);
    }
    log->segments.count = retained;
}

static void drop_dead_entries(struct log *log, uint64_t end)
{
    uint32_t retained = 0;
    for (size_t i = 0; i < log->tail.count; i++) {
        struct entry entry = RING_AT(&log->tail, struct entry, i);
        if (entry.index <= end && is_dead(log, (struct range){entry.offset, entry_end_offset(&entry)}))
            log_forget_entry(log, &entry);
        else
            RING_AT(&log->tail, struct entry, retained++) = entry;
    }
    log->tail.count = retained;
    if (retained == 0)
        ring_free(&log->tail);
}

/* Assumes that all is live from the first live message on. */
static bool has_little_live(const struct log *log)
{
    uint64_t first = log->owner->ops->next_live(log->owner, 0).first, size = log->tail_size;
    uint64_t little = log->store->limits.tail_budget * 3 / 8;
    for (size_t i = log->segments.count; i > 0 && size <= little; i--) {
        const struct segment *segment = ring_at(&log->segments, i - 1);
        struct range offsets = segment->offsets;
        if (offsets.end <= first && offsets.first < offsets.end)
            break;
        size += segment->size / MAX(offsets.end - offsets.first, 1) * (offsets.end - MAX(first, offsets.first));
    }
    return size <= little;
}

/* The unwritten entries may now have to take the other way to the disk. */
static void set_drained(struct log *log, bool is_drained)
{
    if (is_drained == log->is_drained)
        return;
    log->is_drained = is_drained;
    if (flush_is_due(log))
        list_add(&log->store->flush_queue, &log->in_flush_queue);
    if (log->unwritten_size || list_linked(&log->in_flush_queue))
        log_mark_dirty(log);
}

void gc_log(struct log *log)
{
    /* A backup snapshot leaves the entries in place, because a member that is briefly down will need them. */
    bool keeps_entries =
        log->snapshot_is_backup && log->segments.count == 0 && !gc_is_worthwhile(log) && !store_is_full(log->store);
    struct buffer snapshot = {0};
    log->snapshot_index = log->owner->ops->snapshot(log->owner, &snapshot);
    assert(log->snapshot_index <= log->durable_index);
    log_note_snapshot_size(log, snapshot.size);
    log->snapshot_wanted = log->snapshot_is_backup = false;
    log->churn = 0;
    uint64_t end = keeps_entries ? 0 : droppable_end(log);
    drop_dead_segments(log, end);
    drop_dead_entries(log, end);
    set_drained(log, log->persistent && has_little_live(log));
    snapshot_cache_put(log, snapshot);
    record_snapshot(log);
    snapshot_cache_trim(log);
}

void gc_when_prepared(struct log *log)
{
    if (log->store->shutting_down || log->owner->ops->prepare_snapshot(log->owner))
        gc_log(log);
}

void log_take_snapshot(struct log *log)
{
    gc_log(log);
    store_schedule(log->store);
}
