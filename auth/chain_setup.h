/* chain_setup.h: builds the chain from the configuration, whose keys each back end reads for itself.
 * Ownership: the settings are borrowed for the life of the chain. Threading: loop thread only.
 * Failure: the error names the key. Opening contacts no server, so the broker starts while one is down. */
#pragma once

#include "auth/chain.h"
#include "core/net/reactor.h"

/* Each holds struct named_value: the keys of that family, without its prefix. */
struct auth_settings {
    struct ring backends, cache, oauth2, ldap, http;
};

/* The chain needs auth_chain_close() after a failure too. */
bool auth_chain_open(struct auth_chain *chain, struct reactor *reactor, const struct auth_settings *settings,
                     struct error *err);
/* Accepts a zeroed chain. */
void auth_chain_close(struct auth_chain *chain);
