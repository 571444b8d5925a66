/* A leader's entries on their way to each follower. Consensus says which are due; they are sent from memory if they are
 * still there, and otherwise as the disk gives them. */
#include "cluster/raft/raft_group.h"

/* Bytes waiting on the link. Past this, entries wait for the next review. */
enum { UNSENT_MAX = 16 * 1024 * 1024 };

struct feed *feed_find(const struct group *group, uint64_t member)
{
    LIST_EACH (feed, &group->feeds, struct feed, in_group)
        if (feed->member == member)
            return feed;
    return NULL;
}

static void send_after(struct feed *feed, uint64_t index, const struct entry *entry)
{
    struct consensus *consensus = feed->group->consensus;
    struct consensus_message message = {
        .kind = CONSENSUS_APPEND,
        .term = consensus_term(consensus),
        .index = index,
        .log_term = consensus_term_of(consensus, index),
        .commit = consensus_commit_index(consensus),
    };
    group_send(feed->group, feed->member, &message, entry, false);
    feed->told_commit = message.commit;
    feed->heartbeat_due = false;
}

static enum log_read find_entry(struct feed *feed, uint64_t index, struct entry *entry)
{
    const struct replica *replica = feed->group->replica;
    if (index > replica->applied.index) {
        *entry = *(struct entry *)ring_at(&replica->unapplied, index - replica->applied.index - 1);
        return LOG_READ_FOUND;
    }
    enum log_read result = log_read(&feed->reader, (struct entry_target){TARGET_INDEX, index}, entry);
    return result == LOG_READ_FOUND && entry->index != index ? LOG_READ_END : result;
}

static void send_due(struct feed *feed)
{
    struct group *group = feed->group;
    uint64_t first_lacking = consensus_match_index(group->consensus, feed->member) + 1;
    feed->due.first = MIN(MAX(feed->due.first, first_lacking), feed->due.end);
    while (feed->due.first < feed->due.end &&
           mesh_unsent(&group->cluster->mesh, member_node(feed->member)) < UNSENT_MAX) {
        struct entry entry;
        enum log_read result = find_entry(feed, feed->due.first, &entry);
        if (result == LOG_READ_END || result == LOG_READ_DAMAGED)
            shipment_start(feed);
        if (result != LOG_READ_FOUND || !consensus_may_send(group->consensus, &entry))
            return;
        send_after(feed, feed->due.first++ - 1, &entry);
    }
    if (feed->due.first == feed->due.end)
        log_reader_close(&feed->reader);
}

static void pump(struct task *task)
{
    struct feed *feed = CONTAINER_OF(task, struct feed, pump);
    struct group *group = feed->group;
    if (!group_leads(group) || !log_promise_is_durable(group->replica->log))
        return;
    if (feed->shipment.state == SHIPMENT_NONE || feed->shipment.state == SHIPMENT_SENT)
        send_due(feed);
    shipment_pump(feed);
    bool commit_due = group->tells_commits && feed->told_commit < consensus_commit_index(group->consensus);
    if ((feed->heartbeat_due || commit_due) && feed->due.first > 0)
        send_after(feed, feed->due.first - 1, NULL);
}

static void feed_schedule(struct feed *feed)
{
    loop_defer(feed->group->replica->loop, &feed->pump);
}

static struct feed *create(struct group *group, uint64_t member)
{
    struct feed *feed = xmalloc(sizeof *feed);
    *feed = (struct feed){.group = group, .member = member, .pump.run = pump};
    log_reader_init(&feed->reader, group->replica->log, &feed->pump);
    list_add(&group->feeds, &feed->in_group);
    return feed;
}

void feed_request(struct group *group, uint64_t member, const struct consensus_message *message)
{
    if (!group_reaches(group, member))
        return;
    struct feed *feed = feed_find(group, member);
    if (!feed)
        feed = create(group, member);
    feed_schedule(feed);
    if (message->kind == CONSENSUS_NEEDS_SNAPSHOT) {
        shipment_start(feed);
        return;
    }
    if (message->index + 1 != feed->due.end)
        feed->due.first = message->index + 1;
    feed->due.end = message->index + 1 + message->count;
    feed->heartbeat_due = true;
}

void feed_destroy(struct feed *feed)
{
    log_reader_close(&feed->reader);
    task_cancel(&feed->pump);
    list_remove(&feed->in_group);
    free(feed);
}

void feeds_review(struct group *group)
{
    if (list_empty(&group->feeds))
        return;
    struct members members = consensus_members(group->consensus);
    LIST_EACH (feed, &group->feeds, struct feed, in_group) {
        if (group_leads(group) && members_have(&members, feed->member))
            feed_schedule(feed);
        else
            feed_destroy(feed);
    }
}

/* Nothing is kept for a member that is down: when it returns, it gets just what is still live. */
uint64_t feeds_first_needed(const struct group *group)
{
    uint64_t first = UINT64_MAX;
    LIST_EACH (feed, &group->feeds, struct feed, in_group) {
        const struct shipment *shipment = &feed->shipment;
        if (shipment->state == SHIPMENT_SENT)
            first = MIN(first, shipment->index + 1);
        else if (shipment->state == SHIPMENT_NONE)
            first = MIN(first, consensus_match_index(group->consensus, feed->member) + 1);
    }
    return first;
}
