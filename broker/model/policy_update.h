/* policy_update.h: brings a vhost's exchanges and queues in line with its policies, in slices if they are many.
 * The topology answers no change while a sweep is running, so whoever has the answer sees the policy in force.
 * Ownership: a sweep belongs to its vhost. Threading: loop thread only. */
#pragma once

#include "broker/model/declared_queue.h"

/* After each change of the policies. Takes over `retired`, which may be NULL: the queues borrow from it until the end.
 */
void policy_update_begin(struct vhost *vhost, struct policy *retired);
/* For a vhost that has no queues left. Does nothing if no sweep is running. */
void policy_update_end(struct vhost *vhost);
