#include "core/message/record.h"

enum { HAS_NOTES = MESSAGE_REDRIVEN };
#define HAS_ENVELOPE (UINT32_C(1) << 31)

void record_add(struct buffer *out, const struct message *message, struct record_notes notes)
{
    bool is_redriven = message->flags & MESSAGE_REDRIVEN;
    bool has_notes = notes.deadline || notes.requeue_count || notes.level || is_redriven;
    uint8_t *at = buffer_extend(out, RECORD_HEADER_SIZE);
    at = put_u32(put_u32(put_u32(at, message->body_size), message->properties_size),
                 message->bcc_size | (message->envelope_size ? HAS_ENVELOPE : 0));
    at = put_u8(put_u8(at, message->exchange_size), message->routing_key_size);
    put_u8(put_u8(at, message->priority), (uint8_t)(message->flags | (has_notes ? HAS_NOTES : 0)));
    if (message->envelope_size)
        buffer_add_u32(out, message->envelope_size);
    if (has_notes) {
        buffer_add_varint(out, notes.deadline);
        buffer_add_varint(out, notes.requeue_count);
        buffer_add_varint(out, 2U * notes.level + is_redriven);
    }
    buffer_add(out, (struct bytes){message->data, message_data_size(message)});
}

bool record_scan(struct scanner *in, struct message *head, struct record_notes *notes, struct bytes *data)
{
    if (in->rest.size == 0)
        return false;
    const uint8_t *at = scan_bytes(in, RECORD_HEADER_SIZE).data;
    if (in->failed)
        return false;
    *head = (struct message){
        .references = 1,
        .body_size = load_u32(at),
        .properties_size = load_u32(at + 4),
        .bcc_size = load_u32(at + 8),
        .exchange_size = at[12],
        .routing_key_size = at[13],
        .priority = at[14],
        .flags = at[15] & (HAS_NOTES - 1),
    };
    if (head->bcc_size & HAS_ENVELOPE) {
        head->bcc_size &= ~HAS_ENVELOPE;
        head->envelope_size = scan_u32(in);
    }
    *notes = (struct record_notes){0};
    if (at[15] & HAS_NOTES) {
        notes->deadline = scan_varint(in);
        notes->requeue_count = (uint32_t)scan_varint(in);
        uint64_t level_and_flag = scan_varint(in);
        notes->level = (uint16_t)(level_and_flag / 2);
        if (level_and_flag % 2)
            head->flags |= MESSAGE_REDRIVEN;
    }
    *data = scan_bytes(in, message_data_size(head));
    return !in->failed;
}

struct message *record_to_message(const struct message *head, struct bytes data)
{
    struct message *message = xmalloc(sizeof *head + data.size);
    *message = *head;
    put_bytes(message->data, data);
    return message;
}

struct message *record_scan_message(struct scanner *in)
{
    struct message head;
    struct bytes data;
    if (!record_scan(in, &head, &(struct record_notes){0}, &data))
        return NULL;
    if (head.properties_size >= sizeof(uint16_t))
        return record_to_message(&head, data);
    scanner_fail(in);
    return NULL;
}

struct message *record_to_head(const struct message *head, struct bytes data)
{
    struct message *message = record_to_message(head, (struct bytes){data.data, data.size - head->body_size});
    message->body_size = 0;
    return message;
}
