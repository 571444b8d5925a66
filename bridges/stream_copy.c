#include "bridges/stream_copy.h"

#include <inttypes.h>

#include "broker/model/quota.h"
#include "broker/ops/stream_access.h"

/* Credit is counted in chunks, whose sizes can only be guessed. It aims at BATCH_SIZE, and less once all copies hold
 * SHARED_SIZE. Chunks that would take a batch past BATCH_SIZE_MAX are dropped. */
#define BATCH_SIZE (2 * MIB)
#define BATCH_SIZE_MAX (6 * MIB)
#define SHARED_SIZE (16 * MIB)
#define NO_GAP UINT64_MAX

enum { CREDIT_MAX = 1024, POLL_INTERVAL = 500 /* Milliseconds. */ };

static struct stream_copy *copy_of(struct stream_client *client)
{
    return CONTAINER_OF(client, struct stream_copy, source);
}

static struct bridges *bridges_of(const struct stream_copy *copy)
{
    return copy->source.outgoing.worker->bridges;
}

static void schedule(struct stream_copy *copy)
{
    loop_defer(broker_loop(bridges_of(copy)->broker), &copy->advance);
}

static void count_memory(struct stream_copy *copy)
{
    bridges_of(copy)->copied_size -= copy->held_size;
    copy->held_size = copy->batch.size + copy->query.question.size;
    bridges_of(copy)->copied_size += copy->held_size;
}

static void fail_as_different(struct stream_copy *copy)
{
    outgoing_fail(&copy->source.outgoing,
                  "stream '%.*s' here has other messages than the source, up to offset %" PRIu64
                  "; delete it to copy afresh",
                  BYTES_ARGS(copy->name), copy->resumed.end - 1);
}

/* ---- The local stream ---- */

bool stream_copy_visit(const struct stream_copy *copy, struct client *client, struct error *err)
{
    const struct worker *worker = copy->source.outgoing.worker;
    struct broker *broker = worker->bridges->broker;
    struct vhost *vhost = vhost_find(broker, copy->vhost);
    *client = (struct client){0};
    if (!vhost)
        return name_not_found("vhost", copy->vhost, err);
    struct principal *principal = principal_of_bridge(broker, worker->owner, bytes_of(worker->ops->kind));
    if (!principal)
        return error_set(err, ERROR_DENIED, "user '%.*s', who defined it, has been deleted; set it again",
                         BYTES_ARGS(worker->owner));
    bool ok = client_login(client, broker, principal, err);
    principal_release(principal);
    if (ok)
        client_visit(client, vhost);
    return ok;
}

/* Ends the connection if it returns NULL. */
static struct declared_queue *find_local(struct stream_copy *copy)
{
    struct client client;
    struct error err;
    struct declared_queue *stream =
        stream_copy_visit(copy, &client, &err) ? broker_use_stream(&client, ACCESS_WRITE, copy->name, &err) : NULL;
    client_close(&client);
    if (!stream)
        outgoing_fail(&copy->source.outgoing, "cannot store the copy: %s", err.text);
    else if (copy->stream_id && stream->identity.id != copy->stream_id)
        outgoing_disconnect(&copy->source.outgoing);
    else
        return stream;
    return NULL;
}

/* Takes over the question. */
static void ask_local(struct stream_copy *copy, enum query_kind kind, struct buffer *question)
{
    struct declared_queue *stream = find_local(copy);
    if (!stream)
        return;
    copy->stream_id = stream->identity.id;
    copy->query.kind = kind;
    copy->query.question = *question;
    *question = (struct buffer){0};
    queue_ask(stream->handle, &copy->query);
}

bool stream_copy_may_store(const struct stream_copy *copy)
{
    struct broker *broker = bridges_of(copy)->broker;
    const struct vhost *vhost = vhost_find(broker, copy->vhost);
    return !broker_alarms(broker)->raised && (!vhost || !vhost->quota || quota_is_available(vhost->quota));
}

static void store_batch(struct stream_copy *copy)
{
    const struct vhost *vhost = vhost_find(bridges_of(copy)->broker, copy->vhost);
    if (vhost && vhost->quota)
        quota_charge(vhost->quota, copy->batch_count, copy->batch.size);
    copy->sent.end = copy->tail.end;
    copy->sent.seen_end = copy->seen_end;
    copy->sent.count = copy->batch_count;
    copy->batch_count = 0;
    ask_local(copy, QUERY_COPY, &copy->batch);
}

static void resume(struct stream_copy *copy, struct stream_tail tail)
{
    copy->resumed = copy->tail = tail;
    copy->next_offset = tail.end;
    copy->seen_end = copy->stored_end = tail.chunk_offset;
    copy->credit = 1;
    stream_client_subscribe(&copy->source,
                            (struct stream_start){tail.end ? START_OFFSET : START_FIRST, tail.chunk_offset});
}

static void note_stored(struct stream_copy *copy, struct stream_tail tail)
{
    struct declared_queue *stream = declared_queue_by_id(bridges_of(copy)->broker, copy->stream_id);
    /* Something else has written to the stream. The next connection tells whether that was a copy too. */
    if (!stream || tail.end != copy->sent.end) {
        outgoing_disconnect(&copy->source.outgoing);
        return;
    }
    copy->next_offset = tail.end;
    copy->stored_end = copy->sent.seen_end;
    copy->copied += copy->sent.count;
    bridges_of(copy)->forwarded += copy->sent.count;
    queue_count_activity(stream->handle, COUNT_PUBLISH, copy->sent.count);
}

static void on_answered(struct task *task)
{
    struct stream_copy *copy = CONTAINER_OF(task, struct stream_copy, query.request.done);
    struct scanner in = scanner_of(buffer_bytes(&copy->query.answer));
    if (request_failed(&copy->query.request)) {
        outgoing_fail(&copy->source.outgoing, "cannot store the copy: %s", copy->query.request.err.text);
    } else if (copy->query.kind == QUERY_TRACK) {
        copy->tracking_stage = TRACKING_NONE;
        copy->tracking_stored++;
    } else if (copy->source.is_subscribed) {
        note_stored(copy, copy_scan_answer(&in));
    } else {
        resume(copy, copy_scan_answer(&in));
    }
    query_reset(&copy->query);
    schedule(copy);
}

/* ---- The source ---- */

static void on_opened(struct stream_client *client)
{
    struct stream_copy *copy = copy_of(client);
    copy_begin_question(&copy->batch, (struct stream_tail){0});
    ask_local(copy, QUERY_COPY, &copy->batch);
}

/* Compaction at the source may have left only parts of it. */
static bool is_last_local_chunk(const struct stream_copy *copy, const struct chunk *chunk)
{
    return chunk_has_messages(chunk) && chunk->offset + chunk->count <= copy->resumed.end &&
           chunk->timestamp == copy->resumed.chunk_timestamp;
}

static void add_to_batch(struct stream_copy *copy, const struct chunk *chunk, struct bytes data)
{
    if (copy->batch.size == 0)
        copy_begin_question(&copy->batch, copy->tail);
    size_t start = buffer_begin_long(&copy->batch);
    if (copy->source.has_extensions)
        buffer_add(&copy->batch, chunk->whole);
    else
        chunk_add_foreign(&copy->batch, chunk, data);
    buffer_end_long(&copy->batch, start);
    copy->batch_count += chunk->count;
    stream_tail_advance(&copy->tail, chunk);
}

static void on_chunk(struct stream_client *client, const struct chunk *chunk, struct bytes data)
{
    struct stream_copy *copy = copy_of(client);
    uint64_t expected = MAX(copy->seen_end, copy->tail.end);
    copy->credit -= copy->credit > 0;
    copy->chunk_size = MAX(chunk->whole.size, copy->chunk_size - copy->chunk_size / 8);
    copy->has_overflowed |= copy->batch.size && copy->batch.size + chunk->whole.size > BATCH_SIZE_MAX;
    schedule(copy);
    if (copy->has_overflowed)
        return;
    if (chunk->offset < copy->resumed.end && (chunk->offset < copy->seen_end || !is_last_local_chunk(copy, chunk))) {
        fail_as_different(copy);
        return;
    }
    if (chunk->offset < copy->seen_end) {
        outgoing_fail(&client->outgoing, "it has sent its chunks out of order");
        return;
    }
    if (expected && chunk->offset > expected) {
        copy->gap = MIN(copy->gap, expected);
        copy->is_checking_gap = false;
    }
    if (chunk->offset >= expected && chunk_has_messages(chunk))
        add_to_batch(copy, chunk, data);
    copy->seen_end = chunk->offset + chunk->count;
    copy->source_end = MAX(copy->source_end, copy->seen_end);
}

static void on_extent(struct stream_client *client, struct range offsets)
{
    struct stream_copy *copy = copy_of(client);
    copy->source_end = MAX(offsets.end, copy->seen_end);
    if (copy->resumed.end && offsets.end <= copy->resumed.chunk_offset) {
        fail_as_different(copy);
        return;
    }
    if (copy->is_checking_gap && offsets.first > copy->gap) {
        outgoing_fail(&client->outgoing,
                      "its retention has removed offsets from %" PRIu64 " on before they were copied; delete stream "
                      "'%.*s' here to copy afresh",
                      copy->gap, BYTES_ARGS(copy->name));
        return;
    }
    copy->has_measured = true;
    if (copy->is_checking_gap)
        copy->gap = NO_GAP;
    copy->is_checking_gap = false;
    if (copy->tracking_stage == TRACKING_MEASURING) {
        copy->tracking_stage = TRACKING_WAITING;
        copy->tracking_end = offsets.end;
    }
    if (copy->gap == NO_GAP && (offsets.end == 0 || copy->seen_end > copy->resumed.chunk_offset)) {
        copy->is_verified = true;
        outgoing_note_success(&client->outgoing);
    }
    schedule(copy);
}

void stream_copy_offer_tracking(struct stream_copy *copy, struct bytes records)
{
    assert(copy->tracking_stage == TRACKING_NONE);
    copy->tracking_stage = TRACKING_OFFERED;
    buffer_add_u8(&copy->tracking, (uint8_t)copy->track_mode);
    buffer_add(&copy->tracking, records);
    schedule(copy);
}

/* A Leveret keeps at most TRACKED_MAX offsets and as many sequences. More would be logged again at every poll. */
static void on_tracking(struct stream_client *client, struct bytes records)
{
    struct scanner in = scanner_of(records);
    for (size_t count = 0; in.rest.size && count < 2 * (size_t)TRACKED_MAX; count++)
        copy_scan_record(&in);
    if (scanner_done(&in))
        stream_copy_offer_tracking(copy_of(client), records);
    else
        outgoing_fail(&client->outgoing, "its list of stored offsets is malformed or too long");
}

static void on_lost(struct stream_client *client)
{
    struct stream_copy *copy = copy_of(client);
    query_reset(&copy->query);
    buffer_free(&copy->batch);
    buffer_free(&copy->tracking);
    count_memory(copy);
    copy->tracking_stage = TRACKING_NONE;
    copy->stream_id = copy->batch_count = copy->measure_at = 0;
    copy->gap = NO_GAP;
    copy->is_verified = copy->is_checking_gap = copy->has_overflowed = false;
}

/* ---- Moving on ---- */

static void grant_credit(struct stream_copy *copy)
{
    size_t room = bridges_of(copy)->copied_size < SHARED_SIZE ? BATCH_SIZE - MIN(copy->batch.size, BATCH_SIZE) : 0;
    size_t wanted = MAX(MIN(room / copy->chunk_size, CREDIT_MAX), copy->batch.size == 0);
    if (copy->has_overflowed || copy->credit >= wanted || copy->credit > wanted / 2)
        return;
    stream_client_grant(&copy->source, (uint16_t)(wanted - copy->credit));
    copy->credit = wanted;
}

static void ask_source(struct stream_copy *copy)
{
    uint64_t now = broker_loop(bridges_of(copy)->broker)->now;
    bool has_gap = copy->gap != NO_GAP, is_offered = copy->tracking_stage == TRACKING_OFFERED;
    if ((has_gap || is_offered || now >= copy->measure_at) && stream_client_ask_extent(&copy->source)) {
        copy->measure_at = now + (copy->is_verified ? POLL_INTERVAL : BRIDGE_TICK);
        copy->is_checking_gap = has_gap;
        if (is_offered)
            copy->tracking_stage = TRACKING_MEASURING;
    }
    if (copy->reads_tracking && copy->source.has_extensions && copy->tracking_stage == TRACKING_NONE &&
        now >= copy->track_at && stream_client_ask_tracking(&copy->source))
        copy->track_at = now + POLL_INTERVAL;
}

static void store_next(struct stream_copy *copy)
{
    if (copy->batch.size == 0)
        copy->stored_end = copy->seen_end;
    if (copy->tracking_stage == TRACKING_WAITING && copy->is_verified && copy->stored_end >= copy->tracking_end) {
        copy->tracking_stage = TRACKING_STORING;
        ask_local(copy, QUERY_TRACK, &copy->tracking);
    } else if (copy->batch.size && stream_copy_may_store(copy)) {
        store_batch(copy);
    } else if (copy->batch.size == 0 && copy->has_overflowed) {
        outgoing_disconnect(&copy->source.outgoing);
    }
}

static void advance(struct task *task)
{
    struct stream_copy *copy = CONTAINER_OF(task, struct stream_copy, advance);
    if (copy->source.is_subscribed && copy->gap == NO_GAP && !request_is_pending(&copy->query.request))
        store_next(copy);
    count_memory(copy);
    if (!copy->source.is_subscribed || link_congested(copy->source.outgoing.link))
        return;
    ask_source(copy);
    grant_credit(copy);
}

void stream_copy_tick(struct stream_copy *copy)
{
    outgoing_tick(&copy->source.outgoing);
    stream_client_connect(&copy->source);
    if (copy->source.is_subscribed && find_local(copy))
        schedule(copy);
}

void stream_copy_init(struct stream_copy *copy, struct worker *worker)
{
    static const struct stream_client_ops ops = {on_opened, on_chunk, on_extent, on_tracking, on_lost};
    *copy = (struct stream_copy){
        .gap = NO_GAP, .chunk_size = BATCH_SIZE, .query.request.done.run = on_answered, .advance.run = advance};
    stream_client_init(&copy->source, &ops, worker);
}

void stream_copy_free(struct stream_copy *copy)
{
    stream_client_free(&copy->source);
    buffer_free(&copy->tracking);
    task_cancel(&copy->advance);
}
