/* base64.h: the encoding of RFC 4648, for passwords' hashes and messages' bodies. */
#pragma once

#include "core/base/buffer.h"

void base64_encode(struct buffer *out, struct bytes bytes);
/* Skips line ends. After a failure, `out` may have grown. */
bool base64_decode(struct buffer *out, struct bytes text);
