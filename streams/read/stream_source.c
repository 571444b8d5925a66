#include "streams/read/stream_source.h"

#include "streams/read/message_iterator.h"
#include "streams/stream_internal.h"

struct stream_source {
    struct message_source source;
    struct message_iterator iterator;
    struct task ready; /* The iterator may cancel or park this task, so it cannot be the user's. */
    struct task *wake;
    struct range empty; /* The offsets just before the iterator that hold no message. */
    struct message *message;
};

static void on_ready(struct task *task)
{
    struct stream_source *own = CONTAINER_OF(task, struct stream_source, ready);
    loop_defer(stream_loop(own->iterator.cursor.stream), own->wake);
}

static enum log_read find_message(struct stream_source *own, struct iterated_message *next)
{
    for (size_t cost = 0; cost < stream_loop(own->iterator.cursor.stream)->slice; cost += next->cost) {
        enum log_read result = message_iterator_next(&own->iterator, next);
        if (result != LOG_READ_FOUND || next->message)
            return result;
    }
    loop_yield(stream_loop(own->iterator.cursor.stream), &own->ready);
    return LOG_READ_WAIT;
}

static enum log_read read_source(struct message_source *source, uint64_t offset, struct record *record)
{
    struct stream_source *own = CONTAINER_OF(source, struct stream_source, source);
    struct iterated_message next = {0};
    /* The group reports skipped messages, so the iterator must not see them. */
    offset = MAX(offset, own->iterator.cursor.stream->first_offset);
    if (offset < own->empty.first || offset > own->empty.end) {
        message_iterator_seek(&own->iterator, (struct stream_start){START_OFFSET, offset});
        own->empty.first = offset;
    }
    enum log_read result = find_message(own, &next);
    message_iterator_trim(&own->iterator);
    own->empty.end = own->iterator.cursor.target.value;
    if (result == LOG_READ_END)
        task_cancel(&own->ready);
    if (result != LOG_READ_FOUND)
        return result;
    own->empty.first = own->empty.end;
    message_release(own->message);
    own->message = next.message;
    /* All go in the first priority level, since a stream has no priorities. */
    *record =
        (struct record){next.offset, {.level = 1}, {next.message->data, message_data_size(next.message)}, next.message};
    return LOG_READ_FOUND;
}

static void close_source(struct message_source *source)
{
    struct stream_source *own = CONTAINER_OF(source, struct stream_source, source);
    message_iterator_close(&own->iterator);
    message_release(own->message);
    free(own);
}

struct message_source *stream_source_open(struct stream *stream, struct task *wake)
{
    struct stream_source *own = xmalloc(sizeof *own);
    *own = (struct stream_source){
        .source = {read_source, close_source, &own->iterator.cursor.log}, .ready.run = on_ready, .wake = wake};
    message_iterator_init(&own->iterator, stream, &own->ready);
    own->iterator.memo.keeps_envelopes = cluster_supports(stream->queue.host->cluster, FEATURE_VERSION_2);
    return &own->source;
}
