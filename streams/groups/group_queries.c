/* The queries that list, seek and delete a stream's groups. */
#include "core/message/table.h"
#include "streams/groups/consumer_group.h"
#include "streams/read/log_scan.h"
#include "streams/tiering/tier.h"

static bool exists(const struct stream *stream, struct bytes name)
{
    return state_find(stream, TRACKED_POSITION, name) || group_count_members(stream, name) > 0;
}

/* ---- Showing ---- */

/* Members that have yet to store an offset are a group with no position. */
static void add_row(struct log_scan *scan, struct bytes name, const uint64_t *offset, uint64_t timestamp)
{
    const struct stream *stream = scan->stream;
    const struct tracked *skipped = state_find(stream, TRACKED_SKIPPED, name);
    struct buffer *out = &scan->query->answer;
    uint64_t end = stream_committed_end(stream), now = stream_loop(stream)->wall;
    size_t row = buffer_begin_long(out);
    table_add_string(out, BYTES("name"), name);
    if (offset)
        table_add_u64(out, BYTES("offset"), FIELD_INT64, MIN(*offset, INT64_MAX));
    table_add_u64(out, BYTES("lag"), FIELD_INT64, offset ? end - MIN(*offset, end) : 0);
    table_add_u64(out, BYTES("lag_seconds"), FIELD_INT64, (now - MIN(timestamp, now)) / 1000);
    table_add_u64(out, BYTES("skipped"), FIELD_INT64, skipped ? skipped->value : 0);
    table_add_u64(out, BYTES("limit_percent"), FIELD_INT64, offset ? retention_percent(stream, *offset) : 0);
    table_add_u64(out, BYTES("members"), FIELD_INT64, group_count_members(stream, name));
    buffer_end_long(out, row);
}

/* The scan's notes hold the names, and `left` is the size of those that have no row yet. */
static struct bytes next_name(const struct log_scan *scan)
{
    struct scanner in = scanner_of(bytes_skip(buffer_bytes(&scan->notes), scan->notes.size - scan->left));
    return scan_short(&in);
}

static log_scan_step begin_row;

/* A listing must not wait for the object store, nor fetch from it for each group, so there the time is an estimate. */
static enum log_read read_timestamp(struct log_scan *scan, uint64_t offset, struct chunk *chunk)
{
    const struct stream *stream = scan->stream;
    if (offset >= stream_local_first(stream))
        return cursor_read(&scan->iterator.cursor, chunk);
    chunk->timestamp = manifest_estimate(&stream->tier->manifest, offset).timestamp;
    return LOG_READ_FOUND;
}

static enum log_read end_row(struct log_scan *scan)
{
    struct bytes name = next_name(scan);
    const struct tracked *position = state_find(scan->stream, TRACKED_POSITION, name);
    uint64_t offset = position ? MAX(position->value, scan->stream->first_offset) : 0;
    struct chunk chunk;
    enum log_read result = position ? read_timestamp(scan, offset, &chunk) : LOG_READ_END;
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result;
    task_cancel(&scan->job.task);
    if (exists(scan->stream, name))
        add_row(scan, name, position ? &offset : NULL,
                result == LOG_READ_FOUND ? state_arrival_time(scan->stream, offset, chunk.timestamp) : UINT64_MAX);
    scan->left -= 1 + name.size;
    scan->step = begin_row;
    return LOG_READ_FOUND;
}

static enum log_read begin_row(struct log_scan *scan)
{
    if (scan->left == 0)
        return LOG_READ_END;
    const struct tracked *position = state_find(scan->stream, TRACKED_POSITION, next_name(scan));
    if (position)
        message_iterator_seek(&scan->iterator, (struct stream_start){START_OFFSET, position->value});
    scan->step = end_row;
    return LOG_READ_FOUND;
}

static enum log_read gather_names(struct log_scan *scan)
{
    const struct stream *stream = scan->stream;
    const struct tracking *positions = &stream->tracked[TRACKED_POSITION];
    struct bytes wanted = buffer_bytes(&scan->query->question);
    if (wanted.size == 0) {
        LIST_EACH (position, &positions->order, struct tracked, in_order)
            buffer_add_short(&scan->notes, position->by_name.key);
        HASH_EACH (group, &stream->groups, struct consumer_group, by_name)
            if (!tracking_find(positions, group->by_name.key))
                buffer_add_short(&scan->notes, group->by_name.key);
    } else if (exists(stream, wanted)) {
        buffer_add_short(&scan->notes, wanted);
    }
    scan->left = scan->notes.size;
    scan->step = begin_row;
    return LOG_READ_FOUND;
}

void answer_groups(struct stream *stream, struct query *query)
{
    log_scan_start(stream, query, gather_names);
}

/* ---- Changing ---- */

static struct bytes scan_seek(const struct query *query, struct stream_start *start)
{
    struct scanner in = scanner_of(buffer_bytes(&query->question));
    start->kind = scan_u8(&in);
    start->value = scan_varint(&in);
    return scan_short(&in);
}

static enum log_read end_seek(struct log_scan *scan)
{
    struct stream *stream = scan->stream;
    struct cursor *cursor = &scan->iterator.cursor;
    struct request *request = &scan->query->request;
    struct stream_start start;
    struct bytes name = scan_seek(scan->query, &start);
    struct chunk chunk;
    enum log_read result = cursor->target.key == TARGET_TIME ? cursor_read(cursor, &chunk) : LOG_READ_END;
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result;
    request->count = exists(stream, name);
    if (group_check_room(stream, name, &request->err))
        group_seek(stream, name, MIN(cursor->target.value, stream_committed_end(stream)));
    return LOG_READ_END;
}

static enum log_read begin_seek(struct log_scan *scan)
{
    struct stream_start start;
    scan_seek(scan->query, &start);
    message_iterator_seek(&scan->iterator, start);
    scan->step = end_seek;
    return LOG_READ_FOUND;
}

void answer_seek(struct stream *stream, struct query *query)
{
    log_scan_start(stream, query, begin_seek);
}

void answer_forget(struct stream *stream, struct query *query)
{
    struct bytes name = buffer_bytes(&query->question);
    query->request.count = exists(stream, name);
    if (query->request.count)
        group_forget(stream, name);
    appender_await_request(&stream->appender, &query->request);
}
