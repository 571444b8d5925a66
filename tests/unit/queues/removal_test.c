/* Deletes single messages among seeded publishes, deliveries, evictions and restarts, and compares with a model. */
#include "broker/model/name.h"
#include "support/fixture.h"
#include "support/seeded.h"

NODE_SUITE(removal);

enum { STEPS = 1500, SIZE = 4000, PREFETCH = 3 };

static bool is_present[STEPS];
static uint64_t published;
static struct seeded dice;

/* Every message is logged once, so its number is its offset. */
static void delete_one(void)
{
    uint64_t number = published - seeded_below(&dice, MIN(published, 200) + 1);
    struct name id = message_id_format(node_queue(&node, "q")->identity->id, number);
    struct call call;
    bool deleted =
        node_finish(&node, &call, broker_delete_message(&node.guest, BYTES("q"), name_bytes(&id), call_begin(&call)));
    cr_assert_eq(deleted, is_present[number], "message %ju", (uintmax_t)number);
    is_present[number] = false;
}

/* With a prefetch, it acknowledges the first and requeues the rest. Without one, it acknowledges all. */
static void consume(uint16_t prefetch)
{
    struct sink sink;
    sink_open(&sink, &node, "q", prefetch);
    queue_cancel(&sink.consumer);
    for (size_t id = 0; id < sink.received.count; id++) {
        uint64_t number = sink_at(&sink, id)->number;
        cr_assert(is_present[number], "message %ju was deleted", (uintmax_t)number);
        is_present[number] = prefetch && id > 0;
        sink_settle(&sink, (struct range){id, id + 1}, is_present[number] ? OUTCOME_RELEASE : OUTCOME_ACK);
    }
    sink_close(&sink);
    node_settle(&node);
}

static void publish_one(struct test_sender *sender)
{
    struct numbered numbered = {.number = published, .size = SIZE, .priority = seeded_one_in(&dice, 4) ? 9 : 0};
    test_sender_publish(sender, node_queue(&node, "q"), numbered);
    is_present[published++] = true;
    node_settle(&node);
}

static void check_counts(void)
{
    uint64_t count = 0;
    for (uint64_t number = 0; number < published; number++)
        count += is_present[number];
    struct queue_counts counts = queue_count(node_queue(&node, "q"));
    cr_assert(counts.ready == count && counts.ready_size == count * SIZE);
}

static void purge(void)
{
    struct call call;
    cr_assert(node_finish(&node, &call, broker_purge_queue(&node.guest, BYTES("q"), call_begin(&call))));
    memset(is_present, 0, sizeof is_present);
}

TEST_ON_CLASSIC_AND_QUORUM(removal, only_the_deleted_messages_are_missing)
{
    fixture_declare("q", type);
    struct test_sender sender;
    test_sender_open(&sender, &node);
    for (unsigned step = 1; step < STEPS; step++) {
        uint64_t choice = seeded_below(&dice, 100);
        struct cache_user *cached = LIST_FIRST(&node.broker->cache.users, struct cache_user, link);
        if (step == STEPS / 2)
            purge();
        else if (choice < 55)
            publish_one(&sender);
        else if (choice < 85)
            delete_one();
        else if (choice < 95)
            consume(PREFETCH);
        else if (choice < 98 && cached)
            cached->evict(cached);
        else if (choice == 99)
            node_restart(&node, RESTART_CLEAN);
        check_counts();
    }
    consume(0);
    test_sender_close(&sender);
    node_restart(&node, RESTART_CLEAN);
    check_counts();
    cr_assert_eq(queue_count(node_queue(&node, "q")).ready, 0);
}
