/* decompress.h: unpacks the batches that native publishers compress. Sizes come from the compressed data itself,
 * because clients disagree about the one in a batch's header. */
#pragma once

#include "core/base/buffer.h"
#include "streams/chunk.h"

enum { UNPACKED_SIZE_MAX = 16 * 1024 * 1024 }; /* Of one compressed batch. */

/* Fills the empty buffer. Returns what is wrong with the batch, or NULL. */
const char *decompress(struct buffer *out, unsigned compression, struct bytes packed);
