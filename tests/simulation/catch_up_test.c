/* How a node takes in the changes of the topology that it has missed. */
#include "broker/routing/delayed_store.h"
#include "simulation/trio.h"
#include "support/captured_log.h"
#include "support/traffic.h"

TRIO_SUITE(catch_up);

/* Publishes enough for a checkpoint, which drops them from the topology's log. */
static void drop_old_commands(struct host *host)
{
    for (uint64_t before = node_checkpoints(&host->node); node_checkpoints(&host->node) < before + 2;
         world_run(world, 5))
        history_publish(&history, host, SUBJECT_STREAM, 1, 100);
}

static void change_vhost(enum command_kind kind, const char *name, struct bytes description)
{
    trio_command((struct command){.kind = kind, .vhost = bytes_of(name), .description = description});
}

Test(catch_up, a_snapshot_of_the_topology_leaves_nothing_of_deleted_vhosts)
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

Test(catch_up, a_node_that_has_missed_much_takes_a_snapshot_of_the_topology_and_keeps_its_queues)
{
    struct call call;
    trio_declare(&hosts[0], queue_spec_of("reborn", QUEUE_CLASSIC, BYTES("")));
    trio_declare(&hosts[0], queue_spec_of("gone", QUEUE_QUORUM, BYTES("")));
    const struct declared_queue *kept = history_queue(&hosts[2], SUBJECT_QUEUE);
    uint64_t old_id = trio_find(&hosts[2], "reborn")->identity.id;
    world_isolate(world, 2, true);
    world_run(world, 3000);
    for (unsigned i = 0; i < 2; i++)
        cr_assert(trio_finish(&call, broker_delete_queue(&hosts[0].node.guest, i ? BYTES("gone") : BYTES("reborn"),
                                                         (struct delete_conditions){0}, call_begin(&call))));
    trio_declare(&hosts[0], queue_spec_of("reborn", QUEUE_QUORUM, BYTES("")));
    drop_old_commands(&hosts[0]);
    world_heal(world);
    AWAIT(3000, !trio_find(&hosts[2], "gone"));
    cr_assert(trio_find(&hosts[2], "reborn")->identity.id != old_id && history_queue(&hosts[2], SUBJECT_QUEUE) == kept);
    history_verify(&history, &hosts[2]);
}

static void change_binding(const char *source, const char *key, bool bind)
{
    struct call call;
    struct binding_names names = {bytes_of(source), DESTINATION_QUEUE, BYTES("bound"), bytes_of(key), NO_TABLE};
    cr_assert(trio_finish(&call, (bind ? broker_bind : broker_unbind)(&hosts[0].node.guest, names, call_begin(&call))));
}

static void declare_auto_delete(const char *name)
{
    struct call call;
    struct exchange_spec spec = {.name = bytes_of(name),
                                 .durable = true,
                                 .auto_delete = true,
                                 .arguments = TABLE(ENTRY("x-delayed-type", field_string("direct")))};
    cr_assert(trio_finish(
        &call, broker_declare_exchange(&hosts[0].node.guest, spec, BYTES("x-delayed-message"), call_begin(&call))));
    change_binding(name, "old", true);
}

static void ignore(struct task *task)
{
}

Test(catch_up, a_snapshot_of_the_topology_keeps_the_delayed_store_of_an_exchange_whose_bindings_were_all_replaced)
{
    struct vhost *vhost = hosts[2].node.guest.vhost;
    struct queue_watch watch;
    static struct task gone = {.run = ignore};
    trio_declare(&hosts[0], queue_spec_of("bound", QUEUE_QUORUM, BYTES("")));
    declare_auto_delete("kept");
    declare_auto_delete("gone");
    queue_watch_begin(&watch, delayed_store_of(vhost_find_exchange(vhost, BYTES("kept"))), &gone);
    world_isolate(world, 2, true);
    world_run(world, 3000);
    change_binding("kept", "new", true);
    change_binding("kept", "old", false);
    change_binding("gone", "old", false);
    drop_old_commands(&hosts[0]);
    world_heal(world);
    AWAIT(3000, !vhost_find_exchange(vhost, BYTES("gone")));
    cr_assert_not_null(watch.queue, "its log was deleted");

    change_binding("kept", "new", false);
    AWAIT(3000, !watch.queue);
}

static void change_user(enum command_kind kind, const char *name, const char *password)
{
    struct buffer account = {0};
    user_describe_password(&account, bytes_of(password), &(struct password_rules){0});
    trio_command(
        (struct command){.kind = kind, .user.name = bytes_of(name), .user.description = literal_keep(&account)});
}

static void close_client(struct client *client, const struct error *reason)
{
    assert_contains(reason->text, "user 'reborn' is deleted");
    client_close(client);
}

Test(catch_up, a_snapshot_of_the_topology_disconnects_a_user_who_was_deleted_and_made_again)
{
    static const char *const names[] = {"reborn", "changed"};
    struct client clients[] = {{.force_close = close_client}, {.force_close = close_client}};
    struct error err;
    for (size_t i = 0; i < LENGTH(names); i++) {
        change_user(COMMAND_PUT_USER, names[i], "old");
        cr_assert(node_authenticate(&clients[i], hosts[2].node.broker, bytes_of(names[i]), BYTES("old"), true, &err));
    }
    world_isolate(world, 2, true);
    world_run(world, 3000);
    change_user(COMMAND_DELETE_USER, "reborn", "");
    for (size_t i = 0; i < LENGTH(names); i++)
        change_user(COMMAND_PUT_USER, names[i], "new");
    drop_old_commands(&hosts[0]);
    world_heal(world);
    AWAIT(3000, user_check_password(user_find(hosts[2].node.broker, BYTES("changed")), BYTES("new")));
    cr_assert(!clients[0].principal && clients[1].principal);
    client_close(&clients[1]);
}

/* ---- Policies that changed while the node was down ---- */

static void put_policy(struct bytes definition)
{
    struct buffer description = {0};
    policy_describe(&description, &(struct policy_spec){BYTES("^own$"), BYTES("queues"), definition, 0});
    trio_command((struct command){COMMAND_PUT_POLICY, .vhost = BYTES("/"), .policy.name = BYTES("limit"),
                                  .policy.description = literal_keep(&description)});
}

enum { COUNT = 10, LAPSE = 2000 };

/* The queue is on the last host alone, which hears of the second policy only a while after it has started again. */
static void miss_a_policy(struct queue_spec spec, struct bytes before, struct bytes after)
{
    struct test_sender sender;
    put_policy(before);
    struct queue *queue = trio_declare(&hosts[2], spec)->handle;
    test_sender_open(&sender, &hosts[2].node);
    for (uint64_t number = 0; number < COUNT; number++) {
        test_sender_publish(&sender, queue, (struct numbered){.number = number, .size = 2000});
        AWAIT(100, sender.confirmed > number);
    }
    test_sender_close(&sender);
    history_crash(&history, &hosts[2], SIM_KILL);
    world_run(world, LAPSE);
    put_policy(after);
    world_isolate(world, 2, true);
    host_start(&hosts[2]);
    /* As if its recovery took that long. */
    hosts[2].paused = true;
    world_run(world, 1500);
    hosts[2].paused = false;
    world_run(world, 300);
    cr_assert(!host_is_ready(&hosts[2]));
    world_heal(world);
    AWAIT(3000, host_is_ready(&hosts[2]));
    world_run(world, 100);
}

static uint64_t count_ready(const char *queue)
{
    cr_assert_not_null(trio_find(&hosts[2], queue));
    return queue_count(trio_find(&hosts[2], queue)->local).ready;
}

Test(catch_up, a_node_that_starts_sends_dead_letters_where_the_current_policy_says)
{
    trio_declare(&hosts[2], queue_spec_of("target", QUEUE_CLASSIC, NO_TABLE));
    miss_a_policy(queue_spec_of("own", QUEUE_CLASSIC, NO_TABLE), TABLE(ENTRY("message-ttl", field_int(LAPSE))),
                  TABLE(ENTRY("dead-letter-exchange", field_string("")),
                        ENTRY("dead-letter-routing-key", field_string("target"))));
    AWAIT(1000, count_ready("target") == COUNT);
}

Test(catch_up, a_node_that_starts_deletes_no_queue_by_an_old_policy)
{
    miss_a_policy(queue_spec_of("own", QUEUE_CLASSIC, NO_TABLE), TABLE(ENTRY("expires", field_int(250))),
                  TABLE(ENTRY("expires", field_int(LAPSE))));
    cr_assert_eq(count_ready("own"), COUNT);
    AWAIT(2 * LAPSE, !trio_find(&hosts[2], "own"));
}

Test(catch_up, a_node_that_starts_trims_no_stream_by_an_old_policy)
{
    struct bytes arguments = TABLE(ENTRY("x-initial-cluster-size", field_long(1)),
                                   ENTRY("x-stream-max-segment-size-bytes", field_long(1000)));
    miss_a_policy(queue_spec_of("own", QUEUE_STREAM, arguments), TABLE(ENTRY("max-age", field_string("2s"))),
                  TABLE(ENTRY("max-age", field_string("20s"))));
    cr_assert_eq(count_ready("own"), COUNT);
    AWAIT(20000, count_ready("own") < COUNT);
}

Test(catch_up, dead_letters_that_waited_for_a_node_are_not_refused_by_its_old_policy)
{
    struct bytes arguments =
        TABLE(ENTRY("x-message-ttl", field_int(500)), ENTRY("x-dead-letter-exchange", field_string("")),
              ENTRY("x-dead-letter-routing-key", field_string("own")));
    struct queue *source = trio_declare(&hosts[0], queue_spec_of("source", QUEUE_CLASSIC, arguments))->handle;
    struct test_sender sender;
    test_sender_open(&sender, &hosts[0].node);
    test_sender_publish(&sender, source, (struct numbered){.size = 100});
    miss_a_policy(queue_spec_of("own", QUEUE_CLASSIC, NO_TABLE),
                  TABLE(ENTRY("max-length", field_int(COUNT)), ENTRY("overflow", field_string("reject-publish"))),
                  TABLE(ENTRY("max-length", field_int(2 * COUNT))));
    AWAIT(3000, count_ready("own") == COUNT + 1);
    test_sender_close(&sender);
}
