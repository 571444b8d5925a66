/* tiering.h: what the tiered streams of a node share: the object store, its cache, and the memory for uploads.
 * Ownership: the store is borrowed. All streams must be closed first.
 * Threading: loop thread only. */
#pragma once

#include "queues/queue.h"
#include "streams/tiering/object_cache.h"

struct tiering_options {
    struct object_store *store; /* NULL if none is configured. */
    uint64_t upload_interval;   /* Milliseconds. */
    size_t cache_size;
    size_t object_size, block_size; /* An object, or a block, ends with the entry that reaches its size. */
    size_t page_length;             /* In objects. */
    uint64_t orphan_age;            /* Milliseconds after which an object that no manifest has is deleted. */
    uint64_t deletion_grace;        /* Milliseconds for which uploads may still arrive for a deleted stream. */
};

#define TIERING_DEFAULTS                                                                                               \
    ((struct tiering_options){.upload_interval = 60000,                                                                \
                              .cache_size = 48 * MIB,                                                                  \
                              .object_size = 8 * MIB,                                                                  \
                              .block_size = MIB,                                                                       \
                              .page_length = 1024,                                                                     \
                              .orphan_age = 24 * 3600 * 1000,                                                          \
                              .deletion_grace = 15 * 60 * 1000})

/* What the topology says that a stream may do with the objects of an epoch. The numbers are stored. */
enum epoch_right {
    EPOCH_INHERITED, /* Only read them, because another cluster may still use them. */
    EPOCH_ADOPTED,   /* Delete them too. */
    EPOCH_OWN,       /* Add to them too. */
};

/* How the streams reach up to the broker. */
struct tiering_ops {
    enum epoch_right (*right_of)(const struct queue *stream, struct tier_epoch epoch);
    /* Has the topology record a new epoch as the stream's own. */
    void (*claim)(const struct queue *stream, struct tier_epoch epoch, struct request *request);
    /* Has the topology drop all the stream's claims. */
    void (*renounce)(const struct queue *stream, struct request *request);
    struct bytes (*vhost_of)(const struct queue *stream);
};

struct tiering {
    struct tiering_options options;
    const struct tiering_ops *ops;
    /* Nothing is written or deleted until this is set, because a restored node must first give up its epochs. */
    bool is_active;
    struct object_cache cache;
    struct list waiting; /* The tasks of the streams that want to draft an upload, in turn. */
    size_t draft_count;
    struct task admit;
};

void tiering_init(struct tiering *tiering, const struct tiering_options *options, const struct tiering_ops *ops);
void tiering_close(struct tiering *tiering);
/* Runs the task when there is memory for one more upload. The task must call tiering_end_draft() sooner or later. */
void tiering_await_draft(struct tiering *tiering, struct task *task);
void tiering_end_draft(struct tiering *tiering);
/* Whether a put that is not drafted from the log may start. */
bool tiering_has_room(const struct tiering *tiering);
/* Why requests are failing now, or which damage a reader has met lately. NULL if neither is the case. */
const char *tiering_fault(const struct tiering *tiering);
