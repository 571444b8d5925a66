#include "cluster/replica.h"

#include "cluster/producer_sequence.h"
#include "cluster/raft/raft_group.h"
#include "core/base/logger.h"
#include "store/check/check.h"
#include "store/check/losses.h"

enum { SECTION_POSITION = 1, SECTION_MEMBERS, SECTION_PRODUCER_SEQUENCES, SECTION_KEYS, SECTION_FENCE };

/* Milliseconds for which a member does not lead after a failed read that may not recur. */
enum { UNREADABLE_TIME = 60000 };

size_t snapshot_begin_section(struct buffer *out, uint8_t id)
{
    buffer_add_u8(out, id);
    return buffer_begin_long(out);
}

static struct replica_position position_after(const struct entry *entry)
{
    return (struct replica_position){entry->index, entry->term, entry_end_offset(entry), entry->timestamp};
}

/* ---- Applying ---- */

static bool apply_members(struct replica *replica, const struct entry *entry)
{
    if (!members_parse_change(entry->payload, &replica->group->members))
        return false;
    replica->group->members_index = entry->index;
    return true;
}

/* A fence is a barrier whose payload is its number. */
static bool read_fence(struct replica *replica, struct bytes bytes)
{
    struct scanner in = scanner_of(bytes);
    if (bytes.size)
        replica->fence = scan_varint(&in);
    return scanner_done(&in);
}

static struct dedup_keys *keys_of(struct replica *replica)
{
    if (!replica->keys)
        replica->keys = dedup_keys_create(replica->key_pool, replica->label);
    return replica->keys;
}

static void forget_trailers(struct replica *replica)
{
    ring_free(&replica->producer_sequences);
    dedup_keys_destroy(replica->keys);
    dedup_keys_destroy(replica->transient_keys);
    replica->keys = replica->transient_keys = NULL;
}

static bool apply_trailer(struct replica *replica, const struct entry *entry)
{
    struct scanner in = scanner_of(bytes_skip(entry->payload, entry_body(entry).size));
    return (!dedup_keys_is_in_trailer(in.rest) || dedup_keys_merge_trailer(keys_of(replica), &in, entry->timestamp)) &&
           producer_sequences_merge(&replica->producer_sequences, in.rest);
}

/* Offsets and time never go back, and only messages move the offset, unless entries have been lost. */
static bool check_follows(const struct replica *replica, struct replica_position before, const struct entry *entry,
                          struct error *err)
{
    bool follows = entry->offset >= before.offset && entry->offset <= INT64_MAX &&
                   entry->timestamp >= before.timestamp &&
                   (entry->kind == ENTRY_MESSAGES ||
                    (entry->count == 0 && (entry->offset == before.offset || replica->is_repairing)));
    return follows ||
           error_set(err, ERROR_INTERNAL, "entry %" PRIu64 " of its log contradicts the one before", entry->index);
}

static bool refuse_unreadable(const struct entry *entry, struct error *err)
{
    return error_set(err, ERROR_INTERNAL, "entry %" PRIu64 " of its log cannot be read by this broker", entry->index);
}

bool replica_apply(struct replica *replica, const struct entry *entry, struct error *err)
{
    if (!check_follows(replica, replica->applied, entry, err))
        return false;
    replica->applied = position_after(entry);
    bool ok = apply_trailer(replica, entry);
    if (entry->kind == ENTRY_MEMBERS)
        ok = ok && replica->group && apply_members(replica, entry);
    else if (entry->kind == ENTRY_BARRIER)
        ok = ok && read_fence(replica, entry->payload);
    else
        ok = ok && replica->ops->apply(replica, entry);
    return ok || refuse_unreadable(entry, err);
}

static bool apply_through(struct replica *replica, uint64_t index, struct error *err)
{
    bool ok = true;
    for (struct entry *first; ok && (first = ring_first(&replica->unapplied)) && first->index <= index;) {
        struct entry entry = *first;
        ring_pop(&replica->unapplied);
        ok = replica_apply(replica, &entry, err);
        block_release(entry.block);
    }
    return ok;
}

static bool is_saving(const struct replica *replica)
{
    return replica->group && replica->group->writer;
}

static void apply_committed(struct replica *replica)
{
    if (is_saving(replica))
        return;
    struct error err;
    uint64_t committed = log_durable_index(replica->log);
    if (replica->group)
        committed = MIN(committed, group_commit_index(replica->group));
    if (!apply_through(replica, committed, &err))
        logger_fatal("%s, although it has committed", err.text);
    replica->ops->advanced(replica);
    if (replica->group)
        group_applied(replica->group);
}

static void on_written(struct log_owner *owner)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    if (replica->group)
        group_written(replica->group);
    task_cancel(&replica->commit);
    apply_committed(replica);
}

static void on_commit_task(struct task *task)
{
    apply_committed(CONTAINER_OF(task, struct replica, commit));
}

/* ---- Snapshots ---- */

void replica_save_own(struct replica *replica, struct buffer *out)
{
    size_t section = snapshot_begin_section(out, SECTION_POSITION);
    buffer_add_u64(out, replica->applied.term);
    buffer_add_u64(out, replica->applied.offset);
    buffer_add_u64(out, replica->applied.timestamp);
    buffer_end_long(out, section);
    if (replica->group) {
        section = snapshot_begin_section(out, SECTION_MEMBERS);
        buffer_add_u64(out, replica->group->members_index);
        members_encode(&replica->group->members, out);
        buffer_end_long(out, section);
        section = snapshot_begin_section(out, SECTION_PRODUCER_SEQUENCES);
        producer_sequences_encode(&replica->producer_sequences, out);
        buffer_end_long(out, section);
    }
    if (replica->keys) {
        section = snapshot_begin_section(out, SECTION_KEYS);
        dedup_keys_save(replica->keys, out);
        buffer_end_long(out, section);
    }
    if (replica->fence) {
        section = snapshot_begin_section(out, SECTION_FENCE);
        buffer_add_varint(out, replica->fence);
        buffer_end_long(out, section);
    }
}

void replica_save(struct replica *replica, struct buffer *out)
{
    replica_save_own(replica, out);
    replica->ops->save(replica, out);
}

static bool restore_section(struct replica *replica, uint8_t id, struct bytes bytes)
{
    struct scanner in = scanner_of(bytes);
    if (id == SECTION_POSITION) {
        replica->applied.term = scan_u64(&in);
        replica->applied.offset = scan_u64(&in);
        replica->applied.timestamp = scan_u64(&in);
        return scanner_done(&in) && replica->applied.offset <= INT64_MAX;
    }
    if (id == SECTION_MEMBERS && replica->group) {
        replica->group->members_index = scan_u64(&in);
        replica->group->members = members_scan(&in);
        return scanner_done(&in);
    }
    if (id == SECTION_FENCE)
        return read_fence(replica, bytes);
    if (id == SECTION_KEYS)
        return dedup_keys_restore(keys_of(replica), bytes);
    return id == SECTION_PRODUCER_SEQUENCES ? producer_sequences_merge(&replica->producer_sequences, bytes)
                                            : replica->ops->restore(replica, id, bytes);
}

static bool restore(struct replica *replica, struct bytes snapshot, struct error *err)
{
    for (struct scanner in = scanner_of(snapshot); in.rest.size;) {
        uint8_t id = scan_u8(&in);
        struct bytes bytes = scan_long(&in);
        if (in.failed || !restore_section(replica, id, bytes))
            return error_set(err, ERROR_INTERNAL, "section %u of its snapshot cannot be read by this broker", id);
    }
    return true;
}

static void drop_unapplied_after(struct replica *replica, uint64_t index)
{
    for (struct entry *last; (last = ring_last(&replica->unapplied)) && last->index > index; replica->unapplied.count--)
        block_release(last->block);
    const struct entry *last = ring_last(&replica->unapplied);
    replica->proposed = last ? position_after(last) : replica->applied;
}

void replica_install(struct replica *replica, uint64_t index, struct bytes snapshot)
{
    struct error err;
    snapshot_writer_end(replica->group);
    forget_trailers(replica);
    replica->ops->reset(replica);
    replica->applied.index = index;
    if (!restore(replica, snapshot, &err))
        logger_fatal("the leader of log %" PRIu64 " is newer than this node: %s", replica->group->log_id, err.text);
    drop_unapplied_after(replica, 0);
    loop_defer(replica->loop, &replica->commit);
}

static bool on_prepare_snapshot(struct log_owner *owner)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    return !replica->ops->save_slice || snapshot_writer_begin(replica->group);
}

static uint64_t on_snapshot(struct log_owner *owner, struct buffer *out)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    if (is_saving(replica))
        *out = snapshot_writer_finish(replica->group);
    else
        replica_save(replica, out);
    return replica->applied.index;
}

static struct range on_next_live(struct log_owner *owner, uint64_t from)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    return replica->ops->next_live(replica, from);
}

static uint64_t on_first_needed(struct log_owner *owner)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    return replica->group ? replications_first_needed(replica->group) : UINT64_MAX;
}

static void note_unreadable(struct replica *replica)
{
    struct raft_group *group = replica->group;
    group->unreadable_until = log_has_damage(replica->log) ? UINT64_MAX : replica->loop->now + UNREADABLE_TIME;
    list_add(&group->cluster->damaged, &group->in_damaged);
}

static void on_read_failed(struct log_owner *owner)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    if (!replica->group)
        return;
    note_unreadable(replica);
    replica->group->cluster->found_damage(replica->group->cluster);
}

bool replica_is_sole(const struct replica *replica)
{
    const struct raft_group *group = replica->group;
    return !group || (members_voter_count(&group->members) == 1 && members_have_voter(&group->members, group->self));
}

static enum healing_source on_healing_source(struct log_owner *owner)
{
    const struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    if (replica_is_sole(replica))
        return HEALING_ALONE;
    const struct raft_group *group = replica->group;
    for (size_t i = 0; i < group->members.count && cluster_supports(group->cluster, FEATURE_VERSION_2); i++)
        if (group->members.ids[i] != group->self && group_reaches(group, group->members.ids[i]))
            return HEALING_FROM_PEER;
    return HEALING_NONE;
}

static void on_fetch(struct log_owner *owner)
{
    entry_fetch_start(CONTAINER_OF(owner, struct replica, owner)->group);
}

static void on_lost(struct log_owner *owner, const struct ring *losses)
{
    struct replica *replica = CONTAINER_OF(owner, struct replica, owner);
    RING_EACH (loss, losses, const struct loss)
        logger_error("%s has lost %" PRIu64 " message(s), at offsets %" PRIu64 " to %" PRIu64 ", to the damage in %s",
                     replica->label ? replica->label : "a log", loss->offsets.end - loss->offsets.first,
                     loss->offsets.first, loss->offsets.end - 1, loss->file);
    if (replica->ops->lost)
        replica->ops->lost(replica);
}

bool replica_is_unreadable(const struct replica *replica)
{
    return replica->loop->now < replica->group->unreadable_until;
}

/* ---- Opening and closing ---- */

static void keep_unapplied(struct replica *replica, struct entry entry)
{
    replica->proposed = position_after(&entry);
    RING_PUSH(&replica->unapplied, struct entry) = entry;
}

static bool is_alone(const struct replica *replica)
{
    return !replica->group || (replica->unapplied.count == 0 && group_is_alone(replica->group));
}

/* What a sole member has made durable has committed. In a larger group, entries wait for a leader to commit them. */
static bool replay(void *context, const struct entry *entry, struct error *err)
{
    struct replica *replica = context;
    if (!replica->group || entry->index <= log_commit_hint(replica->log) ||
        (is_alone(replica) && entry->kind != ENTRY_MEMBERS))
        return replica_apply(replica, entry, err);
    if (!check_follows(replica, replica->unapplied.count ? replica->proposed : replica->applied, entry, err))
        return false;
    /* A change of members counts before it has committed. */
    if (entry->kind == ENTRY_MEMBERS && !members_parse_change(entry->payload, &(struct members){0}))
        return refuse_unreadable(entry, err);
    keep_unapplied(replica, entry_copy(entry));
    return true;
}

/* The first entry of a group would name its initial members. All of them know it, so it is never stored. */
static void start_from(struct replica *replica, const struct members *founders)
{
    log_skip_first(replica->log);
    replica->proposed = replica->applied = (struct replica_position){.index = 1, .term = 1};
    replica->group->members = *founders;
    replica->group->members_index = 1;
}

static struct members only(uint64_t member)
{
    struct members members = {0};
    members_put(&members, member, true);
    return members;
}

static bool recover(struct replica *replica, struct store *store, const struct replica_spec *spec, struct error *err)
{
    if (!restore(replica, log_recovered_snapshot(replica->log, &replica->applied.index), err))
        return false;
    /* Entries with no snapshot before them come from replica_bootstrap(). */
    if (replica->group && replica->group->members.count == 0 && (spec->founders || log_last_index(replica->log) > 1)) {
        struct members alone = only(spec->self);
        start_from(replica, spec->founders ? spec->founders : &alone);
    }
    if (log_needs_repair(replica->log) ? !replica_repair(replica, store, spec->needs_every_entry, err)
                                       : !log_replay(replica->log, replay, replica, err))
        return false;
    drop_unapplied_after(replica, UINT64_MAX);
    return true;
}

bool replica_open(struct replica *replica, struct cluster *cluster, const struct replica_spec *spec, struct error *err)
{
    static const struct log_owner_ops owner_ops = {
        on_written,     on_prepare_snapshot, on_snapshot, on_next_live, on_first_needed,
        on_read_failed, on_healing_source,   on_fetch,    on_lost};
    *replica = (struct replica){
        .owner.ops = &owner_ops,
        .ops = spec->ops,
        .mode = spec->mode,
        .loop = cluster->mesh.loop,
        .log = log_open(cluster->store, spec->log_id, spec->mode != REPLICA_VOLATILE, spec->segment_size),
        .unapplied = RING_OF(struct entry),
        .producer_sequences = RING_OF(struct producer_sequence),
        .key_pool = &cluster->keys,
        .label = spec->label,
        .commit.run = on_commit_task,
    };
    if (spec->mode == REPLICA_RAFT)
        replica->group = group_create(replica, cluster, spec);
    if (spec->needs_every_entry)
        log_mark_essential(replica->log);
    if (!recover(replica, cluster->store, spec, err)) {
        replica_close(replica, false);
        return false;
    }
    if (spec->ops->save_slice)
        log_cache_snapshots(replica->log);
    log_adopt(replica->log, &replica->owner);
    if (!replica_is_sole(replica) && log_has_damage(replica->log))
        note_unreadable(replica);
    replica->serving = is_alone(replica);
    if (!replica->serving)
        group_start(replica->group);
    return true;
}

void replica_bootstrap(struct replica *replica)
{
    struct members alone = only(replica->group->self);
    assert(replica->proposed.index == 0);
    start_from(replica, &alone);
    group_start(replica->group);
}

void replica_close(struct replica *replica, bool delete)
{
    drop_unapplied_after(replica, 0);
    ring_free(&replica->unapplied);
    forget_trailers(replica);
    task_cancel(&replica->commit);
    if (replica->group)
        group_destroy(replica->group);
    replica->group = NULL;
    if (delete)
        log_delete(replica->log);
}

/* ---- Appending ---- */

struct entry replica_append(struct replica *replica, struct entry entry, struct buffer *draft)
{
    if (entry.kind != ENTRY_MESSAGES) {
        entry.offset = replica->proposed.offset;
        entry.timestamp = replica->proposed.timestamp;
    }
    log_append(replica->log, &entry, draft);
    block_hold(entry.block);
    keep_unapplied(replica, entry);
    if (replica->mode == REPLICA_VOLATILE)
        loop_defer(replica->loop, &replica->commit);
    return entry;
}

void replica_store(struct replica *replica, const struct entry *entry)
{
    if (entry->index <= replica->proposed.index) {
        assert(entry->index > replica->applied.index);
        drop_unapplied_after(replica, entry->index - 1);
        struct replica_position end = replica->proposed;
        log_truncate(replica->log, (struct log_cut){end.index, end.offset, end.timestamp});
    }
    struct entry copy = entry_copy(entry);
    log_append_finished(replica->log, &copy);
    block_hold(copy.block);
    keep_unapplied(replica, copy);
}

uint64_t replica_term(struct replica *replica)
{
    return replica->group ? group_term(replica->group) : 0;
}

static uint64_t propose(struct replica *replica, struct entry entry, struct buffer *draft)
{
    assert(replica_may_propose(replica));
    return replica->group ? group_propose(replica->group, entry, draft) : replica_append(replica, entry, draft).index;
}

uint64_t replica_propose_messages(struct replica *replica, struct buffer *draft, struct range offsets,
                                  uint64_t timestamp, const struct entry_trailer *trailer)
{
    assert(offsets.first >= replica->proposed.offset && timestamp >= replica->proposed.timestamp);
    size_t body_end = draft->size;
    if (trailer->keys.size)
        dedup_keys_encode_trailer(draft, trailer->window, trailer->keys);
    producer_sequences_encode(trailer->producer_sequences, draft);
    struct entry entry = {
        .kind = ENTRY_MESSAGES,
        .offset = offsets.first,
        .count = (uint32_t)(offsets.end - offsets.first),
        .timestamp = timestamp,
        .trailer_size = (uint16_t)(draft->size - body_end),
    };
    return propose(replica, entry, draft);
}

uint64_t replica_propose_control(struct replica *replica, struct buffer *draft)
{
    return propose(replica, (struct entry){.kind = ENTRY_CONTROL}, draft);
}

uint64_t replica_propose_fence(struct replica *replica, uint64_t number)
{
    struct buffer draft = {0};
    entry_begin(&draft, 0);
    buffer_add_varint(&draft, number);
    return propose(replica, (struct entry){.kind = ENTRY_BARRIER}, &draft);
}
