/* edit_distance.h: how far a name is from a known one, for errors that suggest the nearest. */
#pragma once

#include "core/base/bytes.h"

enum { EDIT_DISTANCE_SIZE_MAX = 128 };

/* Levenshtein's distance. Neither case nor the kind of separator counts as a difference. Only the first
 * EDIT_DISTANCE_SIZE_MAX bytes of `name` are compared. */
size_t edit_distance(struct bytes name, struct bytes known);
