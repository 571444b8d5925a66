/* QUERY_PEEK of a stream. */
#include "core/message/record.h"
#include "streams/read/log_scan.h"

static enum log_read add_message(struct log_scan *scan)
{
    struct buffer *out = &scan->query->answer;
    struct iterated_message next;
    if (scan->left == 0 || out->size > PEEK_SIZE_MAX)
        return LOG_READ_END;
    enum log_read result = message_iterator_next(&scan->iterator, &next);
    if (result != LOG_READ_FOUND)
        return result;
    scan->job.cost += next.cost;
    if (next.message) {
        buffer_add_varint(out, stream_committed_end(scan->stream) - next.offset - 1);
        buffer_add_u8(out, false);
        record_add(out, next.message, (struct record_notes){0});
        message_release(next.message);
        scan->left--;
    }
    return LOG_READ_FOUND;
}

void answer_peek(struct stream *stream, struct query *query)
{
    struct scanner in = scanner_of(buffer_bytes(&query->question));
    struct log_scan *scan = log_scan_start(stream, query, add_message);
    uint64_t offset = scan_varint(&in);
    scan->left = scan_varint(&in);
    message_iterator_seek(&scan->iterator, (struct stream_start){START_OFFSET, MAX(offset, stream->first_offset)});
}
