/* web.h: clients of a program's HTTP ports and of its control socket.
 * JSON is written and returned with single quotes for double ones.
 * Ownership: the text that these return lasts until the test's process ends. Failure: no answer fails the test. */
#pragma once

#include "core/base/buffer.h"
#include "process/program.h"

struct web_request {
    const char *line;  /* As in "GET /api/queues". */
    const char *body;  /* May be NULL. */
    const char *login; /* NULL for guest; empty for no credentials. */
    const char *port;  /* Its kind, as in the log; NULL for "HTTP". */
    const char *content_type;
    bool tls, verbatim; /* With the second, quotes are left alone in both directions. */
};

struct web_answer {
    int status;
    const char *text;
};

#define WEB(program, ...) web_send(program, (struct web_request){.line = __VA_ARGS__})
struct web_answer web_send(struct program *program, struct web_request request);
/* `line` leaves out "/api/". Returns the answer's text. */
const char *web_expect(struct program *program, int status, const char *line, const char *body);
/* A descriptor connected to the HTTP port, on which `text` has been sent. */
int web_dial(struct program *program, const char *text);

const char *text_printf(const char *format, ...) PRINTF_LIKE(1);
/* Takes over the buffer's bytes. */
const char *text_take(struct buffer *buffer);
const char *with_double_quotes(const char *text);
/* Returns its path in the program's directory. */
const char *write_file(const struct program *program, const char *name, const char *text);

/* Runs a line of the shell in the program's directory, where `ctl` is leveretctl for that program and `leveret` the
 * broker. It must exit so. Returns what it printed, on both streams. */
const char *shell_expect(const struct program *program, int code, const char *line);
