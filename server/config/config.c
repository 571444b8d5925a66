#include "server/config/config.h"

#include <sys/stat.h>
#include <unistd.h>

#include "amqp/amqp.h"
#include "core/base/file.h"
#include "core/base/logger.h"
#include "server/config/config_unsupported.h"
#include "server/config/config_value.h"

static const char *const locator_words[] = {"other-node",    "client-local", "balanced", "random",
                                            "least-leaders", "min-masters",  NULL};
static const char *const verify_words[] = {"verify_none", "verify_peer", NULL};
static const char *const version_words[] = {"tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3", NULL};
static const char *const login_words[] = {"distinguished_name", "common_name", "subject_alternative_name", NULL};
static const char *const san_words[] = {"dns", "ip", "email", "uri", "other_name", NULL};
static const char *const backend_words[] = {"local_filesystem", "local", NULL};
static const char *const formatter_words[] = {"plaintext", "json", NULL};
static const char *const listener_words[] = {"default", "none", NULL};
static const char *const queue_type_words[] = {"classic", "quorum", "stream", NULL};

#define AT(member) offsetof(struct config, member)

enum { NAME_SIZE_MAX = UINT8_MAX, TEXT_SIZE_MAX = 1024, FRAME_SIZE_MIN = 8192, STREAM_PORT = 5552 };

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
    {prefix ".honor_cipher_order", &as_boolean, AT(member.honor_cipher_order), .fallback = "false"}

#define WEB_OPTIONS(prefix, member) \
    {prefix ".tcp.port", &as_integer, AT(member.port), .max = UINT16_MAX}, \
    {prefix ".tcp.ip", &as_host, AT(member.host), .fallback = "::"}, \
    {prefix ".tcp.listener", &as_word, AT(member.plain_listener), .words = listener_words}, \
    {prefix ".ssl.port", &as_integer, AT(member.tls_port), .max = UINT16_MAX}, \
    {prefix ".ssl.ip", &as_host, AT(member.tls_host), .fallback = "::"}, \
    TLS_OPTIONS(prefix ".ssl", member.tls)
/* NOLINTEND(bugprone-macro-parentheses) */
/* clang-format on */

/* Rows are applied in this order, so a "none" comes after the family that it overrides. */
const struct config_option config_options[] = {
    {"listeners.tcp.", &as_listener, AT(tcp_listeners), .fallback = "5672", .fallback_name = "default"},
    {"listeners.tcp", &as_no_listeners, AT(tcp_listeners), .fallback = NULL},
    {"listeners.ssl.", &as_listener, AT(tls_listeners), .fallback = NULL},
    {"listeners.ssl", &as_no_listeners, AT(tls_listeners), .fallback = NULL},

    {"stream.listeners.tcp.", &as_listener, AT(stream.tcp_listeners), .fallback = NULL},
    {"stream.listeners.tcp", &as_no_listeners, AT(stream.tcp_listeners), .fallback = NULL},
    {"stream.listeners.ssl.", &as_listener, AT(stream.tls_listeners), .fallback = NULL},
    {"stream.listeners.ssl", &as_no_listeners, AT(stream.tls_listeners), .fallback = NULL},
    {"stream.advertised_host", &as_string, AT(stream.host), .min = 1, .max = NAME_SIZE_MAX},
    {"stream.advertised_tls_host", &as_string, AT(stream.tls_host), .min = 1, .max = NAME_SIZE_MAX},
    {"stream.advertised_port", &as_integer, AT(stream.port), .min = 1, .max = UINT16_MAX},
    {"stream.advertised_tls_port", &as_integer, AT(stream.tls_port), .min = 1, .max = UINT16_MAX},
    {"stream.heartbeat", &as_integer, AT(stream.heartbeat), .fallback = "60", .max = UINT16_MAX},
    {"stream.frame_max", &as_binary_size, AT(stream.frame_max), .fallback = "1MiB", .min = FRAME_SIZE_MIN,
     .max = UINT32_MAX, .zero_is_unlimited = true},

    TLS_OPTIONS("ssl_options", tls),

    {"management.listener.port", &as_integer, AT(api.port), .max = UINT16_MAX},
    {"management.listener.ip", &as_host, AT(api.host), .fallback = NULL},
    {"management.listener.ssl", &as_boolean, AT(api.port_is_tls), .fallback = NULL},
    TLS_OPTIONS("management.listener.ssl_opts", api.tls),
    WEB_OPTIONS("management", api),
    {"management.path_prefix", &as_prefix, AT(path_prefix), .fallback = NULL},
    {"management.http.max_body_size", &as_size, AT(max_body_size), .fallback = "20MB", .min = 1, .max = 512 * MIB},
    WEB_OPTIONS("prometheus", metrics),
    {"prometheus.return_per_object_metrics", &as_boolean, AT(metrics_per_object), .fallback = "false"},

    {"management.load_definitions", &as_string, AT(definitions), .min = 1, .max = TEXT_SIZE_MAX},
    {"load_definitions", &as_string, AT(definitions), .min = 1, .max = TEXT_SIZE_MAX},
    {"definitions.local.path", &as_string, AT(definitions), .min = 1, .max = TEXT_SIZE_MAX},
    {"definitions.import_backend", &as_word, AT(definitions_backend), .words = backend_words},

    {"auth_mechanisms.", &as_mechanism, AT(mechanisms), .words = mechanism_names},
    {"ssl_cert_login_from", &as_word, AT(login_from), .fallback = "distinguished_name", .words = login_words},
    {"ssl_cert_login_san_type", &as_word, AT(login_san_type), .fallback = "dns", .words = san_words},
    {"ssl_cert_login_san_index", &as_integer, AT(login_san_index), .fallback = "0", .max = UINT16_MAX},

    {"default_user", &as_string, AT(default_user), .fallback = "guest", .min = 1, .max = NAME_SIZE_MAX},
    {"default_pass", &as_password, AT(default_pass), .fallback = "guest", .max = TEXT_SIZE_MAX},
    {"default_vhost", &as_string, AT(default_vhost), .fallback = "/", .min = 1, .max = NAME_SIZE_MAX},
    {"default_permissions.configure", &as_string, AT(default_configure), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_permissions.write", &as_string, AT(default_write), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_permissions.read", &as_string, AT(default_read), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_user_tags.", &as_tag, AT(default_user_tags), .fallback = "true", .fallback_name = "administrator"},
    {"loopback_users.", &as_name, AT(loopback_users), .fallback = "true", .fallback_name = "guest"},
    {"loopback_users", &as_no_names, AT(loopback_users), .fallback = NULL},

    {"heartbeat", &as_integer, AT(heartbeat), .fallback = "60", .max = UINT16_MAX},
    {"frame_max", &as_binary_size, AT(frame_max), .fallback = "128KiB", .min = FRAME_SIZE_MIN, .max = UINT32_MAX,
     .zero_is_unlimited = true},
    {"channel_max", &as_integer, AT(channel_max), .fallback = "2047", .max = UINT16_MAX},
    {"max_message_size", &as_size, AT(max_message_size), .fallback = "16MiB", .min = 1, .max = 512 * MIB},
    {"handshake_timeout", &as_timeout, AT(handshake_timeout), .fallback = "10000", .min = 1, .max = INT64_MAX},
    {"consumer_timeout", &as_integer, AT(consumer_timeout), .fallback = "1800000", .min = 1, .max = INT64_MAX},

    {"vm_memory_high_watermark.relative", &as_share, AT(memory_high_share), .fallback = "0.6", .max = 1},
    {"vm_memory_high_watermark.absolute", &as_size, AT(memory_high_bytes), .max = INT64_MAX},
    {"disk_free_limit.relative", &as_share, AT(disk_low_share), .max = 1000},
    {"disk_free_limit.absolute", &as_size, AT(disk_low_bytes), .fallback = "50MB", .max = INT64_MAX},
    {"total_memory_available_override_value", &as_size, AT(memory_total_override), .min = 1, .max = INT64_MAX},
    {"default_queue_type", &as_word, AT(default_queue_type), .fallback = "classic", .words = queue_type_words},

    {"cluster.node_name", &as_string, AT(cluster.node_name), .min = 1, .max = NAME_SIZE_MAX},
    {"cluster.secret_file", &as_string, AT(cluster.secret_file), .min = 1, .max = TEXT_SIZE_MAX},
    {"cluster.listen", &as_listener, AT(cluster.listen), .fallback = "25672"},
    {"cluster.advertise", &as_endpoint, AT(cluster.advertise), .fallback = NULL},
    {"cluster.peers.", &as_endpoints, AT(cluster.peers), .fallback = NULL},
    {"cluster.node_timeout", &as_integer, AT(cluster.node_timeout), .fallback = "60000", .min = 1, .max = INT32_MAX},
    {"queue_master_locator", &as_word, AT(cluster.queue_locator), .fallback = "client-local", .words = locator_words},
    {"queue_leader_locator", &as_word, AT(cluster.queue_locator), .words = locator_words},
    {"stream_leader_locator", &as_word, AT(cluster.stream_locator), .words = locator_words},

    {"cluster_name", &as_string, AT(cluster_name), .fallback = NULL, .min = 1, .max = TEXT_SIZE_MAX},
    {"server_properties.product", &as_string, AT(product), .fallback = "RabbitMQ", .max = NAME_SIZE_MAX},
    {"server_properties.version", &as_string, AT(version), .fallback = "4.2.5", .max = NAME_SIZE_MAX},
    {"log.console.level", &as_log_level, AT(log_level), .fallback = "info"},
    {"log.console.formatter", &as_word, AT(log_as_json), .fallback = "plaintext", .words = formatter_words},
    {"log.console", &as_boolean, AT(log_console), .fallback = "true"},
};
const size_t config_option_count = LENGTH(config_options);

static bool option_takes(const struct config_option *option, struct bytes key)
{
    struct bytes own = bytes_of(option->key);
    return config_option_is_family(option) ? key.size > own.size && bytes_start_with(key, own) : bytes_equal(key, own);
}

static void clear_option(struct config *config, const struct config_option *option)
{
    if (option->kind->clear)
        option->kind->clear((char *)config + option->offset);
}

static bool assign(struct config *config, const struct config_option *option, struct bytes name, struct bytes value,
                   struct error *cause)
{
    return option->kind->set(&(struct assignment){option, (char *)config + option->offset, name, value}, cause);
}

void config_init(struct config *config)
{
    *config = (struct config){
        .cluster = {.peers = RING_OF(char *), .stream_locator = -1},
        .mechanisms = 1 << MECHANISM_PLAIN | 1 << MECHANISM_AMQPLAIN,
        .api = {.default_port = 15672, .port = -1, .tls_port = -1},
        .metrics = {.default_port = 15692, .port = -1, .tls_port = -1},
        .disk_low_share = -1,
        .memory_high_bytes = -1,
        .memory_total_override = -1,
    };
    for (const struct config_option *option = config_options; option < config_options + config_option_count; option++) {
        if (!option->fallback)
            continue;
        clear_option(config, option);
        struct error cause;
        struct bytes name = bytes_of(config_option_is_family(option) ? option->fallback_name : "");
        if (!assign(config, option, name, bytes_of(option->fallback), &cause))
            logger_fatal("the default of %s is wrong: %s", option->key, cause.text);
    }
}

/* The error is that of the first key that is refused. The others are logged, so that one run shows them all. */
static bool check_keys(const struct config_file *file, struct error *err)
{
    bool valid = true;
    RING_EACH (entry, &file->entries, const struct config_entry) {
        bool known = false;
        for (size_t j = 0; j < config_option_count && !known; j++)
            known = option_takes(&config_options[j], entry->key);
        struct error refusal;
        if (known || config_check_unsupported(entry, &refusal))
            continue;
        if (valid)
            *err = refusal;
        else
            logger_error("%s", refusal.text);
        valid = false;
    }
    return valid;
}

static bool apply_option(struct config *config, const struct config_option *option, const struct config_file *file,
                         struct error *err)
{
    bool first = true;
    RING_EACH (entry, &file->entries, const struct config_entry) {
        if (!option_takes(option, entry->key))
            continue;
        if (first && config_option_is_family(option))
            clear_option(config, option);
        first = false;
        if (!assign(config, option, bytes_skip(entry->key, strlen(option->key)), entry->value, err))
            return error_set(err, err->code, "%s: %.*s: %s", entry->origin, BYTES_ARGS(entry->key), err->text);
    }
    return true;
}

/* Whether any key begins with `prefix`. */
static bool file_sets(const struct config_file *file, struct bytes prefix)
{
    for (size_t i = 0; i < file->entries.count; i++)
        if (bytes_start_with(RING_AT(&file->entries, const struct config_entry, i).key, prefix))
            return true;
    return false;
}

/* Reads the file and then the conf.d beside it, or else the files of a directory. */
static bool read_files(struct config_file *file, const char *path, struct error *err)
{
    struct ring paths = RING_OF(char *);
    const char *slash = strrchr(path, '/');
    char *beside = xformat("%.*sconf.d", slash ? (int)(slash + 1 - path) : 0, path);
    struct stat status;
    bool is_file = stat(path, &status) == 0 && !S_ISDIR(status.st_mode);
    bool ok = file_list(&paths, path, ".conf", err) &&
              (!is_file || access(beside, F_OK) != 0 || file_list(&paths, beside, ".conf", err));
    for (size_t i = 0; ok && i < paths.count; i++)
        ok = config_file_read(file, RING_AT(&paths, char *, i), err);
    file_list_free(&paths);
    free(beside);
    return ok;
}

static bool apply_options(struct config *config, const struct config_file *file, bool of_log, struct error *err)
{
    for (size_t i = 0; i < config_option_count; i++)
        if (bytes_start_with(bytes_of(config_options[i].key), BYTES("log.")) == of_log &&
            !apply_option(config, &config_options[i], file, err))
            return false;
    return true;
}

/* Whether a listener on the host of `wide` takes all that one on the host of `narrow` would. */
static bool host_covers(const struct sockaddr_storage *wide, const struct sockaddr_storage *narrow)
{
    struct address outer = address_of(wide), inner = address_of(narrow);
    if (address_is_any(&outer))
        return outer.any.sa_family == AF_INET6 || inner.any.sa_family == AF_INET;
    return strcmp(address_host(&outer).text, address_host(&inner).text) == 0;
}

/* Listeners for a port that the file does not mention: on the hosts of the plain AMQP listeners, or else on loopback.
 * None covers another, since two such could not share the port. */
static struct listeners default_listeners(const struct listeners *amqp, int64_t port)
{
    struct listeners result = {0};
    for (size_t i = 0; i < amqp->count; i++) {
        const struct sockaddr_storage *host = &amqp->addresses[i];
        bool covered = false;
        for (size_t j = 0; j < amqp->count; j++)
            covered |= host_covers(&amqp->addresses[j], host) && (j < i || !host_covers(host, &amqp->addresses[j]));
        if (!covered)
            result.addresses[result.count++] = *host;
    }
    if (result.count == 0)
        config_parse_host(BYTES("127.0.0.1"), &result.addresses[result.count++]);
    for (size_t i = 0; i < result.count; i++)
        config_set_port(&result.addresses[i], (uint16_t)port);
    return result;
}

static void narrow_default_ports(struct config *config, const struct config_file *file)
{
    const struct listeners *amqp = &config->tcp_listeners;
    config->stream.has_default_listeners = !file_sets(file, BYTES("stream.listeners.tcp"));
    if (config->stream.has_default_listeners)
        config->stream.tcp_listeners = default_listeners(amqp, STREAM_PORT);
    if (!file_sets(file, BYTES("management.tcp.ip")) && !file_sets(file, BYTES("management.listener.ip")))
        config->api.defaults = default_listeners(amqp, config->api.default_port);
    if (!file_sets(file, BYTES("prometheus.tcp.ip")))
        config->metrics.defaults = default_listeners(amqp, config->metrics.default_port);
}

static void resolve_dependent_options(struct config *config, const struct config_file *file)
{
    /* The default is absolute, and would otherwise win over the file's share. */
    if (file_sets(file, BYTES("disk_free_limit.relative")) && !file_sets(file, BYTES("disk_free_limit.absolute")))
        config->disk_low_bytes = -1;
    narrow_default_ports(config, file);
    config->metrics_are_configured = file_sets(file, BYTES("prometheus."));
    struct web_config *api = &config->api;
    if (api->port_is_tls) {
        api->tls_port = api->port < 0 ? api->default_port - 1 : api->port;
        api->tls_host = api->host;
        api->port = -1;
    }
}

bool config_load(struct config *config, const char *path, struct error *err)
{
    struct config_file file = CONFIG_FILE_EMPTY;
    bool valid = !path || read_files(&file, path, err);
    config_file_take_variable(&file, "RABBITMQ_DEFAULT_USER", "default_user");
    config_file_take_variable(&file, "RABBITMQ_DEFAULT_PASS", "default_pass");
    config_file_take_variable(&file, "RABBITMQ_DEFAULT_VHOST", "default_vhost");
    /* The log's keys come first, so that warnings about the rest have the right format. */
    valid = valid && apply_options(config, &file, true, err);
    logger_set_json(config->log_as_json);
    valid = valid && check_keys(&file, err) && apply_options(config, &file, false, err);
    resolve_dependent_options(config, &file);
    config_file_free(&file);
    return valid;
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < config_option_count; i++)
        clear_option(config, &config_options[i]);
}

struct listeners config_web_listeners(const struct web_config *web, bool tls)
{
    /* As in RabbitMQ, the usual plain port is opened only if no port at all is configured. */
    int64_t plain = web->port < 0 && web->tls_port < 0 ? web->default_port : web->port;
    if (web->plain_listener == LISTENER_NONE)
        plain = -1;
    int64_t port = tls ? web->tls_port : plain;
    if (!tls && port >= 0 && web->port < 0 && web->defaults.count)
        return web->defaults;
    struct listeners listeners = {.addresses = {tls ? web->tls_host : web->host}, .count = port >= 0};
    config_set_port(&listeners.addresses[0], (uint16_t)port);
    return listeners;
}
