/* Message groups, retries, timeouts and deduplication together, under seeded operations and crashes. */
#include "support/campaign.h"
#include "support/fixture.h"
#include "support/seeded.h"

enum { GROUP_COUNT = 5, WORKER_COUNT = 3, ORDER_MAX = 400, STEPS = 2500 };
enum { RETRY_MIN = 40, VISIBILITY = 500, DELIVERY_LIMIT = 3 };

/* What is published, perhaps several times. Its place is its key for deduplication, and its group follows from that. */
struct order {
    uint64_t number; /* Of the copy that was delivered, or zero. */
    bool confirmed, acked, rejected, dead;
    bool doubtful; /* A classic queue delivers before the sync, so a crash may have taken that copy, and its key. */
    unsigned deliveries, returns; /* The second counts only those that are sure to have been counted. */
    uint64_t due;
    uint64_t resumes_before_end; /* How often its group had been resumed at its last delivery. */
};

struct held_delivery {
    uint64_t id, since;
    size_t order;
};

struct worker {
    struct consumer consumer;
    struct ring held;
};

static struct run {
    uint64_t seed;
    struct seeded random;
    bool pauses, times_out, isolates, crashed;
    struct order orders[ORDER_MAX];
    size_t order_count;
    struct ring sent; /* The order of each publish that is not yet confirmed. */
    uint64_t last_number;
    struct {
        struct order *last;
        uint64_t resumes;
    } groups[GROUP_COUNT];
    struct worker workers[WORKER_COUNT];
    struct confirm_tracker *tracker;
    struct task confirm;
} run;

static struct {
    uint64_t duplicates, retries, deaths, timeouts;
} met;

#define EXPECT(condition) cr_assert(condition, "seed %ju: %s", (uintmax_t)run.seed, #condition)

static size_t roll(size_t limit)
{
    return seeded_below(&run.random, limit);
}

static bool may_have_timed_out(const struct held_delivery *held_delivery)
{
    return run.times_out && node.loop.now >= held_delivery->since + VISIBILITY;
}

static void check_group_is_free(size_t group)
{
    for (const struct worker *worker = run.workers; worker < run.workers + WORKER_COUNT; worker++) {
        for (size_t i = 0; i < worker->held.count; i++) {
            const struct held_delivery *held_delivery = ring_at(&worker->held, i);
            if (held_delivery->order % GROUP_COUNT == group)
                EXPECT(may_have_timed_out(held_delivery));
            met.timeouts += held_delivery->order % GROUP_COUNT == group;
        }
    }
}

static bool may_be_dead(const struct order *order)
{
    return order->rejected || order->deliveries > DELIVERY_LIMIT;
}

static void check_order(struct order *order, size_t group)
{
    const struct order *last = run.groups[group].last;
    if (last && last != order && !last->doubtful) {
        EXPECT(order->number > last->number);
        EXPECT(last->acked || may_be_dead(last));
        EXPECT(last->acked || !run.pauses || run.groups[group].resumes > last->resumes_before_end);
    }
    run.groups[group].last = order;
    order->resumes_before_end = run.groups[group].resumes;
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct numbered numbered;
    size_t place = numbered_header(delivery->message, "order");
    struct order *order = &run.orders[place];
    if (run.crashed)
        return;
    EXPECT(numbered_read(delivery->message, &numbered));
    if (order->doubtful && order->number != numbered.number)
        *order = (struct order){.confirmed = order->confirmed};
    order->doubtful = false;
    EXPECT(order->number == 0 || (order->number == numbered.number && delivery->redelivered));
    EXPECT(node.loop.wall >= order->due);
    order->number = numbered.number;
    order->returns = (unsigned)numbered_header(delivery->message, "x-delivery-count");
    EXPECT(order->returns <= MIN(order->deliveries, DELIVERY_LIMIT));
    order->deliveries++;
    met.retries += order->due != 0;
    check_group_is_free(place % GROUP_COUNT);
    check_order(order, place % GROUP_COUNT);
    RING_PUSH(&CONTAINER_OF(consumer, struct worker, consumer)->held, struct held_delivery) =
        (struct held_delivery){delivery->id, node.loop.now, place};
}

static bool has_room(struct consumer *consumer)
{
    return consumer != NULL;
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    EXPECT(!cause);
    ring_free(&CONTAINER_OF(consumer, struct worker, consumer)->held);
}

static void toggle(struct worker *worker)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    struct error err;
    if (worker->consumer.queue) {
        ring_free(&worker->held);
        queue_detach(&worker->consumer);
        return;
    }
    *worker = (struct worker){{.ops = &ops, .options.prefetch = (uint16_t)roll(4)}, RING_OF(struct held_delivery)};
    EXPECT(queue_attach(node_queue(&node, "q"), &worker->consumer, NO_TABLE, &err));
    queue_resume(&worker->consumer);
}

static void settle(struct worker *worker, enum outcome outcome)
{
    if (worker->held.count == 0)
        return;
    size_t place = roll(worker->held.count);
    struct held_delivery held_delivery = RING_AT(&worker->held, struct held_delivery, place);
    struct order *order = &run.orders[held_delivery.order];
    ring_remove(&worker->held, place, 1);
    order->acked |= outcome == OUTCOME_ACK;
    order->rejected |= outcome == OUTCOME_REJECT;
    if (outcome == OUTCOME_FAIL && !may_have_timed_out(&held_delivery))
        order->due = node.loop.wall + (uint64_t)RETRY_MIN * (order->returns + 1);
    queue_settle(&worker->consumer, &(struct settlement){held_delivery.id, 1, .outcome = outcome});
}

static void publish(void)
{
    bool repeats = run.order_count == ORDER_MAX || (run.order_count > 0 && roll(3) == 0);
    size_t place = repeats ? roll(run.order_count) : run.order_count++;
    met.duplicates += run.orders[place].confirmed;
    struct message *plain =
        numbered_create((struct numbered){++run.last_number, 16 + (uint32_t)roll(3000), (uint8_t)roll(9), false, 0});
    struct message *message =
        message_with_headers(plain, TABLE(ENTRY("order", field_long((int64_t)place)),
                                          ENTRY("key", field_int((int32_t)(place % GROUP_COUNT)))));
    struct confirm_token token = confirm_tracker_begin(run.tracker);
    RING_PUSH(&run.sent, size_t) = place;
    queue_publish(node_queue(&node, "q"), message, token);
    confirm_token_answer(token, 1, true);
    message_release(message);
    message_release(plain);
}

static void confirm(struct task *task)
{
    uint64_t last;
    bool accepted;
    for (uint64_t count; (count = take_confirm_run(run.tracker, &last, &accepted));)
        for (; count > 0; count--, ring_pop(&run.sent))
            run.orders[RING_AT(&run.sent, size_t, 0)].confirmed |= accepted && !run.crashed;
}

static void resume(size_t group)
{
    struct query query = {.kind = QUERY_RESUME_GROUP};
    buffer_format(&query.question, "%zu", group);
    run.groups[group].resumes++;
    queue_ask(node_queue(&node, "q"), &query);
    query_reset(&query);
}

static void connect_publisher(void)
{
    run.sent = RING_OF(size_t);
    run.confirm.run = confirm;
    run.tracker = confirm_tracker_create(&node.loop, &run.confirm);
}

static void disconnect_publisher(void)
{
    confirm_tracker_abandon(run.tracker);
    ring_free(&run.sent);
}

static void crash(void)
{
    bool all_is_durable = roll(2);
    if (all_is_durable)
        node_settle(&node);
    disconnect_publisher();
    run.crashed = true;
    node_restart(&node, roll(2) ? RESTART_POWER_CUT : RESTART_KILL);
    run.crashed = false;
    connect_publisher();
    for (struct order *order = run.orders; !all_is_durable && order < run.orders + run.order_count; order++) {
        order->due = 0;
        order->doubtful |= !order->confirmed && node_queue(&node, "q")->identity->spec.type == QUEUE_CLASSIC;
    }
}

static void act(void)
{
    static const enum outcome outcomes[] = {OUTCOME_ACK,  OUTCOME_ACK,  OUTCOME_ACK,     OUTCOME_ACK,
                                            OUTCOME_FAIL, OUTCOME_FAIL, OUTCOME_REQUEUE, OUTCOME_REJECT};
    size_t choice = roll(200);
    if (choice < 35)
        publish();
    else if (choice < 90)
        settle(&run.workers[roll(WORKER_COUNT)], outcomes[roll(LENGTH(outcomes))]);
    else if (choice < 96)
        toggle(&run.workers[roll(WORKER_COUNT)]);
    else if (choice < 102)
        resume(roll(GROUP_COUNT));
    else if (choice < 115)
        node_pass_time(&node, roll(120));
    else if (choice < 116)
        crash();
    else
        node_step(&node);
}

static void drain(void)
{
    struct queue *queue = node_queue(&node, "q");
    for (unsigned rounds = 0; queue_count(queue).ready || queue_count(queue).unacked; rounds++) {
        EXPECT(rounds < 10 * ORDER_MAX);
        for (struct worker *worker = run.workers; worker < run.workers + WORKER_COUNT; worker++) {
            if (!worker->consumer.queue)
                toggle(worker);
            while (worker->held.count)
                settle(worker, OUTCOME_ACK);
        }
        resume(rounds % GROUP_COUNT);
        node_pass_time(&node, RETRY_MIN);
    }
}

static void note_dead_letters(void)
{
    struct query query = {.kind = QUERY_PEEK, .request.done.run = confirm};
    buffer_add_varint(&query.question, 0);
    buffer_add_varint(&query.question, UINT32_MAX);
    queue_ask(node_queue(&node, "dead"), &query);
    node_settle(&node);
    for (struct scanner in = scanner_of(buffer_bytes(&query.answer)); in.rest.size; met.deaths++) {
        scan_varint(&in);
        scan_u8(&in);
        struct message *letter = remote_scan_message(&in);
        run.orders[numbered_header(letter, "order")].dead = true;
        message_release(letter);
    }
    query_reset(&query);
}

static void check_all_are_accounted_for(void)
{
    note_dead_letters();
    for (const struct order *order = run.orders; order < run.orders + run.order_count; order++) {
        EXPECT(!order->confirmed || order->acked || order->dead);
        EXPECT(!order->dead || may_be_dead(order));
    }
}

static void declare(enum queue_type type)
{
    struct buffer arguments = {0};
    buffer_add(&arguments, TABLE(ENTRY("x-message-group-header", field_string("key")),
                                 ENTRY("x-message-group-on-failure", field_string(run.pauses ? "pause" : "continue")),
                                 ENTRY("x-delayed-retry-type", field_string("failed")),
                                 ENTRY("x-delayed-retry-min", field_int(RETRY_MIN)),
                                 ENTRY("x-delivery-limit", field_int(DELIVERY_LIMIT)),
                                 ENTRY("x-deduplication-window", field_int(INT32_MAX)),
                                 ENTRY("x-deduplication-header", field_string("order")),
                                 ENTRY("x-dead-letter-exchange", field_string("")),
                                 ENTRY("x-dead-letter-routing-key", field_string("dead"))));
    table_add_boolean(&arguments, BYTES("x-isolate-failures"), run.isolates);
    if (run.times_out)
        table_add_u64(&arguments, BYTES("x-visibility-timeout"), FIELD_INT64, VISIBILITY);
    fixture_declare("dead", QUEUE_QUORUM);
    node_declare(&node, queue_spec_of("q", type, literal_keep(&arguments)));
}

static void run_seed(enum queue_type type, uint64_t seed)
{
    run = (struct run){.seed = seed, .random = {seed}, .pauses = seed & 1, .times_out = seed & 2, .isolates = seed & 4};
    node_init(&node, seed);
    /* With little memory, blocked messages are packed and read back. */
    node.options.cache_budget = seed & 8 ? 32 * KIB : MIB;
    node_start(&node);
    declare(type);
    connect_publisher();
    for (unsigned step = 0; step < STEPS; step++)
        act();
    node_settle(&node);
    drain();
    check_all_are_accounted_for();
    disconnect_publisher();
    node_stop(&node);
    node_free(&node);
}

TEST_ON_CLASSIC_AND_QUORUM(reliable_model, groups_keep_their_order_and_nothing_is_lost_or_repeated)
{
    uint64_t first = campaign_setting("LEVERET_SEED", 0), count = campaign_setting("LEVERET_SEEDS", 16);
    for (uint64_t seed = first; seed < first + count; seed++)
        run_seed(type, seed);
    cr_assert(count < 16 || (met.duplicates && met.retries && met.deaths && met.timeouts));
}
