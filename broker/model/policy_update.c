#include "broker/model/policy_update.h"

#include "broker/broker.h"

enum { OBJECTS_IN_SLICE = 512 };

struct policy_update {
    struct vhost *vhost;
    struct ring retired; /* Of struct policy pointers. */
    struct task step;
    uint32_t cursor;
    bool at_queues; /* The exchanges go first. */
};

void policy_update_end(struct vhost *vhost)
{
    struct policy_update *update = vhost->update;
    if (!update)
        return;
    for (size_t i = 0; i < update->retired.count; i++)
        policy_free(RING_AT(&update->retired, struct policy *, i));
    ring_free(&update->retired);
    task_cancel(&update->step);
    free(update);
    vhost->update = NULL;
    vhost->broker->policy_update_count--;
}

/* Returns how many there were. */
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

/* At start-up it goes on to the end, because a queue must not open under limits that no longer hold. */
static void run_slice(struct policy_update *update)
{
    struct broker *broker = update->vhost->broker;
    broker->generation++;
    for (size_t count = 0; count < OBJECTS_IN_SLICE || broker->recovering;) {
        count += apply_to_next(update);
        if (update->cursor == 0 && update->at_queues) {
            policy_update_end(update->vhost);
            return;
        }
        update->at_queues |= update->cursor == 0;
    }
    loop_yield(broker->loop, &update->step);
}

static void take_step(struct task *task)
{
    struct policy_update *update = CONTAINER_OF(task, struct policy_update, step);
    struct broker *broker = update->vhost->broker;
    run_slice(update);
    topology_tell(&broker->topology);
}

void policy_update_begin(struct vhost *vhost, struct policy *retired)
{
    if (!vhost->update) {
        vhost->update = xmalloc(sizeof *vhost->update);
        *vhost->update =
            (struct policy_update){.vhost = vhost, .retired = RING_OF(struct policy *), .step.run = take_step};
        vhost->broker->policy_update_count++;
    }
    struct policy_update *update = vhost->update;
    RING_PUSH(&update->retired, struct policy *) = retired;
    update->cursor = 0;
    update->at_queues = false;
    run_slice(update);
}
