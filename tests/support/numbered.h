/* numbered.h: messages whose every byte follows from a number and a size, so that a delivery can be checked alone. */
#pragma once

#include "core/message/message.h"

enum { NUMBERED_SIZE_MIN = 16, NUMBERED_SIZE_MAX = 512 * 1024 };

struct numbered {
    uint64_t number;
    uint32_t size; /* Of the body. */
    uint8_t priority;
    bool transient;
    uint8_t key; /* Unless it is zero, it goes into the header `key`. */
};

/* Set by tests in which messages get another exchange or routing key on their way. */
extern bool numbered_may_be_readdressed;

struct message *numbered_create(struct numbered numbered);
/* Returns false if the message is not as numbered_create() made it, headers aside. */
bool numbered_read(const struct message *message, struct numbered *numbered);
/* How its body begins, to search a file for. It lasts until the next call. */
struct bytes numbered_mark(uint64_t number);
/* The integer under that header, or zero. */
uint64_t numbered_header(const struct message *message, const char *key);
