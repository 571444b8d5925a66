/* tier.h: the remote tier of one stream, as every member has it. The leader (tier_leader.h) uploads committed entries,
 * logs each object in the manifest, and only then logs that the members may delete their own copies.
 * Ownership: the stream's. A stream has one once it is tiered, or has ever uploaded. */
#pragma once

#include "streams/stream_internal.h"
#include "streams/tiering/object_names.h"
#include "streams/tiering/tiering.h"

/* What follows CONTROL_TIER. The numbers are stored. */
enum tier_record {
    TIER_EPOCH = 1,  /* An epoch. */
    TIER_OBJECT,     /* An item | varint offset of its last chunk */
    TIER_PAGE,       /* An item. */
    TIER_START,      /* A point inside the first page, before which retention removes the objects. */
    TIER_LOCAL_TRIM, /* varint local first offset | varint local timestamp */
    TIER_PROBE,      /* Changes nothing, and shows that its leader can commit. */
};

struct tier {
    struct stream *stream;
    struct manifest manifest;

    /* These two describe the committed messages after the manifest's end. The size leaves out those that were applied
     * before this member began to count, so it is never too high. */
    uint64_t pending_size, pending_since;

    struct object_request *marker; /* Shows the leader that this member uses the same store. */
    uint32_t marked_epochs;
    struct task page_loaded;    /* For retention. */
    struct tier_leader *leader; /* NULL unless the stream serves. */
};

/* Whether the stream's settings ask for uploads. */
bool tier_is_wanted(const struct stream *stream);
/* Follows a change of settings, and the start of serving. */
void tier_configure(struct stream *stream);
/* The rest needs a stream that has a tier. */
void tier_note_chunk(struct tier *tier, const struct entry *entry);
void tier_note_commit(struct tier *tier);
void tier_note_trim(struct tier *tier);
void tier_end_serving(struct tier *tier);
/* Forgets the logged state. */
void tier_reset(struct tier *tier);
void tier_free(struct tier *tier);

/* For state.c. These give the stream a tier if it has none, and fail `in` if it is malformed. */
void tier_apply(struct stream *stream, struct scanner *in);
void tier_restore(struct stream *stream, struct scanner *in);
struct buffer *tier_begin_record(struct tier *tier, enum tier_record kind);

/* Finds the object that reaches the target, through its page if need be. LOG_READ_END means that there is none. */
enum log_read tier_find_object(const struct tier *tier, struct entry_target target, struct cache_access *access,
                               struct manifest_item *object);
struct object_name tier_item_name(const struct tier *tier, const struct manifest_item *item);
struct part_address tier_item_address(const struct tier *tier, const struct manifest_item *item);
struct stream_description tier_describe(const struct tier *tier);
enum epoch_right tier_right_of(const struct tier *tier, size_t epoch);

/* NULL if this node has no object store. */
static inline struct tiering *tier_tiering(const struct tier *tier)
{
    return tier->stream->queue.host->tiering;
}

static inline struct tier_epoch tier_epoch_at(const struct tier *tier, size_t index)
{
    return RING_AT(&tier->manifest.epochs, struct tier_epoch, index);
}

/* The manifest must have an epoch. */
static inline struct tier_epoch tier_current_epoch(const struct tier *tier)
{
    return tier_epoch_at(tier, tier->manifest.epochs.count - 1);
}

/* The offset before which all of the stream's messages have been uploaded. */
static inline uint64_t stream_remote_end(const struct stream *stream)
{
    return stream->tier ? stream->tier->manifest.end.offset : 0;
}

/* Whether the stream is tiered, or still has messages in the object store. */
static inline bool stream_uses_object_store(const struct stream *stream)
{
    return tier_is_wanted(stream) || stream->first_offset < stream_remote_end(stream);
}

/* The first offset that every member has on its own disk. */
static inline uint64_t stream_local_first(const struct stream *stream)
{
    return MAX(stream->first_offset, stream->tier ? stream->tier->manifest.local_first : 0);
}
