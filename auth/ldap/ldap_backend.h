/* ldap_backend.h: the back end that asks an LDAP directory. Each of its workers has a thread and one connection, and
 * calls wait in order for a free worker. Threading: loop thread only. */
#pragma once

#include "auth/backend.h"
#include "core/net/reactor.h"

/* The settings are the auth_ldap keys, and are borrowed. Returns NULL on failure. */
struct auth_backend *ldap_backend_open(struct reactor *reactor, const struct ring *settings, struct error *err);
