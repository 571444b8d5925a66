/* topology.h: the replicated log of commands that holds vhosts, users, exchanges, queues and bindings.
 * A command takes effect, and its request completes, once it has committed. */
#pragma once

#include "broker/command.h"
#include "cluster/replica.h"
#include "queues/request.h"

struct topology {
    struct replica replica;
    struct broker *broker;
    uint64_t boot;               /* Tells this run of the node from every other. */
    uint64_t submitted, applied; /* Sequence numbers of this boot's commands. */
    struct buffer draft;
    struct task seal;
    struct list requests; /* In order of the command that each waits for. */
};

bool topology_open(struct topology *topology, struct broker *broker, struct error *err);
void topology_close(struct topology *topology);
/* Copies the command. `request` may be NULL. */
void topology_submit(struct topology *topology, const struct command *command, struct request *request);
/* Completes when the commands submitted so far have been applied. */
void topology_catch_up(struct topology *topology, struct request *request);

static inline bool topology_is_behind(const struct topology *topology)
{
    return topology->applied < topology->submitted;
}
