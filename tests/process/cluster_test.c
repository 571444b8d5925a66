/* What an operator does to a cluster of real nodes, by leveretctl and HTTP. */
#include <criterion/criterion.h>
#include <unistd.h>

#include "process/native_peer.h"
#include "process/peer.h"
#include "process/web.h"
#include "support/captured_log.h"

enum { NODES = 3, POLL_MICROSECONDS = 20000, MESSAGES = 50 };

static struct program nodes[NODES], *const a = &nodes[0], *const b = &nodes[1], *const c = &nodes[2];

/* A node must keep its port over a restart, so each has a loopback address that no other process uses. */
static const char *address_of(const struct program *node)
{
    unsigned own = (unsigned)getpid();
    return text_printf("127.%u.%u.%u:%u", 1 + (own >> 16), own >> 8 & 0xFF, own & 0xFF,
                       26000 + (unsigned)(node - nodes));
}

static void set_up(void)
{
    for (struct program *node = nodes; node < nodes + NODES; node++) {
        program_init(node);
        program_configure(node, "cluster.node_name = %c\ncluster.listen = %s\ncluster.secret_file = %s",
                          (int)('a' + (node - nodes)), address_of(node),
                          write_file(node, "secret", "a secret that is long enough"));
    }
}

static void tear_down(void)
{
    for (size_t i = 0; i < NODES; i++)
        program_free(&nodes[i]);
}

TestSuite(cluster, .init = set_up, .fini = tear_down);

static void form(void)
{
    for (size_t i = 0; i < NODES; i++) {
        for (size_t peer = 0; peer < NODES; peer++)
            program_configure(&nodes[i], "cluster.peers.%zu = %s", peer + 1, address_of(&nodes[peer]));
        program_launch(&nodes[i]);
    }
    for (size_t i = 0; i < NODES; i++)
        program_await_log(&nodes[i], "Server startup complete");
}

static void await_output(const struct program *node, const char *line, const char *expected)
{
    while (strcmp(shell_expect(node, 0, line), expected) != 0)
        usleep(POLL_MICROSECONDS);
}

static void await_members(const struct program *node, const char *queue, const char *expected)
{
    await_output(node, text_printf("ctl -s quorum_status %s | cut -f1 | sort | xargs", queue),
                 text_printf("%s\n", expected));
}

static void fill(struct program *node, const char *queue, enum queue_type type)
{
    struct peer peer;
    peer_open(&peer, node);
    peer_declare(&peer, queue, type);
    for (uint64_t i = 0; i < MESSAGES; i++)
        peer_publish(&peer, queue, i);
    while (peer_next(&peer).tag < MESSAGES)
        continue;
    peer_drop(&peer);
}

static void expect_all_messages(struct program *node, const char *queue, enum queue_type type)
{
    struct peer peer;
    peer_open(&peer, node);
    peer_consume(&peer, queue, type, MESSAGES);
    for (uint64_t i = 0; i < MESSAGES; i++)
        cr_assert_eq(peer_next(&peer).number, i);
    peer_drop(&peer);
}

Test(cluster, a_single_node_with_data_grows_to_three_and_is_retired)
{
    for (size_t i = 0; i < NODES; i++)
        program_start(&nodes[i]);
    fill(a, "q", QUEUE_QUORUM);
    fill(a, "s", QUEUE_STREAM);
    shell_expect(b, 0, text_printf("ctl add_vhost gone && ctl join_cluster %s", address_of(a)));
    shell_expect(c, 0, text_printf("ctl join_cluster %s", address_of(b)));
    cr_assert_str_eq(shell_expect(b, 0, "ctl -s list_vhosts; ls data/before-join | head -1"), "/\njournal.0\n");
    assert_contains(shell_expect(c, 0, "ctl cluster_status"), "Running Nodes\n\na\nb\nc\n");
    assert_contains(shell_expect(b, 0, "ctl cluster_status"), "Cluster name: a\n");
    shell_expect(c, 0, "ctl grow b all && ctl add_member q c && ctl add_replica s c");
    await_members(c, "q", "a b c");
    await_members(c, "s", "a b c");
    shell_expect(b, 0, "ctl shrink a");
    await_members(c, "q", "b c");
    await_members(c, "s", "b c");
    program_stop(a);
    await_output(b, "ctl forget_cluster_node a >/dev/null 2>&1; ctl -q cluster_status | grep -cx '[abc]'", "4\n");
    program_kill(b);
    program_kill(c);
    program_start(c);
    program_start(b);
    expect_all_messages(c, "q", QUEUE_QUORUM);
    expect_all_messages(b, "s", QUEUE_STREAM);
}

Test(cluster, a_join_that_cannot_work_leaves_the_node_as_it_was)
{
    write_file(b, "secret", "another secret, as long as that");
    program_start(a);
    program_start(b);
    fill(b, "q", QUEUE_QUORUM);
    assert_contains(shell_expect(b, 69, text_printf("ctl join_cluster %s", address_of(a))), "%s", address_of(a));
    assert_contains(shell_expect(b, 69, text_printf("ctl join_cluster %s", address_of(c))), "%s", address_of(c));
    expect_all_messages(b, "q", QUEUE_QUORUM);
}

Test(cluster, any_node_shows_and_steers_all)
{
    form();
    fill(a, "classic", QUEUE_CLASSIC);
    fill(b, "quorum", QUEUE_QUORUM);
    await_output(c, "ctl -s list_queues name messages node", "classic\t50\ta\nquorum\t50\tb\n");
    struct peer reader;
    peer_open(&reader, a);
    peer_consume(&reader, "quorum", QUEUE_QUORUM, 2);
    await_output(
        c,
        "ctl -s list_connections node; ctl -s list_consumers queue_name; ctl -s list_channels messages_unacknowledged",
        "a\nquorum\n2\n");
    cr_assert_str_eq(web_expect(c, 200, "GET overview?columns=queue_totals.messages,object_totals.connections", NULL),
                     "{'queue_totals':{'messages':100},'object_totals':{'connections':1}}");
    cr_assert_str_eq(shell_expect(c, 0, "ctl -q close_all_connections --global not-mine"), "Closed 0 connections\n");
    shell_expect(c, 0, "ctl purge_queue classic && ctl close_all_user_connections guest enough");
    await_output(b, "ctl -s list_connections; ctl -s list_queues", "classic\t0\nquorum\t50\n");
    peer_drop(&reader);
}

Test(cluster, an_alarm_holds_on_all_nodes_while_its_own_is_up)
{
    form();
    struct peer peer;
    peer_open(&peer, a);
    peer_declare(&peer, "q", QUEUE_QUORUM);
    shell_expect(c, 0, "ctl set_vm_memory_high_watermark 0");
    program_await_log(a, "node c has an alarm");
    shell_expect(a, 0, "ctl check_local_alarms && ! ctl check_alarms");
    peer_publish(&peer, "q", 0);
    await_output(b, "ctl -s list_connections state", "blocked\n");
    program_kill(c);
    await_output(b, "ctl -s list_queues messages", "1\n");
    peer_drop(&peer);
}

Test(cluster, a_drained_node_hands_over_and_rebalancing_gives_back)
{
    form();
    fill(a, "q1", QUEUE_QUORUM);
    fill(a, "q2", QUEUE_QUORUM);
    fill(a, "s", QUEUE_STREAM);
    shell_expect(a, 0, "ctl check_if_node_is_quorum_critical && ctl drain");
    await_output(b, "ctl -s list_queues leader | grep -c '[bc]' || true", "3\n");
    assert_contains(shell_expect(c, 0, "ctl cluster_status"), "Node: a, status: under maintenance\n");
    program_stop(a);
    await_output(b, "ctl -s list_queues online | grep -vc a || true", "3\n");
    shell_expect(b, 69, "ctl check_if_node_is_quorum_critical");
    program_start(a);
    await_output(c, "ctl -s rebalance all >/dev/null && ctl -s list_queues leader | sort | xargs", "a b c\n");
    expect_all_messages(a, "q1", QUEUE_QUORUM);
}

Test(cluster, an_import_spreads_queues_as_its_own_policy_says)
{
    form();
    struct buffer queues = {0};
    for (unsigned i = 0; i < 2 * NODES; i++)
        buffer_format(&queues, "%s{'name':'q%u','type':'%s'}", i ? "," : "", i, i % 2 ? "quorum" : "classic");
    const char *policy =
        "{'name':'p','pattern':'','apply-to':'queues','definition':{'queue-leader-locator':'balanced'}}";
    web_expect(a, 204, "POST definitions/%2F",
               text_printf("{'policies':[%s],'queues':[%s]}", policy, text_take(&queues)));
    await_output(a, "ctl -s list_queues node | sort | xargs", "a a b b c c\n");
}

Test(cluster, messages_through_other_nodes_count_once)
{
    form();
    web_expect(a, 201, "PUT queues/%2F/q", "{'durable':true,'arguments':{'x-queue-type':'quorum'}}");
    fill(b, "q", QUEUE_QUORUM);
    /* Before any listing of queues, which would notice the length by itself. */
    for (struct program *node = nodes; node < nodes + NODES; node++)
        cr_assert_str_eq(
            web_expect(node, 200, "GET overview?columns=queue_totals.messages,message_stats.publish", NULL),
            "{'queue_totals':{'messages':50},'message_stats':{'publish':50}}");
    expect_all_messages(c, "q", QUEUE_QUORUM);
    for (struct program *node = nodes; node < nodes + NODES; node++) {
        static const char *const paths[] = {"overview", "queues/%2F/q", "vhosts/%2F"};
        for (size_t i = 0; i < LENGTH(paths); i++) {
            const char *line = text_printf(
                "GET %s?columns=message_stats.publish,message_stats.deliver&msg_rates_age=60&msg_rates_incr=5",
                paths[i]);
            cr_assert_str_eq(web_expect(node, 200, line, NULL), "{'message_stats':{'publish':50,'deliver':50}}");
        }
    }
}

Test(cluster, every_node_knows_the_stream_ports_and_clients_of_all)
{
    form();
    shell_expect(a, 0,
                 "ctl add_super_stream spread && ctl add_super_stream s --partitions 1 --leader-locator client-local");
    await_output(c, "ctl -s list_queues name leader | grep ^spread | cut -f2 | sort | xargs", "a b c\n");
    await_output(b, "ctl -s list_queues name leader | grep ^s-0", "s-0\ta\n");
    int writer = native_peer_open(a, "guest", "guest"), reader = native_peer_open(b, "guest", "guest");
    for (size_t i = 0; i < NODES; i++)
        assert_contains(native_peer_brokers(reader, "s-0"), "127.0.0.1:%d ", program_port(&nodes[i], "stream"));
    native_peer_declare_publisher(writer, 1, "relay", "s-0");
    native_peer_publish(writer, 1, 8);
    native_peer_publish(writer, 1, 9);
    native_peer_subscribe(reader, 1, "s-0", 1);
    native_peer_store_offset(reader, "app", "s-0", 0);
    cr_assert_str_eq(shell_expect(c, 0, "ctl -s list_stream_connections node | sort"), "a\nb\n");
    cr_assert_str_eq(shell_expect(c, 0, "ctl -s list_stream_publishers node messages_confirmed"), "a\t2\n");
    await_output(c, "ctl -s list_stream_consumers node offset_lag", "b\t1\n");
    await_output(c, "ctl -s list_stream_tracking s-0", "offset\tapp\t0\nwriter\trelay\t9\n");
    close(writer);
    close(reader);
    program_stop(c);
    program_start(c);
    reader = native_peer_open(b, "guest", "guest");
    while (!strstr(native_peer_brokers(reader, "s-0"), text_printf(":%d ", program_port(c, "stream"))))
        usleep(POLL_MICROSECONDS);
    close(reader);
}

Test(cluster, a_replica_that_is_behind_starts_native_readers_by_the_leaders_end)
{
    const struct stream_start starts[] = {{.kind = START_NEXT}, {.kind = START_LAST}, {START_OFFSET, 1000000}};
    int readers[LENGTH(starts)];
    form();
    shell_expect(a, 0, "ctl add_super_stream s --partitions 1 --leader-locator client-local");
    await_output(c, "ctl -s list_queues name leader", "s-0\ta\n");
    int writer = native_peer_open(a, "guest", "guest");
    native_peer_declare_publisher(writer, 1, "", "s-0");
    program_stop(c);
    for (uint64_t id = 0; id < MESSAGES; id++)
        native_peer_publish(writer, 1, id);
    program_start(c);
    for (size_t i = 0; i < LENGTH(starts); i++) {
        readers[i] = native_peer_open(c, "guest", "guest");
        native_peer_subscribe_from(readers[i], 1, "s-0", starts[i], 1);
    }
    native_peer_publish(writer, 1, MESSAGES);
    for (size_t i = 0; i < LENGTH(starts); i++) {
        cr_assert_eq(native_peer_receive_chunk(readers[i]), starts[i].kind == START_LAST ? MESSAGES - 1 : MESSAGES);
        close(readers[i]);
    }
    close(writer);
}
