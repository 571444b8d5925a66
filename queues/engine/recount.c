/* Counts the fresh messages that a damaged log still has, a level at a time, and writes off the rest. Meanwhile no
 * level reads ahead, so one that has unread messages has none in memory. Publishes go on. */
#include "core/base/job.h"
#include "queues/engine/backlog.h"

struct recount {
    struct backlog *backlog;
    struct job job;
    struct message_source *source;
    unsigned level;
    bool has_begun;
    uint64_t cursor;
    struct totals present;
};

void recount_end(struct backlog *backlog)
{
    struct recount *recount = backlog->recount;
    if (!recount)
        return;
    task_cancel(&recount->job.task);
    message_source_close(&recount->source);
    free(recount);
    backlog->recount = NULL;
}

static enum job_status finish(struct backlog *backlog)
{
    loop_defer(backlog->appender->replica.loop, backlog->wake);
    recount_end(backlog);
    return JOB_FREED;
}

static enum job_status take_step(struct job *job)
{
    struct recount *recount = CONTAINER_OF(job, struct recount, job);
    struct backlog *backlog = recount->backlog;
    if (recount->level == backlog->queue_state->level_count)
        return finish(backlog);
    const struct priority_level *level = &backlog->levels[recount->level];
    if (level->unread == 0) {
        recount->level++;
        return JOB_AGAIN;
    }
    if (!recount->has_begun) {
        backlog_evict(backlog);
        recount->cursor = level->cursor;
        recount->present = (struct totals){0};
        recount->has_begun = true;
    }
    if (recount->cursor < backlog->recovered_end)
        recount->cursor = ranges_next_absent(&backlog->queue_state->levels[recount->level].settled, recount->cursor);
    struct record record;
    enum log_read result = backlog_read(backlog, &recount->source, &job->task, recount->cursor, &record);
    if (result == LOG_READ_DAMAGED)
        return finish(backlog);
    if (result == LOG_READ_END) {
        backlog_write_off(backlog, recount->level++, recount->present);
        recount->has_begun = false;
    } else if (result == LOG_READ_FOUND) {
        recount->cursor = record.offset + 1;
        if (backlog_awaits(backlog, recount->level, &record))
            totals_add(&recount->present,
                       totals_of(record.head->body_size, queue_state_is_transient(backlog->queue_state, record.head)));
    }
    return result == LOG_READ_WAIT ? JOB_WAIT : JOB_AGAIN;
}

void recount_start(struct backlog *backlog)
{
    static const struct job_type type = {take_step, 1, NULL};
    recount_end(backlog);
    backlog->recount = xmalloc(sizeof *backlog->recount);
    *backlog->recount = (struct recount){.backlog = backlog, .job = job_of(backlog->appender->replica.loop, &type)};
    job_wake(&backlog->recount->job);
}
