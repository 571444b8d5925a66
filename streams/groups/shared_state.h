/* shared_state.h: what a stream logs of its shared groups: for each, its settings and a queue state of the queue
 * engine. A group's first unsettled offset is also its TRACKED_POSITION, by which it is listed and holds back
 * retention. */
#pragma once

#include "queues/engine/queue_state.h"

struct stream;

struct shared_state {
    struct hash_link by_name; /* Its key is the name. */
    struct bytes arguments;
    struct queue_state queue_state;
};

/* The group's committed state. NULL if there is none, or if it is being deleted. */
struct shared_state *shared_state_find(const struct stream *stream, struct bytes name);
/* Gives the group a new queue state, in which all before `first` is settled. No engine may be using its old one. */
void shared_state_propose(struct stream *stream, struct bytes name, struct bytes arguments, uint64_t first);
void shared_state_propose_removal(struct stream *stream, struct bytes name);
/* For a new leader. A delivered mark runs ahead of the deliveries, so messages that are published before the group has
 * a member again would be flagged as redelivered. */
void shared_state_lower_marks(struct stream *stream);
/* What goes before each record of the group's queue state. */
void shared_state_add_prefix(struct buffer *out, struct bytes name);

/* For state.c. The first reads a control record after its kind, and fails `in` if that is malformed. */
void shared_state_apply(struct stream *stream, struct scanner *in);
void shared_state_save(const struct stream *stream, struct buffer *out);
bool shared_state_restore(struct stream *stream, struct bytes saved);
void shared_state_clear(struct stream *stream);
