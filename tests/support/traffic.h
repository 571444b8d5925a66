/* traffic.h: a publisher and a consumer of numbered messages, for directed tests. */
#pragma once

#include "support/node.h"
#include "support/numbered.h"

struct test_sender {
    struct confirm_tracker *tracker;
    struct task wake;
    uint64_t confirmed, refused;
};

void test_sender_open(struct test_sender *sender, struct node *node);
void test_sender_close(struct test_sender *sender);
/* As queue_publish(). */
bool test_sender_publish(struct test_sender *sender, struct queue *queue, struct numbered numbered);
/* Publishes persistent messages with those numbers, each confirmed before the next and so in an entry of its own. */
void traffic_fill(struct node *node, const char *queue, struct range numbers, uint32_t size);

/* What a sink was given. Its place among them is the id of the delivery. */
struct received {
    uint64_t number, delivery_count, offset;
    bool redelivered;
};

/* Fails the test at a message that is damaged. */
struct sink {
    struct consumer consumer;
    struct ring received;
    bool dropped;
    struct error cause; /* Of the drop, if it had one. */
};

/* Ready to be attached. */
void sink_init(struct sink *sink, uint16_t prefetch);
/* Attaches it and settles the node. A stream is read from its first message. */
void sink_open(struct sink *sink, struct node *node, const char *queue, uint16_t prefetch);
void sink_open_with(struct sink *sink, struct node *node, const char *queue, uint16_t prefetch, struct bytes arguments);
void sink_close(struct sink *sink);
const struct received *sink_at(const struct sink *sink, size_t id);
void sink_settle(struct sink *sink, struct range ids, enum outcome outcome);
/* The numbers received, in runs, with a star for redelivery: "0-4* 7 9-12". It lasts until the process ends. */
const char *sink_text(const struct sink *sink);

/* The text of a sink that takes all that the queue will give, and then gives it back. */
const char *traffic_peek(struct node *node, const char *queue);
/* The same, but it acknowledges all. */
const char *traffic_drain(struct node *node, const char *queue);
