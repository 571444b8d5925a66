/* subscription.h: what three files share: subscription.c sends chunks, activation.c says when a member of a group is
 * active, and start_lookup.c finds where to start. */
#pragma once

#include "protocols/stream/connection.h"
#include "streams/read/chunk_reader.h"

/* Connects the group, which activates and deactivates a member, to the client, which must acknowledge either. */
struct activation {
    struct stream_subscription *subscription;
    struct consumer membership;
    struct task advance;
    struct timer timeout;
    bool granted;         /* The group has made this member active. */
    bool announced;       /* What the client was last told. */
    uint32_t correlation; /* The correlation id of that, until it is answered. */
    bool must_release;
    struct stream_start seek_target; /* Set by a seek, which overrules the client's answer. */
    uint64_t notice;                 /* The id of the last notice. */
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

/* Starts sending from `start`. The connection may have to wait for the leader first. With `must_reply`, the Subscribe
 * is answered once the position is known. */
void subscription_seek(struct stream_subscription *subscription, struct stream_start start, bool must_reply);
/* Whether only a leader can resolve `start`, and there is none. */
bool subscription_start_lacks_leader(const struct declared_queue *stream, struct stream_start start);

/* Gives the subscription an activation, even on failure. Notices start with queue_resume() of its membership. */
bool activation_join(struct stream_subscription *subscription, struct error *err);
void activation_destroy(struct activation *activation);
