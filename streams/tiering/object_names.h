/* object_names.h: where a stream's objects lie in the store. Numbers of fixed width are hexadecimal, so that a listing
 * is in their order. The first offset is split by a slash, which keeps the folders of a directory store small.
 *
 *   streams/EPOCH/FIRST-END-TERM-NONCE.data    entries
 *   streams/EPOCH/FIRST-END-TERM-NONCE.page    a page of the manifest
 *   streams/EPOCH/members/NODE                 shows that a member uses this store
 *   catalog/DIGEST/EPOCH-INDEX                 a checkpoint, as of that index of the stream's log
 *
 * EPOCH is an epoch's number and its stream's id. DIGEST is that of the vhost's and the stream's name. */
#pragma once

#include "core/base/hash.h"
#include "store/object/object_store.h"
#include "streams/tiering/manifest.h"

#define CATALOG_PREFIX "catalog/"

/* Also the id by which operators tell stored streams of one name apart. */
struct epoch_name {
    char text[40];
};

struct epoch_name epoch_name(struct tier_epoch epoch);
bool epoch_name_parse(struct bytes text, struct tier_epoch *epoch);

struct object_name epoch_prefix(struct tier_epoch epoch);
/* Sorts after the epoch's objects that begin before the offset, and before the others. */
struct object_name epoch_name_before(struct tier_epoch epoch, uint64_t offset);
struct object_name item_name(struct tier_epoch epoch, const struct manifest_item *item);
/* Also takes the name of an unfinished upload. Returns false for other names. */
bool item_name_parse(const struct object_name *name, struct range *offsets, bool *is_page);
struct object_name members_prefix(struct tier_epoch epoch);
struct object_name member_marker_name(struct tier_epoch epoch, uint64_t node);

struct checkpoint_name {
    struct digest stream;
    struct tier_epoch epoch;
    uint64_t index;
    bool is_unfinished; /* It is what an interrupted upload has left. */
};

struct digest stream_digest(struct bytes vhost, struct bytes name);
struct object_name catalog_prefix(struct digest stream);
struct object_name checkpoint_name_format(struct checkpoint_name name);
bool checkpoint_name_parse(const struct object_name *text, struct checkpoint_name *name);
