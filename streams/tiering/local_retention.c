/* Decides which uploaded segments the members delete. Each time it first lists the members' markers, which shows that
 * the store is up, and still shared. */
#include "streams/tiering/tier_leader.h"

/* The last span that is to go, or a zeroed one. */
static struct log_span plan(struct tier_leader *leader)
{
    const struct stream *stream = leader->tier->stream;
    const struct log *log = stream->appender.replica.log;
    struct loop *loop = stream_loop(stream);
    uint64_t size_limit = (uint64_t)queue_setting(&stream->queue, SETTING_LOCAL_RETENTION_BYTES, INT64_MAX);
    uint64_t age_limit = (uint64_t)queue_setting(&stream->queue, SETTING_LOCAL_RETENTION_AGE, INT64_MAX);
    uint64_t first = MAX(stream_local_first(stream), leader->proposed_local_first);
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

void local_retention_continue(struct tier_leader *leader)
{
    struct tier *tier = leader->tier;
    struct log_span last = tier_is_wanted(tier->stream) ? plan(leader) : (struct log_span){0};
    if (!last.offsets.end || uploader_is_failing(&leader->uploader)) {
        store_check_members_cancel(&leader->checks);
    } else if (store_check_members(leader)) {
        struct buffer *out = tier_begin_record(tier, TIER_LOCAL_TRIM);
        buffer_add_varint(out, last.offsets.end);
        buffer_add_varint(out, last.last_timestamp);
        leader->proposed_local_first = last.offsets.end;
    }
}
