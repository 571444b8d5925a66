/* Writes a large state into a snapshot a slice at a time. No entry is applied meanwhile, so the slices agree. */
#include "cluster/raft/raft_group.h"
#include "core/base/job.h"

struct snapshot_writer {
    struct raft_group *group;
    struct buffer bytes;
    struct job job;
    bool is_whole;
};

static bool add_slice(struct snapshot_writer *writer, bool first)
{
    struct replica *replica = writer->group->replica;
    return writer->is_whole = replica->ops->save_slice(replica, &writer->bytes, first);
}

static enum job_status take_step(struct job *job)
{
    struct snapshot_writer *writer = CONTAINER_OF(job, struct snapshot_writer, job);
    if (!add_slice(writer, false))
        return JOB_AGAIN;
    /* This may end the writer. */
    log_take_snapshot(writer->group->replica->log);
    return JOB_FREED;
}

bool snapshot_writer_begin(struct raft_group *group)
{
    if (group->writer)
        return group->writer->is_whole;
    struct snapshot_writer *writer = group->writer = xmalloc(sizeof *writer);
    static const struct job_type type = {take_step, LOOP_BUDGET, NULL};
    *writer = (struct snapshot_writer){.group = group, .job = job_of(group->replica->loop, &type)};
    replica_save_own(group->replica, &writer->bytes);
    if (!add_slice(writer, true))
        loop_yield(group->replica->loop, &writer->job.task);
    return writer->is_whole;
}

struct buffer snapshot_writer_finish(struct raft_group *group)
{
    struct snapshot_writer *writer = group->writer;
    while (!writer->is_whole)
        add_slice(writer, false);
    struct buffer bytes = writer->bytes;
    writer->bytes = (struct buffer){0};
    snapshot_writer_end(group);
    loop_defer(group->replica->loop, &group->replica->commit);
    return bytes;
}

void snapshot_writer_end(struct raft_group *group)
{
    if (!group->writer)
        return;
    task_cancel(&group->writer->job.task);
    buffer_free(&group->writer->bytes);
    free(group->writer);
    group->writer = NULL;
}
