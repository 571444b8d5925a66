/* The management API: the node, its clients, their rates, and the health checks. */
#include "harness/http.h"

/* Three messages, of which a consumer with the tag "c" holds two. */
static void make_traffic(struct channel *ch)
{
    http_call("PUT queues/$/q", "{}", 201);
    for (int i = 0; i < 3; i++)
        PUBLISH(ch, .exchange = "", .key = "q", .body = "a");
    channel_prefetch(ch, 2);
    CALL(ch, basic_consume, .queue = bytes_of("q"), .consumer_tag = bytes_of("c"));
    expect_deliveries(ch, "a a");
}

HTTP_CASE(http_monitoring, the_overview_describes_the_broker)
{
    make_traffic(ch);
    json_t *overview = http_await(
        "overview",
        "{'rabbitmq_version': '<string>', 'management_version': '<string>', 'product_name': '<string>',"
        " 'product_version': '<string>', 'cluster_name': '<string>', 'node': '<string>', 'disable_stats': false,"
        " 'exchange_types': '<array>', 'listeners': '<array>', 'churn_rates': {'queue_created_details': '<rate>'},"
        " 'message_stats': {'publish': '<int>', 'publish_details': '<rate>'},"
        " 'queue_totals': {'messages': '<int>', 'messages_ready': '<int>', 'messages_unacknowledged': '<int>'},"
        " 'object_totals': {'connections': '<int>', 'channels': '<int>', 'consumers': '<int>', 'queues': '<int>',"
        "                   'exchanges': '<int>'}}");
    static const char *const node =
        "{'name': '<string>', 'running': true, 'type': 'disc', 'partitions': [], 'os_pid': '<string>',"
        " 'uptime': '<int>', 'mem_used': '<int>', 'mem_limit': '<int>', 'mem_alarm': '<bool>', 'disk_free': '<int>',"
        " 'disk_free_limit': '<int>', 'disk_free_alarm': '<bool>', 'fd_used': '<int>', 'fd_total': '<int>'}";
    http_await_row("nodes", node);
    http_await(text_format("nodes/%s", http_segment(overview, "node")), node);
    http_call("GET nodes/none", NULL, 404);
    const char *name = text_format("{'name': '%s'}", json_string_value(json_object_get(overview, "cluster_name")));
    http_call("PUT cluster-name", name, 204);
    http_expect("GET cluster-name", NULL, 200, name);
    http_await_row("feature-flags", "{'name': 'stream_queue', 'state': 'enabled'}");
    http_call("PUT feature-flags/stream_queue/enable", "{}", 204);
}

HTTP_CASE(http_monitoring, counts_follow_the_traffic)
{
    make_traffic(ch);
    http_await("queues/$/q",
               "{'messages': 3, 'messages_ready': 1, 'messages_unacknowledged': 2, 'messages_details': '<rate>',"
               " 'message_bytes_ready': 1, 'consumers': 1, 'consumer_details': [{'consumer_tag': 'c'}],"
               " 'message_stats': {'publish': 3, 'publish_details': '<rate>', 'deliver': 2, 'deliver_get': 2,"
               "                   'deliver_get_details': '<rate>', 'ack': 0, 'redeliver': 0}}");
    http_await("exchanges/$/amq.default", "{'message_stats': {'publish_in': 3, 'publish_out': 3}}");
    http_await("vhosts/$",
               "{'messages': 3, 'messages_ready': 1, 'recv_oct': '<int>', 'message_stats': {'publish': 3}}");
    json_t *row = http_await("queues/$/q?lengths_age=10&lengths_incr=5",
                             "{'messages_details': {'avg': '<number>', 'avg_rate': '<number>', 'samples': '<array>'}}");
    json_t *sample = json_array_get(json_object_get(json_object_get(row, "messages_details"), "samples"), 0);
    CHECK(json_is_integer(json_object_get(sample, "sample")) && json_is_integer(json_object_get(sample, "timestamp")));
}

HTTP_CASE(http_monitoring, a_connection_shows_with_its_channel_and_consumer)
{
    static const char *const connection =
        "{'vhost': '$', 'name': '<string>', 'user': '<string>', 'node': '<string>', 'protocol': 'AMQP 0-9-1', 'ssl': "
        "false,"
        " 'state': '<string>', 'auth_mechanism': 'PLAIN', 'peer_host': '<string>', 'peer_port': '<int>', 'port': "
        "'<int>',"
        " 'channels': 1, 'channel_max': 2047, 'frame_max': 131072, 'timeout': 0, 'connected_at': '<int>',"
        " 'client_properties': {'product': 'conformance'}, 'recv_oct': '<int>', 'send_oct_details': '<rate>'}";
    static const char *const channel =
        "{'vhost': '$', 'number': 1, 'confirm': false, 'transactional': false, 'consumer_count': 1, 'prefetch_count': "
        "2,"
        " 'messages_unacknowledged': 2, 'messages_unconfirmed': 0, 'connection_details': {'name': '<string>'},"
        " 'message_stats': {'publish': 3, 'deliver': 2}}";
    static const char *const consumer =
        "{'consumer_tag': 'c', 'queue': {'name': 'q', 'vhost': '$'}, 'ack_required': true, 'prefetch_count': 2,"
        " 'exclusive': false, 'active': true, 'activity_status': 'up', 'arguments': {}, 'consumer_timeout': '<int>',"
        " 'channel_details': {'number': 1, 'connection_name': '<string>'}}";
    make_traffic(ch);
    const char *name = http_segment(http_await_row("connections", connection), "name");
    http_await(text_format("connections/%s", name), connection);
    http_await_row("vhosts/$/connections", connection);
    http_await_row(text_format("connections/username/%s", broker_user()), "{'vhost': '$', 'name': '<string>'}");
    http_await(text_format("channels/%s", http_segment(http_await_row("channels", channel), "name")), channel);
    http_await_row(text_format("connections/%s/channels", name), channel);
    http_await_row("vhosts/$/channels", channel);
    http_await_row("consumers", consumer);
    http_await_row("consumers/$", consumer);
}

HTTP_CASE(http_monitoring, only_its_user_or_an_administrator_closes_a_connection)
{
    const char *path =
        text_format("connections/%s", http_segment(http_await_row("connections", "{'vhost': '$'}"), "name"));
    http_become("management");
    http_refused(text_format("GET %s", path), NULL, 401, "not_authorised");
    http_become("monitoring");
    http_refused(text_format("DELETE %s", path), NULL, 401, "not_authorised");
    http_become(NULL);
    http_call(text_format("DELETE %s", path), NULL, 204);
    expect_connection_error(ch, METHOD_none, 320, "CONNECTION_FORCED - Closed via management plugin");
    http_await_status(path, 404);
}

HTTP_CASE(http_monitoring, all_connections_of_a_user_are_closed_at_once)
{
    http_call("PUT permissions/$/$", "{'configure': '', 'write': '', 'read': ''}", 201);
    struct login login = ch->connection->login;
    login.user = login.vhost;
    login.password = "secret";
    struct channel *other = channel_open(connection_open_as(login));
    http_await_row("connections/username/$", "{'user': '$'}");
    http_call("DELETE connections/username/$", NULL, 204);
    expect_connection_error(other, METHOD_none, 320, "CONNECTION_FORCED - ...");
    channel_sync(ch);
}

HTTP_CASE(http_monitoring, a_sound_node_passes_its_health_checks)
{
    const char *checks =
        "alarms local-alarms virtual-hosts is-in-service ready-to-serve-clients node-is-quorum-critical "
        "below-node-connection-limit reached-target-cluster-size metadata-store/initialized "
        "metadata-store/initialized/with-data certificate-expiration/1/days protocol-listener/amqp "
        "quorum-queues-without-elected-leaders/all-vhosts quorum-queues-without-elected-leaders/vhost/$ "
        "quorum-queues-without-elected-leaders/all-vhosts/pattern/q "
        "quorum-queues-without-elected-leaders/vhost/$/pattern/q";
    for (const char **check = text_words(checks); *check; check++)
        http_await(text_format("health/checks/%s", *check), "{'status': 'ok'}");
    http_await("aliveness-test/$", "{'status': 'ok'}");
    http_await("healthchecks/node", "{'status': 'ok'}");
    json_t *ports = json_object_get(http_call("GET health/checks/port-listener/1", NULL, 503).body, "ports");
    http_await(text_format("health/checks/port-listener/%d", (int)json_integer_value(json_array_get(ports, 0))),
               "{'status': 'ok', 'port': '<int>'}");
    http_expect("GET health/checks/protocol-listener/mqtt", NULL, 503, "{'status': 'failed', 'missing': ['mqtt']}");
    http_refused("GET health/checks/port-listener/x", NULL, 400, "bad_request");
    http_refused("GET health/checks/certificate-expiration/1/ages", NULL, 400, "bad_request");
}
