/* bridges.h: runs this node's share of the shovels, federation links, mirrors and migrations. The topology's leader
 * assigns each definition to a node, and moves it when that node fails. A cut-off node stops its workers after some
 * seconds, so two of them may overlap briefly.
 * Ownership: the broker and the host are borrowed. Threading: loop thread only. */
#pragma once

#include "amqp/amqp.h"
#include "bridges/definition.h"
#include "bridges/uri.h"

enum { BRIDGE_TICK = 100 /* Milliseconds. */ };

/* An attempt to connect. It lives inside its owner. */
struct bridge_dial {
    /* `link` is NULL after a failure. It never runs inside a call to the host. */
    void (*done)(struct bridge_dial *dial, struct link *link, const char *cause);
    void *state; /* The host's. NULL while no attempt is under way. */
};

/* The world outside. Tests pass a simulated one. */
struct bridge_host {
    /* The URI is borrowed until the attempt has ended. */
    void (*dial)(struct bridge_host *host, struct bridge_dial *dial, const struct uri *uri);
    /* Only for an attempt that is under way. */
    void (*cancel)(struct bridge_host *host, struct bridge_dial *dial);
    struct amqp_server *amqp;
    /* Only a migration needs these two. The second is as mgmt_import_migrated(). */
    struct http_client *http;
    json_t *(*import)(struct broker *broker, json_t *definitions, struct request *request);
};

struct worker;

struct worker_ops {
    const char *kind; /* As in "shovel". The API lists workers by this. */
    /* Runs every BRIDGE_TICK. Returns false once a worker that is stopping has nothing left to finish. */
    bool (*tick)(struct worker *worker);
    /* Adds its status to a row that has "vhost", "node" and "timestamp". */
    void (*describe)(const struct worker *worker, json_t *row);
    /* Ends its connections at once, and frees it. */
    void (*destroy)(struct worker *worker);
};

enum worker_phase {
    WORKER_RUNNING,
    WORKER_STOPPING, /* It restarts, or moves to another node. */
    WORKER_REMOVED,  /* It stops for good. */
};

/* It is a member of its kind's own struct. */
struct worker {
    const struct worker_ops *ops;
    struct bridges *bridges;
    struct hash_link by_key;
    struct bytes vhost, name; /* These point into the key. */
    struct bytes owner;       /* As in the note. */
    uint64_t revision;
    enum worker_phase phase, planned_phase;
    bool is_successor;   /* Its definition may have been running until a node failed. */
    uint64_t started_at; /* Milliseconds since 1970. */
    uint64_t stop_deadline;
};

struct bridges {
    struct broker *broker;
    struct bridge_host *host;
    struct hash_table workers;
    struct task changed;
    struct timer tick;
    uint64_t planned_generation, cut_off_since;
    uint64_t ticked_at, paused_until;
    bool is_planned, has_planned, has_definitions; /* The second stays false until the first plan is complete. */
    uint16_t last_pipe;
    size_t held_size;   /* Of the messages that all workers hold. */
    size_t copied_size; /* Of the chunks that all copies of streams hold. */
    uint64_t forwarded; /* Messages that destinations have confirmed since the start. */
};

void bridges_open(struct bridges *bridges, struct broker *broker, struct bridge_host *host);
/* Accepts a zeroed struct. */
void bridges_close(struct bridges *bridges);

/* What a kind of bridge asks for. */
struct worker_plan {
    const struct worker_ops *ops;
    struct definition definition;
    struct bytes name; /* Unique for its kind in its vhost, with at most 255 bytes. */
    uint64_t revision;
    bool is_here;
};

/* For `plan`. Returns true if the worker should be made now, and passed to bridges_add(). One of an older revision is
 * stopped first. A worker that no plan names is removed. */
bool bridges_want(struct bridges *bridges, const struct worker_plan *plan);
void bridges_add(struct bridges *bridges, struct worker *worker, const struct worker_plan *plan);

/* NULL if it does not run on this node. */
struct worker *bridges_find(const struct bridges *bridges, struct bytes kind, struct bytes vhost, struct bytes name);
/* Stops the worker. It starts again if it is still wanted. */
void worker_restart(struct worker *worker);
/* The parameter of that component that has the worker's vhost and name. Its `parameter` is NULL if it has gone. */
struct definition worker_definition(const struct worker *worker, struct bytes component);
json_t *worker_row(const struct worker *worker);

static inline struct loop *worker_loop(const struct worker *worker)
{
    return broker_loop(worker->bridges->broker);
}
