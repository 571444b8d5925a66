/* dead_letterer.h: the messages of a queue that have died, on their way to its dead-letter targets.
 * One is settled only when every target has answered for it, so a crash may repeat a dead letter but never loses one.
 * It is routed again if a target was deleted before it took it, or if it found none while the node was cut off.
 * What no target takes is kept and tried again under the at-least-once strategy. Otherwise it is parked if it has
 * passed the delivery limit or its exchange is missing, and else dropped, counted and logged. Ownership: its queue
 * opens it for the first dead letter, so NULL stands for an empty one in all but dead_letterer_add(). It takes over the
 * items that it is given. */
#pragma once

#include "queues/engine/parking.h"

struct dead_letterer *dead_letterer_open(struct queue *queue, struct backlog *backlog, struct parking *parking);
void dead_letterer_close(struct dead_letterer *dead_letterer);
/* `item.death reason` says why. The backlog's `wake` runs when some have been settled. */
void dead_letterer_add(struct dead_letterer *dead_letterer, struct queue_item item);
/* Those that are not yet settled. */
struct totals dead_letterer_totals(const struct dead_letterer *dead_letterer);
/* Whether it is moving, but so far behind that whoever can wait should. */
bool dead_letterer_is_busy(const struct dead_letterer *dead_letterer);
/* Whether it holds messages that no target has taken. */
bool dead_letterer_is_stuck(const struct dead_letterer *dead_letterer);
