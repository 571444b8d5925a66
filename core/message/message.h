/* message.h: one published message, in one allocation that every queue shares.
 * Ownership: counted references. A message does not change once it is shared; an edit makes a new one.
 * Threading: loop thread only. */
#pragma once

#include "core/base/scanner.h"
#include "core/message/properties.h"

/* What queues ask most often, so that they need not decode the properties. */
enum message_flag {
    MESSAGE_PERSISTENT = 1 << 0,
    MESSAGE_HAS_PRIORITY = 1 << 1,
    MESSAGE_HAS_EXPIRATION = 1 << 2,
    MESSAGE_HAS_HEADERS = 1 << 3,
    /* The rest are not derived from the properties. */
    MESSAGE_DEAD_LETTERED = 1 << 4, /* Its x-death header is ours, not a client's. */
    MESSAGE_IGNORES_CC = 1 << 5,    /* Its CC header has no part in routing. */
    MESSAGE_AT_MOST_ONCE = 1 << 6,  /* A dead letter that is lost if it is refused. */
    MESSAGE_REDRIVEN = 1 << 7,      /* A redriven dead letter, which goes to the head of its group. */
    MESSAGE_MOVED = 1 << 8,         /* An operator is moving it, so it is no duplicate. A record does not keep this. */
    MESSAGE_HISTORY_FLAGS = MESSAGE_DEAD_LETTERED | MESSAGE_IGNORES_CC | MESSAGE_REDRIVEN,
};

struct message {
    uint32_t references;
    uint32_t body_size, properties_size, bcc_size, envelope_size;
    uint8_t exchange_size, routing_key_size;
    uint8_t priority; /* Zero without MESSAGE_HAS_PRIORITY, except in streams/publish_batch.h. */
    uint32_t flags;
    uint8_t data[];
};

/* Borrowed pieces of a message. */
struct message_parts {
    struct bytes exchange, routing_key; /* At most 255 bytes each. */
    struct bytes properties;            /* In wire form, and valid. */
    struct bytes bcc;                   /* A field array of routing keys that consumers must not see. */
    struct bytes body;                  /* With NULL data, the creator writes it later at message_body_space(). */
    struct bytes envelope; /* See envelope.h. With NULL data, the creator writes it just before the body. */
};

struct message *message_create(const struct message_parts *parts);
/* Like message_create(), for a caller that has already decoded the properties in `parts`. */
struct message *message_create_decoded(const struct message_parts *parts, const struct properties *properties);
/* Like message_create(), with `properties` in place of those in `parts`. */
struct message *message_compose(const struct message_parts *parts, const struct properties *properties);
struct message_parts message_parts(const struct message *message);
void message_decode_properties(const struct message *message, struct properties *properties);
/* Returns a copy in which the entries of the table `headers` are added, or replace those with the same keys. */
struct message *message_with_headers(const struct message *message, struct bytes headers);
/* Returns a message from `parts` and the properties of `message`, less one header. Only derived flags are set. */
struct message *message_without_header(const struct message *message, const struct message_parts *parts,
                                       struct bytes key);

/* Returns a copy whose properties have at most `size_max` bytes, which is 4,096 or more. It keeps the headers that fit,
 * first those whose keys begin with `preferred`, and counts the others in the header x-headers-omitted. */
struct message *message_trim_headers(const struct message *message, size_t size_max, struct bytes preferred);

/* The routing keys in the CC header, as a field array. Empty if that header has no part in routing. */
struct bytes message_cc(const struct message *message);
/* Appends the routing key and those of message_cc() as the items of a field array. */
void message_add_routing_keys(struct buffer *out, const struct message *message);

static inline struct message *message_hold(struct message *message)
{
    message->references++;
    return message;
}

/* Accepts NULL. */
static inline void message_release(struct message *message)
{
    if (message && --message->references == 0)
        free(message);
}

static inline size_t message_data_size(const struct message *message)
{
    return (size_t)message->exchange_size + message->routing_key_size + message->properties_size + message->bcc_size +
           message->envelope_size + message->body_size;
}

static inline struct bytes message_exchange(const struct message *message)
{
    return (struct bytes){message->data, message->exchange_size};
}

static inline struct bytes message_routing_key(const struct message *message)
{
    return (struct bytes){message->data + message->exchange_size, message->routing_key_size};
}

static inline struct bytes message_properties(const struct message *message)
{
    return (struct bytes){message_routing_key(message).data + message->routing_key_size, message->properties_size};
}

/* A PROPERTY_FLAG() for each property that the message has. */
static inline unsigned message_property_flags(const struct message *message)
{
    return load_u16(message_properties(message).data);
}

static inline struct bytes message_bcc(const struct message *message)
{
    return (struct bytes){message_properties(message).data + message->properties_size, message->bcc_size};
}

static inline struct bytes message_envelope(const struct message *message)
{
    return (struct bytes){message_bcc(message).data + message->bcc_size, message->envelope_size};
}

static inline struct bytes message_body(const struct message *message)
{
    return (struct bytes){message_envelope(message).data + message->envelope_size, message->body_size};
}

static inline uint8_t *message_body_space(struct message *message)
{
    return message->data + message_data_size(message) - message->body_size;
}

/* The headers table; empty if there is none. */
struct bytes message_headers(const struct message *message);
/* The value of a header as text, so that 7 and "7" are the same; for an array or a table, its bytes. NULL data if the
 * header is missing or void. The result borrows from the message or from `scratch`, which it empties first. */
struct bytes message_header_text(const struct message *message, struct bytes key, struct buffer *scratch);
