/* Publishing a message, and getting some, over HTTP. */
#include "broker/activity.h"
#include "broker/operations.h"
#include "broker/outbox.h"
#include "broker/tracer.h"
#include "mgmt/base64.h"
#include "mgmt/routes.h"

/* A get that has taken this much gives fewer messages than were asked for. */
#define TAKEN_SIZE_MAX (64 * MIB)
/* What a row costs beside its message. */
#define ROW_SIZE (2 * KIB)
/* The properties must fit into one frame, which for most consumers has 128 KiB. */
#define PROPERTIES_SIZE_MAX (127 * KIB)

static size_t number_width(enum property property)
{
    return property == PROPERTY_TIMESTAMP ? sizeof(uint64_t)
                                          : property == PROPERTY_DELIVERY_MODE || property == PROPERTY_PRIORITY;
}

static struct trace_party party_of(const struct api_call *call)
{
    return (struct trace_party){&call->client, "HTTP API", 0};
}

/* ---- Publishing ---- */

struct publish_job {
    struct api_job job;
    struct api_call *call;
    struct route route;
    struct outbox outbox;
    struct publisher *publisher;
    struct receipt receipt;
    struct task send, outcome;
    struct meter *meter;
};

static void read_properties(struct api_call *call, struct fields *in, struct properties *properties)
{
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        const char *name = (const char *)property_name(property).data;
        size_t width = number_width(property);
        if (!fields_get(in, name))
            continue;
        if (width == 0) {
            properties_set(properties, property,
                           property == PROPERTY_HEADERS ? fields_table(in, name, &call->scratch)
                                                        : fields_name(in, name, ""));
            continue;
        }
        uint8_t wire[sizeof(uint64_t)];
        int64_t number = fields_integer(in, name, 0);
        if (number < 0 || (width == 1 && number > UINT8_MAX))
            fields_refuse(in, name, width == 1 ? "from 0 to 255" : "at least 0");
        put_u64(wire, (uint64_t)number);
        properties_set(properties, property, api_keep(call, (struct bytes){wire + sizeof wire - width, width}));
    }
    if (properties_size(properties) > PROPERTIES_SIZE_MAX)
        fields_refuse(in, "headers", "smaller, so that all properties fit into 127 KiB");
}

static struct message *read_message(struct api_call *call)
{
    static const char *const encodings[] = {"string", "base64", NULL};
    struct fields *in = &call->in;
    struct message_parts parts = {.exchange = api_part(call, PART_EXCHANGE)};
    parts.routing_key = fields_name(in, "routing_key", FIELD_REQUIRED);
    parts.body = fields_string(in, "payload", FIELD_REQUIRED);
    struct buffer decoded = {0};
    if (fields_word(in, "payload_encoding", encodings) == 1) {
        if (!base64_decode(&decoded, parts.body))
            fields_refuse(in, "payload", "base64");
        parts.body = buffer_bytes(&decoded);
    }
    if (parts.body.size > call->view.mgmt->options.max_message_size)
        fields_refuse(in, "payload", "no larger than max_message_size");
    const json_t *given = fields_get(in, "properties");
    if (fields_require(in, "properties") && !json_is_object(given) &&
        !(json_is_array(given) && json_array_size(given) == 0))
        fields_refuse(in, "properties", "an object");
    struct fields inner = {given, in->err, in->failed};
    struct properties properties = {0};
    read_properties(call, &inner, &properties);
    struct message *message = inner.failed ? NULL : message_compose(&parts, &properties);
    buffer_free(&decoded);
    return message;
}

static void end_publish(struct api_job *base)
{
    struct publish_job *job = CONTAINER_OF(base, struct publish_job, job);
    route_free(&job->route);
    outbox_clear(&job->outbox);
    task_cancel(&job->send);
    publisher_abandon(job->publisher);
    task_cancel(&job->outcome);
    meter_free(&job->call->broker->meters, &job->meter);
    free(job);
}

static void send_message(struct task *task)
{
    struct publish_job *job = CONTAINER_OF(task, struct publish_job, send);
    if (outbox_send(&job->outbox, job->call->broker, job->receipt, task))
        receipt_answer(job->receipt, 1, true);
}

static void on_outcome(struct task *task)
{
    struct publish_job *job = CONTAINER_OF(task, struct publish_job, outcome);
    uint64_t last;
    bool accepted;
    if (!publisher_take(job->publisher, &last, &accepted))
        return;
    if (accepted)
        api_reply(job->call, STATUS_OK, json_pack("{sb}", "routed", job->route.queues.count > 0));
    else
        api_reply_error(job->call, STATUS_BAD_REQUEST, "bad_request", "rejected: a queue refused the message");
}

static bool start_publish(struct publish_job *job, struct message **message)
{
    struct api_call *call = job->call;
    if (call->broker->alarms.raised)
        return error_set(call->in.err, REPLY_RESOURCE_ERROR, "publishers are blocked: the node is %s",
                         alarms_reason(&call->broker->alarms));
    if (!route_find(&job->route, &call->client, message, call->in.err))
        return false;
    activity_count_publish(&call->client, &job->meter, &job->route, true);
    if (call->client.vhost->tracer)
        tracer_publish(party_of(call), *message, &job->route);
    outbox_add(&job->outbox, *message, &job->route, 0);
    job->receipt = publisher_begin(job->publisher);
    store_await_room(call->broker->host.store, &job->send);
    return true;
}

void api_publish(struct api_call *call)
{
    if (!api_has_exchange(call)) {
        api_reply_error(call, STATUS_NOT_FOUND, "not_found", "exchange_not_found");
        return;
    }
    struct publish_job *job = xmalloc(sizeof *job);
    *job = (struct publish_job){.job.destroy = end_publish,
                                .call = call,
                                .route = ROUTE_EMPTY,
                                .send.run = send_message,
                                .outcome.run = on_outcome};
    outbox_init(&job->outbox);
    job->publisher = publisher_create(call->broker->loop, &job->outcome);
    call->job = &job->job;
    struct message *message = read_message(call);
    bool started = message && start_publish(job, &message);
    message_release(message);
    if (!started)
        api_refuse(call);
}

/* ---- Getting ---- */

struct get_job {
    struct api_job job;
    struct api_call *call;
    struct consumer consumer;
    struct settlement taken; /* They are settled only at the end, so a request that fails loses none. */
    int64_t wanted, cut;
    bool as_base64;
    size_t size;
    json_t *rows;
    struct meter *meter;
};

static json_t *properties_to_json(const struct message *message)
{
    struct properties properties;
    message_decode_properties(message, &properties);
    json_t *object = json_object();
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        const char *name = (const char *)property_name(property).data;
        struct bytes value = properties_get(&properties, property);
        if (!properties_have(&properties, property))
            continue;
        if (number_width(property))
            document_set_count(object, name, value.size == 1 ? value.data[0] : load_u64(value.data));
        else
            json_object_set_new(object, name,
                                property == PROPERTY_HEADERS ? table_to_json(value) : document_text(value));
    }
    return object;
}

static void add_payload(json_t *row, const struct get_job *job, struct bytes body)
{
    document_set_count(row, "payload_bytes", body.size);
    body.size = MIN(body.size, (uint64_t)job->cut);
    bool is_text = !job->as_base64 && bytes_utf8_prefix(body) == body.size;
    struct buffer encoded = {0};
    if (!is_text)
        base64_encode(&encoded, body);
    document_set_text(row, "payload", is_text ? body : buffer_bytes(&encoded));
    document_set_string(row, "payload_encoding", is_text ? "string" : "base64");
    buffer_free(&encoded);
}

static bool has_room(struct consumer *consumer)
{
    (void)consumer;
    return true;
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct get_job *job = CONTAINER_OF(consumer, struct get_job, consumer);
    struct client *client = &job->call->client;
    const struct message *message = delivery->message;
    activity_count_delivery(client, &job->meter, consumer, delivery);
    if (client->vhost->tracer)
        tracer_deliver(party_of(job->call), consumer->queue, delivery);
    if (job->taken.count++ == 0)
        job->taken.first_id = delivery->id;
    job->size += ROW_SIZE + message_data_size(message);
    json_t *row = json_object();
    document_set_text(row, "exchange", message_exchange(message));
    document_set_text(row, "routing_key", message_routing_key(message));
    document_set_flag(row, "redelivered", delivery->redelivered);
    document_set_count(row, "message_count", delivery->remaining);
    json_object_set_new(row, "properties", properties_to_json(message));
    add_payload(row, job, message_body(message));
    json_array_append_new(job->rows, row);
}

/* The request that is waiting fails, or else get_next() notices. */
static void dropped(struct consumer *consumer, const struct error *cause)
{
    (void)consumer, (void)cause;
}

static void end_get(struct api_job *base)
{
    struct get_job *job = CONTAINER_OF(base, struct get_job, job);
    queue_detach(&job->consumer);
    meter_free(&job->call->broker->meters, &job->meter);
    json_decref(job->rows);
    free(job);
}

static void get_next(struct api_call *call)
{
    struct get_job *job = CONTAINER_OF(call->job, struct get_job, job);
    bool has_more = call->request.count > 0 && job->consumer.queue;
    if (has_more && job->taken.count < (uint64_t)job->wanted && job->size < TAKEN_SIZE_MAX) {
        queue_get(&job->consumer, &call->request);
        return;
    }
    if (call->request.count == 0)
        activity_count_consumer(&call->client, &job->meter, &job->consumer, COUNT_GET_EMPTY, 1);
    if (job->taken.outcome == OUTCOME_ACK)
        activity_count_consumer(&call->client, &job->meter, &job->consumer, COUNT_ACK, job->taken.count);
    if (job->taken.count > 0)
        queue_settle(&job->consumer, &job->taken);
    api_reply(call, STATUS_OK, json_incref(job->rows));
}

static bool read_get(struct fields *in, struct get_job *job)
{
    static const char *const modes[] = {"ack_requeue_true", "ack_requeue_false", "reject_requeue_true",
                                        "reject_requeue_false", NULL};
    static const enum outcome outcomes[] = {OUTCOME_REQUEUE, OUTCOME_ACK, OUTCOME_REQUEUE, OUTCOME_REJECT};
    static const char *const encodings[] = {"auto", "base64", NULL};
    job->taken.outcome = outcomes[fields_word(in, "ackmode", modes)];
    job->as_base64 = fields_word(in, "encoding", encodings) == 1;
    job->wanted = fields_require(in, "count") ? fields_integer(in, "count", 0) : 0;
    job->cut = fields_integer(in, "truncate", INT64_MAX);
    if (job->wanted < 0 || job->cut < 0)
        fields_refuse(in, job->cut < 0 ? "truncate" : "count", "at least 0");
    return !in->failed;
}

void api_get(struct api_call *call)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    if (!api_has_queue(call)) {
        api_reply_error(call, STATUS_NOT_FOUND, "not_found", "queue_not_found");
        return;
    }
    struct get_job *job = xmalloc(sizeof *job);
    *job = (struct get_job){
        .job.destroy = end_get, .call = call, .consumer = {.ops = &ops, .polls = true}, .rows = json_array()};
    call->job = &job->job;
    bool started = read_get(&call->in, job) &&
                   broker_attach(&call->client, api_part(call, PART_QUEUE), &job->consumer, BYTES(""), call->in.err);
    /* As if a get had just succeeded. */
    call->request.count = 1;
    if (started)
        request_complete(&call->request, call->broker->loop);
    api_await(call, started, STATUS_OK, get_next);
}
