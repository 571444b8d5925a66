/* percent.h: the percent-encoding of URIs (RFC 3986). */
#pragma once

#include "core/base/bytes.h"

enum { PERCENT_ESCAPE_SIZE = 3 };

/* Returns -1 unless `digit` is a hexadecimal digit, of either case. */
int hex_digit_value(uint8_t digit);
/* Escapes all but the unreserved characters, so it needs up to PERCENT_ESCAPE_SIZE bytes for each of `text`.
 * Returns the position after what it wrote. */
uint8_t *percent_encode(uint8_t *at, struct bytes text);
/* `decoded` points into `space`. Fails on a broken escape, or if more than `capacity` bytes are needed. */
bool percent_decode(struct bytes text, uint8_t *space, size_t capacity, struct bytes *decoded);
