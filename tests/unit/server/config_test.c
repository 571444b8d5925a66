#include "server/config/config.h"

#include <criterion/criterion.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

#include "amqp/amqp.h"
#include "core/base/logger.h"
#include "core/tls/tls_context.h"
#include "mgmt/plugins.h"
#include "support/captured_log.h"
#include "support/literals.h"

static struct config config;
static struct error err;
static char path[] = "/tmp/leveret-config-XXXXXX";

static void set_up(void)
{
    close(mkstemp(path));
    config_init(&config);
}

static void tear_down(void)
{
    config_free(&config);
    unlink(path);
}

TestSuite(config, .init = set_up, .fini = tear_down);

static bool try_load(struct bytes text)
{
    FILE *file = fopen(path, "wb");
    cr_assert(file && fwrite(text.data, 1, text.size, file) == text.size && fclose(file) == 0);
    config_free(&config);
    config_init(&config);
    return config_load(&config, path, &err);
}

static void load(const char *text)
{
    cr_assert(try_load(bytes_of(text)), "%s", err.text);
}

static void assert_refused(struct bytes text, const char *after_path)
{
    cr_assert_not(try_load(text), "accepted %s", escaped(text));
    cr_assert(bytes_start_with(bytes_of(err.text), bytes_of(path)));
    cr_assert_str_eq(err.text + strlen(path), after_path);
}

static void assert_listener(size_t index, const char *expected_host, const char *expected_port)
{
    char host[NI_MAXHOST], port[NI_MAXSERV];
    const struct sockaddr_storage *address = &config.tcp_listeners.addresses[index];
    cr_assert_eq(getnameinfo((const struct sockaddr *)address, sizeof *address, host, sizeof host, port, sizeof port,
                             NI_NUMERICHOST | NI_NUMERICSERV),
                 0);
    cr_assert_str_eq(host, expected_host);
    cr_assert_str_eq(port, expected_port);
}

Test(config, defaults_are_those_of_rabbitmq)
{
    cr_assert_eq(config.tcp_listeners.count, 1);
    assert_listener(0, "::", "5672");
    const char *const strings[][2] = {
        {config.default_user, "guest"}, {config.default_pass, "guest"},
        {config.default_vhost, "/"},    {config.default_configure, ".*"},
        {config.default_write, ".*"},   {config.default_read, ".*"},
        {config.product, "RabbitMQ"},   {config.default_user_tags, "administrator"},
        {config.version, "4.2.5"},      {RING_AT(&config.loopback_users, char *, 0), "guest"},
    };
    for (size_t i = 0; i < LENGTH(strings); i++)
        cr_assert_str_eq(strings[i][0], strings[i][1]);
    cr_assert(config.heartbeat == 60 && config.frame_max == 131072 && config.channel_max == 2047);
    cr_assert(config.max_message_size == 16777216 && config.handshake_timeout == 10000);
    cr_assert(config.consumer_timeout == 1800000 && config.log.console_level == LOGGER_INFO && !config.cluster_name);
}

Test(config, untidy_files_read_like_clean_ones)
{
    load("\xEF\xBB\xBFheartbeat=5\r\n\r\n  # comment\r\n\tchannel_max\t =  7\xC2\xA0 # seven\r"
         "default_pass = 'a # b ' # quoted\ndefault_user = it's me#you\ndefault_permissions.read = ''\n"
         "default_vhost = 'open\nlog.console = True\nlog.console.level = debug\ncluster_name = a=b");
    cr_assert(config.heartbeat == 5 && config.channel_max == 7 && config.log.console_level == LOGGER_DEBUG);
    cr_assert_str_eq(config.default_pass, "a # b ");
    cr_assert_str_eq(config.default_user, "it's me");
    cr_assert_str_eq(config.default_read, "");
    cr_assert_str_eq(config.default_vhost, "'open");
    cr_assert_str_eq(config.cluster_name, "a=b");
}

Test(config, listeners_replace_the_default_and_the_last_of_a_key_counts)
{
    load("listeners.tcp.1 = 1\nlisteners.tcp.1 = 127.0.0.1:2\nlisteners.tcp.b = [::1]:3\nlisteners.tcp.c = :::4\n"
         "listeners.tcp.d = localhost:5\n");
    cr_assert_eq(config.tcp_listeners.count, 4);
    assert_listener(0, "127.0.0.1", "2");
    assert_listener(1, "::1", "3");
    assert_listener(2, "::", "4");
    assert_listener(3, "127.0.0.1", "5");
    load("listeners.tcp = none\nlisteners.tcp.1 = 1\n");
    cr_assert_eq(config.tcp_listeners.count, 0);
}

Test(config, families_of_names_replace_their_defaults)
{
    load("default_user_tags.a = true\ndefault_user_tags.b = false\ndefault_user_tags.c = true\n"
         "loopback_users.first\\.last = true\n");
    cr_assert_str_eq(config.default_user_tags, "a c");
    cr_assert_eq(config.loopback_users.count, 1);
    cr_assert_str_eq(RING_AT(&config.loopback_users, char *, 0), "first.last");
    load("default_user_tags.administrator = false\nloopback_users.guest = false\n");
    cr_assert_str_eq(config.default_user_tags, "");
    cr_assert_eq(config.loopback_users.count, 0);
    load("loopback_users = none\nloopback_users.guest = true\n");
    cr_assert_eq(config.loopback_users.count, 0);
}

Test(config, sizes_have_the_units_of_their_key)
{
    load("max_message_size = 64MB\nframe_max = 1MB\nhandshake_timeout = infinity\n");
    cr_assert(config.max_message_size == 64000000 && config.frame_max == 1048576);
    cr_assert_eq(config.handshake_timeout, INT64_MAX);
    load("max_message_size = 64Mi\nframe_max = 0\n");
    cr_assert(config.max_message_size == 67108864 && config.frame_max == 0);
}

Test(config, tls_is_off_until_a_listener_asks_for_it)
{
    cr_assert(config.tls_listeners.count == 0 && !config.tls.certfile && !config.tls.verify_peer);
    cr_assert_eq(config.mechanisms, 1 << MECHANISM_PLAIN | 1 << MECHANISM_AMQPLAIN | 1 << MECHANISM_ANONYMOUS);
    load("listeners.ssl.default = 5671\nssl_options.certfile = c.pem\nssl_options.verify = verify_peer\n"
         "ssl_options.depth = 2\nssl_options.versions.1 = tlsv1.3\nssl_options.versions.2 = tlsv1.1\n"
         "ssl_options.ciphers.1 = A\nssl_options.ciphers.2 = B\nauth_mechanisms.1 = EXTERNAL\n"
         "ssl_cert_login_from = subject_alternative_name\nssl_cert_login_san_type = uri\n");
    cr_assert(config.tls_listeners.count == 1 && config.tcp_listeners.count == 1);
    cr_assert(config.tls.verify_peer && config.tls.fail_if_no_peer_cert && config.tls.depth == 2);
    cr_assert_eq(config.tls.versions, 1 << TLS_1_3 | 1 << TLS_1_1);
    cr_assert_str_eq(config.tls.ciphers, "A:B");
    cr_assert_eq(config.mechanisms, 1 << MECHANISM_EXTERNAL);
    cr_assert(config.login_from == CERTIFICATE_ALTERNATIVE_NAME && config.login_san_type == ALTERNATIVE_URI);
}

Test(config, watermarks_are_shares_or_sizes)
{
    cr_assert(config.memory_high_share == 0.6 && config.memory_high_bytes < 0);
    cr_assert(config.disk_low_share < 0 && config.disk_low_bytes == 50000000);
    load("vm_memory_high_watermark.absolute = 2GiB\ndisk_free_limit.relative = 1.5\n");
    cr_assert(config.memory_high_bytes == 2147483648 && config.disk_low_share == 1.5 && config.disk_low_bytes < 0);
    load("disk_free_limit.absolute = 1GB\ndisk_free_limit.relative = 2\n");
    cr_assert_eq(config.disk_low_bytes, 1000000000);
}

Test(config, the_default_queue_type_is_named)
{
    cr_assert_eq(config.default_queue_type, QUEUE_CLASSIC);
    load("default_queue_type = quorum\n");
    cr_assert_eq(config.default_queue_type, QUEUE_QUORUM);
}

Test(config, the_node_timeout_is_in_milliseconds)
{
    cr_assert_eq(config.cluster.node_timeout, 60000);
    load("cluster.node_timeout = 2500\n");
    cr_assert_eq(config.cluster.node_timeout, 2500);
}

Test(config, a_bad_value_names_file_line_and_key)
{
    const char *const cases[][2] = {
        {"\r\n# a\r\nheartbeat = -1", ":3: heartbeat: expected an integer from 0 to 65535, got '-1'"},
        {"frame_max = 4096", ":1: frame_max: expected 0 or a size from 8192 to 4294967295, got '4096'"},
        {"max_message_size = 1GiB", ":1: max_message_size: expected a size from 1 to 536870912, got '1GiB'"},
        {"max_message_size = 99999999999TB",
         ":1: max_message_size: expected a size from 1 to 536870912, got '99999999999TB'"},
        {"consumer_timeout = 0", ":1: consumer_timeout: expected an integer of at least 1, got '0'"},
        {"proxy_protocol = maybe", ":1: proxy_protocol: expected true or false, got 'maybe'"},
        {"listeners.tcp = 5672", ":1: listeners.tcp: expected none, got '5672'"},
        {"listeners.tcp.1 = 65536", ":1: listeners.tcp.1: expected a port, or an IP address and a port as in "
                                    "127.0.0.1:5672 or [::1]:5672, got '65536'"},
        {"default_user = ''", ":1: default_user: expected 1 to 255 bytes, got 0"},
        {"default_pass = encrypted:abc", ":1: default_pass: encrypted values are not supported"},
        {"default_pass = 'it's'", ":1: default_pass: there is text after the closing quote"},
        {"default_pass = # none", ":1: default_pass: the value is missing; write '' for an empty one"},
        {"ssl_options.verify = true", ":1: ssl_options.verify: expected verify_none or verify_peer, got 'true'"},
        {"auth_mechanisms.1 = plain",
         ":1: auth_mechanisms.1: expected PLAIN, AMQPLAIN, EXTERNAL or ANONYMOUS, got 'plain'"},
        {"vm_memory_high_watermark.relative = 60",
         ":1: vm_memory_high_watermark.relative: expected a number from 0 to 1, got '60'"},
        {"disk_free_limit.relative = 1.2.3",
         ":1: disk_free_limit.relative: expected a number from 0 to 1000, got '1.2.3'"},
        {"heartbeat 60", ":1: heartbeat: expected 'key = value'"},
        {"= 60", ":1: expected 'key = value'"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_refused(bytes_of(cases[i][0]), cases[i][1]);
    assert_refused(BYTES("\xFF\xFEh\0e\0"), ": holds NUL bytes; if it is UTF-16, save it as UTF-8");
}

Test(config, listeners_are_bounded)
{
    struct buffer text = {0};
    for (int i = 1; i <= LISTENERS_MAX + 1; i++)
        buffer_format(&text, "listeners.tcp.%d = %d\n", i, i);
    assert_refused(literal_keep(&text), ":17: listeners.tcp.17: there can be at most 16 listeners");
}

Test(config, a_value_may_have_several_lines_between_triple_quotes)
{
    load("cluster_name = ''' # A comment\r\n\r\n  a # 'b'\r\n c \r\n  '''\r\nheartbeat = 7\n");
    cr_assert_str_eq(config.cluster_name, "a # 'b'\r\n c");
    assert_refused(BYTES("cluster_name = '''\na\n'''\nheartbeat\n"), ":4: heartbeat: expected 'key = value'");
    assert_refused(BYTES("\ncluster_name = '''\na'''\n"), ":2: cluster_name: no later line has only the closing '''");
}

Test(config, a_missing_file_is_named)
{
    cr_assert_not(config_load(&config, "/nonexistent/rabbitmq.conf", &err));
    cr_assert_str_eq(err.text, "/nonexistent/rabbitmq.conf: No such file or directory");
}

Test(config, a_key_that_is_not_safe_to_ignore_is_refused_without_its_value)
{
    const char *const cases[][2] = {
        {"http_dispatch.auth_backends.1 = ldap", ":1: http_dispatch.auth_backends.1 is not supported, and is not safe "
                                                 "to ignore; the HTTP API uses auth_backends, like every protocol"},
        {"ssl_allow_poodle_attack = true",
         ":1: ssl_allow_poodle_attack is not supported with any value but false, and is not safe to ignore"},
        {"hearbeat = 1", ":1: hearbeat is an unknown key; the nearest is heartbeat"},
        {"listener.tcp.default = 1", ":1: listener.tcp.default is an unknown key; the nearest is listeners.tcp.*"},
        {"log.consol.level = info", ":1: log.consol.level is an unknown key; the nearest is log.console.level"},
        {"ssl_options.verfy = verify_peer",
         ":1: ssl_options.verfy is an unknown key; the nearest is ssl_options.verify"},
        {"default_pass:secret==", ":1: default_pass: expected '=' after the key"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        assert_refused(bytes_of(cases[i][0]), cases[i][1]);
    const char *const lines[] = {
        "trust_store.directory = /a",        "raft.data_dir = /mnt/raft",         "mqtt.subscription_ttl = 1000",
        "cluster_formation.consul.host = a", "definitions.https.url = https://a",
    };
    for (size_t i = 0; i < LENGTH(lines); i++) {
        cr_assert_not(try_load(bytes_of(lines[i])), "accepted %s", lines[i]);
        assert_contains(err.text, "is not safe to ignore");
    }
}

Test(config, every_refused_key_is_reported)
{
    captured_log_begin();
    cr_assert_not(try_load(BYTES("raft.data_dir = a\nstream.data_dir = b\n")));
    assert_contains(captured_log_end(), ":2: stream.data_dir is not supported");
    assert_contains(err.text, ":1: raft.data_dir is not supported");
}

Test(config, a_harmless_key_is_ignored_with_a_warning)
{
    captured_log_begin();
    load("log.queue.level = debug\nnet_ticktime = 128\nmqtt.mailbox_soft_limit = 200\n");
    const char *log = captured_log_end();
    assert_contains(log, "[warning] %s:1: log.queue.level is not supported, and is ignored\n", path);
    assert_contains(log, ":3: mqtt.mailbox_soft_limit is not supported, and is ignored\n");
}

Test(config, a_value_that_leveret_has_anyway_is_accepted_silently)
{
    captured_log_begin();
    load("auth_backends.1 = internal\nssl_options.crl_check = false\nconnection_max = infinity\n"
         "ssl_options.client_renegotiation = false\n");
    cr_assert_str_eq(captured_log_end(), "");
}

Test(config, values_are_spelt_as_rabbitmq_allows)
{
    load("default_queue_type = rabbit_quorum_queue\nssl_cert_login_from = subject_alt_name\nqueue_master_locator = "
         "random\n"
         "consumer_max_per_channel = infinity\ncluster_queue_limit = 7\nlog.console.level = notice\n");
    cr_assert(config.default_queue_type == QUEUE_QUORUM && config.login_from == CERTIFICATE_ALTERNATIVE_NAME);
    cr_assert(!config.limits.consumers_per_channel.is_set && config.limits.queues.value == 7);
}

Test(config, a_variable_that_is_not_honoured_is_reported)
{
    setenv("RABBITMQ_NODE_PORT", "5700", true);
    setenv("RABBITMQ_NODENAME", "one@here", true);
    setenv("RABBITMQ_SERVER_ERL_ARGS", "+S 1", true);
    captured_log_begin();
    load("");
    assert_contains(captured_log_end(), "RABBITMQ_SERVER_ERL_ARGS is not supported, and is ignored");
    assert_listener(0, "::", "5700");
    cr_assert_str_eq(config.cluster.node_name, "one@here");
    cr_assert_eq(config.cluster.port, 25700);
}

Test(config, the_first_pod_of_a_stateful_set_is_the_seed)
{
    setenv("RABBITMQ_NODENAME", "rabbit@broker-2.nodes.shop", true);
    load("cluster_formation.peer_discovery_backend = k8s");
    cr_assert_eq(config.cluster.peers.count, 1);
    cr_assert_str_eq(RING_AT(&config.cluster.peers, char *, 0), "rabbit@broker-0.nodes.shop");
    cr_assert_eq(config.cluster.founder_role, FOUNDER_NEVER);
}

static void add_listeners(struct buffer *text, struct listeners listeners)
{
    for (size_t i = 0; i < listeners.count; i++) {
        struct address address = address_of(&listeners.addresses[i]);
        buffer_format(text, "%s%s", text->size ? " " : "", address_format(&address).text);
    }
}

Test(config, a_port_that_is_not_mentioned_opens_no_wider_than_plain_amqp)
{
    const char *const cases[][2] = {
        {"", "[::]:5552 [::]:15672 [::]:15692"},
        {"listeners.tcp = none\nstream.listeners.ssl.1 = 5551\nmanagement.path_prefix = /a",
         "127.0.0.1:5552 127.0.0.1:15672 127.0.0.1:15692"},
        {"listeners.tcp.1 = 10.0.0.1:1\nlisteners.tcp.2 = 10.0.0.1:2", "10.0.0.1:5552 10.0.0.1:15672 10.0.0.1:15692"},
        {"listeners.tcp.1 = 10.0.0.1:1\nlisteners.tcp.2 = 0.0.0.0:2\nlisteners.tcp.3 = [::1]:3\n"
         "management.tcp.listener = none\nprometheus.ssl.port = 1",
         "0.0.0.0:5552 [::1]:5552"},
        {"listeners.tcp = none\nstream.listeners.tcp.1 = 1\nmanagement.tcp.port = 2\nprometheus.tcp.ip = 10.0.0.1",
         "[::]:1 [::]:2 10.0.0.1:15692"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct buffer text = {0};
        load(cases[i][0]);
        add_listeners(&text, config.stream.tcp_listeners);
        add_listeners(&text, config_web_listeners(&config.api, false));
        add_listeners(&text, config_web_listeners(&config.metrics, false));
        buffer_add_u8(&text, 0);
        cr_assert_str_eq((const char *)literal_keep(&text).data, cases[i][1]);
    }
}

Test(config, any_prometheus_key_counts_as_configuring_the_metrics)
{
    load("management.tcp.port = 1");
    cr_assert_not(config.metrics_are_configured);
    load("prometheus.return_per_object_metrics = false");
    cr_assert(config.metrics_are_configured);
}

Test(config, an_object_store_gets_its_defaults)
{
    const struct object_store_config *store = &config.object_store;
    cr_assert(!store->url && store->upload_interval == 60000 && store->cache_size == 48 * MIB);
    load("object_store.url = file:///a/b//\nobject_store.upload_interval = 5m");
    cr_assert(strcmp(store->directory, "/a/b") == 0 && !store->bucket && store->upload_interval == 300000);
    unsetenv("AWS_REGION");
    unsetenv("AWS_DEFAULT_REGION");
    load("object_store.url = s3://bucket/");
    cr_assert(strcmp(store->region, "us-east-1") == 0 && !*store->prefix && store->path_style == 0);
    setenv("AWS_DEFAULT_REGION", "eu-west-1", 1);
    load("object_store.url = s3://a.b/c d/e/");
    cr_assert(strcmp(store->region, "eu-west-1") == 0 && strcmp(store->prefix, "c d/e") == 0 && store->path_style == 1);
    load("object_store.url = s3://b\nobject_store.endpoint = http://[::1]:9/\nobject_store.region = r");
    cr_assert(strcmp(store->endpoint, "http://[::1]:9") == 0 && strcmp(store->region, "r") == 0 &&
              store->path_style == 1);
}

Test(config, a_bad_object_store_is_refused_by_name)
{
    static const char *const cases[] = {"url = b",
                                        "url = s3://",
                                        "url = file://relative",
                                        "url = s3://id:hidden@b",
                                        "url = s3://b/a//c",
                                        "url = s3://b/..",
                                        "endpoint = h",
                                        "endpoint = http://h/path",
                                        "endpoint = http://h:0",
                                        "endpoint = http://id:hidden@h",
                                        "region = a:b",
                                        "path_style = 1",
                                        "path_style = false\nobject_store.endpoint = http://127.0.0.1",
                                        "access_key_id = id",
                                        "secret_access_key = hidden",
                                        "secret_access_key = hidden too\nobject_store.access_key_id = id",
                                        "upload_interval = 0",
                                        "upload_interval = 5ms",
                                        "cache_size = 1MiB"};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        char text[128];
        snprintf(text, sizeof text, "object_store.%s", cases[i]);
        cr_assert_not(try_load(bytes_of(text)), "accepted %s", text);
        assert_contains(err.text, "%s:1: %.*s: ", path, (int)strcspn(text, " "), text);
        cr_assert_null(strstr(err.text, "hidden"));
    }
}

/* ---- MQTT, STOMP and WebSocket ---- */

Test(config, the_keys_of_mqtt_and_stomp_have_rabbitmqs_defaults_and_ask_for_no_port)
{
    load("mqtt.vhost = /\nstomp.implicit_connect = false\nweb_mqtt.ws_path = /ws\n");
    cr_assert_eq(config.configured_plugins, 0);
    cr_assert(config.mqtt.allows_anonymous && config.mqtt.prefetch == 10 && config.mqtt.expiry_max == 86400);
    cr_assert_str_eq(config.mqtt.exchange, "amq.topic");
    cr_assert(!config.stomp.user && config.stomp.requeues_nacks && config.stomp.frame_size_max == 4 * MIB);
    cr_assert(config.websockets[WEB_STOMP].sends_text && !config.websockets[WEB_MQTT].sends_text);
    config.tcp_listeners = config.mqtt.tcp_listeners;
    assert_listener(0, "::", "1883");
    config.tcp_listeners = config.stomp.tcp_listeners;
    assert_listener(0, "::", "61613");
}

Test(config, the_keys_of_mqtt_and_stomp_are_read)
{
    load("mqtt.allow_anonymous = false\nmqtt.prefetch = 50\nmqtt.max_session_expiry_interval_seconds = infinity\n"
         "mqtt.tcp_listen_options.backlog = 4096\nstomp.default_user = web\nstomp.max_frame_size = 1024\n"
         "web_stomp.ws_frame = binary\nweb_mqtt.ws_path = /mqtt\nweb_mqtt.allow_origins.1 = https://a.example\n");
    cr_assert(!config.mqtt.allows_anonymous && config.mqtt.prefetch == 50 && config.mqtt.expiry_max >= UINT32_MAX);
    cr_assert_eq(config.mqtt.socket.options.backlog, 4096);
    cr_assert_str_eq(config.stomp.user, "web");
    cr_assert(config.stomp.frame_size_max == 1024 && !config.websockets[WEB_STOMP].sends_text);
    cr_assert_str_eq(config.websockets[WEB_MQTT].path, "/mqtt");
    cr_assert(config.websockets[WEB_MQTT].origins.count == 1 && config.websockets[WEB_STOMP].origins.count == 0);
}

Test(config, a_port_of_a_plugin_asks_for_that_plugin_alone)
{
    const struct {
        const char *line;
        enum plugin plugin;
    } cases[] = {{"mqtt.listeners.tcp.a = 1", PLUGIN_MQTT},  {"stomp.listeners.tcp.a = 1", PLUGIN_STOMP},
                 {"web_mqtt.tcp.port = 1", PLUGIN_WEB_MQTT}, {"web_stomp.tcp.port = 1", PLUGIN_WEB_STOMP},
                 {"web_stomp.port = 1", PLUGIN_WEB_STOMP},   {"web_amqp.tcp.port = 1", PLUGIN_WEB_AMQP}};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        load(cases[i].line);
        cr_assert_eq(config.configured_plugins, PLUGIN_BIT(cases[i].plugin), "%s", cases[i].line);
    }
}

Test(config, a_key_of_mqtt_or_stomp_that_cannot_be_honoured_is_refused_by_name)
{
    const char *const lines[] = {
        "mqtt.prefetch = 0",
        "mqtt.durable_queue_type = stream",
        "mqtt.default_user = device",
        "mqtt.message_interceptors.incoming.set_client_id_annotation.enabled = true",
        "stomp.tcp_listen_options.port = 1",
        "web_stomp.ws_frame = json",
        "web_mqtt.ws_path = mqtt",
        "web_mqtt.allow_origins.1 = app.example.com",
        "web_mqtt.allow_origins.1 = https://*.example.com",
        "web_amqp.allow_origins.1 = https://app.example.com/page",
        "web_mqtt.max_connections = 10",
    };
    for (size_t i = 0; i < LENGTH(lines); i++) {
        struct bytes line = bytes_of(lines[i]), key = bytes_take_word(&line, ' ');
        cr_assert_not(try_load(bytes_of(lines[i])), "accepted %s", lines[i]);
        assert_contains(err.text, ":1: %.*s", BYTES_ARGS(key));
    }
}
