#include "broker/model/policy_update.h"

#include "broker/broker.h"

enum { OBJECTS_IN_SLICE = 512 };

struct policy_sweep {
    struct vhost *vhost;
    struct ring retired; /* Of struct policy pointers. */
    struct task step;
    uint32_t cursor;
    bool at_queues; /* The exchanges go first. */
};

void policy_sweep_end(struct vhost *vhost)
{
    struct policy_sweep *sweep = vhost->sweep;
    if (!sweep)
        return;
    for (size_t i = 0; i < sweep->retired.count; i++)
        policy_free(*(struct policy **)ring_at(&sweep->retired, i));
    ring_free(&sweep->retired);
    task_cancel(&sweep->step);
    free(sweep);
    vhost->sweep = NULL;
    vhost->broker->policy_sweep_count--;
}

/* Returns how many there were. */
static size_t apply_to_next(struct policy_sweep *sweep)
{
    struct vhost *vhost = sweep->vhost;
    size_t count = 0;
    struct hash_link *link = hash_scan(sweep->at_queues ? &vhost->queues : &vhost->exchanges, &sweep->cursor);
    for (; link; link = link->next, count++) {
        if (sweep->at_queues)
            declared_queue_apply_policies(CONTAINER_OF(link, struct declared_queue, by_name));
        else
            vhost_apply_policies(vhost, CONTAINER_OF(link, struct exchange, by_name));
    }
    return count;
}

/* At start-up it goes on to the end, because a queue must not open under limits that no longer hold. */
static void run_slice(struct policy_sweep *sweep)
{
    struct broker *broker = sweep->vhost->broker;
    broker->generation++;
    for (size_t count = 0; count < OBJECTS_IN_SLICE || broker->recovering;) {
        count += apply_to_next(sweep);
        if (sweep->cursor == 0 && sweep->at_queues) {
            policy_sweep_end(sweep->vhost);
            return;
        }
        sweep->at_queues |= sweep->cursor == 0;
    }
    loop_yield(broker->loop, &sweep->step);
}

static void take_step(struct task *task)
{
    struct policy_sweep *sweep = CONTAINER_OF(task, struct policy_sweep, step);
    struct broker *broker = sweep->vhost->broker;
    run_slice(sweep);
    topology_tell(&broker->topology);
}

void policy_sweep_begin(struct vhost *vhost, struct policy *retired)
{
    if (!vhost->sweep) {
        vhost->sweep = xmalloc(sizeof *vhost->sweep);
        *vhost->sweep =
            (struct policy_sweep){.vhost = vhost, .retired = RING_OF(struct policy *), .step.run = take_step};
        vhost->broker->policy_sweep_count++;
    }
    struct policy_sweep *sweep = vhost->sweep;
    *(struct policy **)ring_push(&sweep->retired) = retired;
    sweep->cursor = 0;
    sweep->at_queues = false;
    run_slice(sweep);
}
