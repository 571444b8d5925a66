/* channel.h: one AMQP channel, as the files of this folder share it. A channel does one thing at a time: while it waits
 * for the broker, its frames are deferred, and other channels go on. */
#pragma once

#include "amqp/connection.h"
#include "broker/model/name.h"
#include "broker/session/deferred_frames.h"
#include "broker/session/transaction.h"

/* What a channel waits for. */
struct channel_wait {
    struct request request;
    struct channel *channel;
    void (*finish)(struct channel *channel, struct channel_wait *wait);
    struct name name;
};

enum content_state { CONTENT_NONE, CONTENT_AWAITING_HEADER, CONTENT_AWAITING_BODY };

struct incoming_content {
    enum content_state state;
    bool mandatory;
    struct buffer names; /* The exchange and the routing key, as short strings. */
    struct message *message;
    size_t filled;
};

struct channel {
    struct amqp_connection *connection;
    uint16_t number;
    bool opened, closing;
    uint64_t began; /* See `session_began` in struct client. */
    struct bytes last_queue;
    struct meter *meter;

    enum method method; /* The method that is being handled. */
    bool no_wait;       /* The client wants no reply to it. */
    struct channel_wait *wait;
    struct deferred_frames deferred;

    struct incoming_content incoming;
    struct session session;
    struct sender sender;
    struct receiver receiver;
    uint16_t prefetch; /* For each later consumer. */

    struct error *fault; /* To be raised by `raise_fault`. */
    struct task raise_fault;
    struct held_close *held_close;
};

/* A handler scans arguments that fit the method's layout. To refuse, it returns false with the error in `err` or, if it
 * has begun a wait, in that wait's request. */
typedef bool method_handler(struct channel *channel, struct scanner *in, struct error *err);

static inline struct client *channel_client(const struct channel *channel)
{
    return channel->session.client;
}

static inline struct buffer *channel_output(const struct channel *channel)
{
    /* No other frame of the channel may come between those of a body. */
    if (channel->connection->unsent_body.channel == channel)
        body_send_rest(channel->connection);
    return connection_output(&channel->connection->base);
}

/* Whether the channel's next frame would be taken for a new method, and carried out. */
static inline bool channel_awaits_method(const struct channel *channel)
{
    return channel->opened && !channel->closing && !channel->wait && channel->incoming.state == CONTENT_NONE;
}

/* channel.c */
void channel_receive(struct amqp_connection *connection, struct frame frame);
/* Cancels the consumers. Do it for all channels before destroying any, so that requeued messages go to none of them. */
void channel_quiesce(struct channel *channel);
void channel_destroy(struct channel *channel);
/* Closes the channel or, for a hard error, its connection. */
void channel_fail(struct channel *channel, const struct error *err, enum method cause);
/* Closes the channel with the error later in this turn, for callers that cannot safely do so at once. */
void channel_raise(struct channel *channel, const struct error *err);
void channel_send(struct channel *channel, enum method method, const union method_argument *arguments);
/* Sends the current method's "-ok", unless the client wants none. Always true, so that a handler can end with it. */
bool channel_reply(struct channel *channel, const union method_argument *arguments);
/* Begins to wait for the request that it returns. On success `finish` runs or, for NULL, the bare reply is sent. */
struct request *channel_wait(struct channel *channel,
                             void (*finish)(struct channel *channel, struct channel_wait *wait));
/* After ERROR_PENDING. `finish` is as for channel_wait(), but for NULL no reply is sent. */
void channel_await_access(struct channel *channel, void (*finish)(struct channel *channel, struct channel_wait *wait));
/* Replaces an empty queue name with that of the last queue declared. */
bool channel_expand_queue(const struct channel *channel, struct bytes *name, struct error *err);

/* declare.c */
method_handler handle_exchange_declare, handle_exchange_delete, handle_binding, handle_queue_declare,
    handle_queue_delete, handle_queue_purge;

/* content.c */
extern const struct sender_ops channel_sender_ops;
method_handler handle_basic_publish, handle_confirm_select, handle_tx_select, handle_tx_commit, handle_tx_rollback;
bool content_receive(struct channel *channel, struct frame frame, struct error *err);
/* A short cut for the usual publish, whose frames have all arrived. Returns their size, or zero if it did nothing and
 * the frames must go one by one. */
size_t content_receive_whole(struct channel *channel, struct bytes input);
void content_close(struct channel *channel);

/* consumer.c */
extern const struct receiver_ops channel_receiver_ops;
method_handler handle_basic_qos, handle_basic_consume, handle_basic_cancel, handle_basic_get, handle_basic_ack,
    handle_basic_nack, handle_basic_reject, handle_basic_recover;
