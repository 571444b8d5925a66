/* The management API: exchanges, queues, bindings, messages, policies, parameters and definitions. */
#include "harness/http.h"

#define NOT_FOUND "Object Not Found"
#define GET_ALL "{'count': 5, 'ackmode': 'ack_requeue_false', 'encoding': 'auto'}"

static void publish(const char *key, const char *payload)
{
    http_expect("POST exchanges/$/amq.default/publish",
                text_format("{'routing_key': '%s', 'payload': '%s', 'payload_encoding': 'string', 'properties': {}}",
                            key, payload),
                200, "{'routed': true}");
}

HTTP_CASE(http_topology, an_exchange_is_put_listed_and_deleted)
{
    static const char *const row = "{'name': 'x', 'vhost': '$', 'type': 'topic', 'durable': true, 'auto_delete': false,"
                                   " 'internal': false, 'arguments': {'a': [1, true]}}";
    http_call("PUT exchanges/$/x", row, 201);
    http_call("PUT exchanges/$/x", row, 204);
    http_expect("GET exchanges/$/x", NULL, 200, row);
    http_await_row("exchanges", row);
    http_await_row("exchanges/$", row);
    http_expect("GET exchanges/$/amq.default", NULL, 200, "{'name': '', 'type': 'direct'}");
    http_refused("PUT exchanges/$/x", "{'type': 'direct'}", 400, "bad_request");
    http_refused("PUT exchanges/$/y", "{'type': 'none'}", 400, "bad_request");
    http_refused("DELETE exchanges/$/amq.direct", NULL, 401, "not_authorised");
    http_call("DELETE exchanges/$/x", NULL, 204);
    http_refused("DELETE exchanges/$/x", NULL, 404, NOT_FOUND);
}

HTTP_CASE(http_topology, a_queue_is_put_listed_and_deleted)
{
    static const char *const row =
        "{'name': 'a/b %', 'vhost': '$', 'type': 'classic', 'durable': false, 'exclusive': false,"
        " 'auto_delete': false, 'arguments': {'x-queue-type': 'classic'}, 'node': '<string>'}";
    http_call("PUT queues/$/a%2Fb%20%25", "{}", 201);
    http_call("PUT queues/$/a%2Fb%20%25", NULL, 204);
    http_expect("GET queues/$/a%2Fb%20%25", NULL, 200, row);
    http_await_row("queues", row);
    http_await_row("queues/detailed", row);
    http_await_row("queues/$", row);
    http_refused("PUT queues/$/a%2Fb%20%25", "{'durable': true}", 400, "bad_request");
    http_refused("PUT queues/$/q", "{'durable': 'perhaps'}", 400, "bad_request");
    http_refused("PUT queues/$/q", "{'arguments': {'x-expires': 'soon'}}", 400, "bad_request");
    http_call("DELETE queues/$/a%2Fb%20%25", NULL, 204);
    http_refused("GET queues/$/a%2Fb%20%25", NULL, 404, NOT_FOUND);
}

HTTP_CASE(http_topology, a_replicated_queue_shows_its_members_and_settings)
{
    http_call("PUT policies/$/p", "{'pattern': 'q', 'definition': {'max-length': 9, 'delivery-limit': 4}}", 201);
    http_call("PUT operator-policies/$/o", "{'pattern': 'q', 'apply-to': 'queues', 'definition': {'max-length': 3}}",
              201);
    http_call("PUT queues/$/q", "{'durable': true, 'arguments': {'x-queue-type': 'quorum'}}", 201);
    http_call("PUT queues/$/s", "{'durable': true, 'arguments': {'x-queue-type': 'stream'}}", 201);
    http_await("queues/$/q", "{'type': 'quorum', 'state': 'running', 'leader': '<string>', 'members': '<array>',"
                             " 'online': '<array>', 'policy': 'p', 'operator_policy': 'o', 'delivery_limit': 4,"
                             " 'effective_policy_definition': {'max-length': 3, 'delivery-limit': 4}}");
    http_await("queues/$/s", "{'type': 'stream', 'leader': '<string>', 'policy': null, 'messages': 0}");
    http_refused("POST queues/$/s/get", GET_ALL, 400, "bad_request");
}

HTTP_CASE(http_topology, a_list_is_sorted_filtered_paged_and_cut_to_columns)
{
    http_call("PUT queues/$/b", "{'durable': true}", 201);
    http_call("PUT queues/$/ab", "{}", 201);
    http_call("PUT queues/$/c", "{}", 201);
    http_expect("GET queues/$?columns=name,arguments.x-queue-type", NULL, 200,
                "[{'name': 'ab', 'vhost': '<absent>', 'arguments': {'x-queue-type': 'classic'}}, {'name': 'b'}, "
                "{'name': 'c'}]");
    http_expect("GET queues/$?sort=durable&sort_reverse=true", NULL, 200,
                "[{'name': 'b'}, {'name': 'c'}, {'name': 'ab'}]");
    http_expect("GET queues/$?page=2&page_size=1&name=B", NULL, 200,
                "{'items': [{'name': 'b'}], 'item_count': 1, 'filtered_count': 2, 'total_count': 3, 'page': 2,"
                " 'page_size': 1, 'page_count': 2}");
    http_expect("GET queues/$?page=1&use_regex=true&pagination=false&name=%5E%5Bbc%5D&page_size=100", NULL, 200,
                "{'items': [{'name': 'b'}, {'name': 'c'}], 'page_count': 1}");
    http_expect("GET queues/$?page=1&name=z", NULL, 200, "{'items': [], 'page_count': 0, 'page_size': 100}");
    http_refused("GET queues/$?page=9", NULL, 400, "page_out_of_range");
    http_refused("GET queues/$?page=1&page_size=501", NULL, 400, "invalid_pagination_parameters");
}

HTTP_CASE(http_topology, a_binding_is_known_by_its_location)
{
    static const char *const row =
        "{'source': 'amq.topic', 'vhost': '$', 'destination': 'q', 'destination_type': 'queue',"
        " 'routing_key': 'a.# b~', 'arguments': {}, 'properties_key': 'a.%23+b%7E'}";
    http_call("PUT queues/$/q", "{}", 201);
    CHECK(strstr(http_call("POST bindings/$/e/amq.topic/q/q", row, 201).head, " q/a.%2523%2Bb%257E\r\n"));
    http_expect("GET bindings/$/e/amq.topic/q/q/a.%2523%2Bb%257E", NULL, 200, row);
    http_await_row("bindings", row);
    http_await_row("bindings/$", row);
    http_await_row("exchanges/$/amq.topic/bindings/source", row);
    http_expect("GET queues/$/q/bindings", NULL, 200, "[{'source': '', 'routing_key': 'q'}, {'source': 'amq.topic'}]");
    http_call("DELETE bindings/$/e/amq.topic/q/q/a.%2523%2Bb%257E", NULL, 204);
    http_expect("GET bindings/$/e/amq.topic/q/q", NULL, 200, "[]");
    http_refused("DELETE bindings/$/e/amq.topic/q/q/~", NULL, 404, NOT_FOUND);
    http_refused("POST bindings/$/e/amq.topic/q/none", "{}", 404, "not_found");
}

HTTP_CASE(http_topology, bindings_between_exchanges_differ_by_their_arguments)
{
    static const char *const path = "bindings/$/e/amq.headers/e/amq.fanout";
    http_call(text_format("POST %s", path), "{'arguments': {'n': 1}}", 201);
    http_call(text_format("POST %s", path), "{'arguments': {'n': 2}}", 201);
    const char *key = http_segment(http_await_row(path, "{'arguments': {'n': 1}}"), "properties_key");
    http_expect(text_format("GET %s/%s", path, key), NULL, 200,
                "{'destination_type': 'exchange', 'arguments': {'n': 1}}");
    http_call(text_format("DELETE %s/%s", path, key), NULL, 204);
    http_expect("GET exchanges/$/amq.fanout/bindings/destination", NULL, 200, "[{'arguments': {'n': 2}}]");
}

HTTP_CASE(http_topology, a_message_is_published_and_got)
{
    http_call("PUT queues/$/q", "{}", 201);
    http_expect("POST exchanges/$/amq.default/publish",
                "{'routing_key': 'q', 'payload': '/wA=', 'payload_encoding': 'base64',"
                " 'properties': {'delivery_mode': 2, 'timestamp': 5, 'type': 't', 'headers': {'h': {'i': 1.5}}}}",
                200, "{'routed': true}");
    publish("q", "hello");
    http_expect("POST queues/$/q/get",
                "{'count': '2', 'ackmode': 'ack_requeue_true', 'encoding': 'auto', 'truncate': 2}", 200,
                "[{'exchange': '', 'routing_key': 'q', 'redelivered': false, 'message_count': 1, 'payload': '/wA=',"
                "  'payload_encoding': 'base64',"
                "  'properties': {'delivery_mode': 2, 'timestamp': 5, 'type': 't', 'headers': {'h': {'i': 1.5}}}},"
                " {'payload': 'he', 'payload_bytes': 5, 'payload_encoding': 'string'}]");
    http_expect("POST queues/$/q/get", GET_ALL, 200, "[{'redelivered': true}, {'payload': 'hello'}]");
    http_expect("POST queues/$/q/get", GET_ALL, 200, "[]");
}

HTTP_CASE(http_topology, a_publish_tells_what_went_wrong)
{
    static const char *const message =
        "{'routing_key': 'q', 'payload': '', 'payload_encoding': 'string', 'properties': {}}";
    http_expect("POST exchanges/$/amq.direct/publish", message, 200, "{'routed': false}");
    http_expect("POST exchanges/$/none/publish", message, 404, "{'reason': 'exchange_not_found'}");
    http_refused("POST exchanges/$/amq.direct/publish", "{}", 400, "bad_request");
    http_expect("POST queues/$/q/get", GET_ALL, 404, "{'reason': 'queue_not_found'}");
    http_call("PUT queues/$/q", "{'arguments': {'x-max-length': 0, 'x-overflow': 'reject-publish'}}", 201);
    http_refused("POST exchanges/$/amq.default/publish", message, 400, "bad_request");
    http_refused("POST queues/$/q/get", "{'count': 1, 'ackmode': 'none', 'encoding': 'auto'}", 400, "bad_request");
}

HTTP_CASE(http_topology, a_purge_lets_a_conditional_deletion_through)
{
    http_call("PUT queues/$/q", "{}", 201);
    publish("q", "a");
    http_refused("DELETE queues/$/q?if-empty=true", NULL, 400, "bad_request");
    http_call("DELETE queues/$/q/contents", NULL, 204);
    http_call("DELETE queues/$/q?if-empty=true", NULL, 204);
    http_refused("DELETE queues/$/q/contents", NULL, 404, NOT_FOUND);
}

HTTP_CASE(http_topology, policies_read_back_as_written)
{
    static const char *const row = "{'vhost': '$', 'name': 'p', 'pattern': '^a', 'apply-to': 'queues', 'priority': 3,"
                                   " 'definition': {'max-length': 1}}";
    for (const char **kind = text_words("policies operator-policies"); *kind; kind++) {
        http_call(text_format("PUT %s/$/p", *kind), row, 201);
        http_call(text_format("PUT %s/$/p", *kind), row, 204);
        http_expect(text_format("GET %s/$/p", *kind), NULL, 200, row);
        http_await_row(*kind, row);
        http_await_row(text_format("%s/$", *kind), row);
        http_refused(text_format("PUT %s/$/p", *kind), "{'pattern': '', 'definition': {'ha-mode': 'all'}}", 400,
                     "bad_request");
        http_call(text_format("DELETE %s/$/p", *kind), NULL, 204);
        http_refused(text_format("DELETE %s/$/p", *kind), NULL, 404, NOT_FOUND);
    }
}

HTTP_CASE(http_topology, parameters_read_back_as_written)
{
    static const char *const global = "{'name': '$', 'value': {'a': [1, 0.1, null]}}";
    static const char *const local =
        "{'vhost': '$', 'component': 'vhost-limits', 'name': 'limits', 'value': {'max-queues': 7}}";
    http_call("PUT global-parameters/$", global, 201);
    http_expect("GET global-parameters/$", NULL, 200, global);
    http_await_row("global-parameters", global);
    http_call("DELETE global-parameters/$", NULL, 204);
    http_refused("GET global-parameters/$", NULL, 404, NOT_FOUND);
    http_call("PUT parameters/vhost-limits/$/limits", local, 201);
    http_await_row("parameters", local);
    http_await_row("parameters/vhost-limits", local);
    http_await_row("parameters/vhost-limits/$", local);
    http_call("DELETE parameters/vhost-limits/$/limits", NULL, 204);
    http_expect("GET vhost-limits/$", NULL, 200, "[]");
    http_call("PUT parameters/unheard-of/$/p", "{'value': {}}", LEVERET_DIFFERS("inactive-parameters") ? 201 : 400);
}

HTTP_CASE(http_topology, definitions_of_a_vhost_come_back_as_imported)
{
    static const char *const definitions =
        "{'policies': [{'name': 'p', 'pattern': 'q', 'apply-to': 'all', 'priority': 0, 'definition': {'max-length': "
        "1}}],"
        " 'queues': [{'name': 'q', 'durable': true, 'auto_delete': false, 'arguments': {'x-queue-type': 'classic'}}],"
        " 'exchanges': [{'name': 'x', 'type': 'fanout', 'durable': true, 'auto_delete': false, 'internal': false,"
        "                'arguments': {}}],"
        " 'bindings': [{'source': 'x', 'destination': 'q', 'destination_type': 'queue', 'routing_key': 'k',"
        "               'arguments': {}}]}";
    http_call("POST definitions/$", definitions, 204);
    http_call("POST definitions/$", definitions, 204);
    http_expect("GET definitions/$", NULL, 200, definitions);
    http_await(
        "definitions",
        "{'rabbit_version': '<string>', 'users': '<array>', 'vhosts': '<array>', 'policies': '<array>',"
        " 'permissions': '<array>', 'topic_permissions': '<array>', 'parameters': '<array>', 'queues': '<array>',"
        " 'global_parameters': '<array>', 'exchanges': '<array>', 'bindings': '<array>'}");
}

HTTP_CASE(http_topology, a_bad_entry_stops_an_import)
{
    http_refused("POST definitions",
                 "{'users': [{'name': '$', 'password_hash': '', 'tags': 'changed'}],"
                 " 'policies': [{'vhost': '$', 'name': 'p', 'pattern': '', 'definition': {'nonsense': 1}}]}",
                 400, "bad_request");
    http_expect("GET users/$", NULL, 200, LEVERET_DIFFERS("atomic-import") ? "{'tags': []}" : "{'tags': ['changed']}");
}

HTTP_CASE(http_topology, an_import_leaves_a_different_queue_as_it_is)
{
    http_call("PUT queues/$/q", "{}", 201);
    http_call("POST definitions/$",
              "{'queues': [{'name': 'q', 'durable': true, 'auto_delete': false, 'arguments': {}}]}",
              LEVERET_DIFFERS("import-warnings") ? 200 : 204);
    http_expect("GET queues/$/q", NULL, 200, "{'durable': false}");
}
