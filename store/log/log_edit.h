/* log_edit.h: replaces a closed segment by a copy from which its owner has removed messages. An entry that stays keeps
 * its index, term and offsets. A crash leaves either the old segment or the new, and edits take effect in order.
 * Ownership: an edit must last until its `done`, which runs even if the log has gone. */
#pragma once

#include "store/log/log.h"

struct log_edit {
    /* On a disk thread, for each entry of messages. Returns how many it keeps. If that changes the entry, it drafts the
     * new payload with entry_begin(). It fills `err` to give up. */
    uint32_t (*revise)(struct log_edit *edit, const struct entry *entry, struct buffer *draft, struct error *err);
    /* `err` has a code of zero if the segment has been replaced, or has gone meanwhile. */
    void (*done)(struct log_edit *edit, const struct error *err);
};

/* Returns false if the caller must retry later, for example because no snapshot covers the segment yet. */
bool log_edit_start(struct log *log, size_t span, struct log_edit *edit);
/* The span that holds the offset or is the first after it; the last if no segment does. */
size_t log_span_at(const struct log *log, uint64_t offset);
/* Corrects the count of a closed segment, which is too high at first if it was copied from an edited log. */
void log_recount(struct log *log, size_t span, uint64_t count);
/* Whether all edits that are done would outlast a crash. */
bool log_edits_are_durable(const struct log *log);
/* Whether entries are on their way to a segment, which they may close. */
bool log_is_flushing(const struct log *log);
