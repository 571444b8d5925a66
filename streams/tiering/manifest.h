/* manifest.h: which objects hold a stream's uploaded messages. It is part of the stream's logged state.
 * The newest objects are listed one by one. Older ones are listed in pages, which are objects too, so that the manifest
 * holds one item for about a thousand objects. An item is stored as its differences from the item before it:
 *
 *   four varints, `first` less the end of that item | four varints, `end` less `first`
 *   varint 2 * epoch + is_page | varint term | varint head size | u32 nonce | u32 checksum
 *
 *   manifest:  varint count | for each epoch, u64 number, varint stream id and varint first offset
 *               `start` and `end` as four varints each
 *              varint last chunk offset | varint local first offset | varint local timestamp | items
 */
#pragma once

#include "core/base/ranges.h"
#include "core/base/scanner.h"
#include "store/segment/entry.h"

/* A period in which one stream of one cluster has uploaded. Its objects share a prefix, which no other has. */
struct tier_epoch {
    uint64_t number; /* Random. */
    uint64_t stream_id;
    uint64_t first_offset; /* The end of what earlier epochs have uploaded. It is not part of the name. */
};

/* A place between two entries. The bytes and messages before it count from the stream's first upload. */
struct tier_point {
    uint64_t offset, position, count, timestamp;
};

/* An object of entries, or a page. */
struct manifest_item {
    struct tier_point first, end; /* With the timestamps of its first and its last entry. */
    uint64_t term;
    uint32_t nonce;     /* Keeps a late attempt from overwriting another under the same name. */
    uint32_t epoch;     /* An index into the manifest's epochs. */
    uint32_t head_size; /* How much a reader fetches first: a page, or an object's header and first block. */
    uint32_t checksum;  /* Of its header. */
    bool is_page;
};

/* Above any entry with its header. It bounds what an object makes a reader allocate. */
#define OBJECT_PART_SIZE_MAX (640 * MIB)

struct manifest {
    struct ring epochs;      /* Only ever added to. New objects go into the last. */
    struct ring items;       /* The pages, and then the objects. */
    struct tier_point start; /* Of the first object that retention has left, which may be inside a page. */
    struct tier_point end;   /* It stays when retention has removed all items. */
    uint64_t last_chunk_offset;
    /* The members may have deleted the messages before this offset, of which none is newer than that timestamp. */
    uint64_t local_first, local_timestamp;
};

#define MANIFEST_EMPTY ((struct manifest){.epochs = RING_OF(struct tier_epoch), .items = RING_OF(struct manifest_item)})

/* Leaves it empty and ready. */
void manifest_clear(struct manifest *manifest);
void manifest_save(const struct manifest *manifest, struct buffer *out);
/* Fills an empty manifest from all that is left of `in`, and fails `in` if that is malformed. */
void manifest_restore(struct manifest *manifest, struct scanner *in);

/* These return false, and change nothing, if the item does not fit the manifest. */
bool manifest_add_object(struct manifest *manifest, const struct manifest_item *object);
bool manifest_add_page(struct manifest *manifest, const struct manifest_item *page);
/* Drops the items that end at or before the offset. */
void manifest_trim(struct manifest *manifest, uint64_t first_offset);
/* The index of the first object, or the number of items. */
size_t manifest_first_object(const struct manifest *manifest);
/* Interpolates within an item, and so needs no page. The offset must be below the manifest's end. */
struct tier_point manifest_estimate(const struct manifest *manifest, uint64_t offset);

/* The first of the items that ends after an offset, or at or after a time. NULL if there is none. */
const struct manifest_item *manifest_items_find(const struct ring *items, struct entry_target target);
void manifest_items_encode(const struct ring *items, size_t first, size_t count, struct buffer *out);
/* Appends all that is left of `in`, and fails `in` unless the items are in order. */
void manifest_items_scan(struct ring *items, struct scanner *in);
/* These two are for an item that stands alone. */
void manifest_item_encode(const struct manifest_item *item, struct buffer *out);
struct manifest_item manifest_item_scan(struct scanner *in);
void tier_point_encode(struct tier_point point, struct buffer *out);
struct tier_point tier_point_scan(struct scanner *in);
void tier_epoch_encode(struct tier_epoch epoch, struct buffer *out);
struct tier_epoch tier_epoch_scan(struct scanner *in);

static inline bool tier_epoch_equals(struct tier_epoch a, struct tier_epoch b)
{
    return a.number == b.number && a.stream_id == b.stream_id;
}

/* How many of its offsets have no message, because the stream was once compacted. */
static inline uint64_t manifest_gaps(const struct manifest *manifest)
{
    uint64_t offsets = manifest->end.offset - manifest->start.offset;
    return offsets - MIN(manifest->end.count - manifest->start.count, offsets);
}

static inline uint64_t manifest_size(const struct manifest *manifest)
{
    return manifest->end.position - manifest->start.position;
}
