/* segment_scan.h: reads all that is whole in a segment, going on past damage. For store/ only. It blocks. */
#pragma once

#include "store/segment/segment.h"

struct segment_scan {
    bool (*visit)(void *context, const struct entry *entry, struct error *err);
    void (*skip)(void *context, struct range bytes); /* May be NULL. */
    void *context;
    bool fails_at_read_error; /* What cannot be read now may be whole. */
};

/* A file that is missing is skipped whole. Fails if `visit` does, or if the file may not be opened or is newer. */
bool segment_scan(struct disk *disk, const struct segment *segment, const struct segment_scan *scan, struct error *err);
