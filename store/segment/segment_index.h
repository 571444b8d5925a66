/* segment_index.h: the sparse index that segment.h describes. Errors are ignored: it only saves time. */
#pragma once

#include "store/segment/segment.h"

enum { SEGMENT_INDEX_STRIDE = 256 * 1024 };

struct segment_path segment_index_path(const struct segment *segment);
/* Writes a slot if the entry at `position` covers one. */
void segment_index_note(struct disk *disk, const struct segment *segment, const struct entry *entry, uint64_t position);
/* The position of the last indexed entry in the open segment `file` before which nothing reaches `target`. */
uint64_t segment_index_find(struct disk *disk, const struct segment *segment, int file, struct entry_target target);
