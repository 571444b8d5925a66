/* The positions of a stream's groups, and the unread messages that retention has removed. */
#include <inttypes.h>

#include "core/base/logger.h"
#include "streams/groups/consumer_group.h"
#include "streams/groups/shared_group.h"

enum { LOGGING_DELAY = 10 }; /* Milliseconds. Lets one entry serve many acks. */

bool group_check_room(const struct stream *stream, struct bytes name, struct error *err)
{
    return state_find(stream, TRACKED_POSITION, name) || state_has_room_for_position(stream) ||
           error_set(err, ERROR_INVALID, "%s has %d groups, which is the limit; delete one first",
                     stream->queue.identity->label, TRACKED_MAX);
}

struct stream_start group_resolve_start(struct stream *stream, struct bytes name, struct stream_start start)
{
    const struct tracked *known = state_find(stream, TRACKED_POSITION, name);
    uint64_t end = stream->appender.offsets.end;
    if (known && known->value <= end)
        return (struct stream_start){START_OFFSET, known->value};
    struct entry_target target = known ? (struct entry_target){TARGET_OFFSET, end} : cursor_target(stream, start);
    if (target.key != TARGET_OFFSET)
        return start;
    /* A group that started past the end would skip the messages before its position without counting them. */
    target.value = MIN(target.value, end);
    state_propose_position(stream, name, target.value);
    if (target.value < stream->first_offset)
        group_report_skipped(stream, name, stream->first_offset - target.value);
    /* Sealing keeps any message that is published later from committing before the position. */
    appender_seal(&stream->appender);
    return (struct stream_start){START_OFFSET, target.value};
}

static bool is_logged(const struct consumer_group *group, enum tracked_kind kind, uint64_t value)
{
    const struct tracked *logged = state_find(group->stream, kind, group->by_name.key);
    return logged && logged->value == value;
}

/* If all deliveries are settled, the logged mark need not be raised. */
static bool has_unlogged_deliveries(const struct consumer_group *group)
{
    return group->delivered_end > group->position && !is_logged(group, TRACKED_DELIVERED, group->delivered_end);
}

static void log_position(const struct consumer_group *group)
{
    state_propose_position(group->stream, group->by_name.key, group->position);
    if (has_unlogged_deliveries(group))
        state_propose_tracked(group->stream, TRACKED_DELIVERED, group->by_name.key, group->delivered_end);
}

void groups_log_positions(struct stream *stream)
{
    timer_cancel(stream_loop(stream), &stream->log_positions);
    for (struct consumer_group *group; (group = LIST_POP(&stream->unlogged, struct consumer_group, in_unlogged));)
        if (stream->serving)
            log_position(group);
}

static void on_delay(struct timer *timer)
{
    groups_log_positions(CONTAINER_OF(timer, struct stream, log_positions));
}

void group_note_position(struct consumer_group *group, uint64_t position)
{
    struct stream *stream = group->stream;
    group->position = position;
    if (list_linked(&group->in_unlogged))
        return;
    if (!stream->serving || (is_logged(group, TRACKED_POSITION, position) && !has_unlogged_deliveries(group)))
        return;
    list_add(&stream->unlogged, &group->in_unlogged);
    stream->log_positions.fire = on_delay;
    if (!timer_is_set(&stream->log_positions))
        timer_set(stream_loop(stream), &stream->log_positions, LOGGING_DELAY);
}

void group_store_position(struct stream *stream, struct bytes name, uint64_t position)
{
    /* A member that is stopping for a seek stores its old position, which must not undo the seek. */
    const struct consumer_group *group = consumer_group_find(stream, name);
    if ((!group || !group->moved || !group->active) && !shared_group_exists(stream, name))
        state_propose_position(stream, name, position);
}

static void clear_history(struct stream *stream, struct bytes name)
{
    state_propose_tracked(stream, TRACKED_SKIPPED, name, TRACKED_GONE);
    state_propose_tracked(stream, TRACKED_DELIVERED, name, TRACKED_GONE);
}

void group_seek(struct stream *stream, struct bytes name, uint64_t offset)
{
    struct consumer_group *group = consumer_group_find(stream, name);
    groups_log_positions(stream);
    state_propose_position(stream, name, offset);
    clear_history(stream, name);
    if (group)
        consumer_group_move(group, offset);
    shared_group_move(stream, name, offset);
}

void group_forget(struct stream *stream, struct bytes name)
{
    struct error cause;
    error_format(&cause, ERROR_NOT_FOUND, "group '%.*s' of %s has been deleted", BYTES_ARGS(name),
                 stream->queue.identity->label);
    for (struct consumer_group *group; (group = consumer_group_find(stream, name));)
        attachment_drop(LIST_FIRST(&group->members, struct group_member, in_group)->attachment, &cause);
    shared_group_forget(stream, name, &cause);
    state_propose_tracked(stream, TRACKED_POSITION, name, TRACKED_GONE);
    clear_history(stream, name);
}

/* ---- Retention ---- */

/* How many of these offsets the group has yet to be given. */
static uint64_t count_unread(const struct stream *stream, const struct tracked *position, struct range offsets)
{
    struct bytes name = position->by_name.key;
    const struct consumer_group *group = consumer_group_find(stream, name);
    const struct tracked *latest = state_find(stream, TRACKED_POSITION, name);
    uint64_t first = latest ? MAX(offsets.first, latest->value) : offsets.end;
    if (shared_group_exists(stream, name))
        return shared_group_count_unread(stream, name, (struct range){first, offsets.end});
    if (group && group->active && group->active->ops->reached)
        first = MAX(first, group->active->ops->reached(group->active));
    return offsets.end - MIN(first, offsets.end);
}

void group_report_skipped(struct stream *stream, struct bytes name, uint64_t count)
{
    if (!stream->serving)
        return;
    const struct tracked *before = state_find(stream, TRACKED_SKIPPED, name);
    state_propose_tracked(stream, TRACKED_SKIPPED, name, count + (before ? before->value : 0));
    QUEUE_COUNT_LOSS(&stream->queue, skipped, count);
    /* A group's first loss is always logged, whatever the rate limit. */
    static struct logger_limit shared;
    struct logger_limit own = {0};
    logger_write_limited(before ? &shared : &own, LOGGER_WARNING,
                         "retention has overtaken group '%.*s' of %s, which has skipped %" PRIu64 " message(s)",
                         BYTES_ARGS(name), stream->queue.identity->label, count);
}

void groups_count_skipped(struct stream *stream)
{
    struct range removed = {stream->proposed_skips_counted_end, stream->first_offset};
    if (removed.first >= removed.end)
        return;
    groups_log_positions(stream);
    LIST_EACH (position, &stream->tracked[TRACKED_POSITION].order, struct tracked, in_order) {
        uint64_t count = count_unread(stream, position, removed);
        if (count)
            group_report_skipped(stream, position->by_name.key, count);
    }
    state_propose_skips_counted(stream, removed.end);
}

uint64_t groups_lowest_position(const struct stream *stream)
{
    uint64_t lowest = UINT64_MAX;
    const struct tracking *tables[] = {&stream->tracked[TRACKED_POSITION], &stream->proposed[TRACKED_POSITION]};
    for (size_t i = 0; i < LENGTH(tables); i++)
        LIST_EACH (position, &tables[i]->order, struct tracked, in_order)
            lowest = MIN(lowest, position->value);
    return lowest;
}
