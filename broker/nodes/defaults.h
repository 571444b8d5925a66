/* defaults.h: what the configuration gives to a new cluster, and to each new vhost. */
#pragma once

#include "broker/topology/command.h"

/* Checks the configured default permission, if the data directory is new. */
bool defaults_check(const struct broker *broker, struct error *err);
/* Submits the default vhost and user. */
void defaults_submit(struct broker *broker);

/* Gives the next command for a new vhost of that name. The first of them creates the vhost. `at` starts at zero. */
bool defaults_next_for_vhost(const struct broker *broker, struct bytes vhost, size_t *at, struct command *command);
/* Submits those commands, and returns whether there were any. */
bool defaults_submit_for_vhost(struct broker *broker, struct bytes vhost);
