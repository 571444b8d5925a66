/* fixture.h: the node of a directed test, and the usual ways to repeat a test. Each test is a process of its own. */
#pragma once

#include "support/captured_log.h"
#include "support/traffic.h"

extern struct node node;

/* A suite whose tests begin with `node` started. */
#define NODE_SUITE(suite) TestSuite(suite, .init = fixture_begin, .fini = fixture_end)

/* The body has `type`, and runs once for each that the macro names. */
#define TEST_ON_CLASSIC_AND_QUORUM(suite, name)                                                                        \
    TEST_RUN_(suite, name, classic, QUEUE_CLASSIC) TEST_RUN_(suite, name, quorum, QUEUE_QUORUM) TEST_BODY_(suite, name)
#define TEST_ON_EVERY_TYPE(suite, name)                                                                                \
    TEST_RUN_(suite, name, stream, QUEUE_STREAM) TEST_ON_CLASSIC_AND_QUORUM(suite, name)

#define TEST_BODY_(suite, name) static void suite##_##name(enum queue_type type)
#define TEST_RUN_(suite, name, suffix, type)                                                                           \
    TEST_BODY_(suite, name);                                                                                           \
    Test(suite, name##_on_##suffix)                                                                                    \
    {                                                                                                                  \
        suite##_##name(type);                                                                                          \
    }

void fixture_begin(void);
void fixture_end(void);
/* A durable queue whose segments, whatever its type, have the node's size. */
struct queue *fixture_declare(const char *name, enum queue_type type);
/* The path of the queue's segment of that rank, from the oldest file on. */
struct sim_path fixture_segment(const char *queue, size_t rank);
/* Journals the queue's first segment once more, from another index on: a contradiction under right checksums. */
void fixture_list_segment_twice(const char *queue);
/* As traffic_peek(), but without the marks of redelivery, for where they are not the subject. */
const char *fixture_numbers(const char *queue);
