#include "streams/cursor.h"

#include "streams/stream_internal.h"

void cursor_init(struct cursor *cursor, struct stream *stream, struct task *wake)
{
    *cursor = (struct cursor){.stream = stream, .target = {TARGET_OFFSET, 0}};
    log_reader_init(&cursor->log, stream->appender.replica.log, wake);
}

void cursor_close(struct cursor *cursor)
{
    task_cancel(cursor->log.wake);
    log_reader_close(&cursor->log);
}

void cursor_place(struct cursor *cursor, struct stream_start start)
{
    const struct stream *stream = cursor->stream;
    uint64_t end = stream_committed_end(stream);
    if (start.kind == START_TIME && end > 0 && start.value <= stream->appender.replica.applied.timestamp)
        cursor->target = (struct entry_target){TARGET_TIME, start.value};
    else
        cursor->target = (struct entry_target){TARGET_OFFSET, start.kind == START_OFFSET  ? start.value
                                                              : start.kind == START_FIRST ? 0
                                                              : start.kind == START_LAST  ? stream->last_chunk_offset
                                                                                          : end};
}

static enum log_read find(struct cursor *cursor, struct entry *entry)
{
    const struct stream *stream = cursor->stream;
    if (cursor->target.key == TARGET_TIME) {
        enum log_read result = log_read(&cursor->log, cursor->target, entry);
        if (result != LOG_READ_FOUND)
            return result;
        cursor->target = (struct entry_target){TARGET_OFFSET, MIN(entry->offset, stream_committed_end(stream))};
    }
    cursor->target.value = MAX(cursor->target.value, stream->first_offset);
    if (cursor->target.value >= stream_committed_end(stream))
        return LOG_READ_END;
    return log_read(&cursor->log, cursor->target, entry);
}

enum log_read cursor_read(struct cursor *cursor, struct entry *entry)
{
    enum log_read result = find(cursor, entry);
    if (result == LOG_READ_FOUND)
        cursor->target.value = MAX(cursor->target.value, entry->offset);
    else if (result == LOG_READ_END)
        list_add(&cursor->stream->caught_up, &cursor->log.wake->link);
    return result;
}
