/* turns.h: keeps a case that disturbs the whole broker apart from all others.
 * Each case is a process, so turns are locks on a temporary file, and a turn ends with its process.
 * Failure: ends the program. */
#pragma once

enum turn { TURN_SHARED, TURN_ALONE };

/* For the runner, around all cases. */
void turns_create(void);
void turns_destroy(void);

void turns_wait(enum turn turn);
