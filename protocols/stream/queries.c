/* What a stream knows besides its messages: publishers' sequences, consumers' offsets, and its statistics. */
#include "protocols/stream/connection.h"
#include "streams/publish_batch.h"

static enum stream_code outcome_of(const struct session *session)
{
    const struct request *request = &session->query.request;
    if (!request_failed(request))
        return CODE_OK;
    enum stream_code code = session_refusal(session, &request->err);
    return code == CODE_NO_STREAM || code == CODE_ACCESS_REFUSED ? code : CODE_NOT_AVAILABLE;
}

static void finish_number(struct session *session)
{
    struct scanner answer = scanner_of(buffer_bytes(&session->query.answer));
    enum stream_code code = outcome_of(session);
    uint64_t number = scan_u64(&answer);
    if (code == CODE_OK && answer.failed && session->key == KEY_QUERY_OFFSET)
        code = CODE_NO_OFFSET;
    size_t frame = session_begin_reply(session, code);
    buffer_add_u64(session_output(session), number);
    buffer_end_long(session_output(session), frame);
}

static void finish_statistics(struct session *session)
{
    size_t frame = session_begin_reply(session, outcome_of(session));
    wire_add_map(session_output(session), buffer_bytes(&session->query.answer));
    buffer_end_long(session_output(session), frame);
}

static void ask(struct session *session, enum query_kind kind, struct bytes question, struct bytes stream_name)
{
    struct query *query = &session->query;
    struct declared_queue *stream = broker_use_stream(&session->client, ACCESS_READ, stream_name, &query->request.err);
    void (*finish)(struct session *) = kind == QUERY_STATISTICS ? finish_statistics : finish_number;
    if (!stream) {
        finish(session);
        return;
    }
    query->kind = kind;
    buffer_add(&query->question, question);
    queue_ask(stream->handle, query);
    session_await(session, finish);
}

void serve_query_sequence(struct session *session, struct scanner *in)
{
    struct bytes reference = wire_scan_string(in);
    ask(session, QUERY_SEQUENCE, reference, wire_scan_string(in));
}

void serve_query_offset(struct session *session, struct scanner *in)
{
    struct bytes name = wire_scan_string(in);
    ask(session, QUERY_OFFSET, name, wire_scan_string(in));
}

void serve_stream_stats(struct session *session, struct scanner *in)
{
    ask(session, QUERY_STATISTICS, BYTES(""), wire_scan_string(in));
}

void serve_store_offset(struct session *session, struct scanner *in)
{
    struct bytes name = wire_scan_string(in);
    struct error err;
    struct declared_queue *stream = broker_use_stream(&session->client, ACCESS_READ, wire_scan_string(in), &err);
    if (stream && name.size > UINT8_MAX)
        error_format(&err, REPLY_PRECONDITION_FAILED, "a consumer's name has at most %d bytes", UINT8_MAX);
    if (!stream || name.size > UINT8_MAX) {
        session_refusal(session, &err);
        return;
    }
    struct message *parcel = parcel_create(PARCEL_OFFSET, name, scan_bytes(in, sizeof(uint64_t)));
    if (!queue_publish(stream->handle, parcel, (struct receipt){0}))
        session_await_room(session, stream->handle);
    message_release(parcel);
}
