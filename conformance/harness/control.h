/* control.h: what an operator does to the broker, through the commands that the environment names.
 * Ownership: users, vhosts and policies made here are removed when the case ends.
 * Failure: a case that needs a command that was not given is skipped. */
#pragma once

#include "support/connection.h"

#define CONTROL_WORDS_(...) ((const char *const[]){__VA_ARGS__, NULL})
/* CONTROL("add_vhost", name) must succeed, and CONTROL_REFUSED() must fail. Both return all that was printed. */
#define CONTROL(...) control_run(true, CONTROL_WORDS_(__VA_ARGS__))
#define CONTROL_REFUSED(...) control_run(false, CONTROL_WORDS_(__VA_ARGS__))
/* Runs the command when the case ends, however it ends. The command may fail. */
#define CONTROL_AT_END(...) control_defer(CONTROL_WORDS_(__VA_ARGS__))

/* POLICY(.pattern = q->name, .definition = "{'max-length': 2}") */
#define POLICY(...) policy_create((struct policy){__VA_ARGS__})

struct policy {
    const char *name;
    const char *pattern;
    const char *definition; /* JSON, with single quotes for double ones. */
    const char *apply_to;   /* NULL: the command's default. */
    int priority;
    bool by_operator;
};

const char *control_run(bool must_succeed, const char *const *words);
void control_defer(const char *const *words);
void control_undo_all(void);
/* Turns single quotes, which are easier to read in C, into double ones. */
const char *control_json(const char *text);

/* Returns the login of a new user, who has no permissions. */
struct login user_create(void);
void user_permit(struct login login, const char *configure, const char *write, const char *read);
/* Returns the login of the suite's user in a new vhost, with full permissions there. */
struct login vhost_create(void);

/* Gives the policy a unique name, and returns it for policy_set() and policy_clear(). */
struct policy policy_create(struct policy policy);
void policy_set(struct policy policy);
void policy_clear(struct policy policy);

/* Stops the broker and starts it again. Returns a channel on a new connection. For CASE_ALONE only. */
struct channel *broker_restart(void);
/* Skips the case now if broker_restart() would. */
void broker_require_restart(void);
