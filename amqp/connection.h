/* connection.h: one AMQP connection, as the files of this folder share it. */
#pragma once

#include "amqp/amqp.h"
#include "amqp/codec/frame.h"

struct channel;

enum connection_state {
    CONNECTION_AWAITING_HEADER,
    CONNECTION_STARTING,
    CONNECTION_TUNING,
    CONNECTION_OPENING,
    CONNECTION_RUNNING,
    CONNECTION_ANSWERING_CLOSE, /* The client has asked to close, and its exclusive queues are being deleted. */
    CONNECTION_AWAITING_CLOSE_OK,
    CONNECTION_AWAITING_HANGUP,
    CONNECTION_CLOSED, /* The connection is freed later in this turn. */
};

/* The rest of a large delivery. It goes into the output as that drains, so many connections need only one copy. */
struct unsent_body {
    const struct channel *channel; /* NULL if there is none. */
    struct message *message;
    struct bytes rest;
};

struct amqp_connection {
    struct connection base;
    const struct amqp_options *options;
    enum connection_state state;
    uint16_t channel_max;
    bool takes_cancel, takes_login_failure, takes_blocked;
    bool input_ended;
    struct unsent_body unsent_body;
    struct request *close_request; /* In CONNECTION_ANSWERING_CLOSE. */

    struct channel **channels; /* By number. */
    uint32_t channel_slots, channel_count;
    uint32_t waiting_channels;
};

static inline struct amqp_connection *amqp_connection_of(const struct connection *base)
{
    return CONTAINER_OF(base, struct amqp_connection, base);
}

static inline struct channel *amqp_channel(const struct amqp_connection *connection, uint16_t number)
{
    return number < connection->channel_slots ? connection->channels[number] : NULL;
}

static inline void amqp_send(struct amqp_connection *connection, enum method method,
                             const union method_argument *arguments)
{
    frame_add_method(connection_output(&connection->base), 0, method, arguments);
}

/* Handles one frame, which may end its channel or the connection. */
void amqp_dispatch(struct amqp_connection *connection, struct frame frame);
/* Sends connection.close, and ends all its channels at once. */
void amqp_fail(struct amqp_connection *connection, const struct error *err, enum method cause);
/* A channel has stopped waiting, or has gone. */
void amqp_check_channels(struct amqp_connection *connection);

/* In handshake.c. The first returns how many bytes it took. */
size_t handshake_receive_header(struct amqp_connection *connection, struct bytes input);
void handshake_receive(struct amqp_connection *connection, enum method method, struct scanner *in);

/* In body.c. The first adds the header and body frames of a delivery, whose method frame is the channel's last. */
void body_send(const struct channel *channel, struct message *message);
/* These do nothing without an unsent body. The first adds what the link has room for, and the second all of it. */
void body_send_more(struct connection *connection);
void body_send_rest(struct amqp_connection *connection);

/* In report.c. */
extern const struct reporter amqp_reporter;
