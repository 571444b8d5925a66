#include "bridges/mirror/mirror.h"

#include "bridges/stream_copy.h"
#include "broker/auth/access.h"
#include "broker/model/stream_gate.h"
#include "broker/ops/stream_access.h"
#include "core/base/logger.h"

enum { PREPARE_RETRY_DELAY = 1000 /* Milliseconds. */ };

struct mirror_settings {
    struct ring uris;
    struct bytes source, destination; /* These borrow from the value. */
    uint64_t reconnect_delay;
};

struct mirror {
    struct worker worker;
    struct stream_copy copy;
    json_t *value;
    struct error fault;   /* If it has a code, the mirror never runs. */
    struct error failure; /* To prepare the local stream. */
    struct request change;
    struct principal *actor; /* Of that request. */
    uint64_t prepare_at;
    bool is_permitted; /* Its owner has been checked. The mark may be from an earlier owner. */
};

/* The URIs must be freed after a failure too. */
static struct mirror_settings read_settings(struct fields *in)
{
    struct mirror_settings settings = {.uris = RING_OF(struct uri)};
    struct name clean;
    definition_check_keys(in, "src-uri src-stream dest-stream reconnect-delay");
    uris_read(in, "src-uri", URI_STREAM, &settings.uris);
    RING_EACH (uri, &settings.uris, const struct uri)
        if (!in->failed && uri_is_local(uri))
            fields_refuse(in, "src-uri", "a URI with a host");
    settings.source = fields_name(in, "src-stream", FIELD_REQUIRED);
    settings.destination = fields_get(in, "dest-stream") ? fields_name(in, "dest-stream", "") : settings.source;
    settings.reconnect_delay = definition_read_reconnect_delay(in);
    if (!in->failed && settings.source.size == 0)
        fields_refuse(in, "src-stream", "the name of a stream");
    if (!in->failed && !(stream_take_name("stream", settings.destination, &clean, in->err) &&
                         bytes_equal(name_bytes(&clean), settings.destination)))
        fields_refuse(in, "dest-stream", "a name that a stream can have");
    return settings;
}

/* ---- Preparing the local stream ---- */

static void note_failure(struct mirror *mirror, const struct error *cause)
{
    const struct worker *worker = &mirror->worker;
    if (!mirror->failure.code || strcmp(cause->text, mirror->failure.text) != 0)
        logger_warning(MIRROR_KIND " '%.*s' in vhost '%.*s': %s", BYTES_ARGS(worker->name), BYTES_ARGS(worker->vhost),
                       cause->text);
    mirror->failure = *cause;
    mirror->prepare_at = worker_loop(worker)->now + PREPARE_RETRY_DELAY;
}

static void on_changed(struct task *task)
{
    struct mirror *mirror = CONTAINER_OF(task, struct mirror, change.done);
    if (request_failed(&mirror->change))
        note_failure(mirror, &mirror->change.err);
    mirror->change = (struct request){.done.run = on_changed};
}

static bool is_marked(const struct mirror *mirror, struct definition definition)
{
    return bytes_equal(table_string(definition.parameter->notes, NOTE_READ_ONLY_STREAM), mirror->copy.name);
}

/* The mark comes first, so that a new stream never takes a publish. It is set only for an owner who could as well
 * delete the stream. */
static bool start_change(struct mirror *mirror, struct definition definition, struct client *client)
{
    struct bytes name = mirror->copy.name;
    struct error *err = &mirror->change.err;
    const struct declared_queue *present = declared_queue_find(client->vhost, name);
    if (!client_check_access(client, ACCESS_CONFIGURE, DESTINATION_QUEUE, name, err) ||
        !client_check_access(client, ACCESS_WRITE, DESTINATION_QUEUE, name, err))
        return false;
    if (present && present->identity.spec.type != QUEUE_STREAM)
        return error_set(err, ERROR_INVALID, "%s is not a stream", present->identity.label);
    mirror->is_permitted = true;
    if (present && is_marked(mirror, definition))
        return true;
    principal_release(mirror->actor);
    mirror->actor = principal_hold(client->principal);
    if (is_marked(mirror, definition))
        return broker_create_stream(client, name, BYTES(""), &mirror->change);
    struct buffer notes = {0};
    table_add_string(&notes, NOTE_READ_ONLY_STREAM, name);
    bool ok = definition_note(client->broker, definition, buffer_bytes(&notes), &mirror->change);
    buffer_free(&notes);
    return ok;
}

/* Returns whether the stream exists, and is read-only. */
static bool prepare(struct mirror *mirror, struct definition definition)
{
    if (mirror->is_permitted && is_marked(mirror, definition) && stream_find(definition.vhost, mirror->copy.name))
        return true;
    if (request_is_pending(&mirror->change) || worker_loop(&mirror->worker)->now < mirror->prepare_at)
        return false;
    struct client client;
    if (!stream_copy_visit(&mirror->copy, &client, &mirror->change.err) || !start_change(mirror, definition, &client))
        on_changed(&mirror->change.done);
    client_close(&client);
    return false;
}

/* ---- As a worker ---- */

static bool tick(struct worker *worker)
{
    struct mirror *mirror = CONTAINER_OF(worker, struct mirror, worker);
    struct definition definition = worker_definition(worker, COMPONENT_MIRROR);
    if (!mirror->fault.code && worker->phase == WORKER_RUNNING && definition.parameter && prepare(mirror, definition)) {
        mirror->failure.code = 0;
        stream_copy_tick(&mirror->copy);
    } else {
        outgoing_disconnect(&mirror->copy.source.outgoing);
    }
    return false;
}

uint64_t mirror_lag(const struct worker *worker)
{
    return stream_copy_lag(&CONTAINER_OF(worker, struct mirror, worker)->copy);
}

static void describe(const struct worker *worker, json_t *row)
{
    const struct mirror *mirror = CONTAINER_OF(worker, struct mirror, worker);
    const struct stream_copy *copy = &mirror->copy;
    const struct error *own = mirror->fault.code ? &mirror->fault : &mirror->failure;
    const char *failure = own->code ? own->text : stream_copy_failure(copy);
    document_set_text(row, "name", worker->name);
    document_set_string(row, "state", failure ? "terminated" : copy->is_verified ? "running" : "starting");
    if (failure)
        document_set_string(row, "reason", failure);
    else if (stream_copy_lag(copy) && !stream_copy_may_store(copy))
        document_set_string(row, "reason", "it waits for an alarm or a limit of the vhost to clear");
    if (copy->source.outgoing.uris.count == 0)
        return;
    document_set_text(row, "src_uri", outgoing_uri(&copy->source.outgoing)->shown);
    document_set_text(row, "src_stream", copy->source.stream);
    document_set_text(row, "dest_stream", copy->name);
    if (copy->has_measured || copy->next_offset)
        document_set_count(row, "next_offset", copy->next_offset);
    if (copy->has_measured)
        document_set_count(row, "lag", stream_copy_lag(copy));
}

static void destroy(struct worker *worker)
{
    struct mirror *mirror = CONTAINER_OF(worker, struct mirror, worker);
    stream_copy_free(&mirror->copy);
    request_cancel(&mirror->change);
    principal_release(mirror->actor);
    json_decref(mirror->value);
    free(mirror);
}

static void configure(struct mirror *mirror, struct definition definition)
{
    struct stream_copy *copy = &mirror->copy;
    struct fields in = fields_of(mirror->value, &mirror->fault);
    struct mirror_settings settings = read_settings(&in);
    if (in.failed) {
        uris_free(&settings.uris);
        return;
    }
    copy->source.outgoing.uris = settings.uris;
    copy->source.outgoing.delay_max = settings.reconnect_delay;
    copy->source.stream = settings.source;
    copy->vhost = mirror->worker.vhost;
    copy->name = settings.destination;
    copy->track_mode = TRACK_SET;
    copy->reads_tracking = true;
    if (definition_why_stopped(definition))
        error_format(&mirror->fault, ERROR_INVALID, "%s", definition_why_stopped(definition));
}

static void plan(struct bridges *bridges, struct definition definition)
{
    static const struct worker_ops ops = {MIRROR_KIND, tick, describe, destroy};
    struct worker_plan wanted = {&ops, definition, definition.parameter->name, definition_revision(definition),
                                 definition_is_here(bridges->broker, definition)};
    if (!bridges_want(bridges, &wanted))
        return;
    struct mirror *mirror = xcalloc(1, sizeof *mirror);
    bridges_add(bridges, &mirror->worker, &wanted);
    stream_copy_init(&mirror->copy, &mirror->worker);
    mirror->change.done.run = on_changed;
    mirror->value = document_parse(definition.parameter->value, &mirror->fault);
    configure(mirror, definition);
}

static void check(struct fields *in, struct author author)
{
    struct mirror_settings settings = read_settings(in);
    uris_free(&settings.uris);
}

const struct bridge_kind mirror_kind = {MIRROR_KIND, false, check, plan};
