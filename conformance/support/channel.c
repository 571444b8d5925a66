/* The part of connection.h that sends methods and sorts what arrives into the channels' inboxes. */
#include "support/connection.h"

#include <string.h>
#include <sys/time.h>

#include "support/check.h"
#include "support/scratch.h"

static int try_read_frame(struct connection *connection, amqp_frame_t *frame)
{
    struct timeval patience = {.tv_sec = connection->patience_seconds};
    return amqp_simple_wait_frame_noblock(connection->state, frame, &patience);
}

static amqp_frame_t read_frame(struct connection *connection, uint8_t type)
{
    amqp_frame_t frame;
    int status = try_read_frame(connection, &frame);
    if (status != AMQP_STATUS_OK)
        check_fail("while waiting for the broker: %s", amqp_error_string2(status));
    CHECK_EQUAL(frame.frame_type, type);
    return frame;
}

/* The specification lets other channels' frames come between these, but RabbitMQ writes a message in one piece. */
static void read_content(struct channel *channel, struct event *event)
{
    amqp_frame_t header = read_frame(channel->connection, AMQP_FRAME_HEADER);
    size_t size = header.payload.properties.body_size;
    char *body = scratch_alloc(size + 1);

    CHECK_EQUAL(header.channel, channel->number);
    for (size_t filled = 0; filled < size;) {
        amqp_frame_t frame = read_frame(channel->connection, AMQP_FRAME_BODY);
        amqp_bytes_t fragment = frame.payload.body_fragment;
        CHECK_EQUAL(frame.channel, channel->number);
        CHECK(fragment.len <= size - filled);
        memcpy(body + filled, fragment.bytes, fragment.len);
        filled += fragment.len;
    }
    event->properties = *(amqp_basic_properties_t *)header.payload.properties.decoded;
    event->body = (amqp_bytes_t){size, body};
}

static void read_event(struct connection *connection)
{
    amqp_frame_t frame = read_frame(connection, AMQP_FRAME_METHOD);
    struct channel *channel = connection_channel(connection, frame.channel);
    struct event *event = scratch_alloc(sizeof *event);

    event->method = frame.payload.method.id;
    event->fields = frame.payload.method.decoded;
    check_trace("received", frame.channel, event->method);
    if (amqp_method_has_content(event->method))
        read_content(channel, event);

    struct event **end = &channel->inbox;
    while (*end)
        end = &(*end)->next;
    *end = event;
}

static const char *close_text(amqp_method_number_t cause, int code, const char *text)
{
    return text_format("class %u method %u: %d %s", cause >> 16, cause & 0xffff, code, text);
}

static const char *event_text(const struct event *event)
{
    if (event->method == METHOD_channel_close) {
        const amqp_channel_close_t *close = event->fields;
        return close_text((uint32_t)close->class_id << 16 | close->method_id, close->reply_code,
                          text_of(close->reply_text));
    }
    if (event->method == METHOD_connection_close) {
        const amqp_connection_close_t *close = event->fields;
        return close_text((uint32_t)close->class_id << 16 | close->method_id, close->reply_code,
                          text_of(close->reply_text));
    }
    return text_of(event->body);
}

static _Noreturn void fail_unexpected(const struct event *event)
{
    check_fail("unexpected %s %.400s", amqp_method_name(event->method), event_text(event));
}

/* Reads on for `channel`, unless a close on another shows that the wait would be in vain. */
static void read_more(struct channel *channel)
{
    for (struct channel *other = channel->connection->control; other; other = other->next) {
        const struct event *event = other->inbox;
        if (event && (event->method == METHOD_connection_close || event->method == METHOD_channel_close))
            fail_unexpected(event);
    }
    read_event(channel->connection);
}

static bool is_unsolicited(amqp_method_number_t method)
{
    return method == METHOD_basic_deliver || method == METHOD_basic_return || method == METHOD_basic_ack ||
           method == METHOD_basic_nack || method == METHOD_basic_cancel;
}

const struct event *channel_await(struct channel *channel, amqp_method_number_t method)
{
    for (struct event **link = &channel->inbox;; link = &(*link)->next) {
        while (!*link)
            read_more(channel);
        struct event *event = *link;
        if (event->method == method) {
            *link = event->next;
            return event;
        }
        if (!is_unsolicited(event->method))
            fail_unexpected(event);
    }
}

amqp_method_number_t channel_peek(struct channel *channel)
{
    while (!channel->inbox)
        read_more(channel);
    return channel->inbox->method;
}

void channel_send(struct channel *channel, amqp_method_number_t method, void *fields)
{
    check_trace("sent", channel->number, method);
    CHECK_EQUAL(amqp_send_method(channel->connection->state, channel->number, method, fields), AMQP_STATUS_OK);
}

const void *channel_call(struct channel *channel, amqp_method_number_t method, void *fields, amqp_method_number_t reply)
{
    channel_send(channel, method, fields);
    return channel_await(channel, reply)->fields;
}

struct channel *channel_open(struct connection *connection)
{
    struct channel *channel = connection_channel(connection, ++connection->last_number);
    CALL(channel, channel_open, .out_of_band = amqp_empty_bytes);
    return channel;
}

struct channel *channel_connect(void)
{
    return channel_open(connection_open());
}

void channel_close(struct channel *channel)
{
    CALL(channel, channel_close, .reply_code = AMQP_REPLY_SUCCESS);
    channel->inbox = NULL;
}

void channel_sync(struct channel *channel)
{
    CALL(channel, exchange_declare, .exchange = bytes_of("amq.direct"), .passive = true);
}

void expect_silence(struct channel *channel)
{
    /* What a queue sent before the first answer may be written after it. */
    channel_sync(channel);
    channel_sync(channel);
    if (channel->inbox)
        fail_unexpected(channel->inbox);
}

const amqp_channel_close_t *expect_channel_error(struct channel *channel, enum method cause, int code,
                                                 const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *expected = close_text(cause, code, text_vformat(format, arguments));
    va_end(arguments);

    const struct event *close = channel_await(channel, METHOD_channel_close);
    CHECK_TEXT(event_text(close), expected);
    SEND(channel, channel_close_ok, 0);
    CALL(channel, channel_open, .out_of_band = amqp_empty_bytes);
    channel->inbox = NULL;
    return close->fields;
}

void expect_connection_error(struct channel *channel, enum method cause, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const char *expected = close_text(cause, code, text_vformat(format, arguments));
    va_end(arguments);

    CHECK_TEXT(event_text(channel_await(channel->connection->control, METHOD_connection_close)), expected);
    /* The broker need not wait for this answer, so failing to send it is no fault. */
    amqp_send_method(channel->connection->state, 0, METHOD_connection_close_ok, &(amqp_connection_close_ok_t){0});
}

void expect_hangup(struct connection *connection)
{
    amqp_frame_t frame;
    int status = try_read_frame(connection, &frame);

    if (status == AMQP_STATUS_OK && frame.frame_type == AMQP_FRAME_METHOD)
        fail_unexpected(&(struct event){.method = frame.payload.method.id, .fields = frame.payload.method.decoded});
    if (status != AMQP_STATUS_CONNECTION_CLOSED && status != AMQP_STATUS_SOCKET_ERROR)
        check_fail("the broker did not close the socket: %s", amqp_error_string2(status));
}
