/* fields.h: reads the members of a JSON object that is not trusted, and converts between JSON and field tables.
 * Ownership: strings that are read borrow from the object. Null counts as absent.
 * Failure: the first fault fills `err` and sets `failed`, which stays set, so that one check serves a parse. */
#pragma once

#include "core/json/document.h"
#include "core/message/properties.h"
#include "core/message/table.h"

struct fields {
    const json_t *object;
    struct error *err;
    bool failed;
};

#define FIELD_REQUIRED NULL

struct fields fields_of(const json_t *object, struct error *err);
/* Returns a borrowed reference, or NULL if the member is absent. */
json_t *fields_get(const struct fields *in, const char *key);
/* Fails `in` and returns false if the member is absent. */
bool fields_require(struct fields *in, const char *key);
/* Fails `in` with the text "'KEY' must be EXPECTED". */
void fields_refuse(struct fields *in, const char *key, const char *expected);

struct bytes fields_string(struct fields *in, const char *key, const char *fallback);
/* A string of at most 255 bytes. */
struct bytes fields_name(struct fields *in, const char *key, const char *fallback);
/* The index of a required string among `words`, which ends with NULL. */
size_t fields_word(struct fields *in, const char *key, const char *const *words);
/* As fields_word(), with the first word as the default. */
size_t fields_optional_word(struct fields *in, const char *key, const char *const *words);
/* These two also take a string that spells the value, as forms and scripts send. */
bool fields_boolean(struct fields *in, const char *key, bool fallback);
int64_t fields_integer(struct fields *in, const char *key, int64_t fallback);
/* An integer that is not negative. */
uint64_t fields_count(struct fields *in, const char *key, int64_t fallback);
/* Takes an array of strings, or one string with commas. Appends the words to the empty `out`, and returns them. */
struct bytes fields_words(struct fields *in, const char *key, uint8_t separator, struct buffer *out);
/* Appends an object, or nothing, as a field table to the empty `out`, and returns it. */
struct bytes fields_table(struct fields *in, const char *key, struct buffer *out);
/* Refuses properties that would not fit into one frame, which for most consumers has 128 KiB. */
void fields_check_properties(struct fields *in, const struct properties *properties);
/* Reads the object as a message's properties, which borrow from it and from the empty `space`. */
struct properties fields_properties(struct fields *in, struct buffer *space);

json_t *table_to_json(struct bytes table);
json_t *array_to_json(struct bytes items);
