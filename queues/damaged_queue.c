#include "queues/damaged_queue.h"

#include "core/base/logger.h"
#include "store/segment/segment.h"

struct damaged_queue {
    struct queue queue;
    struct log *log;
    struct error refusal;
    bool may_be_intact;
};

static struct damaged_queue *damaged_of(struct queue *queue)
{
    return CONTAINER_OF(queue, struct damaged_queue, queue);
}

static bool refuse_publish(struct queue *queue, struct message *message, struct confirm_token token)
{
    if (!token.tracker)
        logger_limited(LOGGER_ERROR, "dropped a message: %s", damaged_of(queue)->refusal.text);
    confirm_token_refuse(token);
    return true;
}

static bool refuse_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    *err = damaged_of(queue)->refusal;
    return false;
}

static void refuse_purge(struct queue *queue, struct request *request)
{
    request->err = damaged_of(queue)->refusal;
    request_complete(request, queue->host->loop);
}

static void catch_up(struct queue *queue, struct request *request)
{
    request_complete(request, queue->host->loop);
}

static struct queue_counts count(struct queue *queue)
{
    return (struct queue_counts){0};
}

static void do_nothing(struct queue *queue)
{
}

static void close_queue(struct queue *queue, bool delete)
{
    if (delete)
        log_delete(damaged_of(queue)->log);
    free(damaged_of(queue));
}

static const struct queue_ops ops = {
    .publish = refuse_publish,
    .attach = refuse_attach,
    .purge = refuse_purge,
    .catch_up = catch_up,
    .count = count,
    .reconfigure = do_nothing,
    .stop = do_nothing,
    .close = close_queue,
};

struct queue *damaged_queue_open(struct queue_host *host, struct queue_identity *identity, struct log *log,
                                 const struct error *fault)
{
    struct damaged_queue *damaged = xmalloc(sizeof *damaged);
    *damaged = (struct damaged_queue){.queue = {.ops = &ops, .host = host, .identity = identity}, .log = log};
    damaged->may_be_intact = !segment_fault_is_damage(fault);
    queue_describe_fault(&damaged->queue, fault, &damaged->refusal);
    logger_error("%s; it is out of service, and its files are kept" STORE_DAMAGE_HINT, damaged->refusal.text);
    return &damaged->queue;
}

bool damaged_queue_may_be_intact(struct queue *queue)
{
    return damaged_of(queue)->may_be_intact;
}

struct log *damaged_queue_log(struct queue *queue)
{
    return damaged_of(queue)->log;
}
