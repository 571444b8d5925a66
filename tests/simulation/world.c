#include "simulation/world.h"

#include <stdio.h>

#include "broker/nodes/tiering_controller.h"
#include "core/base/logger.h"
#include "store/internal.h"
#include "support/campaign.h"

#define START_TIME UINT64_C(1700000000000)

enum { SEGMENT_SIZE = 32 * 1024, TURNS_AT_ONE_TIME_MAX = 1000000 };

static void set_clock(struct host *host)
{
    host->node.loop.now = host->world->now;
    host->node.loop.wall = START_TIME + host->world->now + (uint64_t)host->clock_error;
}

void world_init(struct world *world, uint64_t seed, unsigned host_count, unsigned founders)
{
    *world =
        (struct world){.random = {seed}, .now = 1, .host_count = host_count, .peers = RING_OF(char *), .delay_max = 1};
    for (unsigned i = 0; i < host_count; i++) {
        struct host *host = &world->hosts[i];
        *host = (struct host){.world = world, .number = i, .dialer = {network_dial}};
        snprintf(host->name, sizeof host->name, "host%u:1", i);
        list_init(&host->ends);
        host->bridge_host = (struct bridge_host){network_dial_for_bridge, network_cancel_dial, .amqp = &host->amqp};
        node_init(&host->node, seeded_next(&world->random));
        host->node.options.node_name = host->node.options.cluster_address = host->name;
        host->node.options.dialer = &host->dialer;
        host->node.options.peers = &world->peers;
        if (i < founders)
            RING_PUSH(&world->peers, char *) = host->name;
    }
    if (campaign_setting("SIMULATION_LOG", 0))
        logger_set_level(LOGGER_DEBUG);
}

void world_free(struct world *world)
{
    for (unsigned i = 0; i < world->host_count; i++) {
        if (host_is_up(&world->hosts[i]))
            host_crash(&world->hosts[i], SIM_KILL);
        node_free(&world->hosts[i].node);
    }
    ring_free(&world->peers);
}

void host_start(struct host *host)
{
    struct node *node = &host->node;
    struct error err;
    set_clock(host);
    node_open_object_store(node);
    node->store = store_open(&node->loop, &node->disk->disk, node->limits, &err);
    node->broker =
        node->store ? broker_open(&node->loop, node->store, &node->options, call_begin(&host->ready), &err) : NULL;
    if (!node->broker)
        cr_assert_fail("%s cannot start: %s", host->name, err.text);
    struct login_options login = {"Leveret", "1", .timeout = 600000, .mechanisms = 1U << MECHANISM_PLAIN};
    amqp_server_init(&host->amqp, node->broker,
                     &(struct amqp_options){login, 131072, 2047, 0, 16 * MIB, .consumer_timeout = 1800000});
    stream_server_init(&host->streams, node->broker, &(struct stream_server_options){login, MIB, 60, 16 * MIB});
}

void host_crash(struct host *host, enum sim_crash kind)
{
    network_sever(host, kind == SIM_KILL);
    bridges_close(&host->bridges);
    connection_set_close(&host->amqp.set);
    connection_set_close(&host->streams.set);
    node_crash(&host->node, kind);
    network_sever(host, false);
    host->paused = false;
    host->was_killed = kind == SIM_KILL;
}

void host_wipe(struct host *host)
{
    sim_disk_destroy(host->node.disk);
    host->node.disk = sim_disk_create(seeded_next(&host->world->random));
}

void world_isolate(struct world *world, unsigned host, bool cut)
{
    for (unsigned other = 0; other < world->host_count; other++)
        world->cut[host][other] = world->cut[other][host] = cut && other != host;
}

void world_heal(struct world *world)
{
    memset(world->cut, 0, sizeof world->cut);
    for (unsigned i = 0; i < world->host_count; i++) {
        world->hosts[i].paused = false;
        world->hosts[i].disk_free_at = 0;
    }
}

/* No setting gives a quorum queue small segments, without which a short run would never fill one. */
static void shrink_segments(struct node *node)
{
    HASH_EACH (log, &node->store->logs, struct log, by_id)
        log->segment_size = MIN(log->segment_size, SEGMENT_SIZE);
}

static uint64_t step_disk(struct host *host)
{
    struct world *world = host->world;
    if (host->disk_free_at > world->now)
        return host->disk_free_at;
    if (!sim_disk_step(host->node.disk))
        return UINT64_MAX;
    return host->disk_free_at = world->now + seeded_below(&world->random, world->disk_delay_max + 1);
}

/* Returns when it next has something to do, as far as is known. */
static uint64_t take_turn(struct host *host)
{
    struct world *world = host->world;
    struct node *node = &host->node;
    set_clock(host);
    uint64_t network = network_deliver(host), disk = step_disk(host);
    bool busy = loop_idle_time(&node->loop) == 0;
    loop_run(&node->loop);
    shrink_segments(node);
    if (host->ready.done && !node->guest.principal && !node->broker->host.stopping && !world->without_guests)
        node_login(node, &node->guest, "guest", "guest");
    if (host->ready.done && !host->bridges.broker && !node->broker->host.stopping)
        bridges_open(&host->bridges, node->broker, &host->bridge_host);
    const struct tiering *tiering = node->broker->host.tiering;
    if (host->ready.done && tiering && !tiering->is_active && !node->broker->host.stopping)
        tiering_controller_start(node->broker);
    if (world->observe)
        world->observe(world, host);
    uint64_t idle = busy ? 0 : loop_idle_time(&node->loop);
    return MIN(MIN(network, disk), idle == UINT64_MAX ? idle : world->now + idle);
}

void world_run(struct world *world, uint64_t milliseconds)
{
    uint64_t end = world->now + milliseconds;
    for (unsigned turns = 0;; turns++) {
        uint64_t next = UINT64_MAX;
        for (unsigned i = 0; i < world->host_count; i++) {
            struct host *host = &world->hosts[i];
            uint64_t due = host_is_up(host) && !host->paused ? take_turn(host) : UINT64_MAX;
            next = MIN(next, due);
        }
        if (turns == TURNS_AT_ONE_TIME_MAX)
            cr_assert_fail("the cluster never lets time pass");
        if (next <= world->now)
            continue;
        if (world->now == end)
            return;
        world->now = MIN(next, end);
        turns = 0;
    }
}
