#include "streams/tiering/tier.h"

#include "core/base/logger.h"
#include "streams/tiering/tier_leader.h"

/* Local retention removes whole segments, so those of a tiered stream are small enough for it to keep to its limit. */
enum { SEGMENTS_IN_LIMIT = 4, SEGMENT_SIZE_MIN = 1024 * 1024, SEGMENT_SIZE_BY_AGE = 64 * 1024 * 1024 };

static void on_page_loaded(struct task *task)
{
    retention_schedule(CONTAINER_OF(task, struct tier, page_loaded)->stream);
}

static struct tier *tier_of(struct stream *stream)
{
    if (!stream->tier) {
        stream->tier = xmalloc(sizeof *stream->tier);
        *stream->tier = (struct tier){.stream = stream, .manifest = MANIFEST_EMPTY, .page_loaded.run = on_page_loaded};
    }
    return stream->tier;
}

void tier_reset(struct tier *tier)
{
    manifest_clear(&tier->manifest);
    tier->pending_size = tier->marked_epochs = 0;
}

void tier_free(struct tier *tier)
{
    assert(!tier->leader);
    object_request_release(&tier->marker);
    task_cancel(&tier->page_loaded);
    manifest_clear(&tier->manifest);
    free(tier);
}

bool tier_is_wanted(const struct stream *stream)
{
    return settings_ask_for_tiering(stream->queue.identity->settings);
}

struct object_name tier_item_name(const struct tier *tier, const struct manifest_item *item)
{
    return item_name(tier_epoch_at(tier, item->epoch), item);
}

struct part_address tier_item_address(const struct tier *tier, const struct manifest_item *item)
{
    return (struct part_address){tier_item_name(tier, item), &tier->stream->appender.replica, item, NULL};
}

struct stream_description tier_describe(const struct tier *tier)
{
    const struct queue *queue = &tier->stream->queue;
    return (struct stream_description){tier_tiering(tier)->ops->vhost_of(queue), queue->identity->spec.name,
                                       queue->identity->spec.arguments};
}

enum epoch_right tier_right_of(const struct tier *tier, size_t epoch)
{
    return tier_tiering(tier)->ops->right_of(&tier->stream->queue, tier_epoch_at(tier, epoch));
}

/* ---- As a member ---- */

static void write_marker(struct tier *tier)
{
    struct tiering *tiering = tier_tiering(tier);
    uint32_t epochs = tier->manifest.epochs.count;
    if (tier->marker && tier->marker->is_done)
        object_request_release(&tier->marker);
    if (tier->marked_epochs == epochs || !tiering || !tiering->is_active ||
        tier_right_of(tier, epochs - 1) != EPOCH_OWN)
        return;
    const struct node_identity *self = cluster_self(tier->stream->queue.host->cluster);
    object_request_release(&tier->marker);
    struct object_request *put = object_put(member_marker_name(tier_current_epoch(tier), self->id));
    object_put_prepend(put, bytes_of(self->name));
    tier->marker = object_store_submit(tiering->options.store, put, NULL);
    tier->marked_epochs = epochs;
}

static uint64_t segment_size_of(const struct stream *stream)
{
    if (!tier_is_wanted(stream))
        return stream->declared_segment_size;
    uint64_t limit = (uint64_t)queue_setting(&stream->queue, SETTING_LOCAL_RETENTION_BYTES, INT64_MAX);
    uint64_t size = MAX(limit / SEGMENTS_IN_LIMIT, SEGMENT_SIZE_MIN);
    if (settings_have(stream->queue.identity->settings, SETTING_LOCAL_RETENTION_AGE))
        size = MIN(size, SEGMENT_SIZE_BY_AGE);
    return MIN(size, stream->declared_segment_size);
}

/* Compaction may then remove messages, which would leave the count too high. */
static void stop_counting_if_unused(struct tier *tier)
{
    if (!stream_uses_object_store(tier->stream))
        tier->pending_size = 0;
}

void tier_configure(struct stream *stream)
{
    if (!stream->tier && !tier_is_wanted(stream))
        return;
    struct tier *tier = tier_of(stream);
    stream->segment_size = segment_size_of(stream);
    log_set_segment_size(stream->appender.replica.log, stream->segment_size);
    stop_counting_if_unused(tier);
    if (stream->serving && stream_uses_object_store(stream) &&
        settings_have(stream->queue.identity->settings, SETTING_COMPACTION_HEADER))
        logger_limited(LOGGER_WARNING, "%s is not compacted, because it is tiered or has messages in the object store",
                       stream->queue.identity->label);
    if (!tier_tiering(tier) && stream->serving && stream_uses_object_store(stream))
        logger_limited(LOGGER_ERROR, "%s is tiered, but this node has no object_store.url",
                       stream->queue.identity->label);
    tier_note_commit(tier);
}

void tier_end_serving(struct tier *tier)
{
    if (tier->leader)
        tier_leader_close(tier->leader);
    tier->leader = NULL;
}

void tier_note_commit(struct tier *tier)
{
    write_marker(tier);
    if (tier->stream->serving && tier_tiering(tier) && !tier->leader)
        tier->leader = tier_leader_open(tier);
    if (tier->leader)
        tier_leader_note_change(tier->leader);
}

/* ---- Applying ---- */

void tier_note_chunk(struct tier *tier, const struct entry *entry)
{
    tier->pending_size += entry_bytes(entry).size;
    stop_counting_if_unused(tier);
    if (entry->offset <= MAX(tier->manifest.end.offset, tier->stream->first_offset))
        tier->pending_since = entry->timestamp;
}

void tier_note_trim(struct tier *tier)
{
    manifest_trim(&tier->manifest, tier->stream->first_offset);
    if (tier->stream->first_offset > tier->manifest.end.offset)
        tier->pending_size = 0;
    stop_counting_if_unused(tier);
}

static bool apply_object(struct tier *tier, struct scanner *in)
{
    struct manifest_item object = manifest_item_scan(in);
    uint64_t last_chunk_offset = scan_varint(in);
    if (in->failed || last_chunk_offset > object.end.offset || !manifest_add_object(&tier->manifest, &object))
        return false;
    tier->manifest.last_chunk_offset = last_chunk_offset;
    tier->pending_size -= MIN(object.end.position - object.first.position, tier->pending_size);
    tier->pending_since = object.end.timestamp;
    tier_note_trim(tier);
    return true;
}

static bool apply_page(struct tier *tier, struct scanner *in)
{
    struct manifest_item page = manifest_item_scan(in);
    return !in->failed && manifest_add_page(&tier->manifest, &page);
}

static bool apply_start(struct tier *tier, struct scanner *in)
{
    struct tier_point start = tier_point_scan(in), end = tier->manifest.end;
    if (start.offset > end.offset || start.position > end.position || start.count > end.count ||
        start.timestamp > end.timestamp)
        return false;
    tier->manifest.start = start;
    return true;
}

static bool apply_record(struct tier *tier, struct scanner *in)
{
    struct stream *stream = tier->stream;
    switch (scan_u8(in)) {
    case TIER_EPOCH:
        RING_PUSH(&tier->manifest.epochs, struct tier_epoch) = tier_epoch_scan(in);
        return true;
    case TIER_OBJECT:
        return apply_object(tier, in);
    case TIER_PAGE:
        return apply_page(tier, in);
    case TIER_START:
        return apply_start(tier, in);
    case TIER_LOCAL_TRIM:
        tier->manifest.local_first = scan_varint(in);
        tier->manifest.local_timestamp = scan_varint(in);
        log_release(stream->appender.replica.log, stream->declared_segment_size);
        return true;
    case TIER_PROBE:
        return true;
    default:
        return false;
    }
}

void tier_apply(struct stream *stream, struct scanner *in)
{
    if (!apply_record(tier_of(stream), in))
        scanner_fail(in);
}

void tier_restore(struct stream *stream, struct scanner *in)
{
    struct tier *tier = tier_of(stream);
    tier_reset(tier);
    manifest_restore(&tier->manifest, in);
    tier->pending_since = tier->manifest.end.timestamp;
    /* The checkpoint that has been restored is still in the store. */
    if (tier->leader)
        tier->leader->checkpoints.written.end = tier->manifest.end.offset;
}

struct buffer *tier_begin_record(struct tier *tier, enum tier_record kind)
{
    struct buffer *out = appender_add_control(&tier->stream->appender);
    buffer_add_u8(out, CONTROL_TIER);
    buffer_add_u8(out, (uint8_t)kind);
    return out;
}

/* ---- Searching ---- */

enum log_read tier_find_object(const struct tier *tier, struct entry_target target, struct cache_access *access,
                               struct manifest_item *object)
{
    const struct manifest_item *item = manifest_items_find(&tier->manifest.items, target);
    if (!item)
        return LOG_READ_END;
    *object = *item;
    if (!tier_tiering(tier)) {
        error_format(&access->err, ERROR_INTERNAL, "%s is in an object store, but this node has no object_store.url",
                     tier_item_name(tier, item).text);
        return LOG_READ_DAMAGED;
    }
    if (!item->is_page)
        return LOG_READ_FOUND;
    const struct cached_part *page;
    struct part_address address = tier_item_address(tier, item);
    enum log_read result = object_cache_get(&tier_tiering(tier)->cache, &address, access, &page);
    if (result == LOG_READ_FOUND)
        *object = *manifest_items_find(&page->items, target);
    return result;
}

struct tier_status stream_tier_status(struct queue *local)
{
    const struct stream *stream = stream_if_sound(local);
    const struct tier *tier = stream ? stream->tier : NULL;
    if (!tier)
        return (struct tier_status){0};
    const struct manifest *manifest = &tier->manifest;
    struct tier_status status = {.remote_end = manifest->items.count ? manifest->end.offset : 0,
                                 .remote_size = manifest_size(manifest)};
    for (size_t i = 0; tier_tiering(tier) && i < manifest->epochs.count; i++)
        status.inherited_count += tier_right_of(tier, i) == EPOCH_INHERITED;
    if (!tier_is_wanted(stream))
        return status;
    uint64_t end = stream_committed_end(stream), now = stream_loop(stream)->wall;
    uint64_t restorable_end = tier->leader ? tier->leader->checkpoints.written.end : manifest->end.offset;
    status.lag = end - MIN(MAX(restorable_end, stream->first_offset), end);
    if (MAX(manifest->end.offset, stream->first_offset) < end)
        status.lag_time = now - MIN(MAX(tier->pending_since, stream->oldest_timestamp), now);
    status.is_behind = !tier_tiering(tier) || (tier->leader && tier_leader_is_behind(tier->leader));
    return status;
}
