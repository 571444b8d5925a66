/* The table of all keys that Leveret implements. */
#include "server/config/config_keys.h"

#include "broker/auth/user.h"
#include "broker/session/login.h"
#include "server/config/config.h"
#include "store/object/s3_credentials.h"

static const char *const locator_words[] = {"other-node",    "client-local", "balanced", "random",
                                            "least-leaders", "min-masters",  NULL};
static const char *const event_protocol_words[] = {"amqp_0_9_1", NULL};
static const char *const verify_words[] = {"verify_none", "verify_peer", NULL};
static const char *const version_words[] = {"tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3", NULL};
static const char *const login_words[] = {"distinguished_name", "common_name",
                                          "subject_alternative_name subject_alt_name", NULL};
static const char *const san_words[] = {"dns", "ip", "email", "uri", "other_name", NULL};
static const char *const backend_words[] = {"local_filesystem local rabbit_definitions_import_local_filesystem", NULL};
static const char *const formatter_words[] = {"plaintext", "json", NULL};
static const char *const listener_words[] = {"default", "none", NULL};
static const char *const queue_type_words[] = {"classic rabbit_classic_queue", "quorum rabbit_quorum_queue",
                                               "stream rabbit_stream_queue", NULL};
static const char *const logon_words[] = {"sp_initiated", "idp_initiated", NULL};
static const char *const response_words[] = {"code", NULL};
static const char *const crl_words[] = {"false", "true", "peer", "best_effort", NULL};
static const char *const discovery_words[] = {"classic_config classic config rabbit_peer_discovery_classic_config",
                                              "dns rabbit_peer_discovery_dns",
                                              "k8s kubernetes rabbit_peer_discovery_k8s", NULL};
static const char *const validator_words[] = {"rabbit_credential_validator_accept_everything",
                                              "rabbit_credential_validator_min_password_length",
                                              "rabbit_credential_validator_password_regexp", NULL};
static const char *const session_queue_words[] = {"classic", "quorum", "auto", NULL};
static const char *const frame_words[] = {"binary", "text", NULL};
/* The keys within each group of a family. */
static const char *const crl_source_keys[] = {"", "path", "timeout", NULL};
static const char *const limit_keys[] = {"pattern", "max_connections", "max_queues", NULL};
static const char *const user_keys[] = {"vhost_pattern", "password", "tags", "configure", "write", "read", NULL};
static const char *const policy_keys[] = {"vhost_pattern",
                                          "queue_pattern",
                                          "apply_to",
                                          "expires",
                                          "message_ttl",
                                          "max_length",
                                          "max_length_bytes",
                                          "max_in_memory_bytes",
                                          "max_in_memory_length",
                                          "delivery_limit",
                                          "classic_queues.queue_version",
                                          "classic_queues.ha_mode",
                                          "classic_queues.ha_params",
                                          "classic_queues.ha_sync_mode",
                                          NULL};

#define AT(member) offsetof(struct config, member)
#define RECONCILIATION "quorum_queue.continuous_membership_reconciliation."

enum { NAME_SIZE_MAX = UINT8_MAX, TEXT_SIZE_MAX = 1024, FRAME_SIZE_MIN = 8192 };

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a literal and a member's name. */
#define TLS_OPTIONS(prefix, member) \
    {prefix ".certfile", &as_string, AT(member.certfile), .min = 1, .max = TEXT_SIZE_MAX}, \
    {prefix ".keyfile", &as_string, AT(member.keyfile), .min = 1, .max = TEXT_SIZE_MAX}, \
    {prefix ".cacertfile", &as_string, AT(member.cacertfile), .min = 1, .max = TEXT_SIZE_MAX}, \
    {prefix ".password", &as_password, AT(member.password), .max = TEXT_SIZE_MAX}, \
    {prefix ".verify", &as_word, AT(member.verify_peer), .fallback = "verify_none", .words = verify_words}, \
    {prefix ".fail_if_no_peer_cert", &as_boolean, AT(member.fail_if_no_peer_cert), .fallback = "true"}, \
    {prefix ".depth", &as_integer, AT(member.depth), .fallback = "10", .max = UINT8_MAX}, \
    {prefix ".versions.", &as_flag, AT(member.versions), .words = version_words}, \
    {prefix ".ciphers.", &as_cipher, AT(member.ciphers), .fallback = NULL}, \
    {prefix ".crl_check", &as_word, AT(member.crl_check), .fallback = "false", .words = crl_words}, \
    {prefix ".crl_sources.", &as_groups, AT(member.crl_sources), .words = crl_source_keys}, \
    {prefix ".honor_cipher_order", &as_boolean, AT(member.honor_cipher_order), .fallback = "false"}

#define SOCKET_OPTIONS(prefix, member) \
    {prefix "proxy_protocol", &as_proxy_protocol, AT(member.proxy_protocol), .fallback = NULL}, \
    {prefix "tcp_listen_options.backlog", &as_integer, AT(member.options.backlog), .max = INT32_MAX}, \
    {prefix "tcp_listen_options.nodelay", &as_boolean, AT(member.nodelay), .fallback = "true"}, \
    {prefix "tcp_listen_options.keepalive", &as_boolean, AT(member.options.keeps_alive), .fallback = "false"}, \
    {prefix "tcp_listen_options.dontroute", &as_boolean, AT(member.options.avoids_routing), .fallback = "false"}, \
    {prefix "tcp_listen_options.sndbuf", &as_integer, AT(member.options.send_buffer), .max = INT32_MAX}, \
    {prefix "tcp_listen_options.recbuf", &as_integer, AT(member.options.receive_buffer), .max = INT32_MAX}, \
    {prefix "tcp_listen_options.tos", &as_integer, AT(member.options.type_of_service), .max = UINT8_MAX}, \
    {prefix "tcp_listen_options.priority", &as_integer, AT(member.options.priority), .max = INT32_MAX}, \
    {prefix "tcp_listen_options.send_timeout", &as_integer, AT(member.options.send_timeout), .max = INT32_MAX}, \
    {prefix "tcp_listen_options.linger.on", &as_boolean, AT(member.lingers), .fallback = "false"}, \
    {prefix "tcp_listen_options.linger.timeout", &as_integer, AT(member.linger_time), .max = INT32_MAX}
#define STRING(key, member) {key, &as_string, AT(member), .min = 1, .max = TEXT_SIZE_MAX}
#define SWITCH(key, member, default_value) {key, &as_boolean, AT(member), .fallback = default_value}
#define LIMIT(key, member) {key, &as_limit, AT(limits.member), .fallback = "infinity", .max = INT64_MAX}
#define WEB_OPTIONS(prefix, member) \
    {prefix ".tcp.port", &as_integer, AT(member.port), .max = UINT16_MAX}, \
    {prefix ".tcp.ip", &as_host, AT(member.host), .fallback = "::"}, \
    {prefix ".tcp.listener", &as_word, AT(member.plain_listener), .words = listener_words}, \
    {prefix ".ssl.port", &as_integer, AT(member.tls_port), .max = UINT16_MAX}, \
    {prefix ".ssl.ip", &as_host, AT(member.tls_host), .fallback = "::"}, \
    TLS_OPTIONS(prefix ".ssl", member.tls)
#define LISTENERS(prefix, member) \
    {prefix ".listeners.tcp.", &as_listener, AT(member.tcp_listeners), .fallback = NULL}, \
    {prefix ".listeners.tcp", &as_no_listeners, AT(member.tcp_listeners), .fallback = NULL}, \
    {prefix ".listeners.ssl.", &as_listener, AT(member.tls_listeners), .fallback = NULL}, \
    {prefix ".listeners.ssl", &as_no_listeners, AT(member.tls_listeners), .fallback = NULL}, \
    SOCKET_OPTIONS(prefix ".", member.socket)
#define WEBSOCKET_OPTIONS(prefix, protocol) \
    WEB_OPTIONS(prefix, websockets[protocol].web), \
    {prefix ".ws_path", &as_url_path, AT(websockets[protocol].path), .fallback = "/ws", .min = 1, .max = TEXT_SIZE_MAX}, \
    {prefix ".proxy_protocol", &as_proxy_protocol, AT(websockets[protocol].socket.proxy_protocol), .fallback = NULL}, \
    {prefix ".allow_origins.", &as_origin, AT(websockets[protocol].origins), .fallback = NULL}
#define NAME(key, member, default_value) {key, &as_string, AT(member), .fallback = default_value, .min = 1, .max = NAME_SIZE_MAX}
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* Rows are applied in this order, so a "none" comes after the family that it overrides. */
const struct config_option config_options[] = {
    {"listeners.tcp.", &as_listener, AT(tcp_listeners), .fallback = "5672", .fallback_name = "default"},
    {"listeners.tcp", &as_no_listeners, AT(tcp_listeners), .fallback = NULL},
    {"listeners.ssl.", &as_listener, AT(tls_listeners), .fallback = NULL},
    {"listeners.ssl", &as_no_listeners, AT(tls_listeners), .fallback = NULL},

    LISTENERS("stream", stream),
    {"stream.advertised_host", &as_string, AT(stream.host), .min = 1, .max = NAME_SIZE_MAX},
    {"stream.advertised_tls_host", &as_string, AT(stream.tls_host), .min = 1, .max = NAME_SIZE_MAX},
    {"stream.advertised_port", &as_integer, AT(stream.port), .min = 1, .max = UINT16_MAX},
    {"stream.advertised_tls_port", &as_integer, AT(stream.tls_port), .min = 1, .max = UINT16_MAX},
    {"stream.heartbeat", &as_integer, AT(stream.heartbeat), .fallback = "60", .max = UINT16_MAX},
    {"stream.frame_max", &as_binary_size, AT(stream.frame_max), .fallback = "1MiB", .min = FRAME_SIZE_MIN,
     .max = UINT32_MAX, .zero_is_unlimited = true},

    LISTENERS("mqtt", mqtt),
    NAME("mqtt.vhost", mqtt.vhost, "/"),
    NAME("mqtt.exchange", mqtt.exchange, "amq.topic"),
    SWITCH("mqtt.allow_anonymous", mqtt.allows_anonymous, "true"),
    SWITCH("mqtt.disconnect_on_unauthorized", mqtt.disconnects_unauthorized, "true"),
    SWITCH("mqtt.sparkplug", mqtt.is_sparkplug, "false"),
    SWITCH("mqtt.ssl_cert_login", mqtt.logs_in_by_certificate, "false"),
    {"mqtt.ssl_cert_client_id_from", &as_word, AT(mqtt.id_from), .words = login_words},
    {"mqtt.ssl_cert_login_san_type", &as_word, AT(mqtt.id_san_type), .fallback = "dns", .words = san_words},
    {"mqtt.ssl_cert_login_san_index", &as_integer, AT(mqtt.id_san_index), .fallback = "0", .max = UINT16_MAX},
    {"mqtt.durable_queue_type", &as_word, AT(mqtt.queue_type), .fallback = "auto", .words = session_queue_words},
    {"mqtt.max_session_expiry_interval_seconds", &as_timeout, AT(mqtt.expiry_max), .fallback = "86400",
     .max = INT64_MAX},
    {"mqtt.max_packet_size_unauthenticated", &as_size, AT(mqtt.connect_size_max), .fallback = "64KiB", .min = 16,
     .max = 256 * MIB},
    {"mqtt.max_packet_size_authenticated", &as_size, AT(mqtt.packet_size_max), .fallback = "16MiB", .min = 16,
     .max = 256 * MIB},
    {"mqtt.prefetch", &as_integer, AT(mqtt.prefetch), .fallback = "10", .min = 1, .max = 16384},
    {"mqtt.topic_alias_maximum", &as_integer, AT(mqtt.alias_max), .fallback = "16", .max = UINT16_MAX},
    {"mqtt.login_timeout", &as_timeout, AT(mqtt.login_timeout), .fallback = "10000", .min = 1, .max = INT64_MAX},

    LISTENERS("stomp", stomp),
    NAME("stomp.default_vhost", stomp.vhost, "/"),
    NAME("stomp.default_topic_exchange", stomp.topic_exchange, "amq.topic"),
    NAME("stomp.default_user", stomp.user, NULL),
    {"stomp.default_pass", &as_password, AT(stomp.password), .fallback = "guest", .max = TEXT_SIZE_MAX},
    SWITCH("stomp.ssl_cert_login", stomp.logs_in_by_certificate, "false"),
    SWITCH("stomp.implicit_connect", stomp.connects_implicitly, "false"),
    SWITCH("stomp.hide_server_info", stomp.hides_server, "false"),
    SWITCH("stomp.default_nack_requeue", stomp.requeues_nacks, "true"),
    {"stomp.max_frame_size", &as_size, AT(stomp.frame_size_max), .fallback = "4MiB", .min = 1, .max = 512 * MIB},
    {"stomp.login_timeout", &as_timeout, AT(stomp.login_timeout), .fallback = "10000", .min = 1, .max = INT64_MAX},

    WEBSOCKET_OPTIONS("web_mqtt", WEB_MQTT),
    WEBSOCKET_OPTIONS("web_amqp", WEB_AMQP),
    {"web_stomp.port", &as_integer, AT(websockets[WEB_STOMP].web.port), .max = UINT16_MAX},
    WEBSOCKET_OPTIONS("web_stomp", WEB_STOMP),
    {"web_stomp.ws_frame", &as_word, AT(websockets[WEB_STOMP].sends_text), .fallback = "text", .words = frame_words},
    SWITCH("web_stomp.use_http_auth", stomp.uses_http_login, "false"),

    TLS_OPTIONS("ssl_options", tls),
    SOCKET_OPTIONS("", socket),

    {"management.listener.port", &as_integer, AT(api.port), .max = UINT16_MAX},
    {"management.listener.ip", &as_host, AT(api.host), .fallback = NULL},
    SWITCH("management.listener.ssl", api.port_is_tls, NULL),
    TLS_OPTIONS("management.listener.ssl_opts", api.tls),
    WEB_OPTIONS("management", api),
    {"management.path_prefix", &as_prefix, AT(path_prefix), .fallback = NULL},
    {"management.http.max_body_size", &as_size, AT(max_body_size), .fallback = "20MB", .min = 1, .max = 512 * MIB},
    {"management.cors.allow_origins.", &as_values, AT(web.cors_origins), .fallback = NULL},
    {"management.cors.allow_origins", &as_no_values, AT(web.cors_origins), .fallback = NULL},
    {"management.cors.max_age", &as_integer, AT(web.cors_max_age), .fallback = "1800", .max = INT32_MAX},
    STRING("management.hsts.policy", web.hsts),
    STRING("management.headers.xss_protection", web.xss_protection),
    STRING("management.headers.frame_options", web.frame_options),
    {"management.login_session_timeout", &as_integer, AT(web.session_timeout), .min = 1, .max = INT32_MAX},
    SWITCH("management.restrictions.operator_policy_changes.disabled", web.locks_operator_policies, "false"),
    SWITCH("management.restrictions.quorum_queue_replica_operations.disabled", web.locks_replicas, "false"),
    SWITCH("management.disable_basic_auth", web.refuses_basic_auth, "false"),
    SWITCH("management.oauth_enabled", web.sign_on.is_enabled, "false"),
    SWITCH("management.oauth_disable_basic_auth", web.sign_on.hides_password_form, "true"),
    STRING("management.oauth_client_id", web.sign_on.client_id),
    {"management.oauth_client_secret", &as_password, AT(web.sign_on.client_secret), .min = 1, .max = TEXT_SIZE_MAX},
    STRING("management.oauth_provider_url", web.sign_on.provider_url),
    STRING("management.oauth_metadata_url", web.sign_on.metadata_url),
    {"management.oauth_scopes", &as_string, AT(web.sign_on.scopes), .fallback = "openid profile", .min = 1,
     .max = 4 * KIB},
    {"management.oauth_initiated_logon_type", &as_word, AT(web.sign_on.is_idp_initiated), .fallback = "sp_initiated",
     .words = logon_words},
    {"management.oauth_response_type", &as_word, AT(web.sign_on.response_type), .fallback = "code",
     .words = response_words},
    {"management.oauth_authorization_endpoint_params.", &as_values, AT(web.sign_on.authorization_parameters),
     .fallback = NULL},
    {"management.oauth_token_endpoint_params.", &as_values, AT(web.sign_on.token_parameters), .fallback = NULL},
    {"management.oauth_resource_servers.", &as_values, AT(web.sign_on.resources), .fallback = NULL},
    SWITCH("prometheus.authentication.enabled", web.metrics_need_login, "false"),
    {"prometheus.path", &as_prefix, AT(web.metrics_path), .fallback = "/metrics"},
    WEB_OPTIONS("prometheus", metrics),
    SWITCH("prometheus.return_per_object_metrics", metrics_per_object, "false"),

    STRING("management.load_definitions", definitions),
    STRING("load_definitions", definitions),
    STRING("definitions.local.path", definitions),
    {"definitions.import_backend", &as_word, AT(definitions_backend), .words = backend_words},

    SWITCH("definitions.skip_if_unchanged", skips_unchanged_definitions, "false"),
    {"auth_mechanisms.", &as_flag, AT(mechanisms), .words = mechanism_names},
    {"anonymous_login_user", &as_string, AT(anonymous_user), .fallback = "guest", .min = 1, .max = NAME_SIZE_MAX},
    {"anonymous_login_pass", &as_string, AT(anonymous_password), .fallback = "guest", .max = NAME_SIZE_MAX},
    {"ssl_cert_login_from", &as_word, AT(login_from), .fallback = "distinguished_name", .words = login_words},
    {"ssl_cert_login_san_type", &as_word, AT(login_san_type), .fallback = "dns", .words = san_words},
    {"ssl_cert_login_san_index", &as_integer, AT(login_san_index), .fallback = "0", .max = UINT16_MAX},

    {"event_exchange.vhost", &as_string, AT(event_vhost), .min = 1, .max = NAME_SIZE_MAX},
    {"event_exchange.protocol", &as_word, AT(event_protocol), .fallback = "amqp_0_9_1", .words = event_protocol_words},

    {"default_user", &as_string, AT(default_user), .fallback = "guest", .min = 1, .max = NAME_SIZE_MAX},
    {"default_pass", &as_password, AT(default_pass), .fallback = "guest", .max = TEXT_SIZE_MAX},
    {"default_vhost", &as_string, AT(default_vhost), .fallback = "/", .min = 1, .max = NAME_SIZE_MAX},
    {"default_permissions.configure", &as_string, AT(default_configure), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_permissions.write", &as_string, AT(default_write), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_permissions.read", &as_string, AT(default_read), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_user_tags.", &as_tag, AT(default_user_tags), .fallback = "true", .fallback_name = "administrator"},
    {"default_users.", &as_groups, AT(default_users), .words = user_keys},
    {"default_limits.vhosts.", &as_groups, AT(default_limits), .words = limit_keys},
    {"default_policies.operator.", &as_groups, AT(default_policies), .words = policy_keys},
    {"password_hashing_module", &as_word, AT(passwords.algorithm), .fallback = "rabbit_password_hashing_sha256",
     .words = password_algorithm_names},
    {"credential_validator.validation_backend", &as_word, AT(password_validator), .words = validator_words},
    {"credential_validator.min_length", &as_integer, AT(passwords.min_length), .max = TEXT_SIZE_MAX},
    {"credential_validator.regexp", &as_pattern, AT(password_pattern), .fallback = NULL},
    {"loopback_users.", &as_name, AT(loopback_users), .fallback = "true", .fallback_name = "guest"},
    {"loopback_users", &as_no_names, AT(loopback_users), .fallback = NULL},

    {"heartbeat", &as_integer, AT(heartbeat), .fallback = "60", .max = UINT16_MAX},
    {"frame_max", &as_binary_size, AT(frame_max), .fallback = "128KiB", .min = FRAME_SIZE_MIN, .max = UINT32_MAX,
     .zero_is_unlimited = true},
    {"channel_max", &as_integer, AT(channel_max), .fallback = "2047", .max = UINT16_MAX},
    LIMIT("ranch_connection_max", connections),
    LIMIT("connection_max", connections),
    {"session_max_per_connection", &as_integer, AT(session_max), .fallback = "64", .min = 1, .max = UINT16_MAX},
    {"link_max_per_session", &as_integer, AT(link_max), .fallback = "256", .min = 1, .max = UINT32_MAX},
    SWITCH("deprecated_features.permit.amqp_address_v1", permits_address_v1, "true"),
    LIMIT("channel_max_per_node", channels),
    LIMIT("consumer_max_per_channel", consumers_per_channel),
    LIMIT("vhost_max", vhosts),
    LIMIT("cluster_exchange_limit", exchanges),
    LIMIT("cluster_queue_limit", queues),
    SWITCH("queue_types.classic.enabled", enables_type[QUEUE_CLASSIC], "true"),
    SWITCH("queue_types.quorum.enabled", enables_type[QUEUE_QUORUM], "true"),
    SWITCH("queue_types.stream.enabled", enables_type[QUEUE_STREAM], "true"),
    SWITCH("exchange_types.local_random.enabled", enables_local_random, "true"),
    {"quorum_queue.initial_cluster_size", &as_integer, AT(quorum_size), .fallback = "3", .min = 1, .max = INT32_MAX},
    SWITCH(RECONCILIATION "enabled", reconciliation.is_enabled, "false"),
    {RECONCILIATION "target_group_size", &as_integer, AT(reconciliation.target_size), .fallback = "0",
     .max = INT32_MAX},
    {RECONCILIATION "interval", &as_integer, AT(reconciliation.interval), .fallback = "3600000", .min = 1,
     .max = INT32_MAX},
    {RECONCILIATION "trigger_interval", &as_integer, AT(reconciliation.trigger_interval), .fallback = "10000", .min = 1,
     .max = INT32_MAX},
    {"scrub.period", &as_integer, AT(scrub_period), .fallback = "604800", .max = INT32_MAX},
    {"scrub.rate", &as_size, AT(scrub_rate), .fallback = "64MiB", .min = 64 * KIB, .max = INT64_MAX},
    {"message_interceptors.incoming.set_header_timestamp.overwrite", &as_interception, AT(adds_timestamp),
     .fallback = NULL},
    {"message_interceptors.incoming.set_header_routing_node.overwrite", &as_interception, AT(adds_routing_node),
     .fallback = NULL},
    {"max_message_size", &as_size, AT(max_message_size), .fallback = "16MiB", .min = 1, .max = 512 * MIB},
    {"io_threads", &as_automatic, AT(io_thread_count), .fallback = "auto", .max = 64},
    {"io_threads.min_load", &as_integer, AT(io_thread_load), .fallback = "50", .max = 100},
    {"handshake_timeout", &as_timeout, AT(handshake_timeout), .fallback = "10000", .min = 1, .max = INT64_MAX},
    {"consumer_timeout", &as_integer, AT(consumer_timeout), .fallback = "1800000", .min = 1, .max = INT64_MAX},

    {"vm_memory_high_watermark.relative", &as_share, AT(memory_high_share), .fallback = "0.6", .max = 1},
    {"vm_memory_high_watermark.absolute", &as_size, AT(memory_high_bytes), .max = INT64_MAX},
    {"disk_free_limit.relative", &as_share, AT(disk_low_share), .max = 1000},
    {"disk_free_limit.absolute", &as_size, AT(disk_low_bytes), .fallback = "50MB", .max = INT64_MAX},
    {"total_memory_available_override_value", &as_size, AT(memory_total_override), .min = 1, .max = INT64_MAX},
    {"default_queue_type", &as_word, AT(default_queue_type), .fallback = "classic", .words = queue_type_words},

    STRING("object_store.url", object_store.url),
    STRING("object_store.endpoint", object_store.endpoint),
    STRING("object_store.region", object_store.region),
    {"object_store.path_style", &as_optional_boolean, AT(object_store.path_style), .fallback = NULL},
    STRING("object_store.cacertfile", object_store.cacertfile),
    {"object_store.access_key_id", &as_password, AT(object_store.access_key_id), .min = 1, .max = S3_KEY_SIZE - 1},
    {"object_store.secret_access_key", &as_password, AT(object_store.secret_access_key), .min = 1,
     .max = S3_KEY_SIZE - 1},
    STRING("object_store.credentials_file", object_store.credentials_file),
    {"object_store.upload_interval", &as_seconds, AT(object_store.upload_interval), .fallback = "60", .min = 1,
     .max = INT32_MAX},
    {"object_store.cache_size", &as_size, AT(object_store.cache_size), .fallback = "48MiB", .min = 4 * MIB,
     .max = INT64_MAX},

    {"cluster.node_name", &as_string, AT(cluster.node_name), .min = 1, .max = NAME_SIZE_MAX},
    STRING("cluster.secret_file", cluster.secret_file),
    {"cluster.listen", &as_listener, AT(cluster.listen), .fallback = "25672"},
    {"cluster.advertise", &as_endpoint, AT(cluster.advertise), .fallback = NULL},
    {"cluster.peers.", &as_endpoints, AT(cluster.peers), .fallback = NULL},
    {"cluster.node_timeout", &as_integer, AT(cluster.node_timeout), .fallback = "60000", .min = 1, .max = INT32_MAX},
    {"distribution.listener.interface", &as_host, AT(cluster.interface), .fallback = "::"},
    {"distribution.listener.port_range.min", &as_integer, AT(cluster.port), .fallback = "25672", .min = 1,
     .max = UINT16_MAX},
    {"cluster_formation.peer_discovery_backend", &as_word, AT(cluster.formation.backend), .words = discovery_words},
    {"cluster_formation.classic_config.nodes.", &as_values, AT(cluster.formation.nodes), .fallback = NULL},
    STRING("cluster_formation.dns.hostname", cluster.formation.hostname),
    STRING("cluster_formation.k8s.seed_node", cluster.formation.seed_node),
    {"cluster_formation.k8s.ordinal_start", &as_integer, AT(cluster.formation.ordinal_start), .fallback = "0",
     .max = INT32_MAX},
    {"cluster_formation.target_cluster_size_hint", &as_integer, AT(cluster.formation.target_size), .max = INT32_MAX},
    {"auth_backends.", &as_values, AT(auth.backends), .fallback = NULL},
    {"auth_cache.", &as_values, AT(auth.cache), .fallback = NULL},
    {"auth_oauth2.", &as_values, AT(auth.oauth2), .fallback = NULL},
    {"auth_ldap.", &as_values, AT(auth.ldap), .fallback = NULL},
    {"auth_http.", &as_values, AT(auth.http), .fallback = NULL},
    {"cluster_tags.", &as_values, AT(cluster_tags), .fallback = NULL},
    {"node_tags.", &as_values, AT(node_tags), .fallback = NULL},
    {"queue_master_locator", &as_word, AT(cluster.queue_locator), .fallback = "client-local", .words = locator_words},
    {"queue_leader_locator", &as_word, AT(cluster.queue_locator), .words = locator_words},
    {"stream_leader_locator", &as_word, AT(cluster.stream_locator), .words = locator_words},

    {"cluster_name", &as_string, AT(cluster_name), .fallback = NULL, .min = 1, .max = TEXT_SIZE_MAX},
    {"server_properties.product", &as_string, AT(product), .fallback = "RabbitMQ", .max = NAME_SIZE_MAX},
    {"server_properties.version", &as_string, AT(version), .fallback = "4.2.5", .max = NAME_SIZE_MAX},
    SWITCH("log.console", log.console, "true"),
    {"log.default.level", &as_log_level, AT(log.console_level), .fallback = NULL},
    {"log.console.level", &as_log_level, AT(log.console_level), .fallback = "info"},
    {"log.console.formatter", &as_word, AT(log.console_as_json), .fallback = "plaintext", .words = formatter_words},
    STRING("log.dir", log.directory),
    STRING("log.file", log.file),
    {"log.file.level", &as_log_level, AT(log.file_level), .fallback = "info"},
    {"log.file.formatter", &as_word, AT(log.file_as_json), .fallback = "plaintext", .words = formatter_words},
    {"log.file.rotation.size", &as_size, AT(log.rotation_size), .fallback = "0", .max = INT64_MAX},
    {"log.file.rotation.count", &as_integer, AT(log.rotation_count), .fallback = "5", .max = 1000},
};
const size_t config_option_count = LENGTH(config_options);
