/* in_flight.h: the deliveries whose packet ids are in use, as a session keeps them across connections.
 *
 * A message stays in its queue until the client has completed it, so after a crash or a failover the queue delivers it
 * again. It is then recognised by its identity: it gets its old packet id or, once the client has received it with
 * QoS 2, is acked without being sent. Such a message is remembered until that ack is durable. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/scanner.h"
#include "queues/confirm_tracker.h"

struct flight {
    uint64_t tag;      /* The receiver's, or zero if no queue waits for its ack. */
    uint64_t identity; /* Zero if it cannot come again. */
    uint64_t serial;   /* The packet id, before it wraps round. Zero if it is restored. */
    uint16_t id;
    uint8_t qos;
    bool is_released; /* The client has sent its PUBREC. */
    bool is_retained; /* It comes from the retained messages. This is not saved. */
    bool is_awaited;  /* It is from an earlier connection, and its message has not come again yet. */
};

struct in_flight {
    struct ring flights; /* In the order of sending. */
    size_t awaited_count;
    uint64_t last_serial;

    struct ring received; /* The messages of QoS 2 that the client has, and their queue may still have too. */
    struct loop *loop;
    struct confirm_tracker *tracker; /* Of their acks. NULL until there is one. */
    struct task take_outcomes;
};

void in_flight_init(struct in_flight *set, struct loop *loop);
void in_flight_free(struct in_flight *set);

/* Flights last until the next change. These give NULL if there is none. */
struct flight *in_flight_by_id(const struct in_flight *set, uint16_t id);
struct flight *in_flight_by_identity(const struct in_flight *set, uint64_t identity);
/* Returns the packet id, which is the first free one from the flight's serial on. */
uint16_t in_flight_add(struct in_flight *set, struct flight flight);
void in_flight_remove(struct in_flight *set, const struct flight *flight);
void in_flight_adopt(struct in_flight *set, struct flight *flight, uint64_t tag);
void in_flight_release(struct in_flight *set, struct flight *flight);

bool in_flight_was_received(const struct in_flight *set, uint64_t identity);
/* Returns the token for the ack of such a message. The caller gives one answer to it. */
struct confirm_token in_flight_begin_ack(struct in_flight *set, uint64_t identity);
/* Whether any message is remembered only because its queue may deliver it again. */
bool in_flight_has_doubts(const struct in_flight *set);
/* Forgets those. Returns a flight that the client may still hold, and which must therefore be released. Call it until
 * it returns NULL. */
struct flight *in_flight_give_up(struct in_flight *set);

void in_flight_save(const struct in_flight *set, struct buffer *out);
void in_flight_restore(struct in_flight *set, struct scanner *in);

/* The deliveries that count against the client's window. */
static inline size_t in_flight_count(const struct in_flight *set)
{
    return set->flights.count - set->awaited_count;
}
