/* record.h: a message as a queue's log stores it.
 *
 *   u32 body size | u32 properties size | u32 BCC size | u8 exchange size | u8 key size | u8 priority | u8 flags
 *   varint deadline | varint returns | varint 2 * lane + MESSAGE_REDRIVEN    (only if the top bit of the flags is set)
 *   exchange | routing key | properties | BCC | body
 */
#pragma once

#include "core/message/message.h"

enum { RECORD_HEADER_SIZE = 16 };

/* In place of a lane: the message is parked. */
enum { RECORD_PARKED = UINT16_MAX };

/* What belongs to the message's stay in one queue. Zeros for most. */
struct record_notes {
    union {
        uint64_t deadline; /* When it expires, in milliseconds since 1970. */
        uint64_t origin;   /* Of a parked one, which never expires; see queues/engine/queue_state.h. */
    };
    uint32_t requeue_count; /* How often it had come back before it was put at the end of the queue again. */
    uint16_t level;         /* One more than its lane, if its priority does not decide that. */
};

void record_add(struct buffer *out, const struct message *message, struct record_notes notes);
/* Takes one record from `in` without copying it, and fills the sizes and flags of `head`. Returns false at the end,
 * and also fails `in` if the record is cut short. */
bool record_scan(struct scanner *in, struct message *head, struct record_notes *notes, struct bytes *data);
struct message *record_to_message(const struct message *head, struct bytes data);
