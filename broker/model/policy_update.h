/* policy_update.h: brings a vhost's exchanges and queues in line with its policies, in slices if they are many. The
 * topology answers no change while an update is running, so whoever has the answer sees the policy in force.
 * Ownership: an update belongs to its vhost. Threading: loop thread only. */
#pragma once

#include "broker/model/declared_queue.h"

/* Call it after each change of policies. Takes over `retired`, if any, which queues borrow from until the end. */
void policy_update_begin(struct vhost *vhost, struct policy *retired);
/* For a vhost that has no queues left. Does nothing if no update is running. */
void policy_update_end(struct vhost *vhost);
