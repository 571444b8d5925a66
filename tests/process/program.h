/* program.h: the real broker as a child process, with a temporary directory, on free loopback ports.
 * Ownership: the text that these return lasts until the test's process ends. The child never outlives that process.
 * Failure: anything unexpected fails the test, and shows the broker's log. No wait has a time limit of its own; a test
 * that hangs is ended by an alarm. */
#pragma once

#include <sys/types.h>

#include "core/base/common.h"

struct program {
    char directory[64];
    const char *data_directory;
    pid_t pid; /* Zero while it is down. */
};

/* With the configuration of tests/loopback.conf, and not yet started. */
void program_init(struct program *program);
/* Stops it if it is up, and removes its directory. */
void program_free(struct program *program);
/* The path of a file in its directory, such as "leveret.conf". */
const char *program_path(const struct program *program, const char *name);
/* Adds lines to its configuration, where the last of a key counts. Returns the number of the first. */
unsigned program_configure(const struct program *program, const char *format, ...) PRINTF_LIKE(2);

/* Returns at once. */
void program_launch(struct program *program);
/* Returns once it serves. */
void program_start(struct program *program);
/* It must exit with status 1, without having opened a port. Returns its log. */
const char *program_start_refused(struct program *program);
void program_signal(const struct program *program, int signal);
/* It must exit with status 0. */
void program_await_exit(struct program *program);
/* SIGTERM, and program_await_exit(). */
void program_stop(struct program *program);
/* SIGKILL, of which it must die. */
void program_kill(struct program *program);

/* Waits until the log of this start has `text` in a whole line. Returns the log from the end of `text` on. */
const char *program_await_log(struct program *program, const char *text);
/* The port of "started KIND listener on" in the log. */
int program_port(struct program *program, const char *kind);
