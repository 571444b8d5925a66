/* A consumer of a stream: a cursor into its log, with credit. */
#include <inttypes.h>

#include "base/logger.h"
#include "message/amqp10.h"
#include "message/table.h"
#include "store/log_reader.h"
#include "streams/chunk.h"
#include "streams/filter.h"
#include "streams/stream_internal.h"

/* Messages before the sockets get a turn. */
enum { READ_SLICE = 8192 };

#define OFFSET_KEY BYTES("x-stream-offset")

struct reader {
    struct stream *stream;
    struct consumer *consumer;
    struct list link;
    struct task run;
    bool cancelled;
    uint64_t next_id;
    uint32_t unacked_count;
    struct filter filter;

    struct log_reader log;
    struct entry_target target; /* What is wanted next: a time only until the first message is found. */
    struct scanner messages;    /* What is left of the chunk in hand. */
    uint64_t chunk_end;
    struct buffer headers; /* The offset header, whose value is the last eight bytes. */
};

static struct entry_target at_offset(uint64_t offset)
{
    return (struct entry_target){TARGET_OFFSET, offset};
}

static struct entry_target at_time(const struct stream *stream, uint64_t time)
{
    const struct replica *replica = &stream->appender.replica;
    if (replica->applied.offset == 0 || time > replica->applied.timestamp)
        return at_offset(replica->applied.offset);
    return (struct entry_target){TARGET_TIME, time};
}

static bool parse_word(const struct stream *stream, struct bytes word, struct entry_target *start)
{
    uint64_t now = stream->queue.host->loop->wall;
    int64_t interval;
    if (bytes_equal(word, BYTES("first")))
        *start = at_offset(0);
    else if (bytes_equal(word, BYTES("last")))
        *start = at_offset(stream->last_chunk_offset);
    else if (settings_parse_interval(word, &interval) && interval > 0)
        *start = at_time(stream, now - MIN(now, (uint64_t)interval));
    else
        return bytes_equal(word, BYTES("next"));
    return true;
}

static bool parse_start(const struct stream *stream, struct bytes arguments, struct entry_target *start,
                        struct error *err)
{
    const char *label = stream->queue.identity->label;
    struct field field;
    int64_t offset;
    *start = at_offset(stream->appender.offsets.end);
    if (!table_find(arguments, OFFSET_KEY, &field))
        return true;
    if (field.type == FIELD_STRING)
        return parse_word(stream, field.value, start) ||
               error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg 'x-stream-offset' for %s: '%.*s' is not first, last, next or an interval", label,
                         BYTES_ARGS(field.value));
    if (field.type == FIELD_TIMESTAMP)
        *start = at_time(stream, MIN(load_u64(field.value.data), UINT64_MAX / 1000) * 1000);
    else if (field_to_integer(field, &offset))
        *start = at_offset((uint64_t)MAX(offset, 0));
    else
        return error_set(err, REPLY_PRECONDITION_FAILED, "invalid arg 'x-stream-offset' for %s: a %s is no offset",
                         label, field_type_name(field.type));
    return true;
}

static void destroy(struct reader *reader)
{
    reader->stream->unacked_count -= reader->unacked_count;
    list_remove(&reader->link);
    buffer_free(&reader->headers);
    filter_free(&reader->filter);
    free(reader);
}

static void stop_reading(struct reader *reader)
{
    if (reader->cancelled)
        return;
    reader->cancelled = true;
    reader->stream->consumer_count--;
    task_cancel(&reader->run);
    log_reader_close(&reader->log);
}

static void drop(struct reader *reader, const struct error *cause)
{
    struct consumer *consumer = reader->consumer;
    stop_reading(reader);
    destroy(reader);
    queue_drop_consumer(consumer, cause);
}

/* Loads the chunk that holds the target, and passes over its earlier messages. */
static enum log_read next_chunk(struct reader *reader)
{
    struct stream *stream = reader->stream;
    struct entry entry;
    enum log_read result = LOG_READ_END;
    reader->chunk_end = 0;
    if (reader->target.key == TARGET_OFFSET)
        reader->target.value = MAX(reader->target.value, stream->first_offset);
    if (reader->target.key == TARGET_TIME || reader->target.value < stream_committed_end(stream))
        result = log_read(&reader->log, reader->target, &entry);
    if (result != LOG_READ_FOUND)
        return result;
    if (reader->target.key == TARGET_TIME) {
        reader->target = at_offset(entry.offset);
        return next_chunk(reader);
    }
    reader->messages = chunk_messages(entry.payload);
    reader->chunk_end = entry_end_offset(&entry);
    reader->target.value = MAX(reader->target.value, entry.offset);
    for (uint64_t offset = entry.offset; offset < reader->target.value; offset++)
        chunk_next_message(&reader->messages);
    return LOG_READ_FOUND;
}

static void deliver_next(struct reader *reader)
{
    const struct queue_identity *identity = reader->stream->queue.identity;
    uint64_t offset = reader->target.value++;
    put_u64(reader->headers.data + reader->headers.size - sizeof offset, offset);
    struct message *message =
        amqp10_decode(chunk_next_message(&reader->messages), identity->spec.name, buffer_bytes(&reader->headers));
    if (!message) {
        logger_limited(LOGGER_ERROR,
                       "the message at offset %" PRIu64 " of %s is not valid AMQP 1.0, and is passed over", offset,
                       identity->label);
        return;
    }
    if (filter_passes(&reader->filter, message)) {
        reader->unacked_count++;
        reader->stream->unacked_count++;
        reader->consumer->ops->deliver(
            reader->consumer, &(struct delivery){.message = message, .id = reader->next_id++, .offset = offset});
    }
    message_release(message);
}

static void wait_for(struct reader *reader, enum log_read reason)
{
    if (reason == LOG_READ_END) {
        list_add(&reader->stream->caught_up, &reader->run.link);
    } else if (reason == LOG_READ_DAMAGED) {
        struct error err;
        queue_describe_fault(&reader->stream->queue, reader->log.fault, &err);
        drop(reader, &err);
    }
}

static void run(struct task *task)
{
    struct reader *reader = CONTAINER_OF(task, struct reader, run);
    struct consumer *consumer = reader->consumer;
    for (unsigned sent = 0; reader->unacked_count < consumer->prefetch && consumer->ops->has_room(consumer); sent++) {
        if (sent == READ_SLICE) {
            loop_yield(reader->stream->queue.host->loop, task);
            return;
        }
        bool in_hand = log_reader_holds(&reader->log) && reader->target.key == TARGET_OFFSET &&
                       reader->target.value < reader->chunk_end;
        enum log_read result = in_hand ? LOG_READ_FOUND : next_chunk(reader);
        if (result != LOG_READ_FOUND) {
            wait_for(reader, result);
            return;
        }
        deliver_next(reader);
    }
}

static bool check_consumer(const struct consumer *consumer, struct bytes arguments, const char *label,
                           struct error *err)
{
    struct field field;
    if (table_find(arguments, BYTES("x-priority"), &field))
        return error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg 'x-priority' for %s of queue type rabbit_stream_queue", label);
    if (consumer->polls)
        return error_set(err, REPLY_NOT_IMPLEMENTED, "basic.get not supported by stream queues %s", label);
    if (consumer->prefetch == 0)
        return error_set(err, REPLY_PRECONDITION_FAILED, "consumer prefetch count is not set for stream %s", label);
    if (consumer->no_ack)
        return error_set(err, REPLY_NOT_IMPLEMENTED, "automatic acknowledgement not supported by stream %s", label);
    if (consumer->shares_prefetch)
        return error_set(err, REPLY_NOT_IMPLEMENTED, "%s does not support global qos", label);
    return true;
}

bool reader_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    struct stream *stream = stream_of(queue);
    struct entry_target start;
    if (!parse_start(stream, arguments, &start, err) ||
        !check_consumer(consumer, arguments, queue->identity->label, err))
        return false;
    struct reader *reader = xmalloc(sizeof *reader);
    *reader = (struct reader){.stream = stream, .consumer = consumer, .run.run = run, .target = start};
    log_reader_init(&reader->log, stream->appender.replica.log, &reader->run);
    filter_init(&reader->filter, arguments);
    table_add_u64(&reader->headers, OFFSET_KEY, FIELD_INT64, 0);
    list_add(&stream->readers, &reader->link);
    stream->consumer_count++;
    consumer->state = reader;
    /* What has not committed may be replaced under another leader, and must then not be passed over. */
    bool pending = start.value <= stream->appender.offsets.end;
    consumer->start = start.key != TARGET_OFFSET ? UINT64_MAX
                      : pending                  ? MIN(start.value, stream_committed_end(stream))
                                                 : start.value;
    return true;
}

void reader_resume(struct consumer *consumer)
{
    struct reader *reader = consumer->state;
    if (!reader->cancelled)
        loop_defer(consumer->queue->host->loop, &reader->run);
}

/* Whatever the outcome, it only returns credit. */
void reader_settle(struct consumer *consumer, const struct settlement *settlement)
{
    struct reader *reader = consumer->state;
    uint32_t count = (uint32_t)MIN(settlement->count, reader->unacked_count);
    reader->unacked_count -= count;
    reader->stream->unacked_count -= count;
    reader_resume(consumer);
}

void reader_cancel(struct consumer *consumer)
{
    stop_reading(consumer->state);
}

void reader_detach(struct consumer *consumer)
{
    destroy(consumer->state);
}

void reader_drop_all(struct stream *stream)
{
    LIST_EACH (reader, &stream->readers, struct reader, link)
        drop(reader, NULL);
}
