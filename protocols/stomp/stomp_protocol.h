/* stomp_protocol.h: the front end of STOMP 1.0, 1.1 and 1.2.
 * Ownership: a connection frees itself. The server outlives its connections. Threading: loop thread only. */
#pragma once

#include "broker/session/login.h"

/* The strings are borrowed. */
struct stomp_options {
    struct login_options login; /* Its anonymous user is the one for a CONNECT without a login. */
    const char *vhost, *topic_exchange;
    char host_name[UINT8_MAX + 1]; /* Of this machine. */
    bool logs_in_by_certificate, uses_http_login, connects_implicitly, hides_server, requeues_nacks;
    uint32_t frame_size_max;
    uint64_t max_message_size, consumer_timeout;
};

struct stomp_server {
    struct connection_set set;
    struct stomp_options options;
    struct buffer headers, table; /* Scratch space for one frame. */
};

void stomp_server_init(struct stomp_server *server, struct broker *broker, const struct stomp_options *options);
/* Its connections must have ended. */
void stomp_server_close(struct stomp_server *server);
/* Takes over the link. */
void stomp_server_accept(struct stomp_server *server, struct link *link);
