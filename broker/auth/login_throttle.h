/* login_throttle.h: slows the guessing of passwords, by counting recent failures for each address, and for each name at
 * an address. Only failures are delayed, so nobody can lock a user out. Its size is fixed: keys that collide share a
 * count. Ownership: the caller's, who frees it with free(). It is NULL until the first failure. */
#pragma once

#include "core/base/bytes.h"

struct login_throttle;

/* Returns the milliseconds for which the answer should wait. */
uint64_t login_throttle_note_failure(struct login_throttle **throttle, struct bytes host, struct bytes name,
                                     uint64_t now);
