/* link_cache.h: the messages that were lately delivered over one link, which both ends keep for a moment. A message
 * that goes to many consumers then crosses the link once, and the other node holds one copy for them all. The sender
 * decides what is kept and forgotten. Both ends number the messages in the order of keeping.
 * Ownership: it holds its messages. Threading: loop thread only. */
#pragma once

#include "cluster/mesh.h"
#include "core/base/hash.h"
#include "core/message/message.h"

struct cached_messages {
    struct ring messages; /* Oldest first. */
    uint64_t first_number;
    size_t size;
};

struct link_cache {
    struct mesh *mesh;
    uint64_t node;
    struct cached_messages sent, received;
    struct hash_table sent_by_sample;
    uint64_t expiring_end; /* The numbers before this are forgotten when the timer fires. */
    struct timer expiry;
};

void link_cache_init(struct link_cache *cache, struct mesh *mesh, uint64_t node);
/* Call it when the link has ended. The numbering starts again. */
void link_cache_clear(struct link_cache *cache);

/* Returns the number under which the other node has an equal message, and first sends it if that has none. */
uint64_t link_cache_send(struct link_cache *cache, struct message *message);

/* These handle the frames REMOTE_KEEP and REMOTE_FORGET, and return false if one is malformed. */
bool link_cache_keep(struct link_cache *cache, struct scanner *in);
bool link_cache_forget(struct link_cache *cache, struct scanner *in);
/* The message is borrowed. NULL if there is none with that number. */
struct message *link_cache_find(const struct link_cache *cache, uint64_t number);
