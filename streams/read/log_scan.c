#include "streams/read/log_scan.h"

static void destroy(struct log_scan *scan)
{
    message_iterator_close(&scan->iterator);
    buffer_free(&scan->notes);
    list_remove(&scan->in_stream);
    free(scan);
}

static void answer(struct log_scan *scan, enum log_read result)
{
    struct stream *stream = scan->stream;
    struct request *request = &scan->query->request;
    request_cancel(request);
    if (result == LOG_READ_DAMAGED)
        queue_describe_fault(&stream->queue, scan->iterator.cursor.log.fault, &request->err);
    appender_await_request(&stream->appender, request);
}

static void run(struct task *task)
{
    struct log_scan *scan = CONTAINER_OF(task, struct log_scan, ready.done);
    if (scan->query && list_empty(&scan->asker)) {
        destroy(scan);
        return;
    }
    enum log_read result = LOG_READ_FOUND;
    for (scan->cost = 0; result == LOG_READ_FOUND && scan->cost < ITERATOR_SLICE; scan->cost++)
        result = scan->step(scan);
    message_iterator_rest(&scan->iterator);
    if (result == LOG_READ_FOUND) {
        task_cancel(task);
        loop_yield(stream_loop(scan->stream), task);
    } else if (result != LOG_READ_WAIT) {
        if (scan->query)
            answer(scan, result);
        destroy(scan);
    }
}

struct log_scan *log_scan_start(struct stream *stream, struct query *query, log_scan_step *step)
{
    struct log_scan *scan = xmalloc(sizeof *scan);
    *scan = (struct log_scan){.stream = stream, .query = query, .step = step, .ready.done.run = run};
    message_iterator_init(&scan->iterator, stream, &scan->ready.done);
    list_init(&scan->asker);
    list_add(&stream->log_scans, &scan->in_stream);
    if (query) {
        list_add(&scan->asker, &query->request.done.link);
        appender_await_request(&stream->appender, &scan->ready);
    } else {
        request_complete(&scan->ready, stream_loop(stream));
    }
    return scan;
}

void log_scans_abandon(struct stream *stream)
{
    LIST_EACH (scan, &stream->log_scans, struct log_scan, in_stream) {
        queue_fail_requests(&stream->queue, &scan->asker);
        destroy(scan);
    }
}
