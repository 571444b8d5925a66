/* amqp10_protocol.h: the AMQP 1.0 front end. It shares its ports and its set of connections with AMQP 0-9-1.
 * Ownership: a connection frees itself. The server outlives its connections. Threading: loop thread only. */
#pragma once

#include "broker/session/connection.h"

struct amqp10_server {
    struct connection_set *set;
    const char *default_vhost;
    uint32_t frame_max;    /* Zero for the highest that is supported. */
    uint16_t idle_timeout; /* Seconds, or zero for none. */
    uint32_t session_max, link_max;
    bool permits_address_v1;
};

/* Takes over the link, which has yet to offer its protocol header. */
void amqp10_accept(const struct amqp10_server *server, struct link *link);
