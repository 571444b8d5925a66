/* What a confirm means while queues are deleted and nodes are cut off, and what a transaction settles. */
#include "broker/ops/admin.h"
#include "broker/remote/deletion.h"
#include "simulation/clients.h"
#include "support/numbered.h"

CLIENTS_SUITE(confirm);

#define TO(queue) ((struct test_publish){.key = (queue)})
#define FANOUT ((struct test_publish){.exchange = "amq.fanout"})

static void cut_off(unsigned host)
{
    world_isolate(world, host, true);
    world_run(world, 4000);
}

static void delete_through(unsigned host, const char *queue)
{
    struct test_client *client = connect_to(host);
    test_client_delete(client, queue, 0);
    cr_assert(await_answers(client));
}

static void declare_bound(const char *queue)
{
    struct test_client *client = connect_to(0);
    test_client_declare(client, queue, DECLARE_DURABLE, QUORUM_ARGUMENTS());
    test_client_bind(client, queue, "amq.fanout");
    cr_assert(await_answers(client));
}

/* ---- Routing again ---- */

Test(confirm, a_publish_that_missed_its_queue_goes_to_the_new_ones_and_to_none_twice)
{
    struct test_client *publisher = publisher_on(2);
    const char *const first[] = {"kept", "deleted", "also-deleted"};
    for (size_t i = 0; i < LENGTH(first); i++)
        declare_bound(first[i]);
    cut_off(2);
    delete_through(0, "deleted");
    delete_through(0, "also-deleted");
    declare_bound("new");
    publish_range(publisher, FANOUT, 10);
    world_run(world, 100);
    world->delay_max = 0;
    world_heal(world);
    cr_assert(await_answers(publisher));
    cr_assert(publisher->counts[EVENT_CONFIRMED] == 10 && publisher->counts[EVENT_RETURNED] == 0);
    cr_assert(counts_of_queue("kept").ready == 10 && counts_of_queue("new").ready == 10);
}

Test(confirm, a_mandatory_publish_whose_only_queue_was_deleted_is_returned_or_refused)
{
    struct test_client *publisher = publisher_on(2);
    declare_on(0, "q", QUORUM_ARGUMENTS());
    cut_off(2);
    delete_through(0, "q");
    publish_range(publisher, TO("q"), 10);
    world_run(world, 100);
    world_heal(world);
    cr_assert(await_answers(publisher));
    cr_assert_eq(publisher->counts[EVENT_RETURNED], publisher->counts[EVENT_CONFIRMED]);
}

Test(confirm, publishes_before_their_own_channel_deletes_the_queue_are_confirmed)
{
    struct bytes types[] = {NO_TABLE, QUORUM_ARGUMENTS(), TABLE(ENTRY("x-queue-type", field_string("stream")))};
    for (size_t i = 0; i < 2 * LENGTH(types); i++) {
        struct test_client *publisher = publisher_on(i % 2);
        declare_on(0, "q", types[i / 2]);
        publish_range(publisher, TO("q"), 50);
        test_client_delete(publisher, "q", 0);
        cr_assert(await_answers(publisher));
        cr_assert(publisher->counts[EVENT_CONFIRMED] == 50 && publisher->counts[EVENT_RETURNED] == 0);
    }
}

Test(confirm, a_subscriber_that_leaves_costs_a_publisher_on_another_node_no_refusal)
{
    struct test_client *publisher = publisher_on(1);
    declare_bound("kept");
    world->delay_max = 10;
    for (unsigned round = 0; round < 20; round++) {
        struct test_client *subscriber = connect_to(2);
        test_client_declare(subscriber, "own", DECLARE_EXCLUSIVE, NO_TABLE);
        test_client_bind(subscriber, "own", "amq.fanout");
        cr_assert(await_answers(subscriber));
        test_client_close(subscriber);
        for (unsigned i = 0; i < 100; i++, world_run(world, 1))
            test_client_publish(publisher, FANOUT);
    }
    cr_assert(await_answers(publisher));
    cr_assert(publisher->counts[EVENT_REFUSED] == 0 && counts_of_queue("kept").ready == 2000);
}

/* ---- Fences ---- */

Test(confirm, nothing_is_confirmed_between_the_check_of_if_empty_and_the_deletion)
{
    world->delay_max = 10;
    unsigned deleted = 0;
    for (unsigned lead = 0; lead < 40; lead++) {
        struct test_client *publisher = publisher_on(lead % 2), *deleter = connect_to(2);
        declare_on(0, "q", NO_TABLE);
        test_client_delete(deleter, "q", DELETE_IF_EMPTY);
        world_run(world, lead);
        test_client_publish(publisher, TO("q"));
        cr_assert(await_answers(publisher));
        bool is_stored = publisher->counts[EVENT_CONFIRMED] && !publisher->counts[EVENT_RETURNED];
        cr_assert_neq(await_answers(deleter), is_stored);
        deleted += !is_stored;
        delete_through(0, "q");
    }
    cr_assert(deleted > 0 && deleted < 40);
}

/* The node that asked for the fence never hears that it stands, and so submits no deletion. */
static void leave_fenced(const char *queue)
{
    world_run(world, 100);
    test_client_delete(connect_to(2), queue, 0);
    hosts[0].paused = true;
    world_run(world, 10);
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    hosts[0].paused = false;
    world_run(world, 100);
    cr_assert(trio_find(&hosts[0], queue)->local->is_fenced);
}

Test(confirm, a_fence_refuses_publishes_at_once_and_is_lifted_if_no_deletion_follows)
{
    struct test_client *publisher = publisher_on(1);
    declare_on(0, "q", QUORUM_ARGUMENTS());
    leave_fenced("q");
    test_client_publish(publisher, TO("q"));
    AWAIT(20, publisher->counts[EVENT_REFUSED] == 1);
    AWAIT(7000, !trio_find(&hosts[0], "q")->local->is_fenced);
    test_client_publish(publisher, TO("q"));
    AWAIT(20, publisher->counts[EVENT_CONFIRMED] == 1);

    struct call call;
    struct command late = {
        .kind = COMMAND_DELETE_QUEUE, .deletion.queue_id = trio_find(&hosts[0], "q")->identity.id, .deletion.fence = 1};
    topology_submit(hosts[1].node.broker, late, call_begin(&call));
    cr_assert(!trio_finish(&call, true) && counts_of_queue("q").ready == 1);
}

Test(confirm, a_fence_outlasts_a_restart_and_a_snapshot_until_the_topology_lifts_it)
{
    declare_on(0, "q", NO_TABLE);
    leave_fenced("q");
    log_take_snapshot(trio_find(&hosts[0], "q")->local->replica->log);
    world_run(world, 1500);
    history_crash(&history, &hosts[0], SIM_POWER_CUT);
    history_crash(&history, &hosts[1], SIM_KILL);
    host_start(&hosts[0]);
    AWAIT(3000, host_is_ready(&hosts[0]));
    struct test_client *publisher = publisher_on(0);
    world_run(world, 20000);
    test_client_publish(publisher, TO("q"));
    AWAIT(20, publisher->counts[EVENT_REFUSED] == 1);
    host_start(&hosts[1]);
    AWAIT(3000, !trio_find(&hosts[0], "q")->local->is_fenced);
}

Test(confirm, a_new_leader_has_the_fence_until_the_topology_lifts_it)
{
    declare_on(0, "q", QUORUM_ARGUMENTS());
    leave_fenced("q");
    host_start(&hosts[2]);
    AWAIT(3000, host_is_ready(&hosts[2]));
    const struct declared_queue *queue = trio_find(&hosts[1], "q");
    remote_hand_over(hosts[1].node.broker, queue, host_id(&hosts[1]));
    for (unsigned i = 0; i < 1000 && !queue->lifted_fence; i++, world_run(world, 1))
        cr_assert(!declared_queue_is_served_here(queue) || queue->local->is_fenced);
    cr_assert(declared_queue_is_served_here(queue) && !queue->local->is_fenced);
}

Test(confirm, a_queue_that_may_be_serving_out_of_reach_is_not_deleted)
{
    struct test_client *deleter = connect_to(0);
    declare_on(2, "q", NO_TABLE);
    cut_off(2);
    test_client_delete(deleter, "q", 0);
    cr_assert(!await_answers(deleter) && deleter->close_code == 404);
}

Test(confirm, a_node_that_the_others_may_take_for_gone_confirms_nothing)
{
    struct test_client *publisher = publisher_on(2);
    declare_on(2, "q", NO_TABLE);
    cut_off(2);
    test_client_publish(publisher, TO("q"));
    AWAIT(20, publisher->counts[EVENT_CONFIRMED] == 1);
    world_run(world, 60000);
    delete_through(0, "q");
    test_client_publish(publisher, TO("q"));
    AWAIT(20, publisher->counts[EVENT_REFUSED] == 1);

    history_crash(&history, &hosts[2], SIM_KILL);
    host_start(&hosts[2]);
    AWAIT(3000, host_is_ready(&hosts[2]));
    publisher = publisher_on(2);
    test_client_publish(publisher, TO("q"));
    AWAIT(20, publisher->counts[EVENT_REFUSED] == 1);
}

static void ignore_wake(struct task *task)
{
}

/* The first release reads every outcome but REMOTE_REFUSED as a confirm. */
Test(confirm, an_older_node_is_told_of_a_miss_as_a_refusal)
{
    declare_on(0, "q", NO_TABLE);
    struct broker *home = hosts[0].node.broker;
    mesh_find(&home->cluster.mesh, host_id(&hosts[1]))->version = FEATURE_VERSION_1;
    world_run(world, 100);
    home->host.is_presumed_gone = true;

    struct task wake = {.run = ignore_wake};
    struct confirm_tracker *publisher = confirm_tracker_create(&hosts[1].node.loop, &wake);
    struct confirm_token token = confirm_tracker_begin(publisher);
    struct message *message = numbered_create((struct numbered){.size = 100});
    queue_publish(trio_find(&hosts[1], "q")->handle, message, token);
    confirm_token_answer(token, 1, true);
    message_release(message);
    world_run(world, 20);
    struct confirm_run run;
    cr_assert(confirm_tracker_take(publisher, &run) && run.outcome == PUBLISH_REFUSED);
    confirm_tracker_abandon(publisher);
}

Test(confirm, a_node_that_was_paused_for_the_node_timeout_confirms_nothing_until_it_has_caught_up)
{
    struct test_client *publisher = publisher_on(2);
    declare_on(2, "q", NO_TABLE);
    hosts[2].paused = true;
    world_run(world, 65000);
    delete_through(0, "q");
    declare_on(0, "q", NO_TABLE);
    test_client_publish(publisher, TO("q"));
    hosts[2].paused = false;
    for (unsigned i = 0; i < 1000; i++, world_run(world, 1))
        test_client_publish(publisher, TO("q"));
    cr_assert(await_answers(publisher));
    cr_assert(publisher->counts[EVENT_REFUSED] > 0 && publisher->counts[EVENT_CONFIRMED] > 0);
    cr_assert_eq(publisher->counts[EVENT_CONFIRMED], counts_of_queue("q").ready);
}

Test(confirm, a_node_that_has_lost_only_the_topologys_leader_confirms_nothing_for_a_queue_deleted_there)
{
    cr_assert(hosts[0].node.broker->topology->replica.serving);
    struct test_client *publisher = publisher_on(2);
    declare_on(2, "q", NO_TABLE);
    declare_on(2, "replicated", QUORUM_ARGUMENTS());
    world_run(world, QUIET_TIME);
    world->cut[0][2] = world->cut[2][0] = true;
    world_run(world, 65000);
    delete_through(0, "q");
    declare_on(0, "q", NO_TABLE);
    test_client_publish(publisher, TO("q"));
    cr_assert(await_answers(publisher));
    cr_assert_eq(publisher->counts[EVENT_CONFIRMED], 0);
    for (unsigned host = 0; host < 3; host++) {
        struct test_client *other = publisher_on(host);
        test_client_publish(other, TO("replicated"));
        AWAIT(100, other->counts[EVENT_CONFIRMED] == 1);
    }
}

Test(confirm, a_vhost_is_not_deleted_while_a_silent_node_may_be_confirming_for_its_queue)
{
    struct call call;
    struct broker *broker = hosts[0].node.broker;
    declare_on(2, "q", NO_TABLE);
    cut_off(2);
    cr_assert(!admin_delete_vhost(broker, BYTES("/"), call_begin(&call)));
    cr_assert_eq(call.request.err.code, ERROR_UNAVAILABLE);
    world_run(world, 60000);
    cr_assert(deletion_check_vhost(broker, vhost_find(broker, BYTES("/")), &call.request.err));
}

Test(confirm, a_node_whose_peers_have_stopped_goes_on_confirming)
{
    declare_on(2, "q", NO_TABLE);
    world_run(world, QUIET_TIME);
    for (unsigned i = 0; i < 3; i++)
        history_crash(&history, &hosts[i], SIM_KILL);
    host_start(&hosts[2]);
    AWAIT(3000, host_is_ready(&hosts[2]));
    world_run(world, 70000);
    struct test_client *publisher = publisher_on(2);
    test_client_publish(publisher, TO("q"));
    AWAIT(20, publisher->counts[EVENT_CONFIRMED] == 1);
}

Test(confirm, a_declaration_that_meets_the_queue_expiring_declares_it_anew)
{
    struct bytes types[] = {TABLE(ENTRY("x-expires", field_int(500))),
                            QUORUM_ARGUMENTS(ENTRY("x-expires", field_int(500)))};
    struct test_client *client = connect_to(1);
    world->delay_max = 10;
    for (unsigned round = 0; round < 100; round++) {
        declare_on(0, "q", types[round % 2]);
        world_run(world, 450 + round);
        test_client_declare(client, "q", DECLARE_DURABLE, types[round % 2]);
        cr_assert(await_answers(client));
        world_run(world, 300);
        cr_assert(trio_find(&hosts[1], "q"), "round %u", round);
        AWAIT(1000, !trio_find(&hosts[1], "q"));
        world_run(world, 100);
    }
}

/* ---- No route ---- */

Test(confirm, a_node_that_is_cut_off_refuses_what_it_cannot_route_until_it_has_caught_up)
{
    for (unsigned host = 0; host < 3; host++) {
        struct test_client *publisher = publisher_on(host);
        cut_off(host);
        test_client_publish(publisher, FANOUT);
        AWAIT(20, publisher->counts[EVENT_REFUSED] == 1);
        cr_assert_eq(publisher->counts[EVENT_RETURNED], 0);
        world_heal(world);
        AWAIT(5000, !topology_is_cut_off(hosts[host].node.broker->topology));
        test_client_publish(publisher, FANOUT);
        AWAIT(20, publisher->counts[EVENT_CONFIRMED] == 1);
    }
}

Test(confirm, a_node_that_was_paused_does_not_trust_what_waited_in_its_links)
{
    struct test_client *publisher = publisher_on(2);
    hosts[2].paused = true;
    world_run(world, 4000);
    declare_bound("q");
    test_client_publish(publisher, FANOUT);
    hosts[2].paused = false;
    cr_assert(await_answers(publisher));
    cr_assert_eq(publisher->counts[EVENT_REFUSED], 1);
}

Test(confirm, an_election_of_the_topology_leader_refuses_nothing)
{
    struct test_client *publisher = publisher_on(2);
    world_run(world, 5000);
    history_crash(&history, &hosts[0], SIM_KILL);
    for (unsigned i = 0; i < 3000; i++, world_run(world, 1))
        test_client_publish(publisher, FANOUT);
    cr_assert(await_answers(publisher) && publisher->counts[EVENT_REFUSED] == 0);
}

/* ---- Transactions ---- */

static struct test_client *begin_move(struct test_publish output)
{
    struct test_client *publisher = publisher_on(0), *mover = connect_to(0);
    declare_on(0, "in", QUORUM_ARGUMENTS());
    test_client_publish(publisher, TO("in"));
    cr_assert(await_answers(publisher));
    test_client_call(mover, TX_SELECT, "");
    test_client_get(mover, "in");
    cr_assert(await_answers(mover));
    test_client_publish(mover, output);
    test_client_ack(mover);
    world_run(world, 10);
    return mover;
}

static void expect_failed_commit(struct test_client *mover, uint16_t code)
{
    test_client_call(mover, TX_COMMIT, "");
    cr_assert(!await_answers(mover) && mover->close_code == code);
    AWAIT(100, counts_of_queue("in").ready == 1);
}

Test(confirm, a_commit_whose_publish_is_refused_applies_no_ack)
{
    declare_on(2, "out", NO_TABLE);
    struct test_client *mover = begin_move(TO("out"));
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    expect_failed_commit(mover, 406);
}

static void permit(const char *write, const char *read)
{
    struct buffer permission = {0};
    struct error err;
    cr_assert(permission_describe(&permission, (struct bytes[]){BYTES(".*"), bytes_of(write), bytes_of(read)}, &err));
    trio_command((struct command){.kind = COMMAND_PUT_PERMISSION,
                                  .vhost = BYTES("/"),
                                  .permission.user = BYTES("guest"),
                                  .permission.description = literal_keep(&permission)});
}

Test(confirm, a_commit_checks_the_permissions_again)
{
    declare_on(1, "out", NO_TABLE);
    for (unsigned loses_read = 0; loses_read < 2; loses_read++) {
        struct test_client *mover = begin_move(TO("out"));
        permit(loses_read ? ".*" : "^$", loses_read ? "^$" : ".*");
        expect_failed_commit(mover, 403);
        cr_assert_eq(counts_of_queue("out").ready, 0);
        permit(".*", ".*");
        delete_through(0, "in");
    }
}

Test(confirm, a_commit_to_a_queue_that_was_declared_anew_reaches_the_new_one)
{
    declare_on(1, "out", NO_TABLE);
    struct test_client *mover = begin_move(TO("out"));
    delete_through(1, "out");
    declare_on(2, "out", QUORUM_ARGUMENTS());
    test_client_call(mover, TX_COMMIT, "");
    cr_assert(await_answers(mover));
    cr_assert(counts_of_queue("out").ready == 1 && counts_of_queue("in").ready + counts_of_queue("in").unacked == 0);
}

Test(confirm, a_commit_that_acks_a_delivery_of_a_former_leader_applies_nothing)
{
    declare_on(0, "out", NO_TABLE);
    struct test_client *mover = begin_move(TO("out"));
    const struct declared_queue *queue = trio_find(&hosts[1], "in");
    remote_hand_over(hosts[1].node.broker, queue, host_id(&hosts[1]));
    AWAIT(1000, declared_queue_is_served_here(queue));
    world_run(world, 100);
    test_client_get(mover, "in");
    cr_assert(await_answers(mover) && mover->counts[EVENT_DELIVERED] == 2);
    test_client_ack(mover);
    expect_failed_commit(mover, 406);
    cr_assert_eq(counts_of_queue("out").ready, 0);
}

Test(confirm, a_failover_while_a_commit_waits_for_its_publishes_applies_no_ack)
{
    struct test_client *publisher = publisher_on(0);
    declare_on(0, "steady", NO_TABLE);
    declare_on(2, "out", NO_TABLE);
    test_client_publish(publisher, TO("steady"));
    cr_assert(await_answers(publisher));
    struct test_client *mover = begin_move(TO("out"));
    test_client_get(mover, "steady");
    cr_assert(await_answers(mover));
    test_client_ack(mover);
    hosts[2].disk_free_at = world->now + 2000;
    test_client_call(mover, TX_COMMIT, "");
    world_run(world, 10);
    remote_hand_over(hosts[1].node.broker, trio_find(&hosts[1], "in"), host_id(&hosts[1]));
    cr_assert(!await_answers(mover) && mover->close_code == 406);
    AWAIT(100, counts_of_queue("in").ready == 1 && counts_of_queue("steady").ready == 1);
}

Test(confirm, a_link_that_has_just_come_back_does_not_vouch_for_stale_bindings)
{
    struct test_client *publisher = publisher_on(2);
    world->delay_max = 80;
    for (unsigned round = 0; round < 20; round++) {
        world_isolate(world, 2, true);
        world_run(world, 2500);
        declare_on(0, "q", NO_TABLE);
        world_run(world, 2500);
        uint64_t confirmed = publisher->counts[EVENT_CONFIRMED];
        world_heal(world);
        for (unsigned i = 0; i < 1000; i++, world_run(world, 1))
            test_client_publish(publisher, TO("q"));
        cr_assert(await_answers(publisher));
        cr_assert_eq(publisher->counts[EVENT_CONFIRMED] - confirmed, counts_of_queue("q").ready);
        delete_through(0, "q");
    }
}
