/* deliverer.h: what a client receives: from its queues, from its volatile subscriptions, and from the retained
 * messages. Each delivery goes out in order once the client's window, the link and the session allow it. */
#pragma once

#include "protocols/mqtt/delivery.h"
#include "protocols/mqtt/in_flight.h"

struct mqtt_deliverer {
    struct mqtt_connection *connection;
    struct receiver receiver;
    struct in_flight in_flight;
    /* These hold struct mqtt_delivery. Retained messages go before live ones, which may be newer. Those that are
     * admitted have their packet id, and wait only for the session to be saved and for the link. */
    struct ring live, retained, admitted;
    size_t held_size;               /* Of all three. */
    struct ring searches;           /* Of struct mqtt_subscription: those whose retained messages are still due. */
    struct retained_search *search; /* NULL unless the first of them has begun. */
    bool awaits_retained, has_saved_retained; /* Some subscription does; a write of the session says so. */
    struct bytes restored;                    /* Their names, from the stored state until the CONNACK. */
    uint64_t give_up_at;                      /* On the messages that should come again. Zero while there are none. */
    struct task flush;
};

/* Creates it at the first call. */
struct mqtt_deliverer *mqtt_deliverer_of(struct mqtt_connection *connection);
/* Adds the delivery to one of the deliverer's rings, and holds its message. */
void mqtt_deliverer_hold(struct mqtt_deliverer *deliverer, struct ring *ring, const struct mqtt_delivery *delivery);
bool mqtt_deliver_volatile(struct volatile_subscriber *subscriber, struct message *message);

/* For the queue of that subscription. The first leaves the request alone unless the queue is on another node. */
bool mqtt_deliverer_consume(struct mqtt_connection *connection, struct bytes queue,
                            const struct mqtt_subscription *subscription, struct request *request);
void mqtt_deliverer_start_consumer(struct mqtt_connection *connection);
bool mqtt_deliverer_consumes(const struct mqtt_connection *connection, const struct mqtt_subscription *subscription);
void mqtt_deliverer_cancel(struct mqtt_connection *connection, const struct mqtt_subscription *subscription);

/* Nothing is sent while the connection has a procedure. Call the first after the CONNACK, and the second whenever
 * something that deliveries wait for has happened. */
void mqtt_deliverer_start(struct mqtt_connection *connection);
void mqtt_deliverer_resume(struct mqtt_connection *connection);
/* A PUBACK, PUBREC or PUBCOMP. */
void mqtt_deliverer_receive_ack(struct mqtt_connection *connection, enum packet_type type, uint16_t id,
                                bool is_failure);

void mqtt_deliverer_save(const struct mqtt_connection *connection, struct buffer *out);
void mqtt_deliverer_restore(struct mqtt_connection *connection, struct scanner *in);
/* Requeues what the client has not acknowledged. The session can still be saved afterwards. */
void mqtt_deliverer_stop(struct mqtt_connection *connection);
void mqtt_deliverer_close(struct mqtt_connection *connection);
