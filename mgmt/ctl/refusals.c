/* The commands of RabbitMQ's tools that have no meaning here, and what to do instead. */
#include "mgmt/ctl/ctl.h"

static const struct {
    const char *names, *advice;
} refusals[] = {
    {"eval_file exec remote_shell observer maybe_stuck runtime_thread_stats schema_info erlang_version "
     "command_line_arguments resolver_info",
     "It runs no Erlang VM. Use status, memory_breakdown or the metrics."},
    {"environment os_env", "Use status for the node's configuration files, and 'leveret --check-config' to try them."},
    {"encode decode encrypt_conf_value decrypt_conf_value list_ciphers list_hashes",
     "It reads no encrypted values. Keep secrets in files that only the broker's user can read."},
    {"erlang_cookie_hash erlang_cookie_sources",
     "The tools need no cookie. If the nodes' secrets differ, their logs say so."},
    {"force_boot force_standalone_khepri_boot",
     "A cluster starts once a majority of its nodes is up. If they are lost, use 'leveret --force-standalone'."},
    {"change_cluster_node_type", "Every node is a disc node, so leave the command out."},
    {"rename_cluster_node update_cluster_nodes",
     "Stop the node, run forget_cluster_node on another, and join it again under its new name."},
    {"activate_free_disk_space_monitoring deactivate_free_disk_space_monitoring",
     "Free space is always watched. Change the limit with set_disk_free_limit."},
    {"rotate_logs", "Move the file and send the broker SIGHUP, or set log.file.rotation.size."},
    {"autocomplete", "Its bash completion is installed with it."},
    {"tls_versions cipher_suites", "It uses the system's OpenSSL. List those with 'openssl ciphers -v'."},
    {"discover_peers", "Use cluster_status. A node logs its peers when it starts."},
    {"list_network_interfaces resolve_hostname", "It uses the system's resolver. Use 'ip address' and 'getent hosts'."},
    {"consume_event_stream", "Follow the log with log_tail_stream."},
    {"enable_auth_attempt_source_tracking disable_auth_attempt_source_tracking reset_node_auth_attempt_metrics",
     "The log has the source of each refused login, and list_node_auth_attempt_stats counts them since the start."},
    {"message_size_stats", "Read the metric rabbitmq_message_size_bytes."},
    {"reset_stats_db", "It has no statistics database to reset, so leave the command out."},
    {"coordinator_status", "Streams have no coordinator. Use metadata_store_status and stream_status."},
    {"restart_stream", "A stream elects a new leader by itself. To move leaders, use rebalance or drain."},
    {"activate_stream_consumer",
     "A group always activates a consumer by itself. To replace that one, use close_connection."},
    {"consistent_hash_exchange_ring_state", "Use list_bindings for the weights."},
    {"add_signing_key add_uaa_key", "Keys come from the configuration. Set auth_oauth2.signing_keys or jwks_uri."},
};

const char *refusal_for(const char *name)
{
    for (size_t i = 0; i < LENGTH(refusals); i++)
        if (bytes_has_word(bytes_of(refusals[i].names), ' ', bytes_of(name)))
            return refusals[i].advice;
    return NULL;
}
