/* world.h: whole brokers, each on its own simulated disk, joined by a simulated network, under one simulated clock.
 * A seed decides every delay. Links behave like TCP: what arrives does so in order, and a partition only delays it. */
#pragma once

#include "bridges/bridges.h"
#include "protocols/stream/stream_protocol.h"
#include "support/node.h"

enum { HOSTS_MAX = 5 };

struct world;

struct host {
    struct node node;
    struct world *world;
    unsigned number;
    char name[24];
    struct mesh_dialer dialer;
    struct call ready;
    bool paused;
    bool was_killed;       /* Its machine is still up, and refuses connections. */
    uint64_t disk_free_at; /* Its disk does nothing until then. */
    int64_t clock_error;   /* Milliseconds by which its wall clock is wrong. */
    struct amqp_server amqp;
    struct stream_server streams;
    struct bridge_host bridge_host;
    struct bridges bridges; /* They start when the host is ready. */
    struct ring dials;
    struct list ends; /* Of its links. */
};

struct world {
    struct seeded random;
    uint64_t now;
    struct host hosts[HOSTS_MAX];
    unsigned host_count;
    struct ring peers;              /* What each host is configured with. */
    bool cut[HOSTS_MAX][HOSTS_MAX]; /* Nothing passes from the first to the second. */
    unsigned delay_max, disk_delay_max;
    uint64_t bytes_sent;
    /* Runs after each turn of a host's loop. May be NULL. */
    void (*observe)(struct world *world, struct host *host);
    /* May change the frames that a host sends. May be NULL. */
    void (*tamper)(struct buffer *packet);
    bool without_guests; /* No host logs its `node.guest` in. */
};

/* The first `founders` hosts are each other's peers. None is started. */
void world_init(struct world *world, uint64_t seed, unsigned host_count, unsigned founders);
void world_free(struct world *world);
void world_run(struct world *world, uint64_t milliseconds);
/* Both ways, between the host and all others. */
void world_isolate(struct world *world, unsigned host, bool cut);
void world_heal(struct world *world);

void host_start(struct host *host);
/* Its peers see their links end at once if it was killed. After a power cut they hear nothing. */
void host_crash(struct host *host, enum sim_crash kind);
/* Gives a host that is down an empty disk. */
void host_wipe(struct host *host);
/* Ends its links, as a reset of the connections would. */
void host_reset_links(struct host *host);

static inline bool host_is_up(const struct host *host)
{
    return host->node.broker != NULL;
}

/* Its `node.guest` is then logged in. */
static inline bool host_is_ready(const struct host *host)
{
    return host_is_up(host) && host->node.guest.principal;
}

/* Of its node, which must be up. */
static inline uint64_t host_id(const struct host *host)
{
    return nodes_own_id(host->node.broker);
}

/* In network.c. */
void network_dial(struct mesh_dialer *dialer, struct mesh_contact *contact);
void network_dial_for_bridge(struct bridge_host *bridge_host, struct bridge_dial *dial, const struct uri *uri);
void network_cancel_dial(struct bridge_host *bridge_host, struct bridge_dial *dial);
/* Gives the host what has arrived for it. Returns when more will, or UINT64_MAX. */
uint64_t network_deliver(struct host *host);
/* Nothing more leaves the host. With `reset`, its peers learn that. */
void network_sever(struct host *host, bool reset);
