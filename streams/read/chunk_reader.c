#include "streams/read/chunk_reader.h"

#include "streams/stream_internal.h"

void chunk_reader_open(struct chunk_reader *reader, struct queue *local, struct task *wake)
{
    struct stream *stream = stream_of(local);
    *reader = (struct chunk_reader){0};
    cursor_init(&reader->cursor, stream, wake);
    reader->cursor.log.locates = true;
    reader->cursor.reports = true;
    list_add(&stream->chunk_readers, &reader->in_stream);
    stream->consumer_count++;
}

void chunk_reader_close(struct chunk_reader *reader)
{
    if (!chunk_reader_is_open(reader))
        return;
    cursor_close(&reader->cursor);
    chunk_reader_trim(reader);
    filter_free(&reader->filter);
    list_remove(&reader->in_stream);
    reader->cursor.stream->consumer_count--;
    reader->cursor.stream = NULL;
}

void chunk_reader_close_all(struct stream *stream)
{
    LIST_EACH (reader, &stream->chunk_readers, struct chunk_reader, in_stream) {
        chunk_reader_close(reader);
        loop_defer(stream_loop(stream), reader->cursor.log.wake);
    }
}

void chunk_reader_seek(struct chunk_reader *reader, struct stream_start start)
{
    /* As in RabbitMQ, an offset past the end means the end. A follower cannot tell, and waits for it. */
    const struct stream *stream = reader->cursor.stream;
    if (start.kind == START_OFFSET && stream->serving)
        start.value = MIN(start.value, stream_committed_end(stream));
    cursor_close(&reader->cursor);
    cursor_seek(&reader->cursor, start);
}

enum log_read chunk_reader_next(struct chunk_reader *reader, struct read_chunk *out)
{
    struct chunk chunk;
    enum log_read result = cursor_read(&reader->cursor, &chunk);
    if (result != LOG_READ_FOUND)
        return result;
    reader->cursor.target.value = chunk.offset + chunk.count;
    *out = (struct read_chunk){.count = chunk.count, .file = -1};
    if (!filter_passes_chunk(&reader->filter, &chunk))
        return LOG_READ_FOUND;
    out->is_converted = !reader->with_notes && chunk_convert_inline(&chunk, &reader->converted);
    out->wire = out->is_converted ? buffer_bytes(&reader->converted) : reader->with_notes ? chunk.whole : chunk.wire;
    if (!out->is_converted)
        log_reader_locate(&reader->cursor.log, out->wire, &out->file, &out->position);
    return LOG_READ_FOUND;
}

uint64_t chunk_reader_committed_chunk(const struct chunk_reader *reader)
{
    return reader->cursor.stream->last_chunk_offset;
}

uint64_t chunk_reader_offset(const struct chunk_reader *reader)
{
    const struct cursor *cursor = &reader->cursor;
    return MAX(cursor->target.key == TARGET_OFFSET ? cursor->target.value : 0, cursor->stream->first_offset);
}

uint64_t chunk_reader_lag(const struct chunk_reader *reader)
{
    uint64_t end = stream_committed_end(reader->cursor.stream);
    return end - MIN(chunk_reader_offset(reader), end);
}
