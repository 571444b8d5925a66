/* parameter.h: runtime parameters: named JSON texts, in a vhost and for a component, or else global.
 * The broker keeps them for the operator's tools, and itself reads only the cluster's name. */
#pragma once

#include "core/base/hash.h"

struct broker;

/* A global parameter has an empty vhost and component. Each name has at most 255 bytes. */
struct parameter_names {
    struct bytes vhost, component, name;
};

struct parameter {
    struct hash_link by_names;
    struct bytes component, name; /* These point into the link's key. */
    struct bytes value;
};

#define PARAMETER_CLUSTER_NAME BYTES("cluster_name")
#define PARAMETER_DEFINITIONS_HASH BYTES("imported_definition_hash")

struct parameter *parameter_find(const struct broker *broker, struct parameter_names names);
/* These take the table of the broker or of a vhost. */
void parameter_put(struct hash_table *table, struct bytes component, struct bytes name, struct bytes value);
void parameter_clear(struct hash_table *table, struct bytes component, struct bytes name);
void parameters_free(struct hash_table *table);

/* The global parameter's value, which is the bare name and no JSON, or else the configured name. */
struct bytes broker_cluster_name(const struct broker *broker);
