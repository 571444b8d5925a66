#include "core/message/envelope.h"

#include "core/message/amqp10_sections.h"

struct amqp10_envelope amqp10_envelope_of(const struct message *message)
{
    struct scanner in = scanner_of(message_envelope(message));
    if (scan_u8(&in) != FORMAT_AMQP_10)
        return (struct amqp10_envelope){0};
    struct amqp10_envelope envelope;
    envelope.annotations = scan_long(&in);
    envelope.death_times = scan_long(&in);
    envelope.properties = scan_long(&in);
    envelope.application = scan_long(&in);
    envelope.outline = scan_long(&in);
    envelope.footer = in.rest;
    return envelope;
}

struct bytes amqp10_group_id(const struct message *message)
{
    struct bytes list = amqp10_list_item(amqp10_envelope_of(message).properties, 0).bytes;
    struct amqp10_value id = amqp10_list_item(list, BARE_GROUP_ID);
    return amqp10_is_text(&id) && id.bytes.size ? id.bytes : (struct bytes){0};
}

size_t amqp10_envelope_size(const struct amqp10_envelope *envelope)
{
    return AMQP10_ENVELOPE_OVERHEAD + envelope->annotations.size + envelope->death_times.size +
           envelope->properties.size + envelope->application.size + envelope->outline.size + envelope->footer.size;
}

/* A part with NULL data is left for the caller to write. */
static uint8_t *put_part(uint8_t *at, struct bytes part)
{
    at = put_u32(at, (uint32_t)part.size);
    return part.data ? put_bytes(at, part) : at + part.size;
}

void amqp10_envelope_put(uint8_t *at, const struct amqp10_envelope *envelope)
{
    at = put_part(put_part(put_u8(at, FORMAT_AMQP_10), envelope->annotations), envelope->death_times);
    at = put_part(put_part(put_part(at, envelope->properties), envelope->application), envelope->outline);
    put_bytes(at, envelope->footer);
}

void amqp10_envelope_add(struct buffer *out, const struct amqp10_envelope *envelope)
{
    amqp10_envelope_put(buffer_extend(out, amqp10_envelope_size(envelope)), envelope);
}
