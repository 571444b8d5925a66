#include "server/config.h"

#include <inttypes.h>
#include <stdio.h>

#include "amqp/amqp.h"
#include "base/logger.h"
#include "base/size.h"
#include "server/config_file.h"
#include "server/config_value.h"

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
    /* One that ends with a dot is a family: each key that extends it is a member. Any member in a file replaces all
     * that the field held before. */
    const char *key;
    const struct option_kind *kind;
    size_t offset;
    const char *fallback;      /* The default, as a file would give it. NULL for none. */
    const char *fallback_name; /* The member that it is given for. */
    int64_t min, max;
    const char *const *words; /* In the order of their enum; ends with NULL. */
    bool zero_is_unlimited;   /* Zero is allowed although it is below `min`. */
};

static bool refuse(const struct assignment *assignment, const char *expected, struct error *cause)
{
    return error_set(cause, REPLY_SYNTAX_ERROR, "expected %s, got '%.*s'", expected, BYTES_ARGS(assignment->value));
}

static bool store_number(const struct assignment *assignment, bool parsed, int64_t value, const char *expected,
                         struct error *cause)
{
    const struct config_option *option = assignment->option;
    if (!parsed || value > option->max || (value < option->min && !(value == 0 && option->zero_is_unlimited))) {
        char range[128];
        if (option->max == INT64_MAX)
            snprintf(range, sizeof range, "%s of at least %" PRId64, expected, option->min);
        else
            snprintf(range, sizeof range, "%s%s from %" PRId64 " to %" PRId64, option->zero_is_unlimited ? "0 or " : "",
                     expected, option->min, option->max);
        return refuse(assignment, range, cause);
    }
    *(int64_t *)assignment->field = value;
    return true;
}

static bool set_integer(const struct assignment *assignment, struct error *cause)
{
    int64_t value = 0;
    bool parsed = config_parse_integer(assignment->value, &value);
    return store_number(assignment, parsed, value, "an integer", cause);
}

static bool set_timeout(const struct assignment *assignment, struct error *cause)
{
    int64_t value = INT64_MAX;
    bool parsed = bytes_equal(assignment->value, BYTES("infinity")) || config_parse_integer(assignment->value, &value);
    return store_number(assignment, parsed, value, "infinity or a number of milliseconds", cause);
}

static bool set_size_in(int64_t kilo, const struct assignment *assignment, struct error *cause)
{
    int64_t value = 0;
    bool parsed = size_parse(assignment->value, kilo, &value);
    return store_number(assignment, parsed, value, "a size", cause);
}

static bool set_size(const struct assignment *assignment, struct error *cause)
{
    return set_size_in(1000, assignment, cause);
}

static bool set_binary_size(const struct assignment *assignment, struct error *cause)
{
    return set_size_in(KIB, assignment, cause);
}

static bool set_share(const struct assignment *assignment, struct error *cause)
{
    double *share = assignment->field;
    char expected[64];
    snprintf(expected, sizeof expected, "a number from 0 to %" PRId64, assignment->option->max);
    return (config_parse_decimal(assignment->value, share) && *share <= (double)assignment->option->max) ||
           refuse(assignment, expected, cause);
}

static bool read_word(const struct assignment *assignment, int64_t *index, struct error *cause)
{
    const char *const *words = assignment->option->words;
    for (*index = 0; words[*index]; ++*index)
        if (bytes_equal(assignment->value, bytes_of(words[*index])))
            return true;
    struct buffer expected = {0};
    for (size_t i = 0; words[i]; i++)
        buffer_format(&expected, "%s%s", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
    buffer_add_u8(&expected, 0);
    refuse(assignment, (const char *)expected.data, cause);
    buffer_free(&expected);
    return false;
}

static bool set_word(const struct assignment *assignment, struct error *cause)
{
    return read_word(assignment, assignment->field, cause);
}

static void clear_flags(void *field)
{
    *(int64_t *)field = 0;
}

static bool set_flag(const struct assignment *assignment, struct error *cause)
{
    int64_t index;
    if (!read_word(assignment, &index, cause))
        return false;
    *(int64_t *)assignment->field |= INT64_C(1) << index;
    return true;
}

static bool set_mechanism(const struct assignment *assignment, struct error *cause)
{
    if (!bytes_equal(assignment->value, BYTES("ANONYMOUS")))
        return set_flag(assignment, cause);
    logger_warning("the authentication mechanism ANONYMOUS is not supported, and is not offered");
    return true;
}

static bool read_boolean(const struct assignment *assignment, bool *value, struct error *cause)
{
    return config_parse_boolean(assignment->value, value) || refuse(assignment, "true or false", cause);
}

static bool set_boolean(const struct assignment *assignment, struct error *cause)
{
    return read_boolean(assignment, assignment->field, cause);
}

static bool set_log_level(const struct assignment *assignment, struct error *cause)
{
    /* Each level that only RabbitMQ has selects the same messages as the next one up. */
    static const struct {
        const char *name;
        enum logger_level level;
    } levels[] = {
        {"debug", LOGGER_DEBUG},     {"info", LOGGER_INFO},      {"notice", LOGGER_WARNING},
        {"warning", LOGGER_WARNING}, {"error", LOGGER_ERROR},    {"critical", LOGGER_CRITICAL},
        {"alert", LOGGER_NONE},      {"emergency", LOGGER_NONE}, {"none", LOGGER_NONE},
    };
    for (size_t i = 0; i < LENGTH(levels); i++) {
        if (bytes_equal(assignment->value, bytes_of(levels[i].name))) {
            *(int64_t *)assignment->field = levels[i].level;
            return true;
        }
    }
    return refuse(assignment, "debug, info, notice, warning, error, critical, alert, emergency or none", cause);
}

static void clear_string(void *field)
{
    free(*(char **)field);
    *(char **)field = NULL;
}

/* The value may be a password, so no message repeats it. */
static bool set_string(const struct assignment *assignment, struct error *cause)
{
    const struct config_option *option = assignment->option;
    struct bytes value = assignment->value;
    if (value.size < (size_t)option->min || value.size > (size_t)option->max)
        return error_set(cause, REPLY_SYNTAX_ERROR, "expected %" PRId64 " to %" PRId64 " bytes, got %zu", option->min,
                         option->max, value.size);
    if (value.size && value.data[0] == '"')
        logger_warning("the double quotes in %s are part of its value, as in RabbitMQ; quote with ' instead",
                       option->key);
    clear_string(assignment->field);
    *(char **)assignment->field = xformat("%.*s", BYTES_ARGS(value));
    return true;
}

static bool set_password(const struct assignment *assignment, struct error *cause)
{
    if (bytes_start_with(assignment->value, BYTES("encrypted:")))
        return error_set(cause, REPLY_NOT_IMPLEMENTED, "encrypted values are not supported");
    return set_string(assignment, cause);
}

static bool set_tag(const struct assignment *assignment, struct error *cause)
{
    bool enabled;
    if (!read_boolean(assignment, &enabled, cause))
        return false;
    char **tags = assignment->field;
    const char *before = *tags ? *tags : "";
    char *after =
        enabled ? xformat("%s%s%.*s", before, *before ? " " : "", BYTES_ARGS(assignment->name)) : xstrdup(before);
    free(*tags);
    *tags = after;
    return true;
}

static bool set_cipher(const struct assignment *assignment, struct error *cause)
{
    (void)cause;
    char **list = assignment->field;
    char *longer = xformat("%s%s%.*s", *list ? *list : "", *list ? ":" : "", BYTES_ARGS(assignment->value));
    free(*list);
    *list = longer;
    return true;
}

static void clear_names(void *field)
{
    struct ring *names = field;
    for (size_t i = 0; i < names->count; i++)
        free(*(char **)ring_at(names, i));
    ring_free(names);
    *names = RING_OF(char *);
}

/* A dot in a name is written "\.", since dots divide a key. */
static bool set_name(const struct assignment *assignment, struct error *cause)
{
    bool enabled;
    if (!read_boolean(assignment, &enabled, cause))
        return false;
    if (!enabled)
        return true;
    char *name = xformat("%.*s", BYTES_ARGS(assignment->name));
    for (char *escape = name; (escape = strstr(escape, "\\.")); escape++)
        memmove(escape, escape + 1, strlen(escape));
    *(char **)ring_push(assignment->field) = name;
    return true;
}

static void clear_listeners(void *field)
{
    ((struct listeners *)field)->count = 0;
}

static bool set_listener(const struct assignment *assignment, struct error *cause)
{
    struct listeners *listeners = assignment->field;
    if (listeners->count == LISTENERS_MAX)
        return error_set(cause, REPLY_SYNTAX_ERROR, "there can be at most %d listeners", LISTENERS_MAX);
    if (!config_parse_address(assignment->value, &listeners->addresses[listeners->count]))
        return refuse(assignment, "a port, or an IP address and a port as in 127.0.0.1:5672 or [::1]:5672", cause);
    listeners->count++;
    return true;
}

static bool set_none(const struct assignment *assignment, struct error *cause)
{
    if (!bytes_equal(assignment->value, BYTES("none")))
        return refuse(assignment, "none", cause);
    assignment->option->kind->clear(assignment->field);
    return true;
}

static const struct option_kind as_integer = {set_integer, NULL}, as_timeout = {set_timeout, NULL};
static const struct option_kind as_size = {set_size, NULL}, as_binary_size = {set_binary_size, NULL};
static const struct option_kind as_boolean = {set_boolean, NULL}, as_log_level = {set_log_level, NULL};
static const struct option_kind as_string = {set_string, clear_string}, as_password = {set_password, clear_string};
static const struct option_kind as_tag = {set_tag, clear_string};
static const struct option_kind as_name = {set_name, clear_names}, as_no_names = {set_none, clear_names};
static const struct option_kind as_listener = {set_listener, clear_listeners};
static const struct option_kind as_no_listeners = {set_none, clear_listeners};
static const struct option_kind as_share = {set_share, NULL}, as_word = {set_word, NULL};
static const struct option_kind as_flag = {set_flag, clear_flags}, as_mechanism = {set_mechanism, clear_flags};
static const struct option_kind as_cipher = {set_cipher, clear_string};

static const char *const verify_words[] = {"verify_none", "verify_peer", NULL};
static const char *const version_words[] = {"tlsv1", "tlsv1.1", "tlsv1.2", "tlsv1.3", NULL};
static const char *const login_words[] = {"distinguished_name", "common_name", "subject_alternative_name", NULL};
static const char *const san_words[] = {"dns", "ip", "email", "uri", "other_name", NULL};
static const char *const queue_type_words[] = {"classic", "quorum", "stream", NULL};

#define AT(member) offsetof(struct config, member)

enum { NAME_SIZE_MAX = UINT8_MAX, TEXT_SIZE_MAX = 1024, FRAME_SIZE_MIN = 8192 };

/* Rows are applied in this order, so a "none" comes after the family that it overrides. */
static const struct config_option options[] = {
    {"listeners.tcp.", &as_listener, AT(tcp_listeners), .fallback = "5672", .fallback_name = "default"},
    {"listeners.tcp", &as_no_listeners, AT(tcp_listeners), .fallback = NULL},
    {"listeners.ssl.", &as_listener, AT(tls_listeners), .fallback = NULL},
    {"listeners.ssl", &as_no_listeners, AT(tls_listeners), .fallback = NULL},

    {"ssl_options.certfile", &as_string, AT(tls.certfile), .min = 1, .max = TEXT_SIZE_MAX},
    {"ssl_options.keyfile", &as_string, AT(tls.keyfile), .min = 1, .max = TEXT_SIZE_MAX},
    {"ssl_options.cacertfile", &as_string, AT(tls.cacertfile), .min = 1, .max = TEXT_SIZE_MAX},
    {"ssl_options.password", &as_password, AT(tls.password), .max = TEXT_SIZE_MAX},
    {"ssl_options.verify", &as_word, AT(tls.verify_peer), .fallback = "verify_none", .words = verify_words},
    {"ssl_options.fail_if_no_peer_cert", &as_boolean, AT(tls.fail_if_no_peer_cert), .fallback = "true"},
    {"ssl_options.depth", &as_integer, AT(tls.depth), .fallback = "10", .max = UINT8_MAX},
    {"ssl_options.versions.", &as_flag, AT(tls.versions), .words = version_words},
    {"ssl_options.ciphers.", &as_cipher, AT(tls.ciphers), .fallback = NULL},
    {"ssl_options.honor_cipher_order", &as_boolean, AT(tls.honor_cipher_order), .fallback = "false"},

    {"auth_mechanisms.", &as_mechanism, AT(mechanisms), .words = amqp_mechanism_names},
    {"ssl_cert_login_from", &as_word, AT(login_from), .fallback = "distinguished_name", .words = login_words},
    {"ssl_cert_login_san_type", &as_word, AT(login_san_type), .fallback = "dns", .words = san_words},
    {"ssl_cert_login_san_index", &as_integer, AT(login_san_index), .fallback = "0", .max = UINT16_MAX},

    {"default_user", &as_string, AT(default_user), .fallback = "guest", .min = 1, .max = NAME_SIZE_MAX},
    {"default_pass", &as_password, AT(default_pass), .fallback = "guest", .max = TEXT_SIZE_MAX},
    {"default_vhost", &as_string, AT(default_vhost), .fallback = "/", .min = 1, .max = NAME_SIZE_MAX},
    {"default_permissions.configure", &as_string, AT(default_configure), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_permissions.write", &as_string, AT(default_write), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_permissions.read", &as_string, AT(default_read), .fallback = ".*", .max = TEXT_SIZE_MAX},
    {"default_user_tags.", &as_tag, AT(default_user_tags), .fallback = "true", .fallback_name = "administrator"},
    {"loopback_users.", &as_name, AT(loopback_users), .fallback = "true", .fallback_name = "guest"},
    {"loopback_users", &as_no_names, AT(loopback_users), .fallback = NULL},

    {"heartbeat", &as_integer, AT(heartbeat), .fallback = "60", .max = UINT16_MAX},
    {"frame_max", &as_binary_size, AT(frame_max), .fallback = "128KiB", .min = FRAME_SIZE_MIN, .max = UINT32_MAX,
     .zero_is_unlimited = true},
    {"channel_max", &as_integer, AT(channel_max), .fallback = "2047", .max = UINT16_MAX},
    {"max_message_size", &as_size, AT(max_message_size), .fallback = "16MiB", .min = 1, .max = 512 * MIB},
    {"handshake_timeout", &as_timeout, AT(handshake_timeout), .fallback = "10000", .min = 1, .max = INT64_MAX},
    {"consumer_timeout", &as_integer, AT(consumer_timeout), .fallback = "1800000", .min = 1, .max = INT64_MAX},

    {"vm_memory_high_watermark.relative", &as_share, AT(memory_high_share), .fallback = "0.6", .max = 1},
    {"vm_memory_high_watermark.absolute", &as_size, AT(memory_high_bytes), .max = INT64_MAX},
    {"disk_free_limit.relative", &as_share, AT(disk_low_share), .max = 1000},
    {"disk_free_limit.absolute", &as_size, AT(disk_low_bytes), .fallback = "50MB", .max = INT64_MAX},
    {"total_memory_available_override_value", &as_size, AT(memory_total_override), .min = 1, .max = INT64_MAX},
    {"default_queue_type", &as_word, AT(default_queue_type), .fallback = "classic", .words = queue_type_words},

    {"cluster_name", &as_string, AT(cluster_name), .fallback = NULL, .min = 1, .max = TEXT_SIZE_MAX},
    {"server_properties.product", &as_string, AT(product), .fallback = "RabbitMQ", .max = NAME_SIZE_MAX},
    {"server_properties.version", &as_string, AT(version), .fallback = "4.2.5", .max = NAME_SIZE_MAX},
    {"log.console.level", &as_log_level, AT(log_level), .fallback = "info"},
    {"log.console", &as_boolean, AT(log_console), .fallback = "true"},
};

static bool is_family(const struct config_option *option)
{
    return option->key[strlen(option->key) - 1] == '.';
}

static bool option_takes(const struct config_option *option, struct bytes key)
{
    struct bytes own = bytes_of(option->key);
    return is_family(option) ? key.size > own.size && bytes_start_with(key, own) : bytes_equal(key, own);
}

static void clear_option(struct config *config, const struct config_option *option)
{
    if (option->kind->clear)
        option->kind->clear((char *)config + option->offset);
}

static bool assign(struct config *config, const struct config_option *option, struct bytes name, struct bytes value,
                   struct error *cause)
{
    return option->kind->set(&(struct assignment){option, (char *)config + option->offset, name, value}, cause);
}

void config_init(struct config *config)
{
    *config = (struct config){
        .mechanisms = 1 << MECHANISM_PLAIN | 1 << MECHANISM_AMQPLAIN,
        .disk_low_share = -1,
        .memory_high_bytes = -1,
        .memory_total_override = -1,
    };
    for (const struct config_option *option = options; option < options + LENGTH(options); option++) {
        if (!option->fallback)
            continue;
        clear_option(config, option);
        struct error cause;
        struct bytes name = bytes_of(is_family(option) ? option->fallback_name : "");
        if (!assign(config, option, name, bytes_of(option->fallback), &cause))
            logger_fatal("the default of %s is wrong: %s", option->key, cause.text);
    }
}

static void warn_of_unknown_keys(const struct config_file *file, const char *path)
{
    for (size_t i = 0; i < file->entries.count; i++) {
        const struct config_entry *entry = ring_at(&file->entries, i);
        bool known = false;
        for (size_t j = 0; j < LENGTH(options) && !known; j++)
            known = option_takes(&options[j], entry->key);
        if (!known)
            logger_warning("%s:%u: %.*s is not supported, and is ignored", path, entry->line, BYTES_ARGS(entry->key));
    }
}

static bool apply_option(struct config *config, const struct config_option *option, const struct config_file *file,
                         const char *path, struct error *err)
{
    bool first = true;
    for (size_t i = 0; i < file->entries.count; i++) {
        const struct config_entry *entry = ring_at(&file->entries, i);
        if (!option_takes(option, entry->key))
            continue;
        if (first && is_family(option))
            clear_option(config, option);
        first = false;
        if (!assign(config, option, bytes_skip(entry->key, strlen(option->key)), entry->value, err))
            return error_set(err, err->code, "%s:%u: %.*s: %s", path, entry->line, BYTES_ARGS(entry->key), err->text);
    }
    return true;
}

static bool file_sets(const struct config_file *file, struct bytes key)
{
    for (size_t i = 0; i < file->entries.count; i++)
        if (bytes_equal(((const struct config_entry *)ring_at(&file->entries, i))->key, key))
            return true;
    return false;
}

bool config_load(struct config *config, const char *path, struct error *err)
{
    struct config_file file;
    bool valid = config_file_read(&file, path, err);
    /* The default is absolute, and would otherwise win over the file's share. */
    if (valid && file_sets(&file, BYTES("disk_free_limit.relative")))
        config->disk_low_bytes = -1;
    if (valid)
        warn_of_unknown_keys(&file, path);
    for (size_t i = 0; i < LENGTH(options) && valid; i++)
        valid = apply_option(config, &options[i], &file, path, err);
    config_file_free(&file);
    return valid;
}

void config_free(struct config *config)
{
    for (size_t i = 0; i < LENGTH(options); i++)
        clear_option(config, &options[i]);
}
