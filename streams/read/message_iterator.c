#include "streams/read/message_iterator.h"

#include <inttypes.h>

#include "core/base/logger.h"
#include "core/message/table.h"
#include "streams/stream_internal.h"

enum { INFLATED_PER_STEP = 128 }; /* Bytes that cost as much as a message. */

/* Past this, an iterator that has to wait frees its batch, and unpacks it again later. */
#define UNPACKED_BUDGET (64 * MIB)

void message_iterator_init(struct message_iterator *iterator, struct stream *stream, struct task *wake)
{
    *iterator = (struct message_iterator){0};
    cursor_init(&iterator->cursor, stream, wake);
}

void message_iterator_serve(struct message_iterator *iterator, const struct consumer *consumer)
{
    iterator->names_partition = consumer->partition != 0;
    iterator->memo.keeps_envelopes = consumer->options.grants_credit;
}

static void drop_chunk(struct message_iterator *iterator)
{
    iterator->chunk_end = 0;
    unpacker_free(&iterator->unpacker);
}

void message_iterator_trim(struct message_iterator *iterator)
{
    struct queue_host *host = iterator->cursor.stream->queue.host;
    host->unpacked_size -= iterator->unpacked_size;
    if (iterator->unpacker.inflated.size && host->unpacked_size > UNPACKED_BUDGET)
        drop_chunk(iterator);
    iterator->unpacked_size = iterator->unpacker.inflated.size;
    host->unpacked_size += iterator->unpacked_size;
}

void message_iterator_stop(struct message_iterator *iterator)
{
    drop_chunk(iterator);
    message_iterator_trim(iterator);
    cursor_close(&iterator->cursor);
}

void message_iterator_close(struct message_iterator *iterator)
{
    message_iterator_stop(iterator);
    buffer_free(&iterator->headers);
    amqp10_memo_free(&iterator->memo);
    filter_free(&iterator->filter);
    expression_free(iterator->expression);
    iterator->expression = NULL;
}

void message_iterator_seek(struct message_iterator *iterator, struct stream_start start)
{
    drop_chunk(iterator);
    cursor_seek(&iterator->cursor, start);
}

static enum log_read hold_chunk(struct message_iterator *iterator)
{
    struct cursor *cursor = &iterator->cursor;
    if (log_reader_holds(&cursor->log) && cursor->target.value < iterator->chunk_end &&
        iterator->chunk_end > cursor->stream->first_offset)
        return LOG_READ_FOUND;
    struct chunk chunk;
    drop_chunk(iterator);
    enum log_read result = cursor_read(cursor, &chunk);
    if (result == LOG_READ_FOUND) {
        unpacker_start(&iterator->unpacker, chunk, (uint32_t)(cursor->target.value - chunk.offset));
        iterator->chunk_end = chunk.offset + chunk.count;
    }
    return result;
}

/* The headers end with the offset, so that for most messages only that is overwritten. */
static struct bytes headers_for(struct message_iterator *iterator, uint64_t offset)
{
    struct buffer *headers = &iterator->headers;
    if (iterator->is_internal)
        return BYTES("");
    if (headers->size && !iterator->cursor.skipped) {
        put_u64(headers->data + headers->size - sizeof offset, offset);
        return buffer_bytes(headers);
    }
    headers->size = 0;
    if (iterator->cursor.skipped)
        table_add_u64(headers, SKIPPED_KEY, FIELD_INT64, iterator->cursor.skipped);
    if (iterator->names_partition)
        table_add_string(headers, PARTITION_KEY, iterator->cursor.stream->queue.identity->spec.name);
    table_add_u64(headers, OFFSET_KEY, FIELD_INT64, offset);
    struct bytes all = buffer_bytes(headers);
    if (iterator->cursor.skipped)
        headers->size = 0;
    return all;
}

static void report_undecodable(struct stream *stream, uint64_t offset, uint32_t count, const char *fault)
{
    QUEUE_COUNT_LOSS(&stream->queue, undecodable, count);
    logger_limited(LOGGER_ERROR, "an AMQP reader of %s passes over %" PRIu32 " message(s) at offset %" PRIu64 ": %s",
                   stream->queue.identity->label, count, offset, fault);
}

static bool passes_expression(struct message_iterator *iterator, const struct unpacked *found, size_t *cost)
{
    if (!iterator->expression || found->fault)
        return true;
    size_t work = 0;
    bool matches =
        expression_matches(iterator->expression, found->message, stream_loop(iterator->cursor.stream)->wall, &work);
    *cost += work / INFLATED_PER_STEP;
    return matches;
}

enum log_read message_iterator_next(struct message_iterator *iterator, struct iterated_message *next)
{
    struct cursor *cursor = &iterator->cursor;
    enum log_read result = hold_chunk(iterator);
    if (result != LOG_READ_FOUND)
        return result;
    bool opens_item = iterator->unpacker.left_in_batch == 0;
    struct unpacked found = unpacker_next(&iterator->unpacker);
    *next =
        (struct iterated_message){.offset = cursor->target.value,
                                  .timestamp = iterator->unpacker.chunk.timestamp,
                                  .cost = 1 + (opens_item ? iterator->unpacker.inflated.size / INFLATED_PER_STEP : 0)};
    cursor->target.value += found.count;
    if (!filter_passes(&iterator->filter, found.filter) || !passes_expression(iterator, &found, &next->cost))
        return LOG_READ_FOUND;
    if (!found.fault)
        next->message =
            amqp10_decode_next(&iterator->memo, found.message, found.remainder,
                               cursor->stream->queue.identity->spec.name, headers_for(iterator, next->offset));
    if (next->message) {
        next->skipped = cursor->skipped;
        cursor->skipped = 0;
    } else if (!iterator->is_internal) {
        report_undecodable(cursor->stream, next->offset, found.count,
                           found.fault ? found.fault : "it is not valid AMQP 1.0");
    }
    return LOG_READ_FOUND;
}
