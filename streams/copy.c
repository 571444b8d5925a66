#include "streams/copy.h"

#include "streams/groups/consumer_group.h"
#include "streams/read/log_scan.h"

static void refuse(struct stream *stream, struct query *query, const char *cause)
{
    error_format(&query->request.err, ERROR_INVALID, "%s cannot take the copy: %s", stream->queue.identity->label,
                 cause);
    request_complete(&query->request, stream_loop(stream));
}

/* Refuses the query if the stream may not be changed now. */
static bool admit(struct stream *stream, struct query *query)
{
    if (!cluster_supports(stream->queue.host->cluster, FEATURE_VERSION_2))
        refuse(stream, query, "some nodes have yet to be upgraded");
    else if (stream->queue.is_fenced)
        refuse(stream, query, "it is being deleted");
    else
        return true;
    return false;
}

/* ---- Chunks ---- */

static void append(struct stream *stream, const struct chunk *chunk)
{
    struct appender *appender = &stream->appender;
    bool is_first = appender->offsets.end == 0;
    buffer_add(writer_begin_whole_entry(stream, chunk->offset, chunk->timestamp), chunk->whole);
    appender_end_run(appender, chunk->count);
    writer_end_whole_entry(stream);
    for (struct scanner in = scanner_of(chunk->sequences); in.rest.size;) {
        struct bytes reference = scan_short(&in);
        tracking_put(&stream->proposed[TRACKED_SEQUENCE], reference, scan_u64(&in));
    }
    /* The offsets before the first were never here, so no group has skipped them. */
    if (is_first && chunk->offset > 0) {
        state_propose_skips_counted(stream, chunk->offset);
        state_propose_trim(stream, chunk->offset);
    }
}

static enum log_read describe_tail(struct log_scan *scan)
{
    const struct stream *stream = scan->stream;
    struct buffer *out = &scan->query->answer;
    uint64_t timestamp = stream->appender.replica.applied.timestamp;
    buffer_add_varint(out, stream_committed_end(stream));
    buffer_add_varint(out, timestamp);
    buffer_add_varint(out, stream->last_chunk_offset);
    buffer_add_varint(out, timestamp - stream->last_chunk_backdating);
    return LOG_READ_END;
}

void answer_copy(struct stream *stream, struct query *query)
{
    if (!admit(stream, query))
        return;
    struct scanner in = scanner_of(buffer_bytes(&query->question));
    struct stream_tail tail = {.end = scan_varint(&in)};
    tail.timestamp = scan_varint(&in);
    while (in.rest.size) {
        struct chunk chunk = chunk_check(scan_long(&in));
        if (chunk.malformed || chunk.offset < tail.end) {
            refuse(stream, query, "a chunk is malformed or out of order");
            return;
        }
        if (tail.end == stream->appender.offsets.end && tail.timestamp == stream->appender.timestamp)
            append(stream, &chunk);
        stream_tail_advance(&tail, &chunk);
    }
    log_scan_start(stream, query, describe_tail);
}

/* ---- Offsets and sequences ---- */

static enum log_read list_tracked(struct log_scan *scan)
{
    static const enum tracked_kind kinds[] = {TRACKED_SEQUENCE, TRACKED_POSITION};
    for (size_t i = 0; i < LENGTH(kinds); i++)
        LIST_EACH (tracked, &scan->stream->tracked[kinds[i]].order, struct tracked, in_order)
            copy_add_record(&scan->query->answer, kinds[i], tracked->by_name.key, tracked->value);
    return LOG_READ_END;
}

void answer_tracking(struct stream *stream, struct query *query)
{
    log_scan_start(stream, query, list_tracked);
}

static void track(struct stream *stream, enum track_mode mode, enum tracked_kind kind, struct bytes name,
                  uint64_t value)
{
    const struct tracked *known = state_find(stream, kind, name);
    bool may_lower = mode == TRACK_SET && kind == TRACKED_POSITION;
    if (value == TRACKED_GONE || (known && (known->value == value || (known->value > value && !may_lower))))
        return;
    if (kind == TRACKED_SEQUENCE)
        state_propose_tracked(stream, kind, name, value);
    else if (group_count_members(stream, name) == 0)
        group_seek(stream, name, value);
}

void answer_track(struct stream *stream, struct query *query)
{
    if (!admit(stream, query))
        return;
    struct scanner in = scanner_of(buffer_bytes(&query->question));
    enum track_mode mode = scan_u8(&in);
    while (in.rest.size) {
        struct copy_record record = copy_scan_record(&in);
        if (in.failed) {
            refuse(stream, query, "an offset or a sequence is malformed");
            return;
        }
        track(stream, mode, record.kind, record.name, record.value);
    }
    appender_await_request(&stream->appender, &query->request);
}
