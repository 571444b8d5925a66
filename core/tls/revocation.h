/* revocation.h: checks clients' certificates against certificate revocation lists.
 * Threading: the directories are read during each handshake, on its worker thread, so a new list counts at once. */
#pragma once

#include "core/tls/tls_context.h"

/* Makes the context check as `options` say. Those are borrowed until its last handshake has ended. */
bool revocation_configure(SSL_CTX *context, const struct tls_options *options, struct error *err);
