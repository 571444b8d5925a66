#include "store/segment/healing.h"

#include <inttypes.h>

#include "core/base/logger.h"
#include "store/internal.h"
#include "store/segment/segment_scan.h"

enum {
    /* Milliseconds. */
    POLL_INTERVAL = 10,
    PATIENCE = 3000, /* For a snapshot, or for a peer's next entry. */
    RETRY_DELAY = 60000,
    FETCHED_SIZE_MAX = 32 * 1024 * 1024, /* After more damage than this, a member is rebuilt. */
};

enum healing_phase { PHASE_PREPARING, PHASE_SCANNING, PHASE_FETCHING, PHASE_COPYING };

/* It holds no pointer to its log, which may be deleted meanwhile. */
struct healing {
    struct disk_job job;
    struct store *store;
    enum healing_phase phase;
    struct timer timer;
    uint64_t deadline;
    bool persistent;
    struct segment old;
    struct error fault;
    /* What a scan has found. */
    struct ranges indexes, offsets;
    uint64_t damaged_size, scanned_size;
    uint64_t next_index, next_offset;
    bool follows_damage;
    struct ring fetched; /* Holds struct entry. */
    size_t fetched_size, fetched_used;
    struct ring losses;
    struct segment_writer writer;
};

/* Returns NULL if the segment has gone or changed. */
static struct segment *find_old(const struct healing *healing, struct log **log, size_t *slot)
{
    *log = log_find(healing->store, healing->old.log_id);
    struct segment *old = *log ? log_find_segment(*log, healing->old.number, slot) : NULL;
    bool is_same = old && old->size == healing->old.size && old->last_index == healing->old.last_index;
    return is_same || healing->phase == PHASE_PREPARING ? old : NULL;
}

void healing_free(struct store *store)
{
    struct healing *healing = store->healing;
    if (!healing)
        return;
    timer_cancel(store->loop, &healing->timer);
    ranges_free(&healing->indexes);
    ranges_free(&healing->offsets);
    entries_release(&healing->fetched);
    ring_free(&healing->losses);
    free(healing);
    store->healing = NULL;
}

static void finish(struct healing *healing)
{
    struct store *store = healing->store;
    for (struct log_reader *reader; (reader = LIST_POP(&store->waiting_readers, struct log_reader, in_store));)
        loop_defer(store->loop, reader->wake);
    healing_free(store);
    store_schedule(store);
}

/* The readers then get the fault, and a member that has peers is rebuilt from them. */
static void give_up(struct healing *healing, const char *cause)
{
    struct log *log;
    size_t slot;
    struct segment *old = find_old(healing, &log, &slot);
    if (old) {
        old->awaits_healing = false;
        log->heals_from = healing->store->loop->now + RETRY_DELAY;
        struct error fault;
        error_format(&fault, ERROR_INTERNAL, "%s is damaged, and is not repaired now: %s", segment_path(old).text,
                     cause);
        log_note_fault(log, old, &fault);
    }
    finish(healing);
}

/* ---- On the disk thread ---- */

static void reach(struct healing *healing, uint64_t index, uint64_t offset)
{
    if (healing->follows_damage && index > healing->next_index)
        ranges_add(&healing->indexes, (struct range){healing->next_index, index});
    if (healing->follows_damage && offset > healing->next_offset)
        ranges_add(&healing->offsets, (struct range){healing->next_offset, offset});
    healing->follows_damage = false;
}

static bool note_entry(void *context, const struct entry *entry, struct error *err)
{
    struct healing *healing = context;
    reach(healing, entry->index, entry->offset);
    healing->next_index = entry->index + 1;
    healing->next_offset = entry_end_offset(entry);
    return true;
}

static void note_damage(void *context, struct range bytes)
{
    struct healing *healing = context;
    healing->follows_damage = true;
    healing->scanned_size += bytes.end - bytes.first;
}

static void scan(struct disk_job *job, struct disk *disk)
{
    struct healing *healing = CONTAINER_OF(job, struct healing, job);
    healing->next_index = healing->old.first_index;
    healing->next_offset = healing->old.offsets.first;
    segment_scan(disk, &healing->old, &(struct segment_scan){note_entry, note_damage, healing, true}, &healing->fault);
    reach(healing, healing->old.last_index + 1, healing->old.offsets.end);
    healing->damaged_size = healing->scanned_size;
    healing->scanned_size = 0;
}

static void copy_fetched(struct healing *healing, uint64_t end_index)
{
    for (; healing->fetched_used < healing->fetched.count; healing->fetched_used++) {
        const struct entry *entry = ring_at(&healing->fetched, healing->fetched_used);
        if (entry->index >= end_index)
            return;
        segment_writer_add(&healing->writer, entry);
    }
}

static bool copy_entry(void *context, const struct entry *entry, struct error *err)
{
    struct healing *healing = context;
    copy_fetched(healing, entry->index);
    segment_writer_add(&healing->writer, entry);
    return true;
}

static void copy(struct disk_job *job, struct disk *disk)
{
    struct healing *healing = CONTAINER_OF(job, struct healing, job);
    struct segment_writer *writer = &healing->writer;
    struct error *fault = &healing->fault;
    segment_writer_open(writer, disk, &(struct segment){writer->segment.log_id, .number = writer->segment.number});
    bool ok = segment_scan(disk, &healing->old, &(struct segment_scan){copy_entry, note_damage, healing, true}, fault);
    copy_fetched(healing, UINT64_MAX);
    if (!segment_writer_finish(writer))
        ok = error_set(fault, ERROR_UNAVAILABLE, "the disk has no room for a copy");
    if (ok && healing->scanned_size != healing->damaged_size)
        ok = error_set(fault, ERROR_UNAVAILABLE, "it reads differently each time");
    ok = ok && losses_append(disk, &healing->losses, fault);
    bool is_kept = ok && writer->segment.first_index;
    segment_writer_close(writer, !is_kept, is_kept && healing->persistent);
    if (is_kept && healing->persistent)
        disk_sync_names(disk, SEGMENT_DIRECTORY);
}

/* ---- The steps ---- */

static void swap(struct healing *healing, struct log *log, size_t slot)
{
    struct segment *old = ring_at(&log->segments, slot), new = healing->writer.segment;
    logger_warning("%s is repaired: %" PRIu64 " bytes were damaged, %" PRIu32 " entries came from another member",
                   segment_path(old).text, healing->damaged_size, healing->fetched.count);
    record_drop(log, old);
    store_schedule_removal(log->store, old);
    new.sealed = old->sealed || slot + 1 == log->segments.count;
    new.live_count = MIN(new.live_count, old->live_count);
    if (new.first_index) {
        *old = new;
        record_segment(log, old);
    } else {
        ring_remove(&log->segments, slot, 1);
    }
    log->store->healed_count++;
}

static void copied(struct disk_job *job)
{
    struct healing *healing = CONTAINER_OF(job, struct healing, job);
    store_job_ended(healing->store, DISK_CLEANUP);
    if (healing->fault.code) {
        give_up(healing, healing->fault.text);
        return;
    }
    struct log *log;
    size_t slot;
    RING_EACH (loss, &healing->losses, const struct loss)
        losses_add(healing->store, loss);
    if (find_old(healing, &log, &slot))
        swap(healing, log, slot);
    else if (healing->writer.segment.first_index)
        store_schedule_removal(healing->store, &healing->writer.segment);
    if (log && log->owner && healing->losses.count)
        log->owner->ops->lost(log->owner, &healing->losses);
    finish(healing);
}

static void start_copy(struct healing *healing)
{
    healing->phase = PHASE_COPYING;
    timer_cancel(healing->store->loop, &healing->timer);
    healing->writer.segment = (struct segment){healing->old.log_id, .number = healing->store->next_segment_number++};
    healing->job = (struct disk_job){.work = copy, .done = copied};
    store_submit(healing->store, DISK_CLEANUP, &healing->job);
}

/* Messages that had been settled are no loss. */
static void list_losses(struct healing *healing, struct log *log)
{
    for (struct range gap = {0}; (gap = ranges_from(&healing->offsets, gap.end)).first < UINT64_MAX;) {
        for (struct range live = {0, gap.first};
             live.end < gap.end && (live = log->owner->ops->next_live(log->owner, live.end)).first < gap.end;) {
            struct loss *loss = ring_push(&healing->losses);
            *loss = (struct loss){
                log->store->loop->wall, log->id, {MAX(live.first, gap.first), MIN(live.end, gap.end)}, ""};
            snprintf(loss->file, sizeof loss->file, "%s", segment_path(&healing->old).text);
        }
    }
}

static void await_progress(struct healing *healing, enum healing_phase phase)
{
    healing->phase = phase;
    healing->deadline = healing->store->loop->now + PATIENCE;
    timer_set(healing->store->loop, &healing->timer, POLL_INTERVAL);
}

static void scanned(struct disk_job *job)
{
    struct healing *healing = CONTAINER_OF(job, struct healing, job);
    store_job_ended(healing->store, DISK_CLEANUP);
    struct log *log;
    size_t slot;
    /* A copy would fail its readers in the same way. */
    if (healing->fault.code == 0 && healing->damaged_size == 0)
        error_format(&healing->fault, ERROR_INTERNAL, "all its checksums are right");
    if (!find_old(healing, &log, &slot) || healing->fault.code) {
        give_up(healing, healing->fault.text);
        return;
    }
    enum healing_source source = log->owner->ops->healing_source(log->owner);
    if (source == HEALING_ALONE || ranges_count(&healing->indexes) == 0) {
        list_losses(healing, log);
        start_copy(healing);
    } else if (source == HEALING_NONE || healing->damaged_size > FETCHED_SIZE_MAX) {
        give_up(healing, source == HEALING_NONE ? "no other member can be asked" : "too much of it is missing");
    } else {
        await_progress(healing, PHASE_FETCHING);
        log->owner->ops->fetch(log->owner);
    }
}

/* A snapshot must cover the segment first, because the next start could not replay entries that are missing. */
static void on_timer(struct timer *timer)
{
    struct healing *healing = CONTAINER_OF(timer, struct healing, timer);
    struct log *log;
    size_t slot;
    const struct segment *old = find_old(healing, &log, &slot);
    if (!old || healing->store->loop->now >= healing->deadline) {
        give_up(healing,
                healing->phase == PHASE_FETCHING ? "no other member answers" : "its entries have not committed");
        return;
    }
    bool is_ready = old->last_index <= log->snapshot_index && !(log->flush_index && slot + 1 == log->segments.count);
    if (healing->phase == PHASE_PREPARING && is_ready) {
        healing->old = *old;
        healing->phase = PHASE_SCANNING;
        healing->job = (struct disk_job){.work = scan, .done = scanned};
        store_submit(healing->store, DISK_CLEANUP, &healing->job);
        return;
    }
    if (healing->phase == PHASE_PREPARING)
        gc_want_snapshot(log);
    timer_set(healing->store->loop, timer, POLL_INTERVAL);
}

void healing_start(struct store *store)
{
    for (struct log *log;
         !store->healing && !store->shutting_down && (log = LIST_FIRST(&store->to_heal, struct log, in_to_heal));) {
        RING_EACH (segment, &log->segments, const struct segment) {
            if (!segment->awaits_healing)
                continue;
            struct healing *healing = store->healing = xmalloc(sizeof *healing);
            *healing = (struct healing){.store = store,
                                        .timer.fire = on_timer,
                                        .persistent = log->persistent,
                                        .old = *segment,
                                        .fetched = RING_OF(struct entry),
                                        .losses = RING_OF(struct loss)};
            await_progress(healing, PHASE_PREPARING);
            return;
        }
        list_remove(&log->in_to_heal);
    }
    /* Their segment may have been dropped before its turn came. */
    for (struct log_reader *reader; !store->healing && !store->shutting_down &&
                                    (reader = LIST_POP(&store->waiting_readers, struct log_reader, in_store));)
        loop_defer(store->loop, reader->wake);
}

bool healing_request(struct log *log, struct segment *segment, const struct error *fault)
{
    bool is_bad_data = fault->code == ERROR_INTERNAL || fault->code == ERROR_NOT_FOUND;
    if (!is_bad_data || !log->owner || log->store->loop->now < log->heals_from ||
        log->owner->ops->healing_source(log->owner) == HEALING_NONE)
        return false;
    segment->awaits_healing = true;
    list_add(&log->store->to_heal, &log->in_to_heal);
    store_schedule(log->store);
    return true;
}

bool healing_is_awaited(const struct log *log, uint64_t index)
{
    RING_EACH (segment, &log->segments, const struct segment)
        if (segment->last_index >= index)
            return segment->awaits_healing;
    return false;
}

/* ---- Entries from another member ---- */

static struct healing *fetching(const struct log *log)
{
    struct healing *healing = log->store->healing;
    return healing && healing->phase == PHASE_FETCHING && healing->old.log_id == log->id ? healing : NULL;
}

uint64_t healing_next_missing(const struct log *log, uint64_t index, uint64_t *through)
{
    const struct healing *healing = fetching(log);
    if (!healing)
        return 0;
    *through = healing->old.last_index;
    return MAX(ranges_from(&healing->indexes, index).first, index);
}

void healing_add(struct log *log, const struct entry *entry)
{
    struct healing *healing = fetching(log);
    if (!healing || ranges_next_absent(&healing->indexes, entry->index) == entry->index)
        return;
    RING_PUSH(&healing->fetched, struct entry) = entry_copy(entry);
    healing->fetched_size += entry_bytes(entry).size;
    if (healing->fetched_size > 2 * FETCHED_SIZE_MAX)
        give_up(healing, "too much of it is missing");
    else
        await_progress(healing, PHASE_FETCHING);
}

void healing_end_fetch(struct log *log, bool is_complete)
{
    struct healing *healing = fetching(log);
    if (healing && is_complete)
        start_copy(healing);
    else if (healing)
        give_up(healing, "no other member has the entries");
}
