/* topology.h: the replicated log of commands that holds nodes, vhosts, users, exchanges, queues and bindings. A command
 * goes to the leader, again if the leader changes, and takes effect once it has committed. Its request completes when
 * every node that is up has applied it too. Commands of one turn of the loop are applied together or not at all.
 * Failure: without a majority a request fails after TOPOLOGY_TIMEOUT. Its command may still take effect. */
#pragma once

#include "broker/topology/command.h"
#include "cluster/replica.h"
#include "queues/request.h"

enum { TOPOLOGY_TIMEOUT = 5000 /* Milliseconds. */ };

/* The next object of each kind to be written, in this order. Each is NULL when none is left. */
struct state_cursor {
    struct broker *broker;
    struct vhost *described; /* The vhost that the next four are in. */
    struct hash_link *exchange, *queue;
    struct binding *binding;
    struct hash_link *source, *vhost, *user;
};

/* The state machine; see broker/apply/. */
struct topology_ops {
    bool (*apply)(struct broker *broker, const struct command *command, struct error *err);
    /* These two write the commands that would build the state, which must not change between their calls. The second
     * stops once `out` has that size, and returns whether it has ended. */
    struct state_cursor (*begin_state)(struct broker *broker, struct buffer *out);
    bool (*continue_state)(struct state_cursor *cursor, struct buffer *out, size_t size);
    /* Brings a running broker to the state that those commands would build, and keeps what both have. */
    bool (*merge_state)(struct broker *broker, struct bytes commands);
    /* Commands have taken effect, or a node has come up or gone down. */
    void (*changed)(struct broker *broker);
    /* The command with that sequence number has been submitted for the actor of its request. */
    void (*attribute)(struct broker *broker, uint64_t sequence, struct principal *actor);
};

struct topology {
    const struct topology_ops *ops;
    struct replica replica;
    struct mesh_service service;
    struct broker *broker;

    uint64_t submitted;  /* The sequence number of this boot's last command. */
    struct ring pending; /* The commands that are not yet applied. */
    size_t forwarded;    /* How many of those the leader has been given. */
    uint64_t leader, term;
    struct buffer draft; /* The leader's next entry. */
    struct task forward;
    struct timer timeout;

    struct list requests;    /* In order of the command that each waits for. */
    struct list propagating; /* Requests that wait for the other nodes, in order of index. */
    struct timer propagation_timeout;
    uint64_t told_index;

    /* This node has applied all that had committed at `contact_time`. It gets to `next_contact` by applying more. */
    uint64_t contact_time;
    struct leader_contact next_contact;

    size_t size, size_max; /* Of the state, as commands. Removed objects count until it is measured again. */
    bool may_be_smaller;

    struct state_cursor saved; /* How far a snapshot in slices has got. */
    size_t section;            /* Where its commands begin. */
};

bool topology_open(struct topology *topology, struct broker *broker, const struct topology_ops *ops, struct error *err);
void topology_close(struct topology *topology);
/* Answers for what has been applied, and tells the other nodes, unless a policy update is running. */
void topology_announce_applied(struct topology *topology);
/* Whether the state may grow. If not, it fails the request. */
bool topology_admit(struct topology *topology, struct request *request);
/* Copies the command. `request` may be NULL. Always true, so that an operation can end with it. */
bool topology_submit(struct broker *broker, struct command command, struct request *request);
/* Completes when the commands submitted so far have been applied, or it is clear that they will not be soon. */
void topology_catch_up(struct topology *topology, struct request *request);

/* Call it a few times a second. */
void topology_update_contact(struct topology *topology);
/* Whether this node may lack changes that were made longer ago than the failure timeout. */
bool topology_is_cut_off(struct topology *topology);

static inline bool topology_is_behind(const struct topology *topology)
{
    return topology->pending.count > 0;
}
