/* Decides which of a stream's oldest objects and segments go, by size and by age. The newest messages always stay. */
#include <inttypes.h>

#include "core/base/logger.h"
#include "streams/groups/consumer_group.h"
#include "streams/groups/shared_state.h"
#include "streams/read/log_scan.h"
#include "streams/tiering/tier.h"

/* Milliseconds. */
enum {
    RETENTION_DELAY = 50,    /* Lets one check of the segments serve many commits. */
    UNHEALTHY_TIME = 300000, /* How long the health check fails after a reader outside a group has skipped. */
};

/* What retention would remove now. */
struct retention_plan {
    struct retention_limits limits;
    uint64_t held_from;
    uint64_t first_offset;
    uint64_t count, size;
    uint64_t next_expiry;       /* Zero if time alone changes nothing. */
    struct tier_point in_page;  /* The first object that stays, if the plan ends inside a page. Otherwise zeroed. */
    struct cache_access access; /* For the page at which the plan ends. */
    bool waits;                 /* The plan may go further when that page has loaded. */
};

/* ---- Sizes ---- */

static uint64_t size_of_spans(const struct stream *stream, uint64_t ending_after, uint64_t beginning_from)
{
    const struct log *log = stream->appender.replica.log;
    uint64_t size = 0;
    for (size_t i = 0; i < log_span_count(log); i++) {
        struct log_span span = log_span(log, i);
        if (span.offsets.end > ending_after && span.offsets.first >= beginning_from)
            size += span.size;
    }
    return size;
}

uint64_t retention_local_size(const struct stream *stream, uint64_t offset)
{
    return size_of_spans(stream, offset, 0);
}

/* The segments of which nothing has been uploaded. */
static uint64_t only_local_size(const struct stream *stream)
{
    return size_of_spans(stream, stream->proposed_first_offset, stream_remote_end(stream));
}

/* Nothing tells how the bytes of a segment divide at an offset, and too high a guess would remove messages early. */
uint64_t retention_unuploaded_size(const struct stream *stream)
{
    uint64_t size = only_local_size(stream);
    if (stream->tier && stream->proposed_first_offset <= stream_remote_end(stream))
        size = MAX(size, stream->tier->pending_size);
    return size;
}

uint64_t retention_size(const struct stream *stream)
{
    return retention_unuploaded_size(stream) + (stream->tier ? manifest_size(&stream->tier->manifest) : 0);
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
    if (MAX(offset, stream->first_offset) < stream_remote_end(stream)) {
        const struct manifest *manifest = &stream->tier->manifest;
        struct tier_point point = manifest_estimate(manifest, offset);
        size = manifest->end.position - point.position + retention_unuploaded_size(stream);
        age = limits.holds ? 0 : now - MIN(state_arrival_time(stream, point.offset, point.timestamp), now);
        return MAX(percent_of(size, limits.size), percent_of(age, limits.age));
    }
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

/* ---- Planning ---- */

/* Whether the limits leave the span in place. `size` is that of the span and all after it. */
static bool stays(const struct stream *stream, struct retention_plan *plan, struct log_span span, uint64_t size)
{
    bool fits = size <= plan->limits.size;
    if (!span.is_closed || span.offsets.end >= stream_committed_end(stream) ||
        (fits && span.offsets.end > plan->held_from))
        return true;
    uint64_t expiry = arrival_of(stream, span) + plan->limits.age;
    if (!fits || expiry <= stream_loop(stream)->wall)
        return false;
    plan->next_expiry = expiry;
    return true;
}

/* Adds the span to the plan, unless it stays. */
static bool remove_span(const struct stream *stream, struct retention_plan *plan, struct log_span span, uint64_t size)
{
    if (stays(stream, plan, span, size))
        return false;
    plan->size += span.size;
    plan->count += span.count;
    plan->first_offset = span.offsets.end;
    return true;
}

static struct log_span span_between(struct tier_point first, struct tier_point end)
{
    return (struct log_span){{first.offset, end.offset},
                             end.position - first.position,
                             end.timestamp,
                             end.count - first.count,
                             .is_closed = true};
}

/* `end_position` is where the stream would end in the manifest if all of it were uploaded. */
static bool remove_page(const struct stream *stream, struct retention_plan *plan, const struct manifest_item *page,
                        uint64_t end_position)
{
    struct tier_point start = stream->tier->manifest.start;
    struct tier_point first = start.offset > page->first.offset ? start : page->first;
    /* The page need not be read if even its last byte goes, or if even its first message stays. */
    if (remove_span(stream, plan, span_between(first, page->end), end_position - page->end.position + 1))
        return true;
    struct tier_point second = {first.offset + 1, first.position, first.count, first.timestamp};
    if (stays(stream, plan, span_between(first, second), end_position - first.position))
        return false;
    while (plan->first_offset < page->end.offset) {
        struct manifest_item object;
        enum log_read result = tier_find_object(stream->tier, (struct entry_target){TARGET_OFFSET, plan->first_offset},
                                                &plan->access, &object);
        plan->waits = result == LOG_READ_WAIT;
        if (result != LOG_READ_FOUND)
            return false;
        if (!remove_span(stream, plan, span_between(object.first, object.end), end_position - object.first.position)) {
            plan->in_page = object.first;
            return false;
        }
    }
    return true;
}

/* Returns whether all objects go. */
static bool remove_objects(const struct stream *stream, struct retention_plan *plan)
{
    const struct manifest *manifest = &stream->tier->manifest;
    uint64_t end_position = manifest->end.position + retention_unuploaded_size(stream);
    for (const struct manifest_item *item;
         (item = manifest_items_find(&manifest->items, (struct entry_target){TARGET_OFFSET, plan->first_offset}));)
        if (item->is_page
                ? !remove_page(stream, plan, item, end_position)
                : !remove_span(stream, plan, span_between(item->first, item->end), end_position - item->first.position))
            return false;
    return true;
}

static void remove_segments(const struct stream *stream, struct retention_plan *plan)
{
    const struct log *log = stream->appender.replica.log;
    uint64_t size = retention_unuploaded_size(stream), remote_end = stream_remote_end(stream);
    for (size_t i = 0; i + 1 < log_span_count(log); i++) {
        struct log_span span = log_span(log, i);
        if (span.offsets.end <= plan->first_offset)
            continue;
        if (span.offsets.first < remote_end) {
            span.size = size - MIN(only_local_size(stream), size);
            span.count = MIN(span.count, span.offsets.end - plan->first_offset);
        }
        if (!remove_span(stream, plan, span, size))
            return;
        size -= span.size;
    }
}

/* `wake` runs if the plan `waits`. */
static struct retention_plan plan_for(const struct stream *stream, struct retention_limits limits, struct task *wake)
{
    struct retention_plan plan = {.limits = limits,
                                  .held_from = limits.holds ? groups_lowest_position(stream) : UINT64_MAX,
                                  .first_offset = stream->proposed_first_offset,
                                  .access.wake = wake};
    if (!stream->tier || remove_objects(stream, &plan))
        remove_segments(stream, &plan);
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
    struct retention_plan plan = plan_for(stream, retention_limits_of(stream->queue.identity->settings),
                                          stream->tier ? &stream->tier->page_loaded : NULL);
    if (plan.next_expiry)
        timer_set(loop, timer, plan.next_expiry - loop->wall);
    if (plan.first_offset == stream->proposed_first_offset)
        return;
    if (plan.in_page.offset)
        tier_point_encode(plan.in_page, tier_begin_record(stream->tier, TIER_START));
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
    struct retention_plan plan = plan_for(stream, limits, &scan->job.task);
    if (plan.waits && !plan.access.err.code)
        return LOG_READ_WAIT;
    scan->query->request.err = plan.access.err;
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
    if (scan->stream->first_offset < stream_remote_end(scan->stream)) {
        scan->stream->oldest_timestamp = scan->stream->tier->manifest.start.timestamp;
        return LOG_READ_END;
    }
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
