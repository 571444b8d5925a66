/* filter.h: which of a stream's messages a reader wants, by the filter values that they were published with.
 * Values are compared by their hashes, so about one in four billion passes wrongly. A zeroed filter lets all pass. */
#pragma once

#include "core/base/sorted_map.h"
#include "core/message/message.h"
#include "streams/chunk.h"

#define FILTER_KEY BYTES("x-stream-filter")
#define FILTER_UNFILTERED_KEY BYTES("x-stream-match-unfiltered")

struct filter {
    struct sorted_map hashes;
    bool active, takes_unfiltered;
};

/* The hash is stored. It is zero only for an empty value, which is how several clients say that there is none. */
uint32_t filter_hash(struct bytes value);
/* The hash of the message's x-stream-filter-value header. */
uint32_t filter_hash_of_message(const struct message *message);

/* Reads the two keys above from a consumer's arguments. */
void filter_init(struct filter *filter, struct bytes arguments);
/* Makes the filter active. */
void filter_add(struct filter *filter, struct bytes value);
void filter_free(struct filter *filter);
bool filter_passes(const struct filter *filter, uint32_t hash);
/* Whether any item of the chunk passes. */
bool filter_passes_chunk(const struct filter *filter, const struct chunk *chunk);
