/* table.h: AMQP 0-9-1 field tables and arrays, read and written in wire form, with RabbitMQ's type tags.
 * A table or an array is its entries' bytes, without the size that precedes them on the wire.
 * Failure: table_check() vets what a client sent. The readers stay in bounds on any bytes, and stop at a fault. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/ring.h"
#include "core/base/scanner.h"

enum { TABLE_DEPTH_MAX = 32 };

enum field_type {
    FIELD_BOOLEAN = 't',
    FIELD_INT8 = 'b',
    FIELD_UINT8 = 'B',
    FIELD_INT16 = 's',
    FIELD_UINT16 = 'u',
    FIELD_INT32 = 'I',
    FIELD_UINT32 = 'i',
    FIELD_INT64 = 'l',
    FIELD_INT64_SPEC = 'L', /* The specification's tag for the same type. */
    FIELD_FLOAT = 'f',
    FIELD_DOUBLE = 'd',
    FIELD_DECIMAL = 'D',
    FIELD_TIMESTAMP = 'T',
    FIELD_STRING = 'S',
    FIELD_BINARY = 'x',
    FIELD_ARRAY = 'A',
    FIELD_TABLE = 'F',
    FIELD_VOID = 'V',
};

struct field {
    enum field_type type;
    struct bytes value; /* Big-endian for a number. Without its size for a string, a binary, an array or a table. */
};

struct table_entry {
    struct bytes key;
    struct field field;
};

enum table_fault { TABLE_VALID, TABLE_MALFORMED, TABLE_TOO_DEEP };

enum table_fault table_check(struct bytes table);
/* These two take the next entry from a scanner_of() a table or an array, and return false at its end. */
bool table_next(struct scanner *table, struct bytes *key, struct field *field);
bool array_next(struct scanner *array, struct field *field);
/* Calls one of those two, according to `type`. The items of an array have empty keys. */
bool container_next(struct scanner *in, enum field_type type, struct bytes *key, struct field *field);
size_t table_count(struct bytes table);
/* Finds the first entry under `key`. */
bool table_find(struct bytes table, struct bytes key, struct field *field);
/* Refills `entries`, a ring of struct table_entry, in key order. Repeated keys keep their order. */
void table_sort(struct ring *entries, struct bytes table);
/* The string under `key`; empty if there is none. */
struct bytes table_string(struct bytes table, struct bytes key);
int64_t table_integer(struct bytes table, struct bytes key, int64_t fallback);
/* Appends the entries in key order, so that tables which differ only in order become equal bytes. */
void table_add_sorted(struct buffer *out, struct bytes table);
/* Appends the entries of `table` whose keys `newer` lacks, then those of `newer`. */
void table_add_merged(struct buffer *out, struct bytes table, struct bytes newer);
/* Appends the entries that are not under `key`. */
void table_add_without(struct buffer *out, struct bytes table, struct bytes key);
/* Replaces `*table`, which is released with bytes_free(), by its merge with `newer`. */
void table_update(struct bytes *table, struct bytes newer);

/* False unless the field is an integer, of any width. */
bool field_to_integer(struct field field, int64_t *value);
/* False unless the field is a float or a double. */
bool field_to_double(struct field field, double *value);
bool field_is_true(struct field field);
/* Compares as RabbitMQ does: integers and timestamps by value, floats with doubles, and strings with binaries. */
bool field_equal(struct field a, struct field b);
/* Appends the value as text for an error message, without what an array or a table holds. */
void field_format(struct buffer *out, struct field field);
/* The bytes of a string, an array or a table, or else the value as text in `scratch`, which it empties first. */
struct bytes field_text(struct field field, struct buffer *scratch);
/* RabbitMQ's name for the type, such as "longstr", which its error texts use. */
const char *field_type_name(enum field_type type);

void array_add(struct buffer *out, struct field field);
void table_add(struct buffer *out, struct bytes key, struct field field);
void table_add_string(struct buffer *out, struct bytes key, struct bytes value);
void table_add_boolean(struct buffer *out, struct bytes key, bool value);
/* `type` is FIELD_INT64 or FIELD_TIMESTAMP. */
void table_add_u64(struct buffer *out, struct bytes key, enum field_type type, uint64_t value);
/* Opens a table, an array or a string. Pass the result to buffer_end_long() after what it holds. */
size_t table_begin(struct buffer *out, struct bytes key, enum field_type type);
