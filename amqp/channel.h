/* channel.h: one AMQP channel, as the files of this folder share it.
 * A channel does one thing at a time: while it waits for the broker, its frames are set aside, and others go on. */
#pragma once

#include "amqp/connection.h"
#include "broker/model/name.h"
#include "broker/routing/activity.h"
#include "broker/routing/rerouter.h"
#include "core/base/id_table.h"

/* What the parts of a super stream's consumer share. There is one for each partition, and all have the same tag. */
struct spread {
    struct list parts;
    uint64_t unsettled;
    struct delivery_window window;
};

/* A consumer, or the taker of one basic.get. It lasts until it is cancelled and its deliveries are settled. */
struct channel_consumer {
    struct consumer consumer;
    struct channel *channel;
    struct list in_channel;
    struct list in_waiting; /* For the link to drain, or for the channel's shared prefetch. */
    struct hash_link by_tag;
    struct bytes tag, arguments;
    bool active;        /* In the channel's table of tags, or waiting for its get. */
    bool takes_replies; /* It consumes from the direct reply-to pseudo-queue. */
    bool obeys_limit;   /* It waits while the shared prefetch is used up. */
    bool limited;       /* Its deliveries count against that, too. */
    uint64_t unsettled, last_tag;
    struct spread *spread; /* NULL for most. Only its first part is in the table of tags. */
    struct list in_spread;
};

struct sent_delivery {
    struct id_table_item tag;
    struct channel_consumer *consumer;
    uint64_t id;
    uint64_t time; /* By channel_listening_time(). */
};

/* What a channel waits for. */
struct wait {
    struct request request;
    struct channel *channel;
    enum method method;
    /* Runs if the request succeeded. */
    void (*finish)(struct channel *channel, struct wait *wait);
    enum method reply; /* METHOD_NONE if the client wants none. */
    struct name name;
    struct channel_consumer *consumer;
};

struct set_aside {
    struct buffer frames;
    size_t start; /* Of the first that is still to be handled. */
};

enum content_state { CONTENT_NONE, CONTENT_AWAITING_HEADER, CONTENT_AWAITING_BODY };

struct incoming {
    enum content_state state;
    bool mandatory;
    struct buffer names; /* The exchange and the routing key, as short strings. */
    struct message *message;
    size_t filled;
};

/* An outbox on its way to the queues, while the channel waits. */
struct sending {
    struct outbox outbox;
    struct task task;
};

struct channel {
    struct connection *connection;
    uint16_t number;
    bool opened, closing;
    struct bytes last_queue;
    struct meter *meter;

    struct wait *wait;
    struct set_aside set_aside;

    struct incoming incoming;
    struct route route;
    struct sending sending;
    struct rerouter *rerouter;       /* In confirm mode and in a transaction. */
    struct confirm_tracker *tracker; /* That one's. */
    struct task outcomes;
    struct transaction *transaction;

    struct list consumers;
    struct hash_table tags;
    struct id_table unacked; /* Of struct sent_delivery. */
    struct timer ack_timeout;
    uint64_t checked_at;   /* When that timer was set. */
    bool is_unheard;       /* Its acks could not be read when that timer last fired. */
    uint64_t unheard_time; /* Milliseconds for which its acks could not be read, while it held deliveries. */
    uint64_t last_tag;
    uint64_t forgotten_tag; /* Deliveries up to it may have been let go after their visibility timeout. */
    uint16_t prefetch, shared_prefetch;
    uint64_t shared_unacked;
    struct list over_limit;        /* Consumers that wait for the shared prefetch. */
    struct delivery_window window; /* Theirs, so that they do not hold up the connection's other consumers. */

    struct error *fault; /* To be raised by `raise_fault`. */
    struct task raise_fault;
    struct held_close *held_close;
};

/* A handler scans arguments that fit the method's layout. It returns false with `err` filled to refuse. */
typedef bool method_handler(struct channel *channel, struct scanner *in, struct error *err);

static inline struct client *channel_client(const struct channel *channel)
{
    return &channel->connection->client;
}

static inline struct buffer *channel_output(const struct channel *channel)
{
    /* No other frame of the channel may come between those of a body. */
    if (channel->connection->unsent_body.channel == channel)
        body_send_rest(channel->connection);
    return connection_output(channel->connection);
}

/* A clock that stands still while the broker is the one that does not read. */
static inline uint64_t channel_listening_time(const struct channel *channel)
{
    return channel->connection->loop->now - channel->unheard_time;
}

/* Whether its next frame would be taken for a new method, and carried out. */
static inline bool channel_awaits_method(const struct channel *channel)
{
    return channel->opened && !channel->closing && !channel->wait && channel->incoming.state == CONTENT_NONE;
}

/* channel.c */
void channel_receive(struct connection *connection, struct frame frame);
/* Cancels its consumers. Done for all before any is destroyed, so that what they return goes to none of them. */
void channel_silence(struct channel *channel);
void channel_destroy(struct channel *channel);
/* Closes it, or for a hard error its connection. */
void channel_fail(struct channel *channel, const struct error *err, enum method cause);
/* Closes it with the error later in this turn. For where closing it at once is not safe. */
void channel_raise(struct channel *channel, const struct error *err);
void channel_reply(struct channel *channel, enum method method);
void channel_reply_short(struct channel *channel, enum method method, struct bytes argument);
/* Begins a wait that ends with `finish`, or for NULL with the bare reply. channel_started() must follow. */
struct wait *channel_wait(struct channel *channel, enum method method, enum method reply,
                          void (*finish)(struct channel *channel, struct wait *wait));
/* Takes the result of the operation that got the wait's request, and gives the handler's. */
bool channel_started(struct channel *channel, bool started, struct error *err);
/* Replaces an empty queue name with that of the last queue declared. */
bool channel_expand_queue(const struct channel *channel, struct bytes *name, struct error *err);

/* declare.c */
method_handler handle_exchange_declare, handle_exchange_delete, handle_exchange_bind, handle_exchange_unbind,
    handle_queue_declare, handle_queue_delete, handle_queue_purge, handle_queue_bind, handle_queue_unbind;

/* content.c */
method_handler handle_basic_publish, handle_confirm_select;
bool content_receive(struct channel *channel, struct frame frame, struct error *err);
/* A short cut for the usual publish, whose frames have all arrived. Returns their size, or zero if it did nothing and
 * the frames must go one by one. */
size_t content_receive_whole(struct channel *channel, struct bytes input);
void content_send_return(struct channel *channel, const struct message *message);
/* Gives the channel a publisher, or a new one, whose outcomes go to `take_outcomes`. */
void content_open_publisher(struct channel *channel, void (*take_outcomes)(struct task *task));
/* Empties the outbox as room allows, starting once `congested` has some; it may be NULL. Outside a transaction, that
 * ends the channel's wait. */
void content_send_outbox(struct channel *channel, struct queue *congested);
void content_send_confirms(struct channel *channel);
void content_close(struct channel *channel);

/* consumer.c */
method_handler handle_basic_qos, handle_basic_consume, handle_basic_cancel, handle_basic_get;
void consumers_resume(struct list *waiting);
/* Frees the consumer if nothing refers to it any more. */
void consumer_release(struct channel_consumer *consumer);
/* Closes the channel if its user may no longer read a queue that it consumes. */
void consumers_recheck_permissions(struct channel *channel);
void consumers_cancel(struct channel *channel);
void consumers_close(struct channel *channel);

/* settle.c */
method_handler handle_basic_ack, handle_basic_nack, handle_basic_reject, handle_basic_recover,
    handle_basic_recover_async;

/* Gathers deliveries that follow one another into one call to their queue. */
struct settler {
    struct channel *channel;
    struct channel_consumer *consumer;
    struct settlement run;
};

/* In milliseconds. */
int64_t settle_time_limit(const struct channel_consumer *consumer);
/* Closes the channel if its oldest delivery stays unsettled for too long. */
void settle_watch_time(struct channel *channel);
void settler_add(struct settler *settler, const struct sent_delivery *delivery, enum outcome outcome);
void settler_flush(struct settler *settler);

/* transaction.c */
method_handler handle_tx_select, handle_tx_commit, handle_tx_rollback;
bool transaction_add_message(struct channel *channel, struct message *message, bool mandatory, struct error *err);
void transaction_add_settlement(struct channel *channel, const struct sent_delivery *delivery, enum outcome outcome);
size_t transaction_settlement_count(const struct channel *channel);
void transaction_close(struct channel *channel);
