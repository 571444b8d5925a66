/* Writes a large state into a snapshot a slice at a time. No entry is applied meanwhile, so the slices agree. */
#include "cluster/raft/raft_group.h"

struct saving {
    struct group *group;
    struct buffer bytes;
    struct task step;
    bool is_whole;
};

static bool add_slice(struct saving *saving, bool first)
{
    struct replica *replica = saving->group->replica;
    return saving->is_whole = replica->ops->save_slice(replica, &saving->bytes, first);
}

static void take_step(struct task *task)
{
    struct saving *saving = CONTAINER_OF(task, struct saving, step);
    struct replica *replica = saving->group->replica;
    if (add_slice(saving, false))
        log_take_snapshot(replica->log);
    else
        loop_yield(replica->loop, task);
}

bool saving_begin(struct group *group)
{
    if (group->saving)
        return group->saving->is_whole;
    struct saving *saving = group->saving = xmalloc(sizeof *saving);
    *saving = (struct saving){.group = group, .step.run = take_step};
    replica_save_own(group->replica, &saving->bytes);
    if (!add_slice(saving, true))
        loop_yield(group->replica->loop, &saving->step);
    return saving->is_whole;
}

struct buffer saving_finish(struct group *group)
{
    struct saving *saving = group->saving;
    while (!saving->is_whole)
        add_slice(saving, false);
    struct buffer bytes = saving->bytes;
    saving->bytes = (struct buffer){0};
    saving_end(group);
    loop_defer(group->replica->loop, &group->replica->commit);
    return bytes;
}

void saving_end(struct group *group)
{
    if (!group->saving)
        return;
    task_cancel(&group->saving->step);
    buffer_free(&group->saving->bytes);
    free(group->saving);
    group->saving = NULL;
}
