/* Removes from an export what RabbitMQ 4.2 would refuse, and lists it on standard error. RabbitMQ takes Leveret's own
 * queue arguments, and ignores them. */
#include "mgmt/ctl/ctl.h"
#include "policy/settings.h"

/* Each may change its entry, and returns whether to keep it. */
typedef bool entry_filter(json_t *entry, const json_t *definitions);

static void report(const char *kind, const json_t *entry, const char *key)
{
    const char *name = text_at(entry, json_object_get(entry, "name") ? "name" : "destination");
    fprintf(stderr, "Left out: %s%s%s%s '%s'", key ? "'" : "", key ? key : "", key ? "' of " : "", kind, name);
    if (json_object_get(entry, "vhost"))
        fprintf(stderr, " in vhost '%s'", text_at(entry, "vhost"));
    fputc('\n', stderr);
}

static void remove_key(const char *kind, const json_t *entry, json_t *object, const char *key)
{
    if (json_object_get(object, key))
        report(kind, entry, key);
    json_object_del(object, key);
}

static bool keep_policy_keys(const char *kind, const json_t *entry, json_t *definition)
{
    const char *key;
    json_t *value;
    void *next;
    json_object_foreach_safe (definition, next, key, value)
        if (settings_is_own_key(bytes_of(key)))
            remove_key(kind, entry, definition, key);
    return json_object_size(definition) > 0;
}

static bool keep_policy(json_t *entry, const json_t *definitions)
{
    return keep_policy_keys("policy", entry, json_object_get(entry, "definition"));
}

static bool keep_parameter(json_t *entry, const json_t *definitions)
{
    json_t *value = json_object_get(entry, "value");
    if (text_is(entry, "component", "operator_policy"))
        return keep_policy_keys("operator policy", entry, json_object_get(value, "definition"));
    if (!text_is(entry, "component", "vhost-limits"))
        return bytes_has_word(BYTES("shovel federation-upstream federation-upstream-set"), ' ',
                              bytes_of(text_at(entry, "component")));
    remove_key("parameter", entry, value, "max-storage-bytes");
    remove_key("parameter", entry, value, "max-publish-rate");
    return json_object_size(value) > 0;
}

static bool keep_queue(json_t *entry, const json_t *definitions)
{
    json_t *arguments = json_object_get(entry, "arguments");
    int64_t age;
    if (!text_is(entry, "type", "quorum") && !text_is(arguments, "x-queue-type", "quorum"))
        remove_key("queue", entry, arguments, "x-delivery-limit");
    if (settings_parse_interval(bytes_of(text_at(arguments, "x-max-age")), &age) && age == 0)
        remove_key("queue", entry, arguments, "x-max-age");
    return true;
}

static bool keep_exchange(json_t *entry, const json_t *definitions)
{
    return !text_is(entry, "type", "x-delayed-message") && !text_is(entry, "type", "x-super-stream");
}

static bool keep_binding(json_t *entry, const json_t *definitions)
{
    const char *destination = text_is(entry, "destination_type", "exchange") ? text_at(entry, "destination") : "";
    json_t *exchange;
    size_t i;
    json_array_foreach (json_object_get(definitions, "exchanges"), i, exchange)
        if (!keep_exchange(exchange, definitions) && text_is(exchange, "vhost", text_at(entry, "vhost")) &&
            (text_is(exchange, "name", text_at(entry, "source")) || text_is(exchange, "name", destination)))
            return false;
    return true;
}

void adapt_for_rabbitmq(json_t *definitions)
{
    /* Bindings come first, while the exchanges that go are still there. */
    static const struct {
        const char *section, *kind;
        entry_filter *keep;
    } filters[] = {
        {"bindings", "a binding to", keep_binding},
        {"exchanges", "exchange", keep_exchange},
        {"queues", "queue", keep_queue},
        {"policies", "policy", keep_policy},
        {"parameters", "parameter", keep_parameter},
    };
    for (size_t i = 0; i < LENGTH(filters); i++) {
        json_t *kept = json_array(), *entry;
        size_t index;
        json_array_foreach (json_object_get(definitions, filters[i].section), index, entry) {
            if (filters[i].keep(entry, definitions))
                json_array_append(kept, entry);
            else
                report(filters[i].kind, entry, NULL);
        }
        json_object_set_new(definitions, filters[i].section, kept);
    }
}
