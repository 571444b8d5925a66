#include "broker/topology/command.h"
#include "broker/model/declared_queue.h"

enum { NUMBER_COUNT = 2, STRING_COUNT = 5 };

#define AT(field) offsetof(struct command, field)

/* The offsets of the fields, in the order in which they are encoded. Zero stands for an unused place. */
static const struct layout {
    uint16_t numbers[NUMBER_COUNT], strings[STRING_COUNT];
    enum command_kind opposite;
} layouts[COMMAND_KIND_END] = {
    /* clang-format off */
    [COMMAND_BOOT] = {.numbers = {AT(node.id), AT(node.newest_version)}, .strings = {AT(node.name), 0, AT(node.address)}},
    [COMMAND_PUT_NODE] = {.numbers = {AT(node.id), AT(node.newest_version)},
        .strings = {AT(node.name), 0, AT(node.address), 0, AT(node.progress)}},
    [COMMAND_MARK_NODE] = {.numbers = {AT(mark.node), AT(mark.boot)}},
    [COMMAND_PUT_ENDPOINTS] = {.numbers = {AT(advertised.node)}, .strings = {[4] = AT(advertised.endpoints)}},
    [COMMAND_RAISE_VERSION] = {.numbers = {AT(feature_version)}},
    [COMMAND_PUT_LAST_ID] = {.numbers = {AT(last_queue_id)}},
    [COMMAND_BUNDLE] = {.strings = {[4] = AT(bundle)}},
    [COMMAND_PUT_VHOST] = {.strings = {[4] = AT(description)}, COMMAND_DELETE_VHOST},
    [COMMAND_PUT_USER] = {{AT(user.id)}, {AT(user.name), [4] = AT(user.description)}, COMMAND_DELETE_USER},
    [COMMAND_DELETE_USER] = {.numbers = {AT(user.id)}, .strings = {AT(user.name)}},
    [COMMAND_PUT_PERMISSION] = {.opposite = COMMAND_CLEAR_PERMISSION,
        .strings = {AT(permission.user), 0, AT(permission.topic_exchange), 0, AT(permission.description)}},
    [COMMAND_CLEAR_PERMISSION] = {.strings = {AT(permission.user), 0, AT(permission.topic_exchange)}},
    [COMMAND_PUT_POLICY] = {.strings = {AT(policy.name), [4] = AT(policy.description)}, COMMAND_CLEAR_POLICY},
    [COMMAND_CLEAR_POLICY] = {.strings = {AT(policy.name)}},
    [COMMAND_PUT_PARAMETER] = {.numbers = {AT(parameter.checksum)}, .opposite = COMMAND_CLEAR_PARAMETER,
        .strings = {AT(parameter.name), AT(parameter.component), AT(parameter.notes), [4] = AT(parameter.value)}},
    [COMMAND_CLEAR_PARAMETER] = {.numbers = {AT(parameter.checksum)}, .strings = {AT(parameter.name), AT(parameter.component)}},
    [COMMAND_DECLARE_EXCHANGE] = {.numbers = {AT(exchange.store_id)}, .opposite = COMMAND_DELETE_EXCHANGE,
        .strings = {AT(exchange.name), AT(exchange.type), AT(exchange.store_placement), 0, AT(exchange.arguments)}},
    [COMMAND_DELETE_EXCHANGE] = {.numbers = {AT(exchange.store_id)},
        .strings = {AT(exchange.name), AT(exchange.type), [4] = AT(exchange.arguments)}},
    [COMMAND_DECLARE_QUEUE] = {.numbers = {AT(queue.id), AT(queue.owner)}, .opposite = COMMAND_DELETE_QUEUE,
        .strings = {AT(queue.name), AT(queue.type), AT(queue.placement), AT(queue.structure), AT(queue.arguments)}},
    [COMMAND_DELETE_QUEUE] = {.numbers = {AT(deletion.queue_id), AT(deletion.fence)}},
    [COMMAND_LIFT_FENCE] = {.numbers = {AT(deletion.queue_id), AT(deletion.fence)}},
    [COMMAND_PUT_EXCLUSIVE_USER] = {.numbers = {AT(exclusive.queue_id), AT(exclusive.user_id)}},
    [COMMAND_PAUSE_QUEUE] = {.numbers = {AT(paused_queue_id)}, .opposite = COMMAND_RESUME_QUEUE},
    [COMMAND_RESUME_QUEUE] = {.numbers = {AT(paused_queue_id)}},
    [COMMAND_PUT_ARGUMENTS] = {.numbers = {AT(change.queue_id)}, .strings = {[4] = AT(change.arguments)}},
    [COMMAND_MOVE_MEMBER] = {.numbers = {AT(move.queue_id), AT(move.member)}},
    [COMMAND_MEMBERS_SETTLED] = {.numbers = {AT(settled.queue_id), AT(settled.generation)}},
    [COMMAND_BIND] = {.numbers = {AT(binding.queue_id)}, .opposite = COMMAND_UNBIND,
        .strings = {AT(binding.source), 0, AT(binding.destination), AT(binding.key), AT(binding.arguments)}},
    [COMMAND_UNBIND] = {.numbers = {AT(binding.queue_id)},
        .strings = {AT(binding.source), 0, AT(binding.destination), AT(binding.key), AT(binding.arguments)}},
    /* clang-format on */
};

/* Copies a field, if the kind has it. */
static void load(const struct command *command, uint16_t offset, void *value, size_t size)
{
    if (offset)
        memcpy(value, (const char *)command + offset, size);
}

static void store(struct command *command, uint16_t offset, const void *value, size_t size)
{
    if (offset)
        memcpy((char *)command + offset, value, size);
}

void command_encode(const struct command *command, struct buffer *out)
{
    const struct layout *layout = &layouts[command->kind];
    const uint64_t head[] = {command->flags, command->sender.node, command->sender.boot, command->sender.sequence};
    buffer_add_u8(out, (uint8_t)command->kind);
    for (size_t i = 0; i < LENGTH(head); i++)
        buffer_add_varint(out, head[i]);
    for (size_t i = 0; i < NUMBER_COUNT; i++) {
        uint64_t number = 0;
        load(command, layout->numbers[i], &number, sizeof number);
        buffer_add_varint(out, number);
    }
    for (size_t i = 0; i <= STRING_COUNT; i++) {
        struct bytes string = {0};
        load(command, i ? layout->strings[i - 1] : AT(vhost), &string, sizeof string);
        buffer_add_varint(out, string.size);
        buffer_add(out, string);
    }
}

bool command_decode(struct command *command, struct scanner *in)
{
    *command = (struct command){.kind = scan_u8(in)};
    if (command->kind < COMMAND_BOOT || command->kind >= COMMAND_KIND_END)
        return false;
    const struct layout *layout = &layouts[command->kind];
    command->flags = (unsigned)scan_varint(in);
    command->sender.node = scan_varint(in);
    command->sender.boot = scan_varint(in);
    command->sender.sequence = scan_varint(in);
    for (size_t i = 0; i < NUMBER_COUNT; i++)
        store(command, layout->numbers[i], &(uint64_t){scan_varint(in)}, sizeof(uint64_t));
    for (size_t i = 0; i <= STRING_COUNT; i++) {
        struct bytes string = scan_bytes(in, scan_varint(in));
        store(command, i ? layout->strings[i - 1] : AT(vhost), &string, sizeof string);
    }
    return !in->failed;
}

struct bytes command_subject(const struct command *command)
{
    struct bytes name = command->vhost;
    load(command, layouts[command->kind].strings[0], &name, sizeof name);
    return name;
}

enum command_kind command_opposite(enum command_kind kind)
{
    return layouts[kind].opposite;
}

struct binding_spec command_binding(struct vhost *vhost, const struct command *command)
{
    struct binding_spec spec = {NULL, command->binding.key, command->binding.arguments};
    struct declared_queue *queue = NULL;
    if (command->flags & FLAG_QUEUE_BY_NAME)
        queue = HASH_FIND(&vhost->queues, command->binding.destination, struct declared_queue, by_name);
    else if (command->binding.queue_id)
        queue = declared_queue_by_id(vhost->broker, command->binding.queue_id);
    else
        spec.destination = vhost_find_destination(vhost, DESTINATION_EXCHANGE, command->binding.destination);
    if (queue)
        spec.destination = &queue->destination;
    return spec;
}
