/* server.h: a whole broker process: starts its parts, serves until a signal, and stops them. */
#pragma once

#include "server/config/config.h"

/* Returns false and fills `err` if the broker could not start. `trial_of` is NULL, except in trial.h. */
bool server_run(const struct config *config, const char *data_directory, const char *trial_of, struct error *err);
