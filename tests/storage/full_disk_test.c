/* Floods queues until the disk is full, with disk threads that stall at random, and then lets consumers drain them.
 * Every message must come through, with no help from outside.
 * LEVERET_SEED chooses the first seed, and LEVERET_SEEDS how many to run. */
#include <inttypes.h>

#include "support/campaign.h"
#include "support/traffic.h"

enum {
    QUEUES_MAX = 3,
    PREFETCH = 100,
    TIMEOUT = 30000, /* Simulated milliseconds without a confirm or a delivery. */
    QUICK_SEEDS = 40,
};

struct flow {
    char name[2];
    struct test_sender sender;
    struct sink sink;
    uint64_t sent, settled;
    bool waits; /* Like a connection, it learns of congestion only from a message that is still taken. */
    bool is_read;
};

struct flood {
    uint64_t seed;
    struct seeded random;
    struct node node;
    struct flow flows[QUEUES_MAX];
    size_t flow_count;
    uint32_t size;          /* Of a message. */
    uint64_t count, window; /* Of messages for each queue: in all, and ahead of their confirms. */
    bool was_full;
};

static void start_node(struct flood *flood)
{
    struct node *node = &flood->node;
    node_init(node, flood->seed);
    /* In the proportions of the defaults. */
    node->segment_size = MIB << seeded_below(&flood->random, 3);
    node->limits.tail_budget = node->segment_size / 2;
    node->limits.journal_size = 4 * node->segment_size;
    node_start(node);
}

static void begin(struct flood *flood, uint64_t seed)
{
    *flood = (struct flood){.seed = seed, .random = {seed}};
    struct node *node = &flood->node;
    start_node(flood);
    flood->flow_count = 1 + seeded_below(&flood->random, QUEUES_MAX);
    for (size_t i = 0; i < flood->flow_count; i++) {
        struct flow *flow = &flood->flows[i];
        flow->name[0] = (char)('a' + i);
        enum queue_type type = seeded_one_in(&flood->random, 2) ? QUEUE_CLASSIC : QUEUE_QUORUM;
        node_declare(node, queue_spec_of(flow->name, type, BYTES("")));
        test_sender_open(&flow->sender, node);
    }
    uint64_t space = MIB + seeded_below(&flood->random, 3 * node->segment_size);
    node->disk->capacity = sim_disk_usage(node->disk, "*") + space;
    flood->size = 4 * KIB << seeded_below(&flood->random, 7);
    flood->count = 2 * node->disk->capacity / flood->size / flood->flow_count;
    flood->window = 1 + seeded_below(&flood->random, 2 * node->segment_size / flood->size);
}

static void publish(struct flood *flood, struct flow *flow)
{
    struct queue *queue = node_queue(&flood->node, flow->name);
    uint64_t burst = 1 + seeded_below(&flood->random, 1 + 256 * KIB / flood->size);
    uint64_t end = MIN(MIN(flow->sent + burst, flood->count), flow->sender.confirmed + flood->window);
    flow->waits &= store_congested(flood->node.store);
    while (flow->sent < end && !flow->waits)
        flow->waits =
            !test_sender_publish(&flow->sender, queue, (struct numbered){.number = flow->sent++, .size = flood->size});
}

static void consume(struct flood *flood, struct flow *flow)
{
    if (!flow->is_read && flood->was_full) {
        sink_open(&flow->sink, &flood->node, flow->name, PREFETCH);
        flow->is_read = true;
    }
    uint64_t held = flow->sink.received.count - flow->settled;
    if (held == 0)
        return;
    uint64_t end = flow->settled + 1 + seeded_below(&flood->random, held);
    sink_settle(&flow->sink, (struct range){flow->settled, end}, OUTCOME_ACK);
    flow->settled = end;
}

static void take_turn(struct flood *flood)
{
    struct node *node = &flood->node;
    struct seeded *random = &flood->random;
    struct flow *flow = &flood->flows[seeded_below(random, flood->flow_count)];
    flood->was_full |= store_is_full(node->store);
    (seeded_one_in(random, 2) ? publish : consume)(flood, flow);
    node->disk->stalled[seeded_below(random, DISK_WORKER_COUNT)] = seeded_one_in(random, 4);
    for (size_t steps = seeded_below(random, 4); steps > 0; steps--)
        node_step(node);
    if (seeded_one_in(random, 16))
        node_pass_time(node, seeded_below(random, 200));
}

static uint64_t progress(const struct flood *flood)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < flood->flow_count; i++)
        sum += flood->flows[i].sender.confirmed + flood->flows[i].settled;
    return sum;
}

static void end(struct flood *flood)
{
    memset(flood->node.disk->stalled, 0, sizeof flood->node.disk->stalled);
    for (size_t i = 0; i < flood->flow_count; i++) {
        struct flow *flow = &flood->flows[i];
        for (uint64_t id = 0; id < flood->count; id++)
            cr_assert_eq(sink_at(&flow->sink, id)->number, id, "seed %" PRIu64, flood->seed);
        sink_close(&flow->sink);
        test_sender_close(&flow->sender);
    }
    node_free(&flood->node);
}

static void run_flood(uint64_t seed)
{
    struct flood flood;
    begin(&flood, seed);
    uint64_t reached = 0, since = flood.node.loop.now;
    while (reached < 2 * flood.count * flood.flow_count) {
        take_turn(&flood);
        if (progress(&flood) > reached)
            since = flood.node.loop.now;
        reached = progress(&flood);
        cr_assert_lt(flood.node.loop.now - since, TIMEOUT, "seed %" PRIu64 " is stuck", seed);
    }
    end(&flood);
}

Test(full_disk, consumers_drain_it_and_publishers_go_on)
{
    uint64_t first = campaign_setting("LEVERET_SEED", 1), count = campaign_setting("LEVERET_SEEDS", QUICK_SEEDS);
    for (uint64_t seed = first; seed < first + count; seed++)
        run_flood(seed);
}
