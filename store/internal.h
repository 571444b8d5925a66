/* internal.h: what the files of the store share. No other folder includes this. */
#pragma once

#include "core/base/hash.h"
#include "store/check/check.h"
#include "store/check/losses.h"
#include "store/journal/journal.h"
#include "store/log/log_reader.h"
#include "store/log/run_cache.h"
#include "store/segment/segment.h"

/* What a check has learnt of a log. */
struct log_check {
    bool needs_repair;
    struct ranges suspect;
    struct buffer snapshot; /* The repaired snapshot, as of `repaired_index`. */
    uint64_t repaired_index;
    enum salvage_action action;
    bool has_lost_entries;
};

/* An entry of the journal that is damaged, and whose log is known. */
struct damaged_entry {
    uint64_t log_id, index, count;
};

struct store_check {
    struct ring findings;
    struct list jobs; /* Submitted disk jobs. A check runs none of them. */
    bool journal_is_broken, journal_end_is_unknown;
    struct check_options options;
    struct ring damaged_entries, losses;
    /* As the last intact batch has them. */
    uint64_t essential_end;
    bool knows_essential_end, may_have_rotated;
};

/* A snapshot in memory, shared by its log and the batches that have yet to copy it. */
struct cached_snapshot {
    size_t references;
    struct buffer bytes;
};

/* A range of a batch's records that is left for the disk thread to fill, as copying so much would stall the loop. */
struct record_gap {
    size_t position;
    struct cached_snapshot *snapshot;
};

struct log {
    struct store *store;
    struct log_owner *owner;
    uint64_t id, segment_size;
    struct hash_link by_id;

    struct ring segments; /* Holds struct segment. */
    struct ring tail;     /* Holds struct entry: those after the last segment. */
    size_t tail_size, expected_size;
    size_t unwritten_size; /* Bytes of the entries that neither the journal nor a flush has taken. */

    uint64_t last_index;
    uint64_t covered_index; /* Will be durable when the records so far are. */
    uint64_t batch_index;   /* Will be durable when the batch in flight is. */
    uint64_t durable_index;
    uint64_t flush_index;      /* The last index of the flush in flight, or zero. */
    uint64_t marker_batch;     /* From this batch on, recovery finds what is appended to the last segment. */
    uint64_t hard_state_batch; /* The batch with its latest vote or installed snapshot. */
    uint64_t edit_batch;       /* The batch with its latest edit. */
    struct log_vote vote;
    uint64_t commit_hint;

    struct cached_snapshot *cached_snapshot; /* Held until the log has an owner; see also log_cache_snapshots(). */
    uint64_t snapshot_index;
    size_t snapshot_size;
    size_t state_size;    /* About what a checkpoint of the log takes, without its tail. */
    uint64_t churn;       /* Bytes appended or released since the snapshot. */
    struct error *damage; /* Found at start-up. */
    struct log_check *check;

    uint64_t heals_from; /* After a healing has failed, no other is tried before this time. */
    struct list in_to_heal, in_dirty, in_batch, in_flush_queue, in_tails, in_gc_pending;
    unsigned truncations; /* Lets readers notice that the log has been truncated. */
    unsigned jobs;        /* A deleted log is freed when its last job ends. */
    uint32_t tail_messages;
    bool persistent : 1, opened : 1, deleted : 1, files_to_remove : 1;
    bool snapshot_wanted : 1, caches_snapshots : 1, snapshot_is_backup : 1;
    bool recorded : 1;   /* The journal has a record of this log. */
    bool is_drained : 1; /* Little was live at its last snapshot, so new entries will probably be settled soon. */
    bool has_loss : 1;
    bool has_damage : 1; /* A segment is damaged or missing. */
};

/* The batch in flight. */
struct commit {
    struct disk_job job;
    struct buffer records;
    struct ring gaps;
    struct list logs;      /* By `in_batch`. */
    struct ring to_remove; /* Holds struct segment. */
    struct journal_plan plan;
    uint64_t spare_room;    /* Room in the journal before this batch, beyond its reserve. */
    bool postponed_entries; /* Some entries were left out for lack of space. */
    bool announces_rotation;
    bool in_flight;
    bool written; /* The disk thread's result. */
    bool refused; /* The batch did not fit, and `retry` submits it again. */
    struct timer retry;
};

struct watchdog {
    unsigned jobs[DISK_WORKER_COUNT];
    unsigned ticks[DISK_WORKER_COUNT]; /* How long the worker has had jobs without finishing one. */
    struct timer timer;
};

struct store {
    struct loop *loop;
    struct disk *disk;
    struct store_limits limits;
    struct hash_table logs;
    uint64_t next_segment_number;
    struct {
        size_t turns, size;
    } gathered; /* What has accumulated since `work` last started writes. */
    struct task work, work_later;
    unsigned jobs, cached_fds;
    struct watchdog watchdog;

    struct journal journal; /* Belongs to the disk thread while a commit is in flight. */
    struct buffer records;  /* The records of the next batch. */
    struct ring gaps;       /* The gaps in `records`. */
    struct ring to_remove;  /* Segments to remove once those records are durable. */
    bool records_urgent;
    uint32_t format_version;       /* For the journal's header. */
    struct timer records_deadline; /* Bounds the wait of records that are not urgent. */
    uint64_t batches_started, batches_durable;
    struct list dirty;
    struct commit commit;

    bool in_checkpoint;         /* Some logs are not yet checkpointed in this generation. */
    uint32_t checkpoint_cursor; /* For hash_scan() over `logs`. */
    uint64_t checkpoint_size, state_size;
    uint64_t checkpoint_batch; /* The last batch that a checkpoint wrote. */

    struct list flush_queue, tails; /* `tails` has every log that has a tail, oldest first. */
    size_t tail_size, expected_size;
    size_t persistent_size; /* The part of both that is in persistent logs. */
    bool flushing, rewriting;

    struct list readers; /* The readers that hold a block, oldest first. */
    size_t reader_size;
    struct run_cache runs;

    struct list gc_pending, gc_due; /* Linked by `in_gc_pending`. The timer moves logs to `gc_due`. */
    struct timer gc_timer;
    bool shutting_down;

    bool flush_out_of_space, journal_out_of_space;
    struct timer flush_retry;
    /* Checkpoints that are not due by the journal's size. */
    bool wants_checkpoint, wants_shrink;
    bool may_rotate; /* The last batch has said that the next may be in the other file. */
    struct timer shrink_timer;
    uint64_t recent_size; /* Bytes of batches since that timer was set. */
    struct log *essential;

    struct list to_heal, waiting_readers;
    struct healing *healing;
    struct ring losses;
    uint64_t lost_count, healed_count;
    struct scrubber *scrubber;
    struct backup *backup;

    struct list waiters;       /* Holds struct task. */
    bool suspect;              /* Start-up cut something off, so what looks unused may not be. */
    struct store_check *check; /* NULL unless check_open() made it. */
};

enum { STORE_RETRY_DELAY = 1000 };

/* store.c */
struct store *store_create(struct loop *loop, struct disk *disk, struct store_limits limits);
void store_schedule(struct store *store);
void store_submit(struct store *store, enum disk_worker worker, struct disk_job *job);
void store_job_ended(struct store *store, enum disk_worker worker);
void store_schedule_removal(struct store *store, const struct segment *segment);
void store_schedule_removals(struct store *store, const struct ring *segments);
/* Takes over the contents of `segments`. */
void store_remove_segments(struct store *store, struct ring *segments);
void store_note_space(struct store *store, bool *out_of_space, bool now);

/* watchdog.c */
void watchdog_begin_job(struct store *store, enum disk_worker worker);
void watchdog_end_job(struct store *store, enum disk_worker worker);

/* log.c */
struct log *log_find(const struct store *store, uint64_t id);
struct log *log_find_or_create(struct store *store, uint64_t id);
void log_free(struct log *log);
/* Returns false if the log had been deleted, and may now be gone. */
bool log_job_ended(struct log *log);
void log_note_snapshot_size(struct log *log, size_t size);
void log_mark_dirty(struct log *log);
void log_push_tail(struct log *log, const struct entry *entry);
/* Lets go of an entry that the caller is taking out of the tail. */
void log_forget_entry(struct log *log, const struct entry *entry);
void log_pop_tail_through(struct log *log, uint64_t index);
/* Drops the tail's entries after `index`, which becomes the last. */
void log_truncate_tail(struct log *log, uint64_t index);
/* The owner is told when the records so far are durable. Until then, no new entry counts as durable. */
void log_sync_hard_state(struct log *log);
/* The position in the tail of the first entry after `index`. */
size_t log_tail_after(const struct log *log, uint64_t index);
struct segment *log_find_segment(const struct log *log, uint64_t number, size_t *slot);
void log_put_segment(struct log *log, const struct segment *segment);
/* Logs the fault, and marks the file to be quarantined instead of removed. Then has it healed, or tells the owner. */
void log_note_fault(struct log *log, struct segment *segment, const struct error *fault);
void log_raise_durable(struct log *log, uint64_t index);

/* snapshot_cache.c */
/* Takes over `snapshot`, which replaces the cached one. */
void snapshot_cache_put(struct log *log, struct buffer snapshot);
void snapshot_cache_put_copy(struct log *log, struct bytes snapshot);
void snapshot_cache_drop(struct log *log);
/* Drops the snapshot, unless it is large and the owner has asked for caching. */
void snapshot_cache_trim(struct log *log);
struct bytes snapshot_cache_bytes(const struct log *log);
/* Adds the snapshot to the next batch's records, or a gap for it if it is large. */
void snapshot_cache_record(struct log *log);
/* Runs on the disk thread. */
void gaps_fill(const struct ring *gaps, struct buffer *records);
void gaps_free(struct ring *gaps);

/* records.c: each of these adds a record to the next batch, unless the log is not persistent. */
void record_entry(struct log *log, const struct entry *entry);
void record_segment(struct log *log, const struct segment *segment);
void record_drop(struct log *log, const struct segment *segment);
void record_vote(struct log *log);
/* Records the cached snapshot. */
void record_snapshot(struct log *log);
void record_forget(struct log *log);
void record_truncate(struct log *log);
void record_commit(struct log *log);
/* Ends a batch with how far the essential log goes, and whether a new generation may follow. */
void record_extent(struct store *store);
bool records_replay(void *store, struct bytes records, struct error *err);
/* Replays what can be trusted of a damaged batch. */
void records_rescue(void *store, struct bytes records);

/* commit.c */
void commit_init(struct store *store);
void commit_start(struct store *store);
/* Whether writers should wait for the journal to grow. If the disk filled, their entries would have nowhere to go, and
 * would hold up the settlements behind them that free it. */
bool commit_lacks_room(const struct store *store);
void checkpoint_begin(struct store *store);
void checkpoint_log(struct log *log);

/* flush.c */
void flush_init(struct store *store);
/* Whether so much is unwritten that it should go straight to a segment. */
bool flush_is_preferred(const struct log *log);
bool flush_is_due(const struct log *log);
void flush_start(struct store *store);

/* gc.c */
void gc_init(struct store *store);
void gc_note_churn(struct log *log, uint64_t size);
void gc_want_snapshot(struct log *log);
/* Lets the batch that is being filled take the snapshots of some logs whose timer has expired. */
void gc_continue(struct store *store);
bool gc_is_worthwhile(const struct log *log);
/* Calls gc_log(), unless the owner needs time for the snapshot. */
void gc_when_prepared(struct log *log);
/* Takes a snapshot, and drops what that makes dead. */
void gc_log(struct log *log);

/* rewrite.c */
void rewrite_consider(struct log *log, const struct segment *segment);

/* healing.c. The first returns false if the fault is not one to heal. */
bool healing_request(struct log *log, struct segment *segment, const struct error *fault);
void healing_start(struct store *store);
void healing_free(struct store *store);

/* losses.c */
void losses_load(struct store *store);
void losses_add(struct store *store, const struct loss *loss);

/* scrubber.c */
void scrubber_free(struct store *store);

/* backup.c. The first two follow each batch of the journal, as it is submitted and once it is durable. */
void backup_note_submitted(struct store *store);
void backup_note_written(struct store *store);
/* Whether the next generation would overwrite a file that a backup still needs. */
bool backup_holds_journal(struct store *store);
/* Takes the segments that a backup still needs out of a ring of those to remove. It removes them later. */
void backup_hold_segments(struct store *store, struct ring *segments);

/* check.c */
void check_close(struct store *store);

/* recovery.c */
struct segment_files {
    struct ring list;      /* Holds struct segment, oldest first. An index without its segment is among them. */
    struct ranges present; /* The numbers of the segments. */
};

#define SEGMENT_FILES_EMPTY ((struct segment_files){.list = RING_OF(struct segment)})

void segment_files_free(struct segment_files *files);
bool recovery_make_directories(struct disk *disk, struct error *err);
bool recovery_list_files(struct disk *disk, struct segment_files *files, struct error *err);
/* Leaves in the list those that no log refers to. */
void recovery_keep_orphans(struct store *store, struct segment_files *files);
/* Segments are found by number, so a duplicate number would send a change to the wrong one. Returns the position of the
 * first duplicate and fills `err`, or returns the number of segments. */
size_t recovery_find_duplicate(const struct log *log, struct error *err);
bool recovery_run(struct store *store, struct error *err);
