/* broker.h: one node's vhosts, users and queues: starting, stopping, and what other folders may see of them. Front ends
 * act on a broker through a client; see broker/session/ and broker/ops/.
 * Ownership: `loop` and `store` are borrowed and outlive the broker. Threading: loop thread only. */
#pragma once

#include "broker/model/declared_queue.h"
#include "broker/model/nodes.h"
#include "broker/model/options.h"

/* Blocks while it recovers. `ready` completes when clients may come. Returns NULL and fills `err` on failure. */
struct broker *broker_open(struct loop *loop, struct store *store, const struct broker_options *options,
                           struct request *ready, struct error *err);
/* Closes every client. The caller then runs the loop until they have gone, calls mesh_shutdown(), runs it until the
 * store is idle, and calls broker_close(). */
void broker_stop(struct broker *broker);
void broker_close(struct broker *broker);

/* Queues and clients are keyed by their ids, and the rest by their names. */
enum broker_table { TABLE_VHOSTS, TABLE_USERS, TABLE_PARAMETERS, TABLE_QUEUES, TABLE_CLIENTS };

const struct hash_table *broker_table(const struct broker *broker, enum broker_table table);
/* Of struct cluster_node. */
const struct list *broker_nodes(const struct broker *broker);
const struct broker_options *broker_options(const struct broker *broker);
struct loop *broker_loop(const struct broker *broker);
struct alarms *broker_alarms(struct broker *broker);
struct meters *broker_meters(struct broker *broker);
struct cluster *broker_cluster(struct broker *broker);
struct topology *broker_topology(const struct broker *broker);
/* What all queues of the node share, with their counts of lost messages. */
const struct queue_host *broker_queue_host(const struct broker *broker);
/* Rises with every change of the topology, and of a queue's leader. */
uint64_t broker_generation(const struct broker *broker);
/* The task runs after any parameter has changed. NULL ends that. */
void broker_watch_parameters(struct broker *broker, struct task *task);
