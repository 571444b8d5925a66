/* Fills and writes journal batches. There is no timer: each batch takes what arrived during the one before. A
 * checkpoint is part of that flow: it writes out the state of every log, a few per batch, at the start of a new
 * generation. */
#include "store/internal.h"
#include "store/journal/journal_batch.h"

enum {
    CHECKPOINT_SLICE = 256 * 1024, /* Bytes of checkpoint per batch. */
    CHECKPOINT_STEPS = 4096,       /* Roughly the most logs visited per batch. */
    CHECKPOINT_OVERHEAD = 256,     /* Bytes for each log. */
    RECORDS_DELAY = 50,            /* Until the journal knows a segment's size, damage there passes for a torn end. */
    RETAINED_BUFFER_MAX = 1024 * 1024,
    /* The files shrink if they have this much to spare, and less than that was written in so many milliseconds. */
    SHRINK_SIZE = 4 * 1024 * 1024,
    SHRINK_DELAY = 10000,
};

static void reset_records(struct buffer *records)
{
    if (records->capacity > RETAINED_BUFFER_MAX)
        buffer_free(records);
    records->size = 0;
    buffer_extend(records, JOURNAL_BATCH_HEADER_SIZE);
}

void checkpoint_begin(struct store *store)
{
    store->checkpoint_size = 0;
    store->checkpoint_cursor = 0;
    store->in_checkpoint = true;
}

void checkpoint_log(struct log *log)
{
    record_forget(log);
    record_vote(log);
    record_commit(log);
    if (log->owner && !log->cached_snapshot)
        gc_log(log);
    else
        record_snapshot(log);
    for (size_t i = 0; i < log->segments.count; i++)
        record_segment(log, ring_at(&log->segments, i));
    for (size_t i = 0, end = log_tail_after(log, log->covered_index); i < end; i++)
        record_entry(log, ring_at(&log->tail, i));
}

/* About what a checkpoint writes, if it carries that many bytes of tails. */
static uint64_t checkpoint_estimate(const struct store *store, uint64_t tails)
{
    return tails + 2 * store->state_size + (uint64_t)store->logs.count * CHECKPOINT_OVERHEAD;
}

/* The bytes that the journal must take if the segments can take no more. Writers pause long before the cap, which keeps
 * a few huge messages from growing the files permanently. */
static uint64_t unflushed_size(const struct store *store)
{
    return MIN(store->persistent_size, 4 * store->limits.tail_budget);
}

bool commit_lacks_room(const struct store *store)
{
    return unflushed_size(store) > store->commit.spare_room;
}

/* The room to keep for a checkpoint. It also covers the entries that wait for a segment, and some that are to come. */
static uint64_t checkpoint_room(const struct store *store)
{
    uint64_t tails = unflushed_size(store);
    return checkpoint_estimate(store, tails + MIN(tails, JOURNAL_RESERVE));
}

/* About what a checkpoint would write now. A few large messages can take it past the reserved room. */
static uint64_t checkpoint_cost(struct store *store)
{
    uint64_t carried = 0;
    LIST_EACH (log, &store->tails, struct log, in_tails)
        carried += log->persistent && log->tail_size > log->unwritten_size ? log->tail_size - log->unwritten_size : 0;
    return checkpoint_estimate(store, carried);
}

/* On a full disk the journal rotates without growing its files: when this file is used up, when most of what it holds
 * is dead, or when the other has much more room. For entries that do not fit, a little more is enough. */
static bool rotation_makes_room(const struct store *store, uint64_t cost)
{
    const struct journal *journal = &store->journal;
    uint64_t worthwhile = cost + MAX(cost, JOURNAL_RESERVE / 2);
    uint64_t more = store->commit.postponed_entries ? cost + JOURNAL_RESERVE / 4 : worthwhile;
    return journal_room(journal) < JOURNAL_RESERVE / 2 || journal->position >= worthwhile ||
           journal_next_room(journal) >= journal_room(journal) + more;
}

/* A small state can afford short generations, whose files soon stop growing. A large one must not spend most of the
 * journal on checkpoints. */
static uint64_t generation_size(const struct store *store)
{
    uint64_t most = store->limits.journal_size, affordable = 16 * checkpoint_estimate(store, store->persistent_size);
    return MAX(MIN(MAX(affordable, most / 8), most), 3 * store->checkpoint_size);
}

static bool checkpoint_is_due(struct store *store)
{
    const struct journal *journal = &store->journal;
    /* Checkpoints in direct succession would gain nothing, and would never end. */
    if (!journal->complete || store->batches_durable == store->checkpoint_batch || backup_holds_journal(store))
        return false;
    if (!journal->low_on_space && !store->wants_checkpoint && journal->position < generation_size(store))
        return false;
    uint64_t cost = checkpoint_cost(store);
    bool is_due = (!journal->low_on_space || rotation_makes_room(store, cost)) &&
                  journal_next_room(journal) >= cost + JOURNAL_RESERVE / 2;
    store->wants_checkpoint &= is_due;
    return is_due;
}

/* A batch announces each rotation, so that the loss of the idle file is known to have cost nothing. */
static void rotate_if_due(struct store *store)
{
    bool is_due = checkpoint_is_due(store);
    bool may_start =
        store->may_rotate || store->format_version == 0 || journal_room(&store->journal) < JOURNAL_RESERVE / 2;
    if (is_due && may_start) {
        journal_rotate(&store->journal);
        checkpoint_begin(store);
        store->wants_checkpoint = is_due = false;
    }
    store->records_urgent |= is_due || (store->wants_checkpoint && !backup_holds_journal(store));
    store->commit.announces_rotation = is_due || store->journal.low_on_space;
}

/* A log that is newer than the checkpoint may be included too, which does no harm. */
static void checkpoint_next_logs(struct store *store)
{
    for (struct hash_link *link = hash_scan(&store->logs, &store->checkpoint_cursor); link; link = link->next) {
        struct log *log = CONTAINER_OF(link, struct log, by_id);
        if (log->recorded)
            checkpoint_log(log);
    }
    store->in_checkpoint = store->checkpoint_cursor != 0;
}

static void continue_checkpoint(struct store *store)
{
    size_t start = store->records.size;
    for (size_t steps = 0;
         store->in_checkpoint && steps < CHECKPOINT_STEPS && store->records.size - start < CHECKPOINT_SLICE; steps++)
        checkpoint_next_logs(store);
    store->checkpoint_size += store->records.size - start;
    if (!store->journal.complete) {
        store->records_urgent = true;
        store->checkpoint_batch = store->batches_started + 1;
    }
}

/* Entries must reach the journal in order, so they wait while earlier ones are being flushed to a segment. */
static bool waits_for_flush(const struct log *log)
{
    return log->flush_index > log->covered_index || (flush_is_preferred(log) && !log->store->flush_out_of_space);
}

/* A batch that does not fit would hold up all that follow, and with them the deletions that make space. */
static bool waits_for_space(const struct log *log)
{
    const struct store *store = log->store;
    if (!store->flush_out_of_space && !store->journal_out_of_space)
        return false;
    /* The rest of a checkpoint needs the room, and would include these entries too. */
    if (log->unwritten_size && store->in_checkpoint)
        return true;
    uint64_t margin = log->unwritten_size > JOURNAL_BLOCK ? JOURNAL_RESERVE / 2 : JOURNAL_RESERVE / 8;
    return store->records.size + log->unwritten_size + margin > journal_room(&store->journal);
}

static void take_from(struct log *log, struct list *postponed)
{
    struct store *store = log->store;
    if (waits_for_space(log)) {
        list_add(postponed, &log->in_dirty);
    } else if (!waits_for_flush(log)) {
        for (size_t i = log_tail_after(log, log->covered_index); i < log->tail.count; i++)
            record_entry(log, ring_at(&log->tail, i));
        log->covered_index = log->last_index;
        log->unwritten_size = 0;
    }
    bool uncovered = log->covered_index > log->durable_index;
    if (log->owner && (log->snapshot_wanted || (uncovered && gc_is_worthwhile(log))))
        gc_when_prepared(log);
    if (uncovered || log->hard_state_batch > store->batches_started) {
        log->batch_index = log->covered_index;
        list_add(&store->commit.logs, &log->in_batch);
        store->records_urgent = true;
    }
}

static void submit_batch(struct store *store)
{
    struct commit *commit = &store->commit;
    store->may_rotate = commit->announces_rotation;
    record_extent(store);
    struct buffer spare = commit->records;
    commit->records = store->records;
    store->records = spare;
    reset_records(&store->records);
    store->records_urgent = false;
    commit->gaps = store->gaps;
    store->gaps = RING_OF(struct record_gap);
    ring_free(&commit->to_remove);
    commit->to_remove = store->to_remove;
    store->to_remove = RING_OF(struct segment);
    commit->plan = (struct journal_plan){!store->in_checkpoint, checkpoint_room(store), store->format_version,
                                         store->wants_shrink && !store->wants_checkpoint && !store->in_checkpoint &&
                                             !store->backup};
    store->wants_shrink &= store->wants_checkpoint || store->in_checkpoint;
    store->recent_size += batch_extent(commit->records.size);
    backup_note_submitted(store);
    timer_cancel(store->loop, &store->records_deadline);
    commit->in_flight = true;
    store->batches_started++;
    store_submit(store, DISK_JOURNAL, &commit->job);
}

void commit_start(struct store *store)
{
    if (store->commit.in_flight)
        return;
    rotate_if_due(store);
    store->commit.spare_room = MAX(journal_room(&store->journal), JOURNAL_RESERVE) - JOURNAL_RESERVE;
    /* Only a batch makes the files grow. */
    store->records_urgent |= commit_lacks_room(store) && !store->journal_out_of_space;
    continue_checkpoint(store);
    gc_continue(store);
    struct list postponed;
    list_init(&postponed);
    for (struct log *log; (log = LIST_POP(&store->dirty, struct log, in_dirty));)
        take_from(log, &postponed);
    store->commit.postponed_entries = !list_empty(&postponed);
    list_move_all(&store->dirty, &postponed);
    if (store->records_urgent)
        submit_batch(store);
    else if (store->records.size > JOURNAL_BATCH_HEADER_SIZE && !timer_is_set(&store->records_deadline))
        timer_set(store->loop, &store->records_deadline, RECORDS_DELAY);
}

static void write_batch(struct disk_job *job, struct disk *disk)
{
    struct store *store = CONTAINER_OF(job, struct store, commit.job);
    gaps_fill(&store->commit.gaps, &store->commit.records);
    store->commit.written = journal_write(&store->journal, &store->commit.records, store->commit.plan);
}

static bool is_oversized(const struct store *store)
{
    uint64_t needed =
        2 * (JOURNAL_FIRST_SIZE + checkpoint_room(store)) + checkpoint_estimate(store, store->persistent_size);
    return store->journal.sizes[0] + store->journal.sizes[1] > needed + SHRINK_SIZE;
}

/* A checkpoint comes first, which leaves little in the file that is in use. */
static void on_shrink_timer(struct timer *timer)
{
    struct store *store = CONTAINER_OF(timer, struct store, shrink_timer);
    if (store->recent_size >= SHRINK_SIZE || store->backup) {
        timer_set(store->loop, timer, SHRINK_DELAY);
    } else {
        store->wants_checkpoint = store->wants_shrink = true;
        store_schedule(store);
    }
    store->recent_size = 0;
}

static void batch_written(struct disk_job *job)
{
    struct store *store = CONTAINER_OF(job, struct store, commit.job);
    struct commit *commit = &store->commit;
    store_job_ended(store, DISK_JOURNAL);
    store_note_space(store, &store->journal_out_of_space, !commit->written || store->journal.low_on_space);
    if (store->journal_out_of_space)
        timer_set(store->loop, &commit->retry, STORE_RETRY_DELAY);
    commit->refused = !commit->written;
    if (commit->refused)
        return;
    commit->in_flight = false;
    store->batches_durable++;
    gaps_free(&commit->gaps);
    backup_note_written(store);
    if (!timer_is_set(&store->shrink_timer) && !store->wants_shrink && !commit->plan.shrinks && is_oversized(store)) {
        store->recent_size = 0;
        timer_set(store->loop, &store->shrink_timer, SHRINK_DELAY);
    }
    store_remove_segments(store, &commit->to_remove);
    for (struct log *log; (log = LIST_POP(&commit->logs, struct log, in_batch));)
        log_raise_durable(log, log->batch_index);
}

/* Writes the batch that did not fit, or else an empty one, to learn whether there is space again. */
static void retry(struct timer *timer)
{
    struct store *store = CONTAINER_OF(timer, struct store, commit.retry);
    if (store->commit.refused) {
        store->commit.refused = false;
        store_submit(store, DISK_JOURNAL, &store->commit.job);
    } else if (store->journal_out_of_space) {
        /* Dead tails count against the checkpoint that would make room. */
        LIST_EACH (log, &store->tails, struct log, in_tails)
            log_release(log, 0);
        store->records_urgent = true;
        store_schedule(store);
    }
}

static void on_records_deadline(struct timer *timer)
{
    struct store *store = CONTAINER_OF(timer, struct store, records_deadline);
    store->records_urgent = true;
    store_schedule(store);
}

void commit_init(struct store *store)
{
    store->commit = (struct commit){
        .job = {.work = write_batch, .done = batch_written},
        .to_remove = RING_OF(struct segment),
        .retry.fire = retry,
    };
    store->records_deadline.fire = on_records_deadline;
    store->shrink_timer.fire = on_shrink_timer;
    store->to_remove = RING_OF(struct segment);
    store->gaps = RING_OF(struct record_gap);
    list_init(&store->commit.logs);
    list_init(&store->dirty);
    reset_records(&store->records);
}
