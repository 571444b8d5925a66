/* Shovels and federation, within one broker. RabbitMQ needs their plugins, and those that manage them. */
#include "harness/http.h"

#define LOCAL_ENDS "'src-uri': 'amqp:///$', 'dest-uri': 'amqp:///$'"
#define GET_ALL "{'count': 10, 'ackmode': 'ack_requeue_true', 'encoding': 'auto'}"

static void declare_queues(void)
{
    http_call("PUT queues/$/from", "{'durable': true}", 201);
    http_call("PUT queues/$/to", "{'durable': true}", 201);
}

static void publish(struct channel *ch, const char *exchange, const char *key, const char *body)
{
    CHECK(message_offer(channel_open_confirming(ch->connection),
                        (struct publication){.exchange = exchange, .key = key, .body = body}));
}

static void await_length(const char *queue, int length)
{
    http_await(text_format("queues/$/%s", queue), text_format("{'messages': %d}", length));
}

HTTP_CASE(http_shovels, one_moves_a_queue_and_shows_its_status)
{
    declare_queues();
    publish(ch, "", "from", "a");
    http_call("PUT parameters/shovel/$/s",
              "{'value': {" LOCAL_ENDS ", 'src-queue': 'from', 'dest-queue': 'to', 'dest-add-forward-headers': true, "
              "'dest-add-timestamp-header': true, 'dest-publish-properties': {'app_id': 'app'}}}",
              201);
    await_length("to", 1);
    http_expect("POST queues/$/to/get", GET_ALL, 200,
                "[{'payload': 'a', 'exchange': '', 'routing_key': 'to', 'properties': {'app_id': 'app', 'headers': "
                "{'x-shovelled-timestamp': '<int>', 'x-shovelled': [{'shovel-name': 's', 'shovel-vhost': '$', "
                "'shovel-type': 'dynamic', 'shovelled-by': '<string>', 'src-queue': 'from', 'dest-queue': 'to'}]}}}]");
    http_await("shovels/$", "[{'name': 's', 'vhost': '$', 'type': 'dynamic', 'state': 'running', 'node': '<string>', "
                            "'timestamp': '<string>', 'src_queue': 'from', 'dest_queue': 'to', 'src_protocol': "
                            "'amqp091', 'src_uri': 'amqp:///$', 'remaining': 'unlimited'}]");
    http_expect("GET shovels/vhost/$/s", NULL, 200, "{'name': 's', 'value': {'src-queue': 'from'}}");
    http_call("DELETE shovels/vhost/$/s/restart", NULL, 204);
    http_await("shovels/$", "[{'state': 'running'}]");
    http_call("DELETE shovels/vhost/$/s", NULL, 204);
    http_await("shovels/$", "[]");
}

HTTP_CASE(http_shovels, one_from_an_exchange_keeps_the_routing_key)
{
    declare_queues();
    http_call("POST bindings/$/e/amq.direct/q/to", "{'routing_key': 'a.b'}", 201);
    http_call("PUT parameters/shovel/$/s",
              "{'value': {" LOCAL_ENDS ", 'src-exchange': 'amq.topic', 'src-exchange-key': 'a.*', "
              "'dest-exchange': 'amq.direct'}}",
              201);
    http_await("shovels/$", "[{'state': 'running', 'src_exchange': 'amq.topic', 'src_exchange_key': 'a.*'}]");
    publish(ch, "amq.topic", "b.b", "unwanted");
    publish(ch, "amq.topic", "a.b", "wanted");
    await_length("to", 1);
    http_expect("POST queues/$/to/get", GET_ALL, 200,
                "[{'payload': 'wanted', 'exchange': 'amq.direct', 'routing_key': 'a.b'}]");
}

HTTP_CASE(http_shovels, one_with_a_count_declares_its_destination_and_deletes_itself)
{
    http_call("PUT queues/$/from", "{'durable': true}", 201);
    for (const char *const *body = (const char *const[]){"a", "b", "c", NULL}; *body; body++)
        publish(ch, "", "from", *body);
    http_call("PUT parameters/shovel/$/s",
              "{'value': {" LOCAL_ENDS ", 'src-queue': 'from', 'dest-queue': 'to', 'src-delete-after': 2, "
              "'dest-queue-args': {'x-max-length': 9}}}",
              201);
    http_await("parameters/shovel/$", "[]");
    http_await("queues/$/to", "{'messages': 2, 'durable': true, 'arguments': {'x-max-length': 9}}");
    await_length("from", 1);
}

HTTP_CASE(http_shovels, a_wrong_definition_is_refused)
{
    static const char *const values[] = {
        "{'value': {" LOCAL_ENDS "}}",
        "{'value': {'src-uri': 'amqp:///$', 'src-queue': 'a'}}",
        "{'value': {" LOCAL_ENDS ", 'src-queue': 'a', 'src-exchange': 'b'}}",
        "{'value': {" LOCAL_ENDS ", 'src-queue': 'a', 'dest-queue': 'b', 'dest-exchange': 'c'}}",
        "{'value': {" LOCAL_ENDS ", 'src-queue': 'a', 'colour': 'red'}}",
        "{'value': {" LOCAL_ENDS ", 'src-queue': 'a', 'ack-mode': 'never'}}",
        "{'value': {" LOCAL_ENDS ", 'src-queue': 'a', 'ack-mode': 'no-ack', 'src-delete-after': 1}}",
        "{'value': {'src-uri': 'ftp://host', 'dest-uri': 'amqp:///$', 'src-queue': 'a'}}",
        "{'value': {'src-uri': 'amqp:///$-missing', 'dest-uri': 'amqp:///$', 'src-queue': 'a'}}",
    };
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        http_refused("PUT parameters/shovel/$/s", values[i], 400, "bad_request");
}

HTTP_CASE(http_federation, an_exchange_gets_what_its_bindings_want)
{
    declare_queues();
    http_call("PUT exchanges/$/down", "{'type': 'topic', 'durable': true}", 201);
    http_call("POST bindings/$/e/down/q/to", "{'routing_key': 'a.*'}", 201);
    http_call("PUT parameters/federation-upstream/$/u",
              "{'value': {'uri': 'amqp:///$', 'exchange': 'up', 'max-hops': 2}}", 201);
    http_call("PUT policies/$/p",
              "{'pattern': '^down', 'apply-to': 'exchanges', 'definition': {'federation-upstream-set': 'all'}}", 201);
    http_await("federation-links/$", "[{'type': 'exchange', 'exchange': 'down', 'upstream_exchange': 'up', 'upstream': "
                                     "'u', 'status': 'running', 'uri': 'amqp:///$', 'id': '<string>', 'vhost': '$'}]");
    http_await("exchanges/$/up/bindings/source",
               "[{'routing_key': 'a.*', 'destination_type': 'exchange', 'arguments': {'x-bound-from': [{'hops': 2, "
               "'vhost': '$', 'cluster-name': '<string>', 'exchange': '<string>'}]}}]");
    http_await_row("exchanges/$", "{'type': 'x-federation-upstream', 'internal': true, 'auto_delete': true, "
                                  "'arguments': {'x-max-hops': 2, 'x-internal-purpose': 'federation'}}");
    publish(ch, "up", "b.b", "unwanted");
    publish(ch, "up", "a.b", "wanted");
    await_length("to", 1);
    http_expect("POST queues/$/to/get", GET_ALL, 200,
                "[{'payload': 'wanted', 'exchange': 'down', 'routing_key': 'a.b', 'properties': {'headers': "
                "{'x-received-from': [{'uri': 'amqp:///$', 'exchange': 'down', 'redelivered': false, 'vhost': '$', "
                "'cluster-name': '<string>'}]}}}]");
    http_call("DELETE policies/$/p", NULL, 204);
    http_await("federation-links/$", "[]");
    http_await("exchanges/$/up/bindings/source", "[]");
}

HTTP_CASE(http_federation, a_queue_pulls_only_for_a_consumer)
{
    declare_queues();
    publish(ch, "", "from", "a");
    http_call("PUT parameters/federation-upstream/$/u", "{'value': {'uri': 'amqp:///$', 'queue': 'from'}}", 201);
    http_call("PUT policies/$/p",
              "{'pattern': '^to', 'apply-to': 'queues', 'definition': {'federation-upstream': 'u'}}", 201);
    http_await("federation-links/$",
               "[{'type': 'queue', 'queue': 'to', 'upstream_queue': 'from', 'status': 'running'}]");
    await_length("from", 1);
    consumer_start(ch, &(struct queue){.id = amqp_cstring_bytes("to")}, 10);
    message_requeue(ch, expect_deliveries(ch, "a"));
    await_length("from", 0);
}

HTTP_CASE(http_federation, a_wrong_upstream_is_refused)
{
    http_refused("PUT parameters/federation-upstream/$/u", "{'value': {}}", 400, "bad_request");
    http_refused("PUT parameters/federation-upstream/$/u", "{'value': {'uri': 'amqp:///$', 'hops': 1}}", 400,
                 "bad_request");
    http_refused("PUT parameters/federation-upstream-set/$/s", "{'value': [{'exchange': 'e'}]}", 400, "bad_request");
}
