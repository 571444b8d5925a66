/* error.h: the one error type. It is filled where the cause is known, and only a front end acts on its code. */
#pragma once

#include "core/base/common.h"

/* The reply codes of AMQP 0-9-1. */
enum reply_code {
    REPLY_SUCCESS = 200,
    REPLY_CONTENT_TOO_LARGE = 311,
    REPLY_NO_ROUTE = 312,
    REPLY_CONNECTION_FORCED = 320,
    REPLY_ACCESS_REFUSED = 403,
    REPLY_NOT_FOUND = 404,
    REPLY_RESOURCE_LOCKED = 405,
    REPLY_ALREADY_EXISTS = REPLY_RESOURCE_LOCKED, /* For what must be new. AMQP has no such operation. */
    REPLY_PRECONDITION_FAILED = 406,
    REPLY_FRAME_ERROR = 501,
    REPLY_SYNTAX_ERROR = 502,
    REPLY_COMMAND_INVALID = 503,
    REPLY_CHANNEL_ERROR = 504,
    REPLY_UNEXPECTED_FRAME = 505,
    REPLY_RESOURCE_ERROR = 506,
    REPLY_NOT_ALLOWED = 530,
    REPLY_NOT_IMPLEMENTED = 540,
    REPLY_INTERNAL_ERROR = 541,
};

struct error {
    enum reply_code code;
    char text[512]; /* Without the code's name. Cut on a UTF-8 boundary. */
};

void error_format(struct error *err, enum reply_code code, const char *format, ...) PRINTF_LIKE(3);
/* Always false, so that a refusal is one statement. A macro, so that analysers see that too. */
#define error_set(...) (error_format(__VA_ARGS__), error_false())

static inline bool error_false(void)
{
    return false;
}

/* Release it with free(). */
struct error *error_copy(const struct error *err);
/* Such as "NOT_FOUND". */
const char *reply_code_name(enum reply_code code);
/* The greatest size up to `limit` at which `text` can be cut without splitting a character. */
size_t text_cut(const char *text, size_t limit);
