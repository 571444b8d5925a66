/* stats_merge.h: one node's share of a row that all nodes render, and how shares add up. */
#pragma once

#include "core/json/document.h"

/* Removes the members that are the same on every node. */
void stats_remove_shared(json_t *row);
/* Whether merging the value would change nothing. */
bool stats_are_blank(const json_t *value);
/* Adds numbers and samples, joins lists, and copies what `sum` lacks. Takes over both; either may be NULL. */
json_t *stats_merge(json_t *sum, json_t *share);
