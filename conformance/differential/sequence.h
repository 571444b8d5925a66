/* sequence.h: the random operations that a seed stands for.
 * Each operation makes sense alone, so any subset of a sequence can be played.
 *
 * The topology leaves a correct broker no choice of outcome. Publishers reach only the front queues. Each front queue
 * dead-letters to itself or to a back queue of its own, so no two senders race for one queue. A channel reads from one
 * tier only, so no one operation frees messages at both ends of a dead-letter route. */
#pragma once

#include "support/message.h"

enum {
    /* Queues and exchanges numbered from TIER up are at the back: number n + TIER belongs to front queue n. */
    TIER = 3,
    QUEUES = 2 * TIER,
    EXCHANGES = 2 * TIER,
    BACK_CHANNEL = 3,
    CHANNELS = BACK_CHANNEL + 1,
    NO_QUEUE = -1,
    /* Ends the body of a message that was published with a BCC header. */
    BCC_MARK = '+',
};

enum operation_kind {
    DECLARE_QUEUE,
    DELETE_QUEUE,
    PURGE,
    DECLARE_EXCHANGE,
    DELETE_EXCHANGE,
    BIND_QUEUE,
    UNBIND_QUEUE,
    BIND_EXCHANGE,
    PUBLISH_MESSAGE,
    GET,
    CONSUME,
    CANCEL,
    ACK,
    NACK,
    REJECT,
    RECOVER,
    QOS,
    CLOSE_CHANNEL,
    SELECT_CONFIRMS,
    SELECT_TX,
    COMMIT,
    ROLLBACK,
};

/* Each kind uses the fields of its AMQP method, and leaves the rest zero. */
struct operation {
    enum operation_kind kind;
    int channel;
    int queue; /* Or NO_QUEUE. */
    enum queue_type queue_type;
    const char *exchange, *exchange_type, *destination, *key, *body, *consumer;
    amqp_table_t arguments; /* Or the headers. */
    amqp_basic_properties_t properties;
    /* A prefetch count, or which of the channel's consumers or unsettled deliveries is meant, counted round. */
    unsigned number;
    bool transient, auto_delete, if_unused, if_empty, mandatory, no_ack, exclusive, multiple, requeue, wrong_tag;
};

struct sequence {
    const char *prefix; /* Of every name. */
    const struct operation *operations;
    int count;
};

/* Many operations do not apply when their turn comes, so a sequence has more than `length`. A player performs that
 * many, and then skips to the ending, which reads whatever is left in the queues. */
int sequence_ending(int length);
int sequence_count(int length);
struct sequence sequence_generate(uint64_t seed, int length, const char *prefix);

const char *queue_name(const char *prefix, int queue);
const char *exchange_name(const char *prefix, int exchange);
