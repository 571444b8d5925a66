#include "protocols/mqtt/deliverer.h"

#include "broker/broker.h"
#include "protocols/mqtt/retained_search.h"
#include "protocols/mqtt/session.h"

/* What a subscriber with QoS 0 may be behind by. Nothing else holds its messages, and it must not hold up publishers.
 */
#define VOLATILE_BACKLOG_MAX (8 * MIB)

enum { REDELIVERY_TIMEOUT = 10 * 60 * 1000 /* Milliseconds. */ };

static void flush(struct task *task);
static const struct receiver_ops receiver_ops;

struct mqtt_deliverer *mqtt_deliverer_of(struct mqtt_connection *connection)
{
    if (connection->deliverer)
        return connection->deliverer;
    struct mqtt_deliverer *deliverer = connection->deliverer = xmalloc(sizeof *deliverer);
    *deliverer = (struct mqtt_deliverer){.connection = connection,
                                         .live = RING_OF(struct mqtt_delivery),
                                         .retained = RING_OF(struct mqtt_delivery),
                                         .admitted = RING_OF(struct mqtt_delivery),
                                         .searches = RING_OF(struct mqtt_subscription),
                                         .flush.run = flush};
    receiver_init(&deliverer->receiver, &connection->session, &receiver_ops);
    in_flight_init(&deliverer->in_flight, connection->base.loop);
    return deliverer;
}

/* It waits for the end of the turn, so that a publisher has its answer before its own message comes back. */
void mqtt_deliverer_resume(struct mqtt_connection *connection)
{
    const struct mqtt_deliverer *deliverer = connection->deliverer;
    if (deliverer && (deliverer->held_size || deliverer->searches.count))
        loop_defer_last(connection->base.loop, &connection->deliverer->flush);
}

/* ---- Deliveries that wait ---- */

static size_t cost_of(const struct mqtt_delivery *delivery)
{
    return sizeof *delivery + sizeof *delivery->message + message_data_size(delivery->message);
}

void mqtt_deliverer_hold(struct mqtt_deliverer *deliverer, struct ring *ring, const struct mqtt_delivery *delivery)
{
    RING_PUSH(ring, struct mqtt_delivery) = *delivery;
    message_hold(delivery->message);
    deliverer->held_size += cost_of(delivery);
    if (deliverer->held_size >= LINK_OUTPUT_HIGH)
        receiver_set_blocked(&deliverer->receiver, true);
    mqtt_deliverer_resume(deliverer->connection);
}

static struct mqtt_delivery take(struct ring *ring)
{
    struct mqtt_delivery delivery = RING_AT(ring, struct mqtt_delivery, 0);
    ring_pop(ring);
    if (ring->count == 0)
        ring_free(ring);
    return delivery;
}

static void let_go(struct mqtt_deliverer *deliverer, struct mqtt_delivery delivery)
{
    deliverer->held_size -= cost_of(&delivery);
    message_release(delivery.message);
    bytes_free(delivery.subscription_ids);
}

static bool may_send_at_once(const struct mqtt_connection *connection)
{
    const struct mqtt_deliverer *deliverer = connection->deliverer;
    return !connection->base.procedure && !connection->is_ending &&
           (!deliverer || (deliverer->held_size == 0 && deliverer->searches.count == 0));
}

/* ---- Sending ---- */

static void settle(struct mqtt_deliverer *deliverer, uint64_t tag, uint64_t identity, enum outcome outcome)
{
    if (!tag)
        return;
    struct confirm_token token = in_flight_begin_ack(&deliverer->in_flight, identity);
    receiver_settle_range(&deliverer->receiver, &(struct tag_settlement){tag, tag, outcome, .token = token});
    confirm_token_answer(token, 1, true);
}

static void release(struct mqtt_deliverer *deliverer, struct flight *flight)
{
    in_flight_release(&deliverer->in_flight, flight);
    mqtt_session_ack_when_saved(deliverer->connection, PACKET_PUBREL, flight->id, REASON_SUCCESS);
}

/* Packet ids follow the queue, so a message usually keeps its id even if a crash has lost the session's last changes.
 */
static void assign_id(struct mqtt_deliverer *deliverer, struct mqtt_delivery *delivery)
{
    delivery->id = in_flight_add(&deliverer->in_flight,
                                 (struct flight){delivery->tag, delivery->identity, delivery->position,
                                                 .qos = delivery->qos, .is_retained = delivery->is_retained});
}

static bool has_window(const struct mqtt_deliverer *deliverer, const struct mqtt_delivery *delivery)
{
    return delivery->qos == 0 || in_flight_count(&deliverer->in_flight) < deliverer->connection->window;
}

/* A queue may forget in a failover that it has delivered a message, so its mark alone does not tell. */
static bool may_be_known(const struct mqtt_deliverer *deliverer, const struct mqtt_delivery *delivery)
{
    return delivery->identity && (delivery->is_duplicate || delivery->qos == 2 || deliverer->in_flight.awaited_count);
}

/* Returns whether the delivery is one that the client has, or has been sent on this connection. That is settled. */
static bool recognise(struct mqtt_deliverer *deliverer, const struct mqtt_delivery *delivery, struct flight *flight)
{
    if (flight && !flight->is_awaited) {
        uint64_t stale_tag = flight->tag;
        flight->tag = delivery->tag;
        settle(deliverer, stale_tag, 0, OUTCOME_ACK);
        return true;
    }
    if (flight || !in_flight_was_received(&deliverer->in_flight, delivery->identity))
        return false;
    settle(deliverer, delivery->tag, delivery->identity, OUTCOME_ACK);
    return true;
}

/* Returns false if the first delivery of the ring must wait for the window. */
static bool admit_first(struct mqtt_deliverer *deliverer, struct ring *ring)
{
    struct mqtt_delivery delivery = RING_AT(ring, struct mqtt_delivery, 0);
    bool is_candidate = may_be_known(deliverer, &delivery);
    struct flight *flight = is_candidate ? in_flight_by_identity(&deliverer->in_flight, delivery.identity) : NULL;
    if (is_candidate && recognise(deliverer, &delivery, flight)) {
        let_go(deliverer, take(ring));
        return true;
    }
    if (delivery.is_unwanted || !mqtt_delivery_fits(deliverer->connection, &delivery)) {
        let_go(deliverer, take(ring));
        settle(deliverer, delivery.tag, 0, delivery.is_unwanted ? OUTCOME_ACK : OUTCOME_REJECT);
        return true;
    }
    if (!has_window(deliverer, &delivery))
        return false;
    take(ring);
    if (flight) {
        in_flight_adopt(&deliverer->in_flight, flight, delivery.tag);
        delivery.id = flight->id;
        delivery.qos = flight->qos;
        delivery.is_duplicate = true;
    } else if (delivery.qos) {
        assign_id(deliverer, &delivery);
        delivery.write = delivery.qos == 2 ? mqtt_session_note_change(deliverer->connection) : 0;
    }
    RING_PUSH(&deliverer->admitted, struct mqtt_delivery) = delivery;
    return true;
}

static void flush(struct task *task)
{
    struct mqtt_deliverer *deliverer = CONTAINER_OF(task, struct mqtt_deliverer, flush);
    struct mqtt_connection *connection = deliverer->connection;
    if (connection->base.procedure || connection->is_ending)
        return;
    while (deliverer->retained.count && admit_first(deliverer, &deliverer->retained)) {
    }
    while (!deliverer->retained.count && !deliverer->searches.count && deliverer->live.count &&
           admit_first(deliverer, &deliverer->live)) {
    }
    for (const struct mqtt_delivery *first; (first = ring_first(&deliverer->admitted)) &&
                                            mqtt_session_has_committed(connection, first->write) &&
                                            !link_congested(connection->base.link);) {
        struct mqtt_delivery delivery = take(&deliverer->admitted);
        mqtt_delivery_send(connection, &delivery);
        let_go(deliverer, delivery);
        if (delivery.qos == 0)
            settle(deliverer, delivery.tag, 0, OUTCOME_ACK);
    }
    bool had_searches = deliverer->searches.count;
    mqtt_retained_continue(deliverer);
    if (had_searches && !deliverer->searches.count)
        mqtt_deliverer_resume(connection);
    mqtt_retained_note_progress(deliverer);
    receiver_set_blocked(&deliverer->receiver, deliverer->held_size >= LINK_OUTPUT_HIGH);
}

/* ---- Where deliveries come from ---- */

bool mqtt_deliver_volatile(struct volatile_subscriber *subscriber, struct message *message)
{
    struct mqtt_connection *connection = CONTAINER_OF(subscriber, struct mqtt_connection, direct);
    size_t backlog =
        connection->base.link->output.size + (connection->deliverer ? connection->deliverer->held_size : 0);
    if (connection->is_ending)
        return true;
    if (backlog >= LINK_OUTPUT_HIGH &&
        (backlog >= VOLATILE_BACKLOG_MAX || broker_alarms(connection->base.set->broker)->raised))
        return false;
    struct mqtt_delivery delivery = mqtt_delivery_for_session(connection, message, 0);
    if (delivery.is_unwanted)
        return true;
    session_count(&connection->session, COUNT_DELIVER_NO_ACK, 1);
    if (!may_send_at_once(connection)) {
        mqtt_deliverer_hold(mqtt_deliverer_of(connection), &mqtt_deliverer_of(connection)->live, &delivery);
        return true;
    }
    mqtt_delivery_send(connection, &delivery);
    bytes_free(delivery.subscription_ids);
    return true;
}

static struct bytes tag_for(const struct mqtt_subscription *subscription)
{
    return mqtt_is_shared(subscription) ? subscription->name
           : subscription->qos          ? BYTES("mqtt-qos1")
                                        : BYTES("mqtt-qos0");
}

static struct mqtt_delivery describe(struct mqtt_deliverer *deliverer, const struct session_consumer *consumer,
                                     const struct delivery *given)
{
    const struct mqtt_connection *connection = deliverer->connection;
    if (bytes_start_with(consumer->tag, BYTES("$"))) {
        /* Its SUBSCRIBE may still be under way. */
        const struct mqtt_subscription *shared = mqtt_subscriptions_find(connection, consumer->tag);
        return mqtt_delivery_for(
            shared ? shared : &((struct queue_procedure *)connection->base.procedure)->subscription, given->message);
    }
    struct mqtt_delivery delivery =
        mqtt_delivery_for_session(connection, given->message, !consumer->consumer.options.no_ack);
    delivery.position = given->offset + 1;
    if (delivery.qos == 1)
        delivery.identity = delivery.position;
    if (!mqtt_session_is_stored(connection))
        delivery.identity = 0;
    return delivery;
}

/* A queue hands out what it has taken back before anything new. But it may take that long to give up a lost node. */
static void note_new_message(struct mqtt_deliverer *deliverer)
{
    uint64_t now = deliverer->connection->base.loop->now;
    if (!in_flight_has_doubts(&deliverer->in_flight)) {
        deliverer->give_up_at = 0;
    } else if (!deliverer->give_up_at) {
        deliverer->give_up_at = now + REDELIVERY_TIMEOUT;
    } else if (now >= deliverer->give_up_at) {
        for (struct flight *lost; (lost = in_flight_give_up(&deliverer->in_flight));)
            release(deliverer, lost);
        deliverer->give_up_at = 0;
    }
}

static void deliver(struct session_consumer *consumer, uint64_t tag, const struct delivery *given)
{
    struct mqtt_deliverer *deliverer = CONTAINER_OF(consumer->receiver, struct mqtt_deliverer, receiver);
    struct mqtt_connection *connection = deliverer->connection;
    struct mqtt_delivery delivery = describe(deliverer, consumer, given);
    delivery.tag = consumer->consumer.options.no_ack ? 0 : tag;
    delivery.is_duplicate = given->redelivered && delivery.qos;
    if (delivery.identity && !given->redelivered && may_send_at_once(connection))
        note_new_message(deliverer);
    /* Anything else may have to be settled, which a queue does not allow while it delivers. */
    bool is_plain = !delivery.is_unwanted && !delivery.is_duplicate && !may_be_known(deliverer, &delivery) &&
                    delivery.qos == (delivery.tag != 0) && may_send_at_once(connection) &&
                    has_window(deliverer, &delivery);
    if (is_plain && delivery.qos)
        assign_id(deliverer, &delivery);
    if (is_plain && mqtt_delivery_send(connection, &delivery)) {
        bytes_free(delivery.subscription_ids);
        return;
    }
    if (delivery.id)
        in_flight_remove(&deliverer->in_flight, ring_last(&deliverer->in_flight.flights));
    mqtt_deliverer_hold(deliverer, &deliverer->live, &delivery);
}

static struct mqtt_connection *connection_with(const struct receiver *receiver)
{
    return CONTAINER_OF(receiver, struct mqtt_deliverer, receiver)->connection;
}

static void on_cancelled(struct session_consumer *consumer)
{
    mqtt_refuse(connection_with(consumer->receiver), REASON_IMPLEMENTATION,
                "a queue of its session has been deleted, or its node is down");
}

static void on_failed(struct session_consumer *consumer, const struct error *err)
{
    mqtt_fail_with(connection_with(consumer->receiver), err);
}

static bool is_stalled(const struct receiver *receiver)
{
    return false;
}

static const struct receiver_ops receiver_ops = {deliver, on_cancelled, on_failed, is_stalled};

bool mqtt_deliverer_consumes(const struct mqtt_connection *connection, const struct mqtt_subscription *subscription)
{
    return connection->deliverer && hash_find(&connection->deliverer->receiver.tags, tag_for(subscription));
}

bool mqtt_deliverer_consume(struct mqtt_connection *connection, struct bytes queue,
                            const struct mqtt_subscription *subscription, struct request *request)
{
    if (mqtt_deliverer_consumes(connection, subscription))
        return true;
    struct receiver *receiver = &mqtt_deliverer_of(connection)->receiver;
    struct consume_request wanted = {
        queue,
        tag_for(subscription),
        BYTES(""),
        {.no_ack = subscription->qos == 0 && !mqtt_is_shared(subscription), .prefetch = connection->window}};
    if (!receiver_consume(receiver, &wanted, &request->err))
        return false;
    if (receiver_is_attaching(receiver))
        receiver_await_attach(receiver, request);
    return true;
}

void mqtt_deliverer_start_consumer(struct mqtt_connection *connection)
{
    if (connection->deliverer->receiver.pending)
        receiver_start(&connection->deliverer->receiver);
}

void mqtt_deliverer_cancel(struct mqtt_connection *connection, const struct mqtt_subscription *subscription)
{
    if (connection->deliverer)
        receiver_cancel(&connection->deliverer->receiver, tag_for(subscription));
}

/* ---- Acknowledgements ---- */

void mqtt_deliverer_receive_ack(struct mqtt_connection *connection, enum packet_type type, uint16_t id, bool is_failure)
{
    struct mqtt_deliverer *deliverer = connection->deliverer;
    struct flight *flight = deliverer ? in_flight_by_id(&deliverer->in_flight, id) : NULL;
    if (!flight) {
        if (type == PACKET_PUBREC && !is_failure)
            mqtt_send_ack(connection, PACKET_PUBREL, id, REASON_SUCCESS);
    } else if ((type == PACKET_PUBACK) != (flight->qos == 1) || (type == PACKET_PUBCOMP && !flight->is_released)) {
        mqtt_refuse(connection, REASON_PROTOCOL_ERROR, "an acknowledgement does not fit its message's QoS");
    } else if (type == PACKET_PUBREC && !is_failure) {
        release(deliverer, flight);
    } else {
        struct flight done = *flight;
        in_flight_remove(&deliverer->in_flight, flight);
        settle(deliverer, done.tag, done.is_released ? done.identity : 0,
               is_failure && !done.is_released ? OUTCOME_REJECT : OUTCOME_ACK);
        mqtt_deliverer_resume(connection);
    }
    if (flight)
        mqtt_retained_note_progress(deliverer);
}

/* ---- The session ---- */

void mqtt_deliverer_start(struct mqtt_connection *connection)
{
    if (!connection->deliverer)
        return;
    RING_EACH (flight, &connection->deliverer->in_flight.flights, const struct flight)
        if (flight->is_released)
            mqtt_send_ack(connection, PACKET_PUBREL, flight->id, REASON_SUCCESS);
    for (struct scanner names = scanner_of(connection->deliverer->restored); names.rest.size;)
        mqtt_retained_add(connection, scan_short(&names));
    bytes_free(connection->deliverer->restored);
    connection->deliverer->restored = (struct bytes){0};
    mqtt_deliverer_resume(connection);
}

/* The flights, and then the name of each subscription that awaits retained messages. */
void mqtt_deliverer_save(const struct mqtt_connection *connection, struct buffer *out)
{
    if (!connection->deliverer)
        return;
    in_flight_save(&connection->deliverer->in_flight, out);
    buffer_add(out, connection->deliverer->restored);
    RING_EACH (subscription, &connection->subscriptions, const struct mqtt_subscription)
        if (subscription->awaits_retained)
            buffer_add_short(out, subscription->name);
}

void mqtt_deliverer_restore(struct mqtt_connection *connection, struct scanner *in)
{
    if (in->rest.size)
        in_flight_restore(&mqtt_deliverer_of(connection)->in_flight, in);
    if (in->rest.size)
        connection->deliverer->restored = bytes_copy(in->rest);
}

void mqtt_deliverer_stop(struct mqtt_connection *connection)
{
    struct mqtt_deliverer *deliverer = connection->deliverer;
    if (!deliverer)
        return;
    receiver_close(&deliverer->receiver);
    mqtt_retained_stop(deliverer);
    struct ring *rings[] = {&deliverer->live, &deliverer->retained, &deliverer->admitted};
    for (size_t i = 0; i < LENGTH(rings); i++)
        while (rings[i]->count)
            let_go(deliverer, take(rings[i]));
    task_cancel(&deliverer->flush);
}

void mqtt_deliverer_close(struct mqtt_connection *connection)
{
    RING_EACH (topic, &connection->aliases, struct bytes)
        bytes_free(*topic);
    ring_free(&connection->aliases);
    if (connection->deliverer) {
        in_flight_free(&connection->deliverer->in_flight);
        bytes_free(connection->deliverer->restored);
    }
    free(connection->deliverer);
    connection->deliverer = NULL;
}
