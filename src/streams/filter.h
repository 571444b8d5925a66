/* filter.h: which of a stream's messages a consumer wants, by their x-stream-filter-value header.
 * A zeroed filter lets all pass. */
#pragma once

#include "message/message.h"

struct filter {
    struct buffer values; /* A field array. */
    bool active, takes_unfiltered;
};

/* Reads x-stream-filter and x-stream-match-unfiltered from a consumer's arguments. */
void filter_init(struct filter *filter, struct bytes arguments);
void filter_free(struct filter *filter);
bool filter_passes(const struct filter *filter, const struct message *message);
