/* name.h: the names of queues, exchanges and consumers. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/error.h"

#define RESERVED_PREFIX BYTES("amq.")

/* A name with room for its bytes. */
struct name {
    uint8_t size;
    uint8_t data[UINT8_MAX];
};

static inline struct bytes name_bytes(const struct name *name)
{
    return (struct bytes){name->data, name->size};
}

/* The name under which RabbitMQ would declare it: without line ends. `text` has at most 255 bytes. */
struct name name_clean(struct bytes text);
/* The prefix, a dash, and 22 random characters. */
struct name name_generate(const char *prefix);

/* Room for a hash key made of two names: the size of the first, and then both. */
struct name_pair {
    uint8_t data[1 + 2 * UINT8_MAX];
};

struct bytes name_pair(struct name_pair *space, struct bytes first, struct bytes second);

/* Fills `err` as in "user 'x' does not exist", and returns false. */
bool name_not_found(const char *kind, struct bytes name, struct error *err);

/* Names a message for operators. It includes its queue's id, so that it fits no later queue of the same name. */
struct name message_id_format(uint64_t queue_id, uint64_t offset);
/* Returns false if the id is malformed, or is of another queue. */
bool message_id_parse(struct bytes id, uint64_t queue_id, uint64_t *offset);

/* Keeps the first 255 bytes, as they are. */
static inline struct name name_copy(struct bytes text)
{
    struct name name = {.size = (uint8_t)MIN(text.size, UINT8_MAX)};
    put_bytes(name.data, (struct bytes){text.data, name.size});
    return name;
}
