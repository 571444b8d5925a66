/* What an AMQP consumer may ask of a stream. */
#include "core/message/table.h"
#include "streams/read/reader.h"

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

bool reader_parse_start(const struct stream *stream, struct bytes arguments, struct stream_start *start,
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
               error_set(err, ERROR_INVALID,
                         "invalid arg 'x-stream-offset' for %s: '%.*s' is not first, last, next or an interval", label,
                         BYTES_ARGS(field.value));
    if (field.type == FIELD_TIMESTAMP)
        *start = (struct stream_start){START_TIME, MIN(load_u64(field.value.data), UINT64_MAX / 1000) * 1000};
    else if (field_to_integer(field, &offset))
        start->value = (uint64_t)MAX(offset, 0);
    else
        return error_set(err, ERROR_INVALID, "invalid arg 'x-stream-offset' for %s: a %s is no offset", label,
                         field_type_name(field.type));
    return true;
}

bool reader_check_consumer(const struct consumer *consumer, struct bytes arguments, const char *label,
                           struct error *err)
{
    struct field field;
    if (table_find(arguments, BYTES("x-priority"), &field))
        return error_set(err, ERROR_INVALID, "invalid arg 'x-priority' for %s of queue type rabbit_stream_queue",
                         label);
    if (consumer_pulls(consumer))
        return error_set(err, ERROR_UNSUPPORTED, "basic.get not supported by stream queues %s", label);
    if (consumer->options.grants_credit)
        return true;
    if (consumer->options.prefetch == 0)
        return error_set(err, ERROR_INVALID, "consumer prefetch count is not set for stream %s", label);
    if (consumer->options.no_ack)
        return error_set(err, ERROR_UNSUPPORTED, "automatic acknowledgement not supported by stream %s", label);
    if (consumer->options.shares_prefetch)
        return error_set(err, ERROR_UNSUPPORTED, "%s does not support global qos", label);
    return true;
}

bool reader_parse_group(const struct stream *stream, struct bytes arguments, struct bytes *name, struct error *err)
{
    const char *label = stream->queue.identity->label;
    struct field field;
    *name = table_string(arguments, GROUP_KEY);
    if (table_find(arguments, GROUP_KEY, &field) && (name->size == 0 || name->size > UINT8_MAX))
        return error_set(err, ERROR_INVALID,
                         "invalid arg 'x-stream-group' for %s: it must be a string of 1 to %d bytes", label, UINT8_MAX);
    if (!table_find(arguments, GROUP_MODE_KEY, &field))
        return true;
    if (name->size == 0)
        return error_set(err, ERROR_INVALID, "invalid arg 'x-stream-group-mode' for %s: it needs 'x-stream-group'",
                         label);
    struct bytes mode = table_string(arguments, GROUP_MODE_KEY);
    return bytes_equal(mode, BYTES("single")) || bytes_equal(mode, GROUP_MODE_SHARED) ||
           error_set(err, ERROR_INVALID, "invalid arg 'x-stream-group-mode' for %s: it must be 'single' or 'shared'",
                     label);
}
