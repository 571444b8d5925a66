/* What queues promise about confirms, restarts and memory, one case at a time. unit/model mixes them all. */
#include "support/fixture.h"

NODE_SUITE(queue);

static void publish_all(struct queue *queue, const struct numbered *messages, size_t count)
{
    struct test_sender sender;
    test_sender_open(&sender, &node);
    for (size_t i = 0; i < count; i++)
        test_sender_publish(&sender, queue, messages[i]);
    node_settle(&node);
    cr_assert_eq(sender.confirmed, count);
    test_sender_close(&sender);
}

TEST_ON_EVERY_TYPE(queue, a_confirm_waits_for_the_disk)
{
    struct queue *queue = fixture_declare("q", type);
    struct test_sender sender;
    test_sender_open(&sender, &node);
    node.disk->stalled[DISK_JOURNAL] = true;
    test_sender_publish(&sender, queue, (struct numbered){.number = 0, .size = 100});
    node_pass_time(&node, QUIET_TIME);
    cr_assert_eq(sender.confirmed, 0);
    node.disk->stalled[DISK_JOURNAL] = false;
    node_settle(&node);
    cr_assert_eq(sender.confirmed, 1);
    test_sender_close(&sender);
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(fixture_numbers("q"), "0");
}

Test(queue, one_batch_confirms_the_messages_of_many_queues)
{
    struct queue *queues[] = {fixture_declare("a", QUEUE_CLASSIC), fixture_declare("b", QUEUE_QUORUM),
                              fixture_declare("c", QUEUE_STREAM)};
    struct test_sender sender;
    test_sender_open(&sender, &node);
    uint64_t before = node.disk->counts.jobs[DISK_JOURNAL];
    for (uint64_t number = 0; number < 30; number++)
        test_sender_publish(&sender, queues[number % LENGTH(queues)], (struct numbered){.number = number, .size = 100});
    node_settle(&node);
    cr_assert_eq(sender.confirmed, 30);
    cr_assert_eq(node.disk->counts.jobs[DISK_JOURNAL], before + 1);
    test_sender_close(&sender);
}

TEST_ON_EVERY_TYPE(queue, only_a_classic_queue_forgets_transient_messages)
{
    const struct numbered messages[] = {
        {0, 100, .transient = true}, {1, 100, .transient = false}, {2, 100 * KIB, .transient = true},
        {3, 100, .transient = true}, {4, 100, .transient = false}, {5, 100, .transient = true},
    };
    publish_all(fixture_declare("q", type), messages, LENGTH(messages));
    cr_assert_str_eq(fixture_numbers("q"), "0-5");
    for (enum restart kind = 0; kind < RESTART_KIND_COUNT; kind++) {
        node_restart(&node, kind);
        cr_assert_eq(queue_count(node_queue(&node, "q")).ready, type == QUEUE_CLASSIC ? 2 : 6);
        cr_assert_str_eq(fixture_numbers("q"), type == QUEUE_CLASSIC ? "1 4" : "0-5");
    }
}

Test(queue, priorities_keep_their_order_over_a_restart)
{
    const struct numbered messages[] = {
        {0, 100, .priority = 0}, {1, 100, .priority = 2}, {2, 100, .priority = 1},
        {3, 100, .priority = 9}, {4, 100, .priority = 0}, {5, 100, .priority = 1, .transient = true},
    };
    struct bytes arguments = TABLE(ENTRY("x-max-priority", field_int(2)));
    publish_all(node_declare(&node, queue_spec_of("q", QUEUE_CLASSIC, arguments)), messages, LENGTH(messages));
    cr_assert_str_eq(fixture_numbers("q"), "1 3 2 5 0 4");
    node_restart(&node, RESTART_POWER_CUT);
    cr_assert_str_eq(fixture_numbers("q"), "1 3 2 0 4");
}

TEST_ON_CLASSIC_AND_QUORUM(queue, after_a_clean_stop_just_what_was_delivered_is_redelivered)
{
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 10}, 100);
    struct sink sink;
    sink_open(&sink, &node, "q", 4);
    sink_settle(&sink, (struct range){1, 2}, OUTCOME_ACK);
    sink_close(&sink);
    node_restart(&node, RESTART_CLEAN);
    cr_assert_str_eq(traffic_peek(&node, "q"), "0* 2-3* 4-9");
}

TEST_ON_CLASSIC_AND_QUORUM(queue, what_was_out_at_a_power_cut_is_redelivered)
{
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 10}, 100);
    /* This leaves a mark saying that nothing has been delivered, which must not outlive the next delivery. */
    node_restart(&node, RESTART_CLEAN);
    struct sink sink;
    sink_open(&sink, &node, "q", 10);
    cr_assert_str_eq(sink_text(&sink), "0-9");
    node_restart(&node, RESTART_POWER_CUT);
    sink_close(&sink);
    cr_assert_str_eq(traffic_peek(&node, "q"), "0-9*");
}

Test(queue, delivery_counts_survive_and_a_crash_does_not_raise_them)
{
    fixture_declare("q", QUEUE_QUORUM);
    traffic_fill(&node, "q", (struct range){0, 1}, 100);
    for (uint64_t requeue_count = 0; requeue_count < 4; requeue_count++) {
        struct sink sink;
        sink_open(&sink, &node, "q", 1);
        cr_assert_eq(sink_at(&sink, 0)->delivery_count, requeue_count);
        sink_settle(&sink, (struct range){0, 1}, OUTCOME_REQUEUE);
        node_pass_time(&node, QUIET_TIME);
        cr_assert_eq(sink_at(&sink, 1)->delivery_count, requeue_count + 1);
        node_restart(&node, RESTART_POWER_CUT);
        sink_close(&sink);
    }
}

TEST_ON_CLASSIC_AND_QUORUM(queue, a_purge_lasts_and_spares_what_is_out)
{
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 50}, 10 * KIB);
    struct sink sink;
    struct call purge;
    sink_open(&sink, &node, "q", 2);
    queue_purge(node_queue(&node, "q"), call_begin(&purge));
    node_await(&node, &purge);
    cr_assert_eq(purge.request.count, 48);
    node_restart(&node, RESTART_POWER_CUT);
    sink_close(&sink);
    cr_assert_str_eq(traffic_peek(&node, "q"), "0-1*");
}

TEST_ON_CLASSIC_AND_QUORUM(queue, a_purge_takes_what_was_returned)
{
    fixture_declare("q", type);
    traffic_fill(&node, "q", (struct range){0, 50}, 10 * KIB);
    struct sink sink;
    struct call purge;
    sink_open(&sink, &node, "q", 20);
    node_settle(&node);
    sink_close(&sink);
    queue_purge(node_queue(&node, "q"), call_begin(&purge));
    node_await(&node, &purge);
    cr_assert_eq(purge.request.count, 50);
    traffic_fill(&node, "q", (struct range){50, 52}, 10 * KIB);
    node_restart(&node, RESTART_CLEAN);
    cr_assert_str_eq(traffic_peek(&node, "q"), "50-51");
}

Test(queue, backlogs_stay_within_the_cache_and_come_back_from_the_disk)
{
    static const char *const names[] = {"a", "b", "c", "d", "e", "f"};
    const struct message_cache *cache = &node.broker->cache;
    for (size_t i = 0; i < LENGTH(names); i++) {
        struct queue *queue = fixture_declare(names[i], QUEUE_CLASSIC);
        for (uint64_t number = 0; number < 100; number++) {
            publish_all(queue, &(struct numbered){number, 4 * KIB, .transient = true}, 1);
            cr_assert_leq(cache->used, cache->budget + 5 * KIB);
        }
    }
    for (size_t i = 0; i < LENGTH(names); i++)
        cr_assert_str_eq(traffic_drain(&node, names[i]), "0-99");
    cr_assert_gt(node.disk->counts.jobs[DISK_READS], 0);
    cr_assert_eq(cache->used, 0);
}

TEST_ON_EVERY_TYPE(queue, a_slow_disk_makes_publishers_wait)
{
    struct queue *queue = fixture_declare("q", type);
    struct test_sender sender;
    struct call room;
    test_sender_open(&sender, &node);
    node.disk->stalled[DISK_WRITES] = true;
    uint64_t sent = 0;
    for (; test_sender_publish(&sender, queue, (struct numbered){.number = sent++, .size = 4 * KIB});
         node_settle(&node))
        cr_assert_leq(sent * 4 * KIB, 2 * node.limits.tail_budget + 4 * KIB);
    store_await_room(node.store, &call_begin(&room)->done);
    node_settle(&node);
    cr_assert_not(room.done);
    node.disk->stalled[DISK_WRITES] = false;
    node_settle(&node);
    cr_assert(room.done && sender.confirmed == sent);
    test_sender_close(&sender);
}
