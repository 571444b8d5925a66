#include "streams/compaction/compaction.h"

#include <inttypes.h>

#include "core/base/logger.h"
#include "streams/tiering/tier.h"

/* Milliseconds. */
enum {
    DEFAULT_GRACE = 24 * 3600 * 1000,
    PAUSE_MIN = 5000,    /* Before a pass that nobody has asked for. */
    RETRY_PAUSE = 60000, /* After a pass that failed, or that had to keep a tombstone for a replica. */
};

enum { BACKOFF_FACTOR = 10 }; /* The pause after a pass is this many times its duration. */

/* Objects are never rewritten, so removing a tombstone would bring back the values in them. */
static struct bytes header_of(const struct stream *stream)
{
    if (stream_uses_object_store(stream))
        return (struct bytes){0};
    return settings_string(stream->queue.identity->settings, SETTING_COMPACTION_HEADER);
}

static uint64_t grace_of(const struct stream *stream)
{
    return (uint64_t)queue_setting(&stream->queue, SETTING_COMPACTION_GRACE, DEFAULT_GRACE);
}

/* ---- The log ---- */

static uint64_t end_through(const struct stream *stream, uint64_t index, bool only_closed)
{
    const struct log *log = stream->appender.replica.log;
    for (size_t i = log_span_count(log); i > 0; i--) {
        struct log_span span = log_span(log, i - 1);
        if (span.offsets.end > span.offsets.first && span.last_index <= index && (span.is_closed || !only_closed))
            return span.offsets.end;
    }
    return 0;
}

uint64_t compaction_closed_end(const struct stream *stream)
{
    return end_through(stream, stream->appender.replica.applied.index, true);
}

uint64_t compaction_end_on_all(const struct stream *stream)
{
    return end_through(stream, replica_index_on_all(&stream->appender.replica), false);
}

/* ---- Plans ---- */

void compaction_encode_plan(struct buffer *out, const struct compaction_plan *plan)
{
    const uint64_t numbers[] = {plan->number, plan->end, plan->closed_end, plan->tombstone_end, plan->tombstone_time};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        buffer_add_varint(out, numbers[i]);
    buffer_add_short(out, (struct bytes){plan->header, plan->header_size});
}

static void set_header(struct compaction_plan *plan, struct bytes header)
{
    plan->header_size = (uint8_t)header.size;
    put_bytes(plan->header, header);
}

void compaction_apply_plan(struct stream *stream, struct scanner *in)
{
    struct compaction_plan *plan = stream->compaction.plan = xrealloc(stream->compaction.plan, sizeof *plan);
    uint64_t *numbers[] = {&plan->number, &plan->end, &plan->closed_end, &plan->tombstone_end, &plan->tombstone_time};
    for (size_t i = 0; i < LENGTH(numbers); i++)
        *numbers[i] = scan_varint(in);
    set_header(plan, scan_short(in));
}

static uint64_t last_number(const struct compaction *compaction)
{
    return MAX(compaction->proposed_number, compaction->plan ? compaction->plan->number : 0);
}

static void propose(struct stream *stream)
{
    uint64_t now = stream_loop(stream)->wall;
    struct compaction_plan plan = {
        .number = last_number(&stream->compaction) + 1,
        .end = stream->appender.offsets.end,
        .closed_end = compaction_closed_end(stream),
        /* A member that has the older values of a key, and never got its tombstone, would keep them for good. */
        .tombstone_end = compaction_end_on_all(stream),
        .tombstone_time = now - MIN(grace_of(stream), now),
    };
    set_header(&plan, header_of(stream));
    stream->compaction.proposed_number = plan.number;
    state_propose_arrivals(stream);
    state_propose_compaction(stream, &plan);
}

void answer_compact(struct stream *stream, struct query *query)
{
    struct request *request = &query->request;
    if (!header_of(stream).size) {
        error_format(&request->err, ERROR_INVALID, "%s %s", stream->queue.identity->label,
                     stream_uses_object_store(stream)
                         ? "is tiered, or has messages in the object store, and so cannot be compacted"
                         : "has no x-stream-compaction-header");
        request_complete(request, stream_loop(stream));
        return;
    }
    propose(stream);
    request->awaited = stream->compaction.proposed_number;
    list_add(&stream->compaction.requests, &request->done.link);
}

/* ---- In the background ---- */

/* Whether the last plan names the header that is set now. */
static bool is_plan_current(const struct stream *stream)
{
    const struct compaction_plan *plan = stream->compaction.plan;
    return plan && bytes_equal(header_of(stream), (struct bytes){plan->header, plan->header_size});
}

/* A restart would run the last plan again, on segments that may have closed since its header was withdrawn. */
static bool is_pass_due(const struct stream *stream)
{
    const struct compaction *compaction = &stream->compaction;
    return compaction->plan && compaction->plan->number > compaction->finished_number && !compaction->pass &&
           (is_plan_current(stream) || !list_empty(&compaction->requests));
}

/* Milliseconds until a pass would have work, or UINT64_MAX. */
static uint64_t time_to_work(const struct stream *stream)
{
    const struct compaction *compaction = &stream->compaction;
    const struct compaction_plan *plan = compaction->plan;
    uint64_t now = stream_loop(stream)->wall;
    bool is_busy = compaction->pass || compaction->proposed_number > (plan ? plan->number : 0);
    if (!stream->serving || !header_of(stream).size || is_busy)
        return UINT64_MAX;
    if (compaction_closed_end(stream) > (is_plan_current(stream) ? plan->closed_end : 0))
        return 0;
    if (!compaction->oldest_tombstone && !compaction->failed)
        return UINT64_MAX;
    uint64_t due = compaction->failed ? 0 : compaction->oldest_tombstone + grace_of(stream);
    return due - MIN(due, now);
}

static void on_timer(struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct stream, compaction.timer);
    /* The clock may have stepped back since the last pass. */
    stream->compaction.oldest_tombstone = MIN(stream->compaction.oldest_tombstone, stream_loop(stream)->wall);
    if (time_to_work(stream) == 0)
        propose(stream);
    else
        compaction_schedule(stream);
}

void compaction_schedule(struct stream *stream)
{
    struct compaction *compaction = &stream->compaction;
    struct loop *loop = stream_loop(stream);
    if (stream->queue.host->is_outdated)
        return;
    if (is_pass_due(stream))
        compaction->pass = compaction_pass_start(stream, compaction->plan);
    uint64_t delay = time_to_work(stream);
    if (delay == UINT64_MAX)
        return;
    uint64_t due = MAX(loop->now + MAX(delay, PAUSE_MIN), compaction->not_before);
    if (!timer_is_set(&compaction->timer) || compaction->timer.due > due)
        timer_set(loop, &compaction->timer, due - loop->now);
}

void compaction_pass_ended(struct stream *stream, const struct compaction_pass_result *result)
{
    struct compaction *compaction = &stream->compaction;
    struct loop *loop = stream_loop(stream);
    const char *label = stream->queue.identity->label;
    compaction->pass = NULL;
    compaction->finished_number = result->number;
    compaction->oldest_tombstone = result->oldest_tombstone;
    compaction->failed = result->err.code != 0;
    bool is_stuck = compaction->failed ||
                    (result->oldest_tombstone && result->oldest_tombstone <= compaction->plan->tombstone_time);
    compaction->not_before = loop->now + MAX(BACKOFF_FACTOR * result->duration, is_stuck ? RETRY_PAUSE : 0);
    timer_cancel(loop, &compaction->timer);
    stream->queue.host->compacted += result->removed;
    if (compaction->failed)
        logger_error("cannot compact %s: %s", label, result->err.text);
    if (result->removed) {
        logger_info("compaction has removed %" PRIu64 " message(s) from %s", result->removed, label);
        retention_update_oldest(stream);
    }
    LIST_EACH (request, &compaction->requests, struct request, done.link) {
        if (request->awaited > result->number)
            break;
        request->count = result->removed;
        request->err = result->err;
        request_complete(request, loop);
    }
    compaction_schedule(stream);
}

void compaction_init(struct stream *stream)
{
    stream->compaction.timer.fire = on_timer;
    list_init(&stream->compaction.requests);
}

void compaction_end_serving(struct stream *stream)
{
    stream->compaction.proposed_number = 0;
    timer_cancel(stream_loop(stream), &stream->compaction.timer);
    queue_fail_requests(&stream->queue, &stream->compaction.requests);
}

void compaction_close(struct stream *stream)
{
    if (stream->compaction.pass)
        compaction_pass_abandon(stream->compaction.pass);
    stream->compaction.pass = NULL;
}
