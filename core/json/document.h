/* document.h: JSON, on jansson, for bytes that need not be text.
 * Ownership: as in jansson. What returns a json_t gives a new reference, and the "set" functions take one over. */
#pragma once

#include <jansson.h>

#include "core/base/buffer.h"
#include "core/base/error.h"

/* The largest document that is read from a file or the control socket. */
#define DOCUMENT_SIZE_MAX (256 * MIB)

/* Reads what people save: a byte-order mark, no-break spaces, and comments in the styles of C and of the shell are
 * skipped. Returns NULL, with the line and column in `err`, for anything else that is not JSON. */
json_t *document_parse(struct bytes text, struct error *err);
/* Like document_parse(), with a limit on the number of values, each of which takes far more memory than its text. */
json_t *document_parse_within(struct bytes text, size_t values_max, struct error *err);
/* Writes compact JSON. */
void document_write(struct buffer *out, const json_t *value);

/* Makes a JSON string, in which invalid UTF-8 becomes U+FFFD. */
json_t *document_text(struct bytes text);
/* Milliseconds since 1970, as RFC 3339 text in UTC. */
json_t *document_time(uint64_t time);
/* Makes an object key in `space`. Invalid UTF-8 becomes U+FFFD, and so does NUL, which many parsers refuse there. */
const char *document_key(struct buffer *space, struct bytes name);
/* The bytes of a JSON string, borrowed from `value`. Empty for any other value. */
struct bytes document_bytes(const json_t *value);
/* An array of the words that are not empty. */
json_t *document_words(struct bytes text, uint8_t separator);
/* Follows a path such as "message_stats.publish". Returns a borrowed reference, or NULL. */
json_t *document_find(const json_t *object, struct bytes path);

static inline void document_set_text(json_t *object, const char *key, struct bytes text)
{
    json_object_set_new_nocheck(object, key, document_text(text));
}

static inline void document_set_string(json_t *object, const char *key, const char *text)
{
    document_set_text(object, key, bytes_of(text));
}

static inline void document_set_count(json_t *object, const char *key, uint64_t count)
{
    json_object_set_new_nocheck(object, key, json_integer((json_int_t)MIN(count, INT64_MAX)));
}

static inline void document_set_flag(json_t *object, const char *key, bool flag)
{
    json_object_set_new_nocheck(object, key, json_boolean(flag));
}
