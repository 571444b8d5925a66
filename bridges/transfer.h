/* transfer.h: the one mechanism of all bridges over AMQP: it consumes from a source, publishes to a destination, and
 * acks each message only after its confirm.
 *
 * It never requeues, because that uses up a quorum queue's delivery limit. It keeps what is unconfirmed, within a
 * bound, and sends that again after a refusal or a reconnection. The source is connected only while the destination is,
 * and only when nothing is left over from its last connection.
 *
 * Ownership: it lives inside a worker. Threading: loop thread only. */
#pragma once

#include "bridges/amqp_client.h"

/* Consumer arguments: x-priority is the 32-bit integer -1. */
#define CONSUME_AFTER_OTHERS BYTES("\x0ax-priorityI\xff\xff\xff\xff")

struct transfer;

enum unroutable_rule {
    UNROUTABLE_DROPS,      /* As for any publisher, where the source is itself an exchange. */
    UNROUTABLE_WAITS,      /* The message is tried again later, and others go on. */
    UNROUTABLE_RECONNECTS, /* The destination is a queue, which must have been deleted. */
};

/* Makes the calls of one stage, counted from zero, and returns whether more stages follow. */
typedef bool transfer_set_up(struct transfer *transfer, unsigned stage);

struct transfer_ops {
    transfer_set_up *set_up_source, *set_up_destination; /* The second may be NULL. */
    /* Returns a new reference to what is to be published, or NULL to settle the message without that. */
    struct message *(*convert)(struct transfer *transfer, struct message *message, bool redelivered);
    /* Whether to consume now. NULL for always. */
    bool (*wants_messages)(struct transfer *transfer);
};

/* A place in a stream. */
struct stream_place {
    uint64_t offset;   /* Zero if it is not known. */
    uint32_t checksum; /* Of the message before that offset. */
};

struct transfer_side {
    struct amqp_client client;
    unsigned stage;
    bool is_set_up; /* All stages have been begun. */
    bool is_ready;
};

struct transfer {
    const struct transfer_ops *ops;
    struct worker *worker;
    struct transfer_side source, destination;

    /* The owner sets these. The bytes are borrowed. */
    struct bytes queue, consumer_tag, consumer_arguments;
    uint16_t prefetch;
    bool no_ack;
    enum unroutable_rule unroutable;
    uint64_t remaining; /* The messages that it may still take, or UINT64_MAX. */
    /* The queue had no other consumer, so one that it has now may be a lost connection of this transfer. That still
     * holds earlier messages, so it is given time to go. It is updated at each connection. */
    bool was_alone;
    bool is_stopping; /* It takes no more. */
    /* Whether to ack a delivery at once, without moving or counting it. It may fail the source. NULL for never. */
    bool (*skips)(struct transfer *transfer, const struct message *message);

    uint64_t forwarded, acked;    /* Messages that the destination has confirmed, and that the source was told of. */
    struct stream_place position; /* After all that is confirmed. */
    bool is_refused;              /* The destination has refused the last attempt. */

    struct ring window; /* The messages that are not yet settled, in order. */
    uint64_t first_id, next_to_send;
    size_t window_size;
    struct ring in_flight; /* For each publish from `first_number` on, the id of its message. */
    uint64_t first_number;
    size_t in_flight_max;
    uint64_t awaits_since; /* The time of the last answer to those, or of the first of them. */
    struct ring set_aside; /* Unroutable messages. */
    size_t out_of_order;   /* Those, and the ones that have gone back into the window. */
    uint64_t retry_at, retry_delay, aside_retry_at;
    uint64_t ack_allowance;
    struct stream_place furthest; /* After the last message that is confirmed. */
    /* Each lost connection counts against the delivery limit of all that it had prefetched, also of messages that never
     * arrived. Once that has happened repeatedly, the next one starts with a prefetch of one, and raises it as it
     * proves itself. That is not done sooner, because a further loss then changes the order. Zero for no such limit. */
    uint64_t slow_start, raise_at;
    uint64_t count_at; /* When to count the consumers again. UINT64_MAX once this connection may consume. */
    bool is_consuming, has_unflushed_acks;
    bool nears_limit; /* This connection has brought a message that was requeued repeatedly. */
    struct task advance;
};

/* The owner then adds the URIs of both sides. */
void transfer_init(struct transfer *transfer, const struct transfer_ops *ops, struct worker *worker);
void transfer_free(struct transfer *transfer);
/* The most milliseconds between attempts to connect, or zero for no second attempt. */
void transfer_set_reconnect_delay(struct transfer *transfer, uint64_t delay);
void transfer_tick(struct transfer *transfer);
/* Whether it consumes nothing and holds nothing, and the source has taken in all its acks. */
bool transfer_is_idle(const struct transfer *transfer);
/* The place after a message. Its offset is zero unless that comes from a stream. */
struct stream_place stream_place_after(const struct message *message);
/* Why it is not working, or NULL. */
const char *transfer_failure(const struct transfer *transfer);
/* Why the destination, though connected, holds messages up, or NULL. */
const char *transfer_blockage(const struct transfer *transfer);

static inline bool transfer_is_running(const struct transfer *transfer)
{
    return transfer->source.is_ready && transfer->destination.is_ready && transfer->count_at == UINT64_MAX;
}

static inline uint64_t transfer_pending(const struct transfer *transfer)
{
    return transfer->window.count + transfer->set_aside.count;
}

/* Whether the owner may make a call of its own to the source, and will know its answer when this holds again. */
static inline bool transfer_may_ask(const struct transfer *transfer)
{
    return transfer->source.is_ready && transfer->source.client.awaited == 0 && transfer->count_at == UINT64_MAX;
}

/* Returns a copy for another exchange and routing key, with the entries of `headers` added. Those that are present in
 * `overrides`, which may be NULL, replace the message's own properties first. */
struct message *transfer_readdress(const struct message *message, struct bytes exchange, struct bytes key,
                                   const struct properties *overrides, struct bytes headers);
/* Appends a header that is an array of tables: `entry`, and then the items of the header that the message has. */
void transfer_add_trail(struct buffer *out, struct bytes key, struct bytes entry, struct bytes headers);
