#include "broker/nodes/reconciliation.h"

#include "broker/model/declared_queue.h"
#include "broker/model/nodes.h"
#include "broker/model/placement.h"
#include "broker/model/state.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"

/* Each new member is sent a copy, so only so many queues grow at a time. */
enum { GROWING_MAX = 64 };

/* Returns whether any queue is growing. */
static bool grow_queues(struct broker *broker)
{
    struct placement_plan plan = {0};
    size_t growing = 0;
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        growing += queue->placement && !queue->placement->settled && queue->leader;
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id) {
        const struct cluster_node *node =
            growing < GROWING_MAX && queue->leader ? placement_find_growth(broker, queue, &plan) : NULL;
        if (!node)
            continue;
        growing++;
        logger_limited(LOGGER_INFO, "%s has too few members, and gets one on node %s", queue->identity.label,
                       node_name(broker, node->id));
        topology_submit(broker, (struct command){COMMAND_MOVE_MEMBER, FLAG_ADD, .move = {queue->identity.id, node->id}},
                        NULL);
    }
    return growing > 0;
}

void reconciliation_check(struct reconciliation *reconciliation, struct broker *broker)
{
    const struct reconciliation_options *options = &broker->options.reconciliation;
    if (!options->is_enabled || !broker->topology->replica.serving || topology_is_behind(broker->topology))
        return;
    uint64_t now = broker->loop->now, nodes = nodes_count(broker);
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        nodes += node_is_available(broker, node) ? node->id : 0;
    uint64_t soon = now + (uint64_t)MIN(options->trigger_interval, options->interval);
    if (nodes != reconciliation->nodes)
        reconciliation->due = soon;
    reconciliation->nodes = nodes;
    if (now >= reconciliation->due)
        reconciliation->due = grow_queues(broker) ? soon : now + (uint64_t)options->interval;
}
