/* spelling.h: notices an argument that is misspelt or misplaced. An unknown argument is no error, so such a slip
 * would otherwise just leave a limit unset.
 * Threading: loop thread only. */
#pragma once

#include "core/base/bytes.h"

/* Returns the argument that `key` nearly matches, or NULL if it matches one exactly or is far from all. */
const char *spelling_nearest_argument(struct bytes key);
/* Logs each such key of a table, but only the first time that the process sees it. `label` names the queue. */
void spelling_check_arguments(struct bytes arguments, const char *label);
/* The same for the arguments of a consumer. */
void spelling_check_consumer(struct bytes arguments, bool reads_stream, const char *label);
