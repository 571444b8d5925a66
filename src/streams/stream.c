#include "streams/stream.h"

#include "queues/damaged_queue.h"
#include "streams/chunk.h"
#include "streams/stream_internal.h"

enum { DEFAULT_SEGMENT_SIZE = 500 * 1000 * 1000 };
enum control_kind { CONTROL_TRIM = 1 /* varint first offset */ };
enum section { SECTION_OFFSETS = SNAPSHOT_FIRST_MACHINE_SECTION };

/* ---- As a state machine ---- */

static struct stream *stream_of_replica(struct replica *replica)
{
    return CONTAINER_OF(replica, struct stream, appender.replica);
}

static void save(struct replica *replica, struct buffer *out)
{
    struct stream *stream = stream_of_replica(replica);
    size_t section = snapshot_begin_section(out, SECTION_OFFSETS);
    buffer_add_varint(out, stream->first_offset);
    buffer_add_varint(out, stream->last_chunk_offset);
    buffer_end_long(out, section);
}

static bool restore(struct replica *replica, uint8_t section, struct bytes bytes)
{
    struct stream *stream = stream_of_replica(replica);
    struct scanner in = scanner_of(bytes);
    stream->first_offset = scan_varint(&in);
    stream->last_chunk_offset = scan_varint(&in);
    return section == SECTION_OFFSETS && scanner_done(&in);
}

void stream_propose_trim(struct stream *stream, uint64_t first_offset)
{
    struct buffer *out = appender_add_control(&stream->appender);
    buffer_add_u8(out, CONTROL_TRIM);
    buffer_add_varint(out, first_offset);
    stream->proposed_first_offset = first_offset;
}

static bool apply(struct replica *replica, const struct entry *entry)
{
    struct stream *stream = stream_of_replica(replica);
    if (entry->kind == ENTRY_MESSAGES) {
        stream->last_chunk_offset = entry->offset;
        return true;
    }
    struct scanner in = scanner_of(entry->payload);
    while (in.rest.size) {
        if (scan_u8(&in) != CONTROL_TRIM)
            return false;
        stream->first_offset = scan_varint(&in);
        log_release(replica->log, stream->segment_size);
    }
    return !in.failed;
}

static void advanced(struct replica *replica)
{
    struct stream *stream = stream_of_replica(replica);
    list_move_all(&replica->loop->soon, &stream->caught_up);
    appender_answer(&stream->appender);
    retention_schedule(stream);
}

static struct range next_live(struct replica *replica, uint64_t from)
{
    return (struct range){MAX(from, stream_of_replica(replica)->first_offset), UINT64_MAX};
}

/* `restore` sets all there is. */
static void reset(struct replica *replica)
{
    (void)replica;
}

static void begin_serving(struct stream *stream)
{
    stream->serving = true;
    appender_resume(&stream->appender);
    retention_init(stream);
}

static void stop(struct queue *queue)
{
    timer_cancel(queue->host->loop, &stream_of(queue)->retention);
}

static void changed_role(struct replica *replica)
{
    struct stream *stream = stream_of_replica(replica);
    if (replica->serving == stream->serving)
        return;
    if (replica->serving) {
        begin_serving(stream);
    } else {
        stream->serving = false;
        appender_suspend(&stream->appender, &stream->queue);
        stop(&stream->queue);
        reader_drop_all(stream);
    }
    stream->queue.host->changed_role(stream->queue.host, &stream->queue);
}

static const struct machine_ops machine_ops = {restore, apply, advanced, save, next_live, reset, changed_role};

static void finish_chunk(struct appender *appender, uint8_t *payload, size_t size)
{
    chunk_finish(payload, size, appender->offsets, appender->timestamp, replica_term(&appender->replica));
}

/* ---- As a queue ---- */

static bool publish(struct queue *queue, struct message *message, struct receipt receipt)
{
    struct appender *appender = &stream_of(queue)->appender;
    if (appender_is_repeat(appender, receipt))
        return true;
    chunk_add_message(appender_begin_message(appender, appender->offsets.end, queue->host->loop->wall), message);
    appender_end_message(appender);
    appender_note_origin(appender, receipt, false);
    appender_await_receipt(appender, receipt);
    return !store_congested(queue->host->store);
}

static void refuse_purge(struct queue *queue, struct request *request)
{
    error_format(&request->err, REPLY_NOT_IMPLEMENTED, "queue.purge not supported by stream queues %s",
                 queue->identity->label);
    request_complete(request, queue->host->loop);
}

static void catch_up(struct queue *queue, struct request *request)
{
    appender_await_request(&stream_of(queue)->appender, request);
}

static struct queue_counts count(struct queue *queue)
{
    struct stream *stream = stream_of(queue);
    return (struct queue_counts){.ready = stream_committed_end(stream) - stream->first_offset,
                                 .unacked = stream->unacked_count,
                                 .consumers = stream->consumer_count};
}

static void reconfigure(struct queue *queue)
{
    retention_schedule(stream_of(queue));
}

static void close_queue(struct queue *queue, bool delete)
{
    struct stream *stream = stream_of(queue);
    stop(queue);
    reader_drop_all(stream);
    appender_close(&stream->appender, queue, delete);
    free(stream);
}

/* There is no `get`, because reader_attach() takes no consumer that polls. */
static const struct queue_ops queue_ops = {
    .publish = publish,
    .attach = reader_attach,
    .resume = reader_resume,
    .settle = reader_settle,
    .cancel = reader_cancel,
    .detach = reader_detach,
    .purge = refuse_purge,
    .catch_up = catch_up,
    .count = count,
    .reconfigure = reconfigure,
    .stop = stop,
    .close = close_queue,
};

struct queue *stream_open(struct queue_host *host, struct queue_identity *identity)
{
    static const struct entry_format chunks = {CHUNK_HEADER_SIZE, finish_chunk};
    struct stream *stream = xcalloc(1, sizeof *stream);
    stream->queue = (struct queue){.ops = &queue_ops, .host = host, .identity = identity};
    stream->segment_size = (uint64_t)settings_integer(&identity->settings, SETTING_SEGMENT_SIZE, DEFAULT_SEGMENT_SIZE);
    list_init(&stream->readers);
    list_init(&stream->caught_up);

    struct replica_spec replica = {.mode = REPLICA_RAFT, .segment_size = stream->segment_size, .ops = &machine_ops};
    struct error fault;
    if (!appender_open(&stream->appender, &stream->queue, replica, &chunks, &fault)) {
        struct log *log = stream->appender.replica.log;
        free(stream);
        return damaged_queue_open(host, identity, log, &fault);
    }
    if (stream->appender.replica.serving)
        begin_serving(stream);
    return &stream->queue;
}
