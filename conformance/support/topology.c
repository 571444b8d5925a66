#include "support/topology.h"

#include "support/check.h"
#include "support/scratch.h"
#include "support/table.h"

static struct queue *queues;
static struct exchange *exchanges;

/* Waits for the answer to a method. Returns 0 if it is `reply`, or the code with which the channel was closed. */
static int await_confirm(struct channel *channel, enum method reply)
{
    if (channel_peek(channel) == (amqp_method_number_t)reply) {
        channel_await(channel, reply);
        channel_close(channel);
        return 0;
    }
    int code = EXPECT(channel, channel_close)->reply_code;
    SEND(channel, channel_close_ok, 0);
    return code;
}

const char *queue_type_name(enum queue_type type)
{
    static const char *const names[] = {[CLASSIC] = "classic", [QUORUM] = "quorum", [STREAM] = "stream"};
    return names[type];
}

amqp_table_t queue_arguments(enum queue_type type, amqp_table_t arguments)
{
    return table_with(arguments, "x-queue-type", STRING(queue_type_name(type)));
}

const struct queue *queue_named(enum queue_type type, const char *name)
{
    struct queue queue = {type, name, bytes_of(name), text_format("queue '%s' in vhost '/'", name), queues};
    queues = scratch_copy(&queue, sizeof queue);
    return queues;
}

const struct queue *queue_undeclared(enum queue_type type)
{
    return queue_named(type, text_unique());
}

void queue_send_declare(struct channel *channel, const struct queue *queue, amqp_table_t arguments)
{
    SEND(channel, queue_declare, .queue = queue->id, .durable = true,
         .arguments = queue_arguments(queue->type, arguments));
}

const struct queue *queue_create_with(struct channel *channel, enum queue_type type, amqp_table_t arguments)
{
    const struct queue *queue = queue_undeclared(type);
    queue_send_declare(channel, queue, arguments);
    CHECK_TEXT(text_of(EXPECT(channel, queue_declare_ok)->queue), queue->name);
    return queue;
}

const struct queue *queue_create(struct channel *channel, enum queue_type type)
{
    return queue_create_with(channel, type, NO_FIELDS);
}

const struct queue *queue_create_bound(struct channel *channel, const struct exchange *exchange, const char *key)
{
    const struct queue *queue = queue_create(channel, CLASSIC);
    queue_bind(channel, queue, exchange, key);
    return queue;
}

void queue_bind(struct channel *channel, const struct queue *queue, const struct exchange *exchange, const char *key)
{
    CALL(channel, queue_bind, .queue = queue->id, .exchange = exchange->id, .routing_key = bytes_of(key));
}

void queue_unbind(struct channel *channel, const struct queue *queue, const struct exchange *exchange, const char *key)
{
    CALL(channel, queue_unbind, .queue = queue->id, .exchange = exchange->id, .routing_key = bytes_of(key));
}

uint32_t queue_delete(struct channel *channel, const struct queue *queue)
{
    return CALL(channel, queue_delete, .queue = queue->id)->message_count;
}

uint32_t queue_ready(struct channel *channel, const struct queue *queue)
{
    return CALL(channel, queue_declare, .queue = queue->id, .passive = true)->message_count;
}

uint32_t queue_consumers(struct channel *channel, const struct queue *queue)
{
    return CALL(channel, queue_declare, .queue = queue->id, .passive = true)->consumer_count;
}

bool queue_exists(struct connection *connection, const struct queue *queue)
{
    struct channel *channel = channel_open(connection);
    SEND(channel, queue_declare, .queue = queue->id, .passive = true);
    return await_confirm(channel, METHOD_queue_declare_ok) != AMQP_NOT_FOUND;
}

struct exchange *exchange_named(const char *name)
{
    struct exchange exchange = {name, bytes_of(name), text_format("exchange '%s' in vhost '/'", name), NULL};
    return scratch_copy(&exchange, sizeof exchange);
}

const struct exchange *exchange_undeclared(void)
{
    struct exchange *exchange = exchange_named(text_unique());
    exchange->next = exchanges;
    exchanges = exchange;
    return exchange;
}

const struct exchange *exchange_create_with(struct channel *channel, const char *type, amqp_table_t arguments)
{
    const struct exchange *exchange = exchange_undeclared();
    CALL(channel, exchange_declare, .exchange = exchange->id, .type = bytes_of(type), .arguments = arguments);
    return exchange;
}

const struct exchange *exchange_create(struct channel *channel, const char *type)
{
    return exchange_create_with(channel, type, NO_FIELDS);
}

void exchange_bind(struct channel *channel, const struct exchange *destination, const struct exchange *source,
                   const char *key)
{
    CALL(channel, exchange_bind, .destination = destination->id, .source = source->id, .routing_key = bytes_of(key));
}

bool exchange_exists(struct connection *connection, const struct exchange *exchange)
{
    struct channel *channel = channel_open(connection);
    SEND(channel, exchange_declare, .exchange = exchange->id, .passive = true);
    return await_confirm(channel, METHOD_exchange_declare_ok) != AMQP_NOT_FOUND;
}

void topology_delete_all(void)
{
    if (!queues && !exchanges)
        return;
    struct connection *connection = connection_open();
    for (; queues; queues = queues->next) {
        struct channel *channel = channel_open(connection);
        SEND(channel, queue_delete, .queue = queues->id);
        /* An exclusive queue may still be locked, but is on its way out. */
        await_confirm(channel, METHOD_queue_delete_ok);
    }
    struct channel *channel = channel_open(connection);
    for (; exchanges; exchanges = exchanges->next)
        CALL(channel, exchange_delete, .exchange = exchanges->id);
    connection_close(connection);
}
