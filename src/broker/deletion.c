#include "broker/deletion.h"

#include "broker/broker.h"

struct deletion {
    struct request count;
    struct broker *broker;
    struct list in_broker;
    struct list caller; /* Its request, unless that has been cancelled. */
    uint64_t queue_id;
    struct delete_conditions conditions;
};

static bool check(const struct queue_identity *queue, struct queue_counts counts, struct delete_conditions conditions,
                  struct error *err)
{
    if (queue->spec.type == QUEUE_STREAM)
        return true;
    if (queue->spec.type == QUEUE_QUORUM && (conditions.if_unused || conditions.if_empty))
        return error_set(
            err, REPLY_NOT_IMPLEMENTED,
            "cannot delete %s. queue.delete operations with %s flag set are not supported by quorum queues",
            queue->label, conditions.if_unused ? "if-unused" : "if-empty");
    if (conditions.if_empty && counts.ready > 0)
        return error_set(err, REPLY_PRECONDITION_FAILED, "%s not empty", queue->label);
    if (conditions.if_unused && counts.consumers > 0)
        return error_set(err, REPLY_PRECONDITION_FAILED, "%s in use", queue->label);
    return true;
}

static bool delete_now(struct broker *broker, struct declared_queue *queue, struct delete_conditions conditions,
                       struct request *request)
{
    struct queue_counts counts = queue_count(queue->handle);
    if (!check(&queue->identity, counts, conditions, &request->err))
        return false;
    request->count = counts.ready;
    declared_queue_discard(broker, queue, request);
    return true;
}

static void destroy(struct deletion *deletion)
{
    request_cancel(&deletion->count);
    list_remove(&deletion->in_broker);
    free(deletion);
}

/* A queue that cannot be reached can still be deleted, but only without conditions. */
static void on_counted(struct task *task)
{
    struct deletion *deletion = CONTAINER_OF(task, struct deletion, count.done);
    struct broker *broker = deletion->broker;
    struct request *request = LIST_POP(&deletion->caller, struct request, done.link);
    struct declared_queue *queue = declared_queue_by_id(broker, deletion->queue_id);
    bool blind = request_failed(&deletion->count) && (deletion->conditions.if_empty || deletion->conditions.if_unused);
    if (request && queue && blind)
        request->err = deletion->count.err;
    if (request && (!queue || blind || !delete_now(broker, queue, deletion->conditions, request)))
        request_complete(request, broker->loop);
    destroy(deletion);
}

bool deletion_start(struct broker *broker, struct declared_queue *queue, struct delete_conditions conditions,
                    struct request *request)
{
    if (!declared_queue_is_remote(queue))
        return delete_now(broker, queue, conditions, request);
    struct deletion *deletion = xmalloc(sizeof *deletion);
    *deletion = (struct deletion){
        .count.done.run = on_counted, .broker = broker, .queue_id = queue->identity.id, .conditions = conditions};
    list_init(&deletion->caller);
    list_add(&deletion->caller, &request->done.link);
    list_add(&broker->deletions, &deletion->in_broker);
    queue_catch_up(queue->handle, &deletion->count);
    return true;
}

void deletions_free(struct broker *broker)
{
    LIST_EACH (deletion, &broker->deletions, struct deletion, in_broker)
        destroy(deletion);
}
