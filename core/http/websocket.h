/* websocket.h: a link whose bytes travel as WebSocket messages (RFC 6455) over another link.
 *
 * Browsers let any page open a WebSocket to any address, so a page's Origin decides how far it is trusted. One that is
 * not from this machine, and is not listed, counts as a remote client. One that is from another host than the one it
 * has asked for must also give a password.
 *
 * Ownership: as for any link. A server outlives its links. Threading: loop thread only. */
#pragma once

#include "core/base/loop.h"
#include "core/net/link.h"

struct websocket_options {
    const char *path;
    const char *subprotocols; /* Separated by spaces. */
    bool requires_subprotocol;
    bool takes_text;
    bool sends_text;            /* A message that is not UTF-8 is still sent as binary. */
    const struct ring *origins; /* Of struct named_value. If there are any, a page from elsewhere is refused. */
    uint64_t timeout;           /* Milliseconds, for the HTTP request. */
};

struct websocket_server {
    struct loop *loop;
    struct websocket_options options; /* All of it is borrowed. */
    void (*accept)(void *context, struct link *link);
    void *context;
    struct list handshakes;
};

/* The caller has filled in the other members. */
void websocket_server_init(struct websocket_server *server);
/* Ends the connections that are not yet WebSockets. */
void websocket_server_close(struct websocket_server *server);
/* Takes over the link, whose client is to send its HTTP request. */
void websocket_server_accept(struct websocket_server *server, struct link *link);

/* For websocket_handshake.c. Takes over `inner`. */
struct link *websocket_open(struct loop *loop, struct link *inner, const struct websocket_options *options);
