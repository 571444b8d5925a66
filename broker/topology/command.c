#include "broker/topology/command.h"

void command_encode(const struct command *command, struct buffer *out)
{
    const uint64_t numbers[] = {command->node, command->boot, command->sequence, command->id, command->owner};
    const struct bytes strings[] = {command->vhost,       command->name, command->type,
                                    command->destination, command->key,  command->arguments};
    buffer_add_u8(out, (uint8_t)command->kind);
    buffer_add_varint(out, command->flags);
    for (size_t i = 0; i < LENGTH(numbers); i++)
        buffer_add_varint(out, numbers[i]);
    for (size_t i = 0; i < LENGTH(strings); i++) {
        buffer_add_varint(out, strings[i].size);
        buffer_add(out, strings[i]);
    }
}

bool command_decode(struct command *command, struct scanner *in)
{
    uint64_t *numbers[] = {&command->node, &command->boot, &command->sequence, &command->id, &command->owner};
    struct bytes *strings[] = {&command->vhost,       &command->name, &command->type,
                               &command->destination, &command->key,  &command->arguments};
    command->kind = scan_u8(in);
    command->flags = (unsigned)scan_varint(in);
    for (size_t i = 0; i < LENGTH(numbers); i++)
        *numbers[i] = scan_varint(in);
    for (size_t i = 0; i < LENGTH(strings); i++)
        *strings[i] = scan_bytes(in, scan_varint(in));
    return !in->failed && command->kind >= COMMAND_BOOT && command->kind < COMMAND_KIND_END;
}
