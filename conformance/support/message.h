/* message.h: publishing, consuming and settling.
 * A list of messages is written as their bodies with spaces between, and a star marks a redelivery: "a* b c". */
#pragma once

#include "support/connection.h"
#include "support/topology.h"

/* PUBLISH(ch, .exchange = x->name, .key = "k", .body = "a", .mandatory = true) */
#define PUBLISH(channel, ...) message_publish((channel), (struct publication){__VA_ARGS__})
#define OFFER(channel, ...) message_offer((channel), (struct publication){__VA_ARGS__})

struct publication {
    const char *exchange; /* NULL: the default exchange. */
    const char *key;
    const char *body;
    size_t size; /* For a body that is not text. */
    bool mandatory;
    amqp_table_t headers; /* If it has entries, it replaces the headers in `properties`. */
    amqp_basic_properties_t properties;
};

/* From basic.deliver, basic.get-ok or basic.return, each of which fills the fields it has. */
struct message {
    const char *consumer;
    uint64_t tag;
    bool redelivered;
    uint32_t remaining;
    const char *exchange;
    const char *key;
    amqp_basic_properties_t properties;
    amqp_table_t headers; /* Empty if there are none. */
    const char *body;
    size_t size;
};

void message_publish(struct channel *channel, struct publication publication);
/* Sends each word as a routing key, with itself as the body. */
void message_publish_keys(struct channel *channel, const struct exchange *exchange, const char *keys);
/* Publishes persistent messages on another channel, each confirmed before the next is sent. */
void queue_fill(struct channel *channel, const struct queue *queue, const char *bodies);
/* Publishes on a channel in confirm mode and waits for the answer. Returns false if it is a nack. */
bool message_offer(struct channel *channel, struct publication publication);
/* Like queue_fill(), but the queue may refuse some. Returns the list of those that it took. */
const char *queue_offer(struct channel *channel, const struct queue *queue, const char *bodies);
struct channel *channel_open_confirming(struct connection *connection);

/* basic.get, to be acknowledged. */
const struct message *message_get(struct channel *channel, const struct queue *queue);
/* The same, once the queue has a message ready. */
const struct message *message_await(struct channel *channel, const struct queue *queue);
/* The next delivery on the channel. */
const struct message *message_receive(struct channel *channel);
/* The oldest message of any type of queue, read by a consumer on a channel of its own. */
const struct message *message_first(struct channel *channel, const struct queue *queue);
/* Converts any of the three methods that carry a message. */
const struct message *message_of(const struct event *event);
/* The x-stream-offset header of a delivery from a stream. */
int64_t message_offset(const struct message *message);
void message_ack(struct channel *channel, const struct message *message);
void message_requeue(struct channel *channel, const struct message *message);
void message_reject(struct channel *channel, const struct message *message);
amqp_basic_properties_t properties_expiring(const char *expiration);
amqp_basic_properties_t properties_with_priority(uint8_t priority);
/* Every property but the headers, as text to compare. */
const char *properties_text(amqp_basic_properties_t properties);
/* Every property but the headers and the cluster id, set to a valid value. */
amqp_basic_properties_t properties_sample(void);

void channel_prefetch(struct channel *channel, uint16_t count);
/* Starts an acknowledging consumer and returns its tag. A prefetch of 0 leaves the channel's setting alone.
 * A stream is read from its first message. */
const char *consumer_start(struct channel *channel, const struct queue *queue, uint16_t prefetch);
const char *consumer_start_with(struct channel *channel, const struct queue *queue, uint16_t prefetch,
                                amqp_table_t arguments);
void consumer_cancel(struct channel *channel, const char *tag);

/* These are the next deliveries. Acknowledges none, and returns the last. */
const struct message *expect_deliveries(struct channel *channel, const char *bodies);
/* No delivery is waiting after a round trip through the queue. */
void expect_no_delivery(struct channel *channel, const struct queue *queue);
/* The queue holds just these, up to a marker published now on `channel`. Reading empties all but a stream. */
void expect_contents(struct channel *channel, const struct queue *queue, const char *bodies);
void expect_get_empty(struct channel *channel, const struct queue *queue);
/* Publishes `first` to `last` are each acknowledged once, alone or in a range, and nothing else is. */
void expect_confirms(struct channel *channel, uint64_t first, uint64_t last);
/* The next return, which must say 312 NO_ROUTE. */
const struct message *expect_return(struct channel *channel);
