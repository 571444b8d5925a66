/* amqp10.h: messages as streams store them, in the AMQP 1.0 encoding that native stream clients read.
 * The sections cannot hold all of an AMQP 0-9-1 message. The rest, its remainder, is stored too, so nothing is lost. */
#pragma once

#include "core/message/message.h"

/* Appends to `out` the sections that RabbitMQ gives a native reader, and to `remainder` the rest, if there is any. */
void amqp10_encode_split(struct buffer *out, struct buffer *remainder, const struct message *message);
/* The inline form, which nodes of feature version 1 read: the remainder is an annotation, and some defaults are left
 * out. Not every native client can parse it; see amqp10_convert_inline(). */
void amqp10_encode(struct buffer *out, const struct message *message);
/* Returns the message as an AMQP 0-9-1 reader gets it, with the entries of the table `headers` added to its own.
 * `encoded` is not trusted: returns NULL if it is not an AMQP 1.0 message. `default_key` is the routing key for a
 * message that carries none. */
struct message *amqp10_decode(struct bytes encoded, struct bytes default_key, struct bytes headers);

/* Consecutive messages often differ only in their bodies, so the rest need be converted only once. A zeroed memo is
 * ready. Each serves only one of the two functions below. */
struct amqp10_memo {
    struct buffer envelope;  /* What came before the body in the last message. */
    struct buffer remainder; /* The remainder of the last message. */
    struct buffer converted; /* What they became: a struct message, or sections, without the body. */
    size_t headers_at, headers_size;
};

/* As amqp10_decode(), with any remainder that was stored separately. With one memo, `default_key` is always the same,
 * and `headers` of one size have the same keys. */
struct message *amqp10_decode_next(struct amqp10_memo *memo, struct bytes encoded, struct bytes remainder,
                                   struct bytes default_key, struct bytes headers);
/* Whether `encoded` begins like the inline form. This cheap test rules out nearly all that native clients write. */
bool amqp10_may_be_inline(struct bytes encoded);
/* Appends a message in the inline form as a native reader must get it. Any other bytes are appended unchanged. */
void amqp10_convert_inline(struct amqp10_memo *memo, struct buffer *out, struct bytes encoded);
void amqp10_memo_free(struct amqp10_memo *memo);
