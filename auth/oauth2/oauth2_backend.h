/* oauth2_backend.h: the back end that takes a JSON Web Token as the password, and reads the user's rights from it.
 * Threading: loop thread only. Signatures are checked on a thread of its own, so a flood of logins takes at most that
 * thread's time. */
#pragma once

#include "auth/chain.h"
#include "auth/oauth2/oauth2_config.h"

struct auth_backend *oauth2_backend_open(struct reactor *reactor, const struct ring *settings, struct error *err);
/* NULL unless the chain has this back end. */
const struct oauth2_config *oauth2_backend_config(const struct auth_chain *chain);
