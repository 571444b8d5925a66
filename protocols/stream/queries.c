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

static void finish_number(struct stream_connection *connection)
{
    struct scanner answer = scanner_of(buffer_bytes(&connection->query.answer));
    enum stream_code code = outcome_of(connection);
    uint64_t number = scan_u64(&answer);
    if (code == CODE_OK && answer.failed && connection->key == KEY_QUERY_OFFSET)
        code = CODE_NO_OFFSET;
    size_t frame = stream_begin_reply(connection, code);
    buffer_add_u64(stream_output(connection), number);
    buffer_end_long(stream_output(connection), frame);
}

static void finish_statistics(struct stream_connection *connection)
{
    size_t frame = stream_begin_reply(connection, outcome_of(connection));
    wire_add_map(stream_output(connection), buffer_bytes(&connection->query.answer));
    buffer_end_long(stream_output(connection), frame);
}

static void ask(struct stream_connection *connection, enum query_kind kind, struct bytes question,
                struct bytes stream_name)
{
    struct query *query = &connection->query;
    struct declared_queue *stream =
        broker_use_stream(&connection->base.client, ACCESS_READ, stream_name, &query->request.err);
    void (*finish)(struct stream_connection *) = kind == QUERY_STATISTICS ? finish_statistics : finish_number;
    if (!stream) {
        finish(connection);
        return;
    }
    query->kind = kind;
    buffer_add(&query->question, question);
    queue_ask(stream->handle, query);
    stream_await(connection, finish);
}

void serve_query_sequence(struct stream_connection *connection, struct scanner *in)
{
    struct bytes reference = wire_scan_string(in);
    ask(connection, QUERY_SEQUENCE, reference, wire_scan_string(in));
}

void serve_query_offset(struct stream_connection *connection, struct scanner *in)
{
    struct bytes name = wire_scan_string(in);
    ask(connection, QUERY_OFFSET, name, wire_scan_string(in));
}

void serve_stream_stats(struct stream_connection *connection, struct scanner *in)
{
    ask(connection, QUERY_STATISTICS, BYTES(""), wire_scan_string(in));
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
        stream_refusal(connection, &err);
        return;
    }
    struct message *batch = publish_batch_create(PUBLISH_BATCH_OFFSET, name, scan_bytes(in, sizeof(uint64_t)));
    if (!queue_publish(stream->handle, batch, (struct confirm_token){0}))
        connection_await_room(&connection->base, stream->handle);
    message_release(batch);
}
