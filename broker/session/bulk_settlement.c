/* Settles very many deliveries in slices, for a session that handles no other frame meanwhile. */
#include "broker/session/receiver.h"

enum { TAGS_PER_STEP = LOOP_SLICE_MIN };

struct bulk_settlement {
    struct receiver *receiver;
    uint64_t last_tag;
    enum outcome outcome;
    struct request_slot slot;
    struct job job;
};

bool receiver_needs_slices(const struct receiver *receiver, uint64_t tag, enum outcome outcome)
{
    if (receiver->unacked.count <= LOOP_BUDGET)
        return false;
    if (tag && (tag <= id_table_id(id_table_first(&receiver->unacked)) + LOOP_BUDGET ||
                !id_table_find(&receiver->unacked, tag)))
        return false;
    /* A queue that went on delivering would put new messages ahead of those that later slices requeue. */
    if (outcome == OUTCOME_REQUEUE)
        LIST_EACH (own, &receiver->consumers, struct session_consumer, in_receiver)
            if (own->unsettled && !queue_can_suspend(&own->consumer))
                return false;
    return true;
}

static void suspend_queues(struct receiver *receiver, bool suspends)
{
    LIST_EACH (own, &receiver->consumers, struct session_consumer, in_receiver)
        queue_suspend(&own->consumer, suspends && own->unsettled);
}

static enum job_status take_step(struct job *job)
{
    struct bulk_settlement *bulk = CONTAINER_OF(job, struct bulk_settlement, job);
    struct receiver *receiver = bulk->receiver;
    const struct sent_delivery *first = id_table_first(&receiver->unacked);
    if (first && id_table_id(first) <= bulk->last_tag) {
        uint64_t last_tag = MIN(id_table_id(first) + TAGS_PER_STEP - 1, bulk->last_tag);
        receiver_settle_range(receiver, &(struct tag_settlement){0, last_tag, .outcome = bulk->outcome});
        /* Unmapping a large table takes milliseconds, and the queue will free its own in the last slice. */
        id_table_shrink(&receiver->unacked);
        return JOB_AGAIN;
    }
    suspend_queues(receiver, false);
    request_slot_complete(&bulk->slot, job->loop, NULL);
    task_cancel(&job->task);
    free(bulk);
    receiver->bulk = NULL;
    return JOB_FREED;
}

void receiver_settle_in_slices(struct receiver *receiver, uint64_t tag, enum outcome outcome, struct request *request)
{
    static const struct job_type type = {take_step, TAGS_PER_STEP, NULL};
    struct bulk_settlement *bulk = receiver->bulk = xmalloc(sizeof *bulk);
    *bulk = (struct bulk_settlement){receiver, tag ? tag : receiver->last_tag, outcome,
                                     .job = job_of(receiver_loop(receiver), &type)};
    request_slot_put(&bulk->slot, request);
    suspend_queues(receiver, outcome == OUTCOME_REQUEUE);
    job_wake(&bulk->job);
}

void receiver_finish_slices(struct receiver *receiver)
{
    struct bulk_settlement *bulk = receiver->bulk;
    while (bulk && take_step(&bulk->job) == JOB_AGAIN)
        continue;
}
