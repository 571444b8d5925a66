#include <stdarg.h>

#include "fuzz/fuzz.h"

struct ring fuzz_seeds = {.item_size = sizeof(struct bytes)};

void fuzz_seed(struct buffer *input)
{
    *(struct bytes *)ring_push(&fuzz_seeds) = literal_keep(input);
}

void fuzz_seed_bytes(struct bytes input)
{
    *(struct bytes *)ring_push(&fuzz_seeds) = bytes_copy(input);
}

bool script_next(struct scanner *script, struct step *step)
{
    step->kind = scan_u8(script);
    step->payload = scan_bytes(script, scan_u16(script));
    return !script->failed;
}

void script_add(struct buffer *script, uint8_t kind, struct bytes payload)
{
    buffer_add_u8(script, kind);
    buffer_add_u16(script, (uint16_t)payload.size);
    buffer_add(script, payload);
}

static void add_number(struct buffer *out, uint64_t value, size_t width)
{
    while (width--)
        buffer_add_u8(out, (uint8_t)(value >> 8 * width));
}

struct bytes pack(const char *layout, ...)
{
    struct buffer out = {0};
    va_list arguments;
    va_start(arguments, layout);
    for (const char *letter = layout; *letter; letter++) {
        if (*letter == '8') {
            buffer_add_u64(&out, va_arg(arguments, uint64_t));
        } else if (strchr("124", *letter)) {
            add_number(&out, va_arg(arguments, unsigned), (size_t)(*letter - '0'));
        } else {
            struct bytes bytes =
                strchr("Tr", *letter) ? va_arg(arguments, struct bytes) : bytes_of(va_arg(arguments, const char *));
            add_number(&out, bytes.size, *letter == 's' ? 1 : *letter == 'S' ? 2 : strchr("LT", *letter) ? 4 : 0);
            buffer_add(&out, bytes);
        }
    }
    va_end(arguments);
    return literal_keep(&out);
}
