/* healing.h: replaces a segment that has failed a checksum by a copy of its intact entries, while its readers wait. If
 * the log has other members, the missing entries come from one of them, or else nothing is changed. If it has none,
 * those entries are recorded as lost. The damaged file is quarantined.
 * Threading: loop thread only. */
#pragma once

#include "store/log/log.h"

/* Whether a read of that entry would wait for a healing. */
bool healing_is_awaited(const struct log *log, uint64_t index);

/* These serve the `fetch` of struct log_owner_ops. The first gives the lowest missing index from `index` on: zero if
 * the healing no longer waits, and UINT64_MAX if none is left. `through` gets the segment's last index. */
uint64_t healing_next_missing(const struct log *log, uint64_t index, uint64_t *through);
/* Copies an entry that has committed. Indexes must rise. */
void healing_add(struct log *log, const struct entry *entry);
void healing_end_fetch(struct log *log, bool is_complete);
