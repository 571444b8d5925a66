#include "broker/model/parameter.h"

#include "broker/model/state.h"

/* The size of the component's name, that name, and then the parameter's. */
struct parameter_key {
    uint8_t data[1 + 2 * UINT8_MAX];
};

static struct bytes key_of(struct parameter_key *space, struct bytes component, struct bytes name)
{
    assert(component.size <= UINT8_MAX && name.size <= UINT8_MAX);
    uint8_t *end = put_bytes(put_bytes(put_u8(space->data, (uint8_t)component.size), component), name);
    return (struct bytes){space->data, (size_t)(end - space->data)};
}

static struct parameter *find(const struct hash_table *table, struct bytes component, struct bytes name)
{
    struct parameter_key space;
    return HASH_FIND(table, key_of(&space, component, name), struct parameter, by_names);
}

struct parameter *parameter_find(const struct broker *broker, struct parameter_names names)
{
    const struct vhost *vhost = vhost_find(broker, names.vhost);
    if (!vhost && names.vhost.size)
        return NULL;
    return find(vhost ? &vhost->parameters : &broker->parameters, names.component, names.name);
}

static void destroy(struct hash_table *table, struct parameter *parameter)
{
    struct bytes key = parameter->by_names.key;
    hash_remove(table, &parameter->by_names);
    bytes_free(key);
    bytes_free(parameter->value);
    free(parameter);
}

void parameter_clear(struct hash_table *table, struct bytes component, struct bytes name)
{
    struct parameter *parameter = find(table, component, name);
    if (parameter)
        destroy(table, parameter);
}

void parameter_put(struct hash_table *table, struct bytes component, struct bytes name, struct bytes value)
{
    parameter_clear(table, component, name);
    struct parameter_key space;
    struct bytes key = bytes_copy(key_of(&space, component, name));
    struct parameter *parameter = xmalloc(sizeof *parameter);
    *parameter = (struct parameter){.component = {key.data + 1, component.size},
                                    .name = bytes_skip(key, 1 + component.size),
                                    .value = bytes_copy(value)};
    hash_add(table, &parameter->by_names, key);
}

void parameters_free(struct hash_table *table)
{
    HASH_EACH (parameter, table, struct parameter, by_names)
        destroy(table, parameter);
}

struct bytes broker_cluster_name(const struct broker *broker)
{
    const struct parameter *parameter = find(&broker->parameters, BYTES(""), PARAMETER_CLUSTER_NAME);
    const struct broker_options *options = &broker->options;
    const struct cluster_node *founder = LIST_FIRST(&broker->nodes, struct cluster_node, in_broker);
    if (parameter)
        return parameter->value;
    if (options->cluster_name)
        return bytes_of(options->cluster_name);
    return founder ? founder->name : bytes_of(options->node_name);
}
