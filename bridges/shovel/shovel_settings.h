/* shovel_settings.h: the value of a shovel's parameter.
 * Ownership: the settings borrow from that value. */
#pragma once

#include "bridges/definition.h"

/* Names that are not given have NULL data. */
struct shovel_end {
    struct ring uris;
    bool is_local; /* Its protocol is "local". */
    bool is_predeclared;
    struct bytes queue, exchange, key;
    struct buffer queue_arguments;
};

enum { DELETE_AFTER_NEVER = -1, DELETE_AFTER_QUEUE_LENGTH = -2 };

struct shovel_settings {
    struct shovel_end source, destination;
    struct buffer consumer_arguments;
    int64_t delete_after; /* Or a count. */
    uint16_t prefetch;
    bool no_ack, adds_forward_headers, adds_timestamp;
    uint64_t reconnect_delay; /* Milliseconds. */
    struct properties overrides;
    struct buffer space; /* For those. */
};

/* The settings must be freed after a failure too. */
void shovel_settings_read(struct shovel_settings *settings, struct fields *in);
void shovel_settings_free(struct shovel_settings *settings);
