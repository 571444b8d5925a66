#include "auth/oauth2/grants.h"

#include "core/base/percent.h"
#include "core/base/scanner.h"

enum { SYMBOL_ANY = UINT8_MAX + 1, SYMBOL_VHOST, SYMBOL_SIZE = 2 };

struct grant {
    enum access access;
    bool has_key;
    struct bytes vhost, name, key;
};

/* ---- Compiling ---- */

/* A claim's value is taken literally, so that a user who can choose it cannot widen the scope. */
static bool add_variable(struct buffer *out, struct bytes name, const struct jwt *token)
{
    if (bytes_equal(name, BYTES("vhost"))) {
        buffer_add_u16(out, SYMBOL_VHOST);
        return true;
    }
    struct bytes value = jwt_claim(token, name);
    if (value.size == 0 || value.size > UINT8_MAX)
        return false;
    for (size_t i = 0; i < value.size; i++)
        buffer_add_u16(out, value.data[i]);
    return true;
}

static bool add_symbol(struct buffer *out, struct scanner *in, const struct jwt *token)
{
    uint8_t byte = scan_u8(in);
    if (byte == '{')
        return memchr(in->rest.data, '}', in->rest.size) && add_variable(out, bytes_take_word(&in->rest, '}'), token);
    if (byte == '%') {
        int high = hex_digit_value(scan_u8(in)), low = hex_digit_value(scan_u8(in));
        if (high < 0 || low < 0)
            return false;
        buffer_add_u16(out, (uint16_t)(high << 4 | low));
    } else if (byte == '*') {
        buffer_add_u16(out, SYMBOL_ANY);
    } else {
        /* RabbitMQ decodes a pattern like the value of a form. */
        buffer_add_u16(out, byte == '+' ? ' ' : byte);
    }
    return true;
}

static bool add_pattern(struct buffer *out, struct bytes pattern, const struct jwt *token)
{
    size_t start = buffer_begin_long(out);
    for (struct scanner in = scanner_of(pattern); in.rest.size && out->size <= GRANTS_SIZE_MAX;)
        if (!add_symbol(out, &in, token))
            return false;
    buffer_end_long(out, start);
    return true;
}

void grants_add(struct buffer *grants, struct bytes scope, const struct jwt *token)
{
    struct bytes verb = bytes_take_word(&scope, ':');
    enum access access = 0;
    while (access < ACCESS_COUNT && !bytes_equal(verb, bytes_of(access_name(access))))
        access++;
    size_t slashes = 0, start = grants->size;
    for (size_t i = 0; i < scope.size; i++)
        slashes += scope.data[i] == '/';
    if (access == ACCESS_COUNT || slashes < 1 || slashes > 2 || start > GRANTS_SIZE_MAX)
        return;
    buffer_add_u8(grants, (uint8_t)access);
    buffer_add_u8(grants, slashes == 2);
    bool ok = true;
    for (int part = 0; part < 3 && ok; part++)
        ok = add_pattern(grants, bytes_take_word(&scope, '/'), token);
    if (!ok)
        grants->size = start;
}

/* ---- Checking ---- */

/* After a mismatch, only the latest wildcard takes one more byte, so the time is at most the product of the sizes. */
static bool matches(struct bytes pattern, struct bytes text, struct bytes vhost)
{
    struct bytes retry_pattern = {0}, retry_text = {0};
    while (pattern.size || text.size) {
        uint16_t symbol = pattern.size ? load_u16(pattern.data) : 0;
        uint8_t byte = (uint8_t)symbol;
        struct bytes literal = symbol == SYMBOL_VHOST ? vhost : (struct bytes){&byte, 1};
        if (symbol == SYMBOL_ANY) {
            retry_pattern = pattern = bytes_skip(pattern, SYMBOL_SIZE);
            retry_text = text;
            if (pattern.size == 0)
                return true;
        } else if (pattern.size && bytes_start_with(text, literal)) {
            pattern = bytes_skip(pattern, SYMBOL_SIZE);
            text = bytes_skip(text, literal.size);
        } else if (retry_text.size) {
            pattern = retry_pattern;
            text = retry_text = bytes_skip(retry_text, 1);
        } else {
            return false;
        }
    }
    return true;
}

static struct grant scan_grant(struct scanner *in)
{
    struct grant grant = {.access = scan_u8(in)};
    grant.has_key = scan_u8(in);
    grant.vhost = scan_long(in);
    grant.name = scan_long(in);
    grant.key = scan_long(in);
    return grant;
}

static bool allows(const struct grant *grant, const struct access_question *question)
{
    struct bytes vhost = question->vhost;
    if (question->subject == ACCESS_TO_VHOST)
        return matches(grant->vhost, vhost, vhost);
    if (grant->access != question->access || !matches(grant->vhost, vhost, vhost) ||
        !matches(grant->name, question->name, vhost))
        return false;
    if (question->subject == ACCESS_TO_ALL_TOPICS)
        return grant->key.size == SYMBOL_SIZE && load_u16(grant->key.data) == SYMBOL_ANY;
    return question->subject != ACCESS_TO_TOPIC ||
           (grant->has_key && matches(grant->key, question->routing_key, vhost));
}

bool grants_allow(struct bytes grants, const struct access_question *question)
{
    for (struct scanner in = scanner_of(grants); in.rest.size;) {
        struct grant grant = scan_grant(&in);
        if (allows(&grant, question))
            return true;
    }
    return false;
}

bool grant_pattern_matches(struct bytes pattern, struct bytes name, const struct jwt *token)
{
    struct buffer compiled = {0};
    bool is_match = add_pattern(&compiled, pattern, token) && compiled.size <= GRANTS_SIZE_MAX &&
                    matches(bytes_skip(buffer_bytes(&compiled), sizeof(uint32_t)), name, BYTES(""));
    buffer_free(&compiled);
    return is_match;
}

/* ---- For operators ---- */

static void describe_pattern(struct buffer *out, uint8_t separator, struct bytes pattern)
{
    buffer_add_u8(out, separator);
    for (struct scanner in = scanner_of(pattern); in.rest.size;) {
        uint16_t symbol = scan_u16(&in);
        uint8_t byte = (uint8_t)symbol;
        if (symbol > UINT8_MAX)
            buffer_add(out, symbol == SYMBOL_ANY ? BYTES("*") : BYTES("{vhost}"));
        else
            buffer_commit(out, percent_encode(buffer_reserve(out, PERCENT_ESCAPE_SIZE), (struct bytes){&byte, 1}));
    }
}

void grants_describe(struct bytes grants, struct buffer *out)
{
    for (struct scanner in = scanner_of(grants); in.rest.size;) {
        struct grant grant = scan_grant(&in);
        buffer_format(out, "%s%s", out->size ? " " : "", access_name(grant.access));
        describe_pattern(out, ':', grant.vhost);
        describe_pattern(out, '/', grant.name);
        if (grant.has_key)
            describe_pattern(out, '/', grant.key);
    }
}
