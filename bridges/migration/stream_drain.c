/* The drain of a stream. It removes nothing from the old broker. Stored offsets and publisher sequences come from the
 * old broker's HTTP API, because the stream protocol cannot list them. */
#include "bridges/migration/drain.h"
#include "bridges/stream_copy.h"
#include "broker/ops/stream_access.h"
#include "core/base/percent.h"

/* Milliseconds. */
enum { RECONNECT_DELAY = 5000, TRACKING_INTERVAL = 2000 };
enum { HTTP_OK = 200 };

struct stream_drain {
    struct drain base;
    struct stream_copy copy;
    const struct old_broker *old;
    struct name vhost, name;
    struct http_fetch fetch;
    bool is_fetching, is_stopping;
    uint64_t fetch_at;
    uint64_t stored_before_stop; /* The copy's `tracking_stored`, once no earlier reading is under way. */
    struct error failure;        /* Of the last fetch. */
};

/* ---- Offsets and sequences ---- */

/* A group of a Leveret that has read nothing has the stored offset INT64_MAX. */
static void add_records(struct buffer *out, enum tracked_kind kind, json_t *values)
{
    const char *key;
    json_t *value;
    json_object_foreach (values, key, value) {
        uint64_t number = (uint64_t)json_integer_value(value);
        if (kind == TRACKED_POSITION)
            number = number == INT64_MAX ? 0 : number + 1;
        if (json_is_integer(value) && strlen(key) <= UINT8_MAX)
            copy_add_record(out, kind, bytes_of(key), number);
    }
}

static void on_fetched(struct task *task)
{
    struct stream_drain *drain = CONTAINER_OF(task, struct stream_drain, fetch.done);
    const struct http_fetch *fetch = &drain->fetch;
    struct error cause = fetch->err;
    if (fetch->status)
        error_format(&cause, ERROR_INVALID, "the answer has the status %d; is rabbitmq_stream_management enabled?",
                     fetch->status);
    json_t *answer = fetch->status == HTTP_OK ? document_parse(buffer_bytes(&fetch->body), &cause) : NULL;
    if (json_is_object(answer)) {
        struct buffer records = {0};
        add_records(&records, TRACKED_SEQUENCE, json_object_get(answer, "writers"));
        add_records(&records, TRACKED_POSITION, json_object_get(answer, "offsets"));
        stream_copy_offer_tracking(&drain->copy, buffer_bytes(&records));
        buffer_free(&records);
        drain->failure.code = 0;
    } else {
        error_format(&drain->failure, ERROR_INVALID, "cannot read its stored offsets: %s", cause.text);
    }
    json_decref(answer);
    http_fetch_end(&drain->fetch);
    drain->is_fetching = false;
    drain->fetch_at = worker_loop(drain->copy.source.outgoing.worker)->now + TRACKING_INTERVAL;
}

static void fetch_tracking(struct stream_drain *drain)
{
    uint8_t path[sizeof "stream///tracking" + (size_t)2 * PERCENT_ESCAPE_SIZE * UINT8_MAX];
    uint8_t *at = percent_encode(put_bytes(path, BYTES("stream/")), name_bytes(&drain->vhost));
    at = percent_encode(put_u8(at, '/'), name_bytes(&drain->name));
    put_u8(put_bytes(at, BYTES("/tracking")), 0);
    drain->is_fetching = true;
    old_broker_get(drain->old, (const char *)path, &drain->fetch);
}

/* ---- As a drain ---- */

static void close_drain(struct drain *base)
{
    struct stream_drain *drain = CONTAINER_OF(base, struct stream_drain, base);
    http_fetch_end(&drain->fetch);
    stream_copy_free(&drain->copy);
    free(drain);
}

static struct drain *open_drain(struct worker *worker, const struct old_broker *old, const json_t *queue,
                                struct error *err)
{
    struct stream_drain *drain = xmalloc(sizeof *drain);
    *drain = (struct stream_drain){{&stream_drain_ops},
                                   .old = old,
                                   .vhost = name_copy(old_text(queue, "vhost")),
                                   .name = name_copy(old_text(queue, "name")),
                                   .fetch.done.run = on_fetched,
                                   .stored_before_stop = UINT64_MAX};
    struct stream_copy *copy = &drain->copy;
    stream_copy_init(copy, worker);
    copy->vhost = name_bytes(&drain->vhost);
    copy->name = copy->source.stream = name_bytes(&drain->name);
    /* Consumers that have moved here already must not be set back. */
    copy->track_mode = TRACK_RAISE;
    copy->source.outgoing.delay_max = RECONNECT_DELAY;
    if (old_broker_add_uri(old, URI_STREAM, copy->vhost, &copy->source.outgoing.uris, err))
        return &drain->base;
    close_drain(&drain->base);
    return NULL;
}

static void tick(struct drain *base, bool is_stopping)
{
    struct stream_drain *drain = CONTAINER_OF(base, struct stream_drain, base);
    struct stream_copy *copy = &drain->copy;
    drain->is_stopping = is_stopping;
    if (!is_stopping)
        drain->stored_before_stop = UINT64_MAX;
    stream_copy_tick(copy);
    if (drain->is_fetching || copy->tracking_stage != TRACKING_NONE || !copy->is_verified)
        return;
    if (is_stopping && drain->stored_before_stop == UINT64_MAX) {
        drain->stored_before_stop = copy->tracking_stored;
        drain->fetch_at = 0;
    }
    if (worker_loop(copy->source.outgoing.worker)->now >= drain->fetch_at)
        fetch_tracking(drain);
}

static bool exists_on_both_sides(const struct stream_copy *copy)
{
    const struct vhost *vhost = vhost_find(copy->source.outgoing.worker->bridges->broker, copy->vhost);
    return vhost && stream_find(vhost, copy->name) && !copy->source.is_missing;
}

/* Only a migration that is finishing needs the last reading. Any other worker is followed by one that starts afresh. */
static bool is_idle(const struct stream_drain *drain)
{
    const struct stream_copy *copy = &drain->copy;
    bool is_complete = copy->tracking_stored > drain->stored_before_stop && stream_copy_lag(copy) == 0;
    return drain->is_stopping &&
           (is_complete || copy->source.outgoing.worker->phase != WORKER_RUNNING || !exists_on_both_sides(copy));
}

static struct drain_status status(const struct drain *base, uint64_t listed)
{
    const struct stream_drain *drain = CONTAINER_OF(base, struct stream_drain, base);
    const struct stream_copy *copy = &drain->copy;
    const char *failure = stream_copy_failure(copy);
    uint64_t left = copy->has_measured ? stream_copy_lag(copy) : listed;
    return (struct drain_status){.confirmed = copy->copied,
                                 .left = MAX(left, !copy->is_verified || !copy->tracking_stored),
                                 .is_idle = is_idle(drain),
                                 .failure = failure || !drain->failure.code ? failure : drain->failure.text};
}

const struct drain_ops stream_drain_ops = {open_drain, tick, status, close_drain};
