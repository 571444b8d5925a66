/* dead_letterer.h: sends a queue's dead letters to its dead-letter exchange.
 * A dead letter is settled only when every target has answered, so a crash may repeat it but never loses it. It is
 * routed again if a target was deleted before taking it, or if it matched none while the node was cut off. If no target
 * takes it, the at-least-once strategy retries it. Otherwise it is parked if it has passed the delivery limit or its
 * exchange is missing, and else dropped, counted and logged.
 * Ownership: the queue opens it for the first dead letter, so all functions but dead_letterer_add() accept NULL. It
 * takes over the items that it is given. */
#pragma once

#include "queues/engine/parking.h"

struct dead_letterer *dead_letterer_open(struct queue *queue, struct backlog *backlog, struct parking *parking);
void dead_letterer_close(struct dead_letterer *dead_letterer);
/* `item.death_reason` must be set. The backlog's `wake` runs when dead letters have been settled. */
void dead_letterer_add(struct dead_letterer *dead_letterer, struct queue_item item);
/* The totals of the dead letters that are not yet settled. */
struct totals dead_letterer_totals(const struct dead_letterer *dead_letterer);
/* Whether dead letters are moving, but so far behind that the queue should delay further ones. */
bool dead_letterer_is_busy(const struct dead_letterer *dead_letterer);
/* Whether there are dead letters that no target has taken. */
bool dead_letterer_is_stuck(const struct dead_letterer *dead_letterer);
