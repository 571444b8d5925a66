/* amqp.h: the AMQP 0-9-1 front end. It does no I/O of its own: bytes come from a link and go to it.
 * Ownership: a connection frees itself. Threading: loop thread only. */
#pragma once

#include "broker/broker.h"
#include "broker/session/login.h"

struct amqp_options {
    struct login_options login;
    uint32_t frame_max;
    uint16_t channel_max, heartbeat;
    uint64_t max_message_size;
    uint64_t consumer_timeout; /* Milliseconds. */
    /* Takes over a link that has sent the header of AMQP 1.0, which is then offered to it. May be NULL. */
    void (*accept_amqp10)(void *amqp10, struct link *link);
    void *amqp10;
};

struct amqp_server {
    struct connection_set set;
    struct amqp_options options;
};

void amqp_server_init(struct amqp_server *server, struct broker *broker, const struct amqp_options *options);
/* Takes over the link. */
void amqp_server_accept(struct amqp_server *server, struct link *link);
