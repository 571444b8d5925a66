#include "protocols/stream/subscription.h"

#include "core/message/table.h"

/* For the cost of a step; see core/base/job.h. */
enum { CHUNK_COST = 16, STORED_BYTES_PER_COST = 256, CONVERTED_BYTES_PER_COST = 32 };

/* ---- Delivering ---- */

static void send_chunk(struct stream_subscription *subscription, const struct read_chunk *chunk)
{
    struct stream_connection *connection = subscription->slot.connection;
    struct buffer *out = stream_output(connection);
    size_t frame = wire_begin(out, KEY_DELIVER, connection->deliver_version);
    buffer_add_u8(out, subscription->slot.id);
    if (connection->deliver_version > 1)
        buffer_add_u64(out, chunk_reader_committed_chunk(&subscription->reader));
    put_u32(out->data + frame - sizeof(uint32_t), (uint32_t)(out->size - frame + chunk->wire.size));
    link_add_stored(connection->base.link, chunk->wire, chunk->file, chunk->position);

    subscription->credit--;
    subscription->consumed += chunk->count;
    session_count_use(&connection->session, subscription->slot.watch.queue->handle, COUNT_DELIVER_NO_ACK, chunk->count);
}

static enum job_status send_next(struct job *job)
{
    struct stream_subscription *subscription = CONTAINER_OF(job, struct stream_subscription, job);
    struct stream_connection *connection = subscription->slot.connection;
    if (!slot_is_usable(&subscription->slot) || !chunk_reader_is_open(&subscription->reader)) {
        slot_break(&subscription->slot);
        return JOB_WAIT;
    }
    if (subscription->lookup.pending || subscription->credit == 0 || !subscription_is_active(subscription))
        return JOB_WAIT;
    if (link_congested(connection->base.link)) {
        list_add(&connection->base.drain_waiters, &job->task.link);
        return JOB_WAIT;
    }
    struct read_chunk chunk;
    enum log_read result = chunk_reader_next(&subscription->reader, &chunk);
    if (result == LOG_READ_DAMAGED)
        slot_break(&subscription->slot);
    if (result != LOG_READ_FOUND)
        return JOB_WAIT;
    if (chunk.wire.size)
        send_chunk(subscription, &chunk);
    job->cost += chunk.wire.size / (chunk.is_converted ? CONVERTED_BYTES_PER_COST : STORED_BYTES_PER_COST);
    return JOB_AGAIN;
}

static void end_slice(struct job *job)
{
    chunk_reader_trim(&CONTAINER_OF(job, struct stream_subscription, job)->reader);
}

static const struct job_type send_type = {send_next, CHUNK_COST, end_slice};

void serve_credit(struct stream_connection *connection, struct scanner *in)
{
    uint8_t id = scan_u8(in);
    struct stream_subscription *subscription = subscription_of(slots_find(&connection->subscriptions, id));
    if (subscription) {
        subscription->credit += scan_u16(in);
        job_wake(&subscription->job);
    }
    if (subscription && (!subscription->activation || subscription->activation->announced))
        return;
    struct buffer *out = stream_output(connection);
    size_t frame = wire_begin(out, KEY_CREDIT | KEY_RESPONSE, 1);
    buffer_add_u16(out, subscription ? CODE_PRECONDITION_FAILED : CODE_NO_SUBSCRIPTION);
    buffer_add_u8(out, id);
    buffer_end_long(out, frame);
}

/* ---- Subscribing ---- */

static bool has_flag(struct bytes properties, struct bytes key)
{
    return bytes_equal(table_string(properties, key), BYTES("true"));
}

static void set_filter(struct filter *filter, struct bytes properties)
{
    struct bytes key;
    struct field field;
    for (struct scanner in = scanner_of(properties); table_next(&in, &key, &field);)
        if (bytes_start_with(key, BYTES("filter.")))
            filter_add(filter, field.value);
    filter->takes_unfiltered = has_flag(properties, BYTES("match-unfiltered"));
}

/* The fields of a Subscribe. */
struct subscribe_request {
    uint8_t id;
    struct bytes stream;
    struct stream_start start;
    uint16_t credit;
    struct bytes properties;
};

static struct stream_subscription *create(struct stream_connection *connection, struct declared_queue *stream,
                                          const struct subscribe_request *wanted)
{
    struct stream_subscription *subscription = xmalloc(sizeof *subscription);
    *subscription = (struct stream_subscription){.slot = {.connection = connection, .id = wanted->id},
                                                 .properties = bytes_copy(wanted->properties),
                                                 .start = wanted->start,
                                                 .job = job_of(connection->base.loop, &send_type),
                                                 .credit = wanted->credit};
    slots_add(&connection->subscriptions, &subscription->slot, stream);
    session_protocol_counts(&connection->session)->consumers++;
    chunk_reader_open(&subscription->reader, stream->local, &subscription->job.task);
    set_filter(&subscription->reader.filter, subscription->properties);
    subscription->reader.with_notes = has_flag(subscription->properties, COPY_PROPERTY);
    return subscription;
}

static void finish_joining(struct stream_connection *connection)
{
    struct stream_subscription *subscription = connection->joining;
    const struct request *request = &connection->query.request;
    if (request_failed(request)) {
        stream_reply(connection, stream_refusal(connection, &request->err));
        slots_remove(&connection->subscriptions, &subscription->slot);
        return;
    }
    stream_reply(connection, CODE_OK);
    queue_resume(&subscription->activation->membership);
}

/* The subscription seeks only when it becomes active. */
static void join_group(struct stream_connection *connection, struct stream_subscription *subscription)
{
    struct request *request = &connection->query.request;
    connection->joining = subscription;
    if (activation_join(subscription, &request->err) && !queue_attach_is_final(&subscription->activation->membership)) {
        queue_await_attach(&subscription->activation->membership, request);
        stream_await(connection, finish_joining);
    } else {
        finish_joining(connection);
    }
}

static bool check_subscribe_request(const struct subscribe_request *wanted, const struct declared_queue *stream,
                                    struct error *err)
{
    if (table_string(wanted->properties, BYTES("name")).size > UINT8_MAX)
        return error_set(err, ERROR_INVALID, "a consumer's name has at most %d bytes", UINT8_MAX);
    return (stream->local && stream->local->replica) ||
           error_set(err, ERROR_UNAVAILABLE, "this node has no sound member of %s", stream->identity.label);
}

static void subscribe(struct stream_connection *connection, const struct subscribe_request *wanted)
{
    struct error err;
    struct declared_queue *stream = broker_use_stream(&connection->base.client, ACCESS_READ, wanted->stream, &err);
    if (!stream || !check_subscribe_request(wanted, stream, &err))
        stream_refuse(connection, &err);
    else if (slots_find(&connection->subscriptions, wanted->id))
        stream_reply(connection, CODE_SUBSCRIPTION_EXISTS);
    else if (has_flag(wanted->properties, BYTES("single-active-consumer")))
        join_group(connection, create(connection, stream, wanted));
    else if (!subscription_start_lacks_leader(stream, wanted->start) || !stream_await_leader(connection))
        subscription_seek(create(connection, stream, wanted), wanted->start, true);
}

void serve_subscribe(struct stream_connection *connection, struct scanner *in)
{
    struct subscribe_request wanted = {.id = scan_u8(in)};
    wanted.stream = wire_scan_string(in);
    wanted.start = wire_scan_start(in);
    wanted.credit = scan_u16(in);
    wanted.properties = wire_scan_map(in);
    subscribe(connection, &wanted);
    bytes_free(wanted.properties);
}

void serve_unsubscribe(struct stream_connection *connection, struct scanner *in)
{
    struct slot *slot = slots_find(&connection->subscriptions, scan_u8(in));
    stream_reply(connection, slot ? CODE_OK : CODE_NO_SUBSCRIPTION);
    if (slot)
        slots_remove(&connection->subscriptions, slot);
}

void subscription_destroy(struct slot *slot)
{
    session_protocol_counts(&slot->connection->session)->consumers--;
    struct stream_subscription *subscription = subscription_of(slot);
    if (subscription->activation)
        activation_destroy(subscription->activation);
    chunk_reader_close(&subscription->reader);
    task_cancel(&subscription->job.task);
    bytes_free(subscription->properties);
    free(subscription);
}

void subscription_report(const struct slot *slot, struct subscription_report *report)
{
    const struct stream_subscription *subscription = CONTAINER_OF(slot, struct stream_subscription, slot);
    const struct chunk_reader *reader = &subscription->reader;
    uint64_t next = chunk_reader_is_open(reader) ? chunk_reader_offset(reader) : 0;
    *report = (struct subscription_report){
        .id = slot->id,
        .stream = slot->watch.queue,
        .properties = subscription->properties,
        .is_single_active = subscription->activation != NULL,
        .is_active = subscription_is_active(subscription),
        .credits = subscription->credit,
        .consumed = subscription->consumed,
        .offset = subscription->consumed && next ? next - 1 : next,
        .lag = chunk_reader_is_open(reader) && subscription_is_active(subscription) ? chunk_reader_lag(reader) : 0,
    };
}
