#include "core/base/sorted_map.h"

#include "core/base/ring.h"

enum { CHUNK_SIZE_MAX = 256 };

/* A chunk is never empty. */
struct sorted_chunk {
    uint64_t last_key;
    struct ring pairs;
};

struct sorted_chunks {
    struct ring all;
    size_t pair_count;
};

size_t sorted_map_count(const struct sorted_map *map)
{
    return map->chunks ? map->chunks->pair_count : 0;
}

static size_t chunk_count(const struct sorted_map *map)
{
    return map->chunks ? map->chunks->all.count : 0;
}

static size_t find_chunk(const struct sorted_map *map, uint64_t key)
{
    return map->chunks ? ring_search(&map->chunks->all, offsetof(struct sorted_chunk, last_key), key) : 0;
}

static size_t find_pair(const struct sorted_chunk *chunk, uint64_t key)
{
    return ring_search(&chunk->pairs, offsetof(struct sorted_pair, key), key);
}

static void note_last_key(struct sorted_chunk *chunk)
{
    chunk->last_key = RING_AT(&chunk->pairs, struct sorted_pair, chunk->pairs.count - 1).key;
}

const struct sorted_pair *sorted_map_from(const struct sorted_map *map, uint64_t key)
{
    size_t slot = find_chunk(map, key);
    if (slot == chunk_count(map))
        return NULL;
    const struct sorted_chunk *chunk = ring_at(&map->chunks->all, slot);
    return ring_at(&chunk->pairs, find_pair(chunk, key));
}

const struct sorted_pair *sorted_map_next(const struct sorted_map *map, const struct sorted_pair *pair)
{
    return pair->key < UINT64_MAX ? sorted_map_from(map, pair->key + 1) : NULL;
}

static void split(struct sorted_map *map, size_t slot)
{
    struct sorted_chunk *lower = ring_at(&map->chunks->all, slot);
    struct sorted_chunk upper = {lower->last_key, RING_OF(struct sorted_pair)};
    uint32_t half = lower->pairs.count / 2;
    for (size_t i = half; i < lower->pairs.count; i++)
        RING_PUSH(&upper.pairs, struct sorted_pair) = RING_AT(&lower->pairs, struct sorted_pair, i);
    lower->pairs.count = half;
    note_last_key(lower);
    RING_INSERT(&map->chunks->all, struct sorted_chunk, slot + 1) = upper;
}

void sorted_map_put(struct sorted_map *map, struct sorted_pair pair)
{
    if (!map->chunks) {
        map->chunks = xmalloc(sizeof *map->chunks);
        *map->chunks = (struct sorted_chunks){.all = RING_OF(struct sorted_chunk)};
    }
    if (chunk_count(map) == 0)
        RING_PUSH(&map->chunks->all, struct sorted_chunk) = (struct sorted_chunk){.pairs = RING_OF(struct sorted_pair)};
    size_t chunk_slot = MIN(find_chunk(map, pair.key), chunk_count(map) - 1);
    struct sorted_chunk *chunk = ring_at(&map->chunks->all, chunk_slot);
    size_t slot = find_pair(chunk, pair.key);
    if (slot == chunk->pairs.count || RING_AT(&chunk->pairs, struct sorted_pair, slot).key != pair.key) {
        ring_insert(&chunk->pairs, slot);
        map->chunks->pair_count++;
    }
    RING_AT(&chunk->pairs, struct sorted_pair, slot) = pair;
    note_last_key(chunk);
    if (chunk->pairs.count == CHUNK_SIZE_MAX)
        split(map, chunk_slot);
}

void sorted_map_remove(struct sorted_map *map, uint64_t first, uint64_t end)
{
    for (size_t slot; first < end && (slot = find_chunk(map, first)) < chunk_count(map);) {
        struct sorted_chunk *chunk = ring_at(&map->chunks->all, slot);
        size_t from = find_pair(chunk, first), count = find_pair(chunk, end) - from;
        if (count == 0)
            return;
        map->chunks->pair_count -= count;
        ring_remove(&chunk->pairs, from, count);
        if (chunk->pairs.count) {
            note_last_key(chunk);
        } else {
            ring_free(&chunk->pairs);
            ring_remove(&map->chunks->all, slot, 1);
        }
    }
}

void sorted_map_free(struct sorted_map *map)
{
    if (!map->chunks)
        return;
    for (size_t i = 0; i < chunk_count(map); i++)
        ring_free(&RING_AT(&map->chunks->all, struct sorted_chunk, i).pairs);
    ring_free(&map->chunks->all);
    free(map->chunks);
    map->chunks = NULL;
}
