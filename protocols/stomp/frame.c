#include "protocols/stomp/frame.h"

#include <inttypes.h>

/* ---- Reading ---- */

/* Returns false if the line is not whole. */
static bool take_line(struct bytes *rest, struct bytes *line)
{
    const uint8_t *end = rest->size ? memchr(rest->data, '\n', rest->size) : NULL;
    if (!end)
        return false;
    *line = (struct bytes){rest->data, (size_t)(end - rest->data)};
    *rest = bytes_skip(*rest, line->size + 1);
    line->size -= line->size && line->data[line->size - 1] == '\r';
    return true;
}

static bool add_unescaped(struct buffer *out, struct bytes text, bool is_lenient, struct error *err)
{
    static const uint8_t meanings[UINT8_MAX + 1] = {['n'] = '\n', ['r'] = '\r', ['c'] = ':', ['\\'] = '\\'};
    uint8_t *at = buffer_reserve(out, text.size);
    for (size_t i = 0; i < text.size; i++) {
        uint8_t meaning = text.data[i] == '\\' && i + 1 < text.size ? meanings[text.data[i + 1]] : 0;
        if (text.data[i] == '\\' && !meaning && !is_lenient)
            return error_set(err, ERROR_BAD_FRAME, "a header has a backslash that begins no escape sequence");
        *at++ = meaning ? meaning : text.data[i];
        i += meaning != 0;
    }
    buffer_commit(out, at);
    return true;
}

static bool add_header(struct buffer *table, struct bytes line, bool is_lenient, bool trims, struct error *err)
{
    size_t start = table->size;
    if (!memchr(line.data, ':', line.size))
        return error_set(err, ERROR_BAD_FRAME, "a header has no colon");
    buffer_add_u8(table, 0);
    if (!add_unescaped(table, bytes_take_word(&line, ':'), is_lenient, err))
        return false;
    struct bytes name = bytes_skip(buffer_bytes(table), start + 1);
    if (name.size > UINT8_MAX)
        return error_set(err, ERROR_BAD_FRAME, "a header's name may have at most %d bytes", UINT8_MAX);
    if (table_find((struct bytes){table->data, start}, name, &(struct field){0})) {
        table->size = start;
        return true;
    }
    table->data[start] = (uint8_t)name.size;
    buffer_add_u8(table, FIELD_STRING);
    size_t value = buffer_begin_long(table);
    while (trims && bytes_start_with(line, BYTES(" ")))
        line = bytes_skip(line, 1);
    bool is_valid = add_unescaped(table, line, is_lenient, err);
    buffer_end_long(table, value);
    return is_valid;
}

static bool is_too_large(size_t size_max, struct error *err)
{
    return error_set(err, ERROR_BAD_FRAME, "a frame exceeds the limit of %zu bytes", size_max);
}

static bool find_body(struct stomp_frame *frame, size_t head_size, struct bytes rest, size_t size_max,
                      struct error *err)
{
    int64_t length = -1;
    if (bytes_equal(frame->command, BYTES("SEND")) &&
        !stomp_integer(frame, "content-length", 0, INT64_MAX / 2, &length, err))
        return false;
    const uint8_t *end = length < 0 && rest.size ? memchr(rest.data, '\0', rest.size) : NULL;
    size_t size = length >= 0 ? (size_t)length : end ? (size_t)(end - rest.data) : rest.size;
    if (head_size + size >= size_max)
        return is_too_large(size_max, err);
    if (size >= rest.size)
        return true;
    frame->body = (struct bytes){rest.data, size};
    frame->size = head_size + size + 1;
    return rest.data[size] == '\0' ||
           error_set(err, ERROR_BAD_FRAME, "a frame's body is longer than its content-length");
}

/* The size through the blank line, or zero if that has not come. It is found first, so that a head which comes in
 * many pieces is parsed only once. */
static size_t measure_head(struct bytes input)
{
    struct bytes rest = input, line;
    while (take_line(&rest, &line))
        if (line.size == 0)
            return input.size - rest.size;
    return 0;
}

static bool is_padding(uint8_t byte)
{
    return byte == '\n' || byte == '\r' || byte == '\0';
}

bool stomp_parse(struct stomp_frame *frame, struct bytes input, struct stomp_syntax syntax, struct buffer *space,
                 struct error *err)
{
    *frame = (struct stomp_frame){0};
    while (frame->size < input.size && is_padding(input.data[frame->size]))
        frame->size++;
    if (frame->size)
        return true;
    size_t head_size_max = MIN(syntax.size_max, STOMP_HEAD_SIZE_MAX);
    size_t head_size = measure_head((struct bytes){input.data, MIN(input.size, head_size_max)});
    if (head_size == 0)
        return input.size < head_size_max ||
               error_set(err, ERROR_BAD_FRAME, "a frame's headers exceed the limit of %zu bytes", head_size_max);
    struct bytes rest = input, line;
    take_line(&rest, &frame->command);
    /* The specification exempts this frame from escaping, and RabbitMQ does not. Passwords come in both forms. */
    bool is_connect = stomp_is_connect(frame);
    space->size = 0;
    for (size_t count = 1; take_line(&rest, &line) && line.size; count++) {
        if (count > STOMP_HEADER_COUNT_MAX)
            return error_set(err, ERROR_BAD_FRAME, "a frame may have at most %d headers", STOMP_HEADER_COUNT_MAX);
        if (!add_header(space, line, syntax.is_oldest || is_connect, syntax.is_oldest, err))
            return false;
    }
    frame->headers = buffer_bytes(space);
    return find_body(frame, head_size, rest, syntax.size_max, err);
}

bool stomp_is_connect(const struct stomp_frame *frame)
{
    return bytes_equal(frame->command, BYTES("CONNECT")) || bytes_equal(frame->command, BYTES("STOMP"));
}

struct bytes stomp_header(const struct stomp_frame *frame, const char *name)
{
    struct field field;
    return table_find(frame->headers, bytes_of(name), &field) ? field.value : (struct bytes){0};
}

bool stomp_flag(const struct stomp_frame *frame, const char *name, bool fallback)
{
    struct bytes value = stomp_header(frame, name);
    return fallback ? !bytes_equal_any_case(value, "false") : bytes_equal_any_case(value, "true");
}

struct bytes stomp_trim(struct bytes text)
{
    while (bytes_start_with(text, BYTES(" ")))
        text = bytes_skip(text, 1);
    while (text.size && text.data[text.size - 1] == ' ')
        text.size--;
    return text;
}

bool stomp_parse_integer(struct bytes text, int64_t *number)
{
    text = stomp_trim(text);
    bool is_negative = bytes_start_with(text, BYTES("-"));
    uint64_t magnitude;
    if (!bytes_to_u64(bytes_skip(text, is_negative), &magnitude) || magnitude > INT64_MAX)
        return false;
    *number = is_negative ? -(int64_t)magnitude : (int64_t)magnitude;
    return true;
}

bool stomp_integer(const struct stomp_frame *frame, const char *name, int64_t min, int64_t max, int64_t *number,
                   struct error *err)
{
    struct bytes text = stomp_header(frame, name);
    return !text.data || (stomp_parse_integer(text, number) && *number >= min && *number <= max) ||
           error_set(err, ERROR_SYNTAX, "the header %s must be a number from %" PRId64 " to %" PRId64, name, min, max);
}

/* ---- Writing ---- */

/* No version can carry a NUL in a header, and clients would take it for the end of the frame. */
void stomp_add_escaped(struct buffer *out, struct bytes text)
{
    static const uint8_t escapes[UINT8_MAX + 1] = {['\n'] = 'n', ['\r'] = 'r', [':'] = 'c', ['\\'] = '\\'};
    uint8_t *at = buffer_reserve(out, 2 * text.size);
    for (size_t i = 0; i < text.size; i++) {
        uint8_t byte = text.data[i];
        at = escapes[byte] ? put_u8(put_u8(at, '\\'), escapes[byte]) : put_u8(at, byte ? byte : '?');
    }
    buffer_commit(out, at);
}

void stomp_add_header(struct buffer *out, struct bytes name, struct bytes value)
{
    stomp_add_escaped(out, name);
    buffer_add_u8(out, ':');
    stomp_add_escaped(out, value);
    buffer_add_u8(out, '\n');
}

void stomp_add_number(struct buffer *out, struct bytes name, uint64_t number)
{
    buffer_add(out, name);
    buffer_format(out, ":%" PRIu64 "\n", number);
}

void stomp_add_body(struct buffer *out, struct bytes body)
{
    if (body.size)
        stomp_add_number(out, BYTES("content-length"), body.size);
    buffer_add_u8(out, '\n');
    buffer_add(out, body);
    buffer_add(out, BYTES("\0\n"));
}
