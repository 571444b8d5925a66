/* Decides which of a stream's oldest segments go, by size and by age. The newest messages always stay. */
#include <inttypes.h>

#include "core/base/logger.h"
#include "streams/groups/consumer_group.h"
#include "streams/groups/shared_state.h"
#include "streams/read/log_scan.h"

/* Milliseconds. */
enum {
    RETENTION_DELAY = 50,    /* Lets one check of the segments serve many commits. */
    UNHEALTHY_TIME = 300000, /* How long the health check fails after a reader outside a group has skipped. */
};

/* What retention would remove now. */
struct retention_plan {
    uint64_t first_offset;
    uint64_t count, size;
    uint64_t next_expiry; /* Zero if time alone changes nothing. */
};

uint64_t retention_size(const struct stream *stream)
{
    const struct log *log = stream->appender.replica.log;
    uint64_t size = 0;
    for (size_t i = 0; i < log_span_count(log); i++) {
        struct log_span span = log_span(log, i);
        if (span.offsets.end > stream->proposed_first_offset)
            size += span.size;
    }
    return size;
}

/* The arrival time of the segment's last message. */
static uint64_t arrival_of(const struct stream *stream, struct log_span span)
{
    return state_arrival_time(stream, span.offsets.end - 1, span.last_timestamp);
}

uint64_t retention_percent(const struct stream *stream, uint64_t offset)
{
    const struct log *log = stream->appender.replica.log;
    struct retention_limits limits = retention_limits_of(stream->queue.identity->settings);
    uint64_t size = 0, age = 0, now = stream_loop(stream)->wall;
    for (size_t i = log_span_count(log); i > 0 && offset < stream_committed_end(stream); i--) {
        struct log_span span = log_span(log, i - 1);
        if (span.offsets.end <= MAX(offset, span.offsets.first))
            continue;
        uint64_t unread = span.offsets.end - MAX(offset, span.offsets.first);
        size += (uint64_t)((double)span.size * (double)unread / (double)(span.offsets.end - span.offsets.first));
        age = span.is_closed && !limits.holds ? now - MIN(arrival_of(stream, span), now) : 0;
    }
    return MAX(percent_of(size, limits.size), percent_of(age, limits.age));
}

static struct retention_plan plan_for(const struct stream *stream, struct retention_limits limits)
{
    const struct log *log = stream->appender.replica.log;
    struct retention_plan plan = {.first_offset = stream->proposed_first_offset};
    uint64_t size = retention_size(stream), held_from = limits.holds ? groups_lowest_position(stream) : UINT64_MAX;
    size_t segment_count = log_span_count(log) - 1;

    for (size_t i = 0; i < segment_count; i++) {
        struct log_span span = log_span(log, i);
        if (span.offsets.end <= plan.first_offset)
            continue;
        bool fits = size - plan.size <= limits.size;
        if (!span.is_closed || span.offsets.end >= stream_committed_end(stream) ||
            (fits && span.offsets.end > held_from))
            break;
        uint64_t expiry = arrival_of(stream, span) + limits.age;
        if (fits && expiry > stream_loop(stream)->wall) {
            plan.next_expiry = expiry;
            break;
        }
        plan.size += span.size;
        plan.count += span.count;
        plan.first_offset = span.offsets.end;
    }
    return plan;
}

struct retention_limits retention_limits_of(const struct settings *settings)
{
    return (struct retention_limits){(uint64_t)settings_integer(settings, SETTING_MAX_AGE, INT64_MAX),
                                     (uint64_t)settings_integer(settings, SETTING_MAX_LENGTH_BYTES, INT64_MAX),
                                     settings_integer(settings, SETTING_RETENTION_HOLD, false)};
}

static void enforce(struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct stream, retention);
    struct loop *loop = stream_loop(stream);
    state_propose_arrivals(stream);
    struct retention_plan plan = plan_for(stream, retention_limits_of(stream->queue.identity->settings));
    if (plan.next_expiry)
        timer_set(loop, timer, plan.next_expiry - loop->wall);
    if (plan.first_offset > stream->proposed_first_offset)
        state_propose_trim(stream, plan.first_offset);
}

static uint64_t count_unsettled(const struct stream *stream, const struct tracked *position, struct range offsets)
{
    const struct shared_state *shared = shared_state_find(stream, position->by_name.key);
    offsets.first = MIN(MAX(offsets.first, position->value), offsets.end);
    return offsets.end - offsets.first - (shared ? ranges_overlap(&shared->queue_state.levels[0].settled, offsets) : 0);
}

static enum log_read preview(struct log_scan *scan)
{
    const struct stream *stream = scan->stream;
    struct buffer *out = &scan->query->answer;
    struct scanner in = scanner_of(buffer_bytes(&scan->query->question));
    struct retention_limits limits;
    limits.age = scan_varint(&in);
    limits.size = scan_varint(&in);
    limits.holds = scan_u8(&in);
    struct retention_plan plan = plan_for(stream, limits);
    buffer_add_varint(out, plan.count);
    buffer_add_varint(out, plan.size);
    struct range removed = {stream->proposed_first_offset, plan.first_offset};
    LIST_EACH (position, &stream->tracked[TRACKED_POSITION].order, struct tracked, in_order) {
        /* Some of those offsets may be gaps. */
        uint64_t unread = MIN(count_unsettled(stream, position, removed), plan.count);
        if (unread == 0)
            continue;
        buffer_add_short(out, position->by_name.key);
        buffer_add_varint(out, unread);
    }
    return LOG_READ_END;
}

void answer_retention(struct stream *stream, struct query *query)
{
    log_scan_start(stream, query, preview);
}

void retention_report_skipped(struct stream *stream, uint64_t count)
{
    stream->unhealthy_until = stream_loop(stream)->now + UNHEALTHY_TIME;
    QUEUE_COUNT_LOSS(&stream->queue, skipped, count);
    logger_limited(LOGGER_WARNING, "retention has overtaken a reader of %s, which has skipped %" PRIu64 " message(s)",
                   stream->queue.identity->label, count);
}

static enum log_read read_oldest_timestamp(struct log_scan *scan)
{
    struct chunk chunk;
    enum log_read result = cursor_read(&scan->iterator.cursor, &chunk);
    if (result != LOG_READ_FOUND)
        return result;
    scan->stream->oldest_timestamp = chunk.timestamp;
    return LOG_READ_END;
}

void retention_update_oldest(struct stream *stream)
{
    if (stream->serving && stream_committed_end(stream) > 0)
        log_scan_start(stream, NULL, read_oldest_timestamp);
}

void retention_schedule(struct stream *stream)
{
    const struct settings *settings = stream->queue.identity->settings;
    struct loop *loop = stream->queue.host->loop;
    struct timer *timer = &stream->retention;
    /* Arrival times are recorded without a limit too, because compaction, lags and a later policy need them. */
    bool has_work = settings_have(settings, SETTING_MAX_AGE) || settings_have(settings, SETTING_MAX_LENGTH_BYTES) ||
                    time_is_in_future(stream->appender.timestamp, loop->wall);
    if (!stream->serving || stream->queue.host->is_outdated || !has_work)
        return;
    if (!timer_is_set(timer) || timer->due > loop->now + RETENTION_DELAY)
        timer_set(loop, timer, RETENTION_DELAY);
}

void retention_init(struct stream *stream)
{
    stream->retention.fire = enforce;
    stream->proposed_first_offset = stream->first_offset;
    retention_update_oldest(stream);
    retention_schedule(stream);
}
