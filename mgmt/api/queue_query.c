#include "mgmt/api/queue_query.h"

struct queue_query {
    struct api_call *call;
    struct query query;
};

struct query *api_query(const struct api_call *call)
{
    return &((struct queue_query *)call->state)->query;
}

static void destroy(void *state)
{
    query_reset(&((struct queue_query *)state)->query);
}

static void on_answer(struct task *task)
{
    struct queue_query *own = CONTAINER_OF(task, struct queue_query, query.request.done);
    struct api_call *call = own->call;
    call->request.err = own->query.request.err;
    request_complete(&call->request, broker_loop(call->broker));
}

struct query *api_begin_query(struct api_call *call, enum query_kind kind)
{
    struct queue_query *own = api_attach(call, sizeof *own, destroy);
    *own = (struct queue_query){.call = call, .query = {.request.done.run = on_answer, .kind = kind}};
    return &own->query;
}
