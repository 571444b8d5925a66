/* key_rules.h: checks the names and values of a family of configuration keys against a table. */
#pragma once

#include "core/base/error.h"
#include "core/base/named_value.h"

/* As the `values` of a rule: an address that begins with https://. */
#define HTTPS_URL "https://"

/* A table ends with a zeroed rule. */
struct key_rule {
    const char *names;  /* With spaces between. One that ends with a dot stands for all that begin so. */
    const char *values; /* The words that are supported, with spaces between, or HTTPS_URL. NULL allows any text. */
};

/* `name` is the end of the setting's name, and `family` is what precedes that whole name in the file. */
bool key_rules_check(const struct key_rule *rules, const char *family, const struct named_value *setting,
                     struct bytes name, struct error *err);
/* Whether it begins with https://, and has neither spaces nor control characters. */
bool is_https_url(struct bytes text);
