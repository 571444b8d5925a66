#include "broker/model/name.h"

struct name name_clean(struct bytes text)
{
    assert(text.size <= UINT8_MAX);
    struct name name = {0};
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] != '\n' && text.data[i] != '\r')
            name.data[name.size++] = text.data[i];
    return name;
}

struct name name_generate(const char *prefix)
{
    static const uint8_t alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    uint8_t random[22];
    random_fill(random, sizeof random);
    struct name name = name_clean(bytes_of(prefix));
    name.data[name.size++] = '-';
    for (size_t i = 0; i < sizeof random; i++)
        name.data[name.size++] = alphabet[random[i] % (sizeof alphabet - 1)];
    return name;
}

bool name_not_found(const char *kind, struct bytes name, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "%s '%.*s' does not exist", kind, BYTES_ARGS(name));
}
