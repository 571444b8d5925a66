/* Answers QUERY_PEEK from the log, one query at a time: the messages that no consumer holds, by priority and then by
 * age. QUERY_PEEK_PARKED gives the parked ones, by age. */
#include "queues/engine/engine_internal.h"

enum { PEEK_SLICE = 8192 };

struct peeks {
    struct engine *engine;
    struct list queries;
    uint64_t last_number;
    struct request commit; /* Its task does all the work. */

    /* For the first query, which has this number; or zero. */
    uint64_t number;
    bool scanning;
    uint64_t to_skip, wanted, remaining;
    struct ranges out; /* The offsets that consumers hold. */
    unsigned lane;
    uint64_t cursor;
    struct source *source;
};

static bool is_satisfied(const struct peeks *peeks, const struct query *query)
{
    return peeks->wanted == 0 || query->answer.size >= PEEK_SIZE_MAX;
}

/* Returns whether the message that comes next is one to show. */
static bool count_next(struct peeks *peeks)
{
    peeks->remaining -= peeks->remaining > 0;
    if (peeks->to_skip == 0)
        return true;
    peeks->to_skip--;
    return false;
}

static void show(struct peeks *peeks, struct query *query, const struct message *message, uint32_t returns,
                 bool redelivered)
{
    struct message *stamped = returns ? dispatch_stamp(message, returns) : NULL;
    buffer_add_varint(&query->answer, peeks->remaining);
    buffer_add_u8(&query->answer, redelivered || returns);
    record_add(&query->answer, stamped ? stamped : message, (struct record_notes){0});
    message_release(stamped);
    peeks->wanted--;
}

/* Transient messages that were out before they had to be logged. */
static void show_unlogged(struct peeks *peeks, struct query *query)
{
    struct sorted_map by_offset = {0};
    const struct ring *returned = &peeks->engine->backlog.lanes[0].returned;
    for (size_t i = 0; i < returned->count; i++) {
        const struct item *item = &((struct ranked_item *)ring_at(returned, i))->item;
        if (!item->logged)
            sorted_map_put(&by_offset, (struct sorted_pair){item->offset, i});
    }
    for (const struct sorted_pair *pair = sorted_map_from(&by_offset, 0); pair && !is_satisfied(peeks, query);
         pair = sorted_map_next(&by_offset, pair)) {
        const struct item *item = &((struct ranked_item *)ring_at(returned, pair->value))->item;
        if (count_next(peeks))
            show(peeks, query, item->message, item->returns, item->redelivered);
    }
    sorted_map_free(&by_offset);
}

static void begin_scan(struct peeks *peeks, struct query *query)
{
    struct engine *engine = peeks->engine;
    struct scanner in = scanner_of(buffer_bytes(&query->question));
    peeks->scanning = true;
    peeks->to_skip = scan_varint(&in);
    peeks->wanted = scan_varint(&in);
    peeks->cursor = 0;
    peeks->source = source_open(engine->appender->replica.log, &peeks->commit.done);
    if (query->kind == QUERY_PEEK_PARKED) {
        peeks->remaining = parked_set_count(&engine->ledger->parked);
        return;
    }
    peeks->remaining = queue_count(&engine->queue).ready;
    peeks->lane = engine->ledger->lane_count;
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        for (const struct unacked *unacked = roster_first(&subscription->unacked); unacked;
             unacked = roster_from(&subscription->unacked, roster_id(unacked) + 1))
            ranges_add(&peeks->out, (struct range){unacked->item.offset, unacked->item.offset + 1});
    show_unlogged(peeks, query);
}

static void consider(struct peeks *peeks, struct query *query, unsigned lane, const struct record *record)
{
    const struct engine *engine = peeks->engine;
    const struct backlog *backlog = &engine->backlog;
    if (!backlog_is_owed(backlog, lane, record) || ranges_next_absent(&peeks->out, record->offset) != record->offset)
        return;
    struct fate fate = ledger_fate(engine->ledger, lane, record->offset);
    struct item item = {record->offset, record->notes.deadline,
                        .message = record->notes.deadline ? record_to_message(record->head, record->data) : NULL};
    bool expired = item.deadline && limits_expiry(engine, &item) <= engine->queue.host->loop->wall;
    message_release(item.message);
    if (fate.doom || expired || !count_next(peeks))
        return;
    bool was_out = record->offset < backlog->recovered_mark ||
                   (record->offset < backlog->lanes[lane].taken_end && !engine->groups);
    struct message *message = record_to_message(record->head, record->data);
    show(peeks, query, message, MAX(fate.returns, record->notes.returns), was_out);
    message_release(message);
}

/* These two look at one more message, and give LOG_READ_END after the last. */
static enum log_read step_ready(struct peeks *peeks, struct query *query)
{
    const struct ledger_lane *lane = &peeks->engine->ledger->lanes[peeks->lane - 1];
    struct record record;
    peeks->cursor = ranges_next_absent(&lane->settled, peeks->cursor);
    enum log_read result = lane->owed.count && peeks->cursor < lane->end
                               ? peeks->source->read(peeks->source, peeks->cursor, &record)
                               : LOG_READ_END;
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result;
    if (result == LOG_READ_FOUND && record.offset < lane->end) {
        peeks->cursor = record.offset + 1;
        consider(peeks, query, peeks->lane - 1, &record);
        return LOG_READ_FOUND;
    }
    peeks->cursor = 0;
    return --peeks->lane ? LOG_READ_FOUND : LOG_READ_END;
}

static enum log_read step_parked(struct peeks *peeks, struct query *query)
{
    uint64_t offset = parked_set_from(&peeks->engine->ledger->parked, peeks->cursor).offset;
    if (offset == UINT64_MAX)
        return LOG_READ_END;
    struct record record = {0};
    enum log_read result = peeks->to_skip ? LOG_READ_FOUND : source_read_exactly(peeks->source, offset, &record);
    if (result != LOG_READ_FOUND)
        return result;
    peeks->cursor = offset + 1;
    if (count_next(peeks)) {
        struct message *message = record_to_message(record.head, record.data);
        show(peeks, query, message, record.notes.returns, false);
        message_release(message);
    }
    return LOG_READ_FOUND;
}

/* Returns whether it has finished. */
static bool scan(struct peeks *peeks, struct query *query)
{
    struct engine *engine = peeks->engine;
    for (unsigned steps = 0; steps < PEEK_SLICE; steps++) {
        if (is_satisfied(peeks, query))
            return true;
        enum log_read result = query->kind == QUERY_PEEK_PARKED ? step_parked(peeks, query) : step_ready(peeks, query);
        if (result == LOG_READ_DAMAGED)
            queue_describe_fault(&engine->queue, peeks->source->reader->fault, &query->request.err);
        if (result != LOG_READ_FOUND)
            return result != LOG_READ_WAIT;
    }
    loop_yield(engine->queue.host->loop, &peeks->commit.done);
    return false;
}

static void end_query(struct peeks *peeks)
{
    peeks->number = 0;
    peeks->scanning = false;
    ranges_free(&peeks->out);
    source_close(&peeks->source);
}

/* The ledger tells what is in the queue once all is in the log, and has committed. */
static void begin_query(struct peeks *peeks, const struct query *query)
{
    struct engine *engine = peeks->engine;
    peeks->number = query->request.awaited;
    backlog_log_unlogged(&engine->backlog);
    backlog_log_settled(&engine->backlog);
    appender_await_request(engine->appender, &peeks->commit);
}

static void work(struct task *task)
{
    struct peeks *peeks = CONTAINER_OF(task, struct peeks, commit.done);
    struct query *query = LIST_FIRST(&peeks->queries, struct query, request.done.link);
    if (query && query->request.awaited == peeks->number) {
        if (!peeks->scanning)
            begin_scan(peeks, query);
        if (!scan(peeks, query))
            return;
        request_complete(&query->request, peeks->engine->queue.host->loop);
    }
    end_query(peeks);
    if ((query = LIST_FIRST(&peeks->queries, struct query, request.done.link)))
        begin_query(peeks, query);
}

void peek_start(struct engine *engine, struct query *query)
{
    if (!engine->peeks) {
        engine->peeks = xmalloc(sizeof *engine->peeks);
        *engine->peeks = (struct peeks){.engine = engine, .commit.done.run = work};
        list_init(&engine->peeks->queries);
    }
    struct peeks *peeks = engine->peeks;
    query->request.awaited = ++peeks->last_number;
    list_add(&peeks->queries, &query->request.done.link);
    if (peeks->number == 0)
        begin_query(peeks, query);
}

void peeks_close(struct engine *engine)
{
    struct peeks *peeks = engine->peeks;
    if (!peeks)
        return;
    queue_fail_requests(&engine->queue, &peeks->queries);
    request_cancel(&peeks->commit);
    end_query(peeks);
    free(peeks);
    engine->peeks = NULL;
}
