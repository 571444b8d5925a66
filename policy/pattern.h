/* pattern.h: a regular expression over names, as permissions and policies use. It matches anywhere in the name.
 * Failure: matching has a bounded cost, and a name that would exceed it does not match. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

struct pattern;

/* Returns NULL and fills `err` on failure. */
struct pattern *pattern_compile(struct bytes source, struct error *err);
/* Accepts NULL. */
void pattern_free(struct pattern *pattern);
bool pattern_matches(const struct pattern *pattern, struct bytes name);
/* As pattern_matches(), but the text is never logged. */
bool pattern_matches_secret(const struct pattern *pattern, struct bytes secret);
/* For any thread. Fails where the cost would be too high, so that the caller can tell that from a mismatch. */
bool pattern_try(const struct pattern *pattern, struct bytes name, bool *matches, struct error *err);
/* Whether the pattern is valid only by PCRE1's rules, which nodes of feature version 1 do not follow. */
bool pattern_needs_pcre1(struct bytes source);
