/* login_throttle.h: slows the guessing of passwords, by counting recent failures for each address, and for each name at
 * an address. It only ever delays, so nobody can lock a user out. Its size is fixed: a key replaces the one that it
 * collides with, so that no address inherits the failures of another.
 * Ownership: the caller's, who frees it with free(). It is NULL until the first failure. */
#pragma once

#include "core/base/bytes.h"

struct login_throttle;

enum throttle_scope { THROTTLE_NAME, THROTTLE_NAME_AND_HOST };

void login_throttle_note_failure(struct login_throttle **throttle, enum throttle_scope scope, struct bytes host,
                                 struct bytes name, uint64_t now);
/* The milliseconds for which an attempt should wait. */
uint64_t login_throttle_delay(const struct login_throttle *throttle, struct bytes host, struct bytes name,
                              uint64_t now);
