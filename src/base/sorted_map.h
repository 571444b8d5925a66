/* sorted_map.h: integers under integer keys, in key order. It is kept in small sorted chunks, so a change anywhere in a
 * large map moves little. A zeroed map is empty and ready. Pointers to pairs last until the next change. */
#pragma once

#include "base/ring.h"

struct sorted_pair {
    uint64_t key, value;
};

struct sorted_map {
    struct ring chunks;
    size_t count;
};

/* The pair with the lowest key that is at least `key`, or NULL. */
const struct sorted_pair *sorted_map_from(const struct sorted_map *map, uint64_t key);
/* The pair that follows `pair`, or NULL. */
const struct sorted_pair *sorted_map_next(const struct sorted_map *map, const struct sorted_pair *pair);
void sorted_map_put(struct sorted_map *map, struct sorted_pair pair);
/* Removes the keys from `first` up to, but not including, `end`. */
void sorted_map_remove(struct sorted_map *map, uint64_t first, uint64_t end);
void sorted_map_free(struct sorted_map *map);
