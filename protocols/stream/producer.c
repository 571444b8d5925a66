/* A native publisher. Its frames go to the stream as publish batches, and its messages are confirmed by their ids. */
#include "broker/model/stream_gate.h"
#include "protocols/stream/connection.h"
#include "streams/publish_batch.h"

enum { ID_SIZE = 8, IDS_PER_FRAME = 400 }; /* That fits the smallest frames that a client may ask for. */

struct sent_batch {
    uint32_t item_count, message_count;
    uint32_t size;
};

struct producer {
    struct slot slot;
    struct bytes reference;
    struct sender sender;
    struct ring batches; /* The batches that are not yet answered. */
    struct buffer ids;   /* Of their items, as on the wire. */
    uint64_t published, confirmed, errored;
};

static struct producer *producer_of(struct slot *slot)
{
    return slot ? CONTAINER_OF(slot, struct producer, slot) : NULL;
}

/* ---- Outcomes ---- */

static void send_outcome(struct stream_connection *connection, uint8_t publisher, struct bytes ids,
                         enum stream_code code)
{
    struct buffer *out = stream_output(connection);
    stream_count_response(connection, code);
    for (struct scanner in = scanner_of(ids); in.rest.size;) {
        size_t frame = wire_begin(out, code == CODE_OK ? KEY_PUBLISH_CONFIRM : KEY_PUBLISH_ERROR, 1);
        size_t count = MIN(in.rest.size / ID_SIZE, IDS_PER_FRAME);
        buffer_add_u8(out, publisher);
        buffer_add_u32(out, (uint32_t)count);
        if (code == CODE_OK)
            buffer_add(out, scan_bytes(&in, count * ID_SIZE));
        for (size_t i = 0; code != CODE_OK && i < count; i++) {
            buffer_add(out, scan_bytes(&in, ID_SIZE));
            buffer_add_u16(out, (uint16_t)code);
        }
        buffer_end_long(out, frame);
    }
}

/* Once a later id of its reference is stored, a retry of the refused one would be confirmed as a duplicate. So the
 * client must declare its publisher again, and go on from the stored sequence. */
static void note_refusal(struct producer *producer)
{
    if (producer->reference.size)
        slot_break(&producer->slot);
}

static void answer_batches(struct sender *sender, uint64_t last, uint64_t count, enum publish_outcome outcome)
{
    struct producer *producer = CONTAINER_OF(sender, struct producer, sender);
    bool accepted = outcome == PUBLISH_TAKEN;
    struct stream_connection *connection = producer->slot.connection;
    size_t size = 0;
    uint64_t messages = 0;
    for (; count > 0; count--, ring_pop(&producer->batches)) {
        const struct sent_batch *batch = ring_first(&producer->batches);
        size += (size_t)batch->item_count * ID_SIZE;
        messages += batch->message_count;
    }
    send_outcome(connection, producer->slot.id, (struct bytes){producer->ids.data, size},
                 accepted ? CODE_OK : CODE_NOT_AVAILABLE);
    buffer_consume(&producer->ids, size);
    if (producer->ids.size == 0)
        buffer_free(&producer->ids);
    if (accepted) {
        producer->confirmed += messages;
        session_count(&connection->session, COUNT_CONFIRM, messages);
    } else {
        producer->errored += messages;
        note_refusal(producer);
    }
}

/* ---- Publishing ---- */

/* Adds the ids of a frame's items to `ids`, and the publish batches that they make to `batches`. */
static bool divide_frame(struct scanner in, enum publish_batch_kind kind, struct buffer *ids, struct ring *batches,
                         struct size_histogram *sizes)
{
    uint32_t left = scan_u32(&in);
    if (left > in.rest.size / PUBLISH_BATCH_ITEM_SIZE_MIN)
        return false;
    uint8_t *id = buffer_extend(ids, (size_t)left * ID_SIZE);
    while (left > 0 && !in.failed) {
        struct sent_batch batch = {0};
        size_t start = in.rest.size;
        for (; left > 0 && start - in.rest.size < PUBLISH_BATCH_SIZE_MAX; left--, batch.item_count++) {
            struct publish_batch_item next = publish_batch_scan_item(&in, kind);
            id = put_u64(id, next.publishing_id);
            batch.message_count += next.item.count;
            size_histogram_add(sizes, next.item.content.size);
        }
        batch.size = (uint32_t)(start - in.rest.size);
        RING_PUSH(batches, struct sent_batch) = batch;
    }
    return scanner_done(&in);
}

static void send_batches(struct producer *producer, size_t first, enum publish_batch_kind kind, struct scanner *items)
{
    struct stream_connection *connection = producer->slot.connection;
    struct queue *handle = producer->slot.watch.queue->handle;
    uint64_t messages = 0;
    for (size_t i = first; i < producer->batches.count; i++) {
        const struct sent_batch *sent = ring_at(&producer->batches, i);
        struct message *batch = publish_batch_create(kind, producer->reference, scan_bytes(items, sent->size));
        /* A refusal is noted at once, because its outcome waits for earlier batches while the stream may take later
         * ones. */
        if (!sender_publish_to(&producer->sender, slot_is_usable(&producer->slot) ? handle : NULL, batch,
                               sent->message_count))
            note_refusal(producer);
        message_release(batch);
        session_charge(&connection->session, sent->message_count, sent->size);
        messages += sent->message_count;
    }
    producer->published += messages;
    session_count(&connection->session, COUNT_PUBLISH, messages);
    session_protocol_counts(&connection->session)->to_confirm += messages;
}

static bool publish(struct producer *producer, enum publish_batch_kind kind, struct scanner *in)
{
    size_t first = producer->batches.count;
    if (!divide_frame(*in, kind, &producer->ids, &producer->batches,
                      &session_protocol_counts(producer->sender.session)->sizes))
        return false;
    scan_u32(in);
    send_batches(producer, first, kind, in);
    return true;
}

static bool refuse(struct stream_connection *connection, uint8_t id, enum publish_batch_kind kind, struct scanner *in)
{
    struct buffer ids = {0};
    struct ring batches = RING_OF(struct sent_batch);
    bool valid = divide_frame(*in, kind, &ids, &batches, &(struct size_histogram){0});
    if (valid)
        send_outcome(connection, id, buffer_bytes(&ids), CODE_NO_PUBLISHER);
    buffer_free(&ids);
    ring_free(&batches);
    return valid;
}

void serve_publish(struct stream_connection *connection, struct scanner *in)
{
    if (connection_hold_publisher(&connection->base))
        return;
    uint8_t id = scan_u8(in);
    enum publish_batch_kind kind = connection->version == 1 ? PUBLISH_BATCH_ITEMS : PUBLISH_BATCH_FILTERED_ITEMS;
    struct producer *producer = producer_of(slots_find(&connection->producers, id));
    if (!(producer && slot_is_usable(&producer->slot) ? publish(producer, kind, in) : refuse(connection, id, kind, in)))
        stream_fail(connection, CODE_UNKNOWN_FRAME, "a Publish frame is malformed");
}

/* ---- Declaring and deleting ---- */

static bool check_declare(struct stream_connection *connection, uint8_t id, struct bytes reference,
                          const struct declared_queue *stream, struct error *err)
{
    const struct alarms *alarms = broker_alarms(connection->base.set->broker);
    const struct slots *producers = &connection->producers;
    if (alarms->raised)
        return error_set(err, ERROR_INVALID, "the broker is %s", alarms_reason(alarms));
    if (!stream_gate_check_writable(&stream->identity, err))
        return false;
    if (reference.size > UINT8_MAX)
        return error_set(err, ERROR_INVALID, "a publisher's reference has at most %d bytes", UINT8_MAX);
    if (slots_find(producers, id))
        return error_set(err, ERROR_INVALID, "publisher %u exists", id);
    for (struct slot *slot = slots_from(producers, 0); slot && reference.size;
         slot = slots_from(producers, slot->id + 1U))
        if (slot->watch.queue == stream && bytes_equal(producer_of(slot)->reference, reference))
            return error_set(err, ERROR_INVALID, "publisher %u already has the reference '%.*s' on %s", slot->id,
                             BYTES_ARGS(reference), stream->identity.label);
    return true;
}

void serve_declare_publisher(struct stream_connection *connection, struct scanner *in)
{
    uint8_t id = scan_u8(in);
    struct bytes reference = wire_scan_string(in);
    struct error err;
    struct declared_queue *stream =
        broker_use_stream(&connection->base.client, ACCESS_WRITE, wire_scan_string(in), &err);
    if (!stream || !check_declare(connection, id, reference, stream, &err)) {
        stream_refuse(connection, &err);
        return;
    }
    struct producer *producer = xmalloc(sizeof *producer);
    *producer = (struct producer){
        .slot = {.connection = connection, .id = id},
        .reference = bytes_copy(reference),
        .batches = RING_OF(struct sent_batch),
    };
    static const struct sender_ops ops = {.confirm = answer_batches};
    sender_init(&producer->sender, &connection->session, &ops);
    sender_enable_confirms(&producer->sender);
    sender_count_as_publisher(&producer->sender);
    slots_add(&connection->producers, &producer->slot, stream);
    stream_reply(connection, CODE_OK);
}

void serve_delete_publisher(struct stream_connection *connection, struct scanner *in)
{
    struct slot *slot = slots_find(&connection->producers, scan_u8(in));
    stream_reply(connection, slot ? CODE_OK : CODE_NO_PUBLISHER);
    if (slot)
        slots_remove(&connection->producers, slot);
}

void producer_destroy(struct slot *slot)
{
    struct producer *producer = producer_of(slot);
    sender_close(&producer->sender);
    ring_free(&producer->batches);
    buffer_free(&producer->ids);
    bytes_free(producer->reference);
    free(producer);
}

void producer_report(const struct slot *slot, struct publisher_report *report)
{
    const struct producer *producer = CONTAINER_OF(slot, struct producer, slot);
    *report = (struct publisher_report){
        slot->id, slot->watch.queue, producer->reference, producer->published, producer->confirmed, producer->errored};
}
