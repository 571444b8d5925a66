/* One frame that settles more deliveries than one turn takes. */
#include "amqp/connection.h"
#include "simulation/clients.h"

CLIENTS_SUITE(bulk_settlement);

enum { HELD = 20000, FRESH = 10, KEPT = 100 };

static uint64_t next_number;
static unsigned partial_turns;

static void expect_in_order(struct test_client *client, enum client_event event, uint64_t number)
{
    if (number != next_number++)
        cr_assert_fail("message %ju came in place of %ju", (uintmax_t)number, (uintmax_t)next_number - 1);
}

static void count_partial_turns(struct world *unused, struct host *host)
{
    uint64_t unacked = counts_of_queue("q").unacked;
    partial_turns += host == &hosts[0] && unacked > KEPT && unacked < HELD;
}

/* Returns a client on that host that holds all but the fresh messages, and gets no more. */
static struct test_client *hold_many(unsigned host, struct bytes arguments)
{
    struct test_client *holder = connect_to(host), *publisher = publisher_on(0);
    declare_on(0, "q", arguments);
    publish_range(publisher, (struct test_publish){.key = "q"}, HELD + FRESH);
    cr_assert(await_answers(publisher));
    test_client_call(holder, BASIC_QOS, "421", 0, HELD, 0);
    test_client_call(holder, BASIC_CONSUME, "2ss1T", 0, "q", "holder", 0, NO_TABLE);
    AWAIT(5000, holder->counts[EVENT_DELIVERED] == HELD);
    test_client_call(holder, BASIC_CANCEL, "s1", "holder", 0);
    cr_assert(await_answers(holder));
    world->observe = count_partial_turns;
    return holder;
}

static void verify_ack_precedes_close(struct test_client *holder)
{
    test_client_ack(holder);
    test_client_call(holder, CHANNEL_CLOSE, "2s22", 200, "", 0, 0);
    cr_assert(await_answers(holder));
    AWAIT(1000, counts_of_queue("q").unacked == 0);
    cr_assert_eq(counts_of_queue("q").ready, FRESH);
}

Test(bulk_settlement, an_ack_takes_several_turns_and_the_next_frame_waits_for_it)
{
    verify_ack_precedes_close(hold_many(0, NO_TABLE));
    cr_assert_gt(partial_turns, 0);
}

Test(bulk_settlement, an_ack_through_another_node_is_whole_too)
{
    verify_ack_precedes_close(hold_many(1, QUORUM_ARGUMENTS()));
}

Test(bulk_settlement, a_reject_ends_at_its_tag)
{
    struct test_client *holder = hold_many(0, TABLE(ENTRY("x-dead-letter-exchange", field_string("amq.fanout"))));
    declare_on(0, "dead", NO_TABLE);
    test_client_bind(holder, "dead", "amq.fanout");
    test_client_nack(holder, HELD - KEPT, false);
    test_client_call(holder, BASIC_QOS, "421", 0, 0, 0);
    cr_assert(await_answers(holder));
    cr_assert_eq(counts_of_queue("q").unacked, KEPT);
    AWAIT(5000, counts_of_queue("dead").ready == HELD - KEPT);
}

static void force_close_between_slices(struct world *unused, struct host *host)
{
    uint64_t unacked = counts_of_queue("q").unacked;
    if (host != &hosts[0] || unacked == 0 || unacked == HELD || partial_turns++)
        return;
    LIST_EACH (connection, &host->amqp.set.connections, struct connection, in_set)
        connection_drop(connection, NULL);
}

Test(bulk_settlement, an_ack_is_finished_when_the_broker_drops_the_connection_between_slices)
{
    struct test_client *holder = hold_many(0, NO_TABLE);
    world->observe = force_close_between_slices;
    test_client_ack(holder);
    AWAIT(1000, partial_turns > 0);
    cr_assert(counts_of_queue("q").ready == FRESH && counts_of_queue("q").unacked == 0);
}

/* The other consumer has room for each slice as it comes, and for fresh messages that arrive meanwhile. */
static void verify_order_of_requeue(struct test_client *holder, bool recovers)
{
    struct test_client *other = connect_to(0), *publisher = publisher_on(0);
    test_client_consume(other, "q", NO_TABLE);
    AWAIT(1000, other->counts[EVENT_DELIVERED] == FRESH);
    test_client_ack(other);
    world_run(world, 10);
    other->observe = expect_in_order;
    if (recovers)
        test_client_call(holder, BASIC_RECOVER, "1", 1);
    else
        test_client_nack(holder, 0, true);
    publish_range(publisher, (struct test_publish){.key = "q", .number = HELD}, FRESH);
    AWAIT(5000, next_number == HELD + FRESH);
    cr_assert(await_answers(holder));
}

Test(bulk_settlement, no_message_overtakes_those_that_a_nack_requeues)
{
    verify_order_of_requeue(hold_many(0, NO_TABLE), false);
}

Test(bulk_settlement, no_message_overtakes_those_that_a_recover_requeues)
{
    verify_order_of_requeue(hold_many(0, NO_TABLE), true);
}
