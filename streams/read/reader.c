/* An AMQP consumer of a stream, which iterates over the log while it has credit. */
#include "streams/read/reader.h"

#include "core/message/table.h"
#include "streams/groups/shared_group.h"

/* ---- Reading ---- */

static void deliver(struct stream_reader *reader, const struct iterated_message *next, bool redelivered)
{
    struct consumer *consumer = reader->attachment.consumer;
    reader->unacked_count++;
    reader->attachment.stream->unacked_count++;
    struct delivery delivery = {
        .message = next->message, .id = reader->next_id++, .redelivered = redelivered, .offset = next->offset};
    consumer_deliver(consumer, &delivery);
    message_release(next->message);
}

static enum job_status read_next(struct job *job)
{
    struct stream_reader *reader = CONTAINER_OF(job, struct stream_reader, job);
    struct consumer *consumer = reader->attachment.consumer;
    if (consumer->credit <= 0 || (reader->in_group && !group_reader_is_active(reader))) {
        request_slot_complete(&reader->drain, job->loop, NULL);
        return JOB_WAIT;
    }
    if (!consumer_has_room(consumer))
        return JOB_WAIT;
    struct iterated_message next;
    bool redelivered = false;
    enum log_read result = reader->in_group ? group_reader_next(reader, &next, &redelivered)
                                            : message_iterator_next(&reader->iterator, &next);
    reader->has_failed = result == LOG_READ_DAMAGED;
    if (result == LOG_READ_END)
        request_slot_complete(&reader->drain, job->loop, NULL);
    if (result != LOG_READ_FOUND)
        return JOB_WAIT;
    if (next.message)
        deliver(reader, &next, redelivered);
    job->cost += next.cost;
    return JOB_AGAIN;
}

/* Outside a group, any outcome only renews credit. */
static void take_settlement(struct stream_reader *reader, const struct settlement *settlement)
{
    uint32_t count = (uint32_t)MIN(settlement->count, reader->unacked_count);
    reader->unacked_count -= count;
    consumer_renew_credit(reader->attachment.consumer, count);
    reader->attachment.stream->unacked_count -= count;
    if (reader->in_group)
        group_reader_settle(reader, settlement);
}

static void end_slice(struct job *job)
{
    struct stream_reader *reader = CONTAINER_OF(job, struct stream_reader, job);
    struct consumer *consumer = reader->attachment.consumer;
    uint32_t unacked = reader->unacked_count;
    if (consumer->options.no_ack && unacked)
        take_settlement(reader, &(struct settlement){reader->next_id - unacked, unacked, .outcome = OUTCOME_ACK});
    message_iterator_trim(&reader->iterator);
    if (reader->in_group)
        group_reader_update(reader);
    if (!reader->has_failed)
        return;
    struct error err;
    queue_describe_fault(&reader->attachment.stream->queue, reader->iterator.cursor.log.fault, &err);
    attachment_drop(&reader->attachment, &err);
}

static const struct job_type read_type = {read_next, 0, end_slice};

/* ---- As an attachment ---- */

static void resume(struct consumer *consumer)
{
    struct stream_reader *reader = consumer->state;
    reader->started = true;
    job_wake(&reader->job);
}

/* The job may be waiting for the stream to grow, and could then not be woken. */
static void drain(struct consumer *consumer, struct request *request)
{
    struct stream_reader *reader = consumer->state;
    request_slot_complete(&reader->drain, reader->job.loop, NULL);
    request_slot_put(&reader->drain, request);
    task_cancel(&reader->job.task);
    job_wake(&reader->job);
}

static void settle(struct consumer *consumer, const struct settlement *settlement)
{
    take_settlement(consumer->state, settlement);
    queue_resume(consumer);
}

static void cancel(struct consumer *consumer)
{
    struct stream_reader *reader = consumer->state;
    reader->attachment.stream->consumer_count--;
    message_iterator_stop(&reader->iterator);
    if (reader->in_group)
        group_reader_update(reader);
}

static void detach(struct consumer *consumer)
{
    struct stream_reader *reader = consumer->state;
    reader->attachment.stream->unacked_count -= reader->unacked_count;
    request_slot_complete(&reader->drain, reader->job.loop, NULL);
    if (reader->in_group)
        group_reader_free(reader);
    message_iterator_close(&reader->iterator);
    list_remove(&reader->attachment.in_stream);
    free(reader);
}

/* ---- Attaching ---- */

/* Uncommitted entries may be replaced under another leader, and their replacements must not be skipped. */
static uint64_t start_for_next_leader(const struct stream *stream, struct entry_target start)
{
    if (start.key != TARGET_OFFSET)
        return UINT64_MAX;
    return start.value <= stream->appender.offsets.end ? MIN(start.value, stream_committed_end(stream)) : start.value;
}

bool reader_attach(struct stream *stream, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    static const struct attachment_ops ops = {settle, detach, .resume = resume, .drain = drain, .cancel = cancel};
    struct stream_start start;
    struct bytes group;
    if (!reader_parse_start(stream, arguments, &start, err) ||
        !reader_check_consumer(consumer, arguments, stream->queue.identity->label, err) ||
        !reader_parse_group(stream, arguments, &group, err))
        return false;
    if (bytes_equal(table_string(arguments, GROUP_MODE_KEY), GROUP_MODE_SHARED))
        return shared_group_attach(stream, consumer, group, arguments, start, err);
    struct expression *expression;
    if (!expression_compile(&expression, arguments, err))
        return false;
    struct stream_reader *reader = xmalloc(sizeof *reader);
    *reader = (struct stream_reader){.job = job_of(stream_loop(stream), &read_type)};
    message_iterator_init(&reader->iterator, stream, &reader->job.task);
    if (group.size && !group_reader_join(reader, group, consumer, &start, err)) {
        expression_free(expression);
        free(reader);
        return false;
    }
    attachment_init(&reader->attachment, &ops, stream, consumer);
    filter_init(&reader->iterator.filter, arguments);
    reader->iterator.expression = expression;
    message_iterator_serve(&reader->iterator, consumer);
    reader->iterator.cursor.reports = !reader->in_group;
    if (!reader->in_group)
        message_iterator_seek(&reader->iterator, start);
    stream->consumer_count++;
    consumer->start = start_for_next_leader(stream, cursor_target(stream, start));
    return true;
}
