#include "queues/queue.h"

#include "core/base/logger.h"
#include "queues/appender.h"

struct loss_counts *queue_losses(struct queue *queue)
{
    if (!queue->losses)
        queue->losses = xcalloc(1, sizeof *queue->losses);
    return queue->losses;
}

static struct appender *appender_of(const struct queue *queue)
{
    return CONTAINER_OF(queue->replica, struct appender, replica);
}

void queue_log_fence(struct queue *queue, uint64_t number, struct request *request)
{
    appender_seal(appender_of(queue));
    replica_propose_fence(queue->replica, number);
    appender_await_request(appender_of(queue), request);
}

/* The refusal is recorded with the sender's sequence, so that a resend after the fence is lifted is not confirmed. */
bool queue_publish_fenced(struct queue *queue, struct message *message, struct confirm_token token)
{
    if (!queue->is_fenced && !(queue->replica && token.tracker))
        return queue->ops->publish(queue, message, token);
    bool is_replicated = queue->replica->mode == REPLICA_RAFT;
    if (is_replicated && appender_is_resend(appender_of(queue), token))
        return true;
    if (is_replicated)
        appender_note_sequence(appender_of(queue), token, true);
    QUEUE_COUNT_LOSS(queue, refused, 1);
    logger_limited(LOGGER_WARNING, "%s refused a message: %s", queue->identity->label,
                   queue->is_fenced ? "it is being deleted"
                                    : "this node is cut off, and the others may have deleted it");
    confirm_token_mark_missed(token);
    return true;
}

void queue_reset_expiry(struct queue *queue)
{
    struct request use = {0};
    queue_catch_up(queue, &use);
    request_cancel(&use);
}

void queue_await_room(struct queue *queue, struct task *task)
{
    if (queue->identity->gate && queue->identity->gate->await_room(queue, task))
        return;
    if (queue->ops->await_room)
        queue->ops->await_room(queue, task);
    else
        store_await_room(queue->host->store, task);
}

bool queue_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    assert(!consumer->queue);
    if (queue->refuses_consumers && !consumer_pulls(consumer))
        return queue_describe_deletion(queue, err);
    consumer->is_cancelled = false;
    consumer->credit = consumer_has_prefetch(consumer) ? consumer->options.prefetch : INT64_MAX;
    if (consumer_pulls(consumer) || consumer->options.grants_credit)
        consumer->credit = 0;
    if (!queue->ops->attach(queue, consumer, arguments, err))
        return false;
    consumer->queue = queue;
    return true;
}

void queue_resume(struct consumer *consumer)
{
    if (consumer->queue && !consumer->is_cancelled && consumer->attachment->resume)
        consumer->attachment->resume(consumer);
}

void queue_drain(struct consumer *consumer, uint32_t credit, struct request *request)
{
    consumer->credit = credit;
    request->consumer = consumer;
    request->count = 0;
    if (consumer->queue && credit == 0)
        request_complete(request, consumer->queue->host->loop);
    else if (consumer->queue)
        consumer->attachment->drain(consumer, request);
}

void queue_set_credit(struct consumer *consumer, uint32_t credit)
{
    consumer->credit = credit;
    queue_resume(consumer);
}

void queue_await_drained(struct consumer *consumer, struct request *request)
{
    request->consumer = consumer;
    if (consumer->queue)
        consumer->attachment->drain(consumer, request);
}

void queue_settle(struct consumer *consumer, const struct settlement *settlement)
{
    if (consumer->queue)
        consumer->attachment->settle(consumer, settlement);
}

bool queue_can_suspend(const struct consumer *consumer)
{
    return !consumer->queue || consumer->attachment->suspend;
}

void queue_suspend(struct consumer *consumer, bool suspends)
{
    if (consumer->queue && consumer->attachment->suspend)
        consumer->attachment->suspend(consumer, suspends);
}

void queue_pause_timeout(struct consumer *consumer, bool paused)
{
    if (consumer->is_timeout_paused == paused)
        return;
    consumer->is_timeout_paused = paused;
    if (consumer->queue && consumer->attachment->pause_timeout)
        consumer->attachment->pause_timeout(consumer);
}

void queue_cancel(struct consumer *consumer)
{
    if (consumer->is_cancelled)
        return;
    consumer->is_cancelled = true;
    if (consumer->queue && consumer->attachment->cancel)
        consumer->attachment->cancel(consumer);
}

void queue_detach(struct consumer *consumer)
{
    queue_cancel(consumer);
    if (!consumer->queue)
        return;
    if (consumer->queue->host->is_evicting && consumer->exit == EXIT_BY_CLIENT)
        consumer->exit = EXIT_EVICTED;
    consumer->attachment->detach(consumer);
    consumer->queue = NULL;
}

void queue_refuse_query(struct queue *queue, struct query *query)
{
    error_format(&query->request.err, ERROR_INVALID, "%s does not support this operation", queue->identity->label);
    request_complete(&query->request, queue->host->loop);
}

void queue_ask(struct queue *queue, struct query *query)
{
    if (queue->ops->ask)
        queue->ops->ask(queue, query);
    else
        queue_refuse_query(queue, query);
}

bool queue_continue_drain(struct request *request, bool delivered)
{
    struct consumer *consumer = request->consumer;
    request->count += delivered;
    if (delivered && consumer->credit > 0)
        return true;
    if (consumer_pulls(consumer))
        consumer->credit = 0;
    request_complete(request, consumer->queue->host->loop);
    return false;
}

void queue_drop_consumer(struct consumer *consumer, const struct error *cause)
{
    consumer->queue = NULL;
    consumer->ops->dropped(consumer, cause);
}

void queue_fail_requests(struct queue *queue, struct list *requests)
{
    LIST_EACH (request, requests, struct request, done.link) {
        error_format(&request->err, ERROR_NOT_FOUND, "no %s", queue->identity->label);
        request_complete(request, queue->host->loop);
    }
}

bool queue_describe_deletion(const struct queue *queue, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "%s is being deleted", queue->identity->label);
}

void queue_describe_fault(const struct queue *queue, const struct error *fault, struct error *err)
{
    /* A channel error, so that the connection's other queues go on. */
    error_format(err, ERROR_INVALID, "cannot read %s: %s", queue->identity->label, fault->text);
}

void queue_count_dropped(struct queue *queue, enum death_reason reason, const char *why)
{
    /* One limit for each reason, so that a steady flow of expiries does not hide a poison message. */
    static struct logger_limit limits[DEATH_REASON_COUNT];
    QUEUE_COUNT_LOSS(queue, dropped[reason], 1);
    bool asked_for = (reason == DEATH_REJECTED || reason == DEATH_EXPIRED) &&
                     !settings_have(queue->identity->settings, SETTING_DEAD_LETTER_EXCHANGE);
    logger_write_limited(&limits[reason], asked_for ? LOGGER_INFO : LOGGER_WARNING, "%s dropped a message (%s): %s",
                         queue->identity->label, death_reason_name(reason), why);
}

void queue_count_refused(struct queue *queue)
{
    QUEUE_COUNT_LOSS(queue, refused, 1);
    logger_limited(LOGGER_WARNING, "%s is full, and refused a message", queue->identity->label);
}
