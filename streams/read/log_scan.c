#include "streams/read/log_scan.h"

static void destroy(struct log_scan *scan)
{
    message_iterator_close(&scan->iterator);
    request_cancel(&scan->ready);
    buffer_free(&scan->notes);
    list_remove(&scan->in_stream);
    free(scan);
}

static enum job_status take_step(struct job *job)
{
    struct log_scan *scan = CONTAINER_OF(job, struct log_scan, job);
    enum log_read result = scan->query && !scan->caller.request ? LOG_READ_END : scan->step(scan);
    /* Whoever has asked would rather hear that the object store is down than wait for it. */
    const struct error *outage = scan->iterator.cursor.remote.outage;
    if (result == LOG_READ_WAIT && outage && scan->caller.request) {
        scan->caller.request->err = *outage;
        result = LOG_READ_END;
    }
    if (result == LOG_READ_FOUND || result == LOG_READ_WAIT)
        return result == LOG_READ_FOUND ? JOB_AGAIN : JOB_WAIT;
    struct request *request = request_slot_take(&scan->caller);
    if (request && result == LOG_READ_DAMAGED)
        queue_describe_fault(&scan->stream->queue, scan->iterator.cursor.log.fault, &request->err);
    if (request)
        appender_await_request(&scan->stream->appender, request);
    destroy(scan);
    return JOB_FREED;
}

static void end_slice(struct job *job)
{
    message_iterator_trim(&CONTAINER_OF(job, struct log_scan, job)->iterator);
}

static void on_ready(struct task *task)
{
    job_run(&CONTAINER_OF(task, struct log_scan, ready.done)->job);
}

struct log_scan *log_scan_start(struct stream *stream, struct query *query, log_scan_step *step)
{
    static const struct job_type type = {take_step, 1, end_slice};
    struct log_scan *scan = xmalloc(sizeof *scan);
    *scan = (struct log_scan){.stream = stream,
                              .query = query,
                              .step = step,
                              .job = job_of(stream_loop(stream), &type),
                              .ready.done.run = on_ready};
    message_iterator_init(&scan->iterator, stream, &scan->job.task);
    list_add(&stream->log_scans, &scan->in_stream);
    if (query) {
        request_slot_put(&scan->caller, &query->request);
        appender_await_request(&stream->appender, &scan->ready);
    } else {
        request_complete(&scan->ready, stream_loop(stream));
    }
    return scan;
}

void log_scans_abandon(struct stream *stream)
{
    LIST_EACH (scan, &stream->log_scans, struct log_scan, in_stream) {
        struct error err;
        error_format(&err, ERROR_NOT_FOUND, "no %s", stream->queue.identity->label);
        request_slot_complete(&scan->caller, stream_loop(stream), &err);
        destroy(scan);
    }
}
