#include "policy/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/base/buffer.h"
#include "core/base/logger.h"

/* PCRE2 counts its steps anew at each place where it tries a match. */
enum { STEPS_AT_ONE_PLACE = 100000, STEPS_IN_ALL = 1000000, HEAP_LIMIT_KIB = 1024, HYPHENS_ESCAPED_MAX = 64 };

struct pattern {
    pcre2_code *code;
    bool is_anchored;
};

static pcre2_code *compile(struct bytes source, uint32_t extra_options, int *code, PCRE2_SIZE *offset)
{
    pcre2_compile_context *context = xcheck(pcre2_compile_context_create(NULL));
    pcre2_set_compile_extra_options(context, extra_options);
    pcre2_code *compiled =
        pcre2_compile(source.size ? source.data : BYTES("").data, source.size, 0, code, offset, context);
    pcre2_compile_context_free(context);
    return compiled;
}

/* RabbitMQ uses PCRE1, to which an unknown escape is a literal, and so is a hyphen beside a class, as in [\w-.]. */
static pcre2_code *compile_as_pcre1(struct bytes source)
{
    struct buffer text = {0};
    buffer_add(&text, source);
    pcre2_code *compiled = NULL;
    for (unsigned escaped = 0; escaped <= HYPHENS_ESCAPED_MAX; escaped++) {
        int code;
        PCRE2_SIZE offset;
        compiled = compile(buffer_bytes(&text), PCRE2_EXTRA_BAD_ESCAPE_IS_LITERAL, &code, &offset);
        const uint8_t *hyphen = !compiled && code == PCRE2_ERROR_CLASS_INVALID_RANGE
                                    ? memrchr(text.data, '-', MIN(offset + 1, text.size))
                                    : NULL;
        if (!hyphen)
            break;
        size_t at = (size_t)(hyphen - text.data);
        buffer_extend(&text, 1);
        memmove(text.data + at + 1, text.data + at, text.size - at - 1);
        text.data[at] = '\\';
    }
    buffer_free(&text);
    return compiled;
}

bool pattern_needs_pcre1(struct bytes source)
{
    pcre2_code *strict = compile(source, 0, &(int){0}, &(PCRE2_SIZE){0});
    pcre2_code *lenient = strict ? NULL : compile_as_pcre1(source);
    bool needs = lenient != NULL;
    pcre2_code_free(strict);
    pcre2_code_free(lenient);
    return needs;
}

struct pattern *pattern_compile(struct bytes source, struct error *err)
{
    int code;
    PCRE2_SIZE offset;
    pcre2_code *compiled = compile(source, 0, &code, &offset);
    if (!compiled && !(compiled = compile_as_pcre1(source))) {
        PCRE2_UCHAR text[128];
        pcre2_get_error_message(code, text, sizeof text);
        error_format(err, ERROR_INVALID, "invalid regular expression '%.*s': %s at offset %zu", BYTES_ARGS(source),
                     (const char *)text, offset);
        return NULL;
    }
    struct pattern *pattern = xmalloc(sizeof *pattern);
    uint32_t options = 0;
    pcre2_pattern_info(compiled, PCRE2_INFO_ALLOPTIONS, &options);
    *pattern = (struct pattern){compiled, options & PCRE2_ANCHORED};
    return pattern;
}

void pattern_free(struct pattern *pattern)
{
    if (pattern)
        pcre2_code_free(pattern->code);
    free(pattern);
}

struct match_space {
    pcre2_match_data *data;
    pcre2_match_context *limits;
};

static int match_in(struct match_space *space, const struct pattern *pattern, struct bytes name)
{
    if (!space->data) {
        space->data = xcheck(pcre2_match_data_create(1, NULL));
        space->limits = xcheck(pcre2_match_context_create(NULL));
        pcre2_set_heap_limit(space->limits, HEAP_LIMIT_KIB);
    }
    size_t places = pattern->is_anchored ? 1 : name.size + 1;
    pcre2_set_match_limit(space->limits, (uint32_t)MIN(STEPS_AT_ONE_PLACE, STEPS_IN_ALL / places));
    return pcre2_match(pattern->code, name.size ? name.data : BYTES("").data, name.size, 0, 0, space->data,
                       space->limits);
}

static int match(const struct pattern *pattern, struct bytes name)
{
    /* Shared by all patterns, on the loop thread, because the match data keeps a large scratch area. */
    static struct match_space space;
    return match_in(&space, pattern, name);
}

bool pattern_try(const struct pattern *pattern, struct bytes name, bool *matches, struct error *err)
{
    struct match_space space = {0};
    int result = match_in(&space, pattern, name);
    pcre2_match_data_free(space.data);
    pcre2_match_context_free(space.limits);
    *matches = result >= 0;
    return result >= PCRE2_ERROR_NOMATCH || error_set(err, ERROR_INVALID, "a pattern is too costly to match");
}

bool pattern_matches_secret(const struct pattern *pattern, struct bytes secret)
{
    return match(pattern, secret) >= 0;
}

bool pattern_matches(const struct pattern *pattern, struct bytes name)
{
    int result = match(pattern, name);
    if (result < 0 && result != PCRE2_ERROR_NOMATCH)
        logger_limited(LOGGER_WARNING, "a pattern is too costly to match against '%.*s', and is taken not to match",
                       BYTES_ARGS(name));
    return result >= 0;
}
