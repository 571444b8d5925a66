#include "simulation/clients.h"

static struct ring clients = {.item_size = sizeof(struct test_client *)};

void clients_end(void)
{
    trio_end();
    for (size_t i = 0; i < clients.count; i++) {
        struct test_client *client = RING_AT(&clients, struct test_client *, i);
        test_client_close(client);
        free(client);
    }
    ring_free(&clients);
}

bool await_answers(struct test_client *client)
{
    for (uint64_t deadline = world->now + 30000; !test_client_is_idle(client); world_run(world, 1))
        HISTORY_CHECK(&history, world->now < deadline, "a client gets no answer");
    return test_client_is_open(client);
}

struct test_client *connect_to(unsigned host)
{
    struct test_client *client = RING_PUSH(&clients, struct test_client *) = xmalloc(sizeof *client);
    test_client_open(client, &hosts[host]);
    cr_assert(await_answers(client));
    return client;
}

struct test_client *publisher_on(unsigned host)
{
    struct test_client *client = connect_to(host);
    test_client_select_confirms(client);
    cr_assert(await_answers(client));
    return client;
}

void declare_on(unsigned host, const char *queue, struct bytes arguments)
{
    struct test_client *client = connect_to(host);
    test_client_declare(client, queue, DECLARE_DURABLE, arguments);
    cr_assert(await_answers(client));
}

void publish_range(struct test_client *client, struct test_publish first, uint64_t count)
{
    for (; count > 0; count--, first.number++)
        test_client_publish(client, first);
}

struct queue_counts counts_of_queue(const char *queue)
{
    for (unsigned i = 0; i < world->host_count; i++) {
        const struct declared_queue *found = host_is_ready(&hosts[i]) ? trio_find(&hosts[i], queue) : NULL;
        if (found && declared_queue_is_served_here(found))
            return queue_count(found->local);
    }
    cr_assert_fail("no host serves %s", queue);
    return (struct queue_counts){0};
}
