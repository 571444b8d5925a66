#include "protocols/stream/connection.h"

#include <stdarg.h>
#include <stdio.h>

#include "core/base/logger.h"

enum {
    FRAME_MAX_BEFORE_OPEN = 32 * 1024,
    COMMAND_SIZE_MAX = 1024 * 1024, /* Of all but Publish. */
    PUBLISH_OVERHEAD_MAX = 64 * 1024,
    /* Milliseconds. */
    LEADER_TIMEOUT = 2000,
    RETRY_DELAY = 10,
    REFUSAL_DELAY = 3000,
};

/* ---- Pausing ---- */

bool stream_await_leader(struct stream_connection *connection)
{
    if (!connection->retry_until)
        connection->retry_until = connection->base.loop->now + LEADER_TIMEOUT;
    if (connection->base.loop->now >= connection->retry_until)
        return false;
    connection_pause(&connection->base, PAUSE_FOR_RETRY);
    timer_set(connection->base.loop, &connection->retry, RETRY_DELAY);
    return true;
}

static void retry(struct timer *timer)
{
    connection_resume(&CONTAINER_OF(timer, struct stream_connection, retry)->base, PAUSE_FOR_RETRY);
}

void stream_await(struct stream_connection *connection, void (*finish)(struct stream_connection *connection))
{
    connection->finish = finish;
    connection_pause(&connection->base, PAUSE_FOR_BROKER);
}

static void on_answer(struct task *task)
{
    struct stream_connection *connection = CONTAINER_OF(task, struct stream_connection, query.request.done);
    connection->finish(connection);
    query_reset(&connection->query);
    slots_remove_lost(connection);
    connection_resume(&connection->base, PAUSE_FOR_BROKER);
}

/* A client that deletes a stream hears of its success first. */
static void remove_lost(struct task *task)
{
    struct stream_connection *connection = CONTAINER_OF(task, struct stream_connection, remove_lost);
    if (!(connection->base.paused & PAUSE_FOR_BROKER))
        slots_remove_lost(connection);
}

/* ---- Ending ---- */

static void release(struct connection *base)
{
    struct stream_connection *connection = stream_connection_of(base);
    slots_free(&connection->producers);
    slots_free(&connection->subscriptions);
    query_reset(&connection->query);
    task_cancel(&connection->remove_lost);
    timer_cancel(base->loop, &connection->retry);
}

void stream_fail(struct stream_connection *connection, enum stream_code code, const char *format, ...)
{
    char reason[sizeof((struct error){0}.text)];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    stream_count_response(connection, code);
    /* Until a client has logged in, it learns nothing but refusals. */
    if (connection->state == STREAM_RUNNING) {
        struct buffer *out = stream_output(connection);
        size_t frame = wire_begin(out, KEY_CLOSE, 1);
        buffer_add_u32(out, ++connection->last_correlation);
        buffer_add_u16(out, (uint16_t)code);
        wire_add_string(out, bytes_of(reason));
        buffer_end_long(out, frame);
    }
    connection_drop(&connection->base, reason);
}

/* As in RabbitMQ, no Close is sent, because some clients would then not reconnect. */
static void force_close(struct client *client, const struct error *reason)
{
    struct stream_connection *connection = stream_connection_of(connection_of(client));
    logger_info("closing stream connection %s: %s", link_name(connection->base.link).text, reason->text);
    connection_drop(&connection->base, NULL);
}

static void recheck_permissions(struct client *client)
{
    struct stream_connection *connection = stream_connection_of(connection_of(client));
    slots_recheck_permissions(&connection->producers);
    slots_recheck_permissions(&connection->subscriptions);
}

/* ---- Frames ---- */

/* RabbitMQ does not hold a client to the size that they agreed on, and some clients rely on that. */
static uint64_t frame_limit(const struct stream_connection *connection, uint16_t key)
{
    const struct stream_server_options *options = connection->options;
    if (connection->state != STREAM_RUNNING)
        return FRAME_MAX_BEFORE_OPEN;
    return key == KEY_PUBLISH ? MAX(options->frame_max, options->max_message_size + PUBLISH_OVERHEAD_MAX)
                              : COMMAND_SIZE_MAX;
}

static void add_heartbeat(struct buffer *out)
{
    buffer_end_long(out, wire_begin(out, KEY_HEARTBEAT, 1));
}

static size_t receive(struct connection *base, struct bytes input)
{
    struct stream_connection *connection = stream_connection_of(base);
    struct scanner in = scanner_of(input);
    uint32_t size = scan_u32(&in);
    uint64_t limit = frame_limit(connection, in.rest.size >= 2 ? load_u16(in.rest.data) : KEY_PUBLISH);
    if (size > limit) {
        stream_fail(connection, CODE_FRAME_TOO_LARGE, "a frame of %u bytes is over the limit of %ju", size,
                    (uintmax_t)limit);
        return 0;
    }
    struct bytes frame = scan_bytes(&in, size);
    if (in.failed)
        return 0;
    commands_dispatch(connection, frame);
    if (connection->base.paused & (PAUSE_FOR_ALARM | PAUSE_FOR_RATE | PAUSE_FOR_RETRY))
        return 0;
    connection->retry_until = 0;
    return sizeof size + size;
}

/* ---- The server ---- */

void stream_server_init(struct stream_server *server, struct broker *broker,
                        const struct stream_server_options *options)
{
    *server = (struct stream_server){{broker, &server->options.login, .max_message_size = options->max_message_size},
                                     *options};
    list_init(&server->set.connections);
}

void stream_server_accept(struct stream_server *server, struct link *link)
{
    static const struct connection_ops ops = {
        PROTOCOL_STREAM, "stream", WIRE_HEADER_SIZE, &stream_reporter,    receive,
        add_heartbeat,   release,  force_close,      recheck_permissions, .refusal_delay = REFUSAL_DELAY};
    struct stream_connection *connection = xmalloc(sizeof *connection);
    *connection = (struct stream_connection){
        .session = {&connection->base.client, &connection->base, .meter = &connection->base.meter},
        .options = &server->options,
        .deliver_version = 1,
        .retry.fire = retry,
        .query.request.done.run = on_answer,
        .producers = {.access = ACCESS_WRITE, .destroy = producer_destroy},
        .subscriptions = {.access = ACCESS_READ, .destroy = subscription_destroy},
        .remove_lost.run = remove_lost,
    };
    connection_open(&connection->base, &ops, &server->set, link);
}
