/* Keeps a checkpoint of the stream's committed state in the store, from which restore_stream starts. It follows each
 * change of the manifest closely, and the groups' positions within the upload interval. */
#include "streams/tiering/tier_leader.h"

enum { SPACING = 1000 /* Milliseconds. Lets one checkpoint serve the many objects of a fast stream. */ };

static struct checkpoint_mark current_mark(const struct tier *tier)
{
    const struct stream *stream = tier->stream;
    const struct manifest *manifest = &tier->manifest;
    return (struct checkpoint_mark){stream->appender.replica.applied.index, stream->first_offset, manifest->end.offset,
                                    manifest->epochs.count};
}

struct checkpoint_name checkpoint_writer_name(const struct tier_leader *leader, struct checkpoint_mark mark)
{
    struct stream_description stream = tier_describe(leader->tier);
    return (struct checkpoint_name){stream_digest(stream.vhost, stream.name),
                                    tier_epoch_at(leader->tier, mark.epoch_count - 1), mark.index, false};
}

static void begin(struct tier_leader *leader)
{
    struct checkpoint_writer *writer = &leader->checkpoints;
    const struct tier *tier = leader->tier;
    struct buffer body = {0};
    buffer_add_varint(&body, tier_leader_loop(leader)->wall);
    size_t positions = buffer_begin_long(&body);
    tracking_save(&tier->stream->tracked[TRACKED_POSITION], &body);
    buffer_end_long(&body, positions);
    buffer_add_varint(&body, tier->stream->first_offset);
    manifest_save(&tier->manifest, &body);
    writer->writing = current_mark(tier);
    writer->started_at = tier_leader_loop(leader)->now;
    writer->put = object_put(checkpoint_name_format(checkpoint_writer_name(leader, writer->writing)));
    object_header_write(writer->put, OBJECT_CHECKPOINT, tier_describe(tier), buffer_bytes(&body));
    tier_leader_submit(leader, writer->put);
    buffer_free(&body);
}

/* A store that refuses deletions must not hold up checkpoints. What is left over goes with the orphans. */
static void finish(struct tier_leader *leader)
{
    struct checkpoint_writer *writer = &leader->checkpoints;
    object_request_release(&writer->put);
    object_request_release(&writer->removal);
    struct checkpoint_mark old = {writer->previous_index, .epoch_count = writer->written.epoch_count};
    bool is_same_epoch = writer->written.epoch_count == writer->writing.epoch_count;
    if (old.index && is_same_epoch)
        writer->removal =
            tier_leader_submit(leader, object_delete(checkpoint_name_format(checkpoint_writer_name(leader, old))));
    writer->previous_index = is_same_epoch ? writer->written.index : 0;
    writer->written = writer->writing;
}

static bool is_due(struct tier_leader *leader)
{
    const struct checkpoint_writer *writer = &leader->checkpoints;
    struct checkpoint_mark now = current_mark(leader->tier), written = writer->written;
    bool is_finished = !stream_uses_object_store(leader->tier->stream) && written.first_offset >= written.end &&
                       written.epoch_count == now.epoch_count;
    if (now.index == written.index || is_finished)
        return false;
    uint64_t delay = tier_leader_upload_delay(leader);
    if (now.first_offset != written.first_offset || now.end != written.end || now.epoch_count != written.epoch_count)
        delay = MIN(SPACING, delay / 8);
    if (written.index && !tier_leader_has_reached(leader, writer->started_at + delay))
        return false;
    return tiering_has_room(tier_tiering(leader->tier)) ||
           tier_leader_has_reached(leader, tier_leader_loop(leader)->now + SPACING);
}

void checkpoint_writer_continue(struct tier_leader *leader)
{
    struct checkpoint_writer *writer = &leader->checkpoints;
    if (writer->removal && writer->removal->is_done)
        object_request_release(&writer->removal);
    if (writer->put && writer->put->is_done)
        finish(leader);
    if (!writer->put && is_due(leader))
        begin(leader);
}

void checkpoint_writer_close(struct checkpoint_writer *writer)
{
    object_request_release(&writer->put);
    object_request_release(&writer->removal);
}
