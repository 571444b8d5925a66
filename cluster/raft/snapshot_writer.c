/* Writes a large state into a snapshot a slice at a time. No entry is applied meanwhile, so the slices agree. */
#include "cluster/raft/raft_group.h"
#include "core/base/job.h"

struct snapshot_writer {
    struct raft_group *group;
    struct buffer bytes;
    struct job job;
    bool is_whole;
    bool is_for_log; /* Otherwise only followers wait for it. */
};

static bool add_slice(struct snapshot_writer *writer, bool first)
{
    struct replica *replica = writer->group->replica;
    return writer->is_whole = replica->ops->save_slice(replica, &writer->bytes, first);
}

static enum job_status take_step(struct job *job)
{
    struct snapshot_writer *writer = CONTAINER_OF(job, struct snapshot_writer, job);
    struct raft_group *group = writer->group;
    add_slice(writer, false);
    replications_pump(group);
    if (!writer->is_whole)
        return JOB_AGAIN;
    /* Both end the writer. */
    if (writer->is_for_log) {
        log_take_snapshot(group->replica->log);
    } else {
        snapshot_writer_end(group);
        loop_defer(group->replica->loop, &group->replica->commit);
    }
    return JOB_FREED;
}

static void start(struct raft_group *group)
{
    struct snapshot_writer *writer = group->writer = xmalloc(sizeof *writer);
    static const struct job_type type = {take_step, LOOP_BUDGET, NULL};
    *writer = (struct snapshot_writer){.group = group, .job = job_of(group->replica->loop, &type)};
    replica_save_own(group->replica, &writer->bytes);
    if (!add_slice(writer, true))
        loop_yield(group->replica->loop, &writer->job.task);
}

bool snapshot_writer_begin(struct raft_group *group)
{
    if (!group->writer)
        start(group);
    group->writer->is_for_log = true;
    return group->writer->is_whole;
}

bool snapshot_writer_prepare_copy(struct raft_group *group)
{
    if (!group->writer && group->replica->ops->save_slice) {
        start(group);
        if (group->writer->is_whole)
            snapshot_writer_end(group);
    }
    return !group->writer || group->writer->is_whole;
}

void snapshot_writer_copy(struct raft_group *group, struct buffer *out)
{
    if (group->writer)
        buffer_add(out, buffer_bytes(&group->writer->bytes));
    else
        replica_save(group->replica, out);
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
