/* stream_protocol.h: the front end for RabbitMQ's native stream protocol. It does no I/O of its own: bytes come from a
 * link and go to it.
 * Ownership: a connection frees itself. Threading: loop thread only. */
#pragma once

#include "broker/broker.h"
#include "broker/session/login.h"

struct stream_server_options {
    struct login_options login;
    uint32_t frame_max, heartbeat; /* What Tune offers. Zero for no limit, and for none. */
    uint64_t max_message_size;
};

struct stream_server {
    struct connection_set set;
    struct stream_server_options options;
};

void stream_server_init(struct stream_server *server, struct broker *broker,
                        const struct stream_server_options *options);
/* Takes over the link. */
void stream_server_accept(struct stream_server *server, struct link *link);
