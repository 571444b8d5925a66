#include "bridges/migration/migration.h"

#include <inttypes.h>

#include "bridges/migration/drain_set.h"
#include "bridges/migration/late_definitions.h"
#include "broker/model/stream_gate.h"
#include "broker/ops/admin.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"

#define NOTE_IMPORTED BYTES("imported")
#define NOTE_FINISHING BYTES("finishing")
#define NOTE_MOVED BYTES("moved")

/* Milliseconds. */
enum {
    POLL_INTERVAL = 1000,
    POLL_REST_FACTOR = 4, /* A poll that takes the old broker long is followed by so many times that. */
    REIMPORT_INTERVAL = 5000,
    SAMPLE_INTERVAL = 5000,
    QUIET_TIME = 11000, /* RabbitMQ renews its statistics every 5 s, and its API caches them for as long. */
};

#define PUBLISHER_RESOURCES                                                                                            \
    (OLD_BIT(OLD_CONNECTIONS) | OLD_BIT(OLD_CHANNELS) | OLD_BIT(OLD_EXCHANGES) | OLD_BIT(OLD_STREAM_PUBLISHERS))

struct migration {
    struct worker worker;
    json_t *value;
    struct old_broker old;
    struct drain_set drains;
    struct error failure;
    json_t *left_out, *waits_for; /* Arrays of sentences. */

    struct request poll, change;
    unsigned polled;
    uint64_t polled_at, poll_at, import_at;
    bool lacks_queues, is_importing;

    uint64_t moved_before; /* By earlier workers. */
    uint64_t sampled_at, sampled_confirmed, sampled_left;
    uint64_t rate, net_rate; /* Messages a second: those that were moved, and by which the rest shrank. */
    uint64_t quiet_since, quiet_confirmed;
    bool is_ending; /* The drains are stopping for good, unless a poll shows more to do. */
};

struct definition migration_find(const struct broker *broker)
{
    return (struct definition){NULL, parameter_find(broker, MIGRATION_NAMES)};
}

static struct broker *broker_of(const struct migration *migration)
{
    return migration->worker.bridges->broker;
}

static uint64_t own_note(const struct migration *migration, struct bytes key)
{
    struct definition definition = migration_find(broker_of(migration));
    return definition.parameter ? definition_number(definition, key) : 0;
}

static void note_failure(struct migration *migration, const struct error *cause)
{
    if (!migration->failure.code || strcmp(cause->text, migration->failure.text) != 0)
        logger_warning("migration: %s", cause->text);
    migration->failure = *cause;
}

/* ---- Importing ---- */

static void on_changed(struct task *task)
{
    struct migration *migration = CONTAINER_OF(task, struct migration, change.done);
    struct definition definition = migration_find(broker_of(migration));
    bool has_imported = migration->is_importing && !request_failed(&migration->change);
    if (request_failed(&migration->change))
        note_failure(migration, &migration->change.err);
    migration->change = (struct request){.done.run = on_changed};
    migration->is_importing = false;
    if (has_imported && definition.parameter && !definition_number(definition, NOTE_IMPORTED))
        definition_note_number(broker_of(migration), definition, NOTE_IMPORTED, 1, &migration->change);
}

static void add_streams(struct buffer *note, const json_t *rows)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        if (old_queue_is_stream(row) && old_text(row, "vhost").size <= UINT8_MAX &&
            old_text(row, "name").size <= UINT8_MAX)
            stream_gate_add_name(note, old_text(row, "vhost"), old_text(row, "name"));
    }
}

/* This is submitted before an import, so that no publish gets into a stream ahead of its copy. */
static void note_followed_streams(struct migration *migration)
{
    struct definition definition = migration_find(broker_of(migration));
    struct buffer streams = {0}, notes = {0};
    add_streams(&streams, migration->old.answers[OLD_QUEUES]);
    table_add_string(&notes, NOTE_FOLLOWED_STREAMS, buffer_bytes(&streams));
    if (definition.parameter &&
        !bytes_equal(table_string(definition.parameter->notes, NOTE_FOLLOWED_STREAMS), buffer_bytes(&streams)))
        definition_note(broker_of(migration), definition, buffer_bytes(&notes), NULL);
    buffer_free(&streams);
    buffer_free(&notes);
}

static void import(struct migration *migration)
{
    struct broker *broker = broker_of(migration);
    json_t *all = migration->old.answers[OLD_DEFINITIONS];
    if (request_is_pending(&migration->change) || topology_is_behind(broker_topology(broker)))
        return;
    json_t *wanted = own_note(migration, NOTE_IMPORTED) ? late_definitions(broker, all) : json_incref(all);
    json_t *findings = migration->worker.bridges->host->import(broker, wanted, &migration->change);
    migration->import_at = broker_loop(broker)->now + REIMPORT_INTERVAL;
    migration->is_importing = findings != NULL;
    if (!findings)
        on_changed(&migration->change.done);
    if (json_array_size(json_object_get(findings, "unsupported"))) {
        json_decref(migration->left_out);
        migration->left_out = json_incref(json_object_get(findings, "unsupported"));
    }
    json_decref(findings);
}

/* ---- Finishing ---- */

/* Only a poll that began after the quiet time can show that it has passed. */
static void check_quiet(struct migration *migration)
{
    struct drain_totals totals = drain_set_totals(&migration->drains);
    json_t *waits_for = migration->waits_for;
    json_array_clear(waits_for);
    old_broker_list_publishers(&migration->old, waits_for);
    if (totals.left)
        json_array_append_new(waits_for, json_sprintf("%" PRIu64 " message(s) are left", totals.left));
    if (totals.failing)
        json_array_append_new(waits_for, json_sprintf("%zu queue(s) have a failure", totals.failing));
    if (json_array_size(waits_for) || totals.confirmed != migration->quiet_confirmed || !migration->quiet_since)
        migration->quiet_since = worker_loop(&migration->worker)->now;
    migration->quiet_confirmed = totals.confirmed;
    migration->is_ending = !json_array_size(waits_for) && migration->polled_at >= migration->quiet_since + QUIET_TIME;
    if (json_array_size(waits_for) == 0)
        json_array_append_new(waits_for, json_string("the old broker's statistics must stay quiet for 11 s"));
}

static void release_held_bridges(struct broker *broker)
{
    HASH_EACH (vhost, broker_table(broker, TABLE_VHOSTS), struct vhost, by_name)
        HASH_EACH (parameter, &vhost->parameters, struct parameter, by_names)
            if (definition_number((struct definition){vhost, parameter}, NOTE_HELD))
                definition_note_number(broker, (struct definition){vhost, parameter}, NOTE_HELD, 0, NULL);
}

/* A message that came while the drains were stopping shows a publisher that the statistics had missed. */
static void finish(struct migration *migration, struct drain_totals totals)
{
    migration->is_ending = false;
    if (totals.acked > totals.confirmed)
        error_format(&migration->failure, ERROR_INTERNAL,
                     "%" PRIu64 " messages were acked, but only %" PRIu64 " confirmed", totals.acked, totals.confirmed);
    if (totals.acked > totals.confirmed || totals.confirmed != migration->quiet_confirmed || totals.left ||
        totals.failing)
        return;
    json_t *result = json_object(), *value = json_pack("{so}", "result", result);
    migration->worker.ops->describe(&migration->worker, result);
    json_object_update_new(
        result, json_pack("{ss si si s[] s[]}", "state", "finished", "left", 0, "rate", 0, "queues", "waits_for"));
    struct buffer text = {0}, notes = {0};
    document_write(&text, value);
    table_add_string(&notes, NOTE_FOLLOWED_STREAMS, BYTES(""));
    table_add_u64(&notes, NOTE_MIGRATING, FIELD_INT64, 0);
    drain_set_clear(&migration->drains);
    release_held_bridges(broker_of(migration));
    admin_put_parameter(broker_of(migration), MIGRATION_NAMES, buffer_bytes(&text), buffer_bytes(&notes),
                        &migration->change);
    logger_info("the migration from %.*s has finished", BYTES_ARGS(migration->old.url.shown));
    buffer_free(&text);
    buffer_free(&notes);
    json_decref(value);
}

/* ---- Polling ---- */

static void on_polled(struct task *task)
{
    struct migration *migration = CONTAINER_OF(task, struct migration, poll.done);
    uint64_t now = worker_loop(&migration->worker)->now;
    migration->poll_at = now + MAX(POLL_INTERVAL, POLL_REST_FACTOR * MIN(now - migration->polled_at, QUIET_TIME));
    migration->is_ending = false;
    if (request_failed(&migration->poll)) {
        note_failure(migration, &migration->poll.err);
        migration->quiet_since = 0;
        return;
    }
    if (migration->worker.phase != WORKER_RUNNING)
        return;
    migration->failure.code = 0;
    migration->lacks_queues = drain_set_update(&migration->drains);
    note_followed_streams(migration);
    if (migration->polled & OLD_BIT(OLD_DEFINITIONS))
        import(migration);
    if (migration->polled & PUBLISHER_RESOURCES)
        check_quiet(migration);
}

static void poll(struct migration *migration, uint64_t now)
{
    bool imports = !own_note(migration, NOTE_IMPORTED) || migration->lacks_queues;
    /* The overview has the listeners, and a drain may be failing because those have changed. */
    bool discovers = !migration->old.answers[OLD_OVERVIEW] || drain_set_totals(&migration->drains).failing;
    migration->polled = OLD_BIT(OLD_QUEUES) | (discovers ? OLD_BIT(OLD_OVERVIEW) : 0) |
                        (imports && now >= migration->import_at ? OLD_BIT(OLD_DEFINITIONS) : 0) |
                        (own_note(migration, NOTE_FINISHING) ? PUBLISHER_RESOURCES : 0);
    migration->polled_at = now;
    migration->poll = (struct request){.done.run = on_polled};
    old_broker_read(&migration->old, migration->polled, &migration->poll);
}

static void sample(struct migration *migration, uint64_t now)
{
    struct drain_totals totals = drain_set_totals(&migration->drains);
    uint64_t elapsed = now - migration->sampled_at;
    migration->rate = (totals.confirmed - migration->sampled_confirmed) * 1000 / elapsed;
    migration->net_rate = (MAX(migration->sampled_left, totals.left) - totals.left) * 1000 / elapsed;
    migration->sampled_at = now;
    migration->sampled_confirmed = totals.confirmed;
    migration->sampled_left = totals.left;
    uint64_t moved = migration->moved_before + totals.confirmed;
    if (moved != own_note(migration, NOTE_MOVED))
        definition_note_number(broker_of(migration), migration_find(broker_of(migration)), NOTE_MOVED, moved, NULL);
}

/* ---- As a worker ---- */

static bool tick(struct worker *worker)
{
    struct migration *migration = CONTAINER_OF(worker, struct migration, worker);
    uint64_t now = worker_loop(worker)->now;
    bool is_running = worker->phase == WORKER_RUNNING && migration_find(broker_of(migration)).parameter;
    if (json_object_get(migration->value, "result"))
        return false;
    bool is_changing = request_is_pending(&migration->change);
    bool is_ready = own_note(migration, NOTE_IMPORTED) && !is_changing;
    drain_set_tick(&migration->drains, is_ready, !is_running || migration->is_ending);
    if (!is_running)
        return drain_set_totals(&migration->drains).busy > 0;
    bool is_waiting = is_changing || request_is_pending(&migration->poll);
    if (!is_waiting && migration->is_ending && drain_set_totals(&migration->drains).busy == 0)
        finish(migration, drain_set_totals(&migration->drains));
    else if (!is_waiting && now >= migration->poll_at)
        poll(migration, now);
    if (now >= migration->sampled_at + SAMPLE_INTERVAL && !request_is_pending(&migration->change))
        sample(migration, now);
    return true;
}

static void describe(const struct worker *worker, json_t *row)
{
    const struct migration *migration = CONTAINER_OF(worker, struct migration, worker);
    json_object_del(row, "vhost");
    if (json_object_update(row, json_object_get(migration->value, "result")) == 0)
        return;
    struct drain_totals totals = drain_set_totals(&migration->drains);
    const char *state = own_note(migration, NOTE_FINISHING) ? "finishing" : "draining";
    bool has_begun = own_note(migration, NOTE_IMPORTED) && migration->old.answers[OLD_QUEUES];
    document_set_string(row, "state", has_begun ? state : "starting");
    document_set_text(row, "source", migration->old.url.shown);
    document_set_count(row, "moved", migration->moved_before + totals.confirmed);
    document_set_count(row, "rate", migration->rate);
    if (migration->old.answers[OLD_QUEUES])
        document_set_count(row, "left", totals.left);
    if (has_begun && (totals.left == 0 || migration->rate))
        document_set_count(row, "seconds_left",
                           totals.left / MAX(migration->net_rate ? migration->net_rate : migration->rate, 1));
    if (migration->failure.code)
        document_set_string(row, "error", migration->failure.text);
    json_object_set_new(row, "left_out", json_copy(migration->left_out));
    json_object_set_new(row, "waits_for", json_copy(migration->waits_for));
    drain_set_describe(&migration->drains, row);
}

static void destroy(struct worker *worker)
{
    struct migration *migration = CONTAINER_OF(worker, struct migration, worker);
    request_cancel(&migration->poll);
    request_cancel(&migration->change);
    drain_set_clear(&migration->drains);
    old_broker_close(&migration->old);
    json_decref(migration->value);
    json_decref(migration->left_out);
    json_decref(migration->waits_for);
    free(migration);
}

static void plan(struct bridges *bridges, struct definition definition)
{
    static const struct worker_ops ops = {"migration", tick, describe, destroy};
    struct worker_plan wanted = {&ops, definition, definition.parameter->name, definition_revision(definition),
                                 definition_is_here(bridges->broker, definition)};
    if (!bridges_want(bridges, &wanted))
        return;
    struct migration *migration = xmalloc(sizeof *migration);
    *migration = (struct migration){.value = document_parse(definition.parameter->value, &(struct error){0}),
                                    .drains = {&migration->worker, &migration->old, .open_at = 0},
                                    .left_out = json_array(),
                                    .waits_for = json_array(),
                                    .change.done.run = on_changed,
                                    .moved_before = definition_number(definition, NOTE_MOVED),
                                    .sampled_at = broker_loop(bridges->broker)->now};
    bridges_add(bridges, &migration->worker, &wanted);
    struct fields in = fields_of(migration->value, &migration->failure);
    if (!json_object_get(migration->value, "result"))
        old_broker_open(&migration->old, bridges, &in);
}

/* migration_start() takes settings that old_broker_open() has checked. */
static void check(struct fields *in, struct author author)
{
}

const struct bridge_kind migration_kind = {"migration", true, check, plan};

/* ---- For the operator ---- */

/* Fills `url`, which must be freed, unless no migration is running. */
static bool read_source(const struct broker *broker, struct uri *url)
{
    const struct parameter *parameter = migration_find(broker).parameter;
    json_t *value = parameter ? document_parse(parameter->value, &(struct error){0}) : NULL;
    bool is_running = uri_parse(url, old_text(value, "url"), &(struct error){0});
    json_decref(value);
    return is_running;
}

bool migration_start(const struct old_broker *old, struct request *request)
{
    struct broker *broker = old->bridges->broker;
    struct buffer value = {0}, notes = {0};
    struct uri current;
    bool goes_on = read_source(broker, &current);
    bool ok = !goes_on || bytes_equal(current.shown, old->url.shown) ||
              error_set(&request->err, ERROR_INVALID, "a migration from %.*s is running; finish or cancel it first",
                        BYTES_ARGS(current.shown));
    ok = ok && definition_prepare(broker, MIGRATION_NAMES, old->settings, BYTES(""), &notes, &request->err);
    table_add_u64(&notes, NOTE_FINISHING, FIELD_INT64, 0);
    table_add_u64(&notes, NOTE_MIGRATING, FIELD_INT64, 1);
    if (!goes_on) {
        table_add_u64(&notes, NOTE_IMPORTED, FIELD_INT64, 0);
        table_add_u64(&notes, NOTE_MOVED, FIELD_INT64, 0);
    }
    document_write(&value, old->settings);
    ok = ok && admin_put_parameter(broker, MIGRATION_NAMES, buffer_bytes(&value), buffer_bytes(&notes), request);
    uri_free(&current);
    buffer_free(&value);
    buffer_free(&notes);
    return ok;
}

bool migration_request_finish(struct broker *broker, struct request *request)
{
    struct definition definition = migration_find(broker);
    return definition.parameter ? definition_note_number(broker, definition, NOTE_FINISHING, 1, request)
                                : error_set(&request->err, ERROR_INVALID, "no migration has been started");
}
