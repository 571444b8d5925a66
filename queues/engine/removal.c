/* Answers QUERY_REMOVE: settles one message that no consumer holds, wherever in the queue it waits. */
#include "queues/engine/log_query.h"

static bool is_held(const struct engine *engine, uint64_t offset)
{
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        for (const struct unacked *unacked = id_table_first(&subscription->unacked); unacked;
             unacked = id_table_from(&subscription->unacked, id_table_id(unacked) + 1))
            if (unacked->item.offset == offset)
                return true;
    return false;
}

/* Nothing in memory tells the size, the level or the group of these messages, so their records are needed. */
static bool remove_by_record(struct engine *engine, const struct record *record)
{
    return backlog_remove_unread(&engine->backlog, record) ||
           (engine->groups && message_groups_remove(engine->groups, record));
}

static enum log_read step(struct log_query *run)
{
    struct engine *engine = run->engine;
    struct scanner in = scanner_of(buffer_bytes(&run->query->question));
    struct request *request = &run->query->request;
    uint64_t offset = scan_varint(&in);
    bool removed = backlog_remove(&engine->backlog, offset) || redelivery_remove(engine, offset) ||
                   (engine->parking && parking_remove(engine->parking, offset));
    if (!removed && offset < engine->queue_state->end &&
        queue_state_next_live(engine->queue_state, offset).first == offset) {
        struct record record;
        enum log_read result = run->source->read(run->source, offset, &record);
        if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
            return result;
        removed = result == LOG_READ_FOUND && record.offset == offset && remove_by_record(engine, &record);
    }
    request->count = removed;
    if (removed)
        dispatch_schedule(engine);
    else if (is_held(engine, offset))
        error_format(&request->err, ERROR_CONFLICT, "a consumer of %s holds that message",
                     engine->queue.identity->label);
    else
        error_format(&request->err, ERROR_NOT_FOUND, "no such message waits in %s", engine->queue.identity->label);
    return LOG_READ_END;
}

const struct log_query_type removal_type = {.step = step, .changes_queue = true};
