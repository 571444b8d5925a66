/* redrive.h: moves dead letters back to the queues where they last died. It works on any node. A dead letter is
 * acknowledged only once its target has confirmed it, so a crash may repeat some and loses none.
 * Ownership: the caller's, who ends it before the client closes. */
#pragma once

#include "broker/auth/client.h"

struct redrive;

struct redrive_selection {
    uint64_t count;           /* The most to move. */
    enum death_reason reason; /* DEATH_NONE for any. */
    struct bytes origin;      /* The queue where they died, or empty for any. It must outlive the redrive. */
    bool parked;              /* The queue's parked messages, in place of its ready ones. */
};

/* Returns NULL with `request->err` filled, or completes the request with the number moved. */
struct redrive *redrive_start(struct client *client, struct bytes queue, struct redrive_selection selection,
                              struct request *request);
/* May be called at any time, and with NULL. Messages that were not moved are requeued in their places. */
void redrive_end(struct redrive *redrive);
