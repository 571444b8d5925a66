/* QUERY_PEEK of a stream. */
#include "core/message/record.h"
#include "streams/read/log_scan.h"

static enum log_read add_message(struct errand *errand)
{
    struct buffer *out = &errand->query->answer;
    struct walked next;
    if (errand->left == 0 || out->size > PEEK_SIZE_MAX)
        return LOG_READ_END;
    enum log_read result = walker_next(&errand->walker, &next);
    if (result != LOG_READ_FOUND)
        return result;
    errand->cost += next.cost;
    if (next.message) {
        buffer_add_varint(out, stream_committed_end(errand->stream) - next.offset - 1);
        buffer_add_u8(out, false);
        record_add(out, next.message, (struct record_notes){0});
        message_release(next.message);
        errand->left--;
    }
    return LOG_READ_FOUND;
}

void answer_peek(struct stream *stream, struct query *query)
{
    struct scanner in = scanner_of(buffer_bytes(&query->question));
    struct errand *errand = errand_start(stream, query, add_message);
    uint64_t offset = scan_varint(&in);
    errand->left = scan_varint(&in);
    walker_place(&errand->walker, (struct stream_start){START_OFFSET, MAX(offset, stream->first_offset)});
}
