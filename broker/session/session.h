/* session.h: the part of a client that publishes and consumes under one name, such as an AMQP channel or one HTTP call.
 * It has at most one receiver, and a sender for each sequence of confirms. A front end translates frames into their
 * calls, and their callbacks back. Ownership: it lives inside the front end's own struct. Threading: loop thread only.
 */
#pragma once

#include "broker/model/quota.h"
#include "broker/routing/tracer.h"
#include "broker/session/connection.h"

struct session {
    struct client *client;
    struct connection *connection;   /* NULL if it has none, as for HTTP. */
    uint16_t number;                 /* Of its channel. */
    struct meter **meter;            /* May be NULL. */
    const struct queue *reply_queue; /* NULL unless it consumes direct replies. */
};

/* Counts on the meters of the session, its vhost and the node. */
void session_count(const struct session *session, enum counter counter, uint64_t amount);
/* For deliveries and settlements: also counts on the meters of the queue, unless that is NULL. */
void session_count_use(const struct session *session, const struct queue *queue, enum counter counter, uint64_t amount);
/* The part of that which goes by the queue's type, for a queue that has gone since. */
void session_count_for_type(const struct session *session, enum queue_type type, enum counter counter, uint64_t amount);
struct protocol_counts *session_protocol_counts(const struct session *session);
struct trace_source session_trace_source(const struct session *session);

/* Counts published messages against the vhost's limits. */
static inline void session_charge(const struct session *session, uint64_t count, uint64_t size)
{
    if (session->client->vhost->quota)
        quota_charge(session->client->vhost->quota, count, size);
}
