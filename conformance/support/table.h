/* table.h: field tables written as expressions, and compared as text.
 *     TABLE(ENTRY("x-match", STRING("any")), ENTRY("sizes", ARRAY(INTEGER(1), INTEGER(2)))) */
#pragma once

#include <amqp.h>

#include "support/scratch.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define VALUE(KIND, member, ...) ((amqp_field_value_t){.kind = AMQP_FIELD_KIND_##KIND, .value.member = __VA_ARGS__})
#define STRING(text) VALUE(UTF8, bytes, bytes_of(text))
#define INTEGER(number) VALUE(I64, i64, (number))
#define BOOLEAN(truth) VALUE(BOOLEAN, boolean, (truth))
#define TIMESTAMP(seconds) VALUE(TIMESTAMP, u64, (uint64_t)(seconds))
#define DECIMAL(places, digits) VALUE(DECIMAL, decimal, {(places), (digits)})
#define VOID VALUE(VOID, u64, 0)
#define NESTED(fields) VALUE(TABLE, table, (fields))
#define ARRAY(...) table_array((amqp_field_value_t[]){__VA_ARGS__}, COUNT_OF(((amqp_field_value_t[]){__VA_ARGS__})))

#define ENTRY(key, value) ((amqp_table_entry_t){bytes_of(key), (value)})
#define TABLE(...) table_of((amqp_table_entry_t[]){__VA_ARGS__}, COUNT_OF(((amqp_table_entry_t[]){__VA_ARGS__})))
#define TABLE1(key, value) table_with(NO_FIELDS, (key), (value))
#define NO_FIELDS amqp_empty_table

amqp_table_t table_of(const amqp_table_entry_t *entries, size_t count);
amqp_field_value_t table_array(const amqp_field_value_t *values, size_t count);
amqp_table_t table_with(amqp_table_t table, const char *key, amqp_field_value_t value);
amqp_table_t table_without(amqp_table_t table, const char *key);
/* Returns NULL if the key is absent. */
const amqp_field_value_t *table_find(amqp_table_t table, const char *key);
/* Fails the case unless the key is there with that kind. */
amqp_field_value_t table_get(amqp_table_t table, const char *key, amqp_field_value_kind_t kind);
const char *table_get_string(amqp_table_t table, const char *key);
int64_t table_get_long(amqp_table_t table, const char *key);

/* Shows every key, type and value. Keys are sorted, since a broker may reorder them. */
const char *table_text(amqp_table_t table);

/* One field of each type that every broker keeps in a stream, with keys that begin with `prefix`. */
amqp_table_t table_of_scalars(const char *prefix);
