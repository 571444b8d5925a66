/* group_membership.h: a native consumer's place in a group. It reads through a chunk reader on its own node, and is
 * attached to the stream's leader in the mode CONSUMER_MEMBERSHIP, with the argument GROUP_KEY. Its deliveries are
 * notices, with empty messages. It settles a notice to stop once its client has stopped. */
#pragma once

#include "streams/groups/consumer_group.h"

/* The offset of a notice. After a seek it is MEMBERSHIP_NOTICE_AT plus the offset at which to begin. */
enum { MEMBERSHIP_NOTICE_STOP, MEMBERSHIP_NOTICE_START, MEMBERSHIP_NOTICE_AT };
