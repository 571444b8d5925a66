/* selector.h: the messages that an operator searches for, or wants moved. */
#pragma once

#include "core/message/message.h"

/* Both are borrowed. A zeroed selector matches every message. */
struct message_selector {
    struct bytes headers;  /* A field table. A message must have each entry, as message_header_text() spells it. */
    struct bytes contains; /* Its body must contain these bytes. */
};

static inline bool selector_is_set(struct message_selector selector)
{
    return selector.headers.size || selector.contains.size;
}

bool selector_matches(struct message_selector selector, const struct message *message);
