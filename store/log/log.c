#include "core/base/logger.h"
#include "store/internal.h"

/* What an entry in the tail costs in memory beyond its bytes. */
enum { ENTRY_OVERHEAD = 2 * sizeof(struct entry) };

struct log *log_find(const struct store *store, uint64_t id)
{
    return HASH_FIND(&store->logs, hash_key_u64(&id), struct log, by_id);
}

struct log *log_find_or_create(struct store *store, uint64_t id)
{
    struct log *log = log_find(store, id);
    if (log)
        return log;
    log = xmalloc(sizeof *log);
    *log = (struct log){
        .store = store,
        .id = id,
        .persistent = true,
        .segments = RING_OF(struct segment),
        .tail = RING_OF(struct entry),
    };
    hash_add(&store->logs, &log->by_id, hash_key_u64(&log->id));
    return log;
}

struct log *log_open(struct store *store, uint64_t id, bool persistent, uint64_t segment_size)
{
    struct log *log = log_find_or_create(store, id);
    assert(!log->opened);
    log->opened = true;
    log->persistent = persistent;
    log->segment_size = segment_size;
    return log;
}

void log_set_segment_size(struct log *log, uint64_t segment_size)
{
    log->segment_size = segment_size;
}

struct bytes log_recovered_snapshot(const struct log *log, uint64_t *index)
{
    *index = log->snapshot_index;
    return snapshot_cache_bytes(log);
}

void log_cache_snapshots(struct log *log)
{
    log->caches_snapshots = true;
}

void log_adopt(struct log *log, struct log_owner *owner)
{
    if (log->store->check)
        return;
    log->owner = owner;
    snapshot_cache_trim(log);
    if (log->tail.count || log->segments.count)
        log_release(log, log->tail_size);
}

void log_expect(struct log *log, size_t size)
{
    log->store->expected_size += size - log->expected_size;
    log->store->persistent_size += log->persistent ? size - log->expected_size : 0;
    log->expected_size = size;
}

void log_note_snapshot_size(struct log *log, size_t size)
{
    log->snapshot_size = size;
    log->store->state_size -= log->state_size;
    log->state_size = size + log->segments.count * sizeof(struct segment);
    log->store->state_size += log->state_size;
}

void log_free(struct log *log)
{
    if (!log->deleted)
        hash_remove(&log->store->logs, &log->by_id);
    log->deleted = true;
    if (log->store->essential == log)
        log->store->essential = NULL;
    struct list *links[] = {&log->in_dirty, &log->in_batch,      &log->in_flush_queue,
                            &log->in_tails, &log->in_gc_pending, &log->in_to_heal};
    for (size_t i = 0; i < LENGTH(links); i++)
        list_remove(links[i]);
    log_pop_tail_through(log, UINT64_MAX);
    log_expect(log, 0);
    log->store->state_size -= log->state_size;
    log->state_size = 0;
    if (log->jobs > 0)
        return;
    /* The files are removed only now, because a job may still have needed to open one. */
    if (log->files_to_remove)
        store_schedule_removals(log->store, &log->segments);
    ring_free(&log->tail);
    ring_free(&log->segments);
    snapshot_cache_drop(log);
    free(log->damage);
    free(log);
}

bool log_job_ended(struct log *log)
{
    log->jobs--;
    if (!log->deleted)
        return true;
    log_free(log);
    return false;
}

void log_delete(struct log *log)
{
    if (log->recorded)
        record_forget(log);
    log->files_to_remove = true;
    store_schedule(log->store);
    log_free(log);
}

void log_mark_dirty(struct log *log)
{
    list_add(&log->store->dirty, &log->in_dirty);
    store_schedule(log->store);
}

void log_push_tail(struct log *log, const struct entry *entry)
{
    size_t size = entry_bytes(entry).size + ENTRY_OVERHEAD;
    RING_PUSH(&log->tail, struct entry) = *entry;
    log->tail_messages += entry->count;
    log->tail_size += size;
    log->store->tail_size += size;
    log->store->persistent_size += log->persistent ? size : 0;
    log->last_index = entry->index;
    list_add(&log->store->tails, &log->in_tails);
}

void log_forget_entry(struct log *log, const struct entry *entry)
{
    size_t size = entry_bytes(entry).size + ENTRY_OVERHEAD;
    log->tail_messages -= entry->count;
    log->tail_size -= size;
    log->store->tail_size -= size;
    log->store->persistent_size -= log->persistent ? size : 0;
    block_release(entry->block);
    if (log->tail_size == 0)
        list_remove(&log->in_tails);
}

void log_pop_tail_through(struct log *log, uint64_t index)
{
    for (const struct entry *entry; (entry = ring_first(&log->tail)) && entry->index <= index; ring_pop(&log->tail))
        log_forget_entry(log, entry);
}

void log_truncate_tail(struct log *log, uint64_t index)
{
    for (const struct entry *entry; (entry = ring_last(&log->tail)) && entry->index > index; log->tail.count--)
        log_forget_entry(log, entry);
    log->last_index = index;
}

size_t log_tail_after(const struct log *log, uint64_t index)
{
    return ring_search(&log->tail, offsetof(struct entry, index), index + 1);
}

void log_append(struct log *log, struct entry *entry, struct buffer *draft)
{
    entry->index = log->last_index + 1;
    entry_finish(entry, draft);
    log_append_finished(log, entry);
}

void log_append_finished(struct log *log, const struct entry *entry)
{
    assert(entry->index == log->last_index + 1);
    log_expect(log, 0);
    log_push_tail(log, entry);
    size_t size = entry_bytes(entry).size;
    if (log->persistent) {
        log->unwritten_size += size;
        log->store->gathered.size += size;
        log_mark_dirty(log);
    } else {
        log->covered_index = log->durable_index = log->last_index;
    }
    if (flush_is_due(log))
        list_add(&log->store->flush_queue, &log->in_flush_queue);
    gc_note_churn(log, size);
    store_schedule(log->store);
}

void log_sync_hard_state(struct log *log)
{
    log->marker_batch = log->hard_state_batch = log->store->batches_started + 1;
    log_mark_dirty(log);
}

bool log_hard_state_is_durable(const struct log *log)
{
    return log->hard_state_batch <= log->store->batches_durable;
}

void log_set_vote(struct log *log, struct log_vote vote)
{
    log->vote = vote;
    record_vote(log);
    log_sync_hard_state(log);
}

void log_note_commit(struct log *log, uint64_t index)
{
    log->commit_hint = index;
    record_commit(log);
    store_schedule(log->store);
}

uint64_t log_commit_hint(const struct log *log)
{
    return log->commit_hint;
}

void log_skip_first(struct log *log)
{
    log->snapshot_index = 1;
    if (log->last_index == 0)
        log->last_index = log->covered_index = log->durable_index = 1;
}

struct segment *log_find_segment(const struct log *log, uint64_t number, size_t *slot)
{
    /* The ends are by far the likeliest. */
    for (size_t i = 0; i < log->segments.count; i++) {
        *slot = i % 2 ? i / 2 : log->segments.count - 1 - i / 2;
        struct segment *segment = ring_at(&log->segments, *slot);
        if (segment->number == number)
            return segment;
    }
    return NULL;
}

void log_put_segment(struct log *log, const struct segment *segment)
{
    size_t slot = ring_search(&log->segments, offsetof(struct segment, first_index), segment->first_index);
    struct segment *known = slot < log->segments.count ? ring_at(&log->segments, slot) : NULL;
    if (!known || known->number != segment->number) {
        RING_INSERT(&log->segments, struct segment, slot) = *segment;
    } else {
        struct segment before = *known;
        *known = *segment;
        known->damaged |= before.damaged;
        known->awaits_healing = before.awaits_healing;
    }
    log_pop_tail_through(log, segment->last_index);
    log->last_index = MAX(log->last_index, segment->last_index);
}

void log_note_fault(struct log *log, struct segment *segment, const struct error *fault)
{
    bool is_damage = segment_fault_is_damage(fault);
    if (segment->awaits_healing)
        return;
    segment->damaged = true;
    bool heals = healing_request(log, segment, fault);
    logger_error("%s%s", fault->text, is_damage && !heals ? STORE_DAMAGE_HINT : "");
    if (heals)
        return;
    log->has_damage |= is_damage;
    if (log->owner)
        log->owner->ops->read_failed(log->owner);
}

bool log_has_damage(const struct log *log)
{
    return log->has_damage;
}

void log_mark_essential(struct log *log)
{
    log->store->essential = log;
}

void log_keep_files(struct log *log)
{
    RING_EACH (segment, &log->segments, struct segment)
        segment->damaged = true;
}

uint64_t log_id(const struct log *log)
{
    return log->id;
}

void log_raise_durable(struct log *log, uint64_t index)
{
    log->durable_index = MAX(log->durable_index, index);
    if (log->owner)
        log->owner->ops->written(log->owner);
}

uint64_t log_snapshot_index(const struct log *log)
{
    return log->snapshot_index;
}

uint64_t log_last_index(const struct log *log)
{
    return log->last_index;
}

uint64_t log_durable_index(const struct log *log)
{
    return log->durable_index;
}

struct log_vote log_vote(const struct log *log)
{
    return log->vote;
}

size_t log_span_count(const struct log *log)
{
    return log->segments.count + 1;
}

struct log_span log_span(const struct log *log, size_t index)
{
    if (index < log->segments.count) {
        const struct segment *segment = ring_at(&log->segments, index);
        return (struct log_span){
            segment->offsets,
            segment->size,
            segment->last_timestamp,
            MIN(segment->live_count, segment->offsets.end - segment->offsets.first),
            segment->last_index,
            index + 1 < log->segments.count || segment->size >= log->segment_size || segment->sealed};
    }
    const struct entry *first = ring_first(&log->tail), *last = ring_last(&log->tail);
    if (!first)
        return (struct log_span){0};
    return (struct log_span){{first->offset, entry_end_offset(last)},
                             log->tail_size - log->tail.count * ENTRY_OVERHEAD,
                             last->timestamp,
                             log->tail_messages,
                             last->index,
                             false};
}
