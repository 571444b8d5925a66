/* expiration.h: a message's own time to live, which its expiration property gives in milliseconds, as text. */
#pragma once

#include "core/base/error.h"
#include "core/message/message.h"

/* Ten years, as in RabbitMQ. */
#define TTL_MAX INT64_C(315360000000)

bool expiration_parse(struct bytes text, uint64_t *ttl, struct error *err);
/* Returns UINT64_MAX if the message has no expiration. */
uint64_t expiration_of(const struct message *message);
