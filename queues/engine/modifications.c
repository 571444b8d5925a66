#include "queues/engine/modifications.h"

struct modified_message {
    struct hash_link by_offset;
    uint64_t offset;
    struct modification modification;
    uint8_t annotations[];
};

static struct modified_message *find(const struct modifications *set, uint64_t offset)
{
    return set->size ? HASH_FIND(&set->by_offset, hash_key_u64(&offset), struct modified_message, by_offset) : NULL;
}

static void forget(struct modifications *set, struct modified_message *modified)
{
    set->size -= sizeof *modified + modified->modification.annotations.size;
    hash_remove(&set->by_offset, &modified->by_offset);
    free(modified);
}

struct modification modifications_find(const struct modifications *set, uint64_t offset)
{
    const struct modified_message *modified = find(set, offset);
    return modified ? modified->modification : (struct modification){0};
}

void modifications_put(struct modifications *set, uint64_t offset, struct modification modification)
{
    struct modified_message *old = find(set, offset);
    if (old && old->modification.version >= modification.version)
        return;
    struct modified_message *modified = xmalloc(sizeof *modified + modification.annotations.size);
    *modified = (struct modified_message){.offset = offset, .modification = modification};
    put_bytes(modified->annotations, modification.annotations);
    modified->modification.annotations.data = modified->annotations;
    if (old)
        forget(set, old);
    set->size += sizeof *modified + modification.annotations.size;
    hash_add(&set->by_offset, &modified->by_offset, hash_key_u64(&modified->offset));
    sorted_map_put(&set->offsets, (struct sorted_pair){.key = offset});
}

void modifications_remove(struct modifications *set, struct range offsets)
{
    if (set->size == 0)
        return;
    for (const struct sorted_pair *pair = sorted_map_from(&set->offsets, offsets.first);
         pair && pair->key < offsets.end; pair = sorted_map_next(&set->offsets, pair))
        forget(set, find(set, pair->key));
    sorted_map_remove(&set->offsets, offsets.first, offsets.end);
}

void modifications_free(struct modifications *set)
{
    HASH_EACH (modified, &set->by_offset, struct modified_message, by_offset)
        free(modified);
    hash_free(&set->by_offset);
    sorted_map_free(&set->offsets);
}

void modification_encode(struct buffer *out, uint64_t offset, struct modification modification)
{
    buffer_add_varint(out, offset);
    buffer_add_varint(out, modification.version);
    buffer_add_varint(out, modification.release_count);
    buffer_add_long(out, modification.annotations);
}

void modifications_apply(struct modifications *set, struct scanner *in)
{
    uint64_t offset = scan_varint(in);
    struct modification modification = {.version = scan_varint(in)};
    modification.release_count = (uint32_t)scan_varint(in);
    modification.annotations = scan_long(in);
    if (offset == UINT64_MAX)
        scanner_fail(in);
    if (!in->failed)
        modifications_put(set, offset, modification);
}

void modifications_save(const struct modifications *set, struct buffer *out)
{
    for (const struct sorted_pair *pair = sorted_map_from(&set->offsets, 0); pair;
         pair = sorted_map_next(&set->offsets, pair))
        modification_encode(out, pair->key, modifications_find(set, pair->key));
}
