#include "broker/model/name.h"

#include <stdio.h>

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

struct bytes name_pair(struct name_pair *space, struct bytes first, struct bytes second)
{
    assert(first.size <= UINT8_MAX && second.size <= UINT8_MAX);
    uint8_t *end = put_bytes(put_bytes(put_u8(space->data, (uint8_t)first.size), first), second);
    return (struct bytes){space->data, (size_t)(end - space->data)};
}

bool name_not_found(const char *kind, struct bytes name, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "%s '%.*s' does not exist", kind, BYTES_ARGS(name));
}

struct name message_id_format(uint64_t queue_id, uint64_t offset)
{
    struct name id;
    id.size = (uint8_t)snprintf((char *)id.data, sizeof id.data, "%ju-%ju", (uintmax_t)queue_id, (uintmax_t)offset);
    return id;
}

bool message_id_parse(struct bytes id, uint64_t queue_id, uint64_t *offset)
{
    uint64_t named;
    return bytes_to_u64(bytes_take_word(&id, '-'), &named) && named == queue_id && bytes_to_u64(id, offset);
}
