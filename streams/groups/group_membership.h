/* group_membership.h: a native consumer's place in a group. It reads through a chunk reader on its own node, and is
 * attached to the stream's leader as a consumer with `is_membership`, under the argument GROUP_KEY. Its deliveries are
 * notices, with empty messages. It settles a notice to stop once its client has stopped. */
#pragma once

#include "streams/groups/consumer_group.h"

/* A notice's offset is zero to stop and one to begin. After a seek, it is this plus the offset at which to begin. */
enum { MEMBERSHIP_NOTICE_AT = 2 };

static inline bool group_membership_notice_activates(const struct delivery *notice)
{
    return notice->offset != 0;
}
