#include "broker/stats/meter.h"

#include "broker/routing/route.h"
#include "support/node.h"

enum { TICK = METER_INTERVAL * 1000, PUBLISHED = COUNTERS(COUNT_PUBLISH) };

static struct node node;
static struct meters *meters;
static struct meter *meter;

static void set_up(void)
{
    node_init(&node, 1);
    node_start(&node);
    meters = &node.broker->meters;
    /* To the middle of an interval, so that each later step crosses one tick. */
    node_pass_time(&node, TICK + TICK / 2 - node.loop.wall % TICK);
}

static void tear_down(void)
{
    meter_free(meters, &meter);
    node_free(&node);
}

TestSuite(meter, .init = set_up, .fini = tear_down);

static uint64_t recall(uint32_t age)
{
    return meter_past_total(meters, meter, PUBLISHED, age);
}

static void count_for(unsigned ticks, uint64_t amount)
{
    for (unsigned i = 0; i < ticks; i++) {
        meter_add(meters, &meter, COUNT_PUBLISH, amount);
        node_pass_time(&node, TICK);
    }
}

Test(meter, the_total_is_current_and_the_history_as_of_each_sample)
{
    count_for(1, 10);
    count_for(1, 5);
    meter_add(meters, &meter, COUNT_PUBLISH, 1);
    cr_assert_eq(meter_total(meter, PUBLISHED), 16);
    cr_assert(recall(0) == 15 && recall(5) == 10 && recall(10) == 0);
}

Test(meter, an_idle_meter_rests_and_time_goes_on)
{
    count_for(1, 10);
    node_pass_time(&node, 4 * TICK);
    cr_assert(!meter_is_active(meter) && !timer_is_set(&meters->timer));
    cr_assert(recall(20) == 10 && recall(25) == 0);
    count_for(1, 1);
    cr_assert(recall(0) == 11 && recall(5) == 10 && recall(30) == 0);
}

Test(meter, a_long_history_stays_small_and_true)
{
    enum { TICKS = 3 * METER_HISTORY / METER_INTERVAL };
    count_for(TICKS, 12);
    cr_assert_leq(meter->changes.capacity, 128);
    for (uint32_t age = 0; age < METER_HISTORY - 60; age += METER_INTERVAL)
        cr_assert_eq(recall(age), 12 * (TICKS - age / METER_INTERVAL), "at %u", age);
    node_pass_time(&node, (METER_HISTORY + 60) * UINT64_C(1000));
    meters_count_churn(meters, CHURN_QUEUE_DECLARED);
    node_pass_time(&node, TICK);
    cr_assert(meter->changes.capacity == 0 && recall(0) == 12 * TICKS);
}

static uint64_t held_on_node(void)
{
    struct call call;
    meters_refresh(meters, call_begin(&call));
    node_await(&node, &call);
    return meter_total(meters->node, COUNTERS_HELD);
}

static void publish(const char *queue)
{
    struct route route = ROUTE_EMPTY;
    struct message *message = literal_message(queue, NO_TABLE, BYTES(""));
    struct error err;
    size_t served;
    cr_assert(route_find(&route, &node.guest, &message, &err) &&
              route_publish(&route, message, (struct confirm_token){0}, &served));
    message_release(message);
    route_free(&route);
    node_settle(&node);
}

Test(meter, totals_follow_messages_that_no_client_moves)
{
    node_declare(&node, queue_spec_of("dead", QUEUE_CLASSIC, NO_TABLE));
    node_declare(&node, queue_spec_of("fleeting", QUEUE_CLASSIC, TABLE(ENTRY("x-message-ttl", field_int(10 * TICK)))));
    node_declare(&node, queue_spec_of("moving", QUEUE_CLASSIC,
                                      TABLE(ENTRY("x-message-ttl", field_int(10 * TICK)),
                                            ENTRY("x-dead-letter-exchange", field_string("")),
                                            ENTRY("x-dead-letter-routing-key", field_string("dead")))));
    publish("fleeting");
    publish("moving");
    cr_assert_eq(held_on_node(), 2);
    node_pass_time(&node, 20 * TICK);
    cr_assert_eq(held_on_node(), 1);
    cr_assert_eq(meter_past_total(meters, node.guest.vhost->meter, COUNTERS_HELD, 15 * METER_INTERVAL), 2);
    node_delete(&node, "dead");
    cr_assert_eq(held_on_node(), 0);
}
