#include "streams/read/cursor.h"

#include "streams/tiering/tier.h"

void cursor_init(struct cursor *cursor, struct stream *stream, struct task *wake)
{
    *cursor = (struct cursor){.stream = stream, .target = {TARGET_OFFSET, 0}};
    log_reader_init(&cursor->log, stream->appender.replica.log, wake);
    remote_reader_init(&cursor->remote, stream_loop(stream), wake);
}

void cursor_close(struct cursor *cursor)
{
    task_cancel(cursor->log.wake);
    log_reader_close(&cursor->log);
    remote_reader_close(&cursor->remote);
    list_remove(&cursor->in_stream);
}

static void skip_trimmed(struct cursor *cursor)
{
    struct stream *stream = cursor->stream;
    if (cursor->target.key != TARGET_OFFSET || cursor->target.value >= stream->first_offset)
        return;
    uint64_t count = stream->first_offset - cursor->target.value;
    cursor->target.value += count;
    cursor->skipped += count;
    if (cursor->reports)
        retention_report_skipped(stream, count);
}

void cursors_skip_trimmed(struct stream *stream)
{
    LIST_EACH (cursor, &stream->cursors, struct cursor, in_stream)
        skip_trimmed(cursor);
}

struct entry_target cursor_target(const struct stream *stream, struct stream_start start)
{
    uint64_t end = stream_committed_end(stream);
    if (start.kind == START_TIME && end > 0 && start.value <= stream->appender.replica.applied.timestamp)
        return (struct entry_target){TARGET_TIME, start.value};
    if (start.kind == START_FIRST)
        return (struct entry_target){TARGET_OFFSET, stream->first_offset};
    if (start.kind == START_LAST)
        return (struct entry_target){TARGET_OFFSET, stream->last_chunk_offset};
    return (struct entry_target){TARGET_OFFSET, start.kind == START_OFFSET ? start.value : end};
}

void cursor_seek(struct cursor *cursor, struct stream_start start)
{
    cursor->target = cursor_target(cursor->stream, start);
    cursor->skipped = 0;
    if (cursor->reports)
        list_add(&cursor->stream->cursors, &cursor->in_stream);
    skip_trimmed(cursor);
}

static bool is_remote(const struct stream *stream, struct entry_target target)
{
    if (stream_local_first(stream) == stream->first_offset)
        return false;
    const struct manifest *manifest = &stream->tier->manifest;
    return target.key == TARGET_TIME ? target.value <= manifest->local_timestamp : target.value < manifest->local_first;
}

static enum log_read read_entry(struct cursor *cursor, struct entry *entry)
{
    if (is_remote(cursor->stream, cursor->target))
        return remote_read(&cursor->remote, cursor->stream->tier, &cursor->log, cursor->target, entry);
    if (cursor->remote.seek)
        remote_reader_close(&cursor->remote);
    return log_read(&cursor->log, cursor->target, entry);
}

static enum log_read find(struct cursor *cursor, struct entry *entry)
{
    const struct stream *stream = cursor->stream;
    if (cursor->target.key == TARGET_TIME) {
        enum log_read result = read_entry(cursor, entry);
        bool is_before_first = result == LOG_READ_END && is_remote(stream, cursor->target);
        if (result != LOG_READ_FOUND && !is_before_first)
            return result;
        uint64_t offset = is_before_first ? 0 : MIN(entry->offset, stream_committed_end(stream));
        cursor->target = (struct entry_target){TARGET_OFFSET, MAX(offset, stream->first_offset)};
    }
    skip_trimmed(cursor);
    if (cursor->target.value >= stream_committed_end(stream))
        return LOG_READ_END;
    enum log_read result = read_entry(cursor, entry);
    /* The entry after a gap may not have committed yet. */
    return result == LOG_READ_FOUND && entry->offset >= stream_committed_end(stream) ? LOG_READ_END : result;
}

enum log_read cursor_read(struct cursor *cursor, struct chunk *chunk)
{
    struct entry entry;
    enum log_read result;
    while ((result = find(cursor, &entry)) == LOG_READ_FOUND) {
        *chunk = chunk_from(&entry, cursor->target.value);
        if (chunk->malformed)
            return log_reader_refuse(&cursor->log, cursor->target.value, "is in a chunk that does not fit its entry");
        cursor->target.value = MAX(cursor->target.value, chunk->offset);
        if (chunk->count)
            break;
    }
    if (result == LOG_READ_END)
        list_add(&cursor->stream->caught_up, &cursor->log.wake->link);
    return result;
}
