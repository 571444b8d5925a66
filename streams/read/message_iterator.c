#include "streams/read/message_iterator.h"

#include <inttypes.h>

#include "core/base/logger.h"
#include "core/message/table.h"
#include "streams/stream_internal.h"

enum { INFLATED_PER_STEP = 128 }; /* Bytes that cost as much as a message. */

/* Past this, a walker that has to wait lets go of its batch, and unpacks it again later. */
#define UNPACKED_BUDGET (64 * MIB)

void walker_init(struct walker *walker, struct stream *stream, struct task *wake)
{
    *walker = (struct walker){0};
    cursor_init(&walker->cursor, stream, wake);
}

static void drop_chunk(struct walker *walker)
{
    walker->chunk_end = 0;
    unpacker_free(&walker->unpacker);
}

void walker_rest(struct walker *walker)
{
    struct queue_host *host = walker->cursor.stream->queue.host;
    host->unpacked_size -= walker->unpacked_size;
    if (walker->unpacker.inflated.size && host->unpacked_size > UNPACKED_BUDGET)
        drop_chunk(walker);
    walker->unpacked_size = walker->unpacker.inflated.size;
    host->unpacked_size += walker->unpacked_size;
}

void walker_stop(struct walker *walker)
{
    drop_chunk(walker);
    walker_rest(walker);
    cursor_close(&walker->cursor);
}

void walker_close(struct walker *walker)
{
    walker_stop(walker);
    buffer_free(&walker->headers);
    amqp10_memo_free(&walker->memo);
    filter_free(&walker->filter);
}

void walker_place(struct walker *walker, struct stream_start start)
{
    drop_chunk(walker);
    cursor_place(&walker->cursor, start);
}

static enum log_read hold_chunk(struct walker *walker)
{
    struct cursor *cursor = &walker->cursor;
    if (log_reader_holds(&cursor->log) && cursor->target.value < walker->chunk_end &&
        walker->chunk_end > cursor->stream->first_offset)
        return LOG_READ_FOUND;
    struct chunk chunk;
    drop_chunk(walker);
    enum log_read result = cursor_read(cursor, &chunk);
    if (result == LOG_READ_FOUND) {
        unpacker_start(&walker->unpacker, chunk, (uint32_t)(cursor->target.value - chunk.offset));
        walker->chunk_end = chunk.offset + chunk.count;
    }
    return result;
}

/* They end with the offset, so that for most messages nothing else is written. */
static struct bytes headers_for(struct walker *walker, uint64_t offset)
{
    struct buffer *headers = &walker->headers;
    if (walker->inspects)
        return BYTES("");
    if (headers->size && !walker->cursor.skipped) {
        put_u64(headers->data + headers->size - sizeof offset, offset);
        return buffer_bytes(headers);
    }
    headers->size = 0;
    if (walker->cursor.skipped)
        table_add_u64(headers, SKIPPED_KEY, FIELD_INT64, walker->cursor.skipped);
    if (walker->names_partition)
        table_add_string(headers, PARTITION_KEY, walker->cursor.stream->queue.identity->spec.name);
    table_add_u64(headers, OFFSET_KEY, FIELD_INT64, offset);
    struct bytes all = buffer_bytes(headers);
    if (walker->cursor.skipped)
        headers->size = 0;
    return all;
}

static void pass_over(struct stream *stream, uint64_t offset, uint32_t count, const char *fault)
{
    queue_count_undecodable(&stream->queue, count);
    logger_limited(LOGGER_ERROR, "an AMQP reader of %s passes over %" PRIu32 " message(s) at offset %" PRIu64 ": %s",
                   stream->queue.identity->label, count, offset, fault);
}

enum log_read walker_next(struct walker *walker, struct walked *next)
{
    struct cursor *cursor = &walker->cursor;
    enum log_read result = hold_chunk(walker);
    if (result != LOG_READ_FOUND)
        return result;
    bool opens_item = walker->unpacker.left_in_batch == 0;
    struct unpacked found = unpacker_next(&walker->unpacker);
    *next = (struct walked){.offset = cursor->target.value,
                            .timestamp = walker->unpacker.chunk.timestamp,
                            .cost = 1 + (opens_item ? walker->unpacker.inflated.size / INFLATED_PER_STEP : 0)};
    cursor->target.value += found.count;
    if (!filter_passes(&walker->filter, found.filter))
        return LOG_READ_FOUND;
    if (!found.fault)
        next->message =
            amqp10_decode_next(&walker->memo, found.message, found.remainder, cursor->stream->queue.identity->spec.name,
                               headers_for(walker, next->offset));
    if (next->message) {
        next->skipped = cursor->skipped;
        cursor->skipped = 0;
    } else if (!walker->inspects) {
        pass_over(cursor->stream, next->offset, found.count, found.fault ? found.fault : "it is not valid AMQP 1.0");
    }
    return LOG_READ_FOUND;
}
