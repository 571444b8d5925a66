/* death.h: what dead-lettering writes on a message: the x-death header, with one entry for each queue and reason, the
 * latest first, and the x-first-death-* and x-last-death-* headers. */
#pragma once

#include "core/message/message.h"

#define DELIVERY_COUNT_KEY BYTES("x-delivery-count")

/* The numbers are stored. */
enum death_reason {
    DEATH_NONE,
    DEATH_REJECTED,
    DEATH_EXPIRED,
    DEATH_MAXLEN,
    DEATH_DELIVERY_LIMIT,
    DEATH_REASON_COUNT,
};

struct death {
    enum death_reason reason;
    struct bytes queue;
    uint64_t time;            /* Milliseconds since 1970. */
    struct bytes exchange;    /* The dead-letter exchange. */
    struct bytes routing_key; /* With NULL data, the message keeps its routing keys. */
};

const char *death_reason_name(enum death_reason reason);
/* DEATH_NONE for an unknown name. */
enum death_reason death_reason_find(struct bytes name);
/* Returns the dead letter as a new message, without an expiration. */
struct message *death_record(const struct message *message, const struct death *death);
/* Whether the message has died in `queue` with no client rejecting it since, and so would circle for ever. */
bool death_is_cycle(const struct message *dead_letter, struct bytes queue);

/* Where a dead letter last died, and how it was routed there. The fields borrow from the message. */
struct death_record {
    struct bytes reason, queue, exchange, routing_key;
};

/* Also reads a header that a client wrote. Returns false if there is none that makes sense, or if the message has been
 * redriven since, and so is live. */
bool death_find_latest(const struct message *dead_letter, struct death_record *death);
/* Returns a new message, addressed as it was before it died. It keeps its x-death history. */
struct message *death_prepare_redrive(const struct message *dead_letter, const struct death_record *death);
