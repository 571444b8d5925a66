/* error.h: the one error type. It is filled where the cause is known, and only a front end acts on its code. */
#pragma once

#include "core/base/common.h"

/* Each front end maps these to the codes of its own protocol. */
enum error_code {
    ERROR_NONE,
    ERROR_INVALID, /* A value is not acceptable, or a precondition does not hold. */
    ERROR_NOT_FOUND,
    ERROR_EXISTS,
    ERROR_CONFLICT,    /* The object is exclusive to another client, protected, or differs from the one asked for. */
    ERROR_DENIED,      /* A login or a permission check has failed. */
    ERROR_NOT_ALLOWED, /* A limit or a rule keeps the client out, whatever its permissions. */
    ERROR_UNAVAILABLE, /* A node, a majority or a resource is lacking, so a later attempt may succeed. */
    ERROR_UNSUPPORTED,
    ERROR_SYNTAX,
    ERROR_FORCED_CLOSE, /* The broker or an operator ends the connection. */
    ERROR_INTERNAL,
    /* The peer has broken its protocol. */
    ERROR_BAD_FRAME,
    ERROR_UNEXPECTED_FRAME,
    ERROR_UNKNOWN_COMMAND,
    ERROR_BAD_STATE,
    /* A back end is being asked for a permission. Nothing has been done; see client_await_access(). */
    ERROR_PENDING,
    ERROR_CODE_COUNT,
};

struct error {
    enum error_code code;
    char text[512]; /* Truncated on a UTF-8 boundary. */
};

void error_format(struct error *err, enum error_code code, const char *format, ...) PRINTF_LIKE(3);
/* Always false, so that a refusal is one statement. A macro, so that analysers see that too. */
#define error_set(...) (error_format(__VA_ARGS__), error_false())

static inline bool error_false(void)
{
    return false;
}

/* The caller frees the copy with free(). */
struct error *error_copy(const struct error *err);
/* The greatest size up to `limit` at which `text` can be cut without splitting a character. */
size_t text_cut(const char *text, size_t limit);
