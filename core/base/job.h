/* job.h: work that may be too long for one turn of the loop, and so runs in slices of small steps. The jobs that
 * continue in a turn share one budget equally, so the turn is short however many there are. A job that is woken in a
 * turn gets one slice in it. A cost of one is about the work of moving one small message. Ownership: a job lives inside
 * its owner, who cancels its task before freeing it. Threading: loop thread only. */
#pragma once

#include "core/base/loop.h"

enum job_status {
    JOB_WAIT,  /* There is nothing to do until the job is woken. */
    JOB_AGAIN, /* There is another step to take. */
    JOB_FREED, /* The step has freed the job. */
};

struct job;

struct job_type {
    enum job_status (*step)(struct job *job);
    uint32_t step_cost; /* A step whose cost varies adds the rest to the job's `cost`. */
    /* Runs after the last step of each slice, unless that step has freed the job. May be NULL. */
    void (*end_slice)(struct job *job);
};

struct job {
    struct task task; /* Whatever runs this task wakes the job. */
    const struct job_type *type;
    struct loop *loop;
    uint64_t turn, cost; /* The last turn in which the job ran, and its cost in that turn. */
};

struct job job_of(struct loop *loop, const struct job_type *type);
/* Runs one slice now. If there is more to do after that, the job continues in the next turn. */
void job_run(struct job *job);

static inline void job_wake(struct job *job)
{
    loop_defer(job->loop, &job->task);
}
