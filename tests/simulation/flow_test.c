/* The bounds on bytes between nodes. */
#include "amqp/connection.h"
#include "simulation/clients.h"

CLIENTS_SUITE(flow);

Test(flow, a_message_for_many_readers_on_one_node_crosses_the_link_once)
{
    enum { READERS = 20 };
    struct test_client *readers[READERS], *publisher = publisher_on(0);
    declare_on(0, "local",
               TABLE(ENTRY("x-queue-type", field_string("stream")), ENTRY("x-initial-cluster-size", field_int(1))));
    for (size_t i = 0; i < READERS; i++) {
        readers[i] = connect_to(2);
        test_client_call(readers[i], BASIC_QOS, "421", 0, 100, 0);
        test_client_consume(readers[i], "local", NO_TABLE);
        cr_assert(await_answers(readers[i]));
    }
    uint64_t sent = world->bytes_sent;
    test_client_publish(publisher, (struct test_publish){.key = "local", .size = 2 * MIB});
    publish_range(publisher, (struct test_publish){.key = "local", .number = 1, .size = 20 * KIB}, 50);
    for (size_t i = 0; i < READERS; i++)
        AWAIT(1000, readers[i]->counts[EVENT_DELIVERED] == 51);
    cr_assert_lt(world->bytes_sent - sent, 4 * MIB);
    world_run(world, 1100);
    cr_assert_eq(remote_link_to(hosts[2].node.broker, host_id(&hosts[0]))->cache.received.size, 0);
}

enum { QUEUES = 20, EACH = 10, SIZE = 100 * 1024 };

static const char *name_of(unsigned queue)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyz";
    return letters + queue;
}

static uint64_t count_unacked(void)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < QUEUES; i++)
        count += counts_of_queue(name_of(i)).unacked;
    return count;
}

static struct test_client *consume_many(void)
{
    struct test_client *consumer = connect_to(2);
    for (unsigned i = 0; i < QUEUES; i++) {
        declare_on(0, name_of(i), NO_TABLE);
        test_client_consume(consumer, name_of(i), NO_TABLE);
    }
    cr_assert(await_answers(consumer));
    return consumer;
}

static void fill_many(void)
{
    struct test_client *publisher = publisher_on(0);
    for (unsigned i = 0; i < QUEUES; i++)
        publish_range(publisher, (struct test_publish){.key = name_of(i), .number = (uint64_t)i * EACH, .size = SIZE},
                      EACH);
    cr_assert(await_answers(publisher));
    world_run(world, 100);
}

Test(flow, the_consumers_of_a_connection_share_one_window_and_stall_no_other_connection)
{
    struct test_client *stalled = consume_many(), *other = connect_to(2);
    stalled->is_stalled = true;
    fill_many();
    cr_assert_leq(count_unacked() * SIZE, 3 * MIB);

    test_client_consume(other, name_of(QUEUES - 1), NO_TABLE);
    AWAIT(100, other->counts[EVENT_DELIVERED] == EACH);
    test_client_unstall(stalled);
    AWAIT(1000, stalled->counts[EVENT_DELIVERED] == (uint64_t)(QUEUES - 1) * EACH);
}

Test(flow, a_channel_at_its_shared_prefetch_leaves_the_connections_window_to_the_others)
{
    struct test_client *consumer = consume_many();
    test_client_call(consumer, BASIC_QOS, "421", 0, 1, 1);
    cr_assert(await_answers(consumer));
    fill_many();
    cr_assert_eq(consumer->counts[EVENT_DELIVERED], 1);

    const struct connection *connection = CONTAINER_OF(consumer->link.user, struct connection, link_user);
    const struct remote_link *link = remote_link_to(hosts[0].node.broker, host_id(&hosts[2]));
    cr_assert(link->windows.count == 1 && !hash_find(&link->windows, hash_key_u64(&connection->window.id)));
}

Test(flow, publishers_that_come_and_go_fill_an_unavailable_queue_only_to_its_bound)
{
    enum { TRIES = 50 };
    declare_on(0, "healthy", NO_TABLE);
    declare_on(0, "stuck", QUORUM_ARGUMENTS());
    world_run(world, 100);
    for (unsigned i = 1; i < 3; i++)
        history_crash(&history, &hosts[i], SIM_KILL);
    world_run(world, 100);
    uint64_t refused = 0;
    for (unsigned i = 0; i < TRIES; i++) {
        struct test_client *publisher = publisher_on(0);
        test_client_publish(publisher, (struct test_publish){.key = "stuck", .size = MIB});
        world_run(world, 10);
        refused += publisher->counts[EVENT_REFUSED];
        test_client_close(publisher);
    }
    cr_assert_eq(refused, TRIES - 32, "%ju were refused", (uintmax_t)refused);
    cr_assert_lt(hosts[0].node.broker->remote->sessionless_size, 33 * MIB);
    cr_assert_eq(remote_link_to(hosts[0].node.broker, host_id(&hosts[0]))->unconfirmed_size, 0);
}

Test(flow, a_purge_does_not_overtake_publishes_that_wait_for_the_window)
{
    struct test_client *large = publisher_on(1), *client = publisher_on(1);
    struct call purge;
    declare_on(0, "q", NO_TABLE);
    hosts[0].paused = true;
    test_client_publish(large, (struct test_publish){.key = "q", .size = 5 * MIB});
    test_client_publish(client, (struct test_publish){.key = "q"});
    world_run(world, 10);
    cr_assert(broker_purge_queue(&hosts[1].node.guest, BYTES("q"), call_begin(&purge)));
    hosts[0].paused = false;
    cr_assert(trio_finish(&purge, true) && purge.request.count == 2);
}
