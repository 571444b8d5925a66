/* reconciliation.h: gives each queue the members that it should have, after a node has been added or forgotten. Only
 * the topology's leader does that, and only if the configuration says so. It never removes a member. */
#pragma once

#include "core/base/common.h"

struct broker;

struct reconciliation {
    uint64_t due;   /* On the loop's clock. */
    uint64_t nodes; /* A digest of the nodes that were available when that was set. */
};

/* Call it a few times a second. */
void reconciliation_check(struct reconciliation *reconciliation, struct broker *broker);
