/* SUBSCRIBE, UNSUBSCRIBE, MESSAGE, ACK and NACK. A subscription is a consumer, whose tag is as in RabbitMQ: "T_" and
 * its id or, without one, "Q_" and its destination. */
#include <inttypes.h>

#include "broker/ops/operations.h"
#include "protocols/stomp/connection.h"
#include "protocols/stomp/conversion.h"

#define ID_SEPARATOR BYTES("@@")

enum ack_mode { ACK_AUTO, ACK_CLIENT, ACK_INDIVIDUAL };

static const char *const ack_names[] = {"auto", "client", "client-individual", NULL};

struct stomp_subscription {
    struct hash_link by_tag;
    struct stomp_connection *connection;
    struct session_consumer *consumer; /* NULL until it has been attached. */
    struct bytes tag, destination;
    enum ack_mode mode;
    struct task remove;
};

/* ---- The table ---- */

static struct stomp_subscription *find(const struct stomp_connection *connection, struct bytes tag)
{
    return HASH_FIND(&connection->subscriptions, tag, struct stomp_subscription, by_tag);
}

/* Returns false if it would be too long. */
static bool make_tag(struct name *tag, const char *prefix, struct bytes rest)
{
    if (rest.size > sizeof tag->data - strlen(prefix))
        return false;
    tag->size = (uint8_t)(put_bytes(put_bytes(tag->data, bytes_of(prefix)), rest) - tag->data);
    return true;
}

/* Answers the frame if it has no tag. */
static bool read_tag(struct stomp_connection *connection, const struct stomp_frame *frame, struct name *tag)
{
    struct bytes id = stomp_header(frame, "id"), destination = stomp_header(frame, "destination");
    if (!id.data && stomp_is_durable(frame))
        stomp_refuse(connection, frame, "Missing Header", "Header 'id' is required for durable subscriptions");
    else if (!id.data && !destination.data)
        stomp_refuse(connection, frame, "Missing destination or id", "%.*s must include a 'destination' or 'id' header",
                     BYTES_ARGS(frame->command));
    else if ((id.data && bytes_start_with(id, TEMP_QUEUE_PREFIX)) ||
             !make_tag(tag, id.data ? "T_" : "Q_", id.data ? id : destination))
        stomp_refuse(connection, frame, "Invalid id", "An 'id' may not start with /temp-queue/, or exceed 253 bytes\n");
    else
        return true;
    return false;
}

static void destroy(struct stomp_subscription *subscription)
{
    task_cancel(&subscription->remove);
    hash_remove(&subscription->connection->subscriptions, &subscription->by_tag);
    bytes_free(subscription->tag);
    bytes_free(subscription->destination);
    free(subscription);
}

/* Its unacknowledged messages are requeued, since they can no longer be acknowledged. */
static void remove_subscription(struct task *task)
{
    struct stomp_subscription *subscription = CONTAINER_OF(task, struct stomp_subscription, remove);
    receiver_detach(subscription->consumer);
    destroy(subscription);
}

static struct stomp_subscription *create(struct stomp_connection *connection, struct bytes tag,
                                         struct bytes destination, enum ack_mode mode)
{
    struct stomp_subscription *subscription = xmalloc(sizeof *subscription);
    *subscription = (struct stomp_subscription){.connection = connection,
                                                .tag = bytes_copy(tag),
                                                .destination = bytes_copy(destination),
                                                .mode = mode,
                                                .remove.run = remove_subscription};
    hash_add(&connection->subscriptions, &subscription->by_tag, subscription->tag);
    return subscription;
}

/* NULL data if it has none. */
static struct bytes id_of(const struct stomp_subscription *subscription)
{
    return subscription->tag.data[0] == 'T' ? bytes_skip(subscription->tag, 2) : (struct bytes){0};
}

/* ---- What the receiver calls ---- */

static void add_message_id(struct buffer *out, const char *name, const struct stomp_subscription *subscription,
                           uint64_t tag)
{
    buffer_add(out, bytes_of(name));
    stomp_add_escaped(out, subscription->tag);
    buffer_format(out, "@@%s@@%" PRIu64 "\n", (const char *)subscription->connection->session_id.data, tag);
}

static void deliver(struct session_consumer *consumer, uint64_t tag, const struct delivery *delivery)
{
    const struct stomp_subscription *subscription = consumer->owner;
    struct stomp_connection *connection = subscription->connection;
    struct buffer *out = stomp_begin_frame(connection, "MESSAGE");
    if (id_of(subscription).data)
        stomp_add_header(out, BYTES("subscription"), id_of(subscription));
    buffer_add(out, BYTES("destination:"));
    stomp_format_destination(out, delivery->message, connection->server->options.topic_exchange);
    add_message_id(out, "\nmessage-id:", subscription, tag);
    buffer_add(out, delivery->redelivered ? BYTES("redelivered:true\n") : BYTES("redelivered:false\n"));
    if (subscription->mode != ACK_AUTO && connection->version == STOMP_1_2)
        add_message_id(out, "ack:", subscription, tag);
    stomp_add_properties(out, delivery->message);
    stomp_end_frame(connection, message_body(delivery->message));
}

static void on_cancelled(struct session_consumer *consumer)
{
    struct stomp_subscription *subscription = consumer->owner;
    stomp_send_error(subscription->connection, "Server cancelled subscription",
                     (struct table_entry){BYTES("subscription"), {FIELD_STRING, bytes_skip(subscription->tag, 2)}},
                     BYTES("The subscription's queue has been deleted, or its node is down.\n"));
    loop_defer(subscription->connection->base.loop, &subscription->remove);
}

static void on_failed(struct session_consumer *consumer, const struct error *err)
{
    stomp_fail(CONTAINER_OF(consumer->receiver, struct stomp_connection, receiver), NULL, err);
}

static bool is_stalled(const struct receiver *receiver)
{
    return false;
}

/* ---- SUBSCRIBE ---- */

static bool is_bound(const struct stomp_procedure *own)
{
    return own->destination.kind == STOMP_TOPIC || own->destination.kind == STOMP_EXCHANGE;
}

/* Like check_headers(), this comes before the declaration, because a later refusal would leave the queue behind. */
static bool check_source(struct procedure *procedure)
{
    const struct stomp_procedure *own = stomp_procedure_of(procedure);
    struct client *client = procedure_client(procedure);
    struct bytes name = name_bytes(&own->destination.exchange);
    struct error *err = procedure_error(procedure);
    if (!is_bound(own))
        return true;
    const struct exchange *exchange = vhost_find_exchange(client->vhost, name);
    return client_check_access(client, ACCESS_READ, DESTINATION_QUEUE, name_bytes(&own->queue), err) &&
           client_check_access(client, ACCESS_WRITE, DESTINATION_QUEUE, name_bytes(&own->queue), err) &&
           client_check_access(client, ACCESS_READ, DESTINATION_EXCHANGE, name, err) &&
           (exchange ? client_check_topic(client, ACCESS_READ, exchange, name_bytes(&own->destination.key), err)
                     : vhost_lacks(client->vhost, DESTINATION_EXCHANGE, name, err));
}

static bool declare(struct procedure *procedure)
{
    const struct stomp_procedure *own = stomp_procedure_of(procedure);
    if (own->destination.kind == STOMP_QUEUE)
        return stomp_declare_once(procedure);
    return own->destination.kind == STOMP_EXISTING ||
           stomp_declare(procedure_client(procedure), name_bytes(&own->queue), own->destination.kind, &own->frame,
                         procedure_request(procedure));
}

static bool remember_declared(struct procedure *procedure)
{
    return stomp_procedure_of(procedure)->destination.kind != STOMP_QUEUE || stomp_remember_declared(procedure);
}

static bool add_offset(struct buffer *arguments, struct bytes text, struct error *err)
{
    struct bytes key = BYTES("x-stream-offset"), rest = text, kind = bytes_take_word(&rest, '=');
    bool is_time = bytes_equal(kind, BYTES("timestamp"));
    uint64_t number;
    if (!is_time && !bytes_equal(kind, BYTES("offset")))
        table_add_string(arguments, key, text);
    else if (bytes_to_u64(rest, &number) && number <= INT64_MAX)
        table_add_u64(arguments, key, is_time ? FIELD_TIMESTAMP : FIELD_INT64, number);
    else
        return error_set(err, ERROR_SYNTAX, "x-stream-offset needs a number after '%.*s='", BYTES_ARGS(kind));
    return true;
}

static bool add_consumer_arguments(struct buffer *arguments, const struct stomp_frame *frame, struct error *err)
{
    int64_t priority = 0;
    struct bytes offset = stomp_header(frame, "x-stream-offset"), values = stomp_header(frame, "x-stream-filter");
    if (!stomp_integer(frame, "x-priority", INT32_MIN, INT32_MAX, &priority, err) ||
        (offset.data && !add_offset(arguments, offset, err)))
        return false;
    if (priority)
        table_add_u64(arguments, BYTES("x-priority"), FIELD_INT64, (uint64_t)priority);
    if (values.data) {
        size_t array = table_begin(arguments, BYTES("x-stream-filter"), FIELD_ARRAY);
        while (values.size)
            array_add(arguments, (struct field){FIELD_STRING, bytes_take_word(&values, ',')});
        buffer_end_long(arguments, array);
    }
    if (stomp_flag(frame, "x-stream-match-unfiltered", false))
        table_add_boolean(arguments, BYTES("x-stream-match-unfiltered"), true);
    if (stomp_header(frame, "x-stream-group").size)
        table_add_string(arguments, BYTES("x-stream-group"), stomp_header(frame, "x-stream-group"));
    if (stomp_header(frame, "selector").size)
        table_add_string(arguments, BYTES("x-stream-sql-filter"), stomp_header(frame, "selector"));
    return true;
}

/* Ignoring it would consume messages that the client means to leave in the queue. */
static bool check_selector(struct procedure *procedure)
{
    const struct stomp_procedure *own = stomp_procedure_of(procedure);
    const struct declared_queue *queue =
        declared_queue_find(procedure_client(procedure)->vhost, name_bytes(&own->queue));
    bool is_stream = queue ? traits_of(&queue->identity).keeps_consumed
                           : bytes_equal(stomp_header(&own->frame, "x-queue-type"), BYTES("stream"));
    return is_stream || stomp_header(&own->frame, "selector").size == 0 ||
           error_set(procedure_error(procedure), ERROR_UNSUPPORTED, "only a stream takes a selector");
}

static bool check_headers(struct procedure *procedure)
{
    struct stomp_connection *connection = stomp_connection_of(procedure->connection);
    struct stomp_procedure *own = stomp_procedure_of(procedure);
    struct buffer arguments = {0};
    int64_t prefetch = connection->prefetch;
    bool ok = stomp_integer(&own->frame, "prefetch-count", 0, UINT16_MAX, &prefetch, procedure_error(procedure)) &&
              add_consumer_arguments(&arguments, &own->frame, procedure_error(procedure));
    connection->prefetch = (uint16_t)prefetch;
    buffer_free(&arguments);
    return ok;
}

static bool attach(struct procedure *procedure, struct consume_request *wanted)
{
    struct stomp_procedure *own = stomp_procedure_of(procedure);
    struct receiver *receiver = &own->subscription->connection->receiver;
    wanted->queue = name_bytes(&own->queue);
    wanted->tag = own->subscription->tag;
    wanted->options.no_ack = own->subscription->mode == ACK_AUTO;
    if (!receiver_consume(receiver, wanted, procedure_error(procedure)))
        return false;
    if (receiver->pending->partitions)
        return error_set(procedure_error(procedure), ERROR_UNSUPPORTED,
                         "subscribe to each partition of a super stream");
    own->subscription->consumer = receiver->pending;
    receiver->pending->owner = own->subscription;
    if (receiver_is_attaching(receiver))
        receiver_await_attach(receiver, procedure_request(procedure));
    return true;
}

static bool consume(struct procedure *procedure)
{
    const struct stomp_frame *frame = &stomp_procedure_of(procedure)->frame;
    struct buffer arguments = {0};
    uint16_t prefetch = stomp_connection_of(procedure->connection)->prefetch;
    bool ok = add_consumer_arguments(&arguments, frame, procedure_error(procedure)) &&
              attach(procedure,
                     &(struct consume_request){.arguments = buffer_bytes(&arguments), .options.prefetch = prefetch});
    buffer_free(&arguments);
    return ok;
}

static bool bind_queue(struct procedure *procedure)
{
    const struct stomp_procedure *own = stomp_procedure_of(procedure);
    struct binding_names names = {name_bytes(&own->destination.exchange), DESTINATION_QUEUE, name_bytes(&own->queue),
                                  name_bytes(&own->destination.key), BYTES("")};
    return !is_bound(own) || broker_bind(procedure_client(procedure), names, procedure_request(procedure));
}

/* The receipt comes before the first message. */
static void finish_subscribe(struct procedure *procedure, const struct error *err)
{
    struct stomp_connection *connection = stomp_connection_of(procedure->connection);
    stomp_finish_command(procedure, err);
    if (!err->code)
        receiver_start(&connection->receiver);
}

bool stomp_receive_subscribe(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    static procedure_step *const steps[] = {check_headers,     check_source, check_selector, declare,
                                            remember_declared, consume,      bind_queue,     NULL};
    struct stomp_destination destination;
    struct name tag, queue;
    struct error err;
    if (!stomp_read_destination(connection, frame, &destination) || !read_tag(connection, frame, &tag))
        return true;
    struct bytes mode_name = stomp_header(frame, "ack");
    int mode = mode_name.data ? bytes_find_word(ack_names, mode_name) : ACK_AUTO;
    if (mode < 0)
        return stomp_refuse(connection, frame, "Invalid header", "'ack' must be auto, client or client-individual\n");
    if (!stomp_name_queue(&queue, &destination, frame, &err))
        return stomp_refuse(connection, frame, "Invalid header", "%s\n", err.text);
    if (find(connection, name_bytes(&tag))) {
        error_format(&err, ERROR_INVALID, "A subscription identified by '%.*s' already exists.",
                     BYTES_ARGS(name_bytes(&tag)));
        stomp_fail_frame(connection, frame, "Duplicated subscription identifier", &err);
        return true;
    }
    struct stomp_procedure *own = stomp_begin_procedure(connection, frame, finish_subscribe);
    own->destination = destination;
    own->queue = queue;
    own->subscription = create(connection, name_bytes(&tag), stomp_header(frame, "destination"), (enum ack_mode)mode);
    procedure_restart(&own->procedure, steps);
    return true;
}

/* ---- Temporary queues ---- */

static bool declare_reply_queue(struct procedure *procedure)
{
    struct queue_spec spec = {BYTES(""), .exclusive = true, .auto_delete = true, .arguments = BYTES("")};
    return broker_declare_queue(procedure_client(procedure), spec, &stomp_procedure_of(procedure)->queue,
                                procedure_request(procedure));
}

static bool consume_replies(struct procedure *procedure)
{
    return attach(procedure, &(struct consume_request){.arguments = BYTES("")});
}

static bool start_replies(struct procedure *procedure)
{
    receiver_start(&stomp_connection_of(procedure->connection)->receiver);
    return true;
}

bool stomp_find_reply_queue(struct stomp_connection *connection, const struct stomp_frame *frame, struct bytes *queue)
{
    static procedure_step *const steps[] = {declare_reply_queue, consume_replies, start_replies, NULL};
    struct bytes destination = stomp_header(frame, "reply-to");
    struct name tag;
    if (!make_tag(&tag, "T_", destination)) {
        stomp_fail_frame(connection, frame, NULL,
                         &(struct error){ERROR_SYNTAX, "a temporary destination may have at most 253 bytes"});
        return false;
    }
    const struct stomp_subscription *subscription = find(connection, name_bytes(&tag));
    if (subscription) {
        *queue = subscription->consumer->queue_name;
        return true;
    }
    struct stomp_procedure *own = stomp_begin_procedure(connection, frame, stomp_finish_preparation);
    own->subscription = create(connection, name_bytes(&tag), destination, ACK_AUTO);
    procedure_restart(&own->procedure, steps);
    return false;
}

/* ---- UNSUBSCRIBE ---- */

static bool delete_queue(struct procedure *procedure)
{
    return broker_delete_queue(procedure_client(procedure), name_bytes(&stomp_procedure_of(procedure)->queue),
                               (struct delete_conditions){0}, procedure_request(procedure));
}

bool stomp_receive_unsubscribe(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    static procedure_step *const steps[] = {delete_queue, NULL};
    struct name tag;
    if (!read_tag(connection, frame, &tag))
        return true;
    struct stomp_subscription *subscription = find(connection, name_bytes(&tag));
    if (!subscription)
        return stomp_refuse(connection, frame, "No subscription found",
                            "UNSUBSCRIBE must refer to an existing subscription.\nSubscription to '%.*s' not found.\n",
                            BYTES_ARGS(bytes_skip(name_bytes(&tag), 2)));
    struct name queue = name_copy(subscription->consumer->queue_name);
    bool deletes = stomp_is_durable(frame) && bytes_start_with(subscription->destination, BYTES("/topic/"));
    remove_subscription(&subscription->remove);
    if (!deletes)
        return stomp_accept(connection, frame);
    struct stomp_procedure *own = stomp_begin_procedure(connection, frame, stomp_finish_command);
    own->queue = queue;
    procedure_restart(&own->procedure, steps);
    return true;
}

/* ---- ACK and NACK ---- */

/* An id is the subscription's tag, the session and the delivery's tag. Only the first can hold the separator. */
static bool parse_message_id(const struct stomp_connection *connection, struct bytes id, struct bytes *subscription,
                             uint64_t *tag)
{
    const uint8_t *last = id.size ? memrchr(id.data, '@', id.size) : NULL;
    size_t head_size = last ? (size_t)(last + 1 - id.data) : 0,
           middle_size = connection->session_id.size + 2 * ID_SEPARATOR.size;
    if (head_size <= middle_size)
        return false;
    *subscription = (struct bytes){id.data, head_size - middle_size};
    return bytes_start_with(bytes_skip(id, subscription->size + ID_SEPARATOR.size), connection->session_id) &&
           bytes_to_u64(bytes_skip(id, head_size), tag);
}

bool stomp_receive_ack(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    const char *name = connection->version == STOMP_1_2 ? "id" : "message-id";
    struct bytes id = stomp_header(frame, name), subscription_tag;
    struct tag_settlement settlement = {.outcome = OUTCOME_ACK};
    if (!id.data)
        return stomp_refuse(connection, frame, "Missing header", "\"%.*s\" must include the \"%s\" header\n",
                            BYTES_ARGS(frame->command), name);
    if (!parse_message_id(connection, id, &subscription_tag, &settlement.last_tag))
        return stomp_refuse(connection, frame, "Invalid header",
                            "\"%.*s\" must include a valid \"%s\" header, from this connection\n",
                            BYTES_ARGS(frame->command), name);
    const struct stomp_subscription *subscription = find(connection, subscription_tag);
    if (!subscription)
        return stomp_refuse(connection, frame, "Subscription not found", "Message with id \"%.*s\" has no subscription",
                            BYTES_ARGS(id));
    if (!stomp_read_transaction(connection, frame, &settlement.transaction))
        return true;
    if (settlement.last_tag > connection->receiver.last_tag) {
        stomp_fail_frame(connection, frame, NULL,
                         &(struct error){ERROR_INVALID, "no message with that id has been delivered"});
        return true;
    }
    if (bytes_equal(frame->command, BYTES("NACK")))
        settlement.outcome =
            stomp_flag(frame, "requeue", connection->server->options.requeues_nacks) ? OUTCOME_REQUEUE : OUTCOME_REJECT;
    settlement.first_tag = subscription->mode == ACK_CLIENT ? 0 : settlement.last_tag;
    settlement.consumer = subscription->consumer;
    receiver_settle_range(&connection->receiver, &settlement);
    return stomp_accept(connection, frame);
}

/* ---- Opening and closing ---- */

void stomp_consumer_init(struct stomp_connection *connection)
{
    static const struct receiver_ops ops = {deliver, on_cancelled, on_failed, is_stalled};
    receiver_init(&connection->receiver, &connection->session, &ops);
}

void stomp_consumer_close(struct stomp_connection *connection)
{
    receiver_close(&connection->receiver);
    HASH_EACH (subscription, &connection->subscriptions, struct stomp_subscription, by_tag)
        destroy(subscription);
    hash_free(&connection->subscriptions);
}

void stomp_describe_subscriptions(const struct stomp_connection *connection, struct buffer *table)
{
    size_t array = table_begin(table, BYTES("subscriptions"), FIELD_ARRAY);
    HASH_EACH (subscription, &connection->subscriptions, struct stomp_subscription, by_tag) {
        buffer_add_u8(table, FIELD_TABLE);
        size_t row = buffer_begin_long(table);
        table_add_string(table, BYTES("id"), id_of(subscription));
        table_add_string(table, BYTES("destination"), subscription->destination);
        table_add_string(table, BYTES("ack"), bytes_of(ack_names[subscription->mode]));
        buffer_end_long(table, row);
    }
    buffer_end_long(table, array);
}
