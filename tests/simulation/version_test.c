/* The cluster's feature version. A host plays an older node by having its hellos changed on the way; the real release
 * is tried by tests/upgrade. */
#include "simulation/world.h"
#include "store/internal.h"
#include "support/captured_log.h"

static struct world world;
static unsigned old_host;

/* The hello's versions follow its magic, and its name comes after three ids and a size. */
static void make_old(struct buffer *packet)
{
    enum { VERSIONS_AT = 4 + 1 + 8, NAME_AT = VERSIONS_AT + 4 + 3 * 8 + 1 };
    struct bytes bytes = buffer_bytes(packet);
    if (bytes.size > NAME_AT && bytes_start_with(bytes_skip(bytes, 5), BYTES("LEVERET1")) &&
        bytes_start_with(bytes_skip(bytes, NAME_AT), bytes_of(world.hosts[old_host].name)))
        put_u16(put_u16(packet->data + VERSIONS_AT, FEATURE_VERSION_1), FEATURE_VERSION_1);
}

static enum feature_version version_at(unsigned host)
{
    return world.hosts[host].node.broker->cluster.mesh.feature_version;
}

static uint32_t format_at(unsigned host)
{
    const struct journal *journal = &world.hosts[host].node.store->journal;
    return MAX(journal->versions[0], journal->versions[1]);
}

static void start_founders(unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        host_start(&world.hosts[i]);
    world_run(&world, 3000);
}

Test(version, it_rises_in_a_new_cluster_and_outlasts_a_snapshot_and_a_restart)
{
    world_init(&world, 1, 3, 3);
    start_founders(3);
    for (unsigned i = 0; i < 3; i++) {
        cr_assert(version_at(i) == FEATURE_VERSION_2 && format_at(i) == 2);
        log_take_snapshot(world.hosts[i].node.broker->topology->replica.log);
    }
    world_run(&world, 3000);
    for (unsigned i = 0; i < 3; i++)
        host_crash(&world.hosts[i], SIM_POWER_CUT);
    host_start(&world.hosts[1]);
    cr_assert_eq(version_at(1), FEATURE_VERSION_2);
    world_free(&world);
}

Test(version, a_node_that_is_too_old_is_refused_by_name)
{
    world_init(&world, 1, 4, 3);
    start_founders(3);
    old_host = 3;
    world.tamper = make_old;
    captured_log_begin();
    host_start(&world.hosts[old_host]);
    world_run(&world, 3000);
    assert_contains(captured_log_end(), "host3:1 is too old for this cluster, whose feature version is 2");
    cr_assert_eq(nodes_count(world.hosts[0].node.broker), 3);
    world_free(&world);
}

Test(version, a_member_that_is_down_holds_it_back_unless_it_has_announced_the_newer_one)
{
    world_init(&world, 1, 3, 3);
    start_founders(3);
    struct broker *broker = world.hosts[0].node.broker;
    struct cluster_node *absent = node_by_id(broker, host_id(&world.hosts[2]));
    host_crash(&world.hosts[2], SIM_KILL);
    world_run(&world, 100);
    cr_assert(nodes_support(broker, FEATURE_VERSION_2));
    absent->newest_version = 0;
    cr_assert(!nodes_support(broker, FEATURE_VERSION_2));
    world_free(&world);
}

/* The first release puts its node's id into the `id` of its boot, and leaves `owner` zero. */
Test(version, the_boot_of_an_older_node_announces_no_newer_version)
{
    world_init(&world, 1, 3, 3);
    start_founders(3);
    uint64_t id = host_id(&world.hosts[2]);
    struct command boot = {.kind = COMMAND_BOOT,
                           .node.id = id,
                           .node.name = bytes_of(world.hosts[2].name),
                           .node.address = bytes_of(world.hosts[2].name)};
    topology_submit(world.hosts[2].node.broker, boot, NULL);
    world_run(&world, 100);
    host_crash(&world.hosts[2], SIM_KILL);
    /* After a restart, the other node knows of it only what the log says. */
    host_crash(&world.hosts[0], SIM_KILL);
    host_start(&world.hosts[0]);
    world_run(&world, 5000);
    struct broker *broker = world.hosts[0].node.broker;
    cr_assert_eq(node_supported_version(broker, node_by_id(broker, id)), FEATURE_VERSION_1);
    cr_assert(!nodes_support(broker, FEATURE_VERSION_2));
    world_free(&world);
}
