/* Decides which of a stream's oldest segments go, by size and by age. The newest messages always stay. */
#include "streams/stream_internal.h"

/* Milliseconds. Lets one look at the segments serve many commits. */
enum { RETENTION_DELAY = 50 };

static uint64_t limit_of(const struct stream *stream, enum setting setting)
{
    return (uint64_t)settings_integer(&stream->queue.identity->settings, setting, INT64_MAX);
}

static uint64_t retained_size(const struct stream *stream)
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

static void enforce(struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct stream, retention);
    struct loop *loop = stream->queue.host->loop;
    const struct log *log = stream->appender.replica.log;
    uint64_t size = retained_size(stream), first_offset = stream->proposed_first_offset;
    size_t segment_count = log_span_count(log) - 1;

    for (size_t i = 0; i < segment_count; i++) {
        struct log_span span = log_span(log, i);
        if (span.offsets.end <= first_offset)
            continue;
        bool closed = i + 1 < segment_count || span.size >= stream->segment_size;
        if (!closed || span.offsets.end >= stream_committed_end(stream))
            break;
        uint64_t expiry = span.last_timestamp + limit_of(stream, SETTING_MAX_AGE);
        if (size <= limit_of(stream, SETTING_MAX_LENGTH_BYTES) && expiry > loop->wall) {
            timer_set(loop, timer, expiry - loop->wall);
            break;
        }
        size -= span.size;
        first_offset = span.offsets.end;
    }
    if (first_offset > stream->proposed_first_offset)
        state_propose_trim(stream, first_offset);
}

void retention_schedule(struct stream *stream)
{
    const struct settings *settings = &stream->queue.identity->settings;
    struct loop *loop = stream->queue.host->loop;
    struct timer *timer = &stream->retention;
    if (!stream->serving ||
        (!settings_have(settings, SETTING_MAX_AGE) && !settings_have(settings, SETTING_MAX_LENGTH_BYTES)))
        return;
    if (!timer_is_set(timer) || timer->due > loop->now + RETENTION_DELAY)
        timer_set(loop, timer, RETENTION_DELAY);
}

void retention_init(struct stream *stream)
{
    stream->retention.fire = enforce;
    stream->proposed_first_offset = stream->first_offset;
    retention_schedule(stream);
}
