/* Adds what is published to a stream to the chunk that is being drafted. */
#include "core/message/amqp10.h"
#include "queues/deduplication.h"
#include "streams/groups/consumer_group.h"
#include "streams/publish_batch.h"
#include "streams/read/filter.h"
#include "streams/stream_internal.h"

static void finish_chunk(struct appender *appender, struct buffer *draft)
{
    struct stream *stream = CONTAINER_OF(appender, struct stream, appender);
    if (stream->is_draft_finished)
        return;
    struct entry about = {.offset = appender->offsets.first,
                          .count = (uint32_t)(appender->offsets.end - appender->offsets.first),
                          .timestamp = appender->timestamp,
                          .term = replica_term(&appender->replica)};
    chunk_finish(draft, &stream->notes, &about);
}

const struct entry_format writer_format = {CHUNK_HEADER_SIZE, finish_chunk};

struct buffer *writer_begin_whole_entry(struct stream *stream, uint64_t offset, uint64_t timestamp)
{
    appender_seal(&stream->appender);
    struct buffer *out = appender_begin_message(&stream->appender, offset, timestamp);
    out->size -= CHUNK_HEADER_SIZE;
    return out;
}

void writer_end_whole_entry(struct stream *stream)
{
    stream->is_draft_finished = true;
    appender_seal(&stream->appender);
    stream->is_draft_finished = false;
}

/* The feature version may rise during a draft, which must keep the form that it began with. */
static void choose_form(struct stream *stream)
{
    if (stream->notes.item_count == 0)
        stream->notes.has_remainders_apart = cluster_supports(stream->queue.host->cluster, FEATURE_VERSION_2);
}

static void encode(struct buffer *out, struct chunk_notes *notes, const struct message *message)
{
    if (!notes->has_remainders_apart) {
        amqp10_encode(out, message);
        return;
    }
    notes->next_remainder.size = 0;
    amqp10_encode_split(out, &notes->next_remainder, message);
    if (notes->next_remainder.size)
        chunk_note_remainder(notes, buffer_bytes(&notes->next_remainder));
}

static void add_message(struct stream *stream, const struct message *message)
{
    struct appender *appender = &stream->appender;
    /* The appender bounds only what is in the draft, and the remainders join that at its end. */
    if (stream->notes.remainders.size >= appender->entry_size_max)
        appender_seal(appender);
    struct buffer *out = appender_begin_message(appender, appender->offsets.end, stream_loop(stream)->wall);
    choose_form(stream);
    size_t start = buffer_begin_long(out);
    encode(out, &stream->notes, message);
    buffer_end_long(out, start);
    appender_end_message(appender);
    chunk_note_item(&stream->notes, filter_hash_of_message(message));
}

/* Tells a publisher's new items from those that it has sent before. */
struct sequence_filter {
    bool named, started;
    uint64_t last_id;
};

static bool sequence_filter_passes(struct sequence_filter *filter, uint64_t publishing_id)
{
    if (filter->named && filter->started && publishing_id <= filter->last_id)
        return false;
    filter->started = true;
    filter->last_id = publishing_id;
    return true;
}

static void add_items(struct stream *stream, const struct message *batch)
{
    struct bytes reference = message_routing_key(batch);
    const struct tracked *known = reference.size ? state_find(stream, TRACKED_SEQUENCE, reference) : NULL;
    struct sequence_filter filter = {reference.size > 0, known != NULL, known ? known->value : 0};
    struct buffer *out = NULL;
    uint64_t added = 0, repeated = 0;
    for (struct scanner in = scanner_of(message_body(batch)); in.rest.size;) {
        size_t left = in.rest.size;
        struct publish_batch_item next = publish_batch_scan_item(&in, publish_batch_kind_of(batch));
        if (in.failed || !sequence_filter_passes(&filter, next.publishing_id)) {
            repeated += next.item.count;
            continue;
        }
        if (!out) {
            out = appender_begin_run(&stream->appender, left / PUBLISH_BATCH_ITEM_SIZE_MIN, left,
                                     stream_loop(stream)->wall);
            choose_form(stream);
        }
        buffer_add(out, next.item.whole);
        chunk_note_item(&stream->notes, filter_hash(next.filter));
        added += next.item.count;
    }
    if (repeated)
        QUEUE_COUNT_LOSS(&stream->queue, duplicates, repeated);
    if (!out)
        return;
    appender_end_run(&stream->appender, added);
    if (!filter.named)
        return;
    chunk_note_sequence(&stream->notes, reference, filter.last_id);
    tracking_put(&stream->proposed[TRACKED_SEQUENCE], reference, filter.last_id);
}

/* Storing an offset twice does no harm, so the sender's sequence is not recorded. */
static void store_offset(struct stream *stream, const struct message *batch)
{
    struct scanner in = scanner_of(message_body(batch));
    group_store_position(stream, message_routing_key(batch), scan_u64(&in) + 1);
}

bool writer_publish(struct queue *queue, struct message *message, struct confirm_token token)
{
    struct stream *stream = stream_of(queue);
    enum publish_batch_kind kind = publish_batch_kind_of(message);
    if (kind == PUBLISH_BATCH_OFFSET) {
        store_offset(stream, message);
    } else if (appender_is_resend(&stream->appender, token)) {
        return true;
    } else if (kind == PUBLISH_BATCH_NONE) {
        struct message_key key = deduplication_check(&stream->appender, queue, message, token);
        if (key.kind == KEY_DUPLICATE)
            return true;
        add_message(stream, message);
        deduplication_note(&stream->appender, queue, key);
        appender_note_sequence(&stream->appender, token, false);
    } else {
        add_items(stream, message);
        appender_note_sequence(&stream->appender, token, false);
    }
    /* A duplicate is also confirmed only once its original has committed. */
    appender_await_token(&stream->appender, token);
    return !store_congested(queue->host->store);
}
