#include "bridges/migration/late_definitions.h"

#include "broker/auth/user.h"

typedef bool entry_filter(const struct broker *broker, const json_t *entry);

static bool lacks(const struct broker *broker, const json_t *entry, enum destination_kind kind, const char *key)
{
    const struct vhost *vhost = vhost_find(broker, old_text(entry, "vhost"));
    return !vhost || !vhost_find_destination(vhost, kind, old_text(entry, key));
}

static bool is_new_vhost(const struct broker *broker, const json_t *entry)
{
    return !vhost_find(broker, old_text(entry, "name"));
}

static bool is_in_new_vhost(const struct broker *broker, const json_t *entry)
{
    return !vhost_find(broker, old_text(entry, "vhost"));
}

static bool is_new_permission(const struct broker *broker, const json_t *entry)
{
    return is_in_new_vhost(broker, entry) && user_find(broker, old_text(entry, "user"));
}

static bool is_new_exchange(const struct broker *broker, const json_t *entry)
{
    return lacks(broker, entry, DESTINATION_EXCHANGE, "name");
}

static bool is_new_queue(const struct broker *broker, const json_t *entry)
{
    return lacks(broker, entry, DESTINATION_QUEUE, "name");
}

static bool is_new_binding(const struct broker *broker, const json_t *entry)
{
    bool to_queue = bytes_equal(old_text(entry, "destination_type"), BYTES("queue"));
    return lacks(broker, entry, DESTINATION_EXCHANGE, "source") ||
           lacks(broker, entry, to_queue ? DESTINATION_QUEUE : DESTINATION_EXCHANGE, "destination");
}

json_t *late_definitions(const struct broker *broker, const json_t *all)
{
    static const struct {
        const char *name;
        entry_filter *is_wanted;
    } sections[] = {
        {"vhosts", is_new_vhost},        {"permissions", is_new_permission}, {"topic_permissions", is_new_permission},
        {"parameters", is_in_new_vhost}, {"policies", is_in_new_vhost},      {"exchanges", is_new_exchange},
        {"queues", is_new_queue},        {"bindings", is_new_binding},
    };
    json_t *late = json_object();
    for (size_t i = 0; i < LENGTH(sections); i++) {
        json_t *wanted = json_array(), *entry;
        size_t index;
        json_array_foreach (json_object_get(all, sections[i].name), index, entry)
            if (sections[i].is_wanted(broker, entry))
                json_array_append(wanted, entry);
        json_object_set_new(late, sections[i].name, wanted);
    }
    return late;
}
