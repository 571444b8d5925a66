/* check.h: opens a store read-only, to check it. The check reads every file to its end, goes on past damage, notes what
 * it finds, and writes nothing until salvage_run(). Owners open their logs as usual, but the loop must not run.
 * Threading: all of it blocks.
 * Failure: damage is a finding. An error is a file that may not be opened, or is newer. */
#pragma once

#include "store/log/log.h"

#define CHECK_JOURNAL UINT64_MAX

struct finding {
    uint64_t log_id; /* Or CHECK_JOURNAL. */
    char *text;
};

struct check_options {
    bool fails_at_read_error; /* Otherwise what cannot be read counts as damaged. */
    bool repairs_all;         /* Every log is opened as if it needed repair, which applies all its entries. */
};

/* Close the result with store_close(). */
struct store *check_open(struct loop *loop, struct disk *disk, struct check_options options, struct error *err);
void check_note(struct store *store, uint64_t log_id, const char *format, ...) PRINTF_LIKE(3);
/* Returns a ring of struct finding. */
const struct ring *check_findings(const struct store *store);
/* Whether the journal has lost batches that were synced, which may have been about any log. */
bool check_journal_is_broken(const struct store *store);
/* Whether the essential log, once it has been opened, is known to have every entry that was written to it. */
bool check_essential_is_whole(const struct store *store);
/* Notes live messages as lost. check_losses() returns them, as a ring of struct loss with no time. */
void check_note_loss(struct store *store, uint64_t log_id, struct range offsets);
struct ring *check_losses(struct store *store);
/* Gives the store a new store_identity(), which a salvage then writes. */
void check_renew_identity(struct store *store);
/* The logs that were found, as struct log pointers. The caller frees the ring. */
struct ring check_logs(const struct store *store);

/* ---- For a log's owner ---- */

/* False for a log of which the store has no trace. */
bool log_is_checked(const struct log *log);
/* Whether entries may be missing. The owner then calls log_visit_entries() and log_finish_repair(), not
 * log_replay(). */
bool log_needs_repair(const struct log *log);
/* Gives `visit` every entry that is whole, also those that the snapshot covers. */
bool log_visit_entries(struct log *log, log_visitor *visit, void *context, struct error *err);
/* The offsets at which damage may have taken messages. Elsewhere, one that is missing was removed on purpose. */
const struct ranges *log_suspect_offsets(const struct log *log);
/* The number of messages in damaged entries that follow the last intact one. Their offsets must not be used again. */
uint64_t log_lost_at_end(const struct log *log);
/* Says that entries after the snapshot are missing. */
void log_note_lost_entries(struct log *log);
/* Takes over a snapshot as of the last index, which must refer to no lost message. */
void log_finish_repair(struct log *log, uint64_t term, struct buffer *snapshot);

/* ---- Salvage ---- */

enum salvage_action {
    SALVAGE_KEEP,    /* The log keeps what is readable. */
    SALVAGE_REBUILD, /* The log loses its damaged files, so that the next start rebuilds it from its peers. */
    SALVAGE_QUARANTINE,
};

/* Does nothing for a log that check_logs() does not list. */
void salvage_decide(struct log *log, enum salvage_action action);
/* Writes a new journal, and copies of the damaged segments. All that they replace goes to the directory of damaged
 * files. The owners must have closed, and the store must close next. */
bool salvage_run(struct store *store, struct error *err);
/* Whether a salvage was interrupted while it replaced files. The store cannot be opened or checked then. */
bool salvage_is_unfinished(struct disk *disk);
/* Completes an interrupted salvage. Damage may remain, which a new check finds. */
bool salvage_finish(struct loop *loop, struct disk *disk, struct error *err);
