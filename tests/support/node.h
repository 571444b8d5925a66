/* node.h: a whole broker but for its sockets, on a simulated disk and a simulated clock. Nothing happens unless the
 * test makes it, and time passes only in node_pass_time(). */
#pragma once

#include "broker/apply/apply.h"
#include "broker/auth/access.h"
#include "broker/broker.h"
#include "broker/model/state.h"
#include "broker/ops/operations.h"
#include "broker/remote/remote.h"
#include "broker/routing/route.h"
#include "support/literals.h"
#include "support/sim_disk.h"
#include "support/sim_object_store.h"

/* Longer than the store waits to try a write again, or to tidy a quiet log. */
enum { QUIET_TIME = 2500 };

struct node {
    /* These take effect at the next start. */
    struct store_limits limits;
    struct broker_options options;
    uint64_t segment_size;     /* Of classic and quorum queues, in place of the engine's own. */
    struct sim_bucket *bucket; /* NULL for a node without an object store. `options.tiering` has the sizes. */
    unsigned bucket_user;

    struct sim_disk *disk;
    struct loop loop;
    struct store *store;
    struct broker *broker; /* NULL while it is down. */
    struct client guest;   /* Logged in while it is up. */
    struct ring loopback_users;
};

/* A request that remembers having completed. */
struct call {
    struct request request;
    bool done;
};

struct request *call_begin(struct call *call);
/* As confirm_tracker_take(), for a sender to which a miss is a refusal. Returns the length of the run, or zero. */
uint64_t take_confirm_run(struct confirm_tracker *tracker, uint64_t *last, bool *accepted);

/* With an empty disk and small limits, and not yet started. */
void node_init(struct node *node, uint64_t seed);
void node_free(struct node *node);

/* For those who open the broker themselves. Stopping the node closes the store. */
void node_open_object_store(struct node *node);
/* Logs nobody in. */
bool node_try_open(struct node *node, struct error *err);
bool node_try_start(struct node *node, struct error *err);
void node_start(struct node *node);
/* As SIGTERM does. Consumers that are still attached are dropped. */
void node_stop(struct node *node);
/* Confirms and deliveries that come during this call are from after the crash, and do not count. */
void node_crash(struct node *node, enum sim_crash kind);

/* The ways to go down, each followed by a start. The power also fails after a clean stop, which must not matter. */
enum restart { RESTART_CLEAN, RESTART_POWER_CUT, RESTART_KILL, RESTART_KIND_COUNT };
void node_restart(struct node *node, enum restart kind);

/* One turn of the loop, and one step of the disk. Returns false if nothing more can happen until time passes. */
bool node_step(struct node *node);
void node_settle(struct node *node);
/* Settles at every timer on the way. */
void node_pass_time(struct node *node, uint64_t milliseconds);
/* Runs only until the request has completed. */
void node_await(struct node *node, const struct call *call);
/* Takes what the call of an operation returned, settles, and returns whether it succeeded. */
bool node_finish(struct node *node, struct call *call, bool started);

/* Logs in from loopback, and enters the default vhost. */
void node_login(struct node *node, struct client *client, const char *user, const char *password);
/* Submits a command, which must be accepted. */
bool node_authenticate(struct client *client, struct broker *broker, struct bytes name, struct bytes password,
                       bool from_loopback, struct error *err);
void node_command(struct node *node, struct command command);

/* Adds x-queue-type to the arguments. */
struct queue_spec queue_spec_of(const char *name, enum queue_type type, struct bytes arguments);
struct queue *node_declare(struct node *node, struct queue_spec spec);
void node_delete(struct node *node, const char *name);
/* NULL if there is none. */
struct queue *node_queue(struct node *node, const char *name);
/* How many checkpoints there have been on this disk. */
uint64_t node_checkpoints(const struct node *node);
