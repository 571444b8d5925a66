/* literals.h: field tables and messages written in place, and assertions on bytes and errors.
 * Ownership: what these return lasts until the test's process ends, except for messages, which the caller releases. */
#pragma once

#include <criterion/criterion.h>
#include <stdarg.h>

#include "core/base/error.h"
#include "core/message/message.h"
#include "core/message/table.h"

#define NO_TABLE BYTES("")
/* TABLE(ENTRY("key", field_string("value")), ...) and ARRAY(field_int(1), ...) give bytes. */
#define TABLE(...) literal_table((struct table_entry[]){__VA_ARGS__}, LENGTH(((struct table_entry[]){__VA_ARGS__})))
#define ARRAY(...) literal_array((struct field[]){__VA_ARGS__}, LENGTH(((struct field[]){__VA_ARGS__})))
#define ENTRY(key, field) ((struct table_entry){bytes_of(key), field})
/* A field from the wire form of its value. */
#define FIELD(type, literal) ((struct field){type, BYTES(literal)})

struct bytes literal_table(const struct table_entry *entries, size_t count);
struct bytes literal_array(const struct field *fields, size_t count);
/* Takes over the buffer's bytes. */
struct bytes literal_keep(struct buffer *buffer);

struct field field_string(const char *text);
struct field field_int(int32_t value);
struct field field_long(int64_t value);
struct field field_timestamp(uint64_t seconds);
struct field field_array(struct bytes array);
struct field field_table(struct bytes table);

/* Returns the arguments in wire form, by a letter for each. It lasts until the process ends.
 *
 *   1, 2, 4  an int of so many bytes     s, S, L  a C string after a size of 1, 2 or 4 bytes     t  a bare C string
 *   8        a uint64_t                  T        struct bytes after a size of 4 bytes           r  bare struct bytes
 */
struct bytes pack(const char *layout, ...);
void pack_into(struct buffer *out, const char *layout, va_list arguments);

/* With no properties but `headers`, and without those if they are empty. */
struct message *literal_message(const char *routing_key, struct bytes headers, struct bytes bcc);

/* Printable, for the message of an assertion. */
const char *escaped(struct bytes bytes);

#define assert_bytes(actual, expected) assert_bytes_at(actual, expected, __FILE__, __LINE__)
#define assert_error(err, code, text) assert_error_at(err, code, text, __FILE__, __LINE__)
void assert_bytes_at(struct bytes actual, struct bytes expected, const char *file, int line);
void assert_error_at(const struct error *err, enum error_code code, const char *text, const char *file, int line);
