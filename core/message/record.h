/* record.h: a message as a queue's log stores it.
 *
 *   u32 body size | u32 properties size | u32 BCC size | u8 exchange size | u8 key size | u8 priority | u8 flags
 *   u32 envelope size                    (only if the BCC size has its top bit set, which needs feature version 2)
 *   varint deadline | varint requeues | varint 2 * level + MESSAGE_REDRIVEN    (only if the flags' top bit is set)
 *   exchange | routing key | properties | BCC | envelope | body
 */
#pragma once

#include "core/message/message.h"

enum { RECORD_HEADER_SIZE = 16 };

/* In place of a priority level: the message is parked. */
enum { RECORD_PARKED = UINT16_MAX };

/* The state of a message that is specific to one queue. It is all zero for most messages. */
struct record_notes {
    union {
        uint64_t deadline; /* When it expires, in milliseconds since 1970. */
        uint64_t origin;   /* For a parked message, which never expires; see queues/engine/queue_state.h. */
    };
    uint32_t requeue_count; /* How often the message was requeued before it moved to the tail. */
    uint16_t level;         /* The priority level plus one, or zero if the priority decides it. */
};

void record_add(struct buffer *out, const struct message *message, struct record_notes notes);
/* Takes one record from `in` without copying it, and fills the sizes and flags of `head`. Returns false at the end,
 * and also fails `in` if the record is cut short. */
bool record_scan(struct scanner *in, struct message *head, struct record_notes *notes, struct bytes *data);
struct message *record_to_message(const struct message *head, struct bytes data);
/* Both of those, without the notes. Returns NULL where the first returns false. */
struct message *record_scan_message(struct scanner *in);
/* As record_to_message(), with an empty body. */
struct message *record_to_head(const struct message *head, struct bytes data);
