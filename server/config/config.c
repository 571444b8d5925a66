#include "server/config/config.h"

#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include "amqp/amqp.h"
#include "core/base/file.h"
#include "core/base/logger.h"
#include "mgmt/plugins.h"
#include "server/config/config_steps.h"
#include "server/config/config_unsupported.h"
#include "server/config/config_value.h"

enum { STREAM_PORT = 5552, MQTT_PORT = 1883, STOMP_PORT = 61613 };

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
        .files = RING_OF(char *),
        .login_origins = RING_OF(struct named_value),
        .vhost_defaults = RING_OF(struct vhost_default),
        .plugins = plugins_default(),
        .cluster = {.peers = RING_OF(char *), .optional_peers = RING_OF(char *), .stream_locator = -1},
        .mechanisms = 1 << MECHANISM_PLAIN | 1 << MECHANISM_AMQPLAIN | 1 << MECHANISM_ANONYMOUS,
        .api = {.default_port = 15672, .port = -1, .tls_port = -1},
        .metrics = {.default_port = 15692, .port = -1, .tls_port = -1},
        .mqtt.id_from = -1,
        .websockets = {[WEB_MQTT].web = {.default_port = 15675, .port = -1, .tls_port = -1},
                       [WEB_STOMP].web = {.default_port = 15674, .port = -1, .tls_port = -1},
                       [WEB_AMQP].web = {.default_port = 15678, .port = -1, .tls_port = -1}},
        .object_store = {.path_style = -1},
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

/* The directory of a file, or the directory itself, with a slash at its end unless it is empty. */
static char *directory_of(const char *path)
{
    struct stat status;
    const char *slash = strrchr(path, '/');
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return xformat("%s/", path);
    return xformat("%.*s", slash ? (int)(slash + 1 - path) : 0, path);
}

/* Lists the file and then the conf.d beside it, or else the files of a directory. As in RabbitMQ, a file that the
 * environment names may lack its extension. */
static bool list_files(struct ring *paths, const char *path, const char *directory, struct error *err)
{
    const char *more = config_variable("CONFIG_FILES");
    char *beside = xformat("%sconf.d", path ? directory : ""), *extended = xformat("%s.conf", path ? path : "");
    bool is_file = path && strlen(directory) <= strlen(path);
    if (path && access(path, F_OK) != 0 && access(extended, F_OK) == 0)
        path = extended;
    bool ok = (!path || file_list(paths, path, ".conf", err));
    glob_t found = {0};
    if (more)
        glob(more, 0, NULL, &found);
    else if (is_file && access(beside, F_OK) == 0)
        ok = ok && file_list(paths, beside, ".conf", err);
    for (size_t i = 0; ok && i < found.gl_pathc; i++)
        ok = file_list(paths, found.gl_pathv[i], ".conf", err);
    globfree(&found);
    free(beside);
    free(extended);
    return ok;
}

/* Erlang terms can set anything, logins and TLS included, so they cannot be ignored. An empty list sets nothing. */
static bool check_no_erlang_terms(const char *path, struct error *err)
{
    struct buffer text = {0};
    bool ok = access(path, F_OK) != 0 || file_read(&text, path, MIB, err);
    for (struct bytes rest = buffer_bytes(&text); ok && rest.size;) {
        struct bytes line = bytes_take_word(&rest, '\n'), code = bytes_take_word(&line, '%');
        if (code.size && memchr(code.data, '{', code.size))
            ok = error_set(err, ERROR_UNSUPPORTED,
                           "%s: settings in Erlang's syntax are not supported, and are not safe to "
                           "ignore; move them to rabbitmq.conf",
                           path);
    }
    buffer_free(&text);
    return ok;
}

static bool find_plugins(struct config *config, const char *directory, struct error *err)
{
    const char *names = config_variable("ENABLED_PLUGINS"), *path = config_variable("ENABLED_PLUGINS_FILE");
    if (path || directory)
        config->plugins_file = path ? xstrdup(path) : xformat("%senabled_plugins", directory);
    if (names && strcmp(names, "ALL") != 0)
        return plugins_parse(bytes_of(names), &config->plugins, err);
    return !config->plugins_file || plugins_read_file(config->plugins_file, &config->plugins, err);
}

static bool check_other_files(const char *directory, struct error *err)
{
    static const char *const names[] = {"advanced.config", "rabbitmq.config"};
    const char *advanced = config_variable("ADVANCED_CONFIG_FILE");
    bool ok = !advanced || check_no_erlang_terms(advanced, err);
    for (size_t i = 0; ok && directory && i < LENGTH(names); i++) {
        char *path = xformat("%s%s", directory, names[i]);
        ok = check_no_erlang_terms(path, err);
        free(path);
    }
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

bool config_host_covers(const struct sockaddr_storage *wide, const struct sockaddr_storage *narrow)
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
            covered |= config_host_covers(&amqp->addresses[j], host) &&
                       (j < i || !config_host_covers(host, &amqp->addresses[j]));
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
    config->stream.has_default_listeners = !config_file_sets(file, "stream.listeners.tcp");
    if (config->stream.has_default_listeners)
        config->stream.tcp_listeners = default_listeners(amqp, STREAM_PORT);
    if (!config_file_sets(file, "mqtt.listeners.tcp"))
        config->mqtt.tcp_listeners = default_listeners(amqp, MQTT_PORT);
    if (!config_file_sets(file, "stomp.listeners.tcp"))
        config->stomp.tcp_listeners = default_listeners(amqp, STOMP_PORT);
    for (enum web_protocol protocol = 0; protocol < WEB_PROTOCOL_COUNT; protocol++) {
        static const char *const keys[] = {"web_mqtt.tcp.ip", "web_stomp.tcp.ip", "web_amqp.tcp.ip"};
        struct web_config *web = &config->websockets[protocol].web;
        if (!config_file_sets(file, keys[protocol]))
            web->defaults = default_listeners(amqp, web->default_port);
    }
    if (!config_file_sets(file, "management.tcp.ip") && !config_file_sets(file, "management.listener.ip"))
        config->api.defaults = default_listeners(amqp, config->api.default_port);
    if (!config_file_sets(file, "prometheus.tcp.ip"))
        config->metrics.defaults = default_listeners(amqp, config->metrics.default_port);
}

static void resolve_socket(struct socket_config *socket)
{
    socket->options.delays = !socket->nodelay;
    socket->options.resets_on_close = socket->lingers && socket->linger_time == 0;
}

static bool resolve_revocation(struct tls_config *tls, struct error *err)
{
    tls->crl_directories = RING_OF(char *);
    RING_EACH (source, &tls->crl_sources, struct named_value) {
        const char *key = strchrnul(source->name, '.');
        if (strcmp(key, ".path") == 0)
            RING_PUSH(&tls->crl_directories, char *) = source->value;
        else if (*key || strcmp(source->value, "dir") != 0)
            return error_set(err, ERROR_UNSUPPORTED,
                             "crl_sources.%s: revocation lists are not downloaded; use the source dir", source->name);
    }
    return true;
}

static void resolve_log_file(struct log_config *log)
{
    char *given = log->file;
    if (!given || strcmp(given, "false") == 0 || strcmp(given, "-") == 0)
        log->file = NULL;
    else
        log->file = log->directory && given[0] != '/' ? xformat("%s/%s", log->directory, given) : xstrdup(given);
    free(given);
}

static void note_configured_plugins(struct config *config, const struct config_file *file)
{
    static const struct {
        enum plugin plugin;
        const char *prefix;
    } keys[] = {{PLUGIN_MANAGEMENT, "management.tcp."},      {PLUGIN_MANAGEMENT, "management.ssl."},
                {PLUGIN_MANAGEMENT, "management.listener."}, {PLUGIN_PROMETHEUS, "prometheus.tcp."},
                {PLUGIN_PROMETHEUS, "prometheus.ssl."},      {PLUGIN_STREAM, "stream.listeners."},
                {PLUGIN_EVENT_EXCHANGE, "event_exchange."},  {PLUGIN_MQTT, "mqtt.listeners."},
                {PLUGIN_STOMP, "stomp.listeners."},          {PLUGIN_WEB_MQTT, "web_mqtt.tcp."},
                {PLUGIN_WEB_MQTT, "web_mqtt.ssl."},          {PLUGIN_WEB_STOMP, "web_stomp.tcp."},
                {PLUGIN_WEB_STOMP, "web_stomp.ssl."},        {PLUGIN_WEB_STOMP, "web_stomp.port"},
                {PLUGIN_WEB_AMQP, "web_amqp.tcp."},          {PLUGIN_WEB_AMQP, "web_amqp.ssl."}};
    for (size_t i = 0; i < LENGTH(keys); i++)
        if (config_file_sets(file, keys[i].prefix))
            config->configured_plugins |= PLUGIN_BIT(keys[i].plugin);
}

static void resolve_dependent_options(struct config *config, const struct config_file *file)
{
    /* The default is absolute, and would otherwise win over the file's share. */
    if (config_file_sets(file, "disk_free_limit.relative") && !config_file_sets(file, "disk_free_limit.absolute"))
        config->disk_low_bytes = -1;
    narrow_default_ports(config, file);
    note_configured_plugins(config, file);
    resolve_log_file(&config->log);
    resolve_socket(&config->socket);
    resolve_socket(&config->stream.socket);
    resolve_socket(&config->mqtt.socket);
    resolve_socket(&config->stomp.socket);
    /* RabbitMQ's stream port takes no header, so its clients may come directly or through the balancer. */
    if (config->socket.proxy_protocol && !config_file_sets(file, "stream.proxy_protocol"))
        config->stream.socket.proxy_protocol = PROXY_PROTOCOL_OPTIONAL;
    for (enum queue_type type = 0; type < QUEUE_TYPE_COUNT; type++)
        config->limits.disables_type[type] = !config->enables_type[type];
    config->limits.disables_local_random = !config->enables_local_random;
    config->metrics_are_configured = config_file_sets(file, "prometheus.");
    struct web_config *api = &config->api;
    if (api->port_is_tls) {
        api->tls_port = api->port < 0 ? api->default_port - 1 : api->port;
        api->tls_host = api->host;
        api->port = -1;
    }
}

static bool read_files(struct config *config, struct config_file *file, const char *path, struct error *err)
{
    char *directory = path ? directory_of(path) : NULL;
    bool ok = config_read_environment_file(directory, err) && list_files(&config->files, path, directory, err);
    RING_EACH (name, &config->files, char *)
        ok = ok && config_file_read(file, *name, err);
    /* The log's keys come first, so that warnings about the rest have the right format. */
    ok = ok && apply_options(config, file, true, err);
    logger_configure(LOGGER_CONSOLE, LOGGER_INFO, config->log.console_as_json);
    ok = ok && check_other_files(directory, err) && find_plugins(config, directory, err);
    free(directory);
    return ok;
}

static void keep_login_origins(struct config *config, const struct config_file *file)
{
    RING_EACH (entry, &file->entries, const struct config_entry)
        if (bytes_start_with(entry->key, BYTES("auth_")) || bytes_start_with(entry->key, BYTES("management.oauth_")))
            named_values_add(&config->login_origins, entry->key, bytes_of(entry->origin));
}

bool config_locate_error(const struct config *config, struct error *err)
{
    const char *origin = named_values_find(&config->login_origins, "%.*s", (int)strcspn(err->text, ": "), err->text);
    return origin && error_set(err, err->code, "%s: %s", origin, err->text);
}

bool config_load(struct config *config, const char *path, struct error *err)
{
    struct config_file file = CONFIG_FILE_EMPTY;
    bool valid = read_files(config, &file, path, err);
    config_take_variables(&file);
    valid = valid && apply_options(config, &file, true, err) && check_keys(&file, err) &&
            apply_options(config, &file, false, err);
    resolve_dependent_options(config, &file);
    valid = valid && config_resolve_cluster(&config->cluster, &file, err) && config_resolve_defaults(config, err) &&
            resolve_revocation(&config->tls, err) && resolve_revocation(&config->api.tls, err) &&
            resolve_revocation(&config->metrics.tls, err) &&
            config_resolve_object_store(&config->object_store, &file, err);
    for (enum web_protocol protocol = 0; protocol < WEB_PROTOCOL_COUNT; protocol++)
        valid = valid && resolve_revocation(&config->websockets[protocol].web.tls, err);
    config->pid_file = config_variable("PID_FILE") ? xstrdup(config_variable("PID_FILE")) : NULL;
    keep_login_origins(config, &file);
    config_file_free(&file);
    return valid;
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < config_option_count; i++)
        clear_option(config, &config_options[i]);
    config_free_defaults(config);
    config_free_object_store(&config->object_store);
    ring_free(&config->tls.crl_directories);
    ring_free(&config->api.tls.crl_directories);
    ring_free(&config->metrics.tls.crl_directories);
    for (enum web_protocol protocol = 0; protocol < WEB_PROTOCOL_COUNT; protocol++)
        ring_free(&config->websockets[protocol].web.tls.crl_directories);
    file_list_free(&config->files);
    named_values_clear(&config->login_origins);
    file_list_free(&config->cluster.optional_peers);
    free(config->cluster.cookie);
    free(config->cluster.cookie_file);
    free(config->pid_file);
    free(config->plugins_file);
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
