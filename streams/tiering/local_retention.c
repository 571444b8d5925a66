/* Decides which uploaded segments the members delete. Each time it first lists the members' markers. That shows that
 * the store is up, and that a majority shares it: a directory that only the leader can see would be a single copy. */
#include "core/base/logger.h"
#include "streams/tiering/tier_leader.h"

/* A member writes its marker soon after it has applied the epoch, so the first refusals are no cause for alarm. */
enum { RETRY_DELAY = 1000 /* Milliseconds. */, REFUSALS_TOLERATED = 10 };

/* The last span that is to go, or a zeroed one. */
static struct log_span plan(struct tier_leader *leader)
{
    const struct stream *stream = leader->tier->stream;
    const struct log *log = stream->appender.replica.log;
    struct loop *loop = stream_loop(stream);
    uint64_t size_limit = (uint64_t)queue_setting(&stream->queue, SETTING_LOCAL_RETENTION_BYTES, INT64_MAX);
    uint64_t age_limit = (uint64_t)queue_setting(&stream->queue, SETTING_LOCAL_RETENTION_AGE, INT64_MAX);
    uint64_t first = MAX(stream_local_first(stream), leader->local.proposed_first);
    uint64_t size = retention_local_size(stream, first);
    struct log_span last = {0};
    for (size_t i = 0; i < log_span_count(log); i++) {
        struct log_span span = log_span(log, i);
        if (span.offsets.end <= first)
            continue;
        if (span.offsets.end > stream_remote_end(stream))
            break;
        uint64_t expiry = state_arrival_time(stream, span.offsets.end - 1, span.last_timestamp) + age_limit;
        if (size <= size_limit && !tier_leader_has_reached(leader, loop->now + (expiry - MIN(expiry, loop->wall))))
            break;
        size -= span.size;
        last = span;
    }
    return last;
}

static bool majority_shares_store(const struct tier *tier, const struct ring *listed)
{
    const struct members *members = replica_members(&tier->stream->appender.replica);
    size_t count = 0;
    for (size_t i = 0; i < members->count; i++) {
        struct object_name marker = member_marker_name(tier_current_epoch(tier), member_node(members->ids[i]));
        RING_EACH (object, listed, const struct listed_object)
            count += members_votes(members, i) && strcmp(object->name.text, marker.text) == 0;
    }
    return 2 * count > members_voter_count(members);
}

bool local_retention_is_blocked(const struct local_retention *local)
{
    return local->refusals > REFUSALS_TOLERATED;
}

static void refuse(struct tier_leader *leader)
{
    struct local_retention *local = &leader->local;
    local->paused_until = tier_leader_loop(leader)->now + RETRY_DELAY;
    if (local->refusals++ == REFUSALS_TOLERATED)
        logger_error("%s keeps its local copies, because most of its members have not written to this node's object "
                     "store; object_store.url must name one store that all nodes share",
                     leader->tier->stream->queue.identity->label);
}

void local_retention_continue(struct tier_leader *leader)
{
    struct local_retention *local = &leader->local;
    struct tier *tier = leader->tier;
    if (local->markers && !local->markers->is_done)
        return;
    struct log_span last = tier_is_wanted(tier->stream) ? plan(leader) : (struct log_span){0};
    bool is_wanted = last.offsets.end && !uploader_is_failing(&leader->uploader);
    if (is_wanted && local->markers && majority_shares_store(tier, &local->markers->listed)) {
        struct buffer *out = tier_begin_record(tier, TIER_LOCAL_TRIM);
        buffer_add_varint(out, last.offsets.end);
        buffer_add_varint(out, last.last_timestamp);
        local->proposed_first = last.offsets.end;
        is_wanted = false;
    } else if (is_wanted && local->markers) {
        refuse(leader);
    }
    object_request_release(&local->markers);
    if (!is_wanted)
        local->refusals = 0;
    else if (tier_leader_has_reached(leader, local->paused_until))
        local->markers =
            tier_leader_submit(leader, object_list(members_prefix(tier_current_epoch(tier)), NO_OBJECT_NAME));
}
