/* Answers QUERY_PEEK and QUERY_SEARCH: the messages that no consumer holds, by priority and then by age, or the parked
 * ones by age. A member that does not serve answers from what it has applied. */
#include "queues/engine/log_query.h"
#include "queues/peek_query.h"

struct peek {
    struct log_query *run;
    struct peek_question question; /* Its offset and count go down as messages are skipped and shown. */
    uint64_t remaining;
    struct ranges out; /* The offsets that consumers hold. */
    unsigned level;
    uint64_t cursor;
};

static bool is_satisfied(const struct peek *peek)
{
    return peek->question.count == 0 || peek_query_is_exhausted(peek->run->query, &peek->question);
}

/* Returns whether the message that comes next is one to examine. */
static bool count_next(struct peek *peek)
{
    peek->remaining -= peek->remaining > 0;
    if (peek->question.offset == 0)
        return true;
    peek->question.offset--;
    return false;
}

static void offer(struct peek *peek, struct delivery delivery, uint32_t requeue_count)
{
    struct message *stamped = requeue_count ? dispatch_add_delivery_count(delivery.message, requeue_count) : NULL;
    delivery.message = stamped ? stamped : delivery.message;
    delivery.redelivered |= requeue_count > 0;
    delivery.remaining = peek->remaining;
    peek->question.count -= peek_query_offer(peek->run->query, &peek->question, &delivery);
    message_release(stamped);
}

static void offer_record(struct peek *peek, const struct record *record, uint32_t requeue_count, bool redelivered)
{
    struct message *message = record_to_message(record->head, record->data);
    offer(peek, (struct delivery){message, .redelivered = redelivered, .offset = record->offset}, requeue_count);
    message_release(message);
    log_query_charge(peek->run, record);
}

/* Offers the requeued transient messages that were never logged. */
static void offer_unlogged(struct peek *peek)
{
    struct sorted_map by_offset = {0};
    const struct ring *requeued = &peek->run->engine->backlog.levels[0].requeued;
    for (size_t i = 0; i < requeued->count; i++) {
        const struct queue_item *item = &RING_AT(requeued, struct ranked_item, i).item;
        if (!item->logged)
            sorted_map_put(&by_offset, (struct sorted_pair){item->offset, i});
    }
    for (const struct sorted_pair *pair = sorted_map_from(&by_offset, 0); pair && !is_satisfied(peek);
         pair = sorted_map_next(&by_offset, pair)) {
        const struct queue_item *item = &RING_AT(requeued, struct ranked_item, pair->value).item;
        if (count_next(peek))
            offer(peek, (struct delivery){item->message, .redelivered = item->redelivered, .offset = item->offset},
                  item->requeue_count);
    }
    sorted_map_free(&by_offset);
}

static void begin(struct log_query *run)
{
    struct engine *engine = run->engine;
    struct peek *peek = run->state;
    *peek = (struct peek){.run = run, .question = peek_query_question(run->query)};
    run->query->request.count = 0;
    if (peek->question.parked) {
        peek->remaining = parked_set_count(&engine->queue_state->parked);
        return;
    }
    peek->remaining = queue_count(&engine->queue).ready;
    peek->level = engine->queue_state->level_count;
    if (!engine->serving)
        return;
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        for (const struct unacked *unacked = id_table_first(&subscription->unacked); unacked;
             unacked = id_table_from(&subscription->unacked, id_table_id(unacked) + 1))
            ranges_add(&peek->out, (struct range){unacked->item.offset, unacked->item.offset + 1});
    offer_unlogged(peek);
}

static void consider(struct peek *peek, unsigned level, const struct record *record)
{
    const struct engine *engine = peek->run->engine;
    const struct backlog *backlog = &engine->backlog;
    if (!queue_state_is_unsettled(engine->queue_state, level, record, backlog->recovered_end) ||
        ranges_next_absent(&peek->out, record->offset) != record->offset)
        return;
    struct delivery_state delivery_state = queue_state_delivery_state(engine->queue_state, level, record->offset);
    struct queue_item item = {record->offset, record->notes.deadline,
                              .message = record->notes.deadline ? record_to_message(record->head, record->data) : NULL};
    bool expired = engine->serving && item.deadline && limits_expiry(engine, &item) <= engine->queue.host->loop->wall;
    message_release(item.message);
    if (delivery_state.death_reason || expired || !count_next(peek))
        return;
    bool was_out = engine->serving && (record->offset < backlog->recovered_mark ||
                                       (record->offset < backlog->levels[level].taken_end && !engine->groups));
    offer_record(peek, record, MAX(delivery_state.requeue_count, record->notes.requeue_count), was_out);
}

/* Each step looks at one more message, and gives LOG_READ_END after the last. */
static enum log_read step_ready(struct peek *peek)
{
    const struct level_state *level = &peek->run->engine->queue_state->levels[peek->level - 1];
    struct record record;
    peek->cursor = ranges_next_absent(&level->settled, peek->cursor);
    enum log_read result = level->unsettled.count && peek->cursor < level->end
                               ? peek->run->source->read(peek->run->source, peek->cursor, &record)
                               : LOG_READ_END;
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result;
    if (result == LOG_READ_FOUND && record.offset < level->end) {
        peek->cursor = record.offset + 1;
        consider(peek, peek->level - 1, &record);
        return LOG_READ_FOUND;
    }
    peek->cursor = 0;
    return --peek->level ? LOG_READ_FOUND : LOG_READ_END;
}

static enum log_read step_parked(struct peek *peek)
{
    uint64_t offset = parked_set_from(&peek->run->engine->queue_state->parked, peek->cursor).offset;
    if (offset == UINT64_MAX)
        return LOG_READ_END;
    struct record record = {0};
    enum log_read result =
        peek->question.offset ? LOG_READ_FOUND : message_source_read_exactly(peek->run->source, offset, &record);
    if (result != LOG_READ_FOUND)
        return result;
    peek->cursor = offset + 1;
    if (count_next(peek))
        offer_record(peek, &record, record.notes.requeue_count, false);
    return LOG_READ_FOUND;
}

static enum log_read step(struct log_query *run)
{
    struct peek *peek = run->state;
    if (is_satisfied(peek))
        return LOG_READ_END;
    return peek->question.parked ? step_parked(peek) : step_ready(peek);
}

static void end(struct log_query *run)
{
    ranges_free(&((struct peek *)run->state)->out);
}

const struct log_query_type peek_type = {sizeof(struct peek), begin, step, end, .changes_queue = false};
