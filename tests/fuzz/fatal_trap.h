/* fatal_trap.h: lets a target outlive a broker that stops on purpose.
 *
 * A peer that knows the secret, and a file whose checksums are right, are trusted to tell the truth. When one of them
 * contradicts what the broker knows, stopping is the safe answer. A fault of memory, or a failed assertion, never is.
 */
#pragma once

#include "support/node.h"

/* Returns whether `work` ended in logger_fatal() or in an assertion of C-Raft's. After that, leaks are no longer looked
 * for. */
bool fatal_trap_run(void (*work)(void *context), void *context);
/* Makes a node that was running then fit for node_free(). */
void fatal_trap_abandon(struct node *node);
