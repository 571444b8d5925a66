/* RabbitMQ's environment variables, and the file rabbitmq-env.conf that can set them. */
#include <unistd.h>

#include "core/base/logger.h"
#include "server/config/config_steps.h"

#define PREFIX "RABBITMQ_"

const char *config_variable(const char *name)
{
    char *whole = xformat(PREFIX "%s", name);
    const char *value = getenv(whole);
    free(whole);
    return value && *value ? value : NULL;
}

bool config_read_environment_file(const char *directory, struct error *err)
{
    const char *given = config_variable("CONF_ENV_FILE");
    if (!given && !directory)
        return true;
    char *path = given ? xstrdup(given) : xformat("%srabbitmq-env.conf", directory);
    struct config_file file = CONFIG_FILE_EMPTY;
    file.is_shell = true;
    bool ok = access(path, F_OK) != 0 || config_file_read(&file, path, err);
    RING_EACH (entry, &file.entries, const struct config_entry) {
        char *name =
            xformat("%s%.*s", bytes_start_with(entry->key, BYTES(PREFIX)) ? "" : PREFIX, BYTES_ARGS(entry->key));
        char *value = xformat("%.*s", BYTES_ARGS(entry->value));
        setenv(name, value, false);
        free(name);
        free(value);
    }
    config_file_free(&file);
    free(path);
    return ok;
}

static void report_unused_variables(void)
{
    /* The last ones only describe RabbitMQ's container image. Kubernetes adds those that begin with PORT and SERVICE.
     */
    const char *used = "DEFAULT_USER DEFAULT_PASS DEFAULT_VHOST NODENAME USE_LONGNAME NODE_PORT NODE_IP_ADDRESS "
                       "DIST_PORT ERLANG_COOKIE CONFIG_FILE CONFIG_FILES CONF_ENV_FILE ADVANCED_CONFIG_FILE "
                       "ENABLED_PLUGINS ENABLED_PLUGINS_FILE PID_FILE LOGS LOG_BASE VERSION HOME PGP_KEY_ID DATA_DIR";
    for (char **entry = environ; *entry; entry++) {
        struct bytes rest = bytes_of(*entry), name = bytes_take_word(&rest, '=');
        if (!bytes_start_with(name, BYTES(PREFIX)) || rest.size == 0)
            continue;
        struct bytes suffix = bytes_skip(name, strlen(PREFIX));
        if (!bytes_has_word(bytes_of(used), ' ', suffix) && !bytes_start_with(suffix, BYTES("PORT")) &&
            !bytes_start_with(suffix, BYTES("SERVICE_")))
            logger_warning("the environment variable %.*s is not supported, and is ignored%s", BYTES_ARGS(name),
                           bytes_start_with(suffix, BYTES("MNESIA")) ? "; the data is kept in --data-dir" : "");
    }
}

static void take_listener(struct config_file *file)
{
    enum { CLUSTER_PORT_OFFSET = 20000 };
    const char *host = config_variable("NODE_IP_ADDRESS"), *port = config_variable("NODE_PORT");
    if (host && strcmp(host, "auto") == 0)
        host = NULL;
    if (host || port)
        config_file_set(file, "listeners.tcp.default", port ? PREFIX "NODE_PORT" : PREFIX "NODE_IP_ADDRESS", "%s%s%s",
                        host ? host : "", host ? ":" : "", port ? port : "5672");
    uint64_t number;
    if (port && bytes_to_u64(bytes_of(port), &number) && number <= UINT16_MAX - CLUSTER_PORT_OFFSET &&
        !config_file_sets(file, "distribution.listener.port_range.min"))
        config_file_set(file, "distribution.listener.port_range.min", PREFIX "NODE_PORT", "%" PRIu64,
                        number + CLUSTER_PORT_OFFSET);
}

void config_take_variables(struct config_file *file)
{
    static const char *const keys[][2] = {
        {PREFIX "DEFAULT_USER", "default_user"},
        {PREFIX "DEFAULT_PASS", "default_pass"},
        {PREFIX "DEFAULT_VHOST", "default_vhost"},
        {PREFIX "DIST_PORT", "distribution.listener.port_range.min"},
        {PREFIX "LOG_BASE", "log.dir"},
        {PREFIX "LOGS", "log.file"},
    };
    take_listener(file);
    for (size_t i = 0; i < LENGTH(keys); i++) {
        const char *value = getenv(keys[i][0]);
        if (value && *value)
            config_file_set(file, keys[i][1], keys[i][0], "%s", value);
    }
    if (getenv("LEVERET_REMOTE_GUEST") && !config_file_sets(file, "loopback_users"))
        config_file_set(file, "loopback_users.guest", "LEVERET_REMOTE_GUEST", "false");
    report_unused_variables();
}
