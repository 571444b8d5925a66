/* frame.h: the encoding of STOMP's frames. */
#pragma once

#include "core/base/error.h"
#include "core/message/table.h"

/* With this much, the headers also fit the usual frame of AMQP 0-9-1. */
enum { STOMP_HEAD_SIZE_MAX = 64 * 1024, STOMP_HEADER_COUNT_MAX = 256 };

struct stomp_frame {
    struct bytes command; /* Empty for a heartbeat. */
    struct bytes headers; /* A field table of strings. Of several with one name, it has the first. */
    struct bytes body;
    size_t size; /* In the input. Zero if the frame is not whole yet. */
};

struct stomp_syntax {
    size_t size_max;
    bool is_oldest; /* As in version 1.0, a value may begin with spaces, and a backslash may stand for itself. */
};

/* The headers are written to `space`. After a failure, the next frame cannot be found. */
bool stomp_parse(struct stomp_frame *frame, struct bytes input, struct stomp_syntax syntax, struct buffer *space,
                 struct error *err);

bool stomp_is_connect(const struct stomp_frame *frame);
/* NULL data if the frame has no such header. */
struct bytes stomp_header(const struct stomp_frame *frame, const char *name);
bool stomp_flag(const struct stomp_frame *frame, const char *name, bool fallback);
struct bytes stomp_trim(struct bytes text);
/* Takes a decimal number, perhaps with a sign and with spaces around it. */
bool stomp_parse_integer(struct bytes text, int64_t *number);
/* Leaves `number` as it is if there is no such header. Fails if it is no number from `min` to `max`. */
bool stomp_integer(const struct stomp_frame *frame, const char *name, int64_t min, int64_t max, int64_t *number,
                   struct error *err);

/* A frame is its command and a line feed, its headers, and then stomp_add_body(). */
void stomp_add_header(struct buffer *out, struct bytes name, struct bytes value);
void stomp_add_number(struct buffer *out, struct bytes name, uint64_t number);
void stomp_add_escaped(struct buffer *out, struct bytes text);
void stomp_add_body(struct buffer *out, struct bytes body);
