#include "queues/engine/parking.h"

#include <inttypes.h>

#include "core/base/id_table.h"
#include "core/base/logger.h"
#include "queues/engine/modify.h"

struct parking {
    struct queue *queue;
    struct backlog *backlog;
    struct parked_set proposed; /* What the queue state's set will be when everything has committed. */
    bool is_drafting;           /* The appender's draft has nothing but parked messages. */

    struct list readers;
    struct sorted_map held; /* Its keys are the offsets that a reader has yet to settle. */
};

/* A consumer of parked messages. It gets each at most once, oldest first. */
struct parked_reader {
    struct parking *parking;
    struct consumer *consumer;
    struct list in_parking;
    struct list drains; /* Of struct request. */
    struct task serve;
    struct message_source *source;
    uint64_t cursor, next_id;
    struct id_table unsettled; /* Of struct parked_delivery. */
};

struct parked_delivery {
    struct id_table_item id;
    uint64_t offset;
};

static uint64_t count_limit(const struct queue *queue)
{
    return (uint64_t)queue_setting(queue, SETTING_MAX_PARKED, DEFAULT_MAX_PARKED);
}

bool parking_is_enabled(const struct queue *queue, const struct backlog *backlog)
{
    /* A new leader may find parked messages before it has learned of the version that allowed them. */
    bool is_supported = cluster_supports(queue->host->cluster, FEATURE_VERSION_2) ||
                        parked_set_count(&backlog->queue_state->parked) > 0;
    return is_supported && !backlog->borrowed && count_limit(queue) > 0;
}

uint64_t parking_count(const struct parking *parking)
{
    return MIN(parked_set_count(&parking->proposed), parked_set_count(&parking->backlog->queue_state->parked));
}

/* ---- Removing ---- */

static void forget(struct parking *parking, struct range offsets)
{
    parked_set_remove(&parking->proposed, offsets);
    sorted_map_remove(&parking->held, offsets.first, offsets.end);
}

void parking_remove_range(struct parking *parking, struct range offsets)
{
    forget(parking, offsets);
    queue_state_add_unpark(backlog_add_control(parking->backlog), offsets);
}

void parking_trim(struct parking *parking)
{
    struct parked_set *set = &parking->proposed;
    /* A node that has just started may have missed a policy that raised the limit. */
    uint64_t limit = parking->queue->host->is_outdated ? UINT64_MAX : count_limit(parking->queue), end = 0;
    while (parked_set_count(set) > limit || set->size > PARKED_SIZE_MAX) {
        struct parked_message oldest = parked_set_from(set, 0);
        queue_count_dropped(parking->queue, oldest.reason,
                            set->size > PARKED_SIZE_MAX
                                ? "it was the oldest of more than 256 MiB of parked messages"
                                : "it was the oldest of more parked messages than x-max-parked");
        end = oldest.offset + 1;
        forget(parking, (struct range){oldest.offset, end});
    }
    if (end)
        parking_remove_range(parking, (struct range){0, end});
}

void parking_purge(struct parking *parking)
{
    uint64_t count = parked_set_count(&parking->proposed);
    if (count == 0)
        return;
    logger_warning("purging %s removes %" PRIu64 " parked message(s)", parking->queue->identity->label, count);
    parking_remove_range(parking, (struct range){0, parking->backlog->next_offset});
}

bool parking_remove(struct parking *parking, uint64_t offset)
{
    const struct sorted_pair *held = sorted_map_from(&parking->held, offset);
    if (offset == UINT64_MAX || parked_set_from(&parking->proposed, offset).offset != offset ||
        (held && held->key == offset))
        return false;
    parking_remove_range(parking, (struct range){offset, offset + 1});
    return true;
}

/* ---- Adding ---- */

static void append(struct parking *parking, const struct queue_item *item, const struct message *copy)
{
    struct backlog *backlog = parking->backlog;
    backlog_log_unlogged(backlog);
    if (!parking->is_drafting)
        appender_seal(backlog->appender);
    parking->is_drafting = true;
    struct parked_origin origin = {item->logged, item->offset, item->level, item->death_reason};
    record_add(appender_begin_message(backlog->appender, backlog->next_offset++, parking->queue->host->loop->wall),
               copy, queue_state_parked_notes(origin, item->requeue_count));
    appender_end_message(backlog->appender);
}

void parking_add(struct parking *parking, struct queue_item *item, const char *why)
{
    struct queue *queue = parking->queue;
    struct death death = {.reason = item->death_reason,
                          .queue = queue->identity->spec.name,
                          .time = queue->host->loop->wall,
                          .exchange = message_exchange(item->message)};
    struct message *modified = modify_apply(parking->backlog, item), *copy = death_record(modified, &death);
    message_release(modified);
    uint64_t size = RECORD_HEADER_SIZE + message_data_size(copy);
    if (size > PARKED_SIZE_MAX) {
        queue_count_dropped(queue, death.reason, "it is too large to be parked");
    } else {
        logger_limited(LOGGER_WARNING, "%s parked a message (%s): %s", queue->identity->label,
                       death_reason_name(death.reason), why);
        append(parking, item, copy);
        parked_set_add(&parking->proposed,
                       (struct parked_message){parking->backlog->next_offset - 1, size, death.reason});
        /* Applying the copy's record settles the original. */
        item->logged = false;
    }
    message_release(copy);
}

void parking_end_run(struct parking *parking)
{
    if (!parking->is_drafting)
        return;
    parking->is_drafting = false;
    parking_trim(parking);
    appender_seal(parking->backlog->appender);
}

/* ---- Consumers ---- */

static uint64_t next_unheld(const struct parking *parking, uint64_t offset)
{
    for (;; offset++) {
        offset = parked_set_from(&parking->proposed, offset).offset;
        const struct sorted_pair *held = sorted_map_from(&parking->held, offset);
        if (!held || held->key != offset)
            return offset;
    }
}

static void deliver(struct parked_reader *reader, const struct record *record)
{
    struct parking *parking = reader->parking;
    sorted_map_put(&parking->held, (struct sorted_pair){.key = record->offset});
    ((struct parked_delivery *)id_table_add(&reader->unsettled, reader->next_id))->offset = record->offset;
    reader->cursor = record->offset + 1;
    struct delivery delivery = {
        .message = record_to_message(record->head, record->data),
        .id = reader->next_id++,
        .remaining = parked_set_count(&parking->proposed) - sorted_map_count(&parking->held),
        .offset = record->offset,
    };
    consumer_deliver(reader->consumer, &delivery);
    message_release(delivery.message);
}

static void serve(struct task *task)
{
    struct parked_reader *reader = CONTAINER_OF(task, struct parked_reader, serve);
    for (struct request *request; (request = LIST_FIRST(&reader->drains, struct request, done.link));) {
        uint64_t offset = next_unheld(reader->parking, reader->cursor);
        struct record record;
        enum log_read result =
            offset == UINT64_MAX ? LOG_READ_END : message_source_read_exactly(reader->source, offset, &record);
        if (result == LOG_READ_WAIT)
            return;
        if (result == LOG_READ_FOUND)
            deliver(reader, &record);
        else if (result == LOG_READ_DAMAGED)
            queue_describe_fault(reader->parking->queue, reader->source->reader->fault, &request->err);
        queue_continue_drain(request, result == LOG_READ_FOUND);
    }
}

static void drain(struct consumer *consumer, struct request *request)
{
    struct parked_reader *reader = consumer->state;
    list_add(&reader->drains, &request->done.link);
    serve(&reader->serve);
}

/* Any outcome but an ack leaves the message parked. */
static void settle(struct consumer *consumer, const struct settlement *settlement)
{
    struct parked_reader *reader = consumer->state;
    struct parking *parking = reader->parking;
    for (struct parked_delivery *delivery; (delivery = id_table_from(&reader->unsettled, settlement->first_id)) &&
                                           id_table_id(delivery) - settlement->first_id < settlement->count;) {
        struct range offsets = {delivery->offset, delivery->offset + 1};
        if (settlement->outcome == OUTCOME_ACK)
            parking_remove_range(parking, offsets);
        else
            sorted_map_remove(&parking->held, offsets.first, offsets.end);
        id_table_remove(&reader->unsettled, delivery);
    }
    appender_await_token(parking->backlog->appender, settlement->token);
}

static void detach(struct consumer *consumer)
{
    struct parked_reader *reader = consumer->state;
    settle(consumer, &(struct settlement){.count = reader->next_id, .outcome = OUTCOME_RELEASE});
    queue_fail_requests(reader->parking->queue, &reader->drains);
    id_table_free(&reader->unsettled);
    message_source_close(&reader->source);
    task_cancel(&reader->serve);
    list_remove(&reader->in_parking);
    free(reader);
}

void parking_attach(struct parking *parking, struct consumer *consumer)
{
    static const struct attachment_ops ops = {.settle = settle, .detach = detach, .drain = drain};
    struct parked_reader *reader = xmalloc(sizeof *reader);
    *reader = (struct parked_reader){
        .parking = parking,
        .consumer = consumer,
        .serve.run = serve,
        .source = message_source_open(parking->backlog->appender->replica.log, &reader->serve),
        .unsettled = ID_TABLE_OF(struct parked_delivery),
    };
    list_init(&reader->drains);
    list_add(&parking->readers, &reader->in_parking);
    consumer->state = reader;
    consumer->attachment = &ops;
}

/* ---- Opening and closing ---- */

struct parking *parking_open(struct queue *queue, struct backlog *backlog)
{
    struct parking *parking = xmalloc(sizeof *parking);
    *parking = (struct parking){.queue = queue, .backlog = backlog};
    list_init(&parking->readers);
    const struct parked_set *committed = &backlog->queue_state->parked;
    for (struct parked_message next = parked_set_from(committed, 0); next.offset < UINT64_MAX;
         next = parked_set_from(committed, next.offset + 1))
        parked_set_add(&parking->proposed, next);
    return parking;
}

void parking_close(struct parking *parking)
{
    if (!parking)
        return;
    LIST_EACH (reader, &parking->readers, struct parked_reader, in_parking) {
        struct consumer *consumer = reader->consumer;
        detach(consumer);
        queue_drop_consumer(consumer, NULL);
    }
    parked_set_free(&parking->proposed);
    sorted_map_free(&parking->held);
    free(parking);
}
