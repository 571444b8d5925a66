/* A node that pauses, stops or hangs costs its clients no queue and no delivery, and holds up no other node. */
#include "simulation/clients.h"

CLIENTS_SUITE(sick_node);

static void pause_for(unsigned host, uint64_t milliseconds)
{
    hosts[host].paused = true;
    world_run(world, milliseconds);
    hosts[host].paused = false;
    world_run(world, 5000);
}

/* ---- Exclusive queues ---- */

static struct test_client *own_exclusive(unsigned host)
{
    struct test_client *owner = connect_to(host);
    test_client_declare(owner, "own", DECLARE_EXCLUSIVE, NO_TABLE);
    await_answers(owner);
    return owner;
}

Test(sick_node, an_exclusive_queue_outlasts_a_pause_and_goes_with_its_owner_after_the_node_timeout)
{
    struct test_client *owner = own_exclusive(2);
    pause_for(2, 55000);
    cr_assert(trio_find(&hosts[0], "own") && test_client_is_open(owner));
    pause_for(2, 62000);
    cr_assert(!trio_find(&hosts[0], "own") && !trio_find(&hosts[2], "own"));
    cr_assert_eq(owner->close_code, 320);
}

Test(sick_node, an_exclusive_queue_goes_at_once_when_its_process_ends_and_a_transient_one_at_the_restart)
{
    own_exclusive(2);
    trio_declare(&hosts[2], (struct queue_spec){.name = BYTES("transient")});
    history_crash(&history, &hosts[2], SIM_KILL);
    AWAIT(100, !trio_find(&hosts[1], "own"));
    cr_assert(trio_find(&hosts[1], "transient"));
    host_start(&hosts[2]);
    AWAIT(3000, !trio_find(&hosts[1], "transient"));
}

Test(sick_node, only_the_same_user_replaces_an_exclusive_queue_and_only_while_its_node_is_down)
{
    struct test_client *owner = own_exclusive(2);
    cr_assert_eq(own_exclusive(1)->close_code, 405);
    world_isolate(world, 2, true);
    world_run(world, 3000);

    struct client other = hosts[1].node.guest;
    struct principal user = *other.principal;
    struct call call;
    struct name name;
    user.user_id++;
    user.is_operator = true;
    other.principal = &user;
    cr_assert(
        !broker_declare_queue(&other, (struct queue_spec){BYTES("own"), .exclusive = true}, &name, call_begin(&call)));
    cr_assert_eq(call.request.err.code, ERROR_CONFLICT);

    /* The user is known from a snapshot too, and the old owner learns of its loss from one. */
    log_take_snapshot(hosts[1].node.broker->topology->replica.log);
    world_run(world, 2000);
    history_crash(&history, &hosts[1], SIM_KILL);
    host_start(&hosts[1]);
    AWAIT(5000, host_is_ready(&hosts[1]));
    struct test_client *successor = own_exclusive(1);
    cr_assert(test_client_is_open(successor));
    for (unsigned i = 0; i < 4; i++)
        log_take_snapshot(hosts[i % 2].node.broker->topology->replica.log);
    world_heal(world);
    AWAIT(5000, owner->close_code == 320);
    world_run(world, 1000);
    cr_assert(test_client_is_open(successor) && trio_find(&hosts[2], "own")->home == host_id(&hosts[1]));
}

/* ---- Auto-delete and expiring queues ---- */

/* The queue is on the first host, and its consumer on the second. */
static struct test_client *consume_remotely(unsigned flags, struct bytes arguments)
{
    struct test_client *declarer = connect_to(0), *consumer = connect_to(1);
    test_client_declare(declarer, "q", DECLARE_DURABLE | flags, arguments);
    cr_assert(await_answers(declarer));
    test_client_consume(consumer, "q", NO_TABLE);
    cr_assert(await_answers(consumer));
    return consumer;
}

static void expect_delivery(struct test_client *consumer)
{
    test_client_publish(publisher_on(2), (struct test_publish){.key = "q", .number = 7});
    AWAIT(100, consumer->counts[EVENT_DELIVERED] == 1);
    cr_assert_eq(consumer->cancels, 0);
}

Test(sick_node, an_auto_delete_queue_and_its_consumer_outlast_a_pause_of_either_node)
{
    struct test_client *consumer = consume_remotely(DECLARE_AUTO_DELETE, NO_TABLE);
    pause_for(0, 10000);
    pause_for(1, 10000);
    expect_delivery(consumer);
    test_client_close(consumer);
    AWAIT(100, !trio_find(&hosts[2], "q"));
}

/* Only one end of the link is reset. The other end, if its id is the higher, goes straight over to the next link. */
Test(sick_node, an_auto_delete_queue_and_its_consumer_outlast_the_replacement_of_their_link)
{
    unsigned home = host_id(&hosts[1]) > host_id(&hosts[0]), other = !home;
    struct test_client *declarer = connect_to(home), *consumer = connect_to(other);
    test_client_declare(declarer, "q", DECLARE_DURABLE | DECLARE_AUTO_DELETE, NO_TABLE);
    cr_assert(await_answers(declarer));
    test_client_consume(consumer, "q", NO_TABLE);
    cr_assert(await_answers(consumer));
    world_run(world, 5000);
    network_sever(&hosts[other], false);
    mesh_drop(&hosts[other].node.broker->cluster.mesh, host_id(&hosts[home]), "its end of the link was reset");
    world_run(world, 5000);
    expect_delivery(consumer);
}

Test(sick_node, a_queue_does_not_expire_while_its_consumer_is_on_a_silent_node)
{
    struct test_client *consumer = consume_remotely(0, TABLE(ENTRY("x-expires", field_int(1000))));
    pause_for(1, 10000);
    expect_delivery(consumer);
    history_crash(&history, &hosts[1], SIM_POWER_CUT);
    world_run(world, 55000);
    cr_assert(trio_find(&hosts[2], "q"));
    AWAIT(10000, !trio_find(&hosts[2], "q"));
}

Test(sick_node, a_new_leader_does_not_expire_a_queue_whose_consumer_is_on_a_silent_node)
{
    declare_on(0, "q", QUORUM_ARGUMENTS(ENTRY("x-expires", field_int(1000))));
    struct test_client *consumer = connect_to(0);
    test_client_consume(consumer, "q", NO_TABLE);
    cr_assert(await_answers(consumer));
    pause_for(0, 10000);
    cr_assert(trio_find(&hosts[2], "q"));
    expect_delivery(consumer);
    test_client_close(consumer);
    AWAIT(2000, !trio_find(&hosts[2], "q"));
}

static bool delete_if_unused(void)
{
    struct test_client *client = connect_to(2);
    test_client_delete(client, "q", DELETE_IF_UNUSED);
    return await_answers(client);
}

Test(sick_node, a_queue_is_in_use_while_its_consumer_is_on_a_silent_node)
{
    struct test_client *consumer = consume_remotely(0, NO_TABLE);
    hosts[1].paused = true;
    world_run(world, 5000);
    cr_assert(!delete_if_unused());
    pause_for(1, 1000);
    expect_delivery(consumer);
    history_crash(&history, &hosts[1], SIM_KILL);
    world_run(world, 100);
    cr_assert(delete_if_unused());
}

Test(sick_node, an_auto_delete_queue_goes_when_its_consumer_left_out_of_sight)
{
    struct test_client *consumer = consume_remotely(DECLARE_AUTO_DELETE, NO_TABLE);
    world_isolate(world, 1, true);
    world_run(world, 3000);
    test_client_close(consumer);
    world_heal(world);
    AWAIT(6000, !trio_find(&hosts[2], "q"));
}

Test(sick_node, an_auto_delete_queue_goes_at_once_when_the_process_of_its_consumer_ends)
{
    consume_remotely(DECLARE_AUTO_DELETE, NO_TABLE);
    history_crash(&history, &hosts[1], SIM_KILL);
    AWAIT(100, !trio_find(&hosts[2], "q"));
}

/* ---- Deliveries ---- */

static void kill_node(unsigned host)
{
    history_crash(&history, &hosts[host], SIM_KILL);
    host_start(&hosts[host]);
}

static void stop_node(unsigned host)
{
    broker_stop(hosts[host].node.broker);
    world_run(world, 100);
    kill_node(host);
}

static void drain_node(unsigned host)
{
    trio_command(
        (struct command){.kind = COMMAND_MARK_NODE, .flags = NODE_DRAINED, .mark.node = host_id(&hosts[host])});
    world_run(world, 1000);
    trio_command((struct command){.kind = COMMAND_MARK_NODE, .mark.node = host_id(&hosts[host])});
}

Test(sick_node, the_end_of_a_consumers_node_is_no_failed_delivery_but_its_own_end_is)
{
    void (*const ends[])(unsigned host) = {kill_node, stop_node, drain_node};
    struct bytes once = TABLE(ENTRY("x-delivery-limit", field_int(0)));
    struct bytes shared =
        TABLE(ENTRY("x-stream-group", field_string("g")), ENTRY("x-stream-group-mode", field_string("shared")),
              ENTRY("x-stream-offset", field_string("first")), ENTRY("x-delivery-limit", field_int(0)));
    struct test_client *publisher = publisher_on(0);
    declare_on(0, "classic", once);
    declare_on(0, "quorum", QUORUM_ARGUMENTS(ENTRY("x-delivery-limit", field_int(0))));
    const char *const queues[] = {"classic", "quorum", "stream"};
    for (size_t i = 0; i < LENGTH(queues); i++)
        test_client_publish(publisher, (struct test_publish){.key = queues[i], .number = i});
    cr_assert(await_answers(publisher));
    for (size_t round = 0; round <= LENGTH(ends); round++) {
        AWAIT(5000, host_is_ready(&hosts[2]));
        struct test_client *consumer = connect_to(2);
        test_client_call(consumer, BASIC_QOS, "421", 0, 10, 0);
        for (size_t i = 0; i < LENGTH(queues); i++)
            test_client_consume(consumer, queues[i], i == 2 ? shared : NO_TABLE);
        AWAIT(5000, consumer->counts[EVENT_DELIVERED] == LENGTH(queues));
        if (round < LENGTH(ends))
            ends[round](2);
        else
            test_client_close(consumer);
    }
    AWAIT(100, counts_of_queue("classic").parked == 1 && counts_of_queue("quorum").parked == 1);
}

Test(sick_node, a_consumer_is_timed_only_while_its_connection_is_read)
{
    struct test_client *client = connect_to(0);
    declare_on(0, "work", TABLE(ENTRY("x-consumer-timeout", field_int(2000))));
    test_client_consume(client, "work", NO_TABLE);
    test_client_publish(client, (struct test_publish){.key = "work"});
    AWAIT(100, client->counts[EVENT_DELIVERED] == 1);
    for (unsigned i = 1; i < 3; i++)
        history_crash(&history, &hosts[i], SIM_KILL);
    test_client_publish(client, (struct test_publish){.key = "queue", .size = 5 * MIB});
    world_run(world, 20000);
    cr_assert(client->is_paused && test_client_is_open(client));
    host_start(&hosts[1]);
    AWAIT(5000, !client->is_paused);
    world_run(world, 900);
    cr_assert(test_client_is_open(client));
    AWAIT(4000, client->close_code == 406);
}

static struct resource_usage probe_disk(void *is_full)
{
    return (struct resource_usage){.disk_free = UINT64_MAX, .disk_full = is_full != NULL};
}

static void set_alarm(bool raised)
{
    for (unsigned i = 0; i < 3; i++) {
        struct alarms *alarms = &hosts[i].node.broker->alarms;
        alarms->options.probe = probe_disk;
        alarms->options.context = raised ? alarms : NULL;
        alarms->options.memory_high.bytes = 1;
        alarms_check(alarms);
    }
}

Test(sick_node, a_visibility_timeout_runs_only_while_the_connection_is_read)
{
    struct bytes shared =
        TABLE(ENTRY("x-stream-group", field_string("g")), ENTRY("x-stream-group-mode", field_string("shared")),
              ENTRY("x-stream-offset", field_string("first")), ENTRY("x-visibility-timeout", field_int(1000)));
    struct test_client *publisher = publisher_on(0), *consumer = connect_to(2);
    declare_on(2, "local", TABLE(ENTRY("x-visibility-timeout", field_int(1000))));
    declare_on(0, "remote", QUORUM_ARGUMENTS(ENTRY("x-visibility-timeout", field_int(1000))));
    const char *const queues[] = {"local", "remote", "stream"};
    test_client_call(consumer, BASIC_QOS, "421", 0, 10, 0);
    for (size_t i = 0; i < LENGTH(queues); i++) {
        test_client_publish(publisher, (struct test_publish){.key = queues[i], .number = i});
        test_client_consume(consumer, queues[i], i == 2 ? shared : NO_TABLE);
    }
    AWAIT(200, consumer->counts[EVENT_DELIVERED] == LENGTH(queues));
    set_alarm(true);
    test_client_publish(consumer, (struct test_publish){.key = "queue"});
    world_run(world, 10000);
    cr_assert(consumer->is_paused && consumer->counts[EVENT_DELIVERED] == LENGTH(queues));
    set_alarm(false);
    world_run(world, 400);
    cr_assert(!consumer->is_paused && consumer->counts[EVENT_DELIVERED] == LENGTH(queues));
    AWAIT(1000, consumer->counts[EVENT_DELIVERED] == 2 * LENGTH(queues));
}

/* ---- Disks ---- */

Test(sick_node, a_leader_whose_disk_hangs_hands_over_within_five_seconds)
{
    struct test_client *publisher = publisher_on(1);
    hosts[0].disk_free_at = UINT64_MAX;
    test_client_publish(publisher, (struct test_publish){.key = "queue"});
    test_client_publish(publisher, (struct test_publish){.key = "stream"});
    AWAIT(5000, publisher->counts[EVENT_CONFIRMED] == 2);
    cr_assert(store_is_hung(hosts[0].node.store));
    declare_on(1, "declared-meanwhile", QUORUM_ARGUMENTS());
    AWAIT(3000, topology_is_cut_off(hosts[0].node.broker->topology));
    world_heal(world);
    AWAIT(3000, !store_is_hung(hosts[0].node.store) && trio_find(&hosts[0], "declared-meanwhile"));
}

/* Its followers then always lack the newest entries. */
Test(sick_node, a_leader_whose_disk_hangs_hands_over_under_steady_publishing)
{
    struct test_client *publisher = publisher_on(0);
    world->delay_max = world->disk_delay_max = 10;
    hosts[0].disk_free_at = UINT64_MAX;
    for (unsigned i = 0; i < 5000 && publisher->counts[EVENT_CONFIRMED] == 0; i++, world_run(world, 1))
        test_client_publish(publisher, (struct test_publish){.key = "queue"});
    cr_assert_gt(publisher->counts[EVENT_CONFIRMED], 0);
    world_heal(world);
    cr_assert(await_answers(publisher) && publisher->counts[EVENT_REFUSED] == 0);
}
