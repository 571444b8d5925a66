#include "queues/engine/engine.h"

#include <inttypes.h>

#include "core/base/logger.h"
#include "core/message/table.h"
#include "queues/damaged_queue.h"
#include "queues/deduplication.h"
#include "queues/engine/engine_internal.h"
#include "store/check/losses.h"

enum { SEGMENT_SIZE = 16 * 1024 * 1024 };

struct engine_with_log {
    struct engine engine;
    struct appender appender;
    struct queue_state queue_state;
};

/* ---- As a state machine ---- */

static struct engine *engine_of_replica(struct replica *replica)
{
    return &CONTAINER_OF(replica, struct engine_with_log, appender.replica)->engine;
}

static bool restore(struct replica *replica, uint8_t section, struct bytes bytes)
{
    struct queue_state *queue_state = engine_of_replica(replica)->queue_state;
    return queue_state_restore(queue_state, section, bytes) && queue_state->end == replica->applied.offset;
}

static bool apply(struct replica *replica, const struct entry *entry)
{
    struct queue_state *queue_state = engine_of_replica(replica)->queue_state;
    if (replica->is_repairing)
        queue_state_pass_gap(queue_state, entry->offset);
    return queue_state_apply(queue_state, entry);
}

static bool repair(struct replica *replica, const struct ranges *absent, struct error *err)
{
    return queue_state_repair(engine_of_replica(replica)->queue_state, replica->log, absent, err);
}

static void advanced(struct replica *replica)
{
    struct engine *engine = engine_of_replica(replica);
    if (engine->queue_state->released)
        log_release(replica->log, engine->queue_state->released);
    engine->queue_state->released = 0;
    if (engine->serving)
        dispatch_schedule(engine);
    appender_answer(engine->appender);
    deduplication_save_clamped_times(replica, false);
}

static void save(struct replica *replica, struct buffer *out)
{
    queue_state_save(engine_of_replica(replica)->queue_state, out);
}

static struct range next_live(struct replica *replica, uint64_t from)
{
    return queue_state_next_live(engine_of_replica(replica)->queue_state, from);
}

static void reset(struct replica *replica)
{
    struct queue_state *queue_state = engine_of_replica(replica)->queue_state;
    log_queries_close(engine_of_replica(replica));
    queue_state_free(queue_state);
    queue_state_init(queue_state, queue_state->type, queue_state->max_priority);
}

static void unlock_group(struct backlog *backlog, uint32_t group)
{
    message_groups_unlock(CONTAINER_OF(backlog, struct engine, backlog)->groups, group);
}

static struct parking *parking_of(struct engine *engine)
{
    if (!engine->parking)
        engine->parking = parking_open(&engine->queue, &engine->backlog);
    return engine->parking;
}

/* It also runs whenever the queue begins to serve, since a crash may have come between a loss and this. */
static void lost(struct replica *replica)
{
    struct engine *engine = engine_of_replica(replica);
    if (!engine->serving || !log_has_loss(replica->log))
        return;
    RING_EACH (loss, store_losses(engine->queue.host->store), const struct loss) {
        if (loss->log_id != log_id(replica->log))
            continue;
        backlog_remove_lost(&engine->backlog, loss->offsets);
        redelivery_remove_lost(engine, loss->offsets);
        if (engine->parking)
            parking_remove_range(engine->parking, loss->offsets);
    }
    census_forget(engine);
    recount_start(&engine->backlog);
}

static void begin_serving(struct engine *engine, struct borrowed_log *borrowed)
{
    log_queries_close(engine);
    engine->serving = true;
    if (!borrowed)
        appender_resume(engine->appender);
    backlog_open(&engine->backlog, engine->appender, engine->queue_state, engine->queue.host->cache,
                 &engine->dispatch.task);
    engine->backlog.borrowed = borrowed;
    engine->backlog.unlock_group = unlock_group;
    dispatch_init(engine);
    limits_init(engine);
    if (parked_set_count(&engine->queue_state->parked))
        parking_trim(parking_of(engine));
    if (!borrowed)
        lost(&engine->appender->replica);
}

/* Unacknowledged deliveries are just forgotten. They are unsettled in the queue state, so the next leader has them. */
static void end_serving(struct engine *engine)
{
    engine->serving = false;
    limits_stop(engine);
    arrival_times_free(&engine->limits.arrivals);
    queue_fail_requests(&engine->queue, &engine->drains);
    queue_fail_requests(&engine->queue, &engine->count_requests);
    LIST_EACH (subscription, &engine->subscriptions, struct subscription, in_all)
        subscription_drop(engine, subscription, NULL);
    bulk_requeue_close(engine);
    task_cancel(&engine->dispatch.task);
    log_queries_close(engine);
    redelivery_close(engine);
    if (engine->groups)
        message_groups_close(engine->groups);
    engine->groups = NULL;
    dead_letterer_close(engine->dead_letterer);
    engine->dead_letterer = NULL;
    parking_close(engine->parking);
    engine->parking = NULL;
    backlog_close(&engine->backlog);
    engine->trimming = false;
}

static void changed_role(struct replica *replica)
{
    struct engine *engine = engine_of_replica(replica);
    if (replica->serving == engine->serving)
        return;
    if (replica->serving) {
        begin_serving(engine, NULL);
    } else {
        backlog_log_settled(&engine->backlog);
        appender_suspend(engine->appender, &engine->queue);
        end_serving(engine);
    }
    engine->queue.host->changed_role(engine->queue.host, &engine->queue);
}

static const struct machine_ops machine_ops = {restore, apply,        advanced, save, next_live,
                                               reset,   changed_role, repair,   NULL, lost};

/* ---- As a queue ---- */

void engine_dead_letter(struct engine *engine, struct queue_item item, enum death_reason reason)
{
    /* An unlogged item was never in the queue, and one that died before a restart has paused its group already. */
    if (engine->groups && (item.logged || item.group) && !item.death_reason)
        message_groups_note_death(engine->groups, &item);
    item.death_reason = (uint8_t)reason;
    if (!engine->dead_letterer)
        engine->dead_letterer = dead_letterer_open(&engine->queue, &engine->backlog, parking_of(engine));
    dead_letterer_add(engine->dead_letterer, item);
}

bool engine_enqueue(struct engine *engine, struct message *message, struct record_notes notes)
{
    if (engine->groups)
        notes.level = message_groups_choose_level(engine->groups, message);
    bool logged = backlog_push(&engine->backlog, message, notes);
    if (list_empty(&engine->eligible))
        engine->limits.grace_offset = engine->backlog.next_offset;
    return logged;
}

static bool refuse(struct engine *engine, struct message *message, struct confirm_token token)
{
    confirm_token_refuse(token);
    appender_note_sequence(engine->appender, token, true);
    queue_count_refused(&engine->queue);
    if (engine->limits.overflow != OVERFLOW_REJECT_PUBLISH_DLX)
        return true;
    engine_dead_letter(engine, backlog_wrap(&engine->backlog, message), DEATH_MAXLEN);
    return !store_congested(engine->queue.host->store);
}

static bool publish(struct queue *queue, struct message *message, struct confirm_token token)
{
    struct engine *engine = engine_of(queue);
    engine->used_at = queue->host->loop->wall;
    if (engine_traits(engine).is_replicated && appender_is_resend(engine->appender, token))
        return true;
    struct message_key key = deduplication_check(engine->appender, queue, message, token);
    if (key.kind == KEY_DUPLICATE)
        return true;
    if (engine->limits.enforced && !limits_admit(engine, message))
        return refuse(engine, message, token);
    struct record_notes notes = {.deadline = limits_deadline(engine, message)};
    bool must_persist = queue->identity->spec.durable && !queue_state_is_transient(engine->queue_state, message);
    if (!must_persist && key.kind == KEY_NONE && dispatch_at_once(engine, message))
        return true;
    bool logged = engine_enqueue(engine, message, notes);
    deduplication_note(engine->appender, queue, key);
    if (engine_traits(engine).is_replicated)
        appender_note_sequence(engine->appender, token, false);
    if (engine->groups && (message->flags & MESSAGE_REDRIVEN))
        message_groups_note_redrive(engine->groups, message);
    if (must_persist)
        appender_await_token(engine->appender, token);
    /* A quorum queue delivers the message only after its commit. */
    if (list_empty(&engine->eligible) ? engine->limits.enforced : !engine_traits(engine).is_replicated)
        job_run(&engine->dispatch);
    return !(logged || dead_letterer_totals(engine->dead_letterer).count) || !store_congested(queue->host->store);
}

static bool attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    struct field field;
    if (consumer->mode != CONSUMER_INTERNAL || !table_find(arguments, PARKED_KEY, &field))
        return subscription_attach(queue, consumer, arguments, err);
    parking_attach(parking_of(engine_of(queue)), consumer);
    queue_expiry_restart(engine_of(queue));
    return true;
}

static void purge(struct queue *queue, struct request *request)
{
    struct engine *engine = engine_of(queue);
    bulk_requeue_finish(engine);
    dispatch_catch_up(engine);
    request->count = queue_count(queue).ready;
    redelivery_purge(engine);
    if (engine->groups)
        message_groups_purge(engine->groups);
    if (engine->parking)
        parking_purge(engine->parking);
    backlog_purge(&engine->backlog,
                  engine->unacked_count == 0 && dead_letterer_totals(engine->dead_letterer).count == 0);
    appender_await_request(engine->appender, request);
    dispatch_schedule(engine);
}

static void catch_up(struct queue *queue, struct request *request)
{
    struct engine *engine = engine_of(queue);
    queue_expiry_restart(engine);
    if (engine->limits.enforced || engine->bulk_requeue)
        job_run(&engine->dispatch);
    else
        dispatch_catch_up(engine);
    if (engine->trimming)
        list_add(&engine->count_requests, &request->done.link);
    else if (engine_traits(engine).is_replicated && engine->consumer_count > 0)
        appender_await_request(engine->appender, request);
    else
        request_complete(request, queue->host->loop);
}

static struct queue_counts count(struct queue *queue)
{
    struct engine *engine = engine_of(queue);
    if (!engine->serving) {
        struct totals unsettled = queue_state_unsettled(engine->queue_state);
        return (struct queue_counts){.ready = unsettled.count,
                                     .ready_size = unsettled.size,
                                     .parked = parked_set_count(&engine->queue_state->parked)};
    }
    const struct retries *retries = engine->retries;
    const struct message_groups *groups = engine->groups;
    struct totals queued = engine_queued(engine);
    uint64_t requeuing = bulk_requeue_count(engine);
    return (struct queue_counts){
        .ready = queued.count + requeuing + (retries ? retries->waiting.count + retries->isolated.count : 0),
        .unacked = engine->unacked_count - requeuing,
        .consumers = engine->consumer_count,
        .ready_size = queued.size + (retries ? retries->size : 0),
        .dead_letters = dead_letterer_totals(engine->dead_letterer).count,
        .waiting = retries ? retries->waiting.count : 0,
        .blocked = groups ? groups->count - sorted_map_count(&groups->ready_heads) : 0,
        .paused_groups = groups ? groups->paused_count : 0,
        .parked = engine->parking ? parking_count(engine->parking) : 0,
    };
}

static void ask(struct queue *queue, struct query *query)
{
    struct engine *engine = engine_of(queue);
    bulk_requeue_finish(engine);
    bool has_ungrouped = engine->groups && engine->groups->paused_count && engine->backlog.count;
    if (query->kind == QUERY_PEEK || query->kind == QUERY_SEARCH || query->kind == QUERY_REMOVE ||
        query->kind == QUERY_DEAD_LETTERS || (query->kind == QUERY_PAUSED_GROUPS && has_ungrouped)) {
        log_query_start(engine, query);
    } else if (query->kind == QUERY_PAUSED_GROUPS) {
        if (engine->groups)
            message_groups_list_paused(engine->groups, &query->answer);
        request_complete(&query->request, queue->host->loop);
    } else if (query->kind == QUERY_RESUME_GROUP) {
        query->request.count = engine->groups && message_groups_resume(engine->groups, buffer_bytes(&query->question));
        appender_await_request(engine->appender, &query->request);
        dispatch_schedule(engine);
    } else {
        queue_refuse_query(queue, query);
    }
}

static void reconfigure(struct queue *queue)
{
    struct engine *engine = engine_of(queue);
    census_forget(engine);
    if (engine->serving) {
        dispatch_apply_pause(engine);
        limits_configure(engine);
    }
    if (engine->parking)
        parking_trim(engine->parking);
}

static void stop(struct queue *queue)
{
    struct engine *engine = engine_of(queue);
    deduplication_save_clamped_times(&engine->appender->replica, true);
    if (!engine->serving)
        return;
    bulk_requeue_finish(engine);
    limits_stop(engine);
    /* A stream may grow before its group's engine is next opened. */
    bool has_undelivered = count(queue).ready || engine->queue_state->borrowed;
    if (queue->identity->spec.durable && has_undelivered && engine->mark.delivered_end < engine->mark.proposed)
        dispatch_propose_mark(engine, engine->mark.delivered_end);
}

static void close_queue(struct queue *queue, bool delete)
{
    struct engine *engine = engine_of(queue);
    /* Only the leader logs this, because a follower's copy is also deleted when it is moved or rebuilt. */
    uint64_t parked = engine->serving && delete ? count(queue).parked : 0;
    if (parked)
        logger_warning("deleting %s removes %" PRIu64 " parked message(s)", queue->identity->label, parked);
    if (engine->serving)
        end_serving(engine);
    log_queries_close(engine);
    if (!engine->queue_state->borrowed) {
        appender_close(engine->appender, queue, delete);
        queue_state_free(engine->queue_state);
    }
    free(queue->losses);
    free(engine);
}

static const struct queue_ops queue_ops = {
    .publish = publish,
    .attach = attach,
    .purge = purge,
    .catch_up = catch_up,
    .ask = ask,
    .count = count,
    .reconfigure = reconfigure,
    .stop = stop,
    .close = close_queue,
};

struct queue *engine_open(struct queue_host *host, struct queue_identity *identity)
{
    static const struct entry_format plain_records = {0};
    const struct queue_spec *spec = &identity->spec;
    struct replica_spec replica = {.mode = REPLICA_RAFT, .segment_size = SEGMENT_SIZE, .ops = &machine_ops};
    if (!queue_traits(spec->type).is_replicated)
        replica.mode = spec->durable ? REPLICA_LOCAL : REPLICA_VOLATILE;
    struct engine_with_log *whole = xcalloc(1, sizeof *whole);
    struct engine *engine = &whole->engine;
    engine->queue = (struct queue){.ops = &queue_ops, .host = host, .identity = identity};
    engine->appender = &whole->appender;
    engine->queue_state = &whole->queue_state;
    queue_state_init(engine->queue_state, spec->type,
                     (uint8_t)settings_integer(identity->settings, SETTING_MAX_PRIORITY, 0));

    struct error fault;
    if (!appender_open(engine->appender, &engine->queue, replica, &plain_records, &fault)) {
        struct log *log = engine->appender->replica.log;
        queue_state_free(engine->queue_state);
        free(engine);
        return damaged_queue_open(host, identity, log, &fault);
    }
    if (engine->appender->replica.serving)
        begin_serving(engine, NULL);
    return &engine->queue;
}

/* ---- On a stream's log ---- */

struct queue *engine_open_borrowing(struct queue_host *host, struct queue_identity *identity, struct appender *appender,
                                    struct queue_state *queue_state, struct borrowed_log *log)
{
    struct engine *engine = xmalloc(sizeof *engine);
    *engine = (struct engine){.queue = {.ops = &queue_ops, .host = host, .identity = identity},
                              .appender = appender,
                              .queue_state = queue_state};
    begin_serving(engine, log);
    return &engine->queue;
}

void engine_note_commit(struct queue *queue, uint64_t end)
{
    queue_state_extend(engine_of(queue)->queue_state, end);
    backlog_extend(&engine_of(queue)->backlog);
    dispatch_schedule(engine_of(queue));
}

uint64_t engine_read_end(struct queue *queue)
{
    return engine_of(queue)->backlog.levels[0].cursor;
}

void engine_log_settled(struct queue *queue)
{
    backlog_log_settled(&engine_of(queue)->backlog);
}
