/* The queries that a stream takes. An answer reflects all earlier operations, so it waits for their commit. */
#include "core/message/table.h"
#include "streams/groups/consumer_group.h"
#include "streams/tiering/restore.h"

static void answer_tracked(struct stream *stream, struct query *query)
{
    bool is_offset = query->kind == QUERY_OFFSET;
    const struct tracked *tracked =
        state_find(stream, is_offset ? TRACKED_POSITION : TRACKED_SEQUENCE, buffer_bytes(&query->question));
    if (tracked && (!is_offset || tracked->value > 0))
        buffer_add_u64(&query->answer, tracked->value - is_offset);
    appender_await_request(&stream->appender, &query->request);
}

/* The keys are RabbitMQ's. A chunk's id is its first offset, and all values are -1 for an empty stream. */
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
    static void (*const answers[])(struct stream * stream, struct query * query) = {
        [QUERY_SEQUENCE] = answer_tracked,
        [QUERY_OFFSET] = answer_tracked,
        [QUERY_STATISTICS] = answer_statistics,
        [QUERY_PEEK] = answer_peek,
        [QUERY_GROUPS] = answer_groups,
        [QUERY_SEEK] = answer_seek,
        [QUERY_FORGET_GROUP] = answer_forget,
        [QUERY_RETENTION] = answer_retention,
        [QUERY_COMPACT] = answer_compact,
        [QUERY_SEARCH] = answer_peek,
        [QUERY_COPY] = answer_copy,
        [QUERY_TRACKING] = answer_tracking,
        [QUERY_TRACK] = answer_track,
        [QUERY_RESTORE] = answer_restore,
        [QUERY_EPOCHS] = answer_epochs,
    };
    groups_log_positions(stream_of(queue));
    if (query->kind < LENGTH(answers) && answers[query->kind])
        answers[query->kind](stream_of(queue), query);
    else
        queue_refuse_query(queue, query);
}
