/* How each kind of value is read into its field. */
#include "server/config/config_keys.h"

#include "broker/model/options.h"
#include "core/base/file.h"
#include "core/base/logger.h"
#include "core/base/named_value.h"
#include "core/base/size.h"
#include "core/net/listener.h"
#include "server/config/config.h"
#include "server/config/config_value.h"

static bool refuse(const struct assignment *assignment, const char *expected, struct error *cause)
{
    return error_set(cause, ERROR_SYNTAX, "expected %s, got '%.*s'", expected, BYTES_ARGS(assignment->value));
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

static bool set_automatic(const struct assignment *assignment, struct error *cause)
{
    int64_t value = 0;
    if (!bytes_equal(assignment->value, BYTES("auto"))) {
        bool parsed = config_parse_integer(assignment->value, &value);
        return store_number(assignment, parsed, value, "auto or an integer", cause);
    }
    *(int64_t *)assignment->field = CONFIG_AUTO;
    return true;
}

static bool set_timeout(const struct assignment *assignment, struct error *cause)
{
    int64_t value = INT64_MAX;
    bool parsed = bytes_equal(assignment->value, BYTES("infinity")) || config_parse_integer(assignment->value, &value);
    bool is_in_seconds = strstr(assignment->option->key, "_seconds");
    return store_number(assignment, parsed, value,
                        is_in_seconds ? "infinity or a number of seconds" : "infinity or a number of milliseconds",
                        cause);
}

/* The limits are in seconds, and the field is in milliseconds. */
static bool set_seconds(const struct assignment *assignment, struct error *cause)
{
    struct bytes digits = assignment->value;
    uint8_t last = digits.size ? digits.data[digits.size - 1] : 0;
    int64_t value = 0, unit = last == 'h' ? 3600 : last == 'm' ? 60 : 1;
    digits.size -= unit > 1 || last == 's';
    bool parsed = config_parse_integer(digits, &value) && value <= assignment->option->max;
    if (!store_number(assignment, parsed, parsed ? value * unit : 0, "a number of seconds", cause))
        return false;
    *(int64_t *)assignment->field *= 1000;
    return true;
}

static bool set_size(const struct assignment *assignment, struct error *cause)
{
    int64_t value = 0;
    bool parsed = size_parse(assignment->value, assignment->option->kind == &as_binary_size ? KIB : 1000, &value);
    return store_number(assignment, parsed, value, "a size", cause);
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
        if (bytes_has_word(bytes_of(words[*index]), ' ', assignment->value))
            return true;
    struct buffer expected = {0};
    const char *separator = "";
    for (; *words; words++) {
        buffer_format(&expected, "%s%.*s", separator, (int)strcspn(*words, " "), *words);
        separator = words[1] && words[2] ? ", " : " or ";
    }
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

static bool read_boolean(const struct assignment *assignment, bool *value, struct error *cause)
{
    return config_parse_boolean(assignment->value, value) || refuse(assignment, "true or false", cause);
}

static bool set_boolean(const struct assignment *assignment, struct error *cause)
{
    return read_boolean(assignment, assignment->field, cause);
}

/* The field is an integer, so that a negative value can stand for a key that is not set. */
static bool set_optional_boolean(const struct assignment *assignment, struct error *cause)
{
    bool value = false;
    bool ok = read_boolean(assignment, &value, cause);
    *(int64_t *)assignment->field = value;
    return ok;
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
        return error_set(cause, ERROR_SYNTAX, "expected %" PRId64 " to %" PRId64 " bytes, got %zu", option->min,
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
        return error_set(cause, ERROR_UNSUPPORTED, "encrypted values are not supported");
    return set_string(assignment, cause);
}

static void append_word(char **list, const char *separator, struct bytes word)
{
    char *longer = xformat("%s%s%.*s", *list ? *list : "", *list && **list ? separator : "", BYTES_ARGS(word));
    free(*list);
    *list = longer;
}

static bool set_tag(const struct assignment *assignment, struct error *cause)
{
    bool enabled;
    if (!read_boolean(assignment, &enabled, cause))
        return false;
    /* An empty word still makes the list a string, where it was NULL. */
    append_word(assignment->field, enabled ? " " : "", enabled ? assignment->name : BYTES(""));
    return true;
}

static bool set_cipher(const struct assignment *assignment, struct error *cause)
{
    append_word(assignment->field, ":", assignment->value);
    return true;
}

static void clear_names(void *field)
{
    file_list_free(field);
    *(struct ring *)field = RING_OF(char *);
}

/* A dot in a name is written "\.", since dots divide a key. */
static bool set_name(const struct assignment *assignment, struct error *cause)
{
    bool enabled;
    if (!config_parse_boolean(assignment->value, &enabled) && !bytes_equal(assignment->value, BYTES("none")))
        logger_warning("%s%.*s: any word but true means false, as in RabbitMQ", assignment->option->key,
                       BYTES_ARGS(assignment->name));
    if (!enabled)
        return true;
    char *name = xformat("%.*s", BYTES_ARGS(assignment->name));
    for (char *escape = name; (escape = strstr(escape, "\\.")); escape++)
        memmove(escape, escape + 1, strlen(escape));
    RING_PUSH(assignment->field, char *) = name;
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
        return error_set(cause, ERROR_SYNTAX, "there can be at most %d listeners", LISTENERS_MAX);
    if (!config_parse_address(assignment->value, &listeners->addresses[listeners->count]))
        return refuse(assignment, "a port, or an IP address and a port as in 127.0.0.1:5672 or [::1]:5672", cause);
    listeners->count++;
    return true;
}

static bool set_host(const struct assignment *assignment, struct error *cause)
{
    return config_parse_host(assignment->value, assignment->field) || refuse(assignment, "an IP address", cause);
}

/* The prefix of a URL's path, kept with a slash before it and none after. */
static bool set_prefix(const struct assignment *assignment, struct error *cause)
{
    struct bytes path = bytes_skip(assignment->value, bytes_start_with(assignment->value, BYTES("/")));
    while (path.size && path.data[path.size - 1] == '/')
        path.size--;
    clear_string(assignment->field);
    *(char **)assignment->field = xformat("%s%.*s", path.size ? "/" : "", BYTES_ARGS(path));
    return true;
}

static bool set_url_path(const struct assignment *assignment, struct error *cause)
{
    return bytes_start_with(assignment->value, BYTES("/")) ? set_string(assignment, cause)
                                                           : refuse(assignment, "a path that begins with /", cause);
}

static bool set_none(const struct assignment *assignment, struct error *cause)
{
    if (!bytes_equal(assignment->value, BYTES("none")))
        return refuse(assignment, "none", cause);
    assignment->option->kind->clear(assignment->field);
    return true;
}

/* The port defaults to the cluster port. Returns NULL unless the value is a valid host. */
static char *read_endpoint(const struct assignment *assignment, struct error *cause)
{
    enum { HOST_SIZE_MAX = 240 };
    struct bytes value = assignment->value, rest = value;
    bool bracketed = bytes_start_with(value, BYTES("["));
    struct bytes host = bytes_take_word(&rest, bracketed ? ']' : ':');
    bool has_port = rest.size > 0;
    bool valid = host.size > (size_t)bracketed && host.size <= HOST_SIZE_MAX && !memchr(host.data, ' ', host.size);
    int64_t port;
    if (bracketed && has_port)
        valid = valid && bytes_take_word(&rest, ':').size == 0;
    if (has_port)
        valid = valid && config_parse_integer(rest, &port) && port > 0 && port <= UINT16_MAX;
    if (valid && (has_port || value.size == host.size + bracketed))
        return xformat("%.*s%s", BYTES_ARGS(value), has_port ? "" : ":25672");
    refuse(assignment, "a host and a port, as in node1.example:25672, 10.0.0.1:25672 or [::1]:25672", cause);
    return NULL;
}

static bool set_endpoint(const struct assignment *assignment, struct error *cause)
{
    clear_string(assignment->field);
    return (*(char **)assignment->field = read_endpoint(assignment, cause)) != NULL;
}

static bool add_endpoint(const struct assignment *assignment, struct error *cause)
{
    char *endpoint = read_endpoint(assignment, cause);
    if (endpoint)
        RING_PUSH(assignment->field, char *) = endpoint;
    return endpoint != NULL;
}

static bool set_limit(const struct assignment *assignment, struct error *cause)
{
    struct limit *limit = assignment->field;
    limit->is_set = !bytes_equal(assignment->value, BYTES("infinity"));
    return !limit->is_set || bytes_to_u64(assignment->value, &limit->value) ||
           refuse(assignment, "infinity or an integer", cause);
}

static void clear_pattern(void *field)
{
    pattern_free(*(struct pattern **)field);
    *(struct pattern **)field = NULL;
}

static bool set_pattern(const struct assignment *assignment, struct error *cause)
{
    return (*(struct pattern **)assignment->field = pattern_compile(assignment->value, cause)) != NULL;
}

static bool set_interception(const struct assignment *assignment, struct error *cause)
{
    bool overwrites;
    bool ok = read_boolean(assignment, &overwrites, cause);
    *(int64_t *)assignment->field = overwrites ? INTERCEPT_ALWAYS : INTERCEPT_IF_ABSENT;
    return ok;
}

static bool set_proxy_protocol(const struct assignment *assignment, struct error *cause)
{
    bool enabled;
    bool ok = read_boolean(assignment, &enabled, cause);
    *(enum proxy_protocol *)assignment->field = enabled ? PROXY_PROTOCOL_REQUIRED : PROXY_PROTOCOL_OFF;
    return ok;
}

static void clear_values(void *field)
{
    named_values_clear(field);
}

static bool add_value(const struct assignment *assignment, struct error *cause)
{
    named_values_add(assignment->field, assignment->name, assignment->value);
    return true;
}

/* The name is that of a group, a dot, and one of the option's words. */
static bool add_to_group(const struct assignment *assignment, struct error *cause)
{
    struct assignment key = {assignment->option, .value = assignment->name};
    bytes_take_word(&key.value, '.');
    return (bytes_find_word(key.option->words, key.value) >= 0 || read_word(&key, &(int64_t){0}, cause)) &&
           add_value(assignment, cause);
}

const struct option_kind as_limit = {set_limit, NULL}, as_pattern = {set_pattern, clear_pattern};
const struct option_kind as_interception = {set_interception, NULL}, as_proxy_protocol = {set_proxy_protocol, NULL};
const struct option_kind as_values = {add_value, clear_values}, as_no_values = {set_none, clear_values};
const struct option_kind as_groups = {add_to_group, clear_values};
const struct option_kind as_endpoint = {set_endpoint, clear_string}, as_endpoints = {add_endpoint, clear_names};
/* Anything else could never equal an Origin header, and would shut out the pages that it is meant for. */
static bool add_origin(const struct assignment *assignment, struct error *cause)
{
    struct bytes rest = assignment->value;
    bytes_take_word(&rest, ':');
    bool has_scheme = bytes_start_with(rest, BYTES("//"));
    rest = bytes_skip(rest, has_scheme ? 2 : 0);
    struct bytes host = bytes_take_word(&rest, '/');
    bool is_origin = has_scheme && host.size && !memchr(host.data, '*', host.size) && !rest.size;
    if (!is_origin && !bytes_has_word(BYTES("* null"), ' ', assignment->value))
        return refuse(assignment, "* or one origin without a path, as in https://app.example.com", cause);
    return add_value(assignment, cause);
}

const struct option_kind as_integer = {set_integer, NULL}, as_automatic = {set_automatic, NULL},
                         as_timeout = {set_timeout, NULL};
const struct option_kind as_seconds = {set_seconds, NULL}, as_optional_boolean = {set_optional_boolean, NULL};
const struct option_kind as_size = {set_size, NULL}, as_binary_size = {set_size, NULL};
const struct option_kind as_boolean = {set_boolean, NULL}, as_log_level = {set_log_level, NULL};
const struct option_kind as_string = {set_string, clear_string}, as_password = {set_password, clear_string};
const struct option_kind as_tag = {set_tag, clear_string};
const struct option_kind as_name = {set_name, clear_names}, as_no_names = {set_none, clear_names};
const struct option_kind as_listener = {set_listener, clear_listeners};
const struct option_kind as_no_listeners = {set_none, clear_listeners};
const struct option_kind as_share = {set_share, NULL}, as_word = {set_word, NULL};
const struct option_kind as_flag = {set_flag, clear_flags};
const struct option_kind as_cipher = {set_cipher, clear_string};
const struct option_kind as_host = {set_host, NULL}, as_prefix = {set_prefix, clear_string};
const struct option_kind as_url_path = {set_url_path, clear_string}, as_origin = {add_origin, clear_values};
