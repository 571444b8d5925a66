/* journal_batch.h: what writing and replaying the journal share. The layout is drawn in journal.h. */
#pragma once

#include "store/journal/journal.h"

enum { JOURNAL_GROWTH = 512 * 1024, JOURNAL_FIRST_SIZE = JOURNAL_RESERVE + JOURNAL_GROWTH };

struct batch_header {
    uint64_t store_id, generation, sequence;
    uint32_t size; /* The size of the records. */
    bool complete;
    uint32_t crc;
};

/* Always fills `header`. Returns whether its own checksum is right. */
bool batch_header_decode(struct batch_header *header, const uint8_t *bytes);
/* The bytes that a batch takes in the file. */
uint64_t batch_extent(uint64_t records_size);
const char *journal_path(uint64_t generation);
/* Fills `err` for a truncated file, and returns false. */
bool journal_refuse_short(uint64_t generation, struct error *err);
/* Returns whether the header is intact and belongs to this store. */
bool journal_read_header(const struct journal *journal, uint64_t generation, uint64_t position,
                         struct batch_header *header);
/* Reads the records of the batch there, and returns whether they are whole. */
bool journal_read_records(const struct journal *journal, uint64_t position, const struct batch_header *header,
                          struct buffer *records);
/* Places the journal at the start of the latest generation that needs no earlier one. The very first needs none. */
void journal_find_start(struct journal *journal, struct buffer *records);
/* Reads the next batch, which may be the first of the next generation. */
bool journal_read_next(struct journal *journal, struct buffer *records);
/* Whether the batch that the journal expects next was begun there. */
bool journal_is_torn_at(const struct journal *journal, uint64_t generation, uint64_t position);
/* Finds where the open files end, and gives `visit` what they hold. */
bool journal_replay(struct journal *journal, journal_visitor *visit, void *context, struct error *err);
