/* restore.h: makes an empty stream the continuation of one in the object store. One entry, which takes the offset of
 * the last restored message and holds none, does that at once:
 *
 *   u8 CHUNK_RESTORE_MARK | varint first offset | manifest
 */
#pragma once

#include "streams/stream_internal.h"

void answer_restore(struct stream *stream, struct query *query);
void answer_epochs(struct stream *stream, struct query *query);
/* For state.c. Returns false if the entry is malformed. */
bool restore_apply(struct stream *stream, const struct entry *entry);
