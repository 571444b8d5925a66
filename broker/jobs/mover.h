/* mover.h: moves a queue's messages, in order, to another queue or, in a redrive, back to the queues where they last
 * died. It works on any node. A message is acknowledged only once its target has confirmed it, so a crash may repeat
 * some and loses none.
 * Ownership: the caller's, who ends it before the client closes. */
#pragma once

#include "broker/auth/client.h"
#include "core/message/selector.h"

struct mover;

/* All of it must outlive the mover. */
struct move_selection {
    uint64_t count; /* The most to move. */
    bool parked;    /* The queue's parked messages, in place of its ready ones. */
    struct message_selector selector;
    struct bytes target; /* The queue to move them to, or empty for a redrive. */
    /* The rest is for a redrive. */
    enum death_reason reason; /* DEATH_NONE for any. */
    struct bytes origin;      /* The queue where they died, or empty for any. */
};

/* Why a message has stayed where it was. */
enum skip_reason {
    SKIP_NOT_SELECTED,
    SKIP_NOT_DEAD, /* It has no x-death header, or has been redriven. */
    SKIP_NO_TARGET,
    SKIP_FROM_STREAM, /* It died in a stream, which still has it. */
    SKIP_REFUSED,     /* Its target has refused it, or an earlier one. */
    SKIP_REASON_COUNT,
};

/* Returns NULL with `request->err` filled, or completes the request with the number moved. */
struct mover *mover_start(struct client *client, struct bytes queue, struct move_selection selection,
                          struct request *request);
uint64_t mover_skipped(const struct mover *mover, enum skip_reason reason);
/* May be called at any time, and with NULL. Messages that were not moved are requeued in their places. */
void mover_end(struct mover *mover);
