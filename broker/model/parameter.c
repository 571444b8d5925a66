#include "broker/model/parameter.h"

#include "broker/model/name.h"
#include "broker/model/state.h"

static struct parameter *find(const struct hash_table *table, struct bytes component, struct bytes name)
{
    struct name_pair space;
    return HASH_FIND(table, name_pair(&space, component, name), struct parameter, by_names);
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
    hash_remove(table, &parameter->by_names);
    bytes_free(parameter->by_names.key);
    bytes_free(parameter->value);
    bytes_free(parameter->notes);
    free(parameter);
}

void parameter_clear(struct hash_table *table, struct bytes component, struct bytes name)
{
    struct parameter *parameter = find(table, component, name);
    if (parameter)
        destroy(table, parameter);
}

struct parameter *parameter_put(struct hash_table *table, struct bytes component, struct bytes name, struct bytes value)
{
    struct parameter *parameter = find(table, component, name);
    if (!parameter) {
        struct name_pair space;
        struct bytes key = bytes_copy(name_pair(&space, component, name));
        parameter = xmalloc(sizeof *parameter);
        *parameter = (struct parameter){.component = {key.data + 1, component.size},
                                        .name = bytes_skip(key, 1 + component.size)};
        hash_add(table, &parameter->by_names, key);
    }
    bytes_free(parameter->value);
    parameter->value = bytes_copy(value);
    return parameter;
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
