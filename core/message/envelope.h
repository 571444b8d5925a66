/* envelope.h: what a message keeps of the form in which it was published, if that was not AMQP 0-9-1. A consumer of the
 * same protocol gets the message from its envelope and its body. All others, and the broker itself, read its
 * properties, which were derived from the same bytes.
 *
 *   u8 format | for AMQP 1.0, each part but the last after its u32 size; for MQTT, see mqtt.h
 *
 * Failure: an envelope from a disk or a peer may hold anything, and parts that are cut short read as empty. */
#pragma once

#include "core/message/message.h"

/* The numbers are stored. */
enum message_format { FORMAT_AMQP_091, FORMAT_AMQP_10, FORMAT_MQTT };

/* The header section is not kept, since the properties have all of it that lasts. */
struct amqp10_envelope {
    struct bytes annotations; /* The entries of their map. */
    struct bytes death_times; /* For each entry of x-death, u64 first | u64 last, in milliseconds since 1970. */
    struct bytes properties, application; /* Whole sections. */
    /* The data sections without their content, which is the body. Empty if the body is its own encoded sections. */
    struct bytes outline;
    struct bytes footer;
};

enum { AMQP10_ENVELOPE_OVERHEAD = 1 + 5 * sizeof(uint32_t), DEATH_TIMES_SIZE = 2 * sizeof(uint64_t) };

static inline enum message_format message_format(const struct message *message)
{
    return message->envelope_size ? (enum message_format)message_envelope(message).data[0] : FORMAT_AMQP_091;
}

/* Empty for a message of another format. */
struct amqp10_envelope amqp10_envelope_of(const struct message *message);
/* NULL data if the message has none. */
struct bytes amqp10_group_id(const struct message *message);
size_t amqp10_envelope_size(const struct amqp10_envelope *envelope);
void amqp10_envelope_put(uint8_t *at, const struct amqp10_envelope *envelope);
void amqp10_envelope_add(struct buffer *out, const struct amqp10_envelope *envelope);
