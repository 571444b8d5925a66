/* Turns a message that is stored in the inline form into what a native reader gets. */
#include "core/message/amqp10.h"

#include "core/message/amqp10_mapping.h"

static bool scan_section(struct scanner *in, enum amqp10_section kind, struct amqp10_value *value)
{
    struct scanner ahead = *in;
    if (!amqp10_scan_descriptor(&ahead, kind))
        return false;
    amqp10_scan(&ahead, value);
    *in = ahead;
    return true;
}

bool amqp10_may_be_inline(struct bytes encoded)
{
    struct scanner in = scanner_of(encoded);
    struct amqp10_value section, key;
    scan_section(&in, SECTION_HEADER, &section);
    if (!scan_section(&in, SECTION_ANNOTATIONS, &section) || section.code != AMQP10_MAP)
        return false;
    struct scanner annotations = scanner_of(section.bytes);
    amqp10_scan(&annotations, &key);
    return key.code == AMQP10_SYMBOL &&
           (bytes_equal(key.bytes, ANNOTATION_EXCHANGE) || bytes_equal(key.bytes, ANNOTATION_ROUTING_KEY));
}

/* The last section is the same in both forms. */
static void memo_store(struct amqp10_memo *memo, struct bytes encoded, struct bytes converted, size_t body_size)
{
    size_t data_size = body_size + DESCRIPTOR_SIZE + (body_size <= UINT8_MAX ? 2 : 5);
    memo->head.size = memo->converted.size = 0;
    if (encoded.size - data_size > MEMO_SIZE_MAX)
        return;
    buffer_add(&memo->head, (struct bytes){encoded.data, encoded.size - data_size});
    buffer_add(&memo->converted, (struct bytes){converted.data, converted.size - data_size});
}

/* Nothing records who wrote a message. It counts as ours only if we would have written exactly these bytes. */
static bool convert(struct amqp10_memo *memo, struct buffer *out, struct bytes encoded)
{
    struct message *message = amqp10_may_be_inline(encoded) ? amqp10_decode(encoded, BYTES(""), BYTES("")) : NULL;
    if (!message)
        return false;
    size_t start = out->size;
    amqp10_encode(out, message);
    bool is_ours = bytes_equal(bytes_skip(buffer_bytes(out), start), encoded);
    out->size = start;
    if (is_ours) {
        memo->remainder.size = 0;
        amqp10_encode_split(out, &memo->remainder, message);
        memo_store(memo, encoded, bytes_skip(buffer_bytes(out), start), message->body_size);
    }
    message_release(message);
    return is_ours;
}

void amqp10_convert_inline(struct amqp10_memo *memo, struct buffer *out, struct bytes encoded)
{
    struct bytes body;
    if (memo->converted.size && amqp10_has_head(encoded, buffer_bytes(&memo->head), &body)) {
        buffer_add(out, buffer_bytes(&memo->converted));
        buffer_add(out, bytes_skip(encoded, memo->head.size));
    } else if (!convert(memo, out, encoded)) {
        buffer_add(out, encoded);
    }
}
