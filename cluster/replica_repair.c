/* Opens a replica whose log a check has found damaged: applies the entries that are left, tells the machine which
 * messages are gone, and notes what that has cost. See store/check/check.h. */

#include "cluster/raft/raft_group.h"
#include "store/check/check.h"

struct replica_repair {
    struct replica *replica;
    struct store *store;
    bool needs_every_entry;
    struct ranges present;     /* The offsets that still have messages. */
    uint64_t missing, skipped; /* Counts of entries after the snapshot. */
};

static bool take_entry(void *context, const struct entry *entry, struct error *err)
{
    struct replica_repair *repair = context;
    struct replica *replica = repair->replica;
    struct error ignored;
    if (entry->count)
        ranges_add(&repair->present, (struct range){entry->offset, entry_end_offset(entry)});
    if (entry->index <= replica->applied.index)
        return true;
    repair->missing += entry->index - replica->applied.index - 1;
    if (repair->missing && repair->needs_every_entry && entry->kind == ENTRY_CONTROL) {
        replica->applied.index = entry->index;
        replica->applied.term = entry->term;
        repair->skipped++;
    } else if (!replica_apply(replica, entry, &ignored)) {
        repair->skipped++;
    }
    return true;
}

/* The index, the offsets and the time go on from where the lost entries had taken them. The machine learns
 * of a gap from the entry after it, so an empty one follows the last. */
static void reach_end(struct replica_repair *repair)
{
    struct replica_position *applied = &repair->replica->applied;
    const struct log *log = repair->replica->log;
    repair->missing += log_last_index(log) - applied->index;
    applied->index = log_last_index(log);
    for (size_t i = 0; i < log_span_count(log); i++) {
        applied->offset = MAX(applied->offset, log_span(log, i).offsets.end);
        applied->timestamp = MAX(applied->timestamp, log_span(log, i).last_timestamp);
    }
    applied->offset += log_lost_at_end(log);
    struct entry empty = {
        .index = applied->index, .offset = applied->offset, .kind = ENTRY_CONTROL, .payload = BYTES("")};
    repair->replica->ops->apply(repair->replica, &empty);
}

static struct ranges absent_offsets(const struct replica_repair *repair)
{
    struct ranges absent = RANGES_EMPTY;
    uint64_t end = repair->replica->applied.offset;
    for (struct range gap = {0}; (gap.first = ranges_next_absent(&repair->present, gap.end)) < end;) {
        gap.end = MIN(ranges_from(&repair->present, gap.first).first, end);
        ranges_add(&absent, gap);
    }
    return absent;
}

static struct range intersect(struct range a, struct range b)
{
    return (struct range){MAX(a.first, b.first), MIN(a.end, b.end)};
}

/* `gone` are offsets that damage has taken. Those that had been settled are no loss. */
static void note_lost_in(struct replica_repair *repair, struct range gone)
{
    struct replica *replica = repair->replica;
    while (gone.first < gone.end) {
        struct range lost = intersect(gone, replica->ops->next_live(replica, gone.first));
        if (lost.first >= lost.end)
            return;
        check_note_loss(repair->store, log_id(replica->log), lost);
        gone.first = lost.end;
    }
}

static void note_losses(struct replica_repair *repair, const struct ranges *absent)
{
    const struct log *log = repair->replica->log;
    const struct ranges *suspect = log_suspect_offsets(log);
    for (struct range gap = {0}; (gap = ranges_from(absent, gap.end)).first < UINT64_MAX;)
        for (struct range part = {0, gap.first}; (part = ranges_from(suspect, part.end)).first < gap.end;)
            note_lost_in(repair, intersect(gap, part));
    uint64_t entries = repair->missing + repair->skipped;
    if (entries)
        log_note_lost_entries(repair->replica->log);
    if (entries)
        check_note(repair->store, log_id(log), "%" PRIu64 " log entries since its last snapshot are lost, %s", entries,
                   repair->needs_every_entry ? "with the declarations, deletions and other changes in them"
                                             : "so messages that were acknowledged or purged then may come again");
}

static void finish(struct replica *replica)
{
    struct buffer snapshot = {0};
    replica_save(replica, &snapshot);
    log_finish_repair(replica->log, replica->applied.term, &snapshot);
}

bool replica_reassign(struct replica *replica, uint64_t member)
{
    if (!log_is_checked(replica->log) || replica->applied.index <= 1 ||
        replica->applied.index != log_last_index(replica->log))
        return false;
    replica->group->members = (struct members){0};
    members_put(&replica->group->members, member, true);
    finish(replica);
    return true;
}

bool replica_repair(struct replica *replica, struct store *store, bool needs_every_entry, struct error *err)
{
    struct replica_repair repair = {.replica = replica, .store = store, .needs_every_entry = needs_every_entry};
    replica->is_repairing = true;
    bool ok = log_visit_entries(replica->log, take_entry, &repair, err);
    reach_end(&repair);
    struct ranges absent = absent_offsets(&repair);
    note_losses(&repair, &absent);
    ok = ok && (!replica->ops->repair || replica->ops->repair(replica, &absent, err));
    if (ok)
        finish(replica);
    ranges_free(&absent);
    ranges_free(&repair.present);
    return ok;
}
