#include "core/base/percent.h"

#include <ctype.h>

#include "core/base/scanner.h"

static const uint8_t hex_digits[] = "0123456789ABCDEF";

int hex_digit_value(uint8_t digit)
{
    if (!isxdigit(digit))
        return -1;
    return isdigit(digit) ? digit - '0' : tolower(digit) - 'a' + 10;
}

uint8_t *percent_encode(uint8_t *at, struct bytes text)
{
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        if (isalnum(byte) || byte == '-' || byte == '.' || byte == '_' || byte == '~')
            at = put_u8(at, byte);
        else
            at = put_u8(put_u8(put_u8(at, '%'), hex_digits[byte >> 4]), hex_digits[byte & 0xF]);
    }
    return at;
}

bool percent_decode(struct bytes text, uint8_t *space, size_t capacity, struct bytes *decoded)
{
    struct scanner in = scanner_of(text);
    size_t size = 0;
    while (in.rest.size) {
        uint8_t byte = scan_u8(&in);
        if (byte == '%') {
            int high = hex_digit_value(scan_u8(&in));
            int low = hex_digit_value(scan_u8(&in));
            if (high < 0 || low < 0)
                return false;
            byte = (uint8_t)(high << 4 | low);
        }
        if (size == capacity)
            return false;
        space[size++] = byte;
    }
    *decoded = (struct bytes){space, size};
    return true;
}
