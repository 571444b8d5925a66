#include "protocols/mqtt/retained_search.h"

#include "broker/ops/mqtt_operations.h"
#include "core/message/record.h"
#include "protocols/mqtt/session.h"

struct retained_search {
    struct query query;
    struct mqtt_deliverer *deliverer;
    struct name after; /* The last topic that the store has looked at. */
};

static void end_search(struct mqtt_deliverer *deliverer)
{
    if (deliverer->search)
        query_reset(&deliverer->search->query);
    free(deliverer->search);
    deliverer->search = NULL;
    bytes_free(RING_AT(&deliverer->searches, struct mqtt_subscription, 0).filter);
    ring_pop(&deliverer->searches);
    if (deliverer->searches.count == 0)
        ring_free(&deliverer->searches);
}

static bool has_retained_pending(const struct mqtt_deliverer *deliverer)
{
    RING_EACH (flight, &deliverer->in_flight.flights, const struct flight)
        if (flight->is_retained && !flight->is_released)
            return true;
    return deliverer->searches.count || deliverer->retained.count;
}

void mqtt_retained_note_progress(struct mqtt_deliverer *deliverer)
{
    if (!deliverer->awaits_retained || has_retained_pending(deliverer))
        return;
    deliverer->awaits_retained = false;
    RING_EACH (subscription, &deliverer->connection->subscriptions, struct mqtt_subscription)
        subscription->awaits_retained = false;
    if (deliverer->has_saved_retained)
        mqtt_session_note_change(deliverer->connection);
    deliverer->has_saved_retained = false;
}

static void on_found(struct task *task)
{
    struct retained_search *search = CONTAINER_OF(task, struct retained_search, query.request.done);
    struct mqtt_deliverer *deliverer = search->deliverer;
    struct mqtt_connection *connection = deliverer->connection;
    if (request_failed(&search->query.request)) {
        mqtt_fail_with(connection, &search->query.request.err);
        return;
    }
    struct scanner in = scanner_of(buffer_bytes(&search->query.answer));
    search->after = name_copy(scan_short(&in));
    for (struct message *message; (message = record_scan_message(&in)); message_release(message)) {
        struct mqtt_delivery delivery = mqtt_delivery_for(ring_first(&deliverer->searches), message);
        delivery.retains = delivery.is_retained = true;
        session_count(&connection->session, delivery.qos ? COUNT_DELIVER : COUNT_DELIVER_NO_ACK, 1);
        mqtt_deliverer_hold(deliverer, &deliverer->retained, &delivery);
    }
    if (deliverer->awaits_retained && deliverer->retained.count && !deliverer->has_saved_retained) {
        deliverer->has_saved_retained = true;
        mqtt_session_note_change(connection);
    }
    if (search->after.size == 0)
        end_search(deliverer);
    mqtt_retained_note_progress(deliverer);
    mqtt_deliverer_resume(connection);
}

void mqtt_retained_continue(struct mqtt_deliverer *deliverer)
{
    struct queue *store = broker_mqtt_store(deliverer->connection->base.client.vhost);
    while (!store && deliverer->searches.count)
        end_search(deliverer);
    if (!deliverer->searches.count || deliverer->retained.count || deliverer->admitted.count ||
        (deliverer->search && request_is_pending(&deliverer->search->query.request)))
        return;
    if (!deliverer->search) {
        deliverer->search = xmalloc(sizeof *deliverer->search);
        *deliverer->search = (struct retained_search){.query = {.request.done.run = on_found, .kind = QUERY_RETAINED},
                                                      .deliverer = deliverer};
    }
    struct query *query = &deliverer->search->query;
    query_reset(query);
    buffer_add_short(&query->question, RING_AT(&deliverer->searches, struct mqtt_subscription, 0).filter);
    buffer_add_short(&query->question, name_bytes(&deliverer->search->after));
    queue_ask(store, query);
}

void mqtt_retained_add(struct mqtt_connection *connection, struct bytes name)
{
    struct mqtt_subscription *subscription = mqtt_subscriptions_find(connection, name);
    if (!subscription || !broker_mqtt_store(connection->base.client.vhost))
        return;
    struct ring *searches = &mqtt_deliverer_of(connection)->searches;
    if (searches->count >= 2 * SUBSCRIPTIONS_MAX) {
        mqtt_refuse(connection, REASON_QUOTA, "it subscribes faster than it takes retained messages");
        return;
    }
    RING_PUSH(searches, struct mqtt_subscription) = (struct mqtt_subscription){
        .filter = bytes_copy(subscription->filter), .id = subscription->id, .qos = subscription->qos};
    subscription->awaits_retained = subscription->qos && mqtt_session_is_stored(connection);
    connection->deliverer->awaits_retained |= subscription->awaits_retained;
}

void mqtt_retained_stop(struct mqtt_deliverer *deliverer)
{
    while (deliverer->searches.count)
        end_search(deliverer);
}
