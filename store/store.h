/* store.h: all the logs of one data directory. docs/internals/storage.md tells how they reach the disk.
 * Ownership: `loop` and `disk` are borrowed and must outlive the store.
 * Threading: loop thread only, callbacks included.
 * Failure: a failed sync stops the broker. When space runs out, writes wait and are tried again. */
#pragma once

#include "core/base/loop.h"
#include "store/disk/disk.h"

struct store;

struct store_limits {
    size_t journal_size; /* A checkpoint starts a new generation when one has grown to this. */
    size_t tail_budget;  /* Entries held in memory, for all logs. Writers wait at twice this. */
    size_t busy_size;    /* A log with this much to make durable syncs its own segment instead of the journal. */
};

#define STORE_DEFAULT_LIMITS                                                                                           \
    ((struct store_limits){.journal_size = 64 * MIB, .tail_budget = 8 * MIB, .busy_size = 24 * KIB})

/* Ends the text of an error that damage has caused. */
#define STORE_DAMAGE_HINT "; see leveret --check-data"

/* Fails if the files are of another version of the format, or half salvaged. It changes nothing, and store_open() asks
 * it first. */
bool store_may_open(struct disk *disk, struct error *err);
/* Blocks while it reads the journal. Returns NULL and fills `err` on failure. */
struct store *store_open(struct loop *loop, struct disk *disk, struct store_limits limits, struct error *err);
/* Call once every owner has opened its log. Deletes the other logs, whose owners' deletion a crash interrupted. */
void store_delete_unopened(struct store *store, bool keeps_files);
/* Writes one more batch before a stop, so that damage to those before it cannot pass for an unfinished write. */
void store_begin_shutdown(struct store *store);
/* Whether all that can be written has been, and no disk thread is at work. */
bool store_idle(const struct store *store);
/* Frees the store and its logs, and writes nothing. No disk job may be outstanding. */
void store_close(struct store *store);

/* The logs may hold records of that version from now on, so older brokers must refuse the directory. */
void store_require_format(struct store *store, uint32_t version);

/* A permanent number that is unique to the data directory. */
uint64_t store_identity(const struct store *store);
/* Whether even entries from other nodes should be refused. */
bool store_overloaded(const struct store *store);
/* Whether a read, a write or a sync has been waiting for the disk for some seconds. */
bool store_is_hung(const struct store *store);
/* Whether a write is waiting for disk space. */
bool store_is_full(const struct store *store);
/* Whether more entries are in memory than should be. */
bool store_is_behind(const struct store *store);
/* Whether writers that can wait should stop appending. */
bool store_congested(const struct store *store);
/* Runs `task` once the store is not congested. */
void store_await_room(struct store *store, struct task *task);
