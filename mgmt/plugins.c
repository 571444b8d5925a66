#include "mgmt/plugins.h"

#include <ctype.h>
#include <unistd.h>

#include "core/base/file.h"
#include "core/base/logger.h"

const struct plugin_row plugin_rows[] = {
    [PLUGIN_MANAGEMENT] = {"rabbitmq_management", PLUGIN_BUILT_IN, "rabbitmq_management_agent"},
    [PLUGIN_PROMETHEUS] = {"rabbitmq_prometheus", PLUGIN_BUILT_IN, "rabbitmq_management_agent"},
    [PLUGIN_STREAM] = {"rabbitmq_stream", PLUGIN_BUILT_IN, NULL},
    [PLUGIN_EVENT_EXCHANGE] = {"rabbitmq_event_exchange", PLUGIN_BUILT_IN, NULL},
    [PLUGIN_MQTT] = {"rabbitmq_mqtt", PLUGIN_BUILT_IN, NULL},
    [PLUGIN_STOMP] = {"rabbitmq_stomp", PLUGIN_BUILT_IN, NULL},
    [PLUGIN_WEB_MQTT] = {"rabbitmq_web_mqtt", PLUGIN_BUILT_IN, "rabbitmq_mqtt"},
    [PLUGIN_WEB_STOMP] = {"rabbitmq_web_stomp", PLUGIN_BUILT_IN, "rabbitmq_stomp"},
    [PLUGIN_WEB_AMQP] = {"rabbitmq_web_amqp", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_stream_management", PLUGIN_BUILT_IN, "rabbitmq_stream"},
    {"rabbitmq_management_agent", PLUGIN_BUILT_IN, "rabbitmq_web_dispatch"},
    {"rabbitmq_web_dispatch", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_consistent_hash_exchange", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_delayed_message_exchange", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_auth_mechanism_ssl", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_peer_discovery_common", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_peer_discovery_k8s", PLUGIN_BUILT_IN, "rabbitmq_peer_discovery_common"},
    {"rabbitmq_shovel", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_shovel_management", PLUGIN_BUILT_IN, "rabbitmq_shovel"},
    {"rabbitmq_shovel_prometheus", PLUGIN_BUILT_IN, "rabbitmq_shovel"},
    {"rabbitmq_federation", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_federation_common", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_exchange_federation", PLUGIN_BUILT_IN, "rabbitmq_federation_common"},
    {"rabbitmq_queue_federation", PLUGIN_BUILT_IN, "rabbitmq_federation_common"},
    {"rabbitmq_federation_management", PLUGIN_BUILT_IN, "rabbitmq_federation"},
    {"rabbitmq_federation_prometheus", PLUGIN_BUILT_IN, "rabbitmq_federation"},
    {"rabbitmq_auth_backend_oauth2", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_auth_backend_ldap", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_auth_backend_http", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_auth_backend_cache", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_amqp1_0", PLUGIN_BUILT_IN, NULL},
    {"rabbitmq_trust_store", PLUGIN_UNSAFE, NULL},
    {0},
};
static_assert(LENGTH(plugin_rows) <= 64, "a set has a bit for each plugin");

int plugin_find(struct bytes name)
{
    for (int i = 0; plugin_rows[i].name; i++)
        if (bytes_equal(name, bytes_of(plugin_rows[i].name)))
            return i;
    return -1;
}

uint64_t plugins_default(void)
{
    uint64_t set;
    plugins_parse(BYTES("rabbitmq_management,rabbitmq_prometheus,rabbitmq_stream,rabbitmq_stream_management,"
                        "rabbitmq_consistent_hash_exchange,rabbitmq_delayed_message_exchange"),
                  &set, &(struct error){0});
    return set;
}

uint64_t plugins_with_dependencies(uint64_t set)
{
    for (int i = 0; plugin_rows[i].name; i++)
        for (int at = i; (set & PLUGIN_BIT(i)) && plugin_rows[at].needs; set |= PLUGIN_BIT(at))
            at = plugin_find(bytes_of(plugin_rows[at].needs));
    return set;
}

static bool add_named(struct bytes name, uint64_t *set, struct error *err)
{
    int index = plugin_find(name);
    enum plugin_support support = index < 0 ? PLUGIN_ABSENT : plugin_rows[index].support;
    if (support == PLUGIN_UNSAFE)
        return error_set(err, ERROR_UNSUPPORTED, "the plugin %.*s is not supported, and is not safe to ignore",
                         BYTES_ARGS(name));
    if (support == PLUGIN_ABSENT)
        logger_warning("the plugin %.*s is not supported, and is ignored", BYTES_ARGS(name));
    else
        *set |= PLUGIN_BIT(index);
    return true;
}

bool plugins_parse(struct bytes text, uint64_t *set, struct error *err)
{
    *set = 0;
    while (text.size) {
        size_t size = 0;
        while (size < text.size && (isalnum(text.data[size]) || text.data[size] == '_'))
            size++;
        if (size && !add_named((struct bytes){text.data, size}, set, err))
            return false;
        if (text.data[0] == '\0')
            return error_set(err, ERROR_SYNTAX, "holds NUL bytes; if it is UTF-16, save it as UTF-8");
        if (text.data[0] == '%' || text.data[0] == '#')
            bytes_take_word(&text, '\n');
        else
            text = bytes_skip(text, MAX(size, 1));
    }
    return true;
}

bool plugins_read_file(const char *path, uint64_t *set, struct error *err)
{
    if (access(path, F_OK) != 0)
        return true;
    struct buffer text = {0};
    bool ok = file_read(&text, path, MIB, err) &&
              (plugins_parse(buffer_bytes(&text), set, err) || error_set(err, err->code, "%s: %s", path, err->text));
    buffer_free(&text);
    return ok;
}

void plugins_format(struct buffer *out, uint64_t set)
{
    const char *separator = "";
    buffer_add_u8(out, '[');
    for (int i = 0; plugin_rows[i].name; i++) {
        if (set & PLUGIN_BIT(i)) {
            buffer_format(out, "%s%s", separator, plugin_rows[i].name);
            separator = ",";
        }
    }
    buffer_add(out, BYTES("].\n"));
}
