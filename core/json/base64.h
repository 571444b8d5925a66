/* base64.h: the encoding of RFC 4648, for passwords' hashes and messages' bodies. */
#pragma once

#include "core/json/document.h"

/* Returns a JSON string of `prefix` and then the encoded bytes. */
json_t *base64_to_json(const char *prefix, struct bytes bytes);
/* Skips line ends. After a failure, `out` may have grown. */
bool base64_decode(struct buffer *out, struct bytes text);
/* The same for the alphabet of URLs, without padding. */
void base64url_encode(struct buffer *out, struct bytes bytes);
bool base64url_decode(struct buffer *out, struct bytes text);
