#include "simulation/client.h"

#include <netinet/in.h>

#include "amqp/connection.h"

enum { CHANNEL = 1, FRAME_MAX = 131072, MANDATORY = 1, MULTIPLE = 1, REQUEUE = 2 };

static struct loop *loop_of(const struct test_client *client)
{
    return &client->host->node.loop;
}

/* ---- Sending ---- */

static void add_frame_with(struct test_client *client, struct frame head, enum method method, const char *layout,
                           va_list arguments)
{
    if (!test_client_is_open(client))
        return;
    struct buffer *out = &client->input;
    buffer_add_u8(out, (uint8_t)head.type);
    buffer_add_u16(out, head.channel);
    size_t start = buffer_begin_long(out);
    if (head.type == FRAME_METHOD)
        buffer_add_u32(out, method);
    pack_into(out, layout, arguments);
    buffer_end_long(out, start);
    buffer_add_u8(out, FRAME_END);
    loop_defer(loop_of(client), &client->give_input);
}

static void send_frame(struct test_client *client, struct frame head, enum method method, const char *layout, ...)
{
    va_list arguments;
    va_start(arguments, layout);
    add_frame_with(client, head, method, layout, arguments);
    va_end(arguments);
}

#define METHOD_ON(number) ((struct frame){.type = FRAME_METHOD, .channel = (number)})

void test_client_call(struct test_client *client, enum method method, const char *layout, ...)
{
    va_list arguments;
    va_start(arguments, layout);
    add_frame_with(client, METHOD_ON(CHANNEL), method, layout, arguments);
    va_end(arguments);
    client->answers_due++;
}

void test_client_select_confirms(struct test_client *client)
{
    client->takes_confirms = true;
    test_client_call(client, CONFIRM_SELECT, "1", 0);
}

void test_client_declare(struct test_client *client, const char *queue, unsigned flags, struct bytes arguments)
{
    test_client_call(client, QUEUE_DECLARE, "2s1T", 0, queue, flags, arguments);
}

void test_client_delete(struct test_client *client, const char *queue, unsigned flags)
{
    test_client_call(client, QUEUE_DELETE, "2s1", 0, queue, flags);
}

void test_client_bind(struct test_client *client, const char *queue, const char *exchange)
{
    test_client_call(client, QUEUE_BIND, "2sss1T", 0, queue, exchange, "", 0, NO_TABLE);
}

void test_client_consume(struct test_client *client, const char *queue, struct bytes arguments)
{
    test_client_call(client, BASIC_CONSUME, "2ss1T", 0, queue, "", 0, arguments);
}

void test_client_get(struct test_client *client, const char *queue)
{
    test_client_call(client, BASIC_GET, "2s1", 0, queue, 0);
}

void test_client_nack(struct test_client *client, uint64_t tag, bool requeues)
{
    send_frame(client, METHOD_ON(CHANNEL), BASIC_NACK, "81", tag, MULTIPLE | (requeues ? REQUEUE : 0));
}

void test_client_ack(struct test_client *client)
{
    send_frame(client, METHOD_ON(CHANNEL), BASIC_ACK, "81", UINT64_C(0), MULTIPLE);
}

void test_client_publish(struct test_client *client, struct test_publish publish)
{
    if (!test_client_is_open(client))
        return;
    size_t size = MAX(publish.size, sizeof publish.number);
    uint8_t *body = xcalloc(1, size);
    put_u64(body, publish.number);
    send_frame(client, METHOD_ON(CHANNEL), BASIC_PUBLISH, "2ss1", 0, publish.exchange ? publish.exchange : "",
               publish.key ? publish.key : "", MANDATORY);
    send_frame(client, (struct frame){.type = FRAME_HEADER, .channel = CHANNEL}, METHOD_NONE, "22821", CLASS_BASIC, 0,
               (uint64_t)size, PROPERTY_FLAG(PROPERTY_DELIVERY_MODE), 2);
    for (size_t at = 0; at < size; at += FRAME_MAX - FRAME_OVERHEAD)
        send_frame(client, (struct frame){.type = FRAME_BODY, .channel = CHANNEL}, METHOD_NONE, "r",
                   (struct bytes){body + at, MIN(size - at, FRAME_MAX - FRAME_OVERHEAD)});
    free(body);
    if (client->takes_confirms)
        RING_PUSH(&client->unconfirmed, uint64_t) = publish.number;
}

static void give_input(struct task *task)
{
    struct test_client *client = CONTAINER_OF(task, struct test_client, give_input);
    struct link_user *user = client->link.user;
    if (client->has_link && !client->is_paused && client->input.size)
        buffer_consume(&client->input, user->receive(user, buffer_bytes(&client->input)));
}

/* ---- Receiving ---- */

static void note(struct test_client *client, enum client_event event, uint64_t number)
{
    ranges_add(&client->seen[event], (struct range){number, number + 1});
    client->counts[event]++;
    if (client->observe)
        client->observe(client, event, number);
}

static void take_confirms(struct test_client *client, enum client_event event, uint64_t tag)
{
    for (; client->last_confirmed_tag < tag; client->last_confirmed_tag++) {
        uint64_t number = RING_AT(&client->unconfirmed, uint64_t, 0);
        ring_pop(&client->unconfirmed);
        note(client, event, number);
    }
}

static void take_method(struct test_client *client, struct frame frame)
{
    struct scanner in = scanner_of(frame.payload);
    enum method method = scan_u32(&in);
    if (method == BASIC_ACK || method == BASIC_NACK) {
        take_confirms(client, method == BASIC_ACK ? EVENT_CONFIRMED : EVENT_REFUSED, scan_u64(&in));
    } else if (method == CHANNEL_CLOSE || method == CONNECTION_CLOSE) {
        client->close_code = scan_u16(&in);
    } else if (method == BASIC_CANCEL) {
        client->cancels++;
    } else if (method == BASIC_RETURN || method == BASIC_DELIVER || method == BASIC_GET_OK) {
        client->awaits_body = true;
        client->content = method == BASIC_RETURN ? EVENT_RETURNED : EVENT_DELIVERED;
        client->answers_due -= method == BASIC_GET_OK;
    } else if (frame.channel == CHANNEL) {
        client->answers_due--;
    }
}

static void take_output(struct task *task)
{
    struct test_client *client = CONTAINER_OF(task, struct test_client, take_output);
    struct link *link = &client->link;
    if (client->is_stalled)
        return;
    bool was_congested = link_congested(link);
    struct buffer output = link->output;
    link->output = (struct buffer){0};
    link->flush_due = false;
    for (size_t at = 0; at < output.size; at += frame_bytes(frame_at(output.data + at)).size) {
        struct frame frame = frame_at(output.data + at);
        if (frame.type == FRAME_METHOD) {
            take_method(client, frame);
        } else if (frame.type == FRAME_BODY && client->awaits_body) {
            client->awaits_body = false;
            note(client, client->content, load_u64(frame.payload.data));
        }
    }
    buffer_free(&output);
    if (was_congested)
        link->user->drained(link->user);
}

void test_client_unstall(struct test_client *client)
{
    client->is_stalled = false;
    if (client->has_link)
        loop_defer(loop_of(client), &client->take_output);
}

/* ---- As a link ---- */

static struct test_client *client_of(struct link *link)
{
    return CONTAINER_OF(link, struct test_client, link);
}

static void schedule_flush(struct link *link)
{
    loop_defer_last(loop_of(client_of(link)), &client_of(link)->take_output);
}

static void set_reading(struct link *link, bool reading)
{
    client_of(link)->is_paused = !reading;
    if (reading)
        loop_defer(loop_of(client_of(link)), &client_of(link)->give_input);
}

static void close_link(struct link *link)
{
    struct test_client *client = client_of(link);
    client->has_link = false;
    task_cancel(&client->give_input);
    task_cancel(&client->take_output);
}

void test_client_open(struct test_client *client, struct host *host)
{
    static const struct link_ops ops = {.flush = schedule_flush, .set_reading = set_reading, .close = close_link};
    static struct bytes properties;
    if (!properties.data)
        properties =
            TABLE(ENTRY("capabilities", field_table(TABLE(ENTRY("consumer_cancel_notify", FIELD('t', "\1"))))));
    struct address address = {.v4 = {AF_INET, htons(1), .sin_addr = {htonl(INADDR_LOOPBACK)}}};
    *client = (struct test_client){
        .host = host,
        .link = {.ops = &ops, .peer = address, .local = address},
        .has_link = true,
        .give_input.run = give_input,
        .take_output.run = take_output,
        .unconfirmed = RING_OF(uint64_t),
    };
    amqp_server_accept(&host->amqp, &client->link);
    buffer_add(&client->input, BYTES("AMQP\0\0\x09\1"));
    send_frame(client, METHOD_ON(0), CONNECTION_START_OK, "TsTs", properties, "PLAIN", BYTES("\0guest\0guest"),
               "en_US");
    send_frame(client, METHOD_ON(0), CONNECTION_TUNE_OK, "242", 10, FRAME_MAX, 0);
    send_frame(client, METHOD_ON(0), CONNECTION_OPEN, "ss1", "/", "", 0);
    test_client_call(client, CHANNEL_OPEN, "s", "");
}

void test_client_close(struct test_client *client)
{
    if (client->has_link)
        connection_drop(CONTAINER_OF(client->link.user, struct connection, link_user), NULL);
    for (enum client_event event = 0; event < EVENT_COUNT; event++)
        ranges_free(&client->seen[event]);
    buffer_free(&client->link.output);
    buffer_free(&client->input);
    ring_free(&client->unconfirmed);
    *client = (struct test_client){0};
}
