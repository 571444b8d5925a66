/* directory_store.h: an object store in a directory, with one file for each object. A put that is interrupted may leave
 * a file named NAME.part-HEX, which is listed and deleted like any object.
 * Ownership: the path is copied. Close the store with object_store_close(), before the reactor.
 * Threading: loop thread only. Requests run on the store's own threads.
 * Failure: while the directory is missing or unreadable, or lacks the file leveret-store, every request fails with
 * ERROR_UNAVAILABLE. That file tells the store from an empty mount point, where every object would seem to be missing,
 * and where uploads would be hidden once the mount is back. */
#pragma once

#include "core/net/reactor.h"
#include "store/object/object_store.h"

/* Creates the directory, its parents and that file, and blocks for that long. Logs a failure and returns false. */
bool directory_store_create(const char *root);
struct object_store *directory_store_open(struct reactor *reactor, const char *root);
