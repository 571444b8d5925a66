/* parameter.h: runtime parameters: named JSON texts, in a vhost and for a component, or else global.
 * The broker keeps them for the operator's tools, and itself reads only the cluster's name. */
#pragma once

#include "broker/topology/command.h"
#include "core/base/hash.h"

/* A global one has an empty vhost and component. Each has at most 255 bytes. */
struct parameter_names {
    struct bytes vhost, component, name;
};

struct parameter {
    struct hash_link by_names;
    struct bytes component, name; /* These point into the link's key. */
    struct bytes value;
};

#define PARAMETER_CLUSTER_NAME BYTES("cluster_name")

struct parameter *parameter_find(const struct broker *broker, struct parameter_names names);
/* `kind` is COMMAND_PUT_PARAMETER or COMMAND_CLEAR_PARAMETER. The command borrows its arguments. */
struct command parameter_command(enum command_kind kind, struct parameter_names names, struct bytes value);
apply_function apply_put_parameter, apply_clear_parameter;
/* These two take the table of the broker, with an empty `vhost`, or of a vhost. */
void parameters_encode(const struct hash_table *table, struct bytes vhost, struct buffer *out);
void parameters_free(struct hash_table *table);

/* The global parameter's value, which is the bare name and no JSON, or else the configured name. */
struct bytes broker_cluster_name(const struct broker *broker);
