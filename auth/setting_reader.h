/* setting_reader.h: reads one family of configuration keys, and refuses those that nobody has asked for.
 * Ownership: texts are borrowed from the settings. Failure: the first error is kept, and names its key. */
#pragma once

#include "core/base/named_value.h"
#include "core/tls/tls_context.h"

struct setting_reader {
    const char *prefix;          /* As in "auth_ldap". */
    const struct ring *settings; /* Of struct named_value. */
    struct error *err;
    bool *is_read;
    bool failed;
};

struct setting_reader setting_reader_of(const char *prefix, const struct ring *settings, struct error *err);
/* Must be called once. Returns whether all was well. */
bool setting_reader_finish(struct setting_reader *reader);
void setting_refuse(struct setting_reader *reader, const char *name, const char *format, ...) PRINTF_LIKE(3);

/* NULL if it is not set. */
const char *setting_text(struct setting_reader *reader, const char *name);
const char *setting_password(struct setting_reader *reader, const char *name);
/* The next key from `*index` on that begins with `prefix`, or NULL. */
const struct named_value *setting_next(struct setting_reader *reader, const char *prefix, size_t *index);
/* The value's index among `words`, which have spaces between. The first is the default. */
unsigned setting_word(struct setting_reader *reader, const char *name, const char *words);
uint64_t setting_number(struct setting_reader *reader, const char *name, uint64_t fallback, uint64_t min, uint64_t max);
/* Reads a client's ssl_options.*, except for `sni`. Verification is on unless they turn it off. */
struct tls_options setting_client_tls(struct setting_reader *reader);
