#include "core/base/size.h"

#include <ctype.h>

static bool drop_last(struct bytes *text, char lower_case)
{
    bool found = text->size && tolower(text->data[text->size - 1]) == lower_case;
    text->size -= found;
    return found;
}

static bool parse_multiple(struct bytes digits, int64_t unit, int64_t *value)
{
    uint64_t count;
    return bytes_to_u64(digits, &count) && !__builtin_mul_overflow(count, unit, value);
}

bool size_parse(struct bytes text, int64_t kilo, int64_t *value)
{
    if (parse_multiple(text, 1, value))
        return true;
    drop_last(&text, 'b');
    if (drop_last(&text, 'i'))
        kilo = KIB;
    int64_t unit = kilo;
    for (const char *prefix = "kmgt"; *prefix; prefix++, unit *= kilo)
        if (drop_last(&text, *prefix))
            return parse_multiple(text, unit, value);
    return false;
}
