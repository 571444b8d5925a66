/* tier_leader.h: what the leader of a tiered stream does in the background. Each part has a `continue` function, which
 * takes what has finished and starts what is due. All of them run whenever the leader is woken.
 * Ownership: the tier's. Nothing here is logged, so a new leader starts from the manifest. */
#pragma once

#include "core/base/job.h"
#include "streams/tiering/object_scan.h"
#include "streams/tiering/tier.h"

struct upload {
    struct manifest_item item;
    uint64_t last_chunk_offset;
    struct object_request *put;
};

/* uploader.c */
struct uploader {
    struct tier_point next; /* Where the next object begins. */
    uint64_t due_end;       /* The messages before this offset have waited long enough, even for a small object. */
    uint64_t due_at;        /* When that offset is next raised, or zero. */
    uint64_t paused_until;  /* After the log could not be read. */
    struct task admitted;
    struct ring uploads; /* In order. Each is logged once those before it have been. */
    struct upload page;
    uint64_t proposed_page_end;

    /* An object that is being read from the log, if it has a put. */
    struct upload draft;
    struct ring blocks;
    size_t pinned_size;
    struct log_reader reader;
    struct job job;
};

/* What a checkpoint has of the stream's state. */
struct checkpoint_mark {
    uint64_t index, first_offset, end;
    uint32_t epoch_count;
};

/* checkpoint_writer.c */
struct checkpoint_writer {
    struct object_request *put, *removal;    /* The second deletes an old checkpoint. */
    struct checkpoint_mark writing, written; /* The index of `written` is zero until this leader has written one. */
    uint64_t previous_index; /* Of the checkpoint before that, which stays in case the last is damaged. Or zero. */
    uint64_t started_at;
};

enum check_phase { CHECKING_HISTORY, CHECKING_LEADERSHIP, CHECKING_MEMBERS, CHECKS_PASSED };

/* store_checks.c */
struct store_checks {
    enum check_phase phase;
    uint64_t first_index; /* What had been applied when this leader began. */
    struct object_request *catalog, *markers;
    struct request request;
    uint64_t paused_until;
    unsigned refusals; /* How often in a row too few members were found to use this store. */
};

/* object_gc.c */
struct object_gc {
    enum { GC_IDLE, GC_RETENTION, GC_ORPHANS, GC_CATALOG } phase;
    struct object_scan scan;
    struct task page_loaded;
    size_t next_epoch;
    uint64_t trimmed_end;    /* The objects that end at or before this offset are deleted, or are being deleted. */
    uint64_t swept_end;      /* No orphan begins before this offset. */
    uint64_t next_swept_end; /* What that becomes when the sweep ends. */
    uint64_t sweep_at;
    size_t deletable_epochs; /* As last counted. */
};

struct tier_leader {
    struct tier *tier;
    struct task wake;
    struct timer timer;

    /* A new epoch is first claimed in the topology, and then logged. */
    struct tier_epoch new_epoch;
    struct request claim;
    enum { EPOCH_SETTLED, EPOCH_CLAIMING, EPOCH_LOGGING } epoch_state;

    struct uploader uploader;
    struct checkpoint_writer checkpoints;
    struct store_checks checks;
    uint64_t proposed_local_first;
    struct object_gc gc;
};

struct tier_leader *tier_leader_open(struct tier *tier);
void tier_leader_close(struct tier_leader *leader);
/* Wakes it soon, so that one run serves many commits. */
void tier_leader_note_change(struct tier_leader *leader);
/* Whether uploads are overdue, or local copies have to be kept because too few members use the store. */
bool tier_leader_is_behind(const struct tier_leader *leader);

/* For its parts. Returns whether that time of the loop has come, and otherwise wakes the leader then. */
bool tier_leader_has_reached(struct tier_leader *leader, uint64_t time);
struct object_request *tier_leader_submit(struct tier_leader *leader, struct object_request *request);
/* How long a change may wait before its upload begins. */
uint64_t tier_leader_upload_delay(const struct tier_leader *leader);

void uploader_init(struct tier_leader *leader);
void uploader_continue(struct tier_leader *leader);
bool uploader_is_failing(const struct uploader *uploader);
void uploader_close(struct tier_leader *leader);

void checkpoint_writer_continue(struct tier_leader *leader);
struct checkpoint_name checkpoint_writer_name(const struct tier_leader *leader, struct checkpoint_mark mark);
void checkpoint_writer_close(struct checkpoint_writer *writer);

void local_retention_continue(struct tier_leader *leader);

/* Returns false until the leader may write in its epoch. */
bool store_checks_pass(struct tier_leader *leader);
/* Returns true once, each time that a new listing has shown that a majority of the members use the store. */
bool store_check_members(struct tier_leader *leader);
void store_check_members_cancel(struct store_checks *checks);
bool store_checks_are_failing(const struct store_checks *checks);
void store_checks_reset(struct store_checks *checks, enum check_phase phase);

void object_gc_init(struct object_gc *gc);
void object_gc_continue(struct tier_leader *leader);
void object_gc_close(struct object_gc *gc);

static inline struct loop *tier_leader_loop(const struct tier_leader *leader)
{
    return stream_loop(leader->tier->stream);
}
