#include "broker/model/policy_update.h"

#include "broker/model/state.h"

enum { OBJECT_COST = 16 };

struct policy_update {
    struct vhost *vhost;
    struct ring retired; /* Of struct policy pointers. */
    struct job job;
    uint32_t cursor;
    bool at_queues;   /* The exchanges go first. */
    bool has_yielded; /* The update continues from the loop, after its command was applied. */
};

void policy_update_end(struct vhost *vhost)
{
    struct policy_update *update = vhost->update;
    if (!update)
        return;
    for (size_t i = 0; i < update->retired.count; i++)
        policy_free(RING_AT(&update->retired, struct policy *, i));
    ring_free(&update->retired);
    task_cancel(&update->job.task);
    free(update);
    vhost->update = NULL;
    vhost->broker->policy_update_count--;
}

/* Updates the objects of the next hash chain, and returns their number. */
static size_t apply_to_next(struct policy_update *update)
{
    struct vhost *vhost = update->vhost;
    size_t count = 0;
    struct hash_link *link = hash_scan(update->at_queues ? &vhost->queues : &vhost->exchanges, &update->cursor);
    for (; link; link = link->next, count++) {
        if (update->at_queues)
            declared_queue_apply_policies(CONTAINER_OF(link, struct declared_queue, by_name));
        else
            vhost_apply_policies(vhost, CONTAINER_OF(link, struct exchange, by_name));
    }
    return count;
}

static enum job_status take_step(struct job *job)
{
    struct policy_update *update = CONTAINER_OF(job, struct policy_update, job);
    struct broker *broker = update->vhost->broker;
    broker->generation++;
    job->cost += OBJECT_COST * apply_to_next(update);
    if (update->cursor != 0 || !update->at_queues) {
        update->at_queues |= update->cursor == 0;
        return JOB_AGAIN;
    }
    bool has_held_answers = update->has_yielded;
    policy_update_end(update->vhost);
    if (has_held_answers)
        broker->hooks->applied_policies(broker->topology);
    return JOB_FREED;
}

void policy_update_begin(struct vhost *vhost, struct policy *retired)
{
    static const struct job_type type = {take_step, 1, NULL};
    if (!vhost->update) {
        vhost->update = xmalloc(sizeof *vhost->update);
        *vhost->update = (struct policy_update){
            .vhost = vhost, .retired = RING_OF(struct policy *), .job = job_of(vhost->broker->loop, &type)};
        vhost->broker->policy_update_count++;
    }
    struct policy_update *update = vhost->update;
    RING_PUSH(&update->retired, struct policy *) = retired;
    update->cursor = 0;
    update->at_queues = update->has_yielded = false;
    /* At start-up the update runs to its end, because a queue must not open under limits that no longer hold. */
    do
        job_run(&update->job);
    while (vhost->update && vhost->broker->recovering);
    if (vhost->update)
        update->has_yielded = true;
}
