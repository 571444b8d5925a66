/* Super streams: what creating and deleting them takes and refuses, and where routing keys go. */
#include "broker/ops/super_stream.h"

#include "amqp/codec/frame.h"
#include "broker/ops/admin.h"
#include "exchange/partitions.h"
#include "support/fixture.h"

NODE_SUITE(super_stream);

static struct ring words_of(const char *text)
{
    struct ring words = RING_OF(struct bytes);
    for (struct bytes rest = bytes_of(text); rest.size;)
        RING_PUSH(&words, struct bytes) = bytes_take_word(&rest, ' ');
    return words;
}

/* These return the code of the refusal, or zero. */
static int create_as(struct super_stream_spec spec, const char *partitions, const char *keys)
{
    struct call call;
    spec.partitions = words_of(partitions);
    spec.binding_keys = words_of(keys);
    node_finish(&node, &call, broker_create_super_stream(&node.guest, &spec, call_begin(&call)));
    ring_free(&spec.partitions);
    ring_free(&spec.binding_keys);
    return (int)call.request.err.code;
}

static int create(const char *name, const char *partitions, const char *keys)
{
    return create_as((struct super_stream_spec){.name = bytes_of(name)}, partitions, keys);
}

static int destroy(const char *name)
{
    struct call call;
    node_finish(&node, &call, broker_delete_super_stream(&node.guest, bytes_of(name), call_begin(&call)));
    return (int)call.request.err.code;
}

/* The names, one after the other; with no key, of all partitions. */
static const char *streams_of(const char *name, const char *key)
{
    struct ring streams = RING_OF(struct declared_queue *);
    struct buffer names = {0};
    struct error err;
    if (!(key ? super_stream_route(node.guest.vhost, bytes_of(name), bytes_of(key), &streams, &err)
              : super_stream_partitions(node.guest.vhost, bytes_of(name), &streams, &err)))
        return reply_code_of(err.code).name;
    for (size_t i = 0; i < streams.count; i++)
        buffer_add(&names, (RING_AT(&streams, struct declared_queue *, i))->identity.spec.name);
    ring_free(&streams);
    return escaped(literal_keep(&names));
}

static int bind_to(const char *exchange, const char *queue, struct bytes arguments)
{
    struct call call;
    struct binding_names names = {bytes_of(exchange), DESTINATION_QUEUE, bytes_of(queue), BYTES("k"), arguments};
    node_finish(&node, &call, broker_bind(&node.guest, names, call_begin(&call)));
    return (int)call.request.err.code;
}

Test(super_stream, partitions_keep_their_order_and_keys_over_restarts)
{
    cr_assert_eq(create("s", "c a b", "z y z"), 0);
    for (enum restart kind = 0; kind < RESTART_KIND_COUNT; kind++) {
        node_restart(&node, kind);
        cr_assert_str_eq(streams_of("s", NULL), "cab");
        cr_assert_str_eq(streams_of("s", "y"), "a");
        cr_assert_str_eq(streams_of("s", "z"), "cb");
        cr_assert_str_eq(streams_of("s", "other"), "");
    }
    const struct declared_queue *b = declared_queue_find(node.guest.vhost, BYTES("b"));
    cr_assert_eq(super_stream_index(node.guest.vhost, BYTES("s"), b), 2);
    cr_assert_eq(super_stream_index(node.guest.vhost, BYTES("missing"), b), -1);
    cr_assert_eq(destroy("s"), 0);
    cr_assert_eq(node.guest.vhost->queues.count, 0);
    cr_assert_str_eq(streams_of("s", NULL), "NOT_FOUND");
    cr_assert_str_eq(streams_of("s", "y"), "NOT_FOUND");
    cr_assert_eq(destroy("s"), ERROR_NOT_FOUND);
    cr_assert_eq(destroy("amq.direct"), ERROR_NOT_FOUND);
}

Test(super_stream, only_bound_streams_are_partitions_and_those_without_an_order_come_last)
{
    cr_assert_eq(create("s", "a", "k"), 0);
    fixture_declare("b", QUEUE_STREAM);
    fixture_declare("c", QUEUE_STREAM);
    fixture_declare("q", QUEUE_CLASSIC);
    cr_assert_eq(bind_to("s", "b", NO_TABLE), 0);
    cr_assert_eq(bind_to("s", "q", NO_TABLE), 0);
    cr_assert_eq(bind_to("s", "c", TABLE(ENTRY("x-stream-partition-order", field_string("7")))), 0);
    cr_assert_str_eq(streams_of("s", NULL), "acb");
    cr_assert_str_eq(streams_of("s", "k"), "abc");
    cr_assert_eq(destroy("s"), 0);
    cr_assert(node_queue(&node, "q") && !node_queue(&node, "b"));
}

Test(super_stream, a_refusal_leaves_nothing_behind)
{
    fixture_declare("taken", QUEUE_CLASSIC);
    cr_assert_eq(create("other", "o", "0"), 0);
    cr_assert_eq(create("other", "a", "0"), ERROR_EXISTS);
    cr_assert_eq(create("s", "a taken", "0 1"), ERROR_EXISTS);
    cr_assert_eq(create("s", "a b", "0"), ERROR_INVALID);
    cr_assert_eq(create("s", "a a\n", "0 1"), ERROR_INVALID);
    cr_assert_eq(create("s", "a amq.b", "0 1"), ERROR_INVALID);
    cr_assert_eq(create("amq.s", "a", "0"), ERROR_INVALID);
    cr_assert_eq(create("", "a", "0"), ERROR_INVALID);
    char long_text[UINT8_MAX + 2] = "";
    memset(long_text, 'x', UINT8_MAX + 1);
    cr_assert_eq(create(long_text, "a", "0"), ERROR_INVALID);
    cr_assert_eq(create("s", long_text, "0"), ERROR_INVALID);
    cr_assert_eq(create("s", "a", long_text), ERROR_INVALID);
    cr_assert_eq(destroy(long_text), ERROR_NOT_FOUND);
    struct super_stream_spec aged = {BYTES("s"), .arguments = TABLE(ENTRY("x-max-age", field_string("soon")))};
    cr_assert_eq(create_as(aged, "a", "0"), ERROR_INVALID);
    node_command(&node, (struct command){.kind = COMMAND_PUT_VHOST,
                                         .vhost = BYTES("/"),
                                         .description = TABLE(ENTRY("max-queues", field_long(4)))});
    cr_assert_eq(create("s", "a b c", "0 1 2"), ERROR_INVALID);
    cr_assert_eq(node.guest.vhost->queues.count, 2);
    cr_assert_eq(create("s", "a b", "0 1"), 0);
}

Test(super_stream, keys_hash_as_in_native_clients)
{
    /* From murmur32() of the JavaScript client. */
    static const struct {
        const char *key, *stream;
        uint32_t hash;
    } cases[] = {
        {"", "b", 3329588566},      {"a", "b", 1086686554},         {"ab", "a", 398604456},
        {"abc", "a", 3409700625},   {"abcd", "c", 3421720556},      {"order-12345", "c", 1456230338},
        {"hello", "a", 1321743225}, {"žluťoučký", "a", 1727266503},
    };
    cr_assert_eq(create_as((struct super_stream_spec){BYTES("s"), .by_hash = true}, "a b c", "z y x"), 0);
    node_restart(&node, RESTART_POWER_CUT);
    for (size_t i = 0; i < LENGTH(cases); i++) {
        cr_expect_eq(partition_hash(bytes_of(cases[i].key)), cases[i].hash, "%s", cases[i].key);
        cr_expect_str_eq(streams_of("s", cases[i].key), cases[i].stream);
    }
    fixture_declare("q", QUEUE_CLASSIC);
    cr_assert_eq(bind_to("s", "q", NO_TABLE), ERROR_INVALID);
    node_delete(&node, "a");
    cr_assert_str_eq(streams_of("s", NULL), "bc");
    cr_assert_str_eq(streams_of("s", "hello"), "c");
    cr_assert_eq(destroy("s"), 0);
    cr_assert_eq(node.guest.vhost->queues.count, 1);
}

Test(super_stream, arguments_are_read_from_text)
{
    struct buffer arguments = {0};
    struct error err;
    cr_assert(settings_add_stream_argument(&arguments, BYTES("max-length-bytes"), BYTES("5000000000"), &err));
    cr_assert(settings_add_stream_argument(&arguments, BYTES("max-age"), BYTES("7D"), &err));
    cr_assert(settings_add_stream_argument(&arguments, BYTES("message-ttl"), BYTES("1"), &err));
    cr_assert_not(settings_add_stream_argument(&arguments, BYTES("initial-cluster-size"), BYTES("many"), &err));
    assert_bytes(literal_keep(&arguments),
                 TABLE(ENTRY("x-max-length-bytes", field_long(5000000000)), ENTRY("x-max-age", field_string("7D"))));
}
