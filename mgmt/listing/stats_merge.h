/* stats_merge.h: one node's share of a row that all nodes render, and how shares add up. */
#pragma once

#include "mgmt/http/document.h"

/* Removes the members that are the same on every node. */
void share_keep_figures(json_t *row);
/* Whether adding it would change nothing. */
bool share_is_blank(const json_t *value);
/* Numbers and samples add up, lists are joined, and what `sum` lacks is taken. It takes over both; either may be NULL.
 */
json_t *share_add(json_t *sum, json_t *share);
