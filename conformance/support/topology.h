/* topology.h: queues, exchanges and bindings with unique names.
 * Ownership: whatever goes by a name from here is deleted from the broker when the case ends. */
#pragma once

#include "support/connection.h"

enum queue_type { CLASSIC, QUORUM, STREAM };

struct queue {
    enum queue_type type;
    const char *name;
    amqp_bytes_t id;   /* The name, as a method's field. */
    const char *label; /* As error texts have it: queue 'name' in vhost '/'. */
    struct queue *next;
};

struct exchange {
    const char *name;
    amqp_bytes_t id;
    const char *label;
    struct exchange *next;
};

const char *queue_type_name(enum queue_type type);
/* Adds x-queue-type. */
amqp_table_t queue_arguments(enum queue_type type, amqp_table_t arguments);

/* These name a queue and do not declare it. */
const struct queue *queue_named(enum queue_type type, const char *name);
const struct queue *queue_undeclared(enum queue_type type);
/* Sends a durable declaration and leaves the answer to the case. */
void queue_send_declare(struct channel *channel, const struct queue *queue, amqp_table_t arguments);
const struct queue *queue_create(struct channel *channel, enum queue_type type);
const struct queue *queue_create_with(struct channel *channel, enum queue_type type, amqp_table_t arguments);
/* A new classic queue with one binding. */
const struct queue *queue_create_bound(struct channel *channel, const struct exchange *exchange, const char *key);
void queue_bind(struct channel *channel, const struct queue *queue, const struct exchange *exchange, const char *key);
void queue_unbind(struct channel *channel, const struct queue *queue, const struct exchange *exchange, const char *key);
/* Returns the number of messages that the broker says went with it. */
uint32_t queue_delete(struct channel *channel, const struct queue *queue);
uint32_t queue_ready(struct channel *channel, const struct queue *queue);
uint32_t queue_consumers(struct channel *channel, const struct queue *queue);
/* Asks on a channel of its own, which the answer may close. */
bool queue_exists(struct connection *connection, const struct queue *queue);

/* Unlike the rest, this leaves the exchange on the broker: it is for the broker's own. */
struct exchange *exchange_named(const char *name);
const struct exchange *exchange_undeclared(void);
const struct exchange *exchange_create(struct channel *channel, const char *type);
const struct exchange *exchange_create_with(struct channel *channel, const char *type, amqp_table_t arguments);
void exchange_bind(struct channel *channel, const struct exchange *destination, const struct exchange *source,
                   const char *key);
bool exchange_exists(struct connection *connection, const struct exchange *exchange);

void topology_delete_all(void);
