/* Publishing a message, and getting some, over HTTP. */
#include "broker/ops/operations.h"
#include "broker/routing/activity.h"
#include "broker/routing/rerouter.h"
#include "broker/routing/tracer.h"
#include "mgmt/api/message_row.h"
#include "mgmt/http/base64.h"
#include "mgmt/http/routes.h"

/* A get that has taken this much gives fewer messages than were asked for. */
#define TAKEN_SIZE_MAX (64 * MIB)
/* What a row costs beside its message. */
#define ROW_SIZE (2 * KIB)

static struct trace_party party_of(const struct api_call *call)
{
    return (struct trace_party){&call->client, "HTTP API", 0};
}

/* ---- Publishing ---- */

struct publish_job {
    struct api_state state;
    struct api_call *call;
    struct route route;
    struct outbox outbox;
    struct rerouter *rerouter;
    bool routed;
    struct task send, outcome;
    struct meter *meter;
};

static void read_properties(struct api_call *call, struct fields *in, struct properties *properties)
{
    for (enum property property = 0; property < PROPERTY_COUNT; property++) {
        const char *name = (const char *)property_name(property).data;
        size_t width = property_number_width(property);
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
    message_check_properties(in, properties);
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

static void end_publish(struct api_state *base)
{
    struct publish_job *job = CONTAINER_OF(base, struct publish_job, state);
    route_free(&job->route);
    outbox_clear(&job->outbox);
    task_cancel(&job->send);
    rerouter_close(job->rerouter);
    task_cancel(&job->outcome);
    meter_free(&job->call->broker->meters, &job->meter);
    free(job);
}

static void send_message(struct task *task)
{
    struct publish_job *job = CONTAINER_OF(task, struct publish_job, send);
    outbox_send(&job->outbox, job->call->broker, task);
}

static void note_unroutable(void *job, const struct message *message)
{
    (void)message;
    ((struct publish_job *)job)->routed = false;
}

static void on_outcome(struct task *task)
{
    struct publish_job *job = CONTAINER_OF(task, struct publish_job, outcome);
    uint64_t last;
    bool accepted;
    if (!confirm_tracker_take(job->rerouter->tracker, &last, &accepted))
        return;
    if (accepted)
        api_reply(job->call, STATUS_OK, json_pack("{sb}", "routed", job->routed));
    else
        api_reply_error(job->call, STATUS_BAD_REQUEST, "bad_request", "rejected: a queue refused the message");
}

static bool start_publish(struct publish_job *job, struct message **message)
{
    struct api_call *call = job->call;
    if (!alarms_check_clear(&call->broker->alarms, call->in.err) ||
        !route_find(&job->route, &call->client, message, call->in.err))
        return false;
    job->routed = job->route.queues.count > 0;
    if (!job->routed && !route_check_unroutable(call->broker, call->in.err))
        return false;
    activity_count_publish(&call->client, &job->meter, &job->route, true);
    if (call->client.vhost->tracer)
        tracer_publish(party_of(call), *message, &job->route);
    struct confirm_token token = confirm_tracker_begin(job->rerouter->tracker);
    rerouter_note(job->rerouter, token, &job->route, true);
    outbox_add(&job->outbox, *message, &job->route, 0, token);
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
    *job = (struct publish_job){.state.destroy = end_publish,
                                .call = call,
                                .route = ROUTE_EMPTY,
                                .send.run = send_message,
                                .outcome.run = on_outcome};
    outbox_init(&job->outbox);
    job->rerouter = rerouter_open(&call->client, &job->outcome, note_unroutable, job);
    call->state = &job->state;
    struct message *message = read_message(call);
    bool started = message && start_publish(job, &message);
    message_release(message);
    if (!started)
        api_refuse(call);
}

/* ---- Getting ---- */

struct get_job {
    struct api_state state;
    struct api_call *call;
    struct consumer consumer;
    struct settlement taken; /* They are settled only at the end, so a request that fails loses none. */
    int64_t wanted;
    struct message_row_format format;
    size_t size;
    json_t *rows;
    struct meter *meter;
};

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
    json_array_append_new(job->rows, message_row(delivery, job->format));
}

/* The request that is waiting fails, or else get_next() notices. */
static void dropped(struct consumer *consumer, const struct error *cause)
{
    (void)consumer, (void)cause;
}

static void end_get(struct api_state *base)
{
    struct get_job *job = CONTAINER_OF(base, struct get_job, state);
    queue_detach(&job->consumer);
    meter_free(&job->call->broker->meters, &job->meter);
    json_decref(job->rows);
    free(job);
}

static void get_next(struct api_call *call)
{
    struct get_job *job = CONTAINER_OF(call->state, struct get_job, state);
    if (!client_check_access(&call->client, ACCESS_READ, DESTINATION_QUEUE, api_part(call, PART_QUEUE),
                             &call->request.err)) {
        api_refuse(call);
        return;
    }
    bool has_more = call->request.count > 0 && job->consumer.queue;
    if (has_more && job->taken.count < (uint64_t)job->wanted && job->size < TAKEN_SIZE_MAX) {
        queue_drain(&job->consumer, 1, &call->request);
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
    job->taken.outcome = outcomes[fields_word(in, "ackmode", modes)];
    fields_require(in, "encoding");
    job->format = message_row_read_format(in);
    job->wanted = fields_require(in, "count") ? fields_integer(in, "count", 0) : 0;
    if (job->wanted < 0)
        fields_refuse(in, "count", "at least 0");
    return !in->failed;
}

void api_get(struct api_call *call)
{
    static const struct consumer_ops ops = {.deliver = deliver, .dropped = dropped};
    if (!api_has_queue(call)) {
        api_reply_error(call, STATUS_NOT_FOUND, "not_found", "queue_not_found");
        return;
    }
    struct get_job *job = xmalloc(sizeof *job);
    *job = (struct get_job){
        .state.destroy = end_get, .call = call, .consumer = {.ops = &ops, .mode = CONSUMER_PULL}, .rows = json_array()};
    call->state = &job->state;
    bool started = read_get(&call->in, job) &&
                   broker_attach(&call->client, api_part(call, PART_QUEUE), &job->consumer, BYTES(""), call->in.err);
    /* As if a get had just succeeded. */
    call->request.count = 1;
    if (started)
        request_complete(&call->request, call->broker->loop);
    api_await(call, started, STATUS_OK, get_next);
}
