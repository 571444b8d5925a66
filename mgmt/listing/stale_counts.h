/* stale_counts.h: the counts of a queue that no node could give. Each node adds only the queues that it serves, so such
 * a queue would seem empty. Its row gets `"stale": true` instead, with the counts of this node's replica or with none.
 * So do the totals that include it. A queue that lacks a member, or cannot spare one, gets `"degraded": true`.
 *
 * Each node marks its share of a row, since only it may know that it has ceased to serve. The node that was asked then
 * completes the sum of the shares.
 * Threading: loop thread only. */
#pragma once

#include "mgmt/listing/listing.h"

/* These two are for this node's share. `vhost` is NULL for the totals of all vhosts that the user may see. */
void stale_mark_queue(json_t *row, struct broker *broker, const struct declared_queue *queue);
void stale_mark_totals(json_t *totals, const struct view *view, const struct vhost *vhost);

/* The first also takes the row of an exchange, with the queue of its delayed messages. */
void stale_complete_queue(json_t *row, const struct listing *listing, const struct declared_queue *queue);
void stale_complete_totals(json_t *totals, const struct listing *listing, const struct vhost *vhost);
/* Takes the vhost's row, from which it removes the store's counts if no node has given them. */
void stale_complete_mqtt_store(json_t *row, const struct listing *listing, const struct declared_queue *store);
