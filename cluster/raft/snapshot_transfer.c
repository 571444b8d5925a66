/* Rebuilds a follower whose next entries the leader no longer has. The leader sends the live messages that the follower
 * lacks, until it has caught up with what it has itself applied, and only then takes the snapshot. So nothing has to be
 * pinned meanwhile: what goes before it is sent has been settled by the time of that snapshot. */
#include <inttypes.h>

#include "core/base/logger.h"
#include "cluster/raft/raft_group.h"

enum {
    WINDOW = 8 * 1024 * 1024, /* Bytes that the follower has yet to write. */
    PATIENCE = 3000,          /* Milliseconds without progress, after which the next request starts afresh. */
};

static struct buffer *begin_frame(struct group *group, uint64_t member, enum shipment_kind kind, uint64_t number)
{
    struct buffer *out = group_begin_frame(group, member, (uint8_t)kind);
    if (out)
        buffer_add_varint(out, number);
    return out;
}

/* ---- The leader's side ---- */

static void note_progress(struct feed *feed, enum shipment_state state)
{
    feed->shipment.state = state;
    feed->shipment.last_progress = group_now(feed->group);
}

void shipment_start(struct feed *feed)
{
    struct group *group = feed->group;
    struct shipment *shipment = &feed->shipment;
    if (shipment->state != SHIPMENT_NONE && group_now(group) - shipment->last_progress < PATIENCE)
        return;
    *shipment = (struct shipment){.number = ++group->shipments};
    note_progress(feed, SHIPMENT_OFFERED);
    log_reader_close(&feed->reader);
    if (begin_frame(group, feed->member, SHIP_OFFER, shipment->number))
        mesh_end(&group->cluster->mesh);
}

static void send_end(struct feed *feed)
{
    struct group *group = feed->group;
    struct consensus_base base = group_base(group);
    struct buffer *out = begin_frame(group, feed->member, SHIP_END, feed->shipment.number);
    feed->shipment.index = base.index;
    note_progress(feed, SHIPMENT_SENT);
    log_reader_close(&feed->reader);
    if (!out)
        return;
    const uint64_t numbers[] = {consensus_term(group->consensus), base.index, base.term, base.members_index};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        buffer_add_varint(out, numbers[i]);
    members_encode(&base.members, out);
    replica_save(group->replica, out);
    mesh_end(&group->cluster->mesh);
}

/* Returns whether there may be more to send now. */
static bool send_next(struct feed *feed)
{
    struct replica *replica = feed->group->replica;
    struct shipment *shipment = &feed->shipment;
    uint64_t offset = replica->ops->next_live(replica, shipment->offset).first;
    if (offset >= replica->applied.offset) {
        send_end(feed);
        return false;
    }
    struct entry entry;
    enum log_read result = log_read(&feed->reader, (struct entry_target){TARGET_OFFSET, offset}, &entry);
    if (result == LOG_READ_DAMAGED) {
        logger_limited(LOGGER_ERROR, "log %" PRIu64 " cannot be copied to another node, so this one stops leading it",
                       feed->group->log_id);
        replica_hand_over(replica, 0);
    }
    if (result == LOG_READ_END || (result == LOG_READ_FOUND && entry.index > replica->applied.index)) {
        send_end(feed);
        return false;
    }
    struct buffer *out =
        result == LOG_READ_FOUND ? begin_frame(feed->group, feed->member, SHIP_ENTRY, shipment->number) : NULL;
    if (!out)
        return false;
    buffer_add(out, entry_bytes(&entry));
    mesh_end(&feed->group->cluster->mesh);
    shipment->offset = entry_end_offset(&entry);
    shipment->sent += entry_bytes(&entry).size;
    note_progress(feed, SHIPMENT_RUNNING);
    return true;
}

void shipment_pump(struct feed *feed)
{
    struct shipment *shipment = &feed->shipment;
    if (shipment->state == SHIPMENT_SENT &&
        consensus_match_index(feed->group->consensus, feed->member) >= shipment->index)
        shipment->state = SHIPMENT_NONE;
    /* If it is still needed, the next entry that is found missing starts another. */
    if (shipment->state != SHIPMENT_NONE && group_now(feed->group) - shipment->last_progress >= PATIENCE)
        shipment->state = SHIPMENT_NONE;
    while (shipment->state == SHIPMENT_RUNNING && shipment->sent - shipment->written < WINDOW && send_next(feed))
        continue;
}

static void take_want(struct group *group, uint64_t from, uint64_t number, struct scanner *in)
{
    struct feed *feed = feed_find(group, from);
    uint64_t offset = scan_varint(in), written = scan_varint(in);
    if (!feed || feed->shipment.state == SHIPMENT_NONE || feed->shipment.number != number)
        return;
    struct shipment *shipment = &feed->shipment;
    shipment->offset = MAX(shipment->offset, offset);
    shipment->written = MIN(written, shipment->sent);
    note_progress(feed, MAX(shipment->state, SHIPMENT_RUNNING));
}

/* ---- The follower's side ---- */

void arrival_end(struct group *group)
{
    struct arrival *arrival = group->arrival;
    if (!arrival)
        return;
    log_intake_abandon(arrival->intake);
    task_cancel(&arrival->progress);
    buffer_free(&arrival->end);
    free(arrival);
    group->arrival = NULL;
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

static void install(struct arrival *arrival)
{
    struct group *group = arrival->group;
    struct scanner in = scanner_of(buffer_bytes(&arrival->end));
    uint64_t term;
    struct consensus_base base = read_end(&in, &term);
    /* One that leads has won an election since, and so lacks nothing. */
    if (!group_leads(group) && base.index > group_commit_index(group) &&
        consensus_install(group->consensus, arrival->leader, term, &base, group_now(group))) {
        log_install(arrival->intake, base.index, in.rest);
        arrival->intake = NULL;
        replica_install(group->replica, base.index, in.rest);
    }
    arrival_end(group);
    group_wake(group);
}

static void on_progress(struct task *task)
{
    struct arrival *arrival = CONTAINER_OF(task, struct arrival, progress);
    struct group *group = arrival->group;
    uint64_t backlog = log_intake_backlog(arrival->intake);
    if (backlog == UINT64_MAX) {
        logger_limited(LOGGER_ERROR, "the disk has no room for a copy of log %" PRIu64, group->log_id);
        arrival_end(group);
        return;
    }
    if (backlog == 0 && arrival->end.size && log_is_quiet(group->replica->log)) {
        install(arrival);
        return;
    }
    struct buffer *out = begin_frame(group, arrival->leader, SHIP_WANT, arrival->number);
    if (!out)
        return;
    buffer_add_varint(out, log_intake_first_offset(arrival->intake));
    buffer_add_varint(out, arrival->received - backlog);
    mesh_end(&group->cluster->mesh);
}

static void take_offer(struct group *group, uint64_t from, uint64_t number)
{
    const struct replica_position *applied = &group->replica->applied;
    arrival_end(group);
    struct arrival *arrival = group->arrival = xmalloc(sizeof *arrival);
    *arrival = (struct arrival){.group = group, .leader = from, .number = number, .progress.run = on_progress};
    arrival->intake = log_intake_begin(
        group->replica->log, (struct log_cut){applied->index, applied->offset, applied->timestamp}, &arrival->progress);
    loop_defer(group->replica->loop, &arrival->progress);
}

static bool take_entry(struct arrival *arrival, struct bytes bytes)
{
    if (!entry_is_intact(bytes) || entry_claimed_size(bytes) != bytes.size)
        return false;
    struct entry entry = entry_parse(bytes, NULL);
    arrival->received += bytes.size;
    log_intake_add(arrival->intake, &entry);
    loop_defer(arrival->group->replica->loop, &arrival->progress);
    return true;
}

static bool take_end(struct arrival *arrival, struct scanner *in)
{
    uint64_t term;
    struct bytes frame = in->rest;
    if (read_end(in, &term).members.voters == 0 || in->failed)
        return false;
    buffer_add(&arrival->end, frame);
    loop_defer(arrival->group->replica->loop, &arrival->progress);
    return true;
}

bool shipment_receive(struct group *group, uint64_t from, enum shipment_kind kind, struct scanner *in)
{
    uint64_t number = scan_varint(in);
    struct arrival *arrival = group->arrival;
    bool current = arrival && arrival->leader == from && arrival->number == number && arrival->end.size == 0;
    switch (kind) {
    case SHIP_OFFER:
        take_offer(group, from, number);
        return !in->failed;
    case SHIP_WANT:
        take_want(group, from, number, in);
        return !in->failed;
    case SHIP_ENTRY:
        return !current || take_entry(arrival, in->rest);
    case SHIP_END:
        return !current || take_end(arrival, in);
    default:
        return false;
    }
}
