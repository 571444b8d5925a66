/* A leader's entries on their way to each follower. Consensus says which are due; they are sent from memory if they are
 * still there, and otherwise as the disk gives them. */
#include "cluster/raft/raft_group.h"

/* Bytes waiting on the link. Past this, entries wait for the group's next update. */
enum { UNSENT_MAX = 16 * 1024 * 1024 };

struct replication *replication_find(const struct raft_group *group, uint64_t member)
{
    LIST_EACH (replication, &group->replications, struct replication, in_group)
        if (replication->member == member)
            return replication;
    return NULL;
}

static void send_after(struct replication *replication, uint64_t index, const struct entry *entry)
{
    struct consensus *consensus = replication->group->consensus;
    struct consensus_message message = {
        .kind = CONSENSUS_APPEND,
        .term = consensus_term(consensus),
        .index = index,
        .log_term = consensus_term_of(consensus, index),
        .commit = consensus_commit_index(consensus),
    };
    group_send(replication->group, replication->member, &message, entry, false);
    replication->sent_commit = message.commit;
    replication->heartbeat_due = false;
}

static enum log_read find_entry(struct replication *replication, uint64_t index, struct entry *entry)
{
    const struct replica *replica = replication->group->replica;
    if (index > replica->applied.index) {
        *entry = RING_AT(&replica->unapplied, struct entry, index - replica->applied.index - 1);
        return LOG_READ_FOUND;
    }
    enum log_read result = log_read(&replication->reader, (struct entry_target){TARGET_INDEX, index}, entry);
    return result == LOG_READ_FOUND && entry->index != index ? LOG_READ_END : result;
}

static void send_due(struct replication *replication)
{
    struct raft_group *group = replication->group;
    uint64_t first_lacking = consensus_match_index(group->consensus, replication->member) + 1;
    replication->due.first = MIN(MAX(replication->due.first, first_lacking), replication->due.end);
    while (replication->due.first < replication->due.end &&
           mesh_unsent(&group->cluster->mesh, member_node(replication->member)) < UNSENT_MAX) {
        struct entry entry;
        enum log_read result = find_entry(replication, replication->due.first, &entry);
        if (result == LOG_READ_END || result == LOG_READ_DAMAGED)
            snapshot_send_start(replication);
        if (result != LOG_READ_FOUND || !consensus_may_send(group->consensus, &entry))
            return;
        send_after(replication, replication->due.first++ - 1, &entry);
    }
    if (replication->due.first == replication->due.end)
        log_reader_close(&replication->reader);
}

static void pump(struct task *task)
{
    struct replication *replication = CONTAINER_OF(task, struct replication, pump);
    struct raft_group *group = replication->group;
    if (!group_leads(group) || !log_hard_state_is_durable(group->replica->log))
        return;
    if (replication->snapshot_send.state == SNAPSHOT_SEND_NONE ||
        replication->snapshot_send.state == SNAPSHOT_SEND_SENT)
        send_due(replication);
    snapshot_send_pump(replication);
    bool commit_due = group->broadcasts_commits && replication->sent_commit < consensus_commit_index(group->consensus);
    if ((replication->heartbeat_due || commit_due) && replication->due.first > 0)
        send_after(replication, replication->due.first - 1, NULL);
}

void replications_pump(struct raft_group *group)
{
    LIST_EACH (replication, &group->replications, struct replication, in_group)
        pump(&replication->pump);
}

static void replication_schedule(struct replication *replication)
{
    loop_defer(replication->group->replica->loop, &replication->pump);
}

static struct replication *create(struct raft_group *group, uint64_t member)
{
    struct replication *replication = xmalloc(sizeof *replication);
    *replication = (struct replication){.group = group, .member = member, .pump.run = pump};
    log_reader_init(&replication->reader, group->replica->log, &replication->pump);
    list_add(&group->replications, &replication->in_group);
    return replication;
}

void replication_request(struct raft_group *group, uint64_t member, const struct consensus_message *message)
{
    if (!group_reaches(group, member))
        return;
    struct replication *replication = replication_find(group, member);
    if (!replication)
        replication = create(group, member);
    replication_schedule(replication);
    if (message->kind == CONSENSUS_NEEDS_SNAPSHOT) {
        snapshot_send_start(replication);
        return;
    }
    if (message->index + 1 != replication->due.end)
        replication->due.first = message->index + 1;
    replication->due.end = message->index + 1 + message->count;
    replication->heartbeat_due = true;
}

void replication_destroy(struct replication *replication)
{
    log_reader_close(&replication->reader);
    task_cancel(&replication->pump);
    list_remove(&replication->in_group);
    free(replication);
}

void replications_update(struct raft_group *group)
{
    if (list_empty(&group->replications))
        return;
    struct members members = consensus_members(group->consensus);
    LIST_EACH (replication, &group->replications, struct replication, in_group) {
        if (group_leads(group) && members_have(&members, replication->member))
            replication_schedule(replication);
        else
            replication_destroy(replication);
    }
}

/* Nothing is kept for a member that is down: when it returns, it gets just what is still live. */
uint64_t replications_first_needed(const struct raft_group *group)
{
    uint64_t first = UINT64_MAX;
    LIST_EACH (replication, &group->replications, struct replication, in_group) {
        const struct snapshot_send *send = &replication->snapshot_send;
        if (send->state == SNAPSHOT_SEND_SENT)
            first = MIN(first, send->index + 1);
        else if (send->state == SNAPSHOT_SEND_NONE)
            first = MIN(first, consensus_match_index(group->consensus, replication->member) + 1);
    }
    return first;
}
