/* parameter.h: runtime parameters: named JSON texts, in a vhost and for a component, or else global.
 * The broker reads the cluster's name and those that define bridges, and keeps the rest for the operator's tools. */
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
    struct bytes notes; /* A field table that users cannot set; see bridges/definition.h. */
};

#define PARAMETER_CLUSTER_NAME BYTES("cluster_name")
#define PARAMETER_DEFINITIONS_HASH BYTES("imported_definition_hash")
#define MIGRATION_NAMES ((struct parameter_names){BYTES(""), BYTES("migration"), BYTES("migration")})
#define NOTE_MIGRATING BYTES("migrating") /* Of that parameter: 1 until the migration has finished. */

struct parameter *parameter_find(const struct broker *broker, struct parameter_names names);
/* These take the table of the broker or of a vhost. A parameter that exists keeps its notes. */
struct parameter *parameter_put(struct hash_table *table, struct bytes component, struct bytes name,
                                struct bytes value);
void parameter_clear(struct hash_table *table, struct bytes component, struct bytes name);
void parameters_free(struct hash_table *table);

/* The global parameter's value, which is the bare name and no JSON, or else the configured name. */
struct bytes broker_cluster_name(const struct broker *broker);
