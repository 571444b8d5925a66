/* trial.h: `leveret --check-config`. It starts a broker that stands alone in a temporary directory, has it import the
 * definitions, and stops it. It takes no port, and changes nothing in the real data directory.
 * Threading: it blocks. */
#pragma once

#include "server/config/config.h"

struct server;

bool trial_run(const struct config *config, const char *data_directory, struct error *err);
/* For server.c, in place of opening the ports. */
bool trial_check(struct server *server, struct error *err);
