/* journal_batch.h: what writing and replaying the journal share. The layout is drawn in journal.h. */
#pragma once

#include "store/journal.h"

struct batch_header {
    uint64_t store_id, generation, sequence;
    uint32_t size; /* Of the records. */
    bool complete;
    uint32_t crc;
};

/* Always fills `header`. Returns whether its own checksum is right. */
bool batch_header_decode(struct batch_header *header, const uint8_t *bytes);
/* The bytes that a batch takes in the file. */
uint64_t batch_extent(uint64_t records_size);
const char *journal_path(uint64_t generation);
/* Always returns false. */
bool journal_refuse_short(uint64_t generation, struct error *err);
/* Finds where the open files end, and gives `visit` what they hold. */
bool journal_replay(struct journal *journal, journal_visitor *visit, void *context, struct error *err);
