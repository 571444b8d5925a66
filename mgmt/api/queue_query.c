#include "mgmt/api/queue_query.h"

struct queue_query {
    struct api_state state;
    struct api_call *call;
    struct query query;
};

struct query *api_query(const struct api_call *call)
{
    return &CONTAINER_OF(call->state, struct queue_query, state)->query;
}

static void destroy(struct api_state *state)
{
    struct queue_query *own = CONTAINER_OF(state, struct queue_query, state);
    query_reset(&own->query);
    free(own);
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
    struct queue_query *own = xmalloc(sizeof *own);
    *own = (struct queue_query){
        .state.destroy = destroy, .call = call, .query = {.request.done.run = on_answer, .kind = kind}};
    call->state = &own->state;
    return &own->query;
}
