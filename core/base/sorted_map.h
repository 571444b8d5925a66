/* sorted_map.h: an ordered map of integers to integers. It consists of small sorted chunks, so a change anywhere in a
 * large map moves little. A zeroed map is empty and ready. Pointers to pairs last until the next change. */
#pragma once

#include "core/base/common.h"

struct sorted_pair {
    uint64_t key, value;
};

struct sorted_map {
    struct sorted_chunks *chunks; /* NULL until the first insertion, since most maps stay empty. */
};

size_t sorted_map_count(const struct sorted_map *map);
/* The pair with the lowest key that is at least `key`, or NULL. */
const struct sorted_pair *sorted_map_from(const struct sorted_map *map, uint64_t key);
const struct sorted_pair *sorted_map_next(const struct sorted_map *map, const struct sorted_pair *pair);
void sorted_map_put(struct sorted_map *map, struct sorted_pair pair);
/* Removes the keys from `first` up to, but not including, `end`. */
void sorted_map_remove(struct sorted_map *map, uint64_t first, uint64_t end);
void sorted_map_free(struct sorted_map *map);
