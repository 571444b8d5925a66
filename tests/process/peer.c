#include "process/peer.h"

#include <amqp_tcp_socket.h>
#include <criterion/criterion.h>
#include <inttypes.h>
#include <poll.h>

#include "support/numbered.h"
#include "support/seeded.h"

enum { ROUND_TRIP_COUNT = 100 };

/* Cheaper than an assertion of Criterion's, which reports to the runner even when it holds. */
static void require(int status)
{
    if (status != AMQP_STATUS_OK)
        cr_assert_fail("%s", amqp_error_string2(status));
}

static void require_reply(amqp_rpc_reply_t reply)
{
    if (reply.reply_type == AMQP_RESPONSE_NORMAL)
        return;
    if (reply.reply_type != AMQP_RESPONSE_SERVER_EXCEPTION)
        cr_assert_fail("%s", amqp_error_string2(reply.library_error));
    amqp_bytes_t text = reply.reply.id == AMQP_CHANNEL_CLOSE_METHOD
                            ? ((amqp_channel_close_t *)reply.reply.decoded)->reply_text
                            : ((amqp_connection_close_t *)reply.reply.decoded)->reply_text;
    cr_assert_fail("%.*s", (int)text.len, (const char *)text.bytes);
}

static void require_answer(struct peer *peer)
{
    require_reply(amqp_get_rpc_reply(peer->state));
}

bool peer_try_login(struct peer *peer, amqp_socket_t *socket, int port, amqp_sasl_method_enum mechanism)
{
    if (amqp_socket_open(socket, "127.0.0.1", port) != AMQP_STATUS_OK ||
        amqp_login(peer->state, "/", 0, AMQP_DEFAULT_FRAME_SIZE, 0, mechanism, "guest", "guest").reply_type !=
            AMQP_RESPONSE_NORMAL) {
        peer_drop(peer);
        return false;
    }
    amqp_channel_open(peer->state, PEER_CHANNEL);
    require_answer(peer);
    amqp_confirm_select(peer->state, PEER_CHANNEL);
    require_answer(peer);
    return true;
}

void peer_open(struct peer *peer, struct program *program)
{
    peer->state = amqp_new_connection();
    amqp_socket_t *socket = amqp_tcp_socket_new(peer->state);
    cr_assert(peer_try_login(peer, socket, program_port(program, "TCP"), AMQP_SASL_METHOD_PLAIN));
}

void peer_drop(struct peer *peer)
{
    amqp_destroy_connection(peer->state);
    peer->state = NULL;
}

static amqp_bytes_t borrow(struct bytes bytes)
{
    return (amqp_bytes_t){.len = bytes.size, .bytes = (void *)bytes.data};
}

static amqp_table_entry_t text_entry(const char *key, struct bytes text)
{
    return (amqp_table_entry_t){amqp_cstring_bytes(key), {AMQP_FIELD_KIND_UTF8, {.bytes = borrow(text)}}};
}

void peer_declare(struct peer *peer, const char *queue, enum queue_type type)
{
    amqp_table_entry_t entries[] = {
        text_entry("x-queue-type", queue_type_name(type)),
        {amqp_cstring_bytes("x-stream-max-segment-size-bytes"), {AMQP_FIELD_KIND_I64, {.i64 = MIB}}},
    };
    amqp_table_t arguments = {type == QUEUE_STREAM ? 2 : 1, entries};
    amqp_queue_declare(peer->state, PEER_CHANNEL, amqp_cstring_bytes(queue), false, true, false, false, arguments);
    require_answer(peer);
}

void peer_require_queue(struct peer *peer, const char *queue)
{
    amqp_queue_declare(peer->state, PEER_CHANNEL, amqp_cstring_bytes(queue), true, true, false, false,
                       amqp_empty_table);
    require_answer(peer);
}

static void consume(struct peer *peer, const char *queue, amqp_table_t arguments, uint16_t prefetch)
{
    amqp_basic_qos(peer->state, PEER_CHANNEL, 0, prefetch, false);
    require_answer(peer);
    amqp_basic_consume(peer->state, PEER_CHANNEL, amqp_cstring_bytes(queue), amqp_empty_bytes, false, false, false,
                       arguments);
    require_answer(peer);
}

void peer_consume_from(struct peer *peer, const char *stream, uint64_t offset, uint16_t prefetch)
{
    amqp_table_entry_t start = {amqp_cstring_bytes("x-stream-offset"), {AMQP_FIELD_KIND_I64, {.i64 = (int64_t)offset}}};
    consume(peer, stream, (amqp_table_t){1, &start}, prefetch);
}

void peer_consume(struct peer *peer, const char *queue, enum queue_type type, uint16_t prefetch)
{
    if (type == QUEUE_STREAM)
        peer_consume_from(peer, queue, 0, prefetch);
    else
        consume(peer, queue, amqp_empty_table, prefetch);
}

/* Small ones go through the journal, and the occasional large one takes its neighbours straight to a segment. */
static struct message *message_of(uint64_t number)
{
    struct seeded random = {number};
    size_t spread = seeded_one_in(&random, 30) ? 150 * KIB : 300;
    uint32_t size = NUMBERED_SIZE_MIN + (uint32_t)seeded_below(&random, spread);
    return numbered_create((struct numbered){.number = number, .size = size});
}

void peer_publish(struct peer *peer, const char *queue, uint64_t number)
{
    struct message *message = message_of(number);
    amqp_basic_properties_t properties = {
        ._flags = AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_TIMESTAMP_FLAG,
        .delivery_mode = AMQP_DELIVERY_PERSISTENT,
        .timestamp = number,
    };
    require(amqp_basic_publish(peer->state, PEER_CHANNEL, amqp_empty_bytes, amqp_cstring_bytes(queue), true, false,
                               &properties, borrow(message_body(message))));
    message_release(message);
}

void peer_ack(struct peer *peer, uint64_t tag)
{
    require(amqp_basic_ack(peer->state, PEER_CHANNEL, tag, false));
}

static uint64_t read_numbered(struct peer *peer, uint64_t *offset)
{
    amqp_message_t got;
    require_reply(amqp_read_message(peer->state, PEER_CHANNEL, &got, 0));
    uint64_t number = got.properties._flags & AMQP_BASIC_TIMESTAMP_FLAG ? got.properties.timestamp : UINT64_MAX;
    struct message *expected = message_of(number);
    bool whole = bytes_equal((struct bytes){got.body.bytes, got.body.len}, message_body(expected));
    message_release(expected);
    /* The only header of a stream's delivery is its offset. */
    bool has_header = (got.properties._flags & AMQP_BASIC_HEADERS_FLAG) && got.properties.headers.num_entries == 1;
    *offset = has_header ? got.properties.headers.entries[0].value.value.u64 : UINT64_MAX;
    amqp_destroy_message(&got);
    if (!whole)
        cr_assert_fail("message %" PRIu64 " is damaged", number);
    return number;
}

static amqp_method_t next_method(struct peer *peer)
{
    amqp_frame_t frame;
    amqp_maybe_release_buffers(peer->state);
    require(amqp_simple_wait_frame(peer->state, &frame));
    if (frame.frame_type != AMQP_FRAME_METHOD)
        cr_assert_fail("a frame of type %d came in place of a method", frame.frame_type);
    return frame.payload.method;
}

struct news peer_next(struct peer *peer)
{
    amqp_method_t method = next_method(peer);
    if (method.id == AMQP_BASIC_ACK_METHOD) {
        const amqp_basic_ack_t *ack = method.decoded;
        return (struct news){.is_confirm = true, .multiple = ack->multiple, .tag = ack->delivery_tag};
    }
    if (method.id != AMQP_BASIC_DELIVER_METHOD)
        cr_assert_fail("the broker sent %s", amqp_method_name(method.id));
    const amqp_basic_deliver_t *deliver = method.decoded;
    struct news news = {.redelivered = deliver->redelivered, .tag = deliver->delivery_tag};
    news.number = read_numbered(peer, &news.offset);
    return news;
}

bool peer_has_news(struct peer *peer)
{
    return amqp_frames_enqueued(peer->state) || amqp_data_in_buffer(peer->state) ||
           poll(&(struct pollfd){amqp_get_sockfd(peer->state), POLLIN, 0}, 1, 0) > 0;
}

void peer_round_trip(struct peer *peer, const char *queue, enum queue_type type)
{
    peer_declare(peer, queue, type);
    peer_consume(peer, queue, type, ROUND_TRIP_COUNT);
    for (uint64_t number = 0; number < ROUND_TRIP_COUNT; number++)
        peer_publish(peer, queue, number);
    for (uint64_t confirmed = 0, delivered = 0; confirmed < ROUND_TRIP_COUNT || delivered < ROUND_TRIP_COUNT;) {
        struct news news = peer_next(peer);
        if (news.is_confirm)
            confirmed = news.tag;
        else if (news.number != delivered++)
            cr_assert_fail("message %" PRIu64 " came out of turn", news.number);
    }
}

int peer_await_close(struct peer *peer)
{
    amqp_method_t method = next_method(peer);
    cr_assert_eq(method.id, AMQP_CONNECTION_CLOSE_METHOD, "the broker sent %s", amqp_method_name(method.id));
    int code = ((const amqp_connection_close_t *)method.decoded)->reply_code;
    /* The broker need not wait for this. */
    amqp_send_method(peer->state, 0, AMQP_CONNECTION_CLOSE_OK_METHOD, &(amqp_connection_close_ok_t){0});
    peer_drop(peer);
    return code;
}
