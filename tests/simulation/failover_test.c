/* What a cluster promises while nodes die, are cut off, restart and leave. */
#include "broker/ops/cluster_admin.h"
#include "simulation/trio.h"

TRIO_SUITE(failover);

/* The first host leads both subjects, and the groups are asleep. */
static void warm_up(void)
{
    trio_publish_both(&hosts[1], 5, 100);
    history_attach(&history, &hosts[1], SUBJECT_QUEUE, 100);
    history_attach(&history, &hosts[2], SUBJECT_STREAM, 100);
    world_run(world, 5000);
    cr_assert(history_is_answered(&history) && history_queue(&hosts[1], SUBJECT_STREAM)->leader == host_id(&hosts[0]));
}

Test(failover, confirms_resume_within_200_ms_of_the_leaders_death_and_consumers_stay)
{
    warm_up();
    trio_publish_both(&hosts[1], 5, 100);
    history_crash(&history, &hosts[0], SIM_KILL);
    AWAIT(200, history_is_answered(&history));
    AWAIT(200, history.takers[2][SUBJECT_STREAM].consumer_view.next_offset == 10 &&
                   history.takers[1][SUBJECT_QUEUE].held.count == 15);
}

Test(failover, confirms_resume_within_3_s_of_the_leader_going_silent)
{
    warm_up();
    world_isolate(world, 0, true);
    trio_publish_both(&hosts[1], 5, 100);
    AWAIT(3000, history_is_answered(&history));
    history_verify(&history, &hosts[2]);
}

Test(failover, a_minority_confirms_nothing_and_refuses_topology_changes_until_it_is_healed)
{
    warm_up();
    world_isolate(world, 0, true);
    trio_publish_both(&hosts[0], 5, 100);
    struct call call;
    struct exchange_spec spec = {.name = BYTES("x")};
    cr_assert(broker_declare_exchange(&hosts[0].node.guest, spec, BYTES("direct"), call_begin(&call)));
    AWAIT(TOPOLOGY_TIMEOUT + 10, call.done);
    cr_assert_eq(call.request.err.code, ERROR_UNAVAILABLE);
    world_run(world, 20000);
    cr_assert(history.writers[0][SUBJECT_QUEUE].answered == 0 && history.writers[0][SUBJECT_STREAM].answered == 0);
    world_heal(world);
    AWAIT(5000, history_is_answered(&history));
    history_verify(&history, &hosts[0]);
}

Test(failover, idle_groups_send_nothing)
{
    warm_up();
    uint64_t before = world->bytes_sent;
    world_run(world, 10000);
    /* Five bytes, five times a second, each way on three links. */
    cr_assert_leq(world->bytes_sent - before, 5 * 51 * 6);
}

Test(failover, a_change_is_on_every_node_when_it_is_answered)
{
    world->delay_max = 50;
    trio_declare(&hosts[2], queue_spec_of("new", QUEUE_CLASSIC, BYTES("")));
    cr_assert(trio_find(&hosts[0], "new") && trio_find(&hosts[1], "new"));
}

Test(failover, queues_work_while_the_topology_has_no_majority)
{
    struct call call;
    host_start(&hosts[3]);
    AWAIT(5000, host_is_ready(&hosts[3]));
    history_crash(&history, &hosts[3], SIM_KILL);
    history_crash(&history, &hosts[0], SIM_KILL);
    trio_publish_both(&hosts[1], 5, 100);
    AWAIT(1000, history_is_answered(&history));
    cr_assert(!trio_finish(&call,
                           cluster_drain_node(hosts[1].node.broker, bytes_of(hosts[1].name), true, call_begin(&call))));
}

Test(failover, all_nodes_restart_in_turn_and_the_first_serves_alone)
{
    trio_publish_both(&hosts[1], 20, 100);
    AWAIT(1000, history_is_answered(&history));
    for (unsigned i = 0; i < 3; i++)
        history_crash(&history, &hosts[i], SIM_POWER_CUT);
    for (unsigned i = 3; i > 0; i--) {
        host_start(&hosts[i - 1]);
        AWAIT(3000, host_is_ready(&hosts[i - 1]));
    }
    history_verify(&history, &hosts[0]);
}

Test(failover, a_drained_node_leads_nothing_and_rebalancing_gives_it_a_share_again)
{
    struct call call;
    struct broker *broker = hosts[1].node.broker;
    const struct cluster_node *first = node_by_id(broker, host_id(&hosts[0]));
    trio_declare(&hosts[0], queue_spec_of("third", QUEUE_QUORUM, BYTES("")));
    warm_up();
    cr_assert(trio_finish(&call, cluster_drain_node(broker, first->name, true, call_begin(&call))));
    AWAIT(1000, first->leader_counts[true] == 0 && replica_leader(&broker->topology->replica) != first->id);
    cr_assert(trio_finish(&call, cluster_drain_node(broker, first->name, false, call_begin(&call))));
    world_run(world, 100);
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        cluster_rebalance_queue(broker, queue);
    world_run(world, 500);
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        cr_assert_eq(node->leader_counts[true], 1);
    history_verify(&history, &hosts[1]);
}

Test(failover, a_forgotten_node_leaves_its_groups_and_is_kept_out)
{
    struct call call;
    struct broker *broker = hosts[0].node.broker;
    trio_declare(&hosts[2], queue_spec_of("classic", QUEUE_CLASSIC, BYTES("")));
    cr_assert(!cluster_forget_node(broker, bytes_of(hosts[2].name), call_begin(&call)));
    cr_assert(!cluster_is_critical_for(broker, history_queue(&hosts[0], SUBJECT_QUEUE)));
    history_crash(&history, &hosts[2], SIM_KILL);
    world_run(world, 10);
    cr_assert(cluster_is_critical_for(broker, history_queue(&hosts[0], SUBJECT_QUEUE)));
    cr_assert(trio_finish(&call, cluster_forget_node(broker, bytes_of(hosts[2].name), call_begin(&call))));
    AWAIT(1000,
          trio_is_settled_on(&hosts[0], SUBJECT_QUEUE, 2) && replica_members(&broker->topology->replica)->count == 2);
    cr_assert(!trio_find(&hosts[0], "classic"));
    host_start(&hosts[2]);
    world_run(world, 3000);
    cr_assert(!mesh_is_up(&broker->cluster.mesh, host_id(&hosts[2])));
}
