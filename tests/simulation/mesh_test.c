/* The links between nodes. */
#include "simulation/world.h"

enum { HOSTS = 3, SEEDS = 12 };

static unsigned ups, downs;

static void count_change(struct mesh_service *service, const struct peer *peer, bool up)
{
    ++*(up ? &ups : &downs);
}

static enum mesh_result take_heartbeat(struct mesh_service *service, struct peer *peer, struct scanner *in)
{
    return MESH_HANDLED;
}

Test(mesh, nodes_that_dial_each_other_at_once_never_replace_a_link)
{
    static struct mesh_service watcher = {take_heartbeat, count_change};
    static struct world world;
    for (unsigned seed = 1; seed <= SEEDS; seed++) {
        ups = downs = 0;
        world_init(&world, seed, HOSTS, HOSTS);
        world.delay_max = 5 * seed;
        for (unsigned i = 0; i < HOSTS; i++) {
            host_start(&world.hosts[i]);
            world.hosts[i].node.broker->cluster.mesh.services[MESH_CONTROL] = &watcher;
        }
        world_run(&world, 2000);
        cr_expect(ups == HOSTS * (HOSTS - 1) && downs == 0, "seed %u: %u up, %u down", seed, ups, downs);
        world_free(&world);
    }
}
