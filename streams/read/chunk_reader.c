#include "streams/read/chunk_reader.h"

#include "streams/stream_internal.h"

void tap_open(struct tap *tap, struct queue *local, struct task *wake)
{
    struct stream *stream = stream_of(local);
    *tap = (struct tap){0};
    cursor_init(&tap->cursor, stream, wake);
    tap->cursor.log.locates = true;
    tap->cursor.reports = true;
    list_add(&stream->taps, &tap->in_stream);
    stream->consumer_count++;
}

void tap_close(struct tap *tap)
{
    if (!tap_is_open(tap))
        return;
    cursor_close(&tap->cursor);
    tap_rest(tap);
    filter_free(&tap->filter);
    list_remove(&tap->in_stream);
    tap->cursor.stream->consumer_count--;
    tap->cursor.stream = NULL;
}

void tap_close_all(struct stream *stream)
{
    LIST_EACH (tap, &stream->taps, struct tap, in_stream) {
        tap_close(tap);
        loop_defer(stream_loop(stream), tap->cursor.log.wake);
    }
}

void tap_place(struct tap *tap, struct stream_start start)
{
    /* As in RabbitMQ, an offset past the end means the end. A follower cannot tell, and waits for it. */
    const struct stream *stream = tap->cursor.stream;
    if (start.kind == START_OFFSET && stream->serving)
        start.value = MIN(start.value, stream_committed_end(stream));
    cursor_close(&tap->cursor);
    cursor_place(&tap->cursor, start);
}

enum log_read tap_next(struct tap *tap, struct tapped_chunk *tapped)
{
    struct chunk chunk;
    enum log_read result = cursor_read(&tap->cursor, &chunk);
    if (result != LOG_READ_FOUND)
        return result;
    tap->cursor.target.value = chunk.offset + chunk.count;
    *tapped = (struct tapped_chunk){.count = chunk.count, .file = -1};
    if (!filter_passes_chunk(&tap->filter, &chunk))
        return LOG_READ_FOUND;
    tapped->is_converted = chunk_convert_inline(&chunk, &tap->converted);
    tapped->wire = tapped->is_converted ? buffer_bytes(&tap->converted) : chunk.wire;
    if (!tapped->is_converted)
        log_reader_locate(&tap->cursor.log, chunk.wire, &tapped->file, &tapped->position);
    return LOG_READ_FOUND;
}

uint64_t tap_committed_chunk(const struct tap *tap)
{
    return tap->cursor.stream->last_chunk_offset;
}

uint64_t tap_offset(const struct tap *tap)
{
    const struct cursor *cursor = &tap->cursor;
    return MAX(cursor->target.key == TARGET_OFFSET ? cursor->target.value : 0, cursor->stream->first_offset);
}

uint64_t tap_lag(const struct tap *tap)
{
    uint64_t end = stream_committed_end(tap->cursor.stream);
    return end - MIN(tap_offset(tap), end);
}
