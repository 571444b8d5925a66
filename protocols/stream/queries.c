/* What a stream knows besides its messages: publishers' sequences, consumers' offsets, and its statistics. */
#include "protocols/stream/connection.h"
#include "streams/publish_batch.h"

static enum stream_code outcome_of(const struct stream_connection *connection)
{
    const struct request *request = &connection->query.request;
    if (!request_failed(request))
        return CODE_OK;
    enum stream_code code = stream_refusal(connection, &request->err);
    return code == CODE_NO_STREAM || code == CODE_ACCESS_REFUSED ? code : CODE_NOT_AVAILABLE;
}

static void finish_query(struct stream_connection *connection)
{
    struct bytes answer = buffer_bytes(&connection->query.answer);
    struct scanner number = scanner_of(answer);
    enum stream_code code = outcome_of(connection);
    if (code == CODE_OK && answer.size < sizeof(uint64_t) && connection->key == KEY_QUERY_OFFSET)
        code = CODE_NO_OFFSET;
    size_t frame = stream_begin_reply(connection, code);
    if (connection->key == KEY_STREAM_STATS)
        wire_add_map(stream_output(connection), answer);
    else if (connection->key == KEY_LIST_TRACKING)
        buffer_add(stream_output(connection), answer);
    else
        buffer_add_u64(stream_output(connection), scan_u64(&number));
    buffer_end_long(stream_output(connection), frame);
}

/* QueryPublisherSequence, QueryOffset, StreamStats and ListTracking. */
void serve_query(struct stream_connection *connection, struct scanner *in)
{
    static const uint8_t kinds[KEY_COUNT] = {[KEY_QUERY_SEQUENCE] = QUERY_SEQUENCE,
                                             [KEY_QUERY_OFFSET] = QUERY_OFFSET,
                                             [KEY_STREAM_STATS] = QUERY_STATISTICS,
                                             [KEY_LIST_TRACKING] = QUERY_TRACKING};
    enum query_kind kind = kinds[connection->key];
    struct bytes question = kind == QUERY_SEQUENCE || kind == QUERY_OFFSET ? wire_scan_string(in) : BYTES("");
    struct query *query = &connection->query;
    struct declared_queue *stream =
        broker_use_stream(&connection->base.client, ACCESS_READ, wire_scan_string(in), &query->request.err);
    if (!stream) {
        if (!connection_awaits_access(&connection->base, &query->request.err))
            finish_query(connection);
        return;
    }
    query->kind = kind;
    buffer_add(&query->question, question);
    queue_ask(stream->handle, query);
    stream_await(connection, finish_query);
}

void serve_store_offset(struct stream_connection *connection, struct scanner *in)
{
    struct bytes name = wire_scan_string(in);
    struct error err;
    struct declared_queue *stream =
        broker_use_stream(&connection->base.client, ACCESS_READ, wire_scan_string(in), &err);
    if (stream && name.size > UINT8_MAX)
        error_format(&err, ERROR_INVALID, "a consumer's name has at most %d bytes", UINT8_MAX);
    if (!stream || name.size > UINT8_MAX) {
        stream_refuse(connection, &err);
        return;
    }
    struct message *batch = publish_batch_create(PUBLISH_BATCH_OFFSET, name, scan_bytes(in, sizeof(uint64_t)));
    if (!queue_publish(stream->handle, batch, (struct confirm_token){0}))
        connection_await_room(&connection->base, stream->handle);
    message_release(batch);
}
