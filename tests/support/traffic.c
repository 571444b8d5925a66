#include "support/traffic.h"

#include <inttypes.h>

static void take_outcomes(struct task *task)
{
    struct test_sender *sender = CONTAINER_OF(task, struct test_sender, wake);
    bool accepted;
    for (uint64_t count, last; (count = take_confirm_run(sender->tracker, &last, &accepted));)
        *(accepted ? &sender->confirmed : &sender->refused) += count;
}

void test_sender_open(struct test_sender *sender, struct node *node)
{
    *sender =
        (struct test_sender){.tracker = confirm_tracker_create(&node->loop, &sender->wake), .wake.run = take_outcomes};
}

void test_sender_close(struct test_sender *sender)
{
    confirm_tracker_abandon(sender->tracker);
}

bool test_sender_publish(struct test_sender *sender, struct queue *queue, struct numbered numbered)
{
    struct message *message = numbered_create(numbered);
    struct confirm_token token = confirm_tracker_begin(sender->tracker);
    bool room = queue_publish(queue, message, token);
    confirm_token_answer(token, 1, true);
    message_release(message);
    return room;
}

void traffic_fill(struct node *node, const char *queue, struct range numbers, uint32_t size)
{
    struct test_sender sender;
    test_sender_open(&sender, node);
    for (uint64_t number = numbers.first; number < numbers.end; number++) {
        test_sender_publish(&sender, node_queue(node, queue), (struct numbered){.number = number, .size = size});
        node_settle(node);
    }
    cr_assert_eq(sender.confirmed, numbers.end - numbers.first);
    test_sender_close(&sender);
}

static bool has_room(struct consumer *consumer)
{
    return true;
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct sink *sink = CONTAINER_OF(consumer, struct sink, consumer);
    struct numbered numbered = {0};
    if (!numbered_read(delivery->message, &numbered) || delivery->id != sink->received.count)
        cr_assert_fail("delivery %u is damaged, or has another id", sink->received.count);
    RING_PUSH(&sink->received, struct received) = (struct received){
        .number = numbered.number,
        .delivery_count = numbered_header(delivery->message, "x-delivery-count"),
        .offset = numbered_header(delivery->message, "x-stream-offset"),
        .redelivered = delivery->redelivered,
    };
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    struct sink *sink = CONTAINER_OF(consumer, struct sink, consumer);
    sink->dropped = true;
    if (cause)
        sink->cause = *cause;
}

void sink_init(struct sink *sink, uint16_t prefetch)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    *sink =
        (struct sink){.consumer = {.ops = &ops, .options.prefetch = prefetch}, .received = RING_OF(struct received)};
}

void sink_open_with(struct sink *sink, struct node *node, const char *queue, uint16_t prefetch, struct bytes arguments)
{
    struct error err;
    sink_init(sink, prefetch);
    if (!queue_attach(node_queue(node, queue), &sink->consumer, arguments, &err))
        cr_assert_fail("%s", err.text);
    queue_resume(&sink->consumer);
    node_settle(node);
}

void sink_open(struct sink *sink, struct node *node, const char *queue, uint16_t prefetch)
{
    cr_assert_not_null(node_queue(node, queue), "there is no queue %s", queue);
    bool is_stream = node_queue(node, queue)->identity->spec.type == QUEUE_STREAM;
    struct bytes arguments = is_stream ? TABLE(ENTRY("x-stream-offset", field_string("first"))) : NO_TABLE;
    sink_open_with(sink, node, queue, prefetch, arguments);
}

void sink_close(struct sink *sink)
{
    queue_detach(&sink->consumer);
    ring_free(&sink->received);
}

const struct received *sink_at(const struct sink *sink, size_t id)
{
    assert(id < sink->received.count);
    return ring_at(&sink->received, id);
}

void sink_settle(struct sink *sink, struct range ids, enum outcome outcome)
{
    struct settlement settlement = {.first_id = ids.first, .count = ids.end - ids.first, .outcome = outcome};
    queue_settle(&sink->consumer, &settlement);
}

static bool continues_run(const struct sink *sink, size_t id)
{
    return id < sink->received.count && sink_at(sink, id)->number == sink_at(sink, id - 1)->number + 1 &&
           sink_at(sink, id)->redelivered == sink_at(sink, id - 1)->redelivered;
}

const char *sink_text(const struct sink *sink)
{
    struct buffer text = {0};
    for (size_t first = 0, end; first < sink->received.count; first = end) {
        for (end = first + 1; continues_run(sink, end);)
            end++;
        buffer_format(&text, "%s%" PRIu64, first ? " " : "", sink_at(sink, first)->number);
        if (end > first + 1)
            buffer_format(&text, "-%" PRIu64, sink_at(sink, end - 1)->number);
        if (sink_at(sink, first)->redelivered)
            buffer_add_u8(&text, '*');
    }
    buffer_add_u8(&text, 0);
    return (const char *)literal_keep(&text).data;
}

static const char *read_all(struct node *node, const char *queue, bool acknowledge)
{
    struct sink sink;
    sink_open(&sink, node, queue, UINT16_MAX);
    cr_assert(!sink.dropped, "%s", sink.cause.text);
    const char *text = sink_text(&sink);
    if (acknowledge)
        sink_settle(&sink, (struct range){0, sink.received.count}, OUTCOME_ACK);
    sink_close(&sink);
    node_settle(node);
    return text;
}

const char *traffic_peek(struct node *node, const char *queue)
{
    return read_all(node, queue, false);
}

const char *traffic_drain(struct node *node, const char *queue)
{
    return read_all(node, queue, true);
}
