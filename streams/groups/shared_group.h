/* shared_group.h: a group whose members compete for a stream's messages. It is the queue engine, reading the stream's
 * log. It exists only on the leader. A group's engine starts with its first member, and then stays, since it may have
 * dead letters to send. What is logged is in shared_state.h. */
#pragma once

#include "streams/stream_internal.h"

enum { SHARED_GROUPS_MAX = 1000 };

/* `start` is the position of a new group. */
bool shared_group_attach(struct stream *stream, struct consumer *consumer, struct bytes name, struct bytes arguments,
                         struct stream_start start, struct error *err);
bool shared_group_exists(const struct stream *stream, struct bytes name);
uint32_t shared_group_count_members(const struct stream *stream, struct bytes name);
/* How many of these offsets the group has yet to read. */
uint64_t shared_group_count_unread(const struct stream *stream, struct bytes name, struct range offsets);
/* These two ignore a name that is not a shared group's. Forgetting drops the members, with `cause`. */
void shared_group_move(struct stream *stream, struct bytes name, uint64_t offset);
void shared_group_forget(struct stream *stream, struct bytes name, const struct error *cause);

/* For the stream. */
uint64_t shared_groups_count_unacked(const struct stream *stream);
void shared_groups_note_commit(struct stream *stream);
/* Call it before the appender is suspended. */
void shared_groups_log_settled(struct stream *stream);
/* As `stop` of struct queue_ops. */
void shared_groups_stop(struct stream *stream);
/* Drops the members, and forgets what they hold. */
void shared_groups_close(struct stream *stream);
