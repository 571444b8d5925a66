#include "bridges/shovel/shovel.h"

#include "bridges/shovel/shovel_settings.h"
#include "bridges/transfer.h"
#include "core/base/logger.h"

/* For a stream: the offset to go on from, and checksums of the message before it and of what names that stream. */
#define NOTE_POSITION BYTES("position")
#define NOTE_POSITION_AFTER BYTES("position-after")
#define NOTE_POSITION_IN BYTES("position-in")
/* 1 if its queue had other consumers when it last connected. */
#define NOTE_SHARED BYTES("shared")

/* Milliseconds. */
enum {
    SAVE_INTERVAL = 1000,
    MEASURE_INTERVAL = 500,
    EMPTY_TIME = 30000,
    RESUME_TIME = 3000,    /* For a stream that seemed deleted to show that it is still the same. */
    CATCH_UP_TIME = 60000, /* The same for a stream that only seems too short. */
};

struct shovel {
    struct worker worker;
    struct transfer transfer;
    json_t *value;
    struct shovel_settings settings;
    struct error fault; /* If it has a code, the shovel never runs. */
    uint32_t checksum, source_checksum;
    struct buffer consumer_arguments, headers;

    struct request change; /* Of its parameter. */
    uint64_t saved_position, save_at;
    bool has_read_stream; /* So without a position, it starts at the first message. */
    bool is_resuming;     /* It has asked for the last message that it moved, to see whether the stream is the same. */
    bool was_cancelled;   /* Since it last saw that. */
    uint64_t resume_until;
    bool has_count;    /* It knows how many messages to move. */
    bool is_measuring; /* The source is being asked for the queue's length. */
    uint64_t measure_at, wait_until, forwarded_when_empty;
};

static struct shovel *shovel_of(struct transfer *transfer)
{
    return CONTAINER_OF(transfer, struct shovel, transfer);
}

/* ---- Resuming in a stream ---- */

static void forget_position(struct shovel *shovel)
{
    shovel->transfer.position = shovel->transfer.furthest = (struct stream_place){0};
    shovel->is_resuming = shovel->was_cancelled = false;
}

static void start_again(struct shovel *shovel)
{
    forget_position(shovel);
    outgoing_fail(&shovel->transfer.source.client.outgoing,
                  "the stream has been declared anew, and is read from its start");
}

/* Retention may have removed the message that was asked for. */
static bool skips(struct transfer *transfer, const struct message *message)
{
    struct shovel *shovel = shovel_of(transfer);
    if (!shovel->is_resuming)
        return false;
    shovel->is_resuming = shovel->was_cancelled = false;
    struct stream_place place = stream_place_after(message);
    if (place.offset != transfer->position.offset)
        return false;
    if (place.checksum != transfer->position.checksum)
        start_again(shovel);
    return true;
}

/* A new stream that ends before the position sends nothing. Nor does a replica that is behind, so silence is a reason
 * to move everything again only if the stream seemed deleted, or its leader counts too few messages. Retention lowers
 * that count too, so a replica is then given much longer. */
static void watch_resumption(struct shovel *shovel)
{
    const struct transfer *transfer = &shovel->transfer;
    uint64_t now = worker_loop(&shovel->worker)->now;
    bool is_short = transfer->source.client.message_count < transfer->position.offset;
    if (!shovel->is_resuming || !(shovel->was_cancelled || is_short) || !transfer->is_consuming)
        shovel->resume_until = 0;
    else if (!shovel->resume_until && transfer_may_ask(transfer))
        shovel->resume_until = now + (shovel->was_cancelled ? RESUME_TIME : CATCH_UP_TIME);
    else if (shovel->resume_until && now >= shovel->resume_until)
        start_again(shovel);
}

/* ---- Setting up ---- */

static bool set_up_queue(struct amqp_client *client, const struct shovel_end *end, unsigned stage)
{
    if (end->is_predeclared)
        amqp_client_declare_passively(client, DESTINATION_QUEUE, end->queue);
    else if (stage == 0)
        amqp_client_probe(client, DESTINATION_QUEUE, end->queue);
    else if (!client->found)
        amqp_client_declare_queue(client, &(struct queue_spec){end->queue, .durable = true,
                                                               .arguments = buffer_bytes(&end->queue_arguments)});
    return stage == 0 && !end->is_predeclared;
}

static bool set_up_destination(struct transfer *transfer, unsigned stage)
{
    const struct shovel_end *end = &shovel_of(transfer)->settings.destination;
    if (end->exchange.size)
        amqp_client_declare_passively(&transfer->destination.client, DESTINATION_EXCHANGE, end->exchange);
    return end->queue.data && set_up_queue(&transfer->destination.client, end, stage);
}

/* Any publisher can set the header that tells the offset, so the source's queue may be no stream at all. */
static void choose_start(struct shovel *shovel)
{
    struct buffer *arguments = &shovel->consumer_arguments;
    struct bytes given = buffer_bytes(&shovel->settings.consumer_arguments), key = BYTES("x-stream-offset");
    const char *failure = shovel->transfer.source.client.outgoing.failure.text;
    bool was_refused = strstr(failure, "x-stream-offset");
    shovel->was_cancelled |= strstr(failure, "cancelled the consumer") != NULL;
    shovel->has_read_stream |= shovel->transfer.position.offset != 0;
    if (was_refused)
        forget_position(shovel);
    shovel->is_resuming = shovel->transfer.position.offset != 0;
    arguments->size = 0;
    if (shovel->has_read_stream && !was_refused) {
        table_add_without(arguments, given, key);
        if (shovel->is_resuming)
            table_add_u64(arguments, key, FIELD_INT64, shovel->transfer.position.offset - 1);
        else
            table_add_string(arguments, key, BYTES("first"));
    } else {
        buffer_add(arguments, given);
    }
    shovel->transfer.consumer_arguments = buffer_bytes(arguments);
}

static bool set_up_source(struct transfer *transfer, unsigned stage)
{
    struct shovel *shovel = shovel_of(transfer);
    const struct shovel_end *end = &shovel->settings.source;
    struct amqp_client *client = &transfer->source.client;
    choose_start(shovel);
    shovel->is_measuring = false;
    transfer->queue = end->queue.data ? end->queue : name_bytes(&client->queue);
    if (end->queue.data)
        return set_up_queue(client, end, stage);
    if (stage == 0)
        amqp_client_declare_queue(client, &(struct queue_spec){.exclusive = true});
    else
        amqp_client_bind_queue(client, transfer->queue, end->exchange, end->key);
    return stage == 0;
}

static bool wants_messages(struct transfer *transfer)
{
    return shovel_of(transfer)->has_count;
}

/* ---- Messages ---- */

static void add_if_given(struct buffer *out, struct bytes key, struct bytes value)
{
    if (value.data)
        table_add_string(out, key, value);
}

static void add_forward_header(struct shovel *shovel, const struct message *message)
{
    const struct shovel_end *source = &shovel->settings.source, *destination = &shovel->settings.destination;
    struct buffer entry = {0};
    table_add_string(&entry, BYTES("shovelled-by"), broker_cluster_name(shovel->worker.bridges->broker));
    table_add_string(&entry, BYTES("shovel-type"), BYTES("dynamic"));
    table_add_string(&entry, BYTES("shovel-name"), shovel->worker.name);
    table_add_string(&entry, BYTES("shovel-vhost"), shovel->worker.vhost);
    table_add_string(&entry, BYTES("src-uri"), outgoing_uri(&shovel->transfer.source.client.outgoing)->shown);
    table_add_string(&entry, BYTES("dest-uri"), outgoing_uri(&shovel->transfer.destination.client.outgoing)->shown);
    add_if_given(&entry, BYTES("src-queue"), source->queue);
    add_if_given(&entry, BYTES("src-exchange"), source->exchange);
    add_if_given(&entry, BYTES("src-exchange-key"), source->key);
    add_if_given(&entry, BYTES("dest-queue"), destination->queue);
    add_if_given(&entry, BYTES("dest-exchange"), destination->exchange);
    add_if_given(&entry, BYTES("dest-exchange-key"), destination->key);
    transfer_add_trail(&shovel->headers, BYTES("x-shovelled"), buffer_bytes(&entry), message_headers(message));
    buffer_free(&entry);
}

static struct message *convert(struct transfer *transfer, struct message *message, bool redelivered)
{
    struct shovel *shovel = shovel_of(transfer);
    const struct shovel_end *end = &shovel->settings.destination;
    struct bytes exchange = end->exchange.data ? end->exchange : message_exchange(message);
    struct bytes key = end->key.data ? end->key : message_routing_key(message);
    shovel->headers.size = 0;
    if (shovel->settings.adds_forward_headers)
        add_forward_header(shovel, message);
    if (shovel->settings.adds_timestamp)
        table_add_u64(&shovel->headers, BYTES("x-shovelled-timestamp"), FIELD_INT64,
                      worker_loop(&shovel->worker)->wall / 1000);
    return transfer_readdress(message, end->queue.data ? BYTES("") : exchange, end->queue.data ? end->queue : key,
                              &shovel->settings.overrides, buffer_bytes(&shovel->headers));
}

/* ---- Its parameter ---- */

/* Its `parameter` is NULL if that has been changed or removed, or while a change of this shovel's is under way. */
static struct definition own_definition(const struct shovel *shovel)
{
    struct definition definition = worker_definition(&shovel->worker, COMPONENT_SHOVEL);
    if (definition.parameter &&
        (bytes_crc32(0, definition.parameter->value) != shovel->checksum || request_is_pending(&shovel->change)))
        definition.parameter = NULL;
    return definition;
}

static void on_changed(struct task *task)
{
    struct shovel *shovel = CONTAINER_OF(task, struct shovel, change.done);
    if (request_failed(&shovel->change) && (shovel->saved_position || shovel->has_read_stream))
        shovel->saved_position = UINT64_MAX;
    shovel->change.err.code = 0;
}

/* A shovel whose value has changed saves it too, for its successor. */
static void save_position(struct shovel *shovel)
{
    uint64_t now = worker_loop(&shovel->worker)->now;
    struct definition definition = worker_definition(&shovel->worker, COMPONENT_SHOVEL);
    if (shovel->transfer.position.offset == shovel->saved_position || !definition.parameter ||
        request_is_pending(&shovel->change) || (now < shovel->save_at && shovel->worker.phase == WORKER_RUNNING))
        return;
    shovel->saved_position = shovel->transfer.position.offset;
    shovel->save_at = now + SAVE_INTERVAL;
    struct buffer notes = {0};
    table_add_u64(&notes, NOTE_POSITION, FIELD_INT64, shovel->saved_position);
    table_add_u64(&notes, NOTE_POSITION_AFTER, FIELD_INT64, shovel->transfer.position.checksum);
    table_add_u64(&notes, NOTE_POSITION_IN, FIELD_INT64, shovel->source_checksum);
    definition_note(shovel->worker.bridges->broker, definition, buffer_bytes(&notes), &shovel->change);
    buffer_free(&notes);
}

/* ---- Deleting it when it is done ---- */

/* Other consumers may take some of the messages, so the shovel also ends if the queue stays empty. */
static void take_length(struct shovel *shovel, uint64_t now)
{
    struct transfer *transfer = &shovel->transfer;
    const struct amqp_client *source = &transfer->source.client;
    if (!shovel->has_count) {
        shovel->has_count = true;
        transfer->remaining = source->message_count;
    }
    if (source->message_count || transfer_pending(transfer) || transfer->forwarded != shovel->forwarded_when_empty) {
        shovel->forwarded_when_empty = transfer->forwarded;
        shovel->wait_until = now + EMPTY_TIME;
    } else if (now >= shovel->wait_until) {
        transfer->remaining = 0;
    }
}

static void measure_queue(struct shovel *shovel)
{
    uint64_t now = worker_loop(&shovel->worker)->now;
    if (!transfer_may_ask(&shovel->transfer) || shovel->transfer.remaining == 0)
        return;
    if (shovel->is_measuring) {
        shovel->is_measuring = false;
        take_length(shovel, now);
    } else if (now >= shovel->measure_at) {
        shovel->is_measuring = true;
        shovel->measure_at = now + MEASURE_INTERVAL;
        amqp_client_declare_passively(&shovel->transfer.source.client, DESTINATION_QUEUE, shovel->transfer.queue);
    }
}

/* ---- As a worker ---- */

static void update_definition(struct shovel *shovel, struct definition definition)
{
    const struct transfer *transfer = &shovel->transfer;
    struct broker *broker = shovel->worker.bridges->broker;
    if (transfer->remaining == 0 && transfer_is_idle(transfer))
        definition_remove(broker, definition, &shovel->change);
    else if (transfer_is_running(transfer) && transfer->was_alone == definition_number(definition, NOTE_SHARED))
        definition_note_number(broker, definition, NOTE_SHARED, !transfer->was_alone, &shovel->change);
}

static bool tick(struct worker *worker)
{
    struct shovel *shovel = CONTAINER_OF(worker, struct shovel, worker);
    struct transfer *transfer = &shovel->transfer;
    if (shovel->fault.code)
        return false;
    transfer->is_stopping = worker->phase != WORKER_RUNNING;
    if (shovel->settings.delete_after == DELETE_AFTER_QUEUE_LENGTH && !transfer->is_stopping)
        measure_queue(shovel);
    transfer_tick(transfer);
    watch_resumption(shovel);
    save_position(shovel);
    struct definition definition = own_definition(shovel);
    if (definition.parameter && !transfer->is_stopping)
        update_definition(shovel, definition);
    return !transfer_is_idle(transfer) || request_is_pending(&shovel->change);
}

static void describe_end(json_t *row, const char *side, const struct shovel_end *end, const struct outgoing *outgoing)
{
    const char *keys[] = {"uri", "protocol", "queue", "exchange", "exchange_key"};
    struct bytes values[] = {outgoing_uri(outgoing)->shown, end->is_local ? BYTES("local") : BYTES("amqp091"),
                             end->queue, end->exchange, end->key};
    for (size_t i = 0; i < LENGTH(keys); i++) {
        char key[32];
        snprintf(key, sizeof key, "%s_%s", side, keys[i]);
        if (values[i].data)
            document_set_text(row, key, values[i]);
    }
}

static void describe(const struct worker *worker, json_t *row)
{
    const struct shovel *shovel = CONTAINER_OF(worker, struct shovel, worker);
    const struct transfer *transfer = &shovel->transfer;
    const char *failure = shovel->fault.code ? shovel->fault.text : transfer_failure(transfer);
    const char *blockage = transfer_blockage(transfer), *state = blockage ? "blocked" : "running";
    document_set_text(row, "name", worker->name);
    document_set_string(row, "type", "dynamic");
    document_set_string(row, "state", failure ? "terminated" : transfer_is_running(transfer) ? state : "starting");
    if (failure || blockage)
        document_set_string(row, "reason", failure ? failure : blockage);
    if (shovel->fault.code)
        return;
    document_set_string(row, "blocked_status", state);
    describe_end(row, "src", &shovel->settings.source, &transfer->source.client.outgoing);
    describe_end(row, "dest", &shovel->settings.destination, &transfer->destination.client.outgoing);
    document_set_count(row, "forwarded", transfer->forwarded);
    document_set_count(row, "pending", transfer_pending(transfer));
    if (transfer->remaining == UINT64_MAX)
        document_set_string(row, "remaining", "unlimited");
    else
        document_set_count(row, "remaining", transfer->remaining);
}

static void destroy(struct worker *worker)
{
    struct shovel *shovel = CONTAINER_OF(worker, struct shovel, worker);
    transfer_free(&shovel->transfer);
    request_cancel(&shovel->change);
    shovel_settings_free(&shovel->settings);
    buffer_free(&shovel->consumer_arguments);
    buffer_free(&shovel->headers);
    json_decref(shovel->value);
    free(shovel);
}

static void take_uris(struct outgoing *outgoing, struct shovel_end *end)
{
    outgoing->uris = end->uris;
    end->uris = RING_OF(struct uri);
}

static void configure(struct shovel *shovel, struct definition definition)
{
    struct shovel_settings *settings = &shovel->settings;
    struct transfer *transfer = &shovel->transfer;
    take_uris(&transfer->source.client.outgoing, &settings->source);
    take_uris(&transfer->destination.client.outgoing, &settings->destination);
    transfer_set_reconnect_delay(transfer, settings->reconnect_delay);
    const struct uri *source = outgoing_uri(&transfer->source.client.outgoing);
    /* This broker has checked the user_id of its own messages. */
    transfer->destination.client.outgoing.impersonates = uri_is_local(source) &&
                                                         transfer->source.client.outgoing.uris.count == 1 &&
                                                         !properties_have(&settings->overrides, PROPERTY_USER_ID);
    transfer->prefetch = settings->prefetch;
    transfer->skips = skips;
    transfer->was_alone = shovel->worker.is_successor && !definition_number(definition, NOTE_SHARED);
    /* Without acks, nothing would keep the source from sending more than the count. */
    transfer->no_ack = settings->no_ack && settings->delete_after == DELETE_AFTER_NEVER;
    transfer->unroutable = settings->destination.queue.data ? UNROUTABLE_RECONNECTS
                           : settings->source.queue.data    ? UNROUTABLE_WAITS
                                                            : UNROUTABLE_DROPS;
    transfer->remaining = settings->delete_after >= 0 ? (uint64_t)settings->delete_after : UINT64_MAX;
    shovel->has_count = settings->delete_after != DELETE_AFTER_QUEUE_LENGTH;
    shovel->source_checksum = bytes_crc32(bytes_crc32(bytes_crc32(0, source->shown), settings->source.queue),
                                          buffer_bytes(&settings->consumer_arguments));
    shovel->has_read_stream = definition_number(definition, NOTE_POSITION_IN) == shovel->source_checksum;
    if (shovel->has_read_stream) {
        shovel->saved_position = definition_number(definition, NOTE_POSITION);
        transfer->position = transfer->furthest =
            (struct stream_place){shovel->saved_position, (uint32_t)definition_number(definition, NOTE_POSITION_AFTER)};
    }
}

static void plan(struct bridges *bridges, struct definition definition)
{
    static const struct worker_ops ops = {"shovel", tick, describe, destroy};
    static const struct transfer_ops transfer_ops = {set_up_source, set_up_destination, convert, wants_messages};
    struct worker_plan wanted = {&ops, definition, definition.parameter->name, definition_revision(definition),
                                 definition_is_here(bridges->broker, definition)};
    if (!bridges_want(bridges, &wanted))
        return;
    struct shovel *shovel = xcalloc(1, sizeof *shovel);
    bridges_add(bridges, &shovel->worker, &wanted);
    transfer_init(&shovel->transfer, &transfer_ops, &shovel->worker);
    shovel->change.done.run = on_changed;
    shovel->checksum = bytes_crc32(0, definition.parameter->value);
    shovel->value = document_parse(definition.parameter->value, &shovel->fault);
    struct fields in = fields_of(shovel->value, &shovel->fault);
    shovel_settings_read(&shovel->settings, &in);
    if (!in.failed && definition_why_stopped(definition))
        error_format(&shovel->fault, ERROR_INVALID, "%s", definition_why_stopped(definition));
    if (!shovel->fault.code)
        configure(shovel, definition);
}

static void check(struct fields *in, struct author author)
{
    struct shovel_settings settings;
    shovel_settings_read(&settings, in);
    definition_check_local(in, &settings.source.uris, author);
    definition_check_local(in, &settings.destination.uris, author);
    shovel_settings_free(&settings);
}

const struct bridge_kind shovel_kind = {"shovel", false, check, plan};
