/* connection.h: one AMQP connection, as the files of this folder share it. */
#pragma once

#include "amqp/amqp.h"
#include "amqp/codec/frame.h"
#include "broker/auth/client.h"
#include "core/net/heartbeat.h"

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
    CONNECTION_CLOSED, /* It is freed later in this turn. */
};

/* Why the socket is not being read. */
enum pause_reason {
    PAUSE_FOR_ROOM = 1 << 0,     /* It publishes faster than the disk writes. */
    PAUSE_FOR_CHANNELS = 1 << 1, /* Channels that wait have too much set aside, or must finish before a close. */
    PAUSE_FOR_OUTPUT = 1 << 2,   /* It asks for more than it reads. */
    PAUSE_FOR_ALARM = 1 << 3,    /* It has published while memory or disk space is short. */
};

/* The rest of a large delivery. It goes into the output as that drains, so many connections need only one copy. */
struct unsent_body {
    const struct channel *channel; /* NULL if there is none. */
    struct message *message;
    struct bytes rest;
};

struct connection {
    struct amqp_server *server;
    struct loop *loop;
    struct link *link;
    struct link_user link_user;
    struct list in_server;
    struct client client;
    enum connection_state state;
    struct task reap;

    enum mechanism mechanism;
    struct bytes client_properties;
    uint64_t connected_at;
    struct meter *meter;

    uint32_t frame_max;
    uint16_t channel_max, heartbeat;
    bool takes_cancel, takes_login_failure, takes_blocked;

    struct timer timer; /* The heartbeat while it runs; otherwise the time allowed to open or close. */
    struct pulse pulse;

    unsigned paused; /* Of enum pause_reason. */
    bool input_ended;
    struct task room, block, unblock;
    struct list starved; /* Consumers that wait for the link to drain. */
    struct unsent_body unsent_body;
    struct delivery_window window;
    struct request *farewell; /* In CONNECTION_ANSWERING_CLOSE. */

    struct channel **channels; /* By number. */
    uint32_t channel_slots, channel_count;
    uint32_t waiting_channels;
    size_t set_aside;   /* Bytes of frames that those hold. */
    size_t uncommitted; /* Bytes that its transactions hold. */
    size_t consuming;   /* Bytes that its consumers count as. */
    size_t incoming;    /* Bytes allocated for messages that are not yet whole. */
};

static inline struct buffer *connection_output(struct connection *connection)
{
    connection->pulse.spoke = true;
    return link_output(connection->link);
}

static inline struct link_name connection_name(const struct connection *connection)
{
    return link_name(connection->link);
}

static inline struct channel *connection_channel(const struct connection *connection, uint16_t number)
{
    return number < connection->channel_slots ? connection->channels[number] : NULL;
}

/* Handles one frame, which may end its channel or the connection. */
void connection_dispatch(struct connection *connection, struct frame frame);
/* Sends connection.close, and ends all its channels at once. */
void connection_fail(struct connection *connection, const struct error *err, enum method cause);
/* Closes the link with no more said. */
void connection_drop(struct connection *connection, const char *reason);
/* Stops reading until the queue has room for more messages. */
void connection_await_room(struct connection *connection, struct queue *queue);
/* Stops reading until the alarms have cleared, and tells the client. */
void connection_block(struct connection *connection);
/* A channel has stopped waiting, or has gone. */
void connection_check_channels(struct connection *connection);
void connection_start_heartbeat(struct connection *connection);

/* In handshake.c. The first returns how many bytes it took. */
size_t handshake_receive_header(struct connection *connection, struct bytes input);
void handshake_receive(struct connection *connection, enum method method, struct scanner *in);

/* In body.c. The first adds the header and body frames of a delivery, whose method frame is the channel's last. */
void body_send(const struct channel *channel, struct message *message);
/* These two do nothing without an unsent body. The first adds what the link has room for, and the second all of it. */
void body_send_more(struct connection *connection);
void body_send_rest(struct connection *connection);

/* In report.c. */
extern const struct reporter connection_reporter;
