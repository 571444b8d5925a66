#include "queues/queue.h"

bool queue_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    assert(!consumer->queue);
    if (!queue->ops->attach(queue, consumer, arguments, err))
        return false;
    consumer->queue = queue;
    return true;
}

void queue_resume(struct consumer *consumer)
{
    if (consumer->queue)
        consumer->queue->ops->resume(consumer);
}

void queue_get(struct consumer *consumer, struct request *request)
{
    if (consumer->queue)
        consumer->queue->ops->get(consumer, request);
}

void queue_settle(struct consumer *consumer, const struct settlement *settlement)
{
    if (consumer->queue)
        consumer->queue->ops->settle(consumer, settlement);
}

void queue_cancel(struct consumer *consumer)
{
    if (consumer->queue)
        consumer->queue->ops->cancel(consumer);
}

void queue_detach(struct consumer *consumer)
{
    queue_cancel(consumer);
    if (consumer->queue)
        consumer->queue->ops->detach(consumer);
    consumer->queue = NULL;
}

void queue_drop_consumer(struct consumer *consumer, const struct error *cause)
{
    consumer->queue = NULL;
    consumer->ops->dropped(consumer, cause);
}

void queue_fail_requests(struct queue *queue, struct list *requests)
{
    LIST_EACH (request, requests, struct request, done.link) {
        error_format(&request->err, REPLY_NOT_FOUND, "no %s", queue->identity->label);
        request_complete(request, queue->host->loop);
    }
}

void queue_describe_fault(const struct queue *queue, const struct error *fault, struct error *err)
{
    /* A channel error, so that the connection's other queues go on. */
    error_format(err, REPLY_PRECONDITION_FAILED, "cannot read %s: %s", queue->identity->label, fault->text);
}
