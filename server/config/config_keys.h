/* config_keys.h: the table of configuration keys, and the kinds of value that a row can have. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

struct config_option;

/* One line of a file, or one default, on its way into the configuration. */
struct assignment {
    const struct config_option *option;
    void *field;
    struct bytes name; /* What follows the key of a family. */
    struct bytes value;
};

struct option_kind {
    /* On failure `cause` says what was expected, but not where. */
    bool (*set)(const struct assignment *assignment, struct error *cause);
    /* Frees what the field holds and leaves it empty. NULL if it holds nothing. */
    void (*clear)(void *field);
};

struct config_option {
    /* A key that ends with a dot is a family: each key that extends it is a member. Any member in a file replaces all
     * that the field held before. */
    const char *key;
    const struct option_kind *kind;
    size_t offset;
    const char *fallback;      /* The default, as a file would give it. NULL for none. */
    const char *fallback_name; /* For a family, the member to which the default applies. */
    int64_t min, max;
    const char *const *words; /* In the order of their enum; ends with NULL. Spaces separate the spellings of one. */
    bool zero_is_unlimited;   /* Zero is allowed although it is below `min`. */
};

extern const struct config_option config_options[];
extern const size_t config_option_count;

static inline bool config_option_is_family(const struct config_option *option)
{
    return option->key[strlen(option->key) - 1] == '.';
}

extern const struct option_kind as_integer, as_automatic, as_timeout, as_size, as_binary_size, as_boolean, as_log_level,
    as_string, as_password, as_tag, as_name, as_no_names, as_listener, as_no_listeners, as_share, as_word, as_flag,
    as_cipher, as_host, as_prefix, as_endpoint, as_endpoints, as_limit, as_pattern, as_interception, as_proxy_protocol,
    as_values, as_no_values, as_groups, as_seconds, as_optional_boolean, as_url_path, as_origin;
