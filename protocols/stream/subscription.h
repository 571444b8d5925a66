/* subscription.h: what subscription.c, which sends chunks, shares with activation.c, which says when a member of a
 * group may, and start_lookup.c, which says from where. */
#pragma once

#include "protocols/stream/connection.h"
#include "streams/read/chunk_reader.h"

/* Stands between the group, which gives and takes the turn, and the client, which must agree to either. */
struct activation {
    struct stream_subscription *subscription;
    struct consumer membership;
    struct task advance;
    struct timer timeout;
    bool granted;         /* By the group. */
    bool announced;       /* What the client was last told. */
    uint32_t correlation; /* The correlation id of that, until it is answered. */
    bool must_release;
    struct stream_start
        seek_target; /* Where a seek has put the group, which overrules the client. Zeroed if none has. */
    uint64_t notice; /* The one that took the turn. */
};

/* A start that the leader is being asked about. */
struct start_lookup {
    bool pending;
    struct stream_start start;
    bool must_reply;
};

struct stream_subscription {
    struct slot slot;
    struct bytes properties; /* As a field table. */
    struct stream_start start;
    struct start_lookup lookup;
    struct chunk_reader reader;
    struct job job;
    uint64_t credit, consumed;
    struct activation *activation; /* NULL unless it is a member of a group. */
};

static inline struct stream_subscription *subscription_of(struct slot *slot)
{
    return slot ? CONTAINER_OF(slot, struct stream_subscription, slot) : NULL;
}

static inline bool subscription_is_active(const struct stream_subscription *subscription)
{
    const struct activation *activation = subscription->activation;
    return !activation || (activation->granted && activation->announced && !activation->correlation);
}

/* Sends from there on, as far as it may. The connection may have to wait first. `then`, if any, runs once the place is
 * fixed. */
void subscription_seek(struct stream_subscription *subscription, struct stream_start start, bool must_reply);
/* Whether only a leader can tell where that is, and there is none. */
bool subscription_start_lacks_leader(const struct declared_queue *stream, struct stream_start start);

/* Gives the subscription a turn, even if it fails. Notices start with queue_resume() of its membership. */
bool activation_join(struct stream_subscription *subscription, struct error *err);
void activation_destroy(struct activation *activation);
