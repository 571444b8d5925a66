/* object_store_setup.h: opens the object store that the configuration names.
 * Ownership: the caller closes the store with object_store_close(), before the reactor. The configuration is copied.
 * Threading: loop thread only.
 * Failure: a store that is down or misconfigured fails its requests, so that the broker starts without it. */
#pragma once

#include "core/net/reactor.h"
#include "server/config/config.h"
#include "store/disk/disk.h"
#include "store/object/object_store.h"

/* `config` must have been loaded. Returns NULL if it has no URL. Sends no request. */
struct object_store *server_open_object_store(struct reactor *reactor, const struct object_store_config *config);
/* Creates a store's directory, unless the data directory on `disk` has used it before. Fails only if `disk` does. */
bool server_create_store_directory(struct disk *disk, const char *directory, struct error *err);
