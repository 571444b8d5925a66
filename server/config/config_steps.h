/* config_steps.h: the steps of config_load() that have files of their own. Private to this folder. */
#pragma once

#include "server/config/config.h"
#include "server/config/config_file.h"

/* config_environment.c. Puts the settings of rabbitmq-env.conf into the environment, unless they are there already. */
bool config_read_environment_file(const char *directory, struct error *err);
/* Returns NULL unless RABBITMQ_ and `name` is set, and not empty. */
const char *config_variable(const char *name);
/* Adds the keys that variables stand for, and reports the variables that have no effect. */
void config_take_variables(struct config_file *file);

/* config_cluster.c. Works out the node's name, its cluster port, its secret and its peers. */
bool config_resolve_cluster(struct cluster_config *cluster, const struct config_file *file, struct error *err);

/* config_defaults.c. Fills `vhost_defaults`, and checks the rules for passwords. */
bool config_resolve_defaults(struct config *config, struct error *err);
void config_free_defaults(struct config *config);

/* config_object_store.c. Checks the keys under object_store, takes the URL apart, and fills in the defaults. */
bool config_resolve_object_store(struct object_store_config *store, const struct config_file *file, struct error *err);
void config_free_object_store(struct object_store_config *store);
