/* A consumer of a stream: a cursor into its log, with credit. */
#include <inttypes.h>

#include "base/logger.h"
#include "message/amqp10.h"
#include "message/table.h"
#include "streams/cursor.h"
#include "streams/filter.h"
#include "streams/stream_internal.h"
#include "streams/unpacker.h"

enum {
    READ_SLICE = 8192,       /* Messages before the sockets get a turn. */
    INFLATED_PER_STEP = 128, /* Bytes that count as one of those. */
};

/* Past this, a reader that has to wait lets go of its batch, and unpacks it again later. */
#define UNPACKED_BUDGET (64 * MIB)
#define OFFSET_KEY BYTES("x-stream-offset")

struct reader {
    struct attachment attachment;
    struct task run;
    uint64_t next_id;
    uint32_t unacked_count;
    struct filter filter;

    struct cursor cursor;
    struct unpacker unpacker; /* For the chunk in hand. */
    uint64_t chunk_end;
    size_t unpacked_size;  /* Its share of the host's. */
    struct buffer headers; /* The offset header, whose value is the last eight bytes. */
};

static struct reader *reader_of(struct attachment *attachment)
{
    return CONTAINER_OF(attachment, struct reader, attachment);
}

/* ---- Reading ---- */

static void drop_chunk(struct reader *reader)
{
    reader->chunk_end = 0;
    unpacker_free(&reader->unpacker);
}

static void account_unpacked(struct reader *reader)
{
    struct queue_host *host = reader->attachment.stream->queue.host;
    host->unpacked_size -= reader->unpacked_size;
    if (reader->unpacker.inflated.size && host->unpacked_size > UNPACKED_BUDGET)
        drop_chunk(reader);
    reader->unpacked_size = reader->unpacker.inflated.size;
    host->unpacked_size += reader->unpacked_size;
}

static enum log_read hold_chunk(struct reader *reader)
{
    struct cursor *cursor = &reader->cursor;
    if (log_reader_holds(&cursor->log) && cursor->target.value < reader->chunk_end)
        return LOG_READ_FOUND;
    struct entry entry;
    drop_chunk(reader);
    enum log_read result = cursor_read(cursor, &entry);
    if (result == LOG_READ_FOUND) {
        unpacker_start(&reader->unpacker, chunk_of(&entry), (uint32_t)(cursor->target.value - entry.offset));
        reader->chunk_end = entry_end_offset(&entry);
    }
    return result;
}

static void pass_over(struct stream *stream, uint64_t offset, uint32_t count, const char *fault)
{
    queue_count_undecodable(&stream->queue, count);
    logger_limited(LOGGER_ERROR, "an AMQP reader of %s passes over %" PRIu32 " message(s) at offset %" PRIu64 ": %s",
                   stream->queue.identity->label, count, offset, fault);
}

static void deliver_next(struct reader *reader)
{
    struct stream *stream = reader->attachment.stream;
    struct consumer *consumer = reader->attachment.consumer;
    uint64_t offset = reader->cursor.target.value;
    struct unpacked next = unpacker_next(&reader->unpacker);
    reader->cursor.target.value += next.count;
    if (!filter_passes(&reader->filter, next.filter))
        return;
    put_u64(reader->headers.data + reader->headers.size - sizeof offset, offset);
    struct message *message =
        next.fault ? NULL
                   : amqp10_decode(next.message, stream->queue.identity->spec.name, buffer_bytes(&reader->headers));
    if (!message) {
        pass_over(stream, offset, next.count, next.fault ? next.fault : "it is not valid AMQP 1.0");
        return;
    }
    reader->unacked_count++;
    stream->unacked_count++;
    consumer->ops->deliver(consumer, &(struct delivery){.message = message, .id = reader->next_id++, .offset = offset});
    message_release(message);
}

static enum log_read read_slice(struct reader *reader)
{
    struct consumer *consumer = reader->attachment.consumer;
    for (size_t steps = 0; reader->unacked_count < consumer->prefetch && consumer->ops->has_room(consumer); steps++) {
        if (steps >= READ_SLICE) {
            loop_yield(stream_loop(reader->attachment.stream), &reader->run);
            break;
        }
        enum log_read result = hold_chunk(reader);
        if (result != LOG_READ_FOUND)
            return result;
        bool opens_item = reader->unpacker.left_in_batch == 0;
        deliver_next(reader);
        steps += opens_item ? reader->unpacker.inflated.size / INFLATED_PER_STEP : 0;
    }
    return LOG_READ_WAIT;
}

static void run(struct task *task)
{
    struct reader *reader = CONTAINER_OF(task, struct reader, run);
    enum log_read result = read_slice(reader);
    account_unpacked(reader);
    if (result != LOG_READ_DAMAGED)
        return;
    struct error err;
    queue_describe_fault(&reader->attachment.stream->queue, reader->cursor.log.fault, &err);
    attachment_drop(&reader->attachment, &err);
}

/* ---- As an attachment ---- */

static void resume(struct attachment *attachment)
{
    loop_defer(stream_loop(attachment->stream), &reader_of(attachment)->run);
}

/* Whatever the outcome, it only returns credit. */
static void settle(struct attachment *attachment, const struct settlement *settlement)
{
    struct reader *reader = reader_of(attachment);
    uint32_t count = (uint32_t)MIN(settlement->count, reader->unacked_count);
    reader->unacked_count -= count;
    attachment->stream->unacked_count -= count;
    if (!attachment->cancelled)
        resume(attachment);
}

static void cancel(struct attachment *attachment)
{
    struct reader *reader = reader_of(attachment);
    attachment->stream->consumer_count--;
    drop_chunk(reader);
    account_unpacked(reader);
    cursor_close(&reader->cursor);
}

static void detach(struct attachment *attachment)
{
    struct reader *reader = reader_of(attachment);
    attachment->stream->unacked_count -= reader->unacked_count;
    buffer_free(&reader->headers);
    filter_free(&reader->filter);
    free(reader);
}

/* ---- Attaching ---- */

static bool parse_word(const struct stream *stream, struct bytes word, struct stream_start *start)
{
    uint64_t now = stream_loop(stream)->wall;
    int64_t interval;
    if (bytes_equal(word, BYTES("first")))
        start->kind = START_FIRST;
    else if (bytes_equal(word, BYTES("last")))
        start->kind = START_LAST;
    else if (settings_parse_interval(word, &interval) && interval > 0)
        *start = (struct stream_start){START_TIME, now - MIN(now, (uint64_t)interval)};
    else
        return bytes_equal(word, BYTES("next"));
    return true;
}

static bool parse_start(const struct stream *stream, struct bytes arguments, struct stream_start *start,
                        struct error *err)
{
    const char *label = stream->queue.identity->label;
    struct field field;
    int64_t offset;
    /* What was published before the consumer came is not next, even if it has yet to commit. */
    *start = (struct stream_start){START_OFFSET, stream->appender.offsets.end};
    if (!table_find(arguments, OFFSET_KEY, &field))
        return true;
    if (field.type == FIELD_STRING)
        return parse_word(stream, field.value, start) ||
               error_set(err, REPLY_PRECONDITION_FAILED,
                         "invalid arg 'x-stream-offset' for %s: '%.*s' is not first, last, next or an interval", label,
                         BYTES_ARGS(field.value));
    if (field.type == FIELD_TIMESTAMP)
        *start = (struct stream_start){START_TIME, MIN(load_u64(field.value.data), UINT64_MAX / 1000) * 1000};
    else if (field_to_integer(field, &offset))
        start->value = (uint64_t)MAX(offset, 0);
    else
        return error_set(err, REPLY_PRECONDITION_FAILED, "invalid arg 'x-stream-offset' for %s: a %s is no offset",
                         label, field_type_name(field.type));
    return true;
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

/* What has not committed may be replaced under another leader, and must then not be passed over. */
static uint64_t start_for_next_leader(const struct stream *stream, struct entry_target start)
{
    if (start.key != TARGET_OFFSET)
        return UINT64_MAX;
    return start.value <= stream->appender.offsets.end ? MIN(start.value, stream_committed_end(stream)) : start.value;
}

bool reader_attach(struct stream *stream, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    static const struct attachment_ops ops = {resume, settle, cancel, detach};
    struct stream_start start;
    if (!parse_start(stream, arguments, &start, err) ||
        !check_consumer(consumer, arguments, stream->queue.identity->label, err))
        return false;
    struct reader *reader = xmalloc(sizeof *reader);
    *reader = (struct reader){.run.run = run};
    attachment_init(&reader->attachment, &ops, stream, consumer);
    cursor_init(&reader->cursor, stream, &reader->run);
    cursor_place(&reader->cursor, start);
    filter_init(&reader->filter, arguments);
    table_add_u64(&reader->headers, OFFSET_KEY, FIELD_INT64, 0);
    stream->consumer_count++;
    consumer->start = start_for_next_leader(stream, reader->cursor.target);
    return true;
}
