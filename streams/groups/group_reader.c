/* An AMQP reader as a member of a group. It reads only while it is active, from the group's position, and advances that
 * to the first message that it has not settled. It reads requeued messages again before any new ones. */
#include "core/base/id_table.h"
#include "streams/read/reader.h"

/* A delivery that is not yet settled. `from` is its offset or, if it reports skipped messages, the offset of the first
 * of those, so that a redelivery reports them too. */
struct group_delivery {
    struct id_table_item id;
    uint64_t from, offset;
};

struct group_reader {
    struct group_member member;
    struct stream_reader *reader;
    struct stream_start start; /* For a group that has no position yet. */
    bool reading;              /* The member is active, and has not been told to stop. */
    bool placed;               /* `read_end` is known. */
    uint64_t read_end;         /* All messages before it have been delivered or filtered out. */

    /* All are bounded by what a consumer may hold. The maps give `offset` by `from`. */
    struct id_table held;
    struct sorted_map unsettled, requeued;

    struct message_iterator reread; /* Reads the first of the requeued messages. */
    uint64_t reread_offset;
};

#define NO_OFFSET UINT64_MAX

static struct stream *stream_for(const struct group_reader *own)
{
    return own->reader->iterator.cursor.stream;
}

static void forget(struct sorted_map *map, uint64_t key)
{
    sorted_map_remove(map, key, key + 1);
}

/* Deliveries that are still out can then be settled, but that changes nothing. */
static void forget_unsettled(struct group_reader *own)
{
    id_table_free(&own->held);
    own->held = ID_TABLE_OF(struct group_delivery);
    sorted_map_free(&own->unsettled);
    sorted_map_free(&own->requeued);
    own->placed = false;
    own->reread_offset = NO_OFFSET;
    message_iterator_stop(&own->reread);
}

/* ---- Reading ---- */

static void hold(struct group_reader *own, uint64_t from, uint64_t offset)
{
    struct group_delivery *delivery = id_table_add(&own->held, own->reader->next_id);
    delivery->from = from;
    delivery->offset = offset;
}

static enum log_read read_new(struct group_reader *own, struct iterated_message *next, bool *redelivered)
{
    struct consumer_group *group = own->member.group;
    struct cursor *cursor = &own->reader->iterator.cursor;
    enum log_read result = message_iterator_next(&own->reader->iterator, next);
    if (result == LOG_READ_FOUND && next->message) {
        uint64_t from = next->skipped ? own->read_end : next->offset;
        hold(own, from, next->offset);
        sorted_map_put(&own->unsettled, (struct sorted_pair){from, next->offset});
        *redelivered = next->offset < group->delivered_end;
        group->delivered_end = MAX(group->delivered_end, next->offset + 1);
    }
    if (cursor->target.key == TARGET_OFFSET && cursor->skipped == 0) {
        own->read_end = cursor->target.value;
        own->placed = true;
    }
    return result;
}

/* For a requeued message that retention or compaction has removed meanwhile. */
static void report_lost(struct group_reader *own, struct sorted_pair lost)
{
    struct stream *stream = stream_for(own);
    forget(&own->unsettled, lost.key);
    if (lost.value >= stream->first_offset)
        return;
    own->reader->iterator.cursor.skipped += lost.value + 1 - lost.key;
    group_report_skipped(stream, own->member.group->by_name.key, 1);
}

static enum log_read read_again(struct group_reader *own, struct sorted_pair wanted, struct iterated_message *next)
{
    if (own->reread_offset != wanted.value) {
        own->reread_offset = wanted.value;
        message_iterator_seek(&own->reread, (struct stream_start){START_OFFSET, wanted.value});
        own->reread.cursor.skipped = wanted.value - wanted.key;
    }
    enum log_read result = message_iterator_next(&own->reread, next);
    /* reader.c looks for the fault in the main iterator. */
    if (result == LOG_READ_DAMAGED && !own->reader->iterator.cursor.log.fault)
        own->reader->iterator.cursor.log.fault = error_copy(own->reread.cursor.log.fault);
    if (result != LOG_READ_FOUND)
        return result;
    own->reread_offset = NO_OFFSET;
    forget(&own->requeued, wanted.key);
    if (next->message && next->offset == wanted.value) {
        hold(own, wanted.key, wanted.value);
    } else {
        message_release(next->message);
        next->message = NULL;
        report_lost(own, wanted);
    }
    return LOG_READ_FOUND;
}

enum log_read group_reader_next(struct stream_reader *reader, struct iterated_message *next, bool *redelivered)
{
    struct group_reader *own = reader->in_group;
    if (!own->reading)
        return LOG_READ_WAIT;
    const struct sorted_pair *requeued = sorted_map_from(&own->requeued, 0);
    *redelivered = requeued != NULL;
    return requeued ? read_again(own, *requeued, next) : read_new(own, next, redelivered);
}

bool group_reader_is_active(const struct stream_reader *reader)
{
    return reader->in_group->reading;
}

/* ---- Settling ---- */

void group_reader_settle(struct stream_reader *reader, const struct settlement *settlement)
{
    struct group_reader *own = reader->in_group;
    bool comes_back = settlement->outcome != OUTCOME_ACK && settlement->outcome != OUTCOME_REJECT;
    for (struct group_delivery *delivery; (delivery = id_table_from(&own->held, settlement->first_id)) &&
                                          id_table_id(delivery) - settlement->first_id < settlement->count;) {
        if (comes_back)
            sorted_map_put(&own->requeued, (struct sorted_pair){delivery->from, delivery->offset});
        else
            forget(&own->unsettled, delivery->from);
        id_table_remove(&own->held, delivery);
    }
    /* The job may be waiting for the stream to grow, and could then not be woken for the requeued messages. */
    if (comes_back)
        task_cancel(&reader->job.task);
    group_reader_update(reader);
    if (!settlement->token.tracker)
        return;
    groups_log_positions(stream_for(own));
    appender_await_token(&stream_for(own)->appender, settlement->token);
}

/* Unsettled messages were not counted as skipped when retention removed them, but now they cannot be redelivered. */
static void deactivate(struct group_reader *own)
{
    struct stream *stream = stream_for(own);
    uint64_t lost = 0;
    for (const struct sorted_pair *delivery = sorted_map_from(&own->unsettled, 0);
         delivery && delivery->value < stream->first_offset; delivery = sorted_map_next(&own->unsettled, delivery))
        lost++;
    if (lost)
        group_report_skipped(stream, own->member.group->by_name.key, lost);
    forget_unsettled(own);
    message_iterator_stop(&own->reader->iterator);
    groups_log_positions(stream);
}

static void leave(struct group_reader *own)
{
    struct consumer_group *group = own->member.group;
    if (group && group->active == &own->member) {
        deactivate(own);
        if (own->reader->attachment.consumer->exit == EXIT_CUT_OFF)
            consumer_groups_delay_election(stream_for(own));
    }
    consumer_group_leave(&own->member);
}

void group_reader_update(struct stream_reader *reader)
{
    struct group_reader *own = reader->in_group;
    struct consumer_group *group = own->member.group;
    message_iterator_trim(&own->reread);
    if (own->placed) {
        const struct sorted_pair *first = sorted_map_from(&own->unsettled, 0);
        group_note_position(group, first ? first->key : own->read_end);
    }
    if (reader->attachment.consumer->is_cancelled) {
        own->reading = false;
        message_iterator_stop(&own->reread);
    }
    if (!group || reader->unacked_count > 0)
        return;
    if (reader->attachment.consumer->is_cancelled) {
        leave(own);
    } else if (group->active == &own->member && group->yielding) {
        deactivate(own);
        consumer_group_release(&own->member);
    }
}

/* ---- As a member ---- */

static void begin_at(struct group_reader *own, struct stream_start start)
{
    struct stream_reader *reader = own->reader;
    struct entry_target target = cursor_target(stream_for(own), start);
    forget_unsettled(own);
    message_iterator_stop(&reader->iterator);
    message_iterator_seek(&reader->iterator, start);
    own->placed = target.key == TARGET_OFFSET;
    own->read_end = target.value;
    if (reader->started && own->reading)
        job_wake(&reader->job);
}

static void set_active(struct group_member *member, bool active)
{
    struct group_reader *own = CONTAINER_OF(member, struct group_reader, member);
    own->reading = active;
    if (!active) {
        group_reader_update(own->reader);
        return;
    }
    begin_at(own, group_resolve_start(stream_for(own), member->group->by_name.key, own->start));
}

static void move(struct group_member *member, uint64_t offset)
{
    begin_at(CONTAINER_OF(member, struct group_reader, member), (struct stream_start){START_OFFSET, offset});
}

static uint64_t reached(struct group_member *member)
{
    const struct cursor *cursor = &CONTAINER_OF(member, struct group_reader, member)->reader->iterator.cursor;
    return cursor->target.key == TARGET_OFFSET ? cursor->target.value : 0;
}

bool group_reader_join(struct stream_reader *reader, struct bytes name, const struct consumer *consumer,
                       struct stream_start *start, struct error *err)
{
    static const struct group_member_ops ops = {set_active, move, reached};
    struct stream *stream = reader->iterator.cursor.stream;
    struct group_reader *own = xmalloc(sizeof *own);
    *own = (struct group_reader){.member = {.ops = &ops, .attachment = &reader->attachment},
                                 .reader = reader,
                                 .held = ID_TABLE_OF(struct group_delivery)};
    if (!group_check_room(stream, name, err) || !consumer_group_join(&own->member, stream, name, consumer, err)) {
        free(own);
        return false;
    }
    own->start = *start = group_resolve_start(stream, name, *start);
    message_iterator_init(&own->reread, stream, &reader->job.task);
    message_iterator_serve(&own->reread, consumer);
    reader->in_group = own;
    return true;
}

void group_reader_free(struct stream_reader *reader)
{
    struct group_reader *own = reader->in_group;
    leave(own);
    forget_unsettled(own);
    message_iterator_close(&own->reread);
    free(own);
}
