#include "support/wire.h"

#include <string.h>

#include "support/check.h"
#include "support/raw.h"
#include "support/scratch.h"

static amqp_bytes_t string_of(const char *text)
{
    return text ? raw_join(raw_number(strlen(text), 2), bytes_of(text)) : RAW("\xff\xff");
}

static amqp_bytes_t pair_of(const char *word)
{
    const char *sign = strchr(word, '=');
    CHECK(sign);
    return raw_join(string_of(text_format("%.*s", (int)(sign - word), word)), string_of(sign + 1));
}

static amqp_bytes_t array_of(const char *words, amqp_bytes_t (*encode)(const char *))
{
    amqp_bytes_t items = RAW("");
    size_t count = 0;
    for (const char **word = text_words(words); *word; word++, count++)
        items = raw_join(items, encode(*word));
    return raw_join(raw_number(count, 4), items);
}

static amqp_bytes_t sized(amqp_bytes_t bytes)
{
    return raw_join(raw_number(bytes.len, 4), bytes);
}

amqp_bytes_t wire(const char *layout, ...)
{
    amqp_bytes_t out = RAW("");
    va_list arguments;
    va_start(arguments, layout);
    for (; *layout; layout++) {
        if (*layout == '8')
            out = raw_join(out, raw_number(va_arg(arguments, uint64_t), 8));
        else if (*layout == 's')
            out = raw_join(out, string_of(va_arg(arguments, const char *)));
        else if (*layout == 'b')
            out = raw_join(out, sized(va_arg(arguments, amqp_bytes_t)));
        else if (*layout == 'r')
            out = raw_join(out, va_arg(arguments, amqp_bytes_t));
        else if (*layout == 'l' || *layout == 'm')
            out = raw_join(out, array_of(va_arg(arguments, const char *), *layout == 'l' ? string_of : pair_of));
        else
            out = raw_join(out, raw_number((unsigned)va_arg(arguments, int), (size_t)(*layout - '0')));
    }
    va_end(arguments);
    return out;
}

amqp_bytes_t wire_take(amqp_bytes_t *in, size_t size)
{
    if (size > in->len)
        check_fail("a field of %zu bytes is missing from a frame that has %zu left", size, in->len);
    amqp_bytes_t taken = {size, in->bytes};
    *in = (amqp_bytes_t){in->len - size, (char *)in->bytes + size};
    return taken;
}

uint64_t wire_number(amqp_bytes_t *in, size_t size)
{
    const uint8_t *digits = wire_take(in, size).bytes;
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number = number << 8 | digits[i];
    return number;
}

const char *wire_string(amqp_bytes_t *in)
{
    return text_of(wire_take(in, wire_number(in, 2)));
}

const char *wire_list(amqp_bytes_t *in)
{
    const char *words = "";
    for (uint64_t count = wire_number(in, 4); count > 0; count--)
        words = text_append(words, wire_string(in));
    return words;
}

const char *wire_map(amqp_bytes_t *in)
{
    const char *words = "";
    for (uint64_t count = wire_number(in, 4); count > 0; count--) {
        const char *key = wire_string(in);
        words = text_append(words, text_format("%s=%s", key, wire_string(in)));
    }
    return words;
}

const char *wire_map_get(const char *map, const char *key)
{
    for (const char **word = text_words(map); *word; word++)
        if (check_matches(*word, text_format("%s=...", key)))
            return *word + strlen(key) + 1;
    check_fail("no %s in: %s", key, map);
}
