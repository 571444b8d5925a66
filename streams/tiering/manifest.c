#include "streams/tiering/manifest.h"

/* ---- Encoding ---- */

static struct tier_point difference(struct tier_point a, struct tier_point b)
{
    return (struct tier_point){a.offset - b.offset, a.position - b.position, a.count - b.count,
                               a.timestamp - b.timestamp};
}

static bool is_at_most(struct tier_point a, struct tier_point b)
{
    return a.offset <= b.offset && a.position <= b.position && a.count <= b.count && a.timestamp <= b.timestamp;
}

void tier_point_encode(struct tier_point point, struct buffer *out)
{
    buffer_add_varint(out, point.offset);
    buffer_add_varint(out, point.position);
    buffer_add_varint(out, point.count);
    buffer_add_varint(out, point.timestamp);
}

static uint64_t scan_after(struct scanner *in, uint64_t base)
{
    uint64_t step = scan_varint(in);
    if (step <= INT64_MAX - base)
        return base + step;
    scanner_fail(in);
    return base;
}

static struct tier_point scan_point_after(struct scanner *in, struct tier_point base)
{
    struct tier_point point = {.offset = scan_after(in, base.offset)};
    point.position = scan_after(in, base.position);
    point.count = scan_after(in, base.count);
    point.timestamp = scan_after(in, base.timestamp);
    return point;
}

struct tier_point tier_point_scan(struct scanner *in)
{
    return scan_point_after(in, (struct tier_point){0});
}

void tier_epoch_encode(struct tier_epoch epoch, struct buffer *out)
{
    buffer_add_u64(out, epoch.number);
    buffer_add_varint(out, epoch.stream_id);
    buffer_add_varint(out, epoch.first_offset);
}

struct tier_epoch tier_epoch_scan(struct scanner *in)
{
    struct tier_epoch epoch = {.number = scan_u64(in)};
    epoch.stream_id = scan_varint(in);
    epoch.first_offset = scan_varint(in);
    return epoch;
}

static void encode_after(const struct manifest_item *item, struct tier_point base, struct buffer *out)
{
    tier_point_encode(difference(item->first, base), out);
    tier_point_encode(difference(item->end, item->first), out);
    buffer_add_varint(out, 2 * (uint64_t)item->epoch + item->is_page);
    buffer_add_varint(out, item->term);
    buffer_add_varint(out, item->head_size);
    buffer_add_u32(out, item->nonce);
    buffer_add_u32(out, item->checksum);
}

static struct manifest_item scan_item_after(struct scanner *in, struct tier_point base)
{
    struct manifest_item item = {.first = scan_point_after(in, base)};
    item.end = scan_point_after(in, item.first);
    uint64_t epoch_and_kind = scan_varint(in);
    item.epoch = (uint32_t)(epoch_and_kind / 2);
    item.is_page = epoch_and_kind % 2;
    item.term = scan_varint(in);
    uint64_t head_size = scan_varint(in);
    item.head_size = (uint32_t)head_size;
    item.nonce = scan_u32(in);
    item.checksum = scan_u32(in);
    if (item.end.offset == item.first.offset || head_size == 0 || head_size > OBJECT_PART_SIZE_MAX)
        scanner_fail(in);
    return item;
}

void manifest_item_encode(const struct manifest_item *item, struct buffer *out)
{
    encode_after(item, (struct tier_point){0}, out);
}

struct manifest_item manifest_item_scan(struct scanner *in)
{
    return scan_item_after(in, (struct tier_point){0});
}

void manifest_items_encode(const struct ring *items, size_t first, size_t count, struct buffer *out)
{
    struct tier_point base = {0};
    for (size_t i = first; i < first + count; i++) {
        const struct manifest_item *item = ring_at(items, i);
        encode_after(item, base, out);
        base = item->end;
    }
}

void manifest_items_scan(struct ring *items, struct scanner *in)
{
    for (struct manifest_item item = {0}; in->rest.size;)
        RING_PUSH(items, struct manifest_item) = item = scan_item_after(in, item.end);
}

void manifest_save(const struct manifest *manifest, struct buffer *out)
{
    buffer_add_varint(out, manifest->epochs.count);
    RING_EACH (epoch, &manifest->epochs, const struct tier_epoch)
        tier_epoch_encode(*epoch, out);
    tier_point_encode(manifest->start, out);
    tier_point_encode(manifest->end, out);
    buffer_add_varint(out, manifest->last_chunk_offset);
    buffer_add_varint(out, manifest->local_first);
    buffer_add_varint(out, manifest->local_timestamp);
    manifest_items_encode(&manifest->items, 0, manifest->items.count, out);
}

void manifest_restore(struct manifest *manifest, struct scanner *in)
{
    for (uint64_t left = scan_varint(in); left > 0 && !in->failed; left--)
        RING_PUSH(&manifest->epochs, struct tier_epoch) = tier_epoch_scan(in);
    manifest->start = tier_point_scan(in);
    manifest->end = tier_point_scan(in);
    manifest->last_chunk_offset = scan_varint(in);
    manifest->local_first = scan_varint(in);
    manifest->local_timestamp = scan_varint(in);
    manifest_items_scan(&manifest->items, in);
    bool is_sound = is_at_most(manifest->start, manifest->end) && manifest->last_chunk_offset <= manifest->end.offset;
    RING_EACH (item, &manifest->items, const struct manifest_item)
        is_sound &= item->epoch < manifest->epochs.count && is_at_most(item->end, manifest->end);
    if (!is_sound)
        scanner_fail(in);
}

/* ---- Searching ---- */

static size_t index_after(const struct ring *items, uint64_t offset)
{
    return ring_search(items, offsetof(struct manifest_item, end.offset), offset + 1);
}

const struct manifest_item *manifest_items_find(const struct ring *items, struct entry_target target)
{
    size_t index = target.key == TARGET_OFFSET
                       ? index_after(items, target.value)
                       : ring_search(items, offsetof(struct manifest_item, end.timestamp), target.value);
    return index < items->count ? ring_at(items, index) : NULL;
}

size_t manifest_first_object(const struct manifest *manifest)
{
    size_t index = manifest->items.count;
    while (index > 0 && !RING_AT(&manifest->items, struct manifest_item, index - 1).is_page)
        index--;
    return index;
}

static uint64_t between(uint64_t first, uint64_t end, double share)
{
    return first + MIN((uint64_t)((double)(end - first) * share), end - first);
}

struct tier_point manifest_estimate(const struct manifest *manifest, uint64_t offset)
{
    const struct manifest_item *item =
        manifest_items_find(&manifest->items, (struct entry_target){TARGET_OFFSET, offset});
    if (!item)
        return manifest->end;
    struct tier_point first = item->first, end = item->end;
    if (is_at_most(first, manifest->start) && is_at_most(manifest->start, end))
        first = manifest->start;
    if (offset <= first.offset)
        return first;
    double share = (double)(offset - first.offset) / (double)(end.offset - first.offset);
    return (struct tier_point){offset, between(first.position, end.position, share),
                               between(first.count, end.count, share), between(first.timestamp, end.timestamp, share)};
}

/* ---- Changing ---- */

void manifest_clear(struct manifest *manifest)
{
    ring_free(&manifest->epochs);
    ring_free(&manifest->items);
    *manifest = MANIFEST_EMPTY;
}

bool manifest_add_object(struct manifest *manifest, const struct manifest_item *object)
{
    if (object->is_page || object->epoch >= manifest->epochs.count || !is_at_most(manifest->end, object->first))
        return false;
    if (manifest->items.count == 0)
        manifest->start = object->first;
    RING_PUSH(&manifest->items, struct manifest_item) = *object;
    manifest->end = object->end;
    return true;
}

bool manifest_add_page(struct manifest *manifest, const struct manifest_item *page)
{
    struct ring *items = &manifest->items;
    size_t first = manifest_first_object(manifest), end = index_after(items, page->end.offset);
    if (!page->is_page || page->epoch >= manifest->epochs.count || !is_at_most(page->end, manifest->end) ||
        (first > 0 && !is_at_most(RING_AT(items, struct manifest_item, first - 1).end, page->first)) ||
        (end < items->count && !is_at_most(page->end, RING_AT(items, struct manifest_item, end).first)))
        return false;
    /* Retention may have removed the page's objects while it was uploaded. */
    if (end > first) {
        ring_remove(items, first + 1, end - first - 1);
        RING_AT(items, struct manifest_item, first) = *page;
    }
    return true;
}

void manifest_trim(struct manifest *manifest, uint64_t first_offset)
{
    const struct manifest_item *first;
    while ((first = ring_first(&manifest->items)) && first->end.offset <= first_offset)
        ring_pop(&manifest->items);
    if (!first)
        manifest->start = manifest->end;
    else if (manifest->start.offset <= first->first.offset)
        manifest->start = first->first;
}
