/* decisions.h: what an external back end has answered on the access of one principal. A check reads this and never
 * waits. On a miss it asks the back end, and the operation is tried again when the answer has come.
 *
 * As in RabbitMQ, a grant serves the sessions that were open when it was asked for, and a new session asks again. The
 * times here are values of a counter of the caller's, which rises with each new session.
 * Ownership: the principal's. Threading: loop thread only. */
#pragma once

#include "auth/chain.h"

/* An operation must not ask more questions than this, or it would lose its first answers before it had the last. */
enum { DECISIONS_MAX = 4096 };

struct decision_time {
    uint64_t session_began, now;
};

struct decisions *decisions_create(struct auth_source source, const struct user_identity *identity, struct bytes tags,
                                   struct bytes host, struct bytes client_id);
/* Accepts NULL. The tasks that are waiting run soon. */
void decisions_free(struct decisions *decisions);
/* VERDICT_UNKNOWN means that the back end is being asked. The question needs no host and no client id. */
enum verdict decisions_check(struct decisions *decisions, struct access_question question, struct decision_time time);
/* Like decisions_check(), but asks nothing of a server: VERDICT_UNKNOWN means that only one could tell. */
enum verdict decisions_check_at_once(const struct decisions *decisions, struct access_question question);
/* Runs the task when the next answer has come, or soon if none is awaited. */
void decisions_await(struct decisions *decisions, struct task *task);
/* Appends the rights as words, if the back end can list them. */
void decisions_describe(const struct decisions *decisions, struct buffer *out);
