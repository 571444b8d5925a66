/* amqp10.h: messages in the AMQP 1.0 encoding, which that protocol's clients send and read, and which streams store.
 * The sections cannot hold all of an AMQP 0-9-1 message. A stream also stores the rest, its remainder. */
#pragma once

#include "core/message/amqp10_sections.h"
#include "core/message/message.h"

/* Returns a message with an envelope, or NULL if a section is malformed inside. */
struct message *amqp10_decode_published(const struct amqp10_sections *sections, struct bytes exchange,
                                        struct bytes routing_key);

/* What the header section says of earlier deliveries. */
struct amqp10_attempt {
    bool is_repeated;
    uint32_t failure_count;
};

/* The body is not copied. It belongs at this position in the buffer. */
struct amqp10_body_place {
    size_t position;
    struct bytes body;
};

struct amqp10_body_place amqp10_encode_delivery(struct buffer *out, const struct message *message,
                                                struct amqp10_attempt attempt);
/* Returns a copy that has the entries of the field table `table` as annotations, and as headers. Each field is a binary
 * with one AMQP 1.0 value, which so keeps its type. */
struct message *amqp10_with_annotations(const struct message *message, struct bytes table);

/* ---- In streams ---- */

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
    struct buffer head;      /* What came before the body in the last message. */
    struct buffer remainder; /* The remainder of the last message. */
    struct buffer converted; /* What they became: a struct message, or sections, without the body. */
    size_t headers_at, headers_size, outline_size;
    bool keeps_envelopes; /* For the user to set, if the messages may go on to an AMQP 1.0 consumer. */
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
