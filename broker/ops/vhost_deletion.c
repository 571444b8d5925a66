/* Deletes most of a large vhost's queues a few at a time, and then the vhost, so that no one command holds up the loop.
 * The vhost is first marked, which shuts its users out. After a crash the topology's leader finishes the deletion.
 * Before FEATURE_VERSION_2 there is no mark, and such a vhost keeps the queues that are left. */
#include "broker/audit/audit.h"
#include "broker/model/state.h"
#include "broker/ops/admin.h"
#include "broker/remote/deletion.h"
#include "broker/topology/topology.h"

enum {
    QUEUES_AT_ONCE = 1024, /* The most that the final command may delete. */
    QUEUES_IN_STEP = 128,
};

struct vhost_deletion {
    struct request step;
    struct broker *broker;
    struct list in_all;
    struct request_slot caller;
    struct bytes name;
    uint32_t cursor;
    bool is_marked;
    size_t steps_left; /* A bound, because clients may be adding queues meanwhile. */
};

/* Counts the queues that deleting the vhost would remove now. */
static size_t count_queues(const struct vhost *vhost)
{
    return vhost && !vhost_is_protected(vhost) ? vhost->queues.count : 0;
}

/* A protection may be ahead of these commands in the log, and not yet applied here. */
static void delete_some_queues(struct vhost_deletion *job, const struct vhost *vhost)
{
    struct command command = {.kind = COMMAND_DELETE_QUEUE, .flags = FLAG_IF_UNPROTECTED};
    for (size_t count = 0; count < QUEUES_IN_STEP;) {
        for (struct hash_link *link = hash_scan(&vhost->queues, &job->cursor); link; link = link->next, count++) {
            command.deletion.queue_id = CONTAINER_OF(link, struct declared_queue, by_name)->identity.id;
            request_cancel(&job->step);
            topology_submit(job->broker, command, &job->step);
        }
    }
}

static void destroy(struct vhost_deletion *job)
{
    request_cancel(&job->step);
    request_slot_take(&job->caller);
    list_remove(&job->in_all);
    bytes_free(job->name);
    free(job);
}

static void finish(struct vhost_deletion *job)
{
    struct command command = {COMMAND_DELETE_VHOST, job->is_marked ? FLAG_IF_BEGUN : 0, .vhost = job->name};
    /* Another node may have finished the deletion. */
    if (job->is_marked && !request_failed(&job->step) && !vhost_find(job->broker, job->name))
        request_slot_complete(&job->caller, job->broker->loop, NULL);
    else if (request_failed(&job->step))
        request_slot_complete(&job->caller, job->broker->loop, &job->step.err);
    else
        topology_submit(job->broker, command, request_slot_take(&job->caller));
    destroy(job);
}

/* Only the last command of a step is awaited, because they are applied in order. */
static void take_step(struct task *task)
{
    struct vhost_deletion *job = CONTAINER_OF(task, struct vhost_deletion, step.done);
    const struct vhost *vhost = vhost_find(job->broker, job->name);
    if (request_failed(&job->step) || job->steps_left-- == 0 || count_queues(vhost) <= QUEUES_AT_ONCE ||
        (job->is_marked && !vhost_is_being_deleted(vhost)))
        finish(job);
    else
        delete_some_queues(job, vhost);
}

static struct vhost_deletion *create(struct broker *broker, struct bytes name)
{
    struct vhost_deletion *job = xmalloc(sizeof *job);
    *job = (struct vhost_deletion){
        .step.done.run = take_step,
        .broker = broker,
        .name = bytes_copy(name),
        .steps_left = count_queues(vhost_find(broker, name)) / QUEUES_IN_STEP,
    };
    list_add(&broker->vhost_deletions, &job->in_all);
    return job;
}

bool admin_delete_vhost(struct broker *broker, struct bytes name, struct request *request)
{
    const struct vhost *vhost = vhost_find(broker, name);
    if (vhost && !vhost_is_protected(vhost) && !deletion_check_vhost(broker, vhost, &request->err))
        return false;
    struct vhost_deletion *job = create(broker, name);
    request_slot_put(&job->caller, request);
    job->is_marked = count_queues(vhost) > QUEUES_AT_ONCE && cluster_supports(&broker->cluster, FEATURE_VERSION_2);
    uint64_t first = broker->topology->submitted + 1;
    if (job->is_marked)
        topology_submit(broker, (struct command){COMMAND_DELETE_VHOST, FLAG_BEGIN, .vhost = name}, &job->step);
    else
        take_step(&job->step.done);
    audit_attribute(broker, first, request->actor);
    return true;
}

/* The node that began a deletion may still be at it too, which does no harm. */
void vhost_deletions_resume(struct broker *broker)
{
    if (!broker->has_marked_vhosts || !broker->topology->replica.serving || !list_empty(&broker->vhost_deletions) ||
        topology_is_behind(broker->topology))
        return;
    broker->has_marked_vhosts = false;
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name) {
        if (!vhost_is_being_deleted(vhost))
            continue;
        struct vhost_deletion *job = create(broker, vhost->name);
        broker->has_marked_vhosts = job->is_marked = true;
        loop_defer(broker->loop, &job->step.done);
    }
}

void vhost_deletions_free(struct broker *broker)
{
    LIST_EACH (job, &broker->vhost_deletions, struct vhost_deletion, in_all)
        destroy(job);
}
