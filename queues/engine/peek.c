/* Answers QUERY_PEEK from the log, one query at a time: the messages that no consumer holds, by priority and then by
 * age. QUERY_PEEK_PARKED gives the parked ones, by age. */
#include "queues/engine/engine_internal.h"

struct peeks {
    struct engine *engine;
    struct list queries;
    uint64_t last_number;
    struct request commit;
    struct job job;

    /* The rest is for the first query, which has this number. It is zero if there is none. */
    uint64_t number;
    bool scanning;
    uint64_t to_skip, wanted, remaining;
    struct ranges out; /* The offsets that consumers hold. */
    unsigned level;
    uint64_t cursor;
    struct message_source *source;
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

static void show(struct peeks *peeks, struct query *query, const struct message *message, uint32_t requeue_count,
                 bool redelivered)
{
    struct message *stamped = requeue_count ? dispatch_add_delivery_count(message, requeue_count) : NULL;
    buffer_add_varint(&query->answer, peeks->remaining);
    buffer_add_u8(&query->answer, redelivered || requeue_count);
    record_add(&query->answer, stamped ? stamped : message, (struct record_notes){0});
    message_release(stamped);
    peeks->wanted--;
}

/* Shows the requeued transient messages that were never logged. */
static void show_unlogged(struct peeks *peeks, struct query *query)
{
    struct sorted_map by_offset = {0};
    const struct ring *requeued = &peeks->engine->backlog.levels[0].requeued;
    for (size_t i = 0; i < requeued->count; i++) {
        const struct queue_item *item = &RING_AT(requeued, struct ranked_item, i).item;
        if (!item->logged)
            sorted_map_put(&by_offset, (struct sorted_pair){item->offset, i});
    }
    for (const struct sorted_pair *pair = sorted_map_from(&by_offset, 0); pair && !is_satisfied(peeks, query);
         pair = sorted_map_next(&by_offset, pair)) {
        const struct queue_item *item = &RING_AT(requeued, struct ranked_item, pair->value).item;
        if (count_next(peeks))
            show(peeks, query, item->message, item->requeue_count, item->redelivered);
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
    peeks->source = message_source_open(engine->appender->replica.log, &peeks->job.task);
    if (query->kind == QUERY_PEEK_PARKED) {
        peeks->remaining = parked_set_count(&engine->queue_state->parked);
        return;
    }
    peeks->remaining = queue_count(&engine->queue).ready;
    peeks->level = engine->queue_state->level_count;
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        for (const struct unacked *unacked = id_table_first(&subscription->unacked); unacked;
             unacked = id_table_from(&subscription->unacked, id_table_id(unacked) + 1))
            ranges_add(&peeks->out, (struct range){unacked->item.offset, unacked->item.offset + 1});
    show_unlogged(peeks, query);
}

static void consider(struct peeks *peeks, struct query *query, unsigned level, const struct record *record)
{
    const struct engine *engine = peeks->engine;
    const struct backlog *backlog = &engine->backlog;
    if (!backlog_is_unsettled(backlog, level, record) ||
        ranges_next_absent(&peeks->out, record->offset) != record->offset)
        return;
    struct delivery_state delivery_state = queue_state_delivery_state(engine->queue_state, level, record->offset);
    struct queue_item item = {record->offset, record->notes.deadline,
                              .message = record->notes.deadline ? record_to_message(record->head, record->data) : NULL};
    bool expired = item.deadline && limits_expiry(engine, &item) <= engine->queue.host->loop->wall;
    message_release(item.message);
    if (delivery_state.death_reason || expired || !count_next(peeks))
        return;
    bool was_out = record->offset < backlog->recovered_mark ||
                   (record->offset < backlog->levels[level].taken_end && !engine->groups);
    struct message *message = record_to_message(record->head, record->data);
    show(peeks, query, message, MAX(delivery_state.requeue_count, record->notes.requeue_count), was_out);
    message_release(message);
}

/* Each step looks at one more message, and gives LOG_READ_END after the last. */
static enum log_read step_ready(struct peeks *peeks, struct query *query)
{
    const struct level_state *level = &peeks->engine->queue_state->levels[peeks->level - 1];
    struct record record;
    peeks->cursor = ranges_next_absent(&level->settled, peeks->cursor);
    enum log_read result = level->unsettled.count && peeks->cursor < level->end
                               ? peeks->source->read(peeks->source, peeks->cursor, &record)
                               : LOG_READ_END;
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result;
    if (result == LOG_READ_FOUND && record.offset < level->end) {
        peeks->cursor = record.offset + 1;
        consider(peeks, query, peeks->level - 1, &record);
        return LOG_READ_FOUND;
    }
    peeks->cursor = 0;
    return --peeks->level ? LOG_READ_FOUND : LOG_READ_END;
}

static enum log_read step_parked(struct peeks *peeks, struct query *query)
{
    uint64_t offset = parked_set_from(&peeks->engine->queue_state->parked, peeks->cursor).offset;
    if (offset == UINT64_MAX)
        return LOG_READ_END;
    struct record record = {0};
    enum log_read result =
        peeks->to_skip ? LOG_READ_FOUND : message_source_read_exactly(peeks->source, offset, &record);
    if (result != LOG_READ_FOUND)
        return result;
    peeks->cursor = offset + 1;
    if (count_next(peeks)) {
        struct message *message = record_to_message(record.head, record.data);
        show(peeks, query, message, record.notes.requeue_count, false);
        message_release(message);
    }
    return LOG_READ_FOUND;
}

static void end_query(struct peeks *peeks)
{
    peeks->number = 0;
    peeks->scanning = false;
    ranges_free(&peeks->out);
    message_source_close(&peeks->source);
    task_cancel(&peeks->job.task);
}

/* The queue state shows what is in the queue only once everything has been logged and has committed. */
static void begin_query(struct peeks *peeks, const struct query *query)
{
    struct engine *engine = peeks->engine;
    peeks->number = query->request.awaited;
    backlog_log_unlogged(&engine->backlog);
    backlog_log_settled(&engine->backlog);
    appender_await_request(engine->appender, &peeks->commit);
}

static enum job_status take_step(struct job *job)
{
    struct peeks *peeks = CONTAINER_OF(job, struct peeks, job);
    struct query *query = LIST_FIRST(&peeks->queries, struct query, request.done.link);
    if (query && query->request.awaited == peeks->number) {
        if (!peeks->scanning)
            begin_scan(peeks, query);
        enum log_read result = LOG_READ_END;
        if (!is_satisfied(peeks, query))
            result = query->kind == QUERY_PEEK_PARKED ? step_parked(peeks, query) : step_ready(peeks, query);
        if (result == LOG_READ_FOUND || result == LOG_READ_WAIT)
            return result == LOG_READ_FOUND ? JOB_AGAIN : JOB_WAIT;
        if (result == LOG_READ_DAMAGED)
            queue_describe_fault(&peeks->engine->queue, peeks->source->reader->fault, &query->request.err);
        request_complete(&query->request, job->loop);
    }
    end_query(peeks);
    if ((query = LIST_FIRST(&peeks->queries, struct query, request.done.link)))
        begin_query(peeks, query);
    return JOB_WAIT;
}

static void on_commit(struct task *task)
{
    job_run(&CONTAINER_OF(task, struct peeks, commit.done)->job);
}

void peek_start(struct engine *engine, struct query *query)
{
    static const struct job_type type = {take_step, 1, NULL};
    if (!engine->peeks) {
        engine->peeks = xmalloc(sizeof *engine->peeks);
        *engine->peeks = (struct peeks){
            .engine = engine, .commit.done.run = on_commit, .job = job_of(engine->queue.host->loop, &type)};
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
