/* The confirm rule for the broker's own senders: dead letters, delayed messages and redrive. None settles a message
 * that missed a deleted queue, or that found no queue on a node that is cut off. */
#include "broker/jobs/mover.h"
#include "broker/routing/route.h"
#include "support/fixture.h"

NODE_SUITE(rerouting);

enum { SECOND = 1000, SIZE = 100 };

/* Named after the routing key of numbered messages, which they must keep to be read. */
#define TARGET "numbered"

static unsigned missed_count;
static bool is_cut_off;

static bool tell_cut_off(struct queue_host *host)
{
    return is_cut_off;
}

static void set_cut_off(bool value)
{
    is_cut_off = value;
    node.broker->host.is_cut_off = tell_cut_off;
}

static bool miss(struct queue *queue, struct message *message, struct confirm_token token)
{
    missed_count++;
    confirm_token_expect(token);
    confirm_token_miss(token, message);
    return true;
}

/* From here on the queue answers as the proxy of one that is being deleted does. */
static void begin_missing(const char *name)
{
    static struct queue_ops ops;
    struct queue *queue = node_queue(&node, name);
    ops = *queue->ops;
    ops.publish = miss;
    queue->ops = &ops;
}

static void redeclare(const char *name)
{
    node_delete(&node, name);
    fixture_declare(name, QUEUE_QUORUM);
    node_pass_time(&node, 2 * SECOND);
}

static void bind_queue(const char *exchange, const char *queue)
{
    struct call call;
    struct binding_names names = {.source = bytes_of(exchange),
                                  .kind = DESTINATION_QUEUE,
                                  .destination = bytes_of(queue),
                                  .key = BYTES(""),
                                  .arguments = NO_TABLE};
    cr_assert(node_finish(&node, &call, broker_bind(&node.guest, names, call_begin(&call))));
}

static void declare_exchange(const char *name, const char *type, struct bytes arguments)
{
    struct call call;
    struct exchange_spec spec = {.name = bytes_of(name), .durable = true, .arguments = arguments};
    cr_assert(node_finish(&node, &call, broker_declare_exchange(&node.guest, spec, bytes_of(type), call_begin(&call))));
}

static uint64_t count_ready(const char *queue)
{
    return queue_count(node_queue(&node, queue)).ready;
}

static void reject_three(const char *queue, const char *exchange, const char *strategy)
{
    node_declare(&node, queue_spec_of(queue, QUEUE_QUORUM,
                                      TABLE(ENTRY("x-dead-letter-exchange", field_string(exchange)),
                                            ENTRY("x-dead-letter-strategy", field_string(strategy)),
                                            ENTRY("x-overflow", field_string("reject-publish")))));
    traffic_fill(&node, queue, (struct range){0, 3}, SIZE);
    struct sink sink;
    sink_open(&sink, &node, queue, 3);
    sink_settle(&sink, (struct range){0, 3}, OUTCOME_REJECT);
    sink_close(&sink);
    node_pass_time(&node, SECOND);
}

static void expect_dead_letters_to_be_routed_again(const char *strategy)
{
    fixture_declare("steady", QUEUE_CLASSIC);
    fixture_declare("old", QUEUE_QUORUM);
    fixture_declare("new", QUEUE_QUORUM);
    bind_queue("amq.fanout", "steady");
    bind_queue("amq.fanout", "old");
    begin_missing("old");
    reject_three("source", "amq.fanout", strategy);
    cr_assert_eq(queue_count(node_queue(&node, "source")).dead_letters, 3);
    cr_assert_lt(missed_count, 100, "it retries in a busy loop");

    bind_queue("amq.fanout", "new");
    node_delete(&node, "old");
    node_pass_time(&node, SECOND);
    cr_assert_eq(count_ready("steady"), 3);
    cr_assert_eq(count_ready("new"), 3);
    cr_assert_eq(queue_count(node_queue(&node, "source")).dead_letters, 0);
    cr_assert_eq(node.broker->host.losses.dead_lettered[DEATH_REJECTED], 3);
}

Test(rerouting, a_missed_dead_letter_goes_only_to_the_queues_that_lack_it_at_most_once)
{
    expect_dead_letters_to_be_routed_again("at-most-once");
}

Test(rerouting, a_missed_dead_letter_goes_only_to_the_queues_that_lack_it_at_least_once)
{
    expect_dead_letters_to_be_routed_again("at-least-once");
}

Test(rerouting, an_at_least_once_dead_letter_outlasts_its_deleted_target)
{
    fixture_declare(TARGET, QUEUE_QUORUM);
    begin_missing(TARGET);
    reject_three("source", "", "at-least-once");
    node_delete(&node, TARGET);
    node_pass_time(&node, 5 * SECOND);
    fixture_declare(TARGET, QUEUE_QUORUM);
    node_pass_time(&node, 2 * SECOND);
    cr_assert_str_eq(fixture_numbers(TARGET), "0-2");
}

Test(rerouting, a_dead_letter_that_finds_no_queue_waits_while_the_node_is_cut_off)
{
    set_cut_off(true);
    reject_three("unbound", "amq.fanout", "at-most-once");
    reject_three("early", "later", "at-most-once");
    fixture_declare(TARGET, QUEUE_QUORUM);
    declare_exchange("later", "fanout", NO_TABLE);
    bind_queue("amq.fanout", TARGET);
    bind_queue("later", TARGET);
    node_pass_time(&node, SECOND);
    cr_assert_eq(count_ready(TARGET), 6);

    reject_three("nowhere", "amq.direct", "at-most-once");
    cr_assert_eq(node.broker->host.losses.dropped[DEATH_REJECTED], 0);
    set_cut_off(false);
    node_pass_time(&node, SECOND);
    cr_assert_eq(node.broker->host.losses.dropped[DEATH_REJECTED], 3);
}

static void publish_delayed(void)
{
    struct message *plain = literal_message("", TABLE(ENTRY("x-delay", field_int(10))), BYTES(""));
    struct message_parts parts = message_parts(plain);
    parts.exchange = BYTES("delayed");
    struct message *message = message_create(&parts);
    struct route route = ROUTE_EMPTY;
    cr_assert(route_collect(&route, node.guest.vhost, message));
    cr_assert_eq(route.queues.count, 1);
    queue_publish(route_queue(&route, 0), message, (struct confirm_token){0});
    route_free(&route);
    message_release(message);
    message_release(plain);
    node_pass_time(&node, SECOND);
}

static void declare_delayed_exchange(void)
{
    declare_exchange("delayed", "x-delayed-message", TABLE(ENTRY("x-delayed-type", field_string("fanout"))));
}

Test(rerouting, a_missed_delayed_message_goes_only_to_the_queues_that_lack_it)
{
    declare_delayed_exchange();
    fixture_declare("steady", QUEUE_CLASSIC);
    fixture_declare("old", QUEUE_QUORUM);
    fixture_declare("new", QUEUE_QUORUM);
    bind_queue("delayed", "steady");
    bind_queue("delayed", "old");
    begin_missing("old");
    publish_delayed();
    cr_assert(missed_count > 0 && missed_count < 100);
    bind_queue("delayed", "new");
    node_delete(&node, "old");
    node_pass_time(&node, 2 * SECOND);
    cr_assert_eq(count_ready("steady"), 1);
    cr_assert_eq(count_ready("new"), 1);
}

Test(rerouting, a_delayed_message_that_finds_no_queue_waits_while_the_node_is_cut_off)
{
    declare_delayed_exchange();
    set_cut_off(true);
    publish_delayed();
    fixture_declare(TARGET, QUEUE_QUORUM);
    bind_queue("delayed", TARGET);
    node_pass_time(&node, SECOND);
    cr_assert_eq(count_ready(TARGET), 1);
    cr_assert_eq(meter_total(node.broker->meters.node, COUNTERS(COUNT_DROP_UNROUTABLE)), 0);
}

static struct mover *begin_redrive_that_misses(struct call *call)
{
    fixture_declare(TARGET, QUEUE_QUORUM);
    reject_three("source", "", "at-most-once");
    begin_missing("source");
    struct mover *redrive =
        mover_start(&node.guest, BYTES(TARGET), (struct move_selection){.count = UINT32_MAX}, call_begin(call));
    node_pass_time(&node, SECOND);
    cr_assert(!call->done && missed_count > 0 && missed_count < 100);
    return redrive;
}

Test(rerouting, a_missed_redrive_goes_to_the_new_queue_of_that_name)
{
    struct call call;
    struct mover *redrive = begin_redrive_that_misses(&call);
    redeclare("source");
    cr_assert(call.done && !request_failed(&call.request) && call.request.count == 3);
    mover_end(redrive);
    cr_assert_str_eq(fixture_numbers("source"), "0-2");
    cr_assert_str_eq(fixture_numbers(TARGET), "");
}

Test(rerouting, a_missed_redrive_leaves_its_letters_if_the_queue_has_gone)
{
    struct call call;
    struct mover *redrive = begin_redrive_that_misses(&call);
    node_delete(&node, "source");
    node_pass_time(&node, SECOND);
    cr_assert(call.done && call.request.count == 0);
    mover_end(redrive);
    cr_assert_str_eq(fixture_numbers(TARGET), "0-2");
}

/* ---- The memory that a redrive holds, to be able to send again ---- */

static struct ring unanswered = RING_OF(struct confirm_token);

static bool take_without_answer(struct queue *queue, struct message *message, struct confirm_token token)
{
    confirm_token_expect(token);
    *(struct confirm_token *)ring_push(&unanswered) = token;
    return true;
}

Test(rerouting, a_redrive_holds_a_bounded_size_of_unconfirmed_letters)
{
    enum { COUNT = 80 };
    fixture_declare(TARGET, QUEUE_QUORUM);
    node_declare(&node,
                 queue_spec_of("source", QUEUE_QUORUM, TABLE(ENTRY("x-dead-letter-exchange", field_string("")))));
    traffic_fill(&node, "source", (struct range){0, COUNT}, NUMBERED_SIZE_MAX);
    struct sink sink;
    sink_open(&sink, &node, "source", COUNT);
    sink_settle(&sink, (struct range){0, COUNT}, OUTCOME_REJECT);
    sink_close(&sink);
    node_pass_time(&node, SECOND);

    struct queue *source = node_queue(&node, "source");
    const struct queue_ops *usual = source->ops;
    struct queue_ops ops = *usual;
    ops.publish = take_without_answer;
    source->ops = &ops;
    struct call call;
    struct mover *redrive =
        mover_start(&node.guest, BYTES(TARGET), (struct move_selection){.count = UINT32_MAX}, call_begin(&call));
    node_pass_time(&node, SECOND);
    cr_assert(unanswered.count > 0 && unanswered.count <= 32 * MIB / NUMBERED_SIZE_MAX, "%u", unanswered.count);

    source->ops = usual;
    for (size_t i = 0; i < unanswered.count; i++)
        confirm_token_answer(*(struct confirm_token *)ring_at(&unanswered, i), 1, true);
    ring_free(&unanswered);
    node_pass_time(&node, SECOND);
    cr_assert(call.done && call.request.count == COUNT);
    mover_end(redrive);
}
