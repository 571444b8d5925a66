/* amqp_client.h: an outgoing AMQP 0-9-1 connection with one channel. Calls are pipelined. Any fault of the peer, and
 * any refusal but that of a probe, ends the connection.
 * Ownership: it lives inside its user. Threading: loop thread only. */
#pragma once

#include "amqp/codec/frame.h"
#include "bridges/outgoing.h"
#include "broker/model/name.h"

struct amqp_client;

/* These may make calls and may end the connection, but must not free the client. */
struct amqp_client_ops {
    /* The channel is open, and all calls have been answered. */
    void (*idle)(struct amqp_client *client);
    /* Takes over the message. `tag` is zero for one that the peer has returned as unroutable. */
    void (*received)(struct amqp_client *client, struct message *message, uint64_t tag, bool redelivered);
    void (*confirmed)(struct amqp_client *client, uint64_t number, bool multiple, bool is_taken);
    /* The peer takes publishes again. */
    void (*writable)(struct amqp_client *client);
    void (*lost)(struct amqp_client *client);
};

struct amqp_client {
    struct outgoing outgoing;
    const struct amqp_client_ops *ops;
    enum method expected; /* In the handshake; METHOD_NONE after it. */
    uint32_t frame_max;
    size_t awaited; /* Calls. */
    bool is_probing, is_blocked;
    bool is_oversized; /* A message is over max_message_size. Reading has stopped, so that it is not requeued. */

    /* What the peer has answered. */
    struct name cluster_name, queue;
    bool found; /* The last probe. */
    uint32_t message_count, consumer_count;

    /* The message that is arriving. */
    enum frame_type next_frame;
    struct buffer names;
    uint64_t tag;
    bool redelivered;
    struct message *message;
    size_t filled;
};

void amqp_client_init(struct amqp_client *client, const struct amqp_client_ops *ops, struct worker *worker,
                      const char *role);
void amqp_client_free(struct amqp_client *client);

/* The rest needs an open channel. The first is for a method that has no answer. */
void amqp_client_send(struct amqp_client *client, enum method method, const union method_argument *arguments);
void amqp_client_call(struct amqp_client *client, enum method method, const union method_argument *arguments);
/* Asks whether a queue or an exchange exists, and sets `found`. No other call may be under way. */
void amqp_client_probe(struct amqp_client *client, enum destination_kind kind, struct bytes name);
/* The peer refuses this if the object is missing. For a queue, it sets the two counts. */
void amqp_client_declare_passively(struct amqp_client *client, enum destination_kind kind, struct bytes name);
void amqp_client_declare_queue(struct amqp_client *client, const struct queue_spec *spec);
void amqp_client_declare_exchange(struct amqp_client *client, const struct exchange_spec *spec, struct bytes type);
void amqp_client_bind_queue(struct amqp_client *client, struct bytes queue, struct bytes exchange, struct bytes key);
/* Ends the connection if the properties do not fit into a frame. */
void amqp_client_publish(struct amqp_client *client, const struct message *message, bool mandatory);

static inline bool amqp_client_is_writable(const struct amqp_client *client)
{
    return client->outgoing.link && !client->is_blocked && !link_congested(client->outgoing.link);
}
