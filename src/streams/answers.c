/* The queries that a stream takes. An answer tells of all that came before, and so waits until that has committed. */
#include "message/table.h"
#include "streams/stream_internal.h"

static void answer_tracked(struct stream *stream, struct query *query)
{
    bool is_offset = query->kind == QUERY_OFFSET;
    const struct tracked *tracked =
        state_find(stream, is_offset ? TRACKED_POSITION : TRACKED_SEQUENCE, buffer_bytes(&query->question));
    if (tracked && (!is_offset || tracked->value > 0))
        buffer_add_u64(&query->answer, tracked->value - is_offset);
    appender_await_request(&stream->appender, &query->request);
}

/* Under RabbitMQ's names. A chunk's id is its first offset, and all are -1 for an empty stream. */
static void answer_statistics(struct stream *stream, struct query *query)
{
    uint64_t end = stream_committed_end(stream), last = end ? stream->last_chunk_offset : UINT64_MAX;
    table_add_u64(&query->answer, BYTES("first_chunk_id"), FIELD_INT64, end ? stream->first_offset : UINT64_MAX);
    table_add_u64(&query->answer, BYTES("last_chunk_id"), FIELD_INT64, last);
    table_add_u64(&query->answer, BYTES("committed_chunk_id"), FIELD_INT64, last);
    table_add_u64(&query->answer, BYTES("committed_offset"), FIELD_INT64, end - 1);
    request_complete(&query->request, stream_loop(stream));
}

void stream_answer(struct queue *queue, struct query *query)
{
    switch (query->kind) {
    case QUERY_SEQUENCE:
    case QUERY_OFFSET:
        answer_tracked(stream_of(queue), query);
        break;
    case QUERY_STATISTICS:
        answer_statistics(stream_of(queue), query);
        break;
    default:
        queue_refuse_query(queue, query);
    }
}
