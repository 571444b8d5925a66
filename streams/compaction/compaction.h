/* compaction.h: keeps, in a stream's closed segments, only the latest message for each value of a header.
 * The leader logs a plan (compaction.c), and each replica runs the latest on its own segments (compaction_pass.c).
 * Ownership: it lives inside its stream. Failure: a pass that cannot go on is logged, and has lost nothing. */
#pragma once

#include "core/base/scanner.h"
#include "queues/query.h"

struct stream;

struct compaction_plan {
    uint64_t number;     /* Zero if there has been none. */
    uint64_t end;        /* Messages from this offset on are ignored. */
    uint64_t closed_end; /* Of the leader's closed segments. */
    /* A tombstone goes if it lies before that offset, and is no newer than that time. */
    uint64_t tombstone_end, tombstone_time;
    uint8_t header_size, header[UINT8_MAX];
};

struct compaction_pass_result {
    uint64_t number; /* Of its plan. */
    uint64_t removed, duration;
    uint64_t oldest_tombstone; /* The time of the oldest one that was left in a closed segment, or zero. */
    struct error err;
};

struct compaction {
    struct compaction_plan *plan; /* Logged. NULL until there is one. */
    uint64_t finished_number;
    struct compaction_pass *pass;
    uint64_t not_before;
    uint64_t oldest_tombstone; /* This and `failed` are from the last pass. */
    bool failed;

    /* Only the leader uses the rest. */
    uint64_t proposed_number;
    struct timer timer;
    struct list requests;
};

void compaction_init(struct stream *stream);
/* Starts a pass that is due, or sets the timer for the next plan. */
void compaction_schedule(struct stream *stream);
void compaction_end_serving(struct stream *stream);
void compaction_close(struct stream *stream);
void answer_compact(struct stream *stream, struct query *query);
/* The end of the stream's closed and committed segments. */
uint64_t compaction_closed_end(const struct stream *stream);
/* The end of the segments that every member has, as far as the leader knows. */
uint64_t compaction_end_on_all(const struct stream *stream);

/* Write and read a plan, in a control entry or a snapshot. */
void compaction_encode_plan(struct buffer *out, const struct compaction_plan *plan);
void compaction_apply_plan(struct stream *stream, struct scanner *in);

/* compaction_pass.c. A pass ends with a call of compaction_pass_ended(), unless it is abandoned. */
struct compaction_pass *compaction_pass_start(struct stream *stream, const struct compaction_plan *plan);
void compaction_pass_abandon(struct compaction_pass *pass);
void compaction_pass_ended(struct stream *stream, const struct compaction_pass_result *result);
