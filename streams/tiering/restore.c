#include "streams/tiering/restore.h"

#include "streams/groups/consumer_group.h"
#include "streams/tiering/tier.h"

/* The query is asked again after a failover, and must then succeed if its first attempt has. */
static bool has_been_restored(const struct stream *stream, const struct stored_checkpoint *checkpoint)
{
    uint64_t end = stored_checkpoint_end(checkpoint);
    size_t epoch = checkpoint->manifest.epochs.count - 1;
    const struct tier *tier = stream->tier;
    return tier && stream->appender.offsets.end == end && tier->manifest.local_first == end &&
           epoch < tier->manifest.epochs.count && tier_right_of(tier, epoch) != EPOCH_OWN &&
           tier_epoch_equals(tier_epoch_at(tier, epoch), *(struct tier_epoch *)ring_last(&checkpoint->manifest.epochs));
}

static bool check_target(const struct stream *stream, struct error *err)
{
    const char *label = stream->queue.identity->label;
    if (stream->queue.is_fenced)
        return queue_describe_deletion(&stream->queue, err);
    if (stream->appender.offsets.end)
        return error_set(err, ERROR_EXISTS, "%s exists and has had messages; delete it first", label);
    if (stream->consumer_count)
        return error_set(err, ERROR_EXISTS, "%s exists and has consumers; stop them first", label);
    return !stream->queue.identity->gate || error_set(err, ERROR_EXISTS, "%s is a copy of another stream", label);
}

/* The positions go first, so that a stream is never restored without them. A group may have been further than the
 * uploads, and would then skip the new messages at those offsets. */
static void propose(struct stream *stream, const struct stored_checkpoint *checkpoint)
{
    struct appender *appender = &stream->appender;
    uint64_t end = stored_checkpoint_end(checkpoint);
    for (struct scanner in = scanner_of(checkpoint->positions); in.rest.size;) {
        struct bytes name = scan_short(&in);
        uint64_t position = scan_varint(&in);
        group_seek(stream, name, MIN(position, end));
    }
    if (end == 0)
        return;
    struct buffer *out = writer_begin_whole_entry(stream, end - 1, checkpoint->manifest.end.timestamp);
    buffer_add_u8(out, CHUNK_RESTORE_MARK);
    buffer_add(out, checkpoint->state);
    appender_end_message(appender);
    writer_end_whole_entry(stream);
    stream->proposed_first_offset = stream->proposed_skips_counted_end = checkpoint->first_offset;
}

void answer_restore(struct stream *stream, struct query *query)
{
    struct request *request = &query->request;
    struct stored_checkpoint checkpoint;
    const char *fault = stored_checkpoint_parse(buffer_bytes(&query->question), &checkpoint);
    if (fault)
        error_format(&request->err, ERROR_INVALID, "the checkpoint is corrupt: %s", fault);
    else if (!stream->queue.host->tiering)
        error_format(&request->err, ERROR_INVALID, "the stream's leader has no object_store.url");
    else if (!has_been_restored(stream, &checkpoint) && check_target(stream, &request->err))
        propose(stream, &checkpoint);
    manifest_clear(&checkpoint.manifest);
    appender_await_request(&stream->appender, request);
}

bool restore_apply(struct stream *stream, const struct entry *entry)
{
    struct scanner in = scanner_of(bytes_skip(entry_body(entry), 1));
    stream->first_offset = stream->skips_counted_end = scan_varint(&in);
    tier_restore(stream, &in);
    struct manifest *manifest = &stream->tier->manifest;
    manifest->local_first = entry_end_offset(entry);
    manifest->local_timestamp = entry->timestamp;
    stream->last_chunk_offset = MAX(manifest->last_chunk_offset, stream->first_offset);
    stream->oldest_timestamp = manifest->start.timestamp;
    return !in.failed && MAX(stream->first_offset, manifest->end.offset) == manifest->local_first;
}

void answer_epochs(struct stream *stream, struct query *query)
{
    buffer_add_varint(&query->answer, MAX(stream_remote_end(stream), stream->first_offset));
    if (stream->tier)
        RING_EACH (epoch, &stream->tier->manifest.epochs, const struct tier_epoch)
            tier_epoch_encode(*epoch, &query->answer);
    request_complete(&query->request, stream_loop(stream));
}
