/* Rebuilds a follower whose next entries the leader no longer has. The leader sends the live messages that the follower
 * lacks, until it has caught up with what it has itself applied, and only then takes the snapshot. So nothing has to be
 * pinned meanwhile: whatever is deleted before it is sent has been settled by the time of that snapshot. */

#include "cluster/raft/raft_group.h"
#include "core/base/logger.h"

enum {
    WINDOW = 8 * 1024 * 1024, /* Bytes that the follower has yet to write. */
    TIMEOUT = 3000,           /* Milliseconds without progress, after which the next request starts afresh. */
};

static struct buffer *begin_frame(struct raft_group *group, uint64_t member, enum snapshot_frame_kind kind,
                                  uint64_t number)
{
    struct buffer *out = group_begin_frame(group, member, (uint8_t)kind);
    if (out)
        buffer_add_varint(out, number);
    return out;
}

/* ---- The leader's side ---- */

static void note_progress(struct replication *replication, enum snapshot_send_state state)
{
    replication->snapshot_send.state = state;
    replication->snapshot_send.last_progress = group_now(replication->group);
}

void snapshot_send_start(struct replication *replication)
{
    struct raft_group *group = replication->group;
    struct snapshot_send *send = &replication->snapshot_send;
    if (send->state != SNAPSHOT_SEND_NONE && group_now(group) - send->last_progress < TIMEOUT)
        return;
    *send = (struct snapshot_send){.number = ++group->snapshots_offered};
    note_progress(replication, SNAPSHOT_SEND_OFFERED);
    log_reader_close(&replication->reader);
    if (begin_frame(group, replication->member, SNAPSHOT_FRAME_OFFER, send->number))
        mesh_end(&group->cluster->mesh);
}

static void send_end(struct replication *replication)
{
    struct raft_group *group = replication->group;
    if (!snapshot_writer_prepare_copy(group)) {
        note_progress(replication, SNAPSHOT_SEND_RUNNING);
        return;
    }
    struct consensus_base base = group_base(group);
    struct buffer *out = begin_frame(group, replication->member, SNAPSHOT_FRAME_END, replication->snapshot_send.number);
    replication->snapshot_send.index = base.index;
    note_progress(replication, SNAPSHOT_SEND_SENT);
    log_reader_close(&replication->reader);
    if (!out)
        return;
    const uint64_t numbers[] = {consensus_term(group->consensus), base.index, base.term, base.members_index};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        buffer_add_varint(out, numbers[i]);
    members_encode(&base.members, out);
    snapshot_writer_copy(group, out);
    mesh_end(&group->cluster->mesh);
}

/* Returns whether there may be more to send now. */
static bool send_next(struct replication *replication)
{
    struct replica *replica = replication->group->replica;
    struct snapshot_send *send = &replication->snapshot_send;
    uint64_t offset = replica->ops->next_live(replica, send->offset).first;
    if (offset >= replica->applied.offset) {
        send_end(replication);
        return false;
    }
    struct entry entry;
    enum log_read result = log_read(&replication->reader, (struct entry_target){TARGET_OFFSET, offset}, &entry);
    if (result == LOG_READ_DAMAGED) {
        logger_limited(LOGGER_ERROR, "log %" PRIu64 " cannot be copied to another node, so this one stops leading it",
                       replication->group->log_id);
        replica_transfer_leadership(replica, 0);
    }
    if (result == LOG_READ_END || (result == LOG_READ_FOUND && entry.index > replica->applied.index)) {
        send_end(replication);
        return false;
    }
    if (result != LOG_READ_FOUND)
        return false;
    struct buffer *out = begin_frame(replication->group, replication->member, SNAPSHOT_FRAME_ENTRY, send->number);
    if (!out)
        return false;
    buffer_add(out, entry_bytes(&entry));
    mesh_end(&replication->group->cluster->mesh);
    send->offset = entry_end_offset(&entry);
    send->sent += entry_bytes(&entry).size;
    note_progress(replication, SNAPSHOT_SEND_RUNNING);
    return true;
}

void snapshot_send_pump(struct replication *replication)
{
    struct snapshot_send *send = &replication->snapshot_send;
    if (send->state == SNAPSHOT_SEND_SENT &&
        consensus_match_index(replication->group->consensus, replication->member) >= send->index)
        send->state = SNAPSHOT_SEND_NONE;
    /* If a transfer is still needed, the next entry that is found missing starts another. */
    if (send->state != SNAPSHOT_SEND_NONE && group_now(replication->group) - send->last_progress >= TIMEOUT)
        send->state = SNAPSHOT_SEND_NONE;
    while (send->state == SNAPSHOT_SEND_RUNNING && send->sent - send->written < WINDOW && send_next(replication))
        continue;
}

static void take_progress(struct raft_group *group, uint64_t from, uint64_t number, struct scanner *in)
{
    struct replication *replication = replication_find(group, from);
    uint64_t offset = scan_varint(in), written = scan_varint(in);
    if (!replication || replication->snapshot_send.state == SNAPSHOT_SEND_NONE ||
        replication->snapshot_send.number != number)
        return;
    struct snapshot_send *send = &replication->snapshot_send;
    send->offset = MAX(send->offset, offset);
    send->written = MIN(written, send->sent);
    note_progress(replication, MAX(send->state, SNAPSHOT_SEND_RUNNING));
}

/* ---- The follower's side ---- */

void snapshot_receive_end(struct raft_group *group)
{
    struct snapshot_receive *receive = group->snapshot_receive;
    if (!receive)
        return;
    log_staging_abort(receive->staging);
    task_cancel(&receive->progress);
    buffer_free(&receive->end);
    free(receive);
    group->snapshot_receive = NULL;
}

static struct consensus_base read_end(struct scanner *in, uint64_t *term)
{
    struct consensus_base base;
    *term = scan_varint(in);
    base.index = scan_varint(in);
    base.term = scan_varint(in);
    base.members_index = scan_varint(in);
    base.members = members_scan(in);
    return base;
}

static void install(struct snapshot_receive *receive)
{
    struct raft_group *group = receive->group;
    struct scanner in = scanner_of(buffer_bytes(&receive->end));
    uint64_t term;
    struct consensus_base base = read_end(&in, &term);
    /* A member that leads has won an election since, and so lacks nothing. */
    if (!group_leads(group) && base.index > group_commit_index(group) &&
        consensus_install(group->consensus, receive->leader, term, &base, group_now(group))) {
        log_install(receive->staging, base.index, in.rest);
        receive->staging = NULL;
        replica_install(group->replica, base.index, in.rest);
    }
    snapshot_receive_end(group);
    group_wake(group);
}

static void on_progress(struct task *task)
{
    struct snapshot_receive *receive = CONTAINER_OF(task, struct snapshot_receive, progress);
    struct raft_group *group = receive->group;
    uint64_t backlog = log_staging_backlog(receive->staging);
    if (backlog == UINT64_MAX) {
        logger_limited(LOGGER_ERROR, "the disk has no room for a copy of log %" PRIu64, group->log_id);
        snapshot_receive_end(group);
        return;
    }
    if (backlog == 0 && receive->end.size && log_is_idle(group->replica->log)) {
        install(receive);
        return;
    }
    struct buffer *out = begin_frame(group, receive->leader, SNAPSHOT_FRAME_PROGRESS, receive->number);
    if (!out)
        return;
    buffer_add_varint(out, log_staging_first_offset(receive->staging));
    buffer_add_varint(out, receive->received - backlog);
    mesh_end(&group->cluster->mesh);
}

static void take_offer(struct raft_group *group, uint64_t from, uint64_t number)
{
    const struct replica_position *applied = &group->replica->applied;
    snapshot_receive_end(group);
    struct snapshot_receive *receive = group->snapshot_receive = xmalloc(sizeof *receive);
    *receive = (struct snapshot_receive){.group = group, .leader = from, .number = number, .progress.run = on_progress};
    receive->staging = log_staging_begin(
        group->replica->log, (struct log_cut){applied->index, applied->offset, applied->timestamp}, &receive->progress);
    loop_defer(group->replica->loop, &receive->progress);
}

static bool take_entry(struct snapshot_receive *receive, struct bytes bytes)
{
    if (!entry_is_intact(bytes) || entry_claimed_size(bytes) != bytes.size)
        return false;
    struct entry entry = entry_parse(bytes, NULL);
    receive->received += bytes.size;
    log_staging_add(receive->staging, &entry);
    loop_defer(receive->group->replica->loop, &receive->progress);
    return true;
}

static bool take_end(struct snapshot_receive *receive, struct scanner *in)
{
    uint64_t term;
    struct bytes frame = in->rest;
    if (read_end(in, &term).members.voters == 0 || in->failed)
        return false;
    buffer_add(&receive->end, frame);
    loop_defer(receive->group->replica->loop, &receive->progress);
    return true;
}

bool snapshot_transfer_receive(struct raft_group *group, uint64_t from, enum snapshot_frame_kind kind,
                               struct scanner *in)
{
    uint64_t number = scan_varint(in);
    struct snapshot_receive *receive = group->snapshot_receive;
    bool current = receive && receive->leader == from && receive->number == number && receive->end.size == 0;
    switch (kind) {
    case SNAPSHOT_FRAME_OFFER:
        take_offer(group, from, number);
        return !in->failed;
    case SNAPSHOT_FRAME_PROGRESS:
        take_progress(group, from, number, in);
        return !in->failed;
    case SNAPSHOT_FRAME_ENTRY:
        return !current || take_entry(receive, in->rest);
    case SNAPSHOT_FRAME_END:
        return !current || take_end(receive, in);
    default:
        return false;
    }
}
