/* http.h: cases for the management API, on the port that the environment names.
 * Each has a vhost and a user of its own. In requests, bodies and patterns, "$" stands for the name of both, and JSON
 * is written with single quotes. The user has the password "secret", no tags and no permissions. Ownership: all that is
 * returned lasts until the case ends. Failure: without the port, a case is skipped. */
#pragma once

#include <jansson.h>

#include "harness/case.h"

/* The body has `ch`, a channel of the suite's user in the case's vhost. */
#define HTTP_CASE(suite, name)                                                                                         \
    static void suite##_##name(struct channel *ch);                                                                    \
    Test(suite, name, .init = case_begin, .fini = http_case_end)                                                       \
    {                                                                                                                  \
        suite##_##name(http_case_begin());                                                                             \
    }                                                                                                                  \
    static void suite##_##name(struct channel *ch __attribute__((unused)))

struct response {
    int status;
    const char *head;
    json_t *body; /* NULL unless it is JSON. */
};

struct channel *http_case_begin(void);
void http_case_end(void);

/* Later requests are the case's user's, who gets these tags; for NULL, the suite's user's again. */
void http_become(const char *tags);
/* NULL sends no credentials. */
void http_use_credentials(const char *user_and_password);

/* `request` is as in "PUT queues/$/q". The answer must have that status. `body` may be NULL. */
struct response http_call(const char *request, const char *body, int status);
/* The same, and the answer must match the pattern.
 * An object matches if it has at least the pattern's members, and an array if it has just its items. The strings
 * '<int>', '<number>', '<string>', '<bool>', '<object>' and '<array>' match any value of that type, '<absent>' a member
 * that is not there, and '<rate>' an object with a rate. */
void http_expect(const char *request, const char *body, int status, const char *pattern);
/* Repeats a GET until its answer matches, since RabbitMQ's statistics come late. Returns that answer. */
json_t *http_await(const char *path, const char *pattern);
/* The same, until one row of a list matches. Returns that row. */
json_t *http_await_row(const char *path, const char *pattern);
void http_await_status(const char *path, int status);
/* The answer must be an error of that kind. */
void http_refused(const char *request, const char *body, int status, const char *kind);

/* A row's member as a segment of a path. */
const char *http_segment(const json_t *row, const char *key);
