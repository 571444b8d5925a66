/* A consumer that leaves with more deliveries than one turn requeues. */
#include "queues/engine/engine_internal.h"
#include "support/fixture.h"

NODE_SUITE(bulk_requeue);

enum { HELD = 9000, FRESH = 10 };
static_assert((int)HELD > (int)LOOP_BUDGET, "the requeue must need two slices");

static void publish(struct queue *queue, struct range numbers)
{
    struct test_sender sender;
    test_sender_open(&sender, &node);
    for (uint64_t number = numbers.first; number < numbers.end; number++)
        test_sender_publish(&sender, queue, (struct numbered){.number = number, .size = 16});
    node_settle(&node);
    test_sender_close(&sender);
}

/* Returns once the consumer has left. Fresh messages wait behind its own. */
static struct queue *begin_requeuing(enum queue_type type, struct bytes arguments)
{
    struct queue *queue = node_declare(&node, queue_spec_of("q", type, arguments));
    struct sink holder;
    publish(queue, (struct range){0, HELD + FRESH});
    sink_open(&holder, &node, "q", HELD);
    cr_assert_eq(holder.received.count, HELD);
    sink_close(&holder);
    return queue;
}

TEST_ON_CLASSIC_AND_QUORUM(bulk_requeue, nothing_overtakes_the_messages_of_later_slices)
{
    struct queue *queue = begin_requeuing(type, NO_TABLE);
    cr_assert_eq(bulk_requeue_count(engine_of(queue)), HELD);
    cr_assert(queue_count(queue).ready == HELD + FRESH && queue_count(queue).unacked == 0);
    cr_assert_str_eq(traffic_drain(&node, "q"), "0-8999* 9000-9009");
}

TEST_ON_CLASSIC_AND_QUORUM(bulk_requeue, a_purge_takes_them_all)
{
    struct call call;
    struct queue *queue = begin_requeuing(type, NO_TABLE);
    queue->ops->purge(queue, call_begin(&call));
    cr_assert(node_finish(&node, &call, true));
    cr_assert_eq(call.request.count, HELD + FRESH);
    cr_assert_str_eq(traffic_drain(&node, "q"), "");
}

Test(bulk_requeue, a_request_for_the_length_waits_for_those_that_pass_the_delivery_limit)
{
    struct call call;
    struct queue *queue = begin_requeuing(
        QUEUE_QUORUM, TABLE(ENTRY("x-delivery-limit", field_long(0)), ENTRY("x-max-parked", field_long(0))));
    captured_log_begin();
    queue->ops->catch_up(queue, call_begin(&call));
    node_await(&node, &call);
    captured_log_end();
    cr_assert_eq(queue_count(queue).ready, FRESH);
}

Test(bulk_requeue, a_queue_that_refuses_publishes_at_its_limit_takes_them_at_once)
{
    struct queue *queue = begin_requeuing(QUEUE_CLASSIC, TABLE(ENTRY("x-max-length", field_long(HELD + FRESH)),
                                                               ENTRY("x-overflow", field_string("reject-publish"))));
    cr_assert_eq(engine_queued(engine_of(queue)).count, HELD + FRESH);
}

Test(bulk_requeue, a_stop_a_crash_or_a_deletion_may_come_between_the_slices)
{
    for (unsigned round = 0; round < RESTART_KIND_COUNT; round++) {
        struct queue *queue = begin_requeuing(QUEUE_QUORUM, NO_TABLE);
        node_step(&node);
        cr_assert_gt(bulk_requeue_count(engine_of(queue)), 0);
        node_restart(&node, round);
        struct sink holder;
        sink_open(&holder, &node, "q", 0);
        cr_assert_eq(holder.received.count, HELD + FRESH);
        sink_close(&holder);
        node_delete(&node, "q");
    }
}
