#include "server/config/config_unsupported.h"

#include <fnmatch.h>

#include "core/base/edit_distance.h"
#include "core/base/logger.h"

enum { KEY_SIZE_MAX = 128 };

/* The keys that consist of one of the prefixes and one of the suffixes. All lists are separated by spaces. In a key,
 * a `*` stands for any text. */
struct key_group {
    const char *prefixes; /* NULL for none. */
    const char *suffixes;
    const char *usual_values; /* Values that match what Leveret does, and so need no warning. May be NULL. */
    const char *advice;       /* What to do instead. May be NULL. */
};

#define TLS_PREFIXES                                                                                                   \
    "ssl_options. management.ssl. management.listener.ssl_opts. prometheus.ssl. web_mqtt.ssl. web_stomp.ssl. "         \
    "web_amqp.ssl. "
#define WEB_PREFIXES "management.tcp. management.ssl. management.listener.server. prometheus.tcp. prometheus.ssl. "
#define LOG_CATEGORIES                                                                                                 \
    "log.connection. log.channel. log.mirroring. log.queue. log.federation. log.upgrade. log.ra. log.default. "

/* clang-format off */
static const struct key_group ignored_keys[] = {
    /* Logging and statistics. */
    {"log.", .suffixes = "exchange journald syslog summarize_process_state error_logger_format_depth "
             "journald.fields console.stdio console.use_colors console.color_esc_seqs.*"},
    {LOG_CATEGORIES "log.exchange. log.journald. log.syslog.", .suffixes = "level"},
    {LOG_CATEGORIES, .suffixes = "file rotation.size rotation.count"},
    {LOG_CATEGORIES "log.file.", .suffixes = "rotation.date rotation.compress"},
    {"log.console. log.file. log.exchange. log.syslog.", .suffixes = "formatter formatter.*"},
    {"log.syslog.", .suffixes = "identity facility multiline_mode ip host port transport protocol ssl_options.*"},
    {.suffixes = "collect_statistics collect_statistics_interval reverse_dns_lookups sysmon_handler.* tracing.dir "
                 "product.name product.version motd_file"},
    {"management.", .suffixes = "http_log_dir rates_mode sample_retention_policies.* disable_stats enable_queue_totals "
                    "db_cache_multiplier delegate_count require_auth_for_api_reference csp.policy"},
    {"management.", "headers.content_type_options", .usual_values = "nosniff"},
    {"management_agent.", .suffixes = "disable_metrics_collector filter_aggregated_queue_metrics_pattern"},
    {"prometheus.", .suffixes = "filter_aggregated_queue_metrics_pattern"},

    /* The tuning of Erlang, and of RabbitMQ's own storage. */
    {.suffixes = "erlang.K hipe_compile background_gc_enabled background_gc_target_interval delegate_count "
                 "default_worker_pool_size socket_writer.gc_threshold memory_monitor_interval "
                 "vm_memory_calculation_strategy vm_memory_high_watermark_paging_ratio queue_index_embed_msgs_below "
                 "message_store_shutdown_timeout mnesia_table_loading_retry_timeout mnesia_table_loading_retry_limit "
                 "metadata_store.khepri.default_timeout mirroring_sync_batch_size mirroring_sync_max_throughput "
                 "net_ticktime cluster_keepalive_interval vhost_restart_strategy classic_queue.default_version "
                 "credentials_obfuscation.* definitions.hashing.algorithm"},
    {"raft.", .suffixes = "segment_max_entries wal_max_size_bytes wal_max_entries wal_hibernate_after "
              "wal_max_batch_size snapshot_chunk_size adaptive_failure_detector.*"},
    {"quorum_queue.", .suffixes = "commands_soft_limit property_equivalence.relaxed_checks_on_redeclaration"},
    /* A forgotten node always loses its members. */
    {"quorum_queue.", "continuous_membership_reconciliation.auto_remove", .usual_values = "true"},
    {"quorum_queue.", "compute_checksums", .usual_values = "true"},
    {"stream.", .suffixes = "initial_credits credits_required_for_unblocking read_ahead"},

    /* The tuning of sockets, HTTP and TLS. */
    {.suffixes = "num_acceptors.tcp num_acceptors.ssl tcp_listen_options initial_frame_max ssl_handshake_timeout"},
    {"stream. mqtt. stomp. web_mqtt. web_stomp.",
     .suffixes = "num_acceptors.tcp num_acceptors.ssl tcp_listen_options"},
    {"tcp_listen_options. stream.tcp_listen_options. mqtt.tcp_listen_options. stomp.tcp_listen_options.",
     .suffixes = "buffer delay_send exit_on_close high_msgq_watermark high_watermark low_msgq_watermark "
                 "low_watermark send_timeout_close"},
    /* A WebSocket is bounded by the limits of the protocol that it carries. */
    {"web_mqtt. web_stomp.", .suffixes = "tcp.backlog ssl.backlog cowboy_opts.* ws_opts.* use_file_handle_cache"},
    {WEB_PREFIXES,
     .suffixes = "backlog compress idle_timeout inactivity_timeout request_timeout shutdown_timeout max_keepalive"},
    {TLS_PREFIXES, .suffixes = "honor_ecc_order log_alert log_level bypass_pem_cache"},
    {TLS_PREFIXES, "client_renegotiation reuse_sessions", .usual_values = "false"},
    {TLS_PREFIXES, "secure_renegotiate", .usual_values = "true"},

    /* Retained messages are always replicated and synced. What waits for a slow subscriber is bounded in bytes. */
    {"mqtt.", .suffixes = "retained_message_store_dets_sync_interval mailbox_soft_limit"},
    {"mqtt.", "retained_message_store",
     .usual_values = "rabbit_mqtt_retained_msg_store_dets rabbit_mqtt_retained_msg_store_ets"},

    /* What Leveret's clustering has no use for. A minority always pauses, and all traffic takes one port. */
    {.suffixes = "cluster_partition_handling", .usual_values = "pause_minority"},
    {.suffixes = "cluster_partition_handling.* distribution.listener.port_range.max stream.replication.*"},
    {"cluster_formation.", .suffixes = "registration.enabled internal_lock_retries lock_retry_limit "
                           "lock_retry_timeout discovery_retry_limit discovery_retry_interval node_type "
                           "randomized_startup_delay_range.* node_cleanup.interval proxy.*"},
    {"cluster_formation.k8s.", .suffixes = "host port scheme token_path cert_path tls.* namespace_path service_name "
                               "address_type hostname_suffix"},
    /* The tuning of features that Leveret lacks. */
    {.suffixes = "shovel.local.max_credit federation.queues.* "
                 "federation.exchanges.* message_interceptors.outgoing.* deprecated_features.permit.*"},
};

static const struct key_group refused_keys[] = {
    /* Logins. */
    {"http_dispatch.auth_backends.", "*", .advice = "the HTTP API uses auth_backends, like every protocol"},
    {.suffixes = "stream.ssl_cert_login ssl_allow_poodle_attack", .usual_values = "false"},

    /* TLS. */
    {TLS_PREFIXES, .suffixes = "cert key.* dh dhfile psk_identity"},
    {.suffixes = "ssl_options management.listener.ssl_opts", .usual_values = "none"},
    {.suffixes = "trust_store.*"},
    {.suffixes = "definitions.https.url definitions.tls.*", .advice = "download the file, and set load_definitions"},

    /* Limits. */
    {.suffixes = "runtime_parameters.limits.* tcp_listen_options.port tcp_listen_options.fd "
                 "stream.tcp_listen_options.port stream.tcp_listen_options.fd message_interceptors.*"},

    /* Durability and clustering. */
    {.suffixes = "raft.data_dir stream.data_dir", .advice = "all data is kept in --data-dir"},
    {.suffixes = "prevent_startup_if_node_was_reset",
     .usual_values = "false"},
    {"cluster_formation.", "node_cleanup.only_log_warning", "true", "remove a node with forget_cluster_node"},
    {"cluster_formation.", "aws.* consul.* etcd.*", .advice = "use the classic_config, dns or k8s back end"},

    /* MQTT and STOMP. */
    {"mqtt.", "subscription_ttl", .advice = "set mqtt.max_session_expiry_interval_seconds"},
    {"mqtt.", "default_user default_pass", .advice = "set anonymous_login_user and anonymous_login_pass"},
    {"web_mqtt. web_stomp.", "max_connections", "infinity", "set connection_max, or a limit of the vhost"},
    {"mqtt. stomp.", .suffixes = "tcp_listen_options.port tcp_listen_options.fd message_interceptors.*"},
    {"web_mqtt. web_stomp.", "ssl.listener", .usual_values = "none"},

    /* The other keys of plugins that Leveret lacks. */
    {"shovel. tracing. aws.", .suffixes = "*"},
};
/* clang-format on */

/* One pass over the tables finds the group that has a key, or else the nearest key. */
struct key_suggestion {
    const char *key;
    size_t least_distance;
    char nearest[KEY_SIZE_MAX];
};

/* A pattern that ends with `*` is compared with as many parts of the key as it has before that. */
static size_t distance_to(struct bytes key, struct bytes pattern)
{
    if (pattern.data[pattern.size - 1] != '*')
        return edit_distance(key, pattern);
    pattern.size--;
    struct bytes rest = key;
    for (struct bytes parts = pattern; parts.size; bytes_take_word(&parts, '.'))
        bytes_take_word(&rest, '.');
    key.size -= rest.size;
    return edit_distance(key, pattern) + 1;
}

static void note_candidate(struct key_suggestion *search, const char *pattern)
{
    size_t distance = distance_to(bytes_of(search->key), bytes_of(pattern));
    if (distance < search->least_distance) {
        search->least_distance = distance;
        snprintf(search->nearest, sizeof search->nearest, "%s", pattern);
    }
}

static bool search_group(struct key_suggestion *search, const struct key_group *group)
{
    struct bytes prefixes = bytes_of(group->prefixes ? group->prefixes : "");
    do {
        struct bytes prefix = bytes_take_word(&prefixes, ' ');
        for (struct bytes suffixes = bytes_of(group->suffixes); suffixes.size;) {
            struct bytes suffix = bytes_take_word(&suffixes, ' ');
            char pattern[KEY_SIZE_MAX];
            snprintf(pattern, sizeof pattern, "%.*s%.*s", BYTES_ARGS(prefix), BYTES_ARGS(suffix));
            if (fnmatch(pattern, search->key, 0) == 0)
                return true;
            note_candidate(search, pattern);
        }
    } while (prefixes.size);
    return false;
}

static const struct key_group *search_groups(struct key_suggestion *search, const struct key_group *groups,
                                             size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (search_group(search, &groups[i]))
            return &groups[i];
    return NULL;
}

static bool refuse(const struct config_entry *entry, const struct key_group *group, struct error *err)
{
    struct bytes name = config_entry_name(entry), values = bytes_of(group->usual_values ? group->usual_values : "");
    struct bytes usual = bytes_take_word(&values, ' ');
    return error_set(err, ERROR_UNSUPPORTED, "%s: %.*s is not supported%s%.*s, and is not safe to ignore%s%s",
                     entry->origin, BYTES_ARGS(name), usual.size ? " with any value but " : "", BYTES_ARGS(usual),
                     group->advice ? "; " : "", group->advice ? group->advice : "");
}

bool config_check_unsupported(const struct config_entry *entry, struct error *err)
{
    char key[2 * KEY_SIZE_MAX], pattern[KEY_SIZE_MAX];
    struct bytes name = config_entry_name(entry);
    snprintf(key, sizeof key, "%.*s", BYTES_ARGS(name));
    if (name.size < entry->key.size)
        return error_set(err, ERROR_SYNTAX, "%s: %s: expected '=' after the key", entry->origin, key);
    struct key_suggestion search = {.key = key, .least_distance = SIZE_MAX};
    for (const struct config_option *option = config_options; option < config_options + config_option_count; option++) {
        snprintf(pattern, sizeof pattern, "%s%s", option->key, config_option_is_family(option) ? "*" : "");
        note_candidate(&search, pattern);
    }
    const struct key_group *ignored = search_groups(&search, ignored_keys, LENGTH(ignored_keys));
    const struct key_group *group = ignored ? ignored : search_groups(&search, refused_keys, LENGTH(refused_keys));
    if (!group)
        return error_set(err, ERROR_SYNTAX, "%s: %s is an unknown key; the nearest is %s", entry->origin, key,
                         search.nearest);
    if (group->usual_values && bytes_has_word(bytes_of(group->usual_values), ' ', entry->value))
        return true;
    if (!ignored)
        return refuse(entry, group, err);
    logger_warning("%s: %s is not supported, and is ignored", entry->origin, key);
    return true;
}
