/* directory_store.h: an object store in a directory, with one file for each object. A put that is interrupted may leave
 * a file named NAME.part-HEX, which is listed and deleted like any object.
 * Ownership: the path is copied. Close the store with object_store_close(), before the reactor.
 * Threading: loop thread only. Requests run on the store's own threads.
 * Failure: while the directory is missing or unreadable, every request fails with ERROR_UNAVAILABLE. It is never
 * created again, because an empty directory in place of a lost mount would make every object seem to be missing. */
#pragma once

#include "core/net/reactor.h"
#include "store/object/object_store.h"

/* Creates the directory and its parents, and blocks for that long. A failure to do so is only logged. */
struct object_store *directory_store_open(struct reactor *reactor, const char *root);
