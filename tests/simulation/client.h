/* client.h: an AMQP client with one channel, on a host of the world. Its messages are persistent and mandatory, and
 * are known by a number with which their bodies begin. Sending never waits: the answers come as the world runs.
 * Ownership: it must stay where it is from test_client_open() until test_client_close(). Zeroed, it is closed. */
#pragma once

#include "amqp/codec/method.h"
#include "core/base/ranges.h"
#include "simulation/world.h"

enum client_event { EVENT_CONFIRMED, EVENT_REFUSED, EVENT_RETURNED, EVENT_DELIVERED, EVENT_COUNT };

struct test_client {
    struct host *host;
    /* May be NULL. It may send. */
    void (*observe)(struct test_client *client, enum client_event event, uint64_t number);
    void *context;
    bool is_stalled; /* It reads nothing; see test_client_unstall(). */

    struct ranges seen[EVENT_COUNT];
    uint64_t counts[EVENT_COUNT];
    unsigned answers_due, cancels;
    uint16_t close_code; /* Zero unless the broker has closed the channel or the connection. */

    struct link link;
    bool has_link, is_paused;
    struct buffer input;
    struct task give_input, take_output;
    struct ring unconfirmed; /* Of numbers. */
    uint64_t last_confirmed_tag;
    bool takes_confirms;
    enum client_event content; /* What the body that comes next is. */
    bool awaits_body;
};

/* Logs in as guest, and opens the channel. The host must be ready. */
void test_client_open(struct test_client *client, struct host *host);
/* Hangs up. */
void test_client_close(struct test_client *client);
void test_client_unstall(struct test_client *client);

static inline bool test_client_is_open(const struct test_client *client)
{
    return client->has_link && client->close_code == 0;
}

static inline bool test_client_is_idle(const struct test_client *client)
{
    return !test_client_is_open(client) || (client->answers_due == 0 && client->unconfirmed.count == 0);
}

/* Sends a method that has an answer. The arguments are as for pack(). */
void test_client_call(struct test_client *client, enum method method, const char *layout, ...);
void test_client_select_confirms(struct test_client *client);

enum { DECLARE_DURABLE = 2, DECLARE_EXCLUSIVE = 4, DECLARE_AUTO_DELETE = 8 };
enum { DELETE_IF_UNUSED = 1, DELETE_IF_EMPTY = 2 };

void test_client_declare(struct test_client *client, const char *queue, unsigned flags, struct bytes arguments);
void test_client_delete(struct test_client *client, const char *queue, unsigned flags);
void test_client_bind(struct test_client *client, const char *queue, const char *exchange);
void test_client_consume(struct test_client *client, const char *queue, struct bytes arguments);
void test_client_get(struct test_client *client, const char *queue);
/* All that it holds, or with `tag` those up to it. */
void test_client_nack(struct test_client *client, uint64_t tag, bool requeues);
/* All that it holds. */
void test_client_ack(struct test_client *client);

struct test_publish {
    const char *exchange, *key; /* NULL for empty. */
    uint64_t number;
    size_t size; /* Of the body, if it is to be more than the number. */
};

void test_client_publish(struct test_client *client, struct test_publish publish);
