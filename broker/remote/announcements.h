/* announcements.h: what each node tells the others about its MQTT clients: their client ids, and the filters of their
 * volatile subscriptions. None of it is logged. It goes with the link, and is announced again when a link comes up.
 *
 *   frame:  u8 kind | the rest, by kind
 *
 * Threading: loop thread only. */
#pragma once

#include "cluster/mesh.h"
#include "core/base/hash.h"
#include "core/base/ring.h"
#include "queues/request.h"

struct broker;

/* The numbers are sent. Names are short strings. */
enum announcement_kind {
    ANNOUNCE_BARRIER = 1, /* varint number. */
    ANNOUNCE_PASSED,      /* varint number of a barrier. */
    ANNOUNCE_REPEAT,      /* Asks for the filters again, because their vhost was not known yet. */
    ANNOUNCE_CLAIM,       /* vhost | client id | u64 rank | u8 whether it is new. */
    ANNOUNCE_BIND,        /* vhost | exchange | key | filter. */
    ANNOUNCE_UNBIND,      /* The same. */
    ANNOUNCE_MESSAGE,     /* vhost | exchange | a record. */
};

struct announcements {
    struct broker *broker;
    struct mesh_service service;
    struct hash_table client_ids; /* See client_ids.h. */
    struct list peers;            /* The progress of the barriers with each. */
    struct ring lost_boots;       /* Of the peers whose links went down most recently. */
    struct list requests;
    uint64_t last_barrier;
    bool has_news; /* Something has been announced since the last barrier. */
    struct task send_barrier;
};

void announcements_init(struct broker *broker);
void announcements_free(struct broker *broker);
/* Sends to one node or, for zero, to all that are up. */
void announce(struct broker *broker, uint64_t node, enum announcement_kind kind, struct bytes rest);
/* Completes when every node that is up has acted on what has been announced, and the changes to the topology that it
 * had submitted by then have been applied. */
void announcements_await(struct broker *broker, struct request *request);
