#include "streams/read/log_scan.h"

static void destroy(struct errand *errand)
{
    walker_close(&errand->walker);
    buffer_free(&errand->notes);
    list_remove(&errand->in_stream);
    free(errand);
}

static void answer(struct errand *errand, enum log_read result)
{
    struct stream *stream = errand->stream;
    struct request *request = &errand->query->request;
    request_cancel(request);
    if (result == LOG_READ_DAMAGED)
        queue_describe_fault(&stream->queue, errand->walker.cursor.log.fault, &request->err);
    appender_await_request(&stream->appender, request);
}

static void run(struct task *task)
{
    struct errand *errand = CONTAINER_OF(task, struct errand, ready.done);
    if (errand->query && list_empty(&errand->asker)) {
        destroy(errand);
        return;
    }
    enum log_read result = LOG_READ_FOUND;
    for (errand->cost = 0; result == LOG_READ_FOUND && errand->cost < WALK_SLICE; errand->cost++)
        result = errand->step(errand);
    walker_rest(&errand->walker);
    if (result == LOG_READ_FOUND) {
        task_cancel(task);
        loop_yield(stream_loop(errand->stream), task);
    } else if (result != LOG_READ_WAIT) {
        if (errand->query)
            answer(errand, result);
        destroy(errand);
    }
}

struct errand *errand_start(struct stream *stream, struct query *query, errand_step *step)
{
    struct errand *errand = xmalloc(sizeof *errand);
    *errand = (struct errand){.stream = stream, .query = query, .step = step, .ready.done.run = run};
    walker_init(&errand->walker, stream, &errand->ready.done);
    list_init(&errand->asker);
    list_add(&stream->errands, &errand->in_stream);
    if (query) {
        list_add(&errand->asker, &query->request.done.link);
        appender_await_request(&stream->appender, &errand->ready);
    } else {
        request_complete(&errand->ready, stream_loop(stream));
    }
    return errand;
}

void errands_abandon(struct stream *stream)
{
    LIST_EACH (errand, &stream->errands, struct errand, in_stream) {
        queue_fail_requests(&stream->queue, &errand->asker);
        destroy(errand);
    }
}
