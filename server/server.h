/* server.h: a whole broker process: starts its parts, serves until a signal, and stops them. */
#pragma once

#include "server/config/config.h"

/* Returns false and fills `err` if the broker could not start. */
bool server_run(const struct config *config, const char *data_directory, struct error *err);
/* Tries the files that the configuration names. It opens no port and no data directory. */
bool server_check(const struct config *config, struct error *err);
