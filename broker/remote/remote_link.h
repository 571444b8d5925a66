/* remote_link.h: what all proxies and proxy servers share that use the link to one node, and its flow control.
 * Messages go onto the link only while it has room, so its buffer stays small however many senders there are.
 * Ownership: `struct remote` keeps one for each node that it has met, itself included. Threading: loop thread only. */
#pragma once

#include "broker/remote/link_cache.h"

/* Tasks that wait for room. Those that got none last time go first, so that no sender can starve the others. */
struct room_waiters {
    struct list unserved, served;
};

struct remote_link {
    struct list in_remote;
    struct mesh *mesh;
    uint64_t node;
    size_t unconfirmed_size;   /* Of the publishes of the proxies that have a session there. */
    struct hash_table windows; /* The proxy servers'; see remote_consumer.c. */
    struct link_cache cache;

    size_t burst_size; /* Bytes sent since the waiters were last woken. */
    struct room_waiters waiters;
    struct task end_burst;
    struct timer poll;
};

void room_waiters_init(struct room_waiters *waiters);
void room_waiters_add(struct room_waiters *waiters, struct task *task, bool was_served);
void room_waiters_wake(struct room_waiters *waiters, struct loop *loop);

struct remote_link *remote_link_create(struct mesh *mesh, uint64_t node);
/* No task may be waiting. */
void remote_link_destroy(struct remote_link *link);
/* Whether a message may be sent now. If not, `task` runs when it is worth asking again. */
bool remote_link_check_room(struct remote_link *link, struct task *task, bool was_served);

/* Call it for each message that is sent, also if the link's cache stands in for it. */
static inline void remote_link_count(struct remote_link *link, size_t size)
{
    link->burst_size += size;
}
