/* clients.h: the AMQP clients of a directed test on the trio. They last until the test ends. */
#pragma once

#include "simulation/client.h"
#include "simulation/trio.h"

#define CLIENTS_SUITE(suite) TestSuite(suite, .init = trio_begin, .fini = clients_end)

#define QUORUM_ARGUMENTS(...) TABLE(ENTRY("x-queue-type", field_string("quorum")), ##__VA_ARGS__)

void clients_end(void);
/* Both return once it has logged in. The second takes confirms. */
struct test_client *connect_to(unsigned host);
struct test_client *publisher_on(unsigned host);
/* Runs until all that it has sent is answered, and returns whether its channel is still open. */
bool await_answers(struct test_client *client);
/* A durable queue, through a client of its own. */
void declare_on(unsigned host, const char *queue, struct bytes arguments);
void publish_range(struct test_client *client, struct test_publish first, uint64_t count);
/* At the host that serves the queue, which some host must. */
struct queue_counts counts_of_queue(const char *queue);
