/*   control record:  u8 size | name | u8 enum shared_change | what that says
 *   saved group:     u8 size | name | u32 size | arguments | u32 size | the sections of its queue state
 */
#include "streams/groups/shared_state.h"

#include "streams/stream_internal.h"

enum shared_change {
    CHANGE_QUEUE_STATE = 1, /* A record of the queue state. */
    CHANGE_RENEW,           /* varint first offset | u32 size | arguments */
    CHANGE_REMOVE,
};

static struct shared_state *find(const struct stream *stream, struct bytes name)
{
    return HASH_FIND(&stream->shared_states, name, struct shared_state, by_name);
}

struct shared_state *shared_state_find(const struct stream *stream, struct bytes name)
{
    return tracking_find(&stream->pending_removals, name) ? NULL : find(stream, name);
}

static struct buffer *begin_change(struct buffer *out, struct bytes name, enum shared_change change)
{
    buffer_add_u8(out, CONTROL_SHARED);
    buffer_add_short(out, name);
    buffer_add_u8(out, (uint8_t)change);
    return out;
}

void shared_state_add_prefix(struct buffer *out, struct bytes name)
{
    begin_change(out, name, CHANGE_QUEUE_STATE);
}

void shared_state_propose(struct stream *stream, struct bytes name, struct bytes arguments, uint64_t first)
{
    struct buffer *out = begin_change(appender_add_control(&stream->appender), name, CHANGE_RENEW);
    buffer_add_varint(out, first);
    buffer_add_long(out, arguments);
}

void shared_state_propose_removal(struct stream *stream, struct bytes name)
{
    const struct tracked *removals = tracking_find(&stream->pending_removals, name);
    tracking_put(&stream->pending_removals, name, removals ? removals->value + 1 : 1);
    begin_change(appender_add_control(&stream->appender), name, CHANGE_REMOVE);
}

void shared_state_lower_marks(struct stream *stream)
{
    uint64_t end = stream_committed_end(stream);
    HASH_EACH (state, &stream->shared_states, struct shared_state, by_name)
        if (state->queue_state.delivered_mark > end)
            queue_state_add_mark(
                begin_change(appender_add_control(&stream->appender), state->by_name.key, CHANGE_QUEUE_STATE), end);
}

static struct shared_state *create(struct stream *stream, struct bytes name, struct bytes arguments, uint64_t first)
{
    struct shared_state *state = xmalloc(sizeof *state);
    state->arguments = bytes_copy(arguments);
    queue_state_init_borrowed(&state->queue_state, first);
    hash_add(&stream->shared_states, &state->by_name, bytes_copy(name));
    return state;
}

static void destroy(struct stream *stream, struct shared_state *state)
{
    hash_remove(&stream->shared_states, &state->by_name);
    bytes_free(state->by_name.key);
    bytes_free(state->arguments);
    queue_state_free(&state->queue_state);
    free(state);
}

static void note_removal_applied(struct stream *stream, struct bytes name)
{
    const struct tracked *removals = tracking_find(&stream->pending_removals, name);
    if (removals && removals->value > 1)
        tracking_put(&stream->pending_removals, name, removals->value - 1);
    else
        tracking_remove(&stream->pending_removals, name);
}

void shared_state_apply(struct stream *stream, struct scanner *in)
{
    struct bytes name = scan_short(in);
    enum shared_change change = scan_u8(in);
    struct shared_state *state = find(stream, name);
    if (state && (change == CHANGE_RENEW || change == CHANGE_REMOVE))
        destroy(stream, state);
    if (change == CHANGE_RENEW) {
        uint64_t first = scan_varint(in);
        state = create(stream, name, scan_long(in), first);
    } else if (change == CHANGE_QUEUE_STATE && state) {
        queue_state_apply_record(&state->queue_state, in);
    } else {
        if (change == CHANGE_REMOVE)
            note_removal_applied(stream, name);
        else
            scanner_fail(in);
        return;
    }
    state_track(stream, TRACKED_POSITION, name, ranges_next_absent(&state->queue_state.levels[0].settled, 0));
}

void shared_state_save(const struct stream *stream, struct buffer *out)
{
    HASH_EACH (state, &stream->shared_states, struct shared_state, by_name) {
        buffer_add_short(out, state->by_name.key);
        buffer_add_long(out, state->arguments);
        size_t sections = buffer_begin_long(out);
        queue_state_save(&state->queue_state, out);
        buffer_end_long(out, sections);
    }
}

static bool restore_queue_state(struct queue_state *queue_state, struct bytes sections)
{
    struct scanner in = scanner_of(sections);
    while (in.rest.size) {
        uint8_t section = scan_u8(&in);
        if (!queue_state_restore(queue_state, section, scan_long(&in)))
            return false;
    }
    return !in.failed;
}

bool shared_state_restore(struct stream *stream, struct bytes saved)
{
    struct scanner in = scanner_of(saved);
    while (in.rest.size) {
        struct bytes name = scan_short(&in), arguments = scan_long(&in);
        if (find(stream, name) ||
            !restore_queue_state(&create(stream, name, arguments, 0)->queue_state, scan_long(&in)))
            return false;
    }
    return !in.failed;
}

void shared_state_clear(struct stream *stream)
{
    HASH_EACH (state, &stream->shared_states, struct shared_state, by_name)
        destroy(stream, state);
}
