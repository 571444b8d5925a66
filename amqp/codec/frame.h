/* frame.h: AMQP 0-9-1 frames.
 *
 *   u8 type | u16 channel | u32 payload size | payload | u8 0xCE
 */
#pragma once

#include "amqp/codec/method.h"
#include "core/message/message.h"

enum frame_type { FRAME_METHOD = 1, FRAME_HEADER, FRAME_BODY, FRAME_HEARTBEAT = 8 };

enum {
    FRAME_HEADER_SIZE = 7,
    FRAME_OVERHEAD = 8,
    FRAME_END = 0xCE,
    FRAME_MAX_LOWEST = 8192, /* The least that can be negotiated, and the limit until then. */
    CONTENT_HEADER_SIZE = 12,
    REPLY_NO_ROUTE = 312,
    REPLY_HARD_ERROR_MIN = 500, /* From here on, a reply code closes the connection and not only a channel. */
};

struct frame {
    uint8_t type;
    uint16_t channel;
    struct bytes payload;
};

/* Reads the header that `at` points to. The payload may not have arrived yet. */
static inline struct frame frame_at(const uint8_t *at)
{
    return (struct frame){at[0], load_u16(at + 1), {at + FRAME_HEADER_SIZE, load_u32(at + 3)}};
}

/* A frame that was read with frame_at(), as it came. */
static inline struct bytes frame_bytes(struct frame frame)
{
    return (struct bytes){frame.payload.data - FRAME_HEADER_SIZE, frame.payload.size + FRAME_OVERHEAD};
}

/* Takes a frame if all of it is there and it is like `wanted`, whose size is the greatest allowed. Else `in` fails. */
static ALWAYS_INLINE struct bytes frame_scan_like(struct scanner *in, struct frame wanted)
{
    if (in->rest.size >= FRAME_OVERHEAD) {
        struct frame frame = frame_at(in->rest.data);
        /* GCC would compare the two structs' members as one word, by way of memory, which stalls the processor. */
        if (in->rest.data[0] == wanted.type && load_u16(in->rest.data + 1) == wanted.channel &&
            frame.payload.size <= MIN(wanted.payload.size, in->rest.size - FRAME_OVERHEAD) &&
            frame.payload.data[frame.payload.size] == FRAME_END) {
            scan_bytes(in, frame_bytes(frame).size);
            return frame.payload;
        }
    }
    scanner_fail(in);
    return BYTES("");
}

static inline uint8_t *frame_put_header(uint8_t *at, enum frame_type type, uint16_t channel, size_t size)
{
    return put_u32(put_u16(put_u8(at, (uint8_t)type), channel), (uint32_t)size);
}

static inline size_t frame_properties_max(size_t frame_max)
{
    return frame_max - FRAME_OVERHEAD - CONTENT_HEADER_SIZE;
}

struct reply_code {
    uint16_t number;
    const char *name; /* Such as "NOT_FOUND". */
};

struct reply_code reply_code_of(enum error_code code);

void frame_add_method(struct buffer *out, uint16_t channel, enum method method, const union method_argument *arguments);
/* Adds connection.close for channel zero, and otherwise channel.close. */
void frame_add_close(struct buffer *out, uint16_t channel, const struct error *err, enum method cause);
void frame_add_heartbeat(struct buffer *out);
/* The header and body frames of a message. */
void frame_add_content(struct buffer *out, uint16_t channel, const struct message *message, size_t frame_max);
/* As frame_add_content(), one frame at a time. */
void frame_add_content_header(struct buffer *out, uint16_t channel, const struct message *message);
void frame_add_body(struct buffer *out, uint16_t channel, struct bytes piece);
