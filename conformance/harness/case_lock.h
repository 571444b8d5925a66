/* case_lock.h: keeps a case that disturbs the whole broker apart from all others.
 * Each case is a process, so the lock is on a temporary file, and is released when its process ends.
 * Failure: ends the program. */
#pragma once

enum case_lock_mode { CASE_LOCK_SHARED, CASE_LOCK_EXCLUSIVE };

/* For the runner, around all cases. */
void case_lock_create(void);
void case_lock_destroy(void);

void case_lock_acquire(enum case_lock_mode mode);
