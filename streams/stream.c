#include "streams/stream.h"

#include "queues/damaged_queue.h"
#include "queues/deduplication.h"
#include "streams/groups/consumer_group.h"
#include "streams/groups/shared_group.h"
#include "streams/groups/shared_state.h"
#include "streams/read/chunk_reader.h"
#include "streams/read/log_scan.h"
#include "streams/tiering/tier.h"

enum { DEFAULT_SEGMENT_SIZE = 500 * 1000 * 1000 };

/* ---- Consumers ---- */

void attachment_init(struct attachment *attachment, const struct attachment_ops *ops, struct stream *stream,
                     struct consumer *consumer)
{
    *attachment = (struct attachment){.stream = stream, .consumer = consumer};
    list_add(&stream->attachments, &attachment->in_stream);
    consumer->attachment = ops;
    consumer->state = attachment;
}

static bool attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    if (consumer->mode == CONSUMER_MEMBERSHIP)
        return group_membership_attach(stream_of(queue), consumer, arguments, err);
    return reader_attach(stream_of(queue), consumer, arguments, err);
}

void attachment_drop(struct attachment *attachment, const struct error *cause)
{
    struct consumer *consumer = attachment->consumer;
    queue_detach(consumer);
    queue_drop_consumer(consumer, cause);
}

/* ---- As a state machine ---- */

static void advanced(struct replica *replica)
{
    struct stream *stream = stream_of_replica(replica);
    list_move_all(&replica->loop->soon, &stream->caught_up);
    appender_answer(&stream->appender);
    deduplication_save_clamped_times(replica, false);
    shared_groups_note_commit(stream);
    if (stream->known_first_offset != stream->first_offset) {
        stream->known_first_offset = stream->first_offset;
        cursors_skip_trimmed(stream);
        retention_update_oldest(stream);
    }
    if (stream->serving)
        groups_count_skipped(stream);
    compaction_schedule(stream);
    retention_schedule(stream);
    if (stream->tier)
        tier_note_commit(stream->tier);
}

static struct range next_live(struct replica *replica, uint64_t from)
{
    return (struct range){MAX(from, stream_local_first(stream_of_replica(replica))), UINT64_MAX};
}

static void begin_serving(struct stream *stream)
{
    stream->serving = true;
    appender_resume(&stream->appender);
    stream->proposed_skips_counted_end = stream->skips_counted_end;
    shared_state_lower_marks(stream);
    retention_init(stream);
    tier_configure(stream);
    compaction_schedule(stream);
}

static void stop_leading(struct stream *stream)
{
    timer_cancel(stream_loop(stream), &stream->retention);
    groups_log_positions(stream);
    shared_groups_stop(stream);
}

static void stop(struct queue *queue)
{
    stop_leading(stream_of(queue));
    deduplication_save_clamped_times(queue->replica, true);
}

static void end_serving(struct stream *stream)
{
    stream->serving = false;
    shared_groups_close(stream);
    if (stream->tier)
        tier_end_serving(stream->tier);
    stop_leading(stream);
    LIST_EACH (attachment, &stream->attachments, struct attachment, in_stream)
        attachment_drop(attachment, NULL);
    log_scans_abandon(stream);
    compaction_end_serving(stream);
    tracking_clear(&stream->pending_removals);
    arrival_times_free(&stream->proposed_arrivals);
    chunk_notes_free(&stream->notes);
    for (size_t kind = 0; kind < TRACKED_KIND_COUNT; kind++)
        tracking_clear(&stream->proposed[kind]);
}

static void changed_role(struct replica *replica)
{
    struct stream *stream = stream_of_replica(replica);
    if (replica->serving == stream->serving)
        return;
    if (replica->serving) {
        consumer_groups_delay_election(stream);
        begin_serving(stream);
    } else {
        groups_log_positions(stream);
        shared_groups_log_settled(stream);
        appender_suspend(&stream->appender, &stream->queue);
        end_serving(stream);
    }
    stream->queue.host->changed_role(stream->queue.host, &stream->queue);
}

static const struct machine_ops machine_ops = {state_restore, state_apply,  advanced, state_save, next_live,
                                               state_reset,   changed_role, NULL,     NULL,       NULL};

/* ---- As a queue ---- */

static void refuse_purge(struct queue *queue, struct request *request)
{
    error_format(&request->err, ERROR_UNSUPPORTED, "queue.purge not supported by stream queues %s",
                 queue->identity->label);
    request_complete(request, queue->host->loop);
}

static void catch_up(struct queue *queue, struct request *request)
{
    groups_log_positions(stream_of(queue));
    shared_groups_log_settled(stream_of(queue));
    appender_await_request(&stream_of(queue)->appender, request);
}

/* How many offsets from the first on have lost their messages at this member, to compaction or to a salvage. */
static uint64_t count_gaps(const struct stream *stream)
{
    const struct log *log = stream->appender.replica.log;
    uint64_t end = MAX(stream->first_offset, stream_remote_end(stream)), committed_end = stream_committed_end(stream);
    uint64_t gaps = stream->tier ? manifest_gaps(&stream->tier->manifest) : 0;
    for (size_t i = 0; i < log_span_count(log); i++) {
        struct log_span span = log_span(log, i);
        if (span.offsets.end <= end)
            continue;
        gaps += span.offsets.end - end - MIN(span.count, span.offsets.end - end);
        end = span.offsets.end;
    }
    /* A salvage may have taken the last messages. */
    gaps += committed_end - MIN(end, committed_end);
    return MIN(gaps, committed_end - stream->first_offset);
}

static struct queue_counts count(struct queue *queue)
{
    struct stream *stream = stream_of(queue);
    return (struct queue_counts){.ready = stream_committed_end(stream) - stream->first_offset - count_gaps(stream),
                                 .unacked = stream->unacked_count + shared_groups_count_unacked(stream),
                                 .consumers = stream->consumer_count};
}

static void reconfigure(struct queue *queue)
{
    tier_configure(stream_of(queue));
    retention_schedule(stream_of(queue));
    compaction_schedule(stream_of(queue));
}

static void destroy(struct stream *stream)
{
    state_reset(&stream->appender.replica);
    if (stream->tier)
        tier_free(stream->tier);
    free(stream->compaction.plan);
    free(stream->queue.losses);
    free(stream);
}

static void close_queue(struct queue *queue, bool delete)
{
    struct stream *stream = stream_of(queue);
    end_serving(stream);
    chunk_reader_close_all(stream);
    compaction_close(stream);
    appender_close(&stream->appender, queue, delete);
    destroy(stream);
}

static const struct queue_ops queue_ops = {
    .publish = writer_publish,
    .attach = attach,
    .purge = refuse_purge,
    .catch_up = catch_up,
    .ask = stream_answer,
    .count = count,
    .reconfigure = reconfigure,
    .stop = stop,
    .close = close_queue,
};

struct queue *stream_open(struct queue_host *host, struct queue_identity *identity)
{
    struct stream *stream = xcalloc(1, sizeof *stream);
    stream->queue = (struct queue){.ops = &queue_ops, .host = host, .identity = identity};
    stream->segment_size = stream->declared_segment_size =
        (uint64_t)settings_integer(identity->settings, SETTING_SEGMENT_SIZE, DEFAULT_SEGMENT_SIZE);
    list_init(&stream->attachments);
    list_init(&stream->chunk_readers);
    list_init(&stream->cursors);
    list_init(&stream->unlogged);
    list_init(&stream->log_scans);
    compaction_init(stream);
    list_init(&stream->caught_up);
    tracking_init(&stream->pending_removals);
    for (size_t kind = 0; kind < TRACKED_KIND_COUNT; kind++) {
        tracking_init(&stream->tracked[kind]);
        tracking_init(&stream->proposed[kind]);
    }

    /* Native clients read from followers too. */
    struct replica_spec replica = {
        .mode = REPLICA_RAFT, .segment_size = stream->segment_size, .ops = &machine_ops, .broadcasts_commits = true};
    struct error fault;
    if (!appender_open(&stream->appender, &stream->queue, replica, &writer_format, &fault)) {
        struct log *log = stream->appender.replica.log;
        destroy(stream);
        return damaged_queue_open(host, identity, log, &fault);
    }
    if (stream->appender.replica.serving)
        begin_serving(stream);
    else
        tier_configure(stream);
    return &stream->queue;
}

struct stream *stream_if_sound(struct queue *local)
{
    return local->ops == &queue_ops ? stream_of(local) : NULL;
}

const struct tracking *stream_tracking(struct queue *local, enum tracked_kind kind)
{
    return local->ops == &queue_ops ? &stream_of(local)->tracked[kind] : NULL;
}

struct stream_extent stream_extent(struct queue *local)
{
    if (local->ops != &queue_ops)
        return (struct stream_extent){0};
    const struct stream *stream = stream_of(local);
    uint64_t local_first = stream_local_first(stream);
    uint64_t local_size = retention_local_size(stream, MAX(local_first, stream->proposed_first_offset));
    return (struct stream_extent){{stream->first_offset, stream_committed_end(stream)},
                                  state_arrival_time(stream, stream->first_offset, stream->oldest_timestamp),
                                  retention_size(stream),
                                  stream->segment_size,
                                  local_first,
                                  local_size};
}

uint64_t stream_limit_percent(struct queue *local)
{
    return local->ops == &queue_ops ? retention_percent(stream_of(local), groups_lowest_position(stream_of(local))) : 0;
}

bool stream_has_skipped(struct queue *local)
{
    const struct tracking *groups = stream_tracking(local, TRACKED_SKIPPED);
    return groups && (groups->names.count > 0 || local->host->loop->now < stream_of(local)->unhealthy_until);
}

uint64_t stream_group_lag(struct queue *local)
{
    const struct tracking *groups = stream_tracking(local, TRACKED_POSITION);
    struct range offsets = stream_extent(local).offsets;
    uint64_t lag = 0;
    if (groups)
        LIST_EACH (position, &groups->order, struct tracked, in_order)
            lag += offsets.end - MIN(MAX(position->value, offsets.first), offsets.end);
    return lag;
}
