/* placement.h: which nodes hold a queue. A classic queue has one, its home.
 * The topology says which members a replicated queue should have; the queue's leader brings its group to that, and then
 * says so. Until it does, a member that is to leave keeps its copy.
 *
 *   founders | members | varint generation | u8 settled       (see cluster/members.h for the first two)
 */
#pragma once

#include "cluster/members.h"
#include "policy/settings.h"

struct broker;
struct cluster_node;
struct declared_queue;
struct policies;
struct vhost;

struct placement {
    struct members founders; /* The first of them leads first. */
    struct members members;  /* Those without a vote are leaving. */
    uint64_t generation;     /* Counts changes, and so numbers new members. */
    bool settled;
};

/* The queues that have been placed but not yet declared, and so are in no node's counts. */
struct placement_plan {
    struct members nodes;
    uint64_t leader_counts[MEMBERS_MAX], member_counts[MEMBERS_MAX]; /* By the place in `nodes`. */
    uint64_t leader;                                                 /* The node that must lead, or zero. */
};

/* A leader locator that only the configuration can ask for. */
enum { LOCATOR_OTHER_NODE = -1 };

void placement_encode(const struct placement *placement, struct buffer *out);
bool placement_decode(struct placement *placement, struct bytes bytes);
/* A placement with that node as its only member. */
struct placement placement_on(uint64_t node);
/* For a queue that is about to be declared through this node. Queues that are declared together share a plan, which
 * starts zeroed. */
struct placement placement_choose(struct broker *broker, const struct policies *policies, const struct queue_spec *spec,
                                  struct placement_plan *plan);
/* The node that should get the next member of a queue that has too few, or NULL. */
const struct cluster_node *placement_find_growth(struct broker *broker, const struct declared_queue *queue,
                                                 struct placement_plan *plan);
/* Whether the placement's nodes are still in the cluster. */
bool placement_check(const struct broker *broker, const struct placement *placement, struct error *err);

struct placement placement_of(const struct declared_queue *queue);
/* Also opens or removes this node's copy. NULL takes the queue off all nodes' counts, before it goes. */
void placement_set(struct broker *broker, struct declared_queue *queue, const struct placement *placement);
/* The node gets a new member, for which there must be room. Any that it had is gone at once. */
void placement_add(struct placement *placement, uint64_t node);
void placement_remove(struct placement *placement, uint64_t node);
/* Leaves only the node's member, under a new id, which is also the only founder. */
void placement_force(struct placement *placement, uint64_t node);
/* Whether that member has yet to take over the log that its node has. */
bool placement_is_forced(const struct placement *placement);
/* Whether the node has a member that is not leaving. */
bool placement_wants(const struct placement *placement, uint64_t node);
/* Notes who serves the queue now; zero for nobody. */
void placement_set_leader(struct broker *broker, struct declared_queue *queue, uint64_t node);
/* Counts the queue for the node that is about to lead it, so that the next choice allows for that. */
void placement_expect_leader(struct broker *broker, struct declared_queue *queue, uint64_t node);
/* Of the voters, the available node that leads the fewest replicated queues. NULL if there is none. */
const struct cluster_node *placement_least_loaded(struct broker *broker, const struct members *members);
