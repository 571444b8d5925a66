/* A connection's publishers and subscriptions, by id, and what becomes of them when their stream goes. */
#include "broker/auth/access.h"
#include "core/base/logger.h"
#include "protocols/stream/connection.h"

struct slot *slots_from(const struct slots *slots, uint32_t from)
{
    for (; slots->at && from < SLOT_COUNT; from++)
        if (slots->at[from])
            return slots->at[from];
    return NULL;
}

void slots_add(struct slots *slots, struct slot *slot, struct declared_queue *stream)
{
    if (!slots->at)
        slots->at = xcalloc(SLOT_COUNT, sizeof(struct slot *));
    slots->at[slot->id] = slot;
    slot->name = bytes_copy(stream->identity.spec.name);
    queue_watch_begin(&slot->watch, stream, &slot->connection->remove_lost);
}

void slots_remove(struct slots *slots, struct slot *slot)
{
    slots->at[slot->id] = NULL;
    queue_watch_end(&slot->watch);
    bytes_free(slot->name);
    slots->destroy(slot);
}

/* Removes the slots on the stream of that name or, for NULL, all slots. */
static void remove_on_stream(struct slots *slots, const struct bytes *name)
{
    for (size_t id = 0; slots->at && id < SLOT_COUNT; id++)
        if (slots->at[id] && (!name || bytes_equal(slots->at[id]->name, *name)))
            slots_remove(slots, slots->at[id]);
}

void slots_free(struct slots *slots)
{
    remove_on_stream(slots, NULL);
    free(slots->at);
    slots->at = NULL;
}

void slots_recheck_permissions(const struct slots *slots)
{
    struct error err;
    for (struct slot *slot = slots_from(slots, 0); slot; slot = slots_from(slots, slot->id + 1U)) {
        if (client_recheck_access(&slot->connection->base.client, slots->access, DESTINATION_QUEUE, slot->name, &err))
            continue;
        logger_warning("stream connection %s loses a stream: %s", link_name(slot->connection->base.link).text,
                       err.text);
        slot_break(slot);
    }
}

void slot_break(struct slot *slot)
{
    slot->broken = true;
    loop_defer(slot->connection->base.loop, &slot->connection->remove_lost);
}

static const struct slot *find_lost(const struct slots *slots)
{
    const struct slot *slot = slots_from(slots, 0);
    while (slot && slot_is_usable(slot))
        slot = slots_from(slots, slot->id + 1U);
    return slot;
}

void slots_remove_lost(struct stream_connection *connection)
{
    for (const struct slot *lost;
         (lost = find_lost(&connection->producers)) || (lost = find_lost(&connection->subscriptions));) {
        struct bytes name = bytes_copy(lost->name);
        struct buffer *out = stream_output(connection);
        size_t frame = wire_begin(out, KEY_METADATA_UPDATE, 1);
        buffer_add_u16(out, CODE_NOT_AVAILABLE);
        wire_add_string(out, name);
        buffer_end_long(out, frame);
        remove_on_stream(&connection->producers, &name);
        remove_on_stream(&connection->subscriptions, &name);
        bytes_free(name);
    }
}
