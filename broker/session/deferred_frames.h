/* deferred_frames.h: the frames that arrive for a session while it waits for the broker. The connection's other
 * sessions go on, until the frames that they have all deferred reach a bound. A zeroed struct is empty. */
#pragma once

#include "broker/session/connection.h"

struct deferred_frames {
    struct buffer frames;
    size_t start; /* Where the first unhandled frame begins. */
};

struct replay_ops {
    /* Handles the first frame, and returns its size. */
    size_t (*dispatch)(struct connection *connection, struct bytes frames);
    /* The deferred frames of the session with that number, if it is waiting. Otherwise NULL. */
    struct deferred_frames *(*find_waiting)(struct connection *connection, uint16_t number);
};

void deferred_frames_add(struct deferred_frames *deferred, struct connection *connection, struct bytes frame);
/* The frames leave their session before they are replayed, because any of them may end it, or open another under the
 * same number. */
struct deferred_frames deferred_frames_take(struct deferred_frames *deferred, struct connection *connection);
/* Handles the frames until their session waits again, and gives it the rest. */
void deferred_frames_replay(struct deferred_frames taken, struct connection *connection, uint16_t number,
                            const struct replay_ops *ops);
void deferred_frames_free(struct deferred_frames *deferred, struct connection *connection);

static inline bool deferred_frames_are_full(const struct connection *connection)
{
    return connection->deferred_size >= MIB;
}
