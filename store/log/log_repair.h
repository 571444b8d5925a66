/* log_repair.h: how a follower's log is brought in line with its leader's: by cutting off entries that never committed,
 * or, when it is far behind, by taking in what is still live and then a snapshot.
 * Threading: loop thread only. */
#pragma once

#include "store/log/log.h"

/* An entry, and the end of the offsets and the timestamp there. */
struct log_cut {
    uint64_t index, offset, timestamp;
};

/* Whether the whole log is durable and no disk job uses it. Only then can it be truncated or replaced. */
bool log_is_idle(const struct log *log);
/* Drops the entries after the cut. */
void log_truncate(struct log *log, struct log_cut cut);

/* Entries on their way into new segments, which nothing refers to until log_install(). A crash leaves the log as it
 * was.
 * Ownership: a staging must be installed or aborted before its log is deleted. */
struct log_staging;

/* What the log has in segments up to `committed` stays. `wake` runs whenever some entries have been written. */
struct log_staging *log_staging_begin(struct log *log, struct log_cut committed, struct task *wake);
/* Messages before this offset need not be added. */
uint64_t log_staging_first_offset(const struct log_staging *staging);
/* Copies the entry. Indexes must rise, and may skip. */
void log_staging_add(struct log_staging *staging, const struct entry *entry);
/* Bytes that have been added and are not yet durable. UINT64_MAX once space has run out. */
uint64_t log_staging_backlog(const struct log_staging *staging);
/* Accepts NULL. */
void log_staging_abort(struct log_staging *staging);
/* Commits a staging that has no backlog. The log, which must be idle, then ends at the snapshot. */
void log_install(struct log_staging *staging, uint64_t index, struct bytes snapshot);
