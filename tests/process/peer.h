/* peer.h: an AMQP client of a program, with one channel, in confirm mode, on which it sends numbered messages.
 * Failure: anything unexpected fails the test, but for what the "try" functions return. */
#pragma once

#include <amqp.h>

#include "policy/settings.h"
#include "process/program.h"

enum { PEER_CHANNEL = 1 };

struct peer {
    amqp_connection_state_t state;
};

/* A confirm, or else a delivery, whose bytes have been checked. */
struct news {
    bool is_confirm, multiple, redelivered;
    uint64_t tag, number, offset;
};

/* As guest, in plain text. */
void peer_open(struct peer *peer, struct program *program);
/* For a socket that the caller has made on `peer->state`. A refusal also drops the peer. */
bool peer_try_login(struct peer *peer, amqp_socket_t *socket, int port, amqp_sasl_method_enum mechanism);
/* Hangs up without a word. */
void peer_drop(struct peer *peer);

/* A durable queue. A stream gets small segments. */
void peer_declare(struct peer *peer, const char *queue, enum queue_type type);
void peer_require_queue(struct peer *peer, const char *queue);
/* A stream is read from its first message. */
void peer_consume(struct peer *peer, const char *queue, enum queue_type type, uint16_t prefetch);
void peer_consume_from(struct peer *peer, const char *stream, uint64_t offset, uint16_t prefetch);
/* A persistent message, whose size and bytes follow from its number. */
void peer_publish(struct peer *peer, const char *queue, uint64_t number);
void peer_ack(struct peer *peer, uint64_t tag);
struct news peer_next(struct peer *peer);
/* Whether something has begun to arrive. */
bool peer_has_news(struct peer *peer);
/* Sends some messages of all sizes through an empty queue, which it declares. The peer can do nothing else later. */
void peer_round_trip(struct peer *peer, const char *queue, enum queue_type type);
/* Waits for connection.close, answers it, and drops the peer. Returns the reply code. */
int peer_await_close(struct peer *peer);
