/* The records inside a journal batch, and their meaning at start-up. Each is
 *
 *   u8 kind | u64 log id | u32 size | body
 *
 * and they are replayed in order. A batch is all or nothing. */

#include "core/base/scanner.h"
#include "store/internal.h"

enum record_kind {
    RECORD_ENTRY = 1, /* An entry, as in entry.h. */
    RECORD_SEGMENT,   /* Nine u64, as in record_segment(): this much of the file is durable, and more may follow. */
    RECORD_DROP,      /* u64 segment number. */
    RECORD_VOTE,      /* u64 term, u64 candidate. */
    RECORD_SNAPSHOT,  /* u64 index, u64 index below which the tail is dead, then the owner's bytes. */
    RECORD_FORGET,    /* Empty. The log is deleted, or about to be checkpointed. */
    RECORD_TRUNCATE,  /* u64 index of the last entry that stays. */
    RECORD_COMMIT,    /* u64 index up to which entries are known to have committed. */
    /* From version 2, last in each batch: u64 last index of the essential log, u64 whether a new generation may follow.
     * Only a check reads it. */
    RECORD_EXTENT,
};

/* Pass the result to buffer_end_long() after the rest of its body. */
static size_t begin_record(struct log *log, enum record_kind kind, const uint64_t *numbers, size_t count)
{
    struct buffer *out = &log->store->records;
    log->recorded = true;
    /* A segment's new size can wait for the next batch. flush.c marks the cases in which it cannot. */
    log->store->records_urgent |= kind != RECORD_SEGMENT && kind != RECORD_COMMIT && kind != RECORD_EXTENT;
    buffer_add_u8(out, (uint8_t)kind);
    buffer_add_u64(out, log->id);
    size_t start = buffer_begin_long(out);
    for (size_t i = 0; i < count; i++)
        buffer_add_u64(out, numbers[i]);
    return start;
}

static void add_record(struct log *log, enum record_kind kind, const uint64_t *numbers, size_t count, struct bytes rest)
{
    if (!log->persistent)
        return;
    size_t start = begin_record(log, kind, numbers, count);
    buffer_add(&log->store->records, rest);
    buffer_end_long(&log->store->records, start);
}

void record_entry(struct log *log, const struct entry *entry)
{
    add_record(log, RECORD_ENTRY, NULL, 0, entry_bytes(entry));
}

void record_segment(struct log *log, const struct segment *segment)
{
    uint64_t numbers[] = {segment->number,         segment->size,          segment->first_index,
                          segment->last_index,     segment->offsets.first, segment->offsets.end,
                          segment->last_timestamp, segment->live_count,    segment->sealed};
    add_record(log, RECORD_SEGMENT, numbers, LENGTH(numbers), BYTES(""));
}

void record_drop(struct log *log, const struct segment *segment)
{
    add_record(log, RECORD_DROP, &segment->number, 1, BYTES(""));
}

void record_vote(struct log *log)
{
    uint64_t numbers[] = {log->vote.term, log->vote.candidate};
    add_record(log, RECORD_VOTE, numbers, LENGTH(numbers), BYTES(""));
}

void record_snapshot(struct log *log)
{
    if (!log->persistent)
        return;
    const struct entry *first = ring_first(&log->tail);
    uint64_t numbers[] = {log->snapshot_index, MIN(first ? first->index : UINT64_MAX, log->snapshot_index + 1)};
    size_t start = begin_record(log, RECORD_SNAPSHOT, numbers, LENGTH(numbers));
    snapshot_cache_record(log);
    buffer_end_long(&log->store->records, start);
}

void record_forget(struct log *log)
{
    add_record(log, RECORD_FORGET, NULL, 0, BYTES(""));
}

void record_truncate(struct log *log)
{
    add_record(log, RECORD_TRUNCATE, &log->last_index, 1, BYTES(""));
}

void record_commit(struct log *log)
{
    if (log->commit_hint)
        add_record(log, RECORD_COMMIT, &log->commit_hint, 1, BYTES(""));
}

void record_extent(struct store *store)
{
    if (!store->essential || !store->essential->recorded || store->format_version == 0)
        return;
    uint64_t numbers[] = {store->essential->covered_index, store->may_rotate};
    add_record(store->essential, RECORD_EXTENT, numbers, LENGTH(numbers), BYTES(""));
}

static void replay_extent(struct store_check *check, struct scanner *body)
{
    uint64_t end = scan_u64(body), may_rotate = scan_u64(body);
    if (!check)
        return;
    check->essential_end = end;
    check->knows_essential_end = true;
    check->may_have_rotated = may_rotate;
}

static void replay_entry(struct log *log, struct scanner *body)
{
    if (!entry_is_intact(body->rest)) {
        scanner_fail(body);
        return;
    }
    struct entry entry = entry_parse(scan_bytes(body, entry_claimed_size(body->rest)), NULL);
    entry = entry_copy(&entry);
    uint64_t last_index = MAX(log->last_index, entry.index);
    log_push_tail(log, &entry);
    log->last_index = last_index;
}

static void replay_segment(struct log *log, struct scanner *body)
{
    struct segment segment = {.log_id = log->id};
    uint64_t *numbers[] = {&segment.number,        &segment.size,        &segment.first_index,    &segment.last_index,
                           &segment.offsets.first, &segment.offsets.end, &segment.last_timestamp, &segment.live_count};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        *numbers[i] = scan_u64(body);
    segment.sealed = scan_u64(body);
    log_put_segment(log, &segment);
    log->store->next_segment_number = MAX(log->store->next_segment_number, segment.number + 1);
}

static void replay_drop(struct log *log, struct scanner *body)
{
    size_t slot;
    if (log_find_segment(log, scan_u64(body), &slot))
        ring_remove(&log->segments, slot, 1);
}

static void replay_snapshot(struct log *log, struct scanner *body)
{
    log->snapshot_index = scan_u64(body);
    log->last_index = MAX(log->last_index, log->snapshot_index);
    log_pop_tail_through(log, scan_u64(body) - 1);
    log_note_snapshot_size(log, body->rest.size);
    snapshot_cache_put_copy(log, scan_bytes(body, body->rest.size));
}

static bool replay_record(struct log *log, enum record_kind kind, struct scanner *body)
{
    log->recorded = true;
    switch (kind) {
    case RECORD_ENTRY:
        replay_entry(log, body);
        break;
    case RECORD_SEGMENT:
        replay_segment(log, body);
        break;
    case RECORD_DROP:
        replay_drop(log, body);
        break;
    case RECORD_VOTE:
        log->vote.term = scan_u64(body);
        log->vote.candidate = scan_u64(body);
        break;
    case RECORD_SNAPSHOT:
        replay_snapshot(log, body);
        break;
    case RECORD_FORGET:
        log_free(log);
        break;
    case RECORD_TRUNCATE:
        log_truncate_tail(log, scan_u64(body));
        break;
    case RECORD_COMMIT:
        log->commit_hint = scan_u64(body);
        break;
    case RECORD_EXTENT:
        replay_extent(log->store->check, body);
        break;
    default:
        return false;
    }
    return scanner_done(body);
}

struct stored_record {
    uint8_t kind;
    uint64_t log_id;
    struct scanner body;
};

static struct stored_record scan_record(struct scanner *in)
{
    struct stored_record record;
    record.kind = scan_u8(in);
    record.log_id = scan_u64(in);
    record.body = scanner_of(scan_long(in));
    return record;
}

bool records_replay(void *context, struct bytes records, struct error *err)
{
    struct store *store = context;
    if (store->check)
        store->check->may_have_rotated = true;
    for (struct scanner in = scanner_of(records); in.rest.size;) {
        struct stored_record record = scan_record(&in);
        if (in.failed || !replay_record(log_find_or_create(store, record.log_id), record.kind, &record.body))
            return error_set(err, ERROR_INTERNAL,
                             "the journal holds a record of kind %u for log %" PRIu64 " that this broker cannot read",
                             record.kind, record.log_id);
    }
    return true;
}

static bool is_damaged_in_entries(struct bytes records)
{
    bool found = false;
    struct scanner in = scanner_of(records);
    while (in.rest.size) {
        struct stored_record record = scan_record(&in);
        found |= record.kind == RECORD_ENTRY && !entry_is_intact(record.body.rest);
    }
    return found && !in.failed;
}

static void note_damaged_entry(struct log *log, struct bytes bytes)
{
    /* The header may be the damaged part. */
    uint32_t count = entry_parse(bytes, NULL).count;
    check_note(log->store, log->id, "the journal's damage is in an entry whose header tells of %" PRIu32 " message(s)",
               count);
    RING_PUSH(&log->store->check->damaged_entries, struct damaged_entry) =
        (struct damaged_entry){log->id, log->last_index + 1, count <= bytes.size ? count : 1};
}

/* Only entries have their own checksums. A record's log id is trusted if the damage was found in some entry, or if its
 * entry is just the one that the log lacks next. */
void records_rescue(void *context, struct bytes records)
{
    struct store *store = context;
    bool trusts_ids = is_damaged_in_entries(records);
    store->check->knows_essential_end = false;
    store->check->may_have_rotated = true;
    for (struct scanner in = scanner_of(records); in.rest.size;) {
        struct stored_record record = scan_record(&in);
        if (record.kind != RECORD_ENTRY || record.body.rest.size < ENTRY_HEADER_SIZE)
            continue;
        struct log *log = trusts_ids ? log_find_or_create(store, record.log_id) : log_find(store, record.log_id);
        uint64_t index = entry_parse(record.body.rest, NULL).index;
        if (log && !entry_is_intact(record.body.rest))
            note_damaged_entry(log, record.body.rest);
        else if (log && (trusts_ids ? index > log->last_index : index == log->last_index + 1))
            replay_entry(log, &record.body);
    }
}
