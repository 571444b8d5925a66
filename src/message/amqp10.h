/* amqp10.h: messages as streams store them, in the AMQP 1.0 encoding that native stream clients read. */
#pragma once

#include "message/message.h"

/* Appends the message's sections. What they cannot hold travels in one extra annotation, so nothing is lost. */
void amqp10_encode(struct buffer *out, const struct message *message);
/* The message as an AMQP 0-9-1 reader gets it, with the entries of the table `headers` added to its own.
 * `encoded` is not trusted: returns NULL if it is no AMQP 1.0 message. `default_key` is the routing key for a message
 * that carries none. */
struct message *amqp10_decode(struct bytes encoded, struct bytes default_key, struct bytes headers);

/* Neighbours in a stream often differ only in their bodies, and then all else need be converted only once.
 * A zeroed memo is ready. */
struct amqp10_memo {
    struct buffer envelope;  /* What came before the body in the last message. */
    struct buffer converted; /* That as a struct message, without the body. */
    size_t headers_at, headers_size;
};

/* As amqp10_decode(). With one memo, `default_key` is always the same, and `headers` of one size have the same keys. */
struct message *amqp10_decode_next(struct amqp10_memo *memo, struct bytes encoded, struct bytes default_key,
                                   struct bytes headers);
void amqp10_memo_free(struct amqp10_memo *memo);
