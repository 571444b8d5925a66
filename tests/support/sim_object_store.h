/* sim_object_store.h: a bucket in memory, with faults, and a node's way to it. A seed decides all that they do.
 * Ownership: the bucket is the test's, and outlives its stores. object_store_close() frees a store. */
#pragma once

#include "store/object/object_store.h"
#include "support/seeded.h"

struct sim_object {
    struct listed_object listed;
    struct block *block;
};

/* Times are milliseconds. Zeroed, every request succeeds in the loop's next turn. */
struct sim_store_faults {
    unsigned delay_max;
    unsigned one_in; /* So often an attempt fails, stalls, loses its response, or takes effect after it has failed. */
    unsigned stall_max; /* Also bounds how late an attempt takes effect. */
    bool is_down;
};

struct sim_bucket {
    struct seeded random;
    struct sim_store_faults faults;
    size_t list_max;     /* Of the names in one answer. */
    struct ring objects; /* Of struct sim_object, by name. */
    struct ring late_changes;
    uint64_t reads;
    /* Runs after an object was written or deleted through a store of that user. May be NULL. */
    void (*changed)(struct sim_bucket *bucket, const char *name, bool is_deleted, unsigned user);
};

void sim_bucket_init(struct sim_bucket *bucket, uint64_t seed);
void sim_bucket_free(struct sim_bucket *bucket);
/* Makes the late changes that are due at that time of the wall clock. Every attempt does this too. */
void sim_bucket_advance(struct sim_bucket *bucket, uint64_t wall);
/* NULL if there is none. It lasts until the bucket changes. */
struct sim_object *sim_bucket_find(const struct sim_bucket *bucket, const char *name);
/* Patterns have the wildcards of fnmatch(). The match of that rank must exist. */
size_t sim_bucket_count(const struct sim_bucket *bucket, const char *pattern);
struct sim_object *sim_bucket_match(const struct sim_bucket *bucket, const char *pattern, size_t rank);
void sim_bucket_write(struct sim_bucket *bucket, struct object_name name, struct bytes content, uint64_t wall);
void sim_bucket_remove(struct sim_bucket *bucket, const char *name);

struct object_store *sim_object_store_open(struct sim_bucket *bucket, struct loop *loop, unsigned user);
/* Its node has crashed. What is under way may still take effect, and nothing later does. Accepts NULL. */
void sim_object_store_sever(struct object_store *store);

static inline struct bytes sim_object_bytes(const struct sim_object *object)
{
    return (struct bytes){object->block->data, object->listed.size};
}
