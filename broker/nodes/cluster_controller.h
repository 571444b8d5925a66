/* cluster_controller.h: the periodic work of a node for its cluster: bootstrapping it, admitting new nodes, declaring
 * nodes down, raising the feature version, rebuilding damaged replicas, and transferring leaderships while it is
 * drained or its disk hangs. It also tells when this node is ready for clients.
 *
 * A cluster is bootstrapped by the peer whose name sorts first, once all configured peers have met and none is in
 * one. */
#pragma once

#include "broker/nodes/reconciliation.h"
#include "cluster/cluster.h"
#include "queues/request.h"

struct broker;

struct cluster_controller {
    struct broker *broker;
    struct request_slot ready; /* Completed when clients may come. */
    uint64_t waits_since;      /* In a cluster, zero until its timer first fires. */
    uint64_t last_logged_at;
    bool bootstrapped, announced, was_drained;
    bool was_paused; /* Paused for the node timeout, with no word from the topology's leader since. */
    /* A salvage may have left logs of classic queues, which are this node's again once it has joined. */
    bool has_orphan_logs;
    struct mesh_contact *probed;
    struct request_slot probe;
    uint64_t probe_deadline;
    struct reconciliation members;
    struct task reconcile;
    struct timer timer;
};

/* Starts this run of the node. Returns false if it may not run as it is configured. */
bool cluster_controller_open(struct cluster_controller *controller, struct broker *broker, struct request *ready,
                             struct error *err);
/* Accepts a zeroed controller too. */
void cluster_controller_close(struct cluster_controller *controller);
void cluster_controller_reconcile_soon(struct broker *broker);
/* Takes the next step towards having each damaged member rebuilt, where the others can do that. */
void cluster_controller_repair(struct cluster *cluster);
/* As the calls of admin.h. Succeeds if a node of another cluster, which has our secret, answers at that address. */
bool cluster_controller_probe(struct broker *broker, const char *address, struct request *request);
