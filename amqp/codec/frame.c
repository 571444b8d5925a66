#include "amqp/codec/frame.h"

#include <stdio.h>

struct reply_code reply_code_of(enum error_code code)
{
    static const struct reply_code codes[ERROR_CODE_COUNT] = {
        [ERROR_FORCED_CLOSE] = {320, "CONNECTION_FORCED"},
        [ERROR_DENIED] = {403, "ACCESS_REFUSED"},
        [ERROR_PENDING] = {403, "ACCESS_REFUSED"},
        [ERROR_NOT_FOUND] = {404, "NOT_FOUND"},
        [ERROR_EXISTS] = {405, "RESOURCE_LOCKED"},
        [ERROR_CONFLICT] = {405, "RESOURCE_LOCKED"},
        [ERROR_INVALID] = {406, "PRECONDITION_FAILED"},
        [ERROR_BAD_FRAME] = {501, "FRAME_ERROR"},
        [ERROR_SYNTAX] = {502, "SYNTAX_ERROR"},
        [ERROR_UNKNOWN_COMMAND] = {503, "COMMAND_INVALID"},
        [ERROR_BAD_STATE] = {504, "CHANNEL_ERROR"},
        [ERROR_UNEXPECTED_FRAME] = {505, "UNEXPECTED_FRAME"},
        [ERROR_UNAVAILABLE] = {506, "RESOURCE_ERROR"},
        [ERROR_NOT_ALLOWED] = {530, "NOT_ALLOWED"},
        [ERROR_UNSUPPORTED] = {540, "NOT_IMPLEMENTED"},
        [ERROR_INTERNAL] = {541, "INTERNAL_ERROR"},
    };
    return codes[code];
}

void frame_add_method(struct buffer *out, uint16_t channel, enum method method, const union method_argument *arguments)
{
    frame_put_header(buffer_extend(out, FRAME_HEADER_SIZE), FRAME_METHOD, channel, 0);
    size_t payload = out->size;
    method_encode(out, method, arguments);
    buffer_end_long(out, payload);
    buffer_add_u8(out, FRAME_END);
}

void frame_add_close(struct buffer *out, uint16_t channel, const struct error *err, enum method cause)
{
    char text[sizeof err->text + 32];
    size_t size = (size_t)snprintf(text, sizeof text, "%s - %s", reply_code_of(err->code).name, err->text);
    if (size > UINT8_MAX) {
        size = text_cut(text, UINT8_MAX - 3);
        put_bytes((uint8_t *)text + size, BYTES("..."));
        size += 3;
    }
    /* The text may quote a client's bytes, and clients decode it as UTF-8. */
    struct bytes reply = {(uint8_t *)text, size};
    for (size_t valid; (valid = bytes_utf8_prefix(reply)) < size;)
        text[valid] = '?';
    frame_add_method(out, channel, channel ? CHANNEL_CLOSE : CONNECTION_CLOSE,
                     ARGUMENTS({reply_code_of(err->code).number}, {.string = reply}, {cause >> 16}, {cause & 0xFFFF}));
}

void frame_add_heartbeat(struct buffer *out)
{
    put_u8(frame_put_header(buffer_extend(out, FRAME_OVERHEAD), FRAME_HEARTBEAT, 0, 0), FRAME_END);
}

static ALWAYS_INLINE uint8_t *put_content_header(uint8_t *at, uint16_t channel, const struct message *message)
{
    struct bytes properties = message_properties(message);
    at = put_u16(
        put_u16(frame_put_header(at, FRAME_HEADER, channel, CONTENT_HEADER_SIZE + properties.size), CLASS_BASIC), 0);
    return put_u8(put_bytes(put_u64(at, message->body_size), properties), FRAME_END);
}

static ALWAYS_INLINE uint8_t *put_body(uint8_t *at, uint16_t channel, struct bytes piece)
{
    return put_u8(put_bytes(frame_put_header(at, FRAME_BODY, channel, piece.size), piece), FRAME_END);
}

void frame_add_content_header(struct buffer *out, uint16_t channel, const struct message *message)
{
    put_content_header(buffer_extend(out, FRAME_OVERHEAD + CONTENT_HEADER_SIZE + (size_t)message->properties_size),
                       channel, message);
}

void frame_add_body(struct buffer *out, uint16_t channel, struct bytes piece)
{
    put_body(buffer_extend(out, FRAME_OVERHEAD + piece.size), channel, piece);
}

void frame_add_content(struct buffer *out, uint16_t channel, const struct message *message, size_t frame_max)
{
    struct bytes body = message_body(message);
    size_t piece_max = frame_max - FRAME_OVERHEAD, header_size = CONTENT_HEADER_SIZE + (size_t)message->properties_size;
    size_t frames = body.size <= piece_max ? 2 : 2 + body.size / piece_max;
    uint8_t *at = buffer_reserve(out, header_size + body.size + frames * FRAME_OVERHEAD);

    at = put_content_header(at, channel, message);
    while (body.size) {
        struct bytes piece = {body.data, MIN(body.size, piece_max)};
        at = put_body(at, channel, piece);
        body = bytes_skip(body, piece.size);
    }
    buffer_commit(out, at);
}
