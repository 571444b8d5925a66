/* What a cluster promises, each case on its own. Times are those of the simulated clock. */
#include "broker/cluster_admin.h"
#include "broker/reply_queue.h"
#include "server/data_check.h"
#include "simulation/history.h"
#include "support/traffic.h"

static struct history history;
static struct world *const world = &history.world;
static struct host *const hosts = history.world.hosts;

#define AWAIT(limit, condition) HISTORY_AWAIT(&history, limit, condition)

static void set_up(void)
{
    history_open(&history, 1, 4, 3);
}

static void tear_down(void)
{
    history_close(&history);
}

TestSuite(failover, .init = set_up, .fini = tear_down);

static uint64_t id_of(const struct host *host)
{
    return nodes_own_id(host->node.broker);
}

static bool finish(struct call *call, bool started)
{
    if (started)
        AWAIT(15000, call->done);
    return started && !request_failed(&call->request);
}

static void publish_both(struct host *host, unsigned count, uint32_t size)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        history_publish(&history, host, subject, count, size);
}

static struct declared_queue *declare(struct host *host, struct queue_spec spec)
{
    struct call call;
    struct name name;
    cr_assert(finish(&call, broker_declare_queue(&host->node.guest, spec, &name, call_begin(&call))), "%s",
              call.request.err.text);
    return declared_queue_find(host->node.guest.vhost, spec.name);
}

static struct declared_queue *find(const struct host *host, const char *name)
{
    return declared_queue_find(host->node.guest.vhost, bytes_of(name));
}

static bool is_settled_on(struct host *host, enum subject subject, size_t count)
{
    const struct declared_queue *queue = history_queue(host, subject);
    return queue && placement_of(queue).settled && placement_of(queue).members.count == count;
}

/* The first host leads both subjects, and the groups are asleep. */
static void warm_up(void)
{
    publish_both(&hosts[1], 5, 100);
    history_attach(&history, &hosts[1], SUBJECT_QUEUE, 100);
    history_attach(&history, &hosts[2], SUBJECT_STREAM, 100);
    world_run(world, 5000);
    cr_assert(history_is_answered(&history) && history_queue(&hosts[1], SUBJECT_STREAM)->leader == id_of(&hosts[0]));
}

Test(failover, confirms_resume_within_200_ms_of_the_leaders_death_and_consumers_stay)
{
    warm_up();
    publish_both(&hosts[1], 5, 100);
    history_crash(&history, &hosts[0], SIM_KILL);
    AWAIT(200, history_is_answered(&history));
    AWAIT(200, history.takers[2][SUBJECT_STREAM].viewpoint.next_offset == 10 &&
                   history.takers[1][SUBJECT_QUEUE].held.count == 15);
}

Test(failover, confirms_resume_within_3_s_of_the_leader_going_silent)
{
    warm_up();
    world_isolate(world, 0, true);
    publish_both(&hosts[1], 5, 100);
    AWAIT(3000, history_is_answered(&history));
    history_verify(&history, &hosts[2]);
}

Test(failover, a_minority_confirms_nothing_and_refuses_topology_changes_until_it_is_healed)
{
    warm_up();
    world_isolate(world, 0, true);
    publish_both(&hosts[0], 5, 100);
    struct call call;
    struct exchange_spec spec = {.name = BYTES("x")};
    cr_assert(broker_declare_exchange(&hosts[0].node.guest, spec, BYTES("direct"), call_begin(&call)));
    AWAIT(TOPOLOGY_TIMEOUT + 10, call.done);
    cr_assert_eq(call.request.err.code, REPLY_RESOURCE_ERROR);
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
    declare(&hosts[2], queue_spec_of("new", QUEUE_CLASSIC, BYTES("")));
    cr_assert(find(&hosts[0], "new") && find(&hosts[1], "new"));
}

Test(failover, queues_work_while_the_topology_has_no_majority)
{
    struct call call;
    host_start(&hosts[3]);
    AWAIT(5000, host_is_ready(&hosts[3]));
    history_crash(&history, &hosts[3], SIM_KILL);
    history_crash(&history, &hosts[0], SIM_KILL);
    publish_both(&hosts[1], 5, 100);
    AWAIT(1000, history_is_answered(&history));
    cr_assert(
        !finish(&call, cluster_drain_node(hosts[1].node.broker, bytes_of(hosts[1].name), true, call_begin(&call))));
}

Test(failover, a_node_that_has_lost_its_disk_is_rebuilt_under_traffic_and_can_lead)
{
    publish_both(&hosts[1], 200, 3000);
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    host_wipe(&hosts[2]);
    host_start(&hosts[2]);
    for (unsigned i = 0; i < 200; i++) {
        publish_both(&hosts[1], 2, 3000);
        world_run(world, 10);
    }
    AWAIT(5000, is_settled_on(&hosts[2], SUBJECT_QUEUE, 3) && is_settled_on(&hosts[2], SUBJECT_STREAM, 3));
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        remote_hand_over(hosts[2].node.broker, history_queue(&hosts[2], subject), id_of(&hosts[2]));
        AWAIT(1000, history_queue(&hosts[2], subject)->leader == id_of(&hosts[2]));
    }
    history_verify(&history, &hosts[2]);
    cr_assert_eq(history.witness.stream.count, 600);
}

static void crash_with_damage(struct host *host)
{
    history_crash(&history, host, SIM_KILL);
    for (size_t i = 0; i < sim_disk_count(host->node.disk, "segments/*.seg"); i++)
        sim_disk_truncate(host->node.disk, sim_disk_find(host->node.disk, "segments/*.seg", i).text, 100);
    world->observe = NULL;
}

Test(failover, when_all_members_are_damaged_only_one_gives_up_its_log)
{
    publish_both(&hosts[1], 100, 3000);
    world_run(world, 500);
    for (unsigned i = 0; i < 3; i++)
        crash_with_damage(&hosts[i]);
    for (unsigned i = 0; i < 3; i++)
        host_start(&hosts[i]);
    world_run(world, 5000);
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++)
        cr_assert_eq(placement_of(history_queue(&hosts[0], subject)).generation, 1);
}

static bool is_rebuilt(struct host *host, enum subject subject)
{
    const struct declared_queue *queue = history_queue(host, subject);
    return is_settled_on(host, subject, 3) && placement_of(queue).generation > 0 && queue->local->replica;
}

/* All is read from the host's own copies. */
static void verify_rebuilt(struct host *host)
{
    for (enum subject subject = 0; subject < SUBJECT_COUNT; subject++) {
        AWAIT(5000, is_rebuilt(host, subject));
        remote_hand_over(host->node.broker, history_queue(host, subject), id_of(host));
        AWAIT(1000, history_queue(host, subject)->leader == id_of(host));
    }
    history_verify(&history, host);
    cr_assert(sim_disk_count(host->node.disk, "damaged/*.seg") > 0);
}

Test(failover, a_member_with_a_damaged_log_is_rebuilt)
{
    publish_both(&hosts[1], 100, 3000);
    world_run(world, 500);
    crash_with_damage(&hosts[2]);
    host_start(&hosts[2]);
    verify_rebuilt(&hosts[2]);
}

/* Leaves a snapshot after the last message, so that only a reader meets the first segments. */
static void fill_and_flip_bits(struct host *host)
{
    for (unsigned i = 0; i < 5; i++) {
        publish_both(&hosts[1], 20, 3000);
        world_run(world, 100);
    }
    world_run(world, 5000);
    sim_disk_flip_bit(host->node.disk, sim_disk_find(host->node.disk, "segments/1-*.seg", 2).text, 5000);
    sim_disk_flip_bit(host->node.disk, sim_disk_find(host->node.disk, "segments/2-*.seg", 2).text, 5000);
    world->observe = NULL;
}

Test(failover, a_leader_that_reads_a_damaged_segment_hands_over_unnoticed_and_is_rebuilt)
{
    fill_and_flip_bits(&hosts[0]);
    history_attach(&history, &hosts[0], SUBJECT_QUEUE, 1000);
    history_attach(&history, &hosts[1], SUBJECT_STREAM, 1000);
    AWAIT(1000, witness_has_all(&history.witness, SUBJECT_QUEUE) && witness_has_all(&history.witness, SUBJECT_STREAM));
    verify_rebuilt(&hosts[0]);
}

Test(failover, a_damaged_member_stays_while_the_others_are_no_majority)
{
    fill_and_flip_bits(&hosts[0]);
    history_crash(&history, &hosts[2], SIM_KILL);
    world_run(world, 1000);
    struct sink sink;
    struct error err;
    sink_init(&sink, 1000);
    struct bytes from_first = TABLE(ENTRY("x-stream-offset", field_string("first")));
    cr_assert(queue_attach(history_queue(&hosts[0], SUBJECT_STREAM)->handle, &sink.consumer, from_first, &err));
    queue_resume(&sink.consumer);
    world_run(world, 5000);
    cr_assert(sink.dropped && strstr(sink.cause.text, "is damaged at offset"));
    cr_assert_eq(placement_of(history_queue(&hosts[0], SUBJECT_STREAM)).generation, 0);
    ring_free(&sink.received);
    host_start(&hosts[2]);
    AWAIT(5000, is_rebuilt(&hosts[0], SUBJECT_STREAM));
}

/* Returns whether there was damage. */
static bool salvage(struct sim_disk *disk)
{
    struct data_check check = {.salvages = true};
    struct error err;
    cr_assert(data_check_run(&check, &disk->disk, &err), "%s", err.text);
    buffer_free(&check.report);
    return check.found_damage;
}

static void cut_salvage(void *disk, bool is_sync)
{
    if (!is_sync)
        return;
    struct sim_disk *left = sim_disk_crash(disk, SIM_POWER_CUT);
    salvage(left);
    cr_assert(sim_disk_count(left, "segments/3-*.seg") > 0, "the classic queue has been set aside");
    sim_disk_destroy(left);
}

Test(failover, a_salvage_leaves_damaged_members_to_be_rebuilt)
{
    fill_and_flip_bits(&hosts[2]);
    uint64_t id = id_of(&hosts[2]);
    history_crash(&history, &hosts[2], SIM_KILL);
    cr_assert(salvage(hosts[2].node.disk));
    host_start(&hosts[2]);
    cr_assert_eq(id_of(&hosts[2]), id);
    verify_rebuilt(&hosts[2]);
}

Test(failover, a_node_whose_journal_is_salvaged_rejoins_as_a_new_one_with_its_classic_queues)
{
    struct sender sender;
    struct queue *classic = declare(&hosts[2], queue_spec_of("classic", QUEUE_CLASSIC, BYTES("")))->handle;
    sender_open(&sender, &hosts[2].node);
    for (uint64_t number = 0; number < 3; number++) {
        sender_publish(&sender, classic, (struct numbered){.number = number, .size = number ? 100 : 30000});
        AWAIT(100, sender.confirmed > number);
    }
    sender_close(&sender);
    fill_and_flip_bits(&hosts[2]);
    uint64_t id = id_of(&hosts[2]);
    const char *journal = node_checkpoints(&hosts[2].node) % 2 ? "journal.1" : "journal.0";
    history_crash(&history, &hosts[2], SIM_KILL);
    struct sim_disk *disk = hosts[2].node.disk;
    sim_disk_flip_bit(disk, journal, 3 * SIM_BLOCK + 45);
    disk->before_change = cut_salvage;
    disk->context = disk;
    cr_assert(salvage(disk));
    disk->before_change = NULL;
    /* Until it has rejoined, no topology tells a second salvage whose the log is. */
    sim_disk_flip_bit(disk, "journal.1", 0);
    cr_assert(salvage(disk));
    host_start(&hosts[2]);
    cr_assert_neq(id_of(&hosts[2]), id);
    AWAIT(5000, host_is_ready(&hosts[2]));
    verify_rebuilt(&hosts[2]);
    cr_assert_str_eq(traffic_peek(&hosts[2].node, "classic"), "0-2*");
}

Test(failover, all_nodes_restart_in_turn_and_the_first_serves_alone)
{
    publish_both(&hosts[1], 20, 100);
    AWAIT(1000, history_is_answered(&history));
    for (unsigned i = 0; i < 3; i++)
        history_crash(&history, &hosts[i], SIM_POWER_CUT);
    for (unsigned i = 3; i > 0; i--) {
        host_start(&hosts[i - 1]);
        AWAIT(3000, host_is_ready(&hosts[i - 1]));
    }
    history_verify(&history, &hosts[0]);
}

Test(failover, a_classic_queue_serves_other_nodes_and_refuses_them_while_its_own_is_down)
{
    struct sender sender;
    struct sink sink;
    struct error err;
    declare(&hosts[0], queue_spec_of("classic", QUEUE_CLASSIC, BYTES("")));
    struct queue *handle = find(&hosts[1], "classic")->handle;
    sender_open(&sender, &hosts[1].node);
    sink_init(&sink, 10);
    cr_assert(queue_attach(handle, &sink.consumer, BYTES(""), &err));
    queue_resume(&sink.consumer);
    sender_publish(&sender, handle, (struct numbered){.number = 7, .size = 100});
    AWAIT(100, sender.confirmed == 1 && sink.received.count == 1);

    history_crash(&history, &hosts[0], SIM_KILL);
    sender_publish(&sender, handle, (struct numbered){.number = 8, .size = 100});
    AWAIT(100, sender.refused == 1 && sink.dropped);
    cr_assert(!queue_attach(handle, &sink.consumer, BYTES(""), &err) && err.code == REPLY_NOT_FOUND);

    sink_close(&sink);
    sink_init(&sink, 10);
    host_start(&hosts[0]);
    AWAIT(3000, host_is_ready(&hosts[0]));
    cr_assert(queue_attach(handle, &sink.consumer, BYTES(""), &err));
    queue_resume(&sink.consumer);
    AWAIT(100, sink.received.count == 1);
    cr_assert_str_eq(sink_text(&sink), "7*");
    sink_close(&sink);
    sender_close(&sender);
}

Test(failover, an_exclusive_queue_goes_when_its_node_is_declared_down_and_a_transient_one_when_it_restarts)
{
    declare(&hosts[2], (struct queue_spec){.name = BYTES("exclusive"), .exclusive = true});
    declare(&hosts[2], (struct queue_spec){.name = BYTES("transient")});
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    AWAIT(5000, !find(&hosts[1], "exclusive"));
    cr_assert(find(&hosts[1], "transient"));
    host_start(&hosts[2]);
    AWAIT(3000, !find(&hosts[1], "transient"));
}

static void count_delivery(struct consumer *consumer, const struct delivery *delivery)
{
    (void)delivery;
    *(struct received *)ring_push(&CONTAINER_OF(consumer, struct sink, consumer)->received) = (struct received){0};
}

Test(failover, a_direct_reply_crosses_nodes)
{
    struct sink sink;
    struct error err;
    struct route route = ROUTE_EMPTY;
    sink_init(&sink, 0);
    sink.consumer.no_ack = true;
    cr_assert(reply_queue_attach(&hosts[1].node.guest, &sink.consumer, &err));
    queue_resume(&sink.consumer);
    struct message_parts parts = {.routing_key = sink.consumer.queue->identity->spec.name, .body = BYTES("")};
    struct message *reply = message_compose(&parts, &(struct properties){0});
    size_t served;
    sink.consumer.ops = &(struct consumer_ops){
        .has_room = sink.consumer.ops->has_room, .deliver = count_delivery, .dropped = sink.consumer.ops->dropped};
    cr_assert(route_find(&route, &hosts[2].node.guest, &reply, &err) &&
              route_publish(&route, reply, (struct receipt){0}, &served));
    AWAIT(100, sink.received.count == 1);
    message_release(reply);
    route_free(&route);
    sink_close(&sink);
}

Test(failover, a_drained_node_leads_nothing_and_rebalancing_gives_it_a_share_again)
{
    struct call call;
    struct broker *broker = hosts[1].node.broker;
    const struct cluster_node *first = node_by_id(broker, id_of(&hosts[0]));
    declare(&hosts[0], queue_spec_of("third", QUEUE_QUORUM, BYTES("")));
    warm_up();
    cr_assert(finish(&call, cluster_drain_node(broker, first->name, true, call_begin(&call))));
    AWAIT(1000, first->leader_counts[true] == 0 && replica_leader(&broker->topology.replica) != first->id);
    cr_assert(finish(&call, cluster_drain_node(broker, first->name, false, call_begin(&call))));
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
    declare(&hosts[2], queue_spec_of("classic", QUEUE_CLASSIC, BYTES("")));
    cr_assert(!cluster_forget_node(broker, bytes_of(hosts[2].name), call_begin(&call)));
    cr_assert(!cluster_is_critical_for(broker, history_queue(&hosts[0], SUBJECT_QUEUE)));
    history_crash(&history, &hosts[2], SIM_KILL);
    world_run(world, 10);
    cr_assert(cluster_is_critical_for(broker, history_queue(&hosts[0], SUBJECT_QUEUE)));
    cr_assert(finish(&call, cluster_forget_node(broker, bytes_of(hosts[2].name), call_begin(&call))));
    AWAIT(1000, is_settled_on(&hosts[0], SUBJECT_QUEUE, 2) && replica_members(&broker->topology.replica)->count == 2);
    cr_assert(!find(&hosts[0], "classic"));
    host_start(&hosts[2]);
    world_run(world, 3000);
    cr_assert(!mesh_is_up(&broker->cluster.mesh, id_of(&hosts[2])));
}

/* Publishes enough for a checkpoint, which drops them from the topology's log. */
static void drop_old_commands(struct host *host)
{
    for (uint64_t before = node_checkpoints(&host->node); node_checkpoints(&host->node) < before + 2;
         world_run(world, 5))
        history_publish(&history, host, SUBJECT_STREAM, 1, 100);
}

static void change_vhost(enum command_kind kind, const char *name, struct bytes description)
{
    struct call call;
    struct command command = {.kind = kind, .vhost = bytes_of(name), .arguments = description};
    topology_submit(&hosts[0].node.broker->topology, &command, call_begin(&call));
    cr_assert(finish(&call, true), "%s", call.request.err.text);
}

Test(failover, a_snapshot_of_the_topology_leaves_nothing_of_deleted_vhosts)
{
    change_vhost(COMMAND_PUT_VHOST, "gone", TABLE(ENTRY("protected_from_deletion", FIELD(FIELD_BOOLEAN, "\1"))));
    change_vhost(COMMAND_PUT_VHOST, "reborn", TABLE(ENTRY("max-queues", field_int(0))));
    world_isolate(world, 2, true);
    world_run(world, 3000);
    change_vhost(COMMAND_PUT_VHOST, "gone", TABLE(ENTRY("protected_from_deletion", FIELD(FIELD_BOOLEAN, "\0"))));
    change_vhost(COMMAND_DELETE_VHOST, "gone", NO_TABLE);
    change_vhost(COMMAND_DELETE_VHOST, "reborn", NO_TABLE);
    change_vhost(COMMAND_PUT_VHOST, "reborn", NO_TABLE);
    drop_old_commands(&hosts[0]);
    world_heal(world);
    AWAIT(3000, !vhost_find(hosts[2].node.broker, BYTES("gone")));
    cr_assert_eq(vhost_find(hosts[2].node.broker, BYTES("reborn"))->description.size, 0);
}

Test(failover, a_node_that_has_missed_much_takes_a_snapshot_of_the_topology_and_keeps_its_queues)
{
    struct call call;
    declare(&hosts[0], queue_spec_of("reborn", QUEUE_CLASSIC, BYTES("")));
    declare(&hosts[0], queue_spec_of("gone", QUEUE_QUORUM, BYTES("")));
    const struct declared_queue *kept = history_queue(&hosts[2], SUBJECT_QUEUE);
    uint64_t old_id = find(&hosts[2], "reborn")->identity.id;
    world_isolate(world, 2, true);
    world_run(world, 3000);
    for (unsigned i = 0; i < 2; i++)
        cr_assert(finish(&call, broker_delete_queue(&hosts[0].node.guest, i ? BYTES("gone") : BYTES("reborn"),
                                                    (struct delete_conditions){0}, call_begin(&call))));
    declare(&hosts[0], queue_spec_of("reborn", QUEUE_QUORUM, BYTES("")));
    drop_old_commands(&hosts[0]);
    world_heal(world);
    AWAIT(3000, !find(&hosts[2], "gone"));
    cr_assert(find(&hosts[2], "reborn")->identity.id != old_id && history_queue(&hosts[2], SUBJECT_QUEUE) == kept);
    history_verify(&history, &hosts[2]);
}

/* A queue on the first host whose messages expire after 100 ms into a classic queue on the third. */
static void declare_expiring(void)
{
    declare(&hosts[2], queue_spec_of("target", QUEUE_CLASSIC, NO_TABLE));
    declare(&hosts[0], queue_spec_of("source", QUEUE_CLASSIC,
                                     TABLE(ENTRY("x-message-ttl", field_int(100)),
                                           ENTRY("x-dead-letter-exchange", field_string("")),
                                           ENTRY("x-dead-letter-routing-key", field_string("target")))));
}

static void fill(struct host *host, const char *queue, uint64_t count)
{
    struct sender sender;
    sender_open(&sender, &host->node);
    for (uint64_t number = 0; number < count; number++)
        sender_publish(&sender, find(host, queue)->handle, (struct numbered){number, .size = NUMBERED_SIZE_MIN});
    AWAIT(1000, sender.confirmed == count);
    sender_close(&sender);
}

static struct queue_counts counts_of(const struct host *host, const char *queue)
{
    return queue_count(find(host, queue)->local);
}

Test(failover, what_expires_while_its_node_is_down_reaches_a_classic_queue_on_another)
{
    declare_expiring();
    fill(&hosts[0], "source", 10);
    history_crash(&history, &hosts[0], SIM_POWER_CUT);
    world_run(world, 1000);
    host_start(&hosts[0]);
    AWAIT(3000, counts_of(&hosts[2], "target").ready == 10);
}

Test(failover, dead_letters_on_their_way_to_a_classic_queue_outlast_a_crash_of_its_node)
{
    declare_expiring();
    fill(&hosts[0], "source", 10);
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    world_run(world, 5000);
    host_start(&hosts[2]);
    AWAIT(3000, host_is_ready(&hosts[2]));
    AWAIT(3000, counts_of(&hosts[2], "target").ready == 10 && counts_of(&hosts[0], "source").dead_letters == 0);
}

Test(failover, a_dead_letter_target_that_never_answers_does_not_hold_up_the_source)
{
    declare_expiring();
    history_crash(&history, &hosts[2], SIM_KILL);
    fill(&hosts[0], "source", 9000);
    AWAIT(3000, counts_of(&hosts[0], "source").dead_letters == 9000);
}

Test(failover, an_exclusive_queue_goes_with_its_owner_although_a_deletion_of_it_has_timed_out)
{
    struct client owner;
    struct call call;
    struct name name;
    node_login(&hosts[0].node, &owner, "guest", "guest");
    struct queue_spec spec = {.name = BYTES("exclusive"), .exclusive = true};
    cr_assert(finish(&call, broker_declare_queue(&owner, spec, &name, call_begin(&call))));
    for (unsigned i = 1; i < 3; i++)
        history_crash(&history, &hosts[i], SIM_KILL);
    world_run(world, 5000);
    cr_assert(broker_delete_queue(&owner, spec.name, (struct delete_conditions){0}, call_begin(&call)));
    client_close(&owner);
    cr_assert(!finish(&call, true));
    host_start(&hosts[1]);
    AWAIT(5000, !hash_find(&hosts[0].node.guest.vhost->queues, spec.name));
}

Test(failover, a_clean_stop_of_the_leader_does_not_count_against_the_delivery_limit)
{
    struct sink sink;
    struct error err;
    declare(&hosts[0], queue_spec_of("once", QUEUE_QUORUM, TABLE(ENTRY("x-delivery-limit", field_int(0)))));
    fill(&hosts[1], "once", 3);
    sink_init(&sink, 10);
    cr_assert(queue_attach(find(&hosts[1], "once")->handle, &sink.consumer, NO_TABLE, &err));
    queue_resume(&sink.consumer);
    AWAIT(100, sink.received.count == 3);
    broker_stop(hosts[0].node.broker);
    world_run(world, 100);
    history_crash(&history, &hosts[0], SIM_KILL);
    AWAIT(1000, sink.received.count == 6);
    cr_assert_str_eq(sink_text(&sink), "0-2 0-2*");
    sink_close(&sink);
}

Test(failover, a_queue_expires_when_it_is_unused_and_not_when_its_leader_is_cut_off)
{
    struct sink sink;
    struct error err;
    declare(&hosts[0], queue_spec_of("leased", QUEUE_QUORUM, TABLE(ENTRY("x-expires", field_int(200)))));
    sink_init(&sink, 10);
    cr_assert(queue_attach(find(&hosts[1], "leased")->handle, &sink.consumer, NO_TABLE, &err));
    world_run(world, 2000);
    world_isolate(world, 0, true);
    world_run(world, 8000);
    world_heal(world);
    world_run(world, 5000);
    cr_assert(find(&hosts[0], "leased") && !sink.dropped);
    sink_close(&sink);
    AWAIT(1000, !find(&hosts[1], "leased"));
}

Test(failover, refused_messages_wait_for_a_dead_letter_target_only_within_the_cache)
{
    declare(&hosts[2], queue_spec_of("numbered", QUEUE_CLASSIC, NO_TABLE));
    struct bytes arguments =
        TABLE(ENTRY("x-max-length", field_int(0)), ENTRY("x-overflow", field_string("reject-publish-dlx")),
              ENTRY("x-dead-letter-exchange", field_string("")));
    struct queue *full = declare(&hosts[0], queue_spec_of("full", QUEUE_CLASSIC, arguments))->handle;
    history_crash(&history, &hosts[2], SIM_KILL);
    struct sender sender;
    sender_open(&sender, &hosts[0].node);
    for (uint64_t number = 0; number < 100; number++, world_run(world, 200))
        sender_publish(&sender, full, (struct numbered){number, .size = 4 * KIB});
    sender_close(&sender);
    const struct message_cache *cache = &hosts[0].node.broker->cache;
    cr_assert(cache->used > 0 && cache->used <= cache->budget + 5 * KIB);
}

/* It fills a segment, or else is a tombstone. */
static void publish_keyed(struct queue *stream, const char *key, bool deletes)
{
    struct message *plain = deletes ? message_create(&(struct message_parts){.properties = BYTES("\0\0")})
                                    : numbered_create((struct numbered){.size = 2000});
    struct message *message = message_with_headers(plain, TABLE(ENTRY("key", field_string(key))));
    queue_publish(stream, message, (struct receipt){0});
    message_release(message);
    message_release(plain);
    world_run(world, 200);
}

Test(failover, compaction_keeps_a_tombstone_for_a_member_that_was_added_after_it_began)
{
    struct bytes arguments = TABLE(
        ENTRY("x-initial-cluster-size", field_long(1)), ENTRY("x-stream-max-segment-size-bytes", field_long(1000)),
        ENTRY("x-stream-compaction-header", field_string("key")), ENTRY("x-stream-compaction-grace", field_long(0)));
    struct queue *stream = declare(&hosts[0], queue_spec_of("keyed", QUEUE_STREAM, arguments))->local;
    stream->host->compacting = true; /* As if another stream had the turn. */
    publish_keyed(stream, "a", false);
    publish_keyed(stream, "a", true);
    publish_keyed(stream, "b", false);
    world_run(world, 10000);

    world_isolate(world, 2, true);
    struct command command = {
        .kind = COMMAND_MOVE_MEMBER, .id = stream->identity->id, .owner = id_of(&hosts[2]), .flags = FLAG_ADD};
    topology_submit(&hosts[0].node.broker->topology, &command, NULL);
    world_run(world, 500);
    stream->host->compacting = false;
    world_run(world, 10000);
    cr_assert_eq(queue_count(stream).ready, 2);
    world_heal(world);
    AWAIT(100000, queue_count(stream).ready == 1);
}
