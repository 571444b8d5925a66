#include "mgmt/api/queue_query.h"

struct asking {
    struct api_job job;
    struct api_call *call;
    struct query query;
};

struct query *api_query(const struct api_call *call)
{
    return &CONTAINER_OF(call->job, struct asking, job)->query;
}

static void destroy(struct api_job *job)
{
    struct asking *asking = CONTAINER_OF(job, struct asking, job);
    query_reset(&asking->query);
    free(asking);
}

static void on_answer(struct task *task)
{
    struct asking *asking = CONTAINER_OF(task, struct asking, query.request.done);
    struct api_call *call = asking->call;
    call->request.err = asking->query.request.err;
    request_complete(&call->request, call->broker->loop);
}

struct query *api_begin_query(struct api_call *call, enum query_kind kind)
{
    struct asking *asking = xmalloc(sizeof *asking);
    *asking =
        (struct asking){.job.destroy = destroy, .call = call, .query = {.request.done.run = on_answer, .kind = kind}};
    call->job = &asking->job;
    return &asking->query;
}
