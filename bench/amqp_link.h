/* amqp_link.h: an AMQP 0-9-1 connection with one channel, as a client. It shares no code with the broker's side, which
 * it checks.
 * Failure: after a call that the broker refused, the channel is open again. Any other failure breaks the link. */
#pragma once

#include "core/base/scanner.h"
#include "transport.h"

enum frame_type { FRAME_NONE, FRAME_METHOD, FRAME_HEADER, FRAME_BODY, FRAME_HEARTBEAT = 8 };
enum { FRAME_HEAD = 7, FRAME_END = 0xCE, LINK_CHANNEL = 1, CLASS_CONNECTION = 10, CLASS_BASIC = 60 };

/* The class and the method. The answer to a call has the next number. */
enum method {
    CONNECTION_START = 10 << 16 | 10,
    CONNECTION_TUNE = 10 << 16 | 30,
    CONNECTION_OPEN = 10 << 16 | 40,
    CONNECTION_CLOSE = 10 << 16 | 50,
    CHANNEL_OPEN = 20 << 16 | 10,
    CHANNEL_CLOSE = 20 << 16 | 40,
    EXCHANGE_DECLARE = 40 << 16 | 10,
    QUEUE_DECLARE = 50 << 16 | 10,
    QUEUE_BIND = 50 << 16 | 20,
    QUEUE_DELETE = 50 << 16 | 40,
    BASIC_QOS = 60 << 16 | 10,
    BASIC_CONSUME = 60 << 16 | 20,
    BASIC_CANCEL = 60 << 16 | 30,
    BASIC_PUBLISH = 60 << 16 | 40,
    BASIC_RETURN = 60 << 16 | 50,
    BASIC_DELIVER = 60 << 16 | 60,
    BASIC_ACK = 60 << 16 | 80,
    BASIC_NACK = 60 << 16 | 120,
    CONFIRM_SELECT = 85 << 16 | 10,
};

struct amqp_link {
    struct transport transport;
    uint32_t frame_max;
    uint16_t refusal; /* The reply code with which the last call was refused, or 0. */
    bool is_broken;
};

/* Needs amqp_link_close() even if it fails. */
bool amqp_link_open(struct amqp_link *link, const struct target *target, const char *ca_file, struct error *err);
/* Unless the link is broken, it first waits until the broker has dealt with all that was sent. */
void amqp_link_close(struct amqp_link *link);
/* Ends the method that was begun at `start` of the output, sends it, and waits for its answer. */
bool amqp_link_call(struct amqp_link *link, size_t start, struct error *err);
/* Says what a method that was not expected means. Returns false. */
bool amqp_fail_on(uint32_t method, struct scanner *fields, struct error *err);

/* These return the `start` for amqp_end_frame(). */
size_t amqp_begin_frame(struct buffer *out, enum frame_type type, uint16_t channel);
size_t amqp_begin_method(struct buffer *out, uint32_t method);
void amqp_end_frame(struct buffer *out, size_t start);

/* Adds an entry of a field table: as a number or a boolean if it reads as one, and as text if not. */
void amqp_add_guessed(struct buffer *out, struct bytes key, struct bytes value);

/* Takes the next frame but a heartbeat from `in`. Returns FRAME_NONE if it has not come whole, and -1 if it is broken.
 */
static inline int amqp_take_frame(struct bytes *in, struct bytes *payload)
{
    while (in->size > FRAME_HEAD) {
        size_t size = load_u32(in->data + 3);
        uint8_t type = in->data[0];
        if (in->size - FRAME_HEAD <= size)
            break;
        if (type == FRAME_NONE || in->data[FRAME_HEAD + size] != FRAME_END)
            return -1;
        *payload = (struct bytes){in->data + FRAME_HEAD, size};
        *in = bytes_skip(*in, FRAME_HEAD + size + 1);
        if (type != FRAME_HEARTBEAT)
            return type;
    }
    return FRAME_NONE;
}
