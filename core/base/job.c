#include "core/base/job.h"

static void run_slice(struct job *job)
{
    const struct job_type *type = job->type;
    enum job_status status;
    do {
        job->cost += type->step_cost;
        status = type->step(job);
    } while (status == JOB_AGAIN && job->cost < job->loop->slice);

    if (status == JOB_AGAIN) {
        task_cancel(&job->task);
        loop_yield(job->loop, &job->task);
    }
    if (status != JOB_FREED && type->end_slice)
        type->end_slice(job);
}

void job_run(struct job *job)
{
    job->turn = job->loop->turn;
    job->cost = 0;
    run_slice(job);
}

/* A job that is woken again and again in one turn gets only one slice in all. */
static void on_wake(struct task *task)
{
    struct job *job = CONTAINER_OF(task, struct job, task);
    if (job->turn != job->loop->turn)
        job_run(job);
    else if (job->cost < job->loop->slice)
        run_slice(job);
    else
        loop_yield(job->loop, task);
}

struct job job_of(struct loop *loop, const struct job_type *type)
{
    return (struct job){.task.run = on_wake, .type = type, .loop = loop};
}
