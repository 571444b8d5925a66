#include "cluster/replica.h"

#include <inttypes.h>

#include "base/logger.h"
#include "base/scanner.h"
#include "cluster/consensus.h"

enum { SECTION_POSITION = 1 };

size_t snapshot_begin_section(struct buffer *out, uint8_t id)
{
    buffer_add_u8(out, id);
    return buffer_begin_long(out);
}

static struct replica_position position_after(const struct entry *entry)
{
    return (struct replica_position){entry->index, entry->term, entry_end_offset(entry), entry->timestamp};
}

static bool apply(void *context, const struct entry *entry, struct error *err)
{
    struct replica *replica = context;
    replica->applied = position_after(entry);
    if (entry->kind == ENTRY_BARRIER || entry->kind == ENTRY_MEMBERS || replica->ops->apply(replica, entry))
        return true;
    return error_set(err, REPLY_INTERNAL_ERROR, "entry %" PRIu64 " of its log cannot be read by this broker",
                     entry->index);
}

static void apply_committed(struct replica *replica)
{
    uint64_t committed = log_durable_index(replica->log);
    if (replica->consensus) {
        consensus_persisted(replica->consensus, committed, replica->loop->now);
        committed = MIN(committed, consensus_commit_index(replica->consensus));
    }
    for (struct entry *first; (first = ring_first(&replica->unapplied)) && first->index <= committed;) {
        struct entry entry = *first;
        struct error err;
        ring_pop(&replica->unapplied);
        if (!apply(replica, &entry, &err))
            logger_fatal("%s, although it has just written it", err.text);
        block_release(entry.block);
    }
    replica->ops->advanced(replica);
}

static void on_written(struct log_owner *owner)
{
    apply_committed(CONTAINER_OF(owner, struct replica, owner));
}

static void on_commit_task(struct task *task)
{
    apply_committed(CONTAINER_OF(task, struct replica, commit));
}

static uint64_t on_snapshot(struct log_owner *owner, struct buffer *out)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    size_t section = snapshot_begin_section(out, SECTION_POSITION);
    buffer_add_u64(out, replica->applied.term);
    buffer_add_u64(out, replica->applied.offset);
    buffer_add_u64(out, replica->applied.timestamp);
    buffer_end_long(out, section);
    replica->ops->save(replica, out);
    return replica->applied.index;
}

static struct range on_next_live(struct log_owner *owner, uint64_t from)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    return replica->ops->next_live(replica, from);
}

static bool restore_position(struct replica *replica, struct bytes bytes)
{
    struct scanner in = scanner_of(bytes);
    replica->applied.term = scan_u64(&in);
    replica->applied.offset = scan_u64(&in);
    replica->applied.timestamp = scan_u64(&in);
    return scanner_done(&in);
}

static bool restore(struct replica *replica, struct error *err)
{
    for (struct scanner in = scanner_of(log_recovered_snapshot(replica->log, &replica->applied.index)); in.rest.size;) {
        uint8_t id = scan_u8(&in);
        struct bytes bytes = scan_long(&in);
        if (in.failed ||
            !(id == SECTION_POSITION ? restore_position(replica, bytes) : replica->ops->restore(replica, id, bytes)))
            return error_set(err, REPLY_INTERNAL_ERROR, "section %u of its snapshot cannot be read by this broker", id);
    }
    return true;
}

bool replica_open(struct replica *replica, struct loop *loop, struct store *store, const struct replica_spec *spec,
                  struct error *err)
{
    *replica = (struct replica){
        .owner = {.written = on_written, .snapshot = on_snapshot, .next_live = on_next_live},
        .ops = spec->ops,
        .mode = spec->mode,
        .loop = loop,
        .log = log_open(store, spec->log_id, spec->mode != REPLICA_VOLATILE, spec->segment_size),
        .unapplied = RING_OF(struct entry),
        .commit.run = on_commit_task,
    };
    if (!restore(replica, err) || !log_replay(replica->log, apply, replica, err))
        return false;
    replica->proposed = replica->applied;
    log_adopt(replica->log, &replica->owner);
    return true;
}

void replica_close(struct replica *replica, bool delete)
{
    for (size_t i = 0; i < replica->unapplied.count; i++)
        block_release(((struct entry *)ring_at(&replica->unapplied, i))->block);
    ring_free(&replica->unapplied);
    task_cancel(&replica->commit);
    if (replica->consensus)
        consensus_stop(replica->consensus);
    if (delete)
        log_delete(replica->log);
}

static uint64_t append(struct replica *replica, struct entry entry, struct buffer *draft)
{
    log_append(replica->log, &entry, draft);
    replica->proposed = position_after(&entry);
    block_hold(entry.block);
    *(struct entry *)ring_push(&replica->unapplied) = entry;
    if (replica->mode == REPLICA_VOLATILE)
        loop_defer(replica->loop, &replica->commit);
    return entry.index;
}

static void start_consensus(struct replica *replica)
{
    if (replica->proposed.index == 0) {
        struct buffer draft = {0};
        entry_begin(&draft, 0);
        consensus_encode_founders(&draft);
        append(replica, (struct entry){.kind = ENTRY_MEMBERS, .term = 1}, &draft);
    }
    struct consensus_start start = {
        .term = MAX(log_vote(replica->log).term, replica->proposed.term) + 1,
        .last_index = replica->proposed.index,
        .last_term = replica->proposed.term,
    };
    log_set_vote(replica->log, (struct log_vote){start.term, CONSENSUS_SELF});
    replica->consensus = consensus_start(start, replica->loop->now);
}

uint64_t replica_term(struct replica *replica)
{
    if (replica->mode == REPLICA_RAFT && !replica->consensus)
        start_consensus(replica);
    return log_vote(replica->log).term;
}

static uint64_t propose(struct replica *replica, struct entry entry, struct buffer *draft)
{
    entry.term = replica_term(replica);
    if (replica->consensus) {
        uint64_t index = consensus_submit(replica->consensus, replica->loop->now);
        assert(index == log_last_index(replica->log) + 1);
    }
    return append(replica, entry, draft);
}

uint64_t replica_propose_messages(struct replica *replica, struct buffer *draft, struct range offsets,
                                  uint64_t timestamp)
{
    assert(offsets.first >= replica->proposed.offset && timestamp >= replica->proposed.timestamp);
    struct entry entry = {
        .kind = ENTRY_MESSAGES,
        .offset = offsets.first,
        .count = (uint32_t)(offsets.end - offsets.first),
        .timestamp = timestamp,
    };
    return propose(replica, entry, draft);
}

uint64_t replica_propose_control(struct replica *replica, struct buffer *draft)
{
    struct entry entry = {
        .kind = ENTRY_CONTROL,
        .offset = replica->proposed.offset,
        .timestamp = replica->proposed.timestamp,
    };
    return propose(replica, entry, draft);
}
