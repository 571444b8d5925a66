/* graveyard.h: the messages of a queue that have died, on their way to its dead-letter targets.
 * One is settled only when every target has answered for it, so a crash may repeat a dead letter but never loses one.
 * What no target takes is dropped, counted and logged; or, with the at-least-once strategy, kept and tried again.
 * Ownership: it lives inside its queue, and takes over the items that it is given. */
#pragma once

#include "queues/backlog.h"

struct graveyard {
    struct queue *queue;
    struct backlog *backlog;
    uint64_t count, size;    /* Of those not yet settled. */
    struct courier *courier; /* Made by the first dead letter, so that other queues do not pay for it. */
};

void graveyard_close(struct graveyard *graveyard);
/* `item.doom` says why. The backlog's `wake` runs when some have been settled. */
void graveyard_add(struct graveyard *graveyard, struct item item);
/* Whether it is moving, but so far behind that whoever can wait should. */
bool graveyard_is_busy(const struct graveyard *graveyard);
/* Whether it holds messages that no target has taken. */
bool graveyard_is_stuck(const struct graveyard *graveyard);
