#include "support/stored_stream.h"

#include <inttypes.h>

struct manifest_walk {
    const struct sim_bucket *bucket;
    const struct manifest *manifest;
    uint64_t first_offset, next;
    struct ring *names;
};

static const char *check_items(struct manifest_walk *walk, const struct ring *items);

static const char *check_page(struct manifest_walk *walk, const struct sim_object *page)
{
    struct object_header header;
    const char *fault = object_header_parse(sim_object_bytes(page), OBJECT_PAGE, &header);
    if (fault)
        return fault;
    struct ring items = RING_OF(struct manifest_item);
    struct scanner in = scanner_of(header.body);
    manifest_items_scan(&items, &in);
    fault = check_items(walk, &items);
    ring_free(&items);
    return fault;
}

static const char *check_items(struct manifest_walk *walk, const struct ring *items)
{
    RING_EACH (item, items, const struct manifest_item) {
        if (item->end.offset <= walk->first_offset)
            continue;
        struct object_name name = item_name(RING_AT(&walk->manifest->epochs, struct tier_epoch, item->epoch), item);
        const struct sim_object *object = sim_bucket_find(walk->bucket, name.text);
        if (!object)
            return xformat("%s is missing", name.text);
        if (MAX(item->first.offset, walk->first_offset) != walk->next)
            return xformat("%s does not begin at offset %" PRIu64, name.text, walk->next);
        if (walk->names)
            RING_PUSH(walk->names, struct object_name) = name;
        const char *fault = item->is_page ? check_page(walk, object) : NULL;
        if (fault)
            return fault;
        if (!item->is_page)
            walk->next = item->end.offset;
    }
    return NULL;
}

const char *stored_stream_check(const struct sim_bucket *bucket, const struct manifest *manifest, uint64_t first_offset,
                                struct ring *names)
{
    struct manifest_walk walk = {bucket, manifest, first_offset, first_offset, names};
    const char *fault = check_items(&walk, &manifest->items);
    return fault || walk.next >= manifest->end.offset ? fault : "the manifest ends after its last object";
}

const struct sim_object *stored_stream_checkpoint(const struct sim_bucket *bucket, struct tier_epoch epoch)
{
    const struct sim_object *latest = NULL;
    struct checkpoint_name name;
    RING_EACH (object, &bucket->objects, const struct sim_object) {
        /* The catalog sorts before all other objects. */
        if (!checkpoint_name_parse(&object->listed.name, &name))
            break;
        if (tier_epoch_equals(name.epoch, epoch))
            latest = object;
    }
    return latest;
}
