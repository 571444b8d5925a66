#include "broker/session/deferred_frames.h"

static size_t size_of(const struct deferred_frames *deferred)
{
    return deferred->frames.size - deferred->start;
}

void deferred_frames_add(struct deferred_frames *deferred, struct connection *connection, struct bytes frame)
{
    buffer_add(&deferred->frames, frame);
    connection->deferred_size += frame.size;
}

struct deferred_frames deferred_frames_take(struct deferred_frames *deferred, struct connection *connection)
{
    struct deferred_frames taken = *deferred;
    connection->deferred_size -= size_of(&taken);
    *deferred = (struct deferred_frames){0};
    return taken;
}

void deferred_frames_free(struct deferred_frames *deferred, struct connection *connection)
{
    struct deferred_frames taken = deferred_frames_take(deferred, connection);
    buffer_free(&taken.frames);
}

static void put_back(struct deferred_frames *deferred, struct connection *connection, struct deferred_frames taken)
{
    /* A frame that waits for a permission has just been deferred again, and still precedes the rest. */
    taken.start -= size_of(deferred);
    deferred_frames_free(deferred, connection);
    if (taken.start > taken.frames.size / 2) {
        buffer_consume(&taken.frames, taken.start);
        taken.start = 0;
    }
    *deferred = taken;
    connection->deferred_size += size_of(&taken);
}

void deferred_frames_replay(struct deferred_frames taken, struct connection *connection, uint16_t number,
                            const struct replay_ops *ops)
{
    while (size_of(&taken) && connection->phase == PHASE_RUNNING) {
        struct deferred_frames *waiting = ops->find_waiting(connection, number);
        if (waiting) {
            put_back(waiting, connection, taken);
            return;
        }
        taken.start += ops->dispatch(connection, bytes_skip(buffer_bytes(&taken.frames), taken.start));
    }
    buffer_free(&taken.frames);
}
