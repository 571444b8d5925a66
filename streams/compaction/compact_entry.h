/* compact_entry.h: removes messages from an entry, which keeps a chunk for each run of the rest; see chunk.h.
 * Threading: any thread. */
#pragma once

#include "core/base/error.h"
#include "core/base/ranges.h"
#include "store/segment/entry.h"

/* As `revise` in store/log/log_edit.h. A batch that loses a message is unpacked, and any other stays as it is. */
uint32_t compact_entry(const struct entry *entry, const struct ranges *dead, struct buffer *draft, struct error *err);
