/* Takes a snapshot from the topology's leader into a broker that is serving. Whatever is in both stays as it is, with
 * its messages and its clients. */
#include "broker/apply/apply.h"
#include "broker/auth/user.h"
#include "broker/model/state.h"

static bool decode_all(struct bytes commands, struct ring *decoded)
{
    for (struct scanner in = scanner_of(commands); in.rest.size;) {
        struct command *command = ring_push(decoded);
        if (!command_decode(command, &in))
            return false;
        if (command->kind == COMMAND_PUT_USER && !command->user.id)
            command->user.id = user_id_from_name(command->user.name);
    }
    return true;
}

/* A removal keeps the fields that cannot change while the object exists, so that two objects under one name differ. */
static struct command removal_of(const struct command *command)
{
    struct command removal = *command;
    removal.kind = command_opposite(command->kind);
    if (command->kind == COMMAND_DECLARE_QUEUE)
        return (struct command){.kind = removal.kind, .deletion.queue_id = command->queue.id};
    return removal;
}

static struct bytes key_of(const struct command *removal, struct buffer *space)
{
    space->size = 0;
    command_encode(removal, space);
    return buffer_bytes(space);
}

/* An object is identified by the command that would remove it. */
static void remove_others(struct broker *broker, const struct ring *present, const struct ring *wanted)
{
    struct hash_table kept = {0};
    struct buffer space = {0};
    struct hash_link *links = xcalloc(wanted->count + 1, sizeof *links);
    for (size_t i = 0; i < wanted->count; i++) {
        struct command removal = removal_of(ring_at(wanted, i));
        struct bytes key = key_of(&removal, &space);
        if (!hash_find(&kept, key))
            hash_add(&kept, &links[i], bytes_copy(key));
    }
    /* Backwards, so that what depends on an object goes before it. An auto-delete exchange must outlast the loss of its
     * old bindings, as the snapshot may have new ones for it, and its delayed messages would go with it. */
    broker->merging = true;
    for (size_t i = present->count; i > 0; i--) {
        struct command removal = removal_of(ring_at(present, i - 1));
        struct error gone_already;
        if (removal.kind && !hash_find(&kept, key_of(&removal, &space)))
            command_apply(broker, &removal, &gone_already);
    }
    broker->merging = false;
    for (size_t i = 0; i < wanted->count; i++)
        bytes_free(links[i].key);
    hash_free(&kept);
    free(links);
    buffer_free(&space);
}

/* The snapshot has whole descriptions, but a command only adds to one. Leftovers, such as a limit or a protection from
 * deletion, would make this node refuse commands that the others accept. */
static void clear_descriptions(struct broker *broker)
{
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name) {
        bytes_free(vhost->description);
        vhost->description = (struct bytes){0};
    }
    HASH_EACH (user, &broker->users, struct user, by_name) {
        bytes_free(user->description);
        user->description = (struct bytes){0};
    }
}

bool command_merge_state(struct broker *broker, struct bytes commands)
{
    struct buffer state = {0};
    struct ring present = RING_OF(struct command), wanted = RING_OF(struct command);
    struct state_cursor cursor = command_begin_state(broker, &state);
    command_continue_state(&cursor, &state, SIZE_MAX);
    bool ok = decode_all(buffer_bytes(&state), &present) && decode_all(commands, &wanted);
    if (ok) {
        clear_descriptions(broker);
        remove_others(broker, &present, &wanted);
    }
    struct error err;
    for (size_t i = 0; ok && i < wanted.count; i++)
        ok = command_apply(broker, ring_at(&wanted, i), &err);
    ring_free(&present);
    ring_free(&wanted);
    buffer_free(&state);
    return ok;
}
