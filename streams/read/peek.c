/* QUERY_PEEK and QUERY_SEARCH of a stream. */
#include "queues/peek_query.h"
#include "streams/read/log_scan.h"

static enum log_read add_message(struct log_scan *scan)
{
    struct peek_question question = peek_query_question(scan->query);
    struct iterated_message next;
    if (scan->left == 0 || peek_query_is_exhausted(scan->query, &question))
        return LOG_READ_END;
    enum log_read result = message_iterator_next(&scan->iterator, &next);
    if (result != LOG_READ_FOUND)
        return result;
    scan->job.cost += next.cost;
    if (next.message) {
        struct delivery delivery = {next.message, .remaining = stream_committed_end(scan->stream) - next.offset - 1,
                                    .offset = next.offset};
        scan->left -= peek_query_offer(scan->query, &question, &delivery);
        message_release(next.message);
    }
    return LOG_READ_FOUND;
}

void answer_peek(struct stream *stream, struct query *query)
{
    struct peek_question question = peek_query_question(query);
    if (question.parked) {
        queue_refuse_query(&stream->queue, query);
        return;
    }
    struct log_scan *scan = log_scan_start(stream, query, add_message);
    query->request.count = 0;
    scan->left = question.count;
    message_iterator_seek(&scan->iterator,
                          (struct stream_start){START_OFFSET, MAX(question.offset, stream->first_offset)});
}
