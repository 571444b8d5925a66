/* The native stream protocol: creating, finding and deleting streams and super streams. */
#include <stdlib.h>

#include "harness/native_case.h"

enum { NO_BROKER = 0xffff };

static int create(struct native *n, const char *name, const char *arguments)
{
    return ASK(n, KEY_CREATE, "sm", name, arguments);
}

static const char *partitions_of(struct native *n, const char *name)
{
    amqp_bytes_t in = QUERY(n, KEY_PARTITIONS, "s", name);
    return wire_list(&in);
}

static const char *route(struct native *n, const char *key, const char *name)
{
    amqp_bytes_t in = QUERY(n, KEY_ROUTE, "ss", key, name);
    return wire_list(&in);
}

static const struct queue *partition(const char *name, int index)
{
    return queue_named(STREAM, text_format("%s-%d", name, index));
}

static void expect_not_found(struct native *n, const char *name)
{
    amqp_bytes_t in = native_call(n, KEY_METADATA, wire("l", name));
    CHECK_EQUAL(wire_number(&in, 4), 0);
    CHECK_EQUAL(wire_number(&in, 4), 1);
    CHECK_TEXT(wire_string(&in), name);
    CHECK_EQUAL(wire_number(&in, 2), CODE_NO_STREAM);
    CHECK_EQUAL(wire_number(&in, 2), NO_BROKER);
    CHECK_EQUAL(wire_number(&in, 4), 0);
}

NATIVE_CASE(native_topology, a_stream_is_created_once_and_deleted_once)
{
    CHECK_EQUAL(create(n, s->name, ""), CODE_STREAM_EXISTS);
    CHECK_EQUAL(create(n, s->name, "max-length-bytes=1000000"), CODE_PRECONDITION_FAILED);
    CHECK_OK(ASK(n, KEY_DELETE, "s", s->name));
    CHECK(!queue_exists(ch->connection, s));
    CHECK_EQUAL(ASK(n, KEY_DELETE, "s", s->name), CODE_NO_STREAM);
}

NATIVE_CASE(native_topology, arguments_become_those_of_a_queue)
{
    s = stream_create(n, "max-length-bytes=1000000 max-age=1h stream-max-segment-size-bytes=50000");
    amqp_table_t arguments = TABLE(ENTRY("x-max-length-bytes", INTEGER(1000000)), ENTRY("x-max-age", STRING("1h")),
                                   ENTRY("x-stream-max-segment-size-bytes", INTEGER(50000)));
    queue_send_declare(ch, s, arguments);
    channel_await(ch, METHOD_queue_declare_ok);
    queue_send_declare(ch, s, table_without(arguments, "x-max-age"));
    expect_channel_error(ch, METHOD_queue_declare, 406, "PRECONDITION_FAILED - inequivalent arg 'x-max-age'...");
    stream_create(n, "initial-cluster-size=1 queue-leader-locator=balanced stream-filter-size-bytes=32 unheard-of=1");
}

NATIVE_CASE(native_topology, bad_names_and_arguments_are_refused)
{
    CHECK_EQUAL(create(n, "", ""), CODE_PRECONDITION_FAILED);
    CHECK_EQUAL(create(n, "amq.stream", ""), CODE_PRECONDITION_FAILED);
    s = queue_undeclared(STREAM);
    const char *bad = "initial-cluster-size=0 queue-leader-locator=nowhere stream-filter-size-bytes=15 "
                      "stream-filter-size-bytes=256";
    for (const char **argument = text_words(bad); *argument; argument++)
        CHECK_TEXT(text_format("%s %d", *argument, create(n, s->name, *argument)),
                   text_format("%s %d", *argument, CODE_PRECONDITION_FAILED));
    CHECK(!queue_exists(ch->connection, s));
}

NATIVE_CASE(native_topology, a_queue_of_another_type_is_no_stream)
{
    const struct queue *q = queue_create(ch, QUORUM);
    CHECK_EQUAL(create(n, q->name, ""), CODE_PRECONDITION_FAILED);
    CHECK_EQUAL(publisher_declare(n, 0, "", q), CODE_NO_STREAM);
    CHECK_EQUAL(SUBSCRIBE(n, q), CODE_NO_STREAM);
    CHECK_EQUAL(ASK(n, KEY_DELETE, "s", q->name), CODE_NO_STREAM);
    expect_not_found(n, q->name);
    CHECK(queue_exists(ch->connection, q));
}

NATIVE_CASE(native_topology, a_missing_stream_is_reported_by_every_command)
{
    s = queue_undeclared(STREAM);
    CHECK_EQUAL(publisher_declare(n, 0, "", s), CODE_NO_STREAM);
    CHECK_EQUAL(SUBSCRIBE(n, s), CODE_NO_STREAM);
    CHECK_EQUAL(ASK(n, KEY_QUERY_SEQUENCE, "ss", "p", s->name), CODE_NO_STREAM);
    TELL(n, KEY_STORE_OFFSET, "ss8", "c", s->name, UINT64_C(1));
    CHECK_EQUAL(ASK(n, KEY_QUERY_OFFSET, "ss", "c", s->name), CODE_NO_STREAM);
    CHECK_EQUAL(ASK(n, KEY_STREAM_STATS, "s", s->name), CODE_NO_STREAM);
    CHECK_EQUAL(ASK(n, KEY_PARTITIONS, "s", s->name), CODE_NO_STREAM);
    CHECK_EQUAL(ASK(n, KEY_ROUTE, "ss", "0", s->name), CODE_NO_STREAM);
    CHECK_EQUAL(ASK(n, KEY_DELETE_SUPER_STREAM, "s", s->name), CODE_NO_STREAM);
    expect_not_found(n, s->name);
}

NATIVE_CASE(native_topology, metadata_names_each_broker_once_and_the_leader_of_each_stream)
{
    const char *names = text_append(s->name, queue_create(ch, STREAM)->name);
    amqp_bytes_t in = native_call(n, KEY_METADATA, wire("l", names));
    CHECK_EQUAL(wire_number(&in, 4), 1);
    uint64_t broker = wire_number(&in, 2);
    CHECK(*wire_string(&in));
    CHECK_EQUAL(wire_number(&in, 4), strtol(environment_get("CONFORMANCE_STREAM_PORT", ""), NULL, 10));
    CHECK_EQUAL(wire_number(&in, 4), 2);
    for (int i = 0; i < 2; i++) {
        CHECK(strstr(names, wire_string(&in)));
        CHECK_OK(wire_number(&in, 2));
        CHECK_EQUAL(wire_number(&in, 2), broker);
        CHECK_EQUAL(wire_number(&in, 4), 0);
    }
    CHECK_EQUAL(in.len, 0);
}

NATIVE_CASE(native_topology, statistics_give_the_first_and_the_committed_chunk)
{
    CHECK_EQUAL(stream_statistic(n, s, "first_chunk_id"), -1);
    CHECK_EQUAL(stream_statistic(n, s, "committed_chunk_id"), -1);
    stream_write(n, s, "a b");
    stream_write_entry(n, s, batch_of(UNCOMPRESSED, 3, entries_of("c d e")));
    EVENTUALLY(stream_statistic(n, s, "committed_chunk_id") == 2);
    CHECK_EQUAL(stream_statistic(n, s, "first_chunk_id"), 0);
    CHECK_EQUAL(stream_statistic(n, s, "last_chunk_id"), 2);
}

NATIVE_CASE(native_topology, deleting_a_stream_tells_its_publishers_and_consumers_and_frees_their_ids)
{
    struct native *writer = native_open(), *reader = native_open(), *bystander = native_open();
    const struct queue *other = stream_create(n, "");
    CHECK_OK(publisher_declare(writer, 1, "", s));
    CHECK_OK(SUBSCRIBE(reader, s, .id = 1));
    CHECK_OK(SUBSCRIBE(reader, s, .id = 2));
    CHECK_OK(SUBSCRIBE(bystander, other));
    CHECK_OK(ASK(n, KEY_DELETE, "s", s->name));

    expect_metadata_update(writer, s);
    expect_metadata_update(reader, s);
    CHECK_EQUAL(ASK(writer, KEY_DELETE_PUBLISHER, "1", 1), CODE_NO_PUBLISHER);
    CHECK_EQUAL(ASK(reader, KEY_UNSUBSCRIBE, "1", 1), CODE_NO_SUBSCRIPTION);
    CHECK_OK(SUBSCRIBE(reader, other, .id = 2));
    native_expect_none(reader, KEY_METADATA_UPDATE);
    native_expect_none(bystander, KEY_METADATA_UPDATE);
}

NATIVE_CASE(native_topology, the_connection_that_deletes_is_told_too)
{
    CHECK_OK(SUBSCRIBE(n, s));
    CHECK_OK(ASK(n, KEY_DELETE, "s", s->name));
    expect_metadata_update(n, s);
}

NATIVE_CASE(native_topology, a_deletion_over_amqp_is_told)
{
    CHECK_OK(publisher_declare(n, 0, "", s));
    queue_delete(ch, s);
    expect_metadata_update(n, s);
}

NATIVE_CASE(native_topology, a_super_stream_has_ordered_partitions_and_routes_by_binding_key)
{
    const char *partitions, *name = super_stream_name(3, &partitions);
    CHECK_OK(ASK(n, KEY_CREATE_SUPER_STREAM, "sllm", name, partitions, "west east north", "max-age=1h"));
    CHECK_TEXT(partitions_of(n, name), partitions);
    CHECK_TEXT(route(n, "east", name), partition(name, 1)->name);
    CHECK_TEXT(route(n, "south", name), "");
    CHECK_EQUAL(ASK(n, KEY_CREATE_SUPER_STREAM, "sllm", name, partitions, "west east north", ""), CODE_STREAM_EXISTS);

    CHECK(OFFER(channel_open_confirming(ch->connection), .exchange = name, .key = "north", .body = "a"));
    expect_stream(partition(name, 2), "a");
    expect_stream(partition(name, 0), "");
}

NATIVE_CASE(native_topology, a_super_stream_can_be_made_of_an_exchange_and_bindings)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct queue *streams[] = {queue_create(ch, STREAM), s};
    for (int i = 1; i >= 0; i--) {
        CALL(ch, queue_bind, .queue = streams[i]->id, .exchange = x->id, .routing_key = bytes_of(i ? "a" : "b"),
             .arguments = TABLE1("x-stream-partition-order", INTEGER(i)));
    }
    CHECK_TEXT(partitions_of(n, x->name), text_append(streams[0]->name, s->name));
    CHECK_TEXT(route(n, "a", x->name), s->name);
}

NATIVE_CASE(native_topology, a_super_stream_that_is_refused_leaves_nothing)
{
    const char *partitions, *name = super_stream_name(2, &partitions);
    CHECK_EQUAL(ASK(n, KEY_CREATE_SUPER_STREAM, "sllm", name, partitions, "0", ""), CODE_PRECONDITION_FAILED);
    CHECK_EQUAL(ASK(n, KEY_CREATE_SUPER_STREAM, "sllm", "amq.s", partitions, "0 1", ""), CODE_PRECONDITION_FAILED);
    CHECK_EQUAL(ASK(n, KEY_CREATE_SUPER_STREAM, "sllm", name, text_append(partitions, s->name), "0 1 2", ""),
                CODE_STREAM_EXISTS);
    CHECK_EQUAL(ASK(n, KEY_PARTITIONS, "s", name), CODE_NO_STREAM);
    CHECK(!queue_exists(ch->connection, partition(name, 0)));
    CHECK(queue_exists(ch->connection, s));
}

NATIVE_CASE(native_topology, deleting_a_super_stream_deletes_its_partitions)
{
    const char *name = super_stream_create(n, 2);
    struct native *reader = native_open();
    CHECK_OK(SUBSCRIBE(reader, partition(name, 1)));
    CHECK_OK(ASK(n, KEY_DELETE_SUPER_STREAM, "s", name));
    expect_metadata_update(reader, partition(name, 1));
    CHECK(!exchange_exists(ch->connection, exchange_named(name)));
    expect_not_found(n, partition(name, 0)->name);
    CHECK_EQUAL(ASK(n, KEY_DELETE_SUPER_STREAM, "s", name), CODE_NO_STREAM);
}
