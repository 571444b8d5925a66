/* What a client publishes. A PUBACK or a PUBREC is a confirm.
 *
 * QoS 2 in a stored session is exactly once in two parts. The session notes a packet id before its PUBREC, and so
 * recognises a resend. A crash may come after some queues have the message and before that note. The client then sends
 * it again, in its old order, so it gets the same identity, and those queues drop it as a duplicate. */
#include "broker/ops/mqtt_operations.h"
#include "broker/session/sender.h"
#include "core/base/logger.h"
#include "protocols/mqtt/session.h"

enum { ID_WORD_COUNT = (UINT16_MAX + 1) / 64 };

/* Packet ids. A zeroed set is empty. */
struct id_set {
    uint64_t *words; /* NULL while it is empty. */
    uint32_t count;
};

/* One number of the sender's. A message that is retained has two. */
struct awaited_confirm {
    uint16_t id;
    uint8_t qos;
    uint8_t reason; /* Of enum reason_code. */
    bool is_continued;
};

struct mqtt_publisher {
    struct mqtt_connection *connection;
    struct sender sender;
    struct ring awaited; /* One for each number since the sender began to confirm. */
    uint64_t confirmed_count;
    struct ring aliases; /* Of struct bytes. */

    /* For QoS 2. */
    struct id_set arriving, received; /* Before their PUBREC; from then until their PUBREL. */
    struct id_set repeated;           /* Those of `received` that have come again on this connection. */
    uint64_t noted_count;             /* The session's messages that have had an outcome. */
    bool has_failed;                  /* A refusal could not be told, so the client will send all later ones again. */
};

/* ---- Sets of packet ids ---- */

static bool id_set_has(const struct id_set *set, uint16_t id)
{
    return set->words && set->words[id / 64] >> id % 64 & 1;
}

static void id_set_put(struct id_set *set, uint16_t id, bool is_present)
{
    if (id_set_has(set, id) == is_present)
        return;
    if (!set->words)
        set->words = xcalloc(ID_WORD_COUNT, sizeof *set->words);
    set->words[id / 64] ^= UINT64_C(1) << id % 64;
    set->count = is_present ? set->count + 1 : set->count - 1;
    if (set->count == 0) {
        free(set->words);
        set->words = NULL;
    }
}

/* ---- Confirms ---- */

static void note_outcome(struct mqtt_publisher *publisher, const struct awaited_confirm *awaited)
{
    struct mqtt_connection *connection = publisher->connection;
    id_set_put(&publisher->arriving, awaited->id, false);
    if (!publisher->has_failed) {
        publisher->noted_count++;
        id_set_put(&publisher->received, awaited->id, awaited->reason < REASON_UNSPECIFIED);
        mqtt_session_ack_when_saved(connection, PACKET_PUBREC, awaited->id,
                                    awaited->reason == REASON_NO_SUBSCRIBERS ? REASON_SUCCESS : awaited->reason);
    }
    if (connection->is_ending && publisher->arriving.count == 0)
        loop_defer(connection->base.loop, &connection->end);
}

static void answer(struct mqtt_publisher *publisher, const struct awaited_confirm *awaited)
{
    struct mqtt_connection *connection = publisher->connection;
    bool is_refused = awaited->reason >= REASON_UNSPECIFIED;
    if (is_refused && connection->version < MQTT_5) {
        publisher->has_failed = true;
        mqtt_refuse(connection, awaited->reason, "a message has been refused, which its version of MQTT cannot say");
    }
    if (!is_refused)
        session_count(&connection->session, COUNT_CONFIRM, 1);
    if (awaited->qos == 2)
        note_outcome(publisher, awaited);
    else
        mqtt_send_ack(connection, PACKET_PUBACK, awaited->id, awaited->reason);
}

static void on_confirm(struct sender *sender, uint64_t last, uint64_t count, enum publish_outcome outcome)
{
    struct mqtt_publisher *publisher = CONTAINER_OF(sender, struct mqtt_publisher, sender);
    publisher->confirmed_count = last;
    for (; count > 0; count--) {
        struct awaited_confirm awaited = RING_AT(&publisher->awaited, struct awaited_confirm, 0);
        ring_pop(&publisher->awaited);
        if (outcome != PUBLISH_TAKEN && awaited.reason < REASON_UNSPECIFIED)
            awaited.reason = REASON_IMPLEMENTATION;
        if (awaited.is_continued)
            RING_AT(&publisher->awaited, struct awaited_confirm, 0).reason = awaited.reason;
        else if (awaited.qos)
            answer(publisher, &awaited);
    }
}

static void on_unroutable(struct sender *sender, const struct message *message, uint64_t number)
{
    struct mqtt_publisher *publisher = CONTAINER_OF(sender, struct mqtt_publisher, sender);
    RING_AT(&publisher->awaited, struct awaited_confirm, number - publisher->confirmed_count - 1).reason =
        REASON_NO_SUBSCRIBERS;
}

static void on_resumed(struct sender *sender)
{
    connection_resume(sender->session->connection, PAUSE_FOR_RETRY);
}

static struct mqtt_publisher *publisher_of(struct mqtt_connection *connection)
{
    static const struct sender_ops ops = {on_confirm, on_unroutable, on_resumed};
    if (!connection->publisher) {
        connection->publisher = xmalloc(sizeof *connection->publisher);
        *connection->publisher = (struct mqtt_publisher){connection, .awaited = RING_OF(struct awaited_confirm),
                                                         .aliases = RING_OF(struct bytes)};
        sender_init(&connection->publisher->sender, &connection->session, &ops);
    }
    return connection->publisher;
}

/* ---- Sending ---- */

static void expect(struct mqtt_publisher *publisher, struct awaited_confirm awaited)
{
    if (awaited.qos && !publisher->sender.tracker)
        sender_enable_confirms(&publisher->sender);
    if (publisher->sender.tracker)
        RING_PUSH(&publisher->awaited, struct awaited_confirm) = awaited;
}

/* Takes over the reference to the message. `store` is NULL unless it is retained. */
static bool send_message(struct mqtt_publisher *publisher, struct message *message, struct awaited_confirm awaited,
                         struct queue *store, struct error *err)
{
    expect(publisher, (struct awaited_confirm){awaited.id, awaited.qos, .is_continued = store != NULL});
    bool is_sent = sender_publish(&publisher->sender, message_hold(message), awaited.qos > 0, err);
    if (!is_sent && publisher->sender.tracker)
        publisher->awaited.count--;
    if (is_sent && store) {
        expect(publisher, awaited);
        sender_publish_to(&publisher->sender, store, message, 1);
    }
    message_release(message);
    return is_sent;
}

static void identify(const struct mqtt_publisher *publisher, uint16_t id, struct publication *publication,
                     struct digest *identity)
{
    const struct mqtt_connection *connection = publisher->connection;
    uint8_t parts[4 * sizeof(uint64_t) + sizeof id];
    uint8_t *at = put_u64(parts, connection->saver ? connection->saver->incarnation : connection->base.client.id);
    at = put_u64(at, publisher->noted_count + publisher->arriving.count);
    /* The rest tells a new message from a resend if the client has lost its own part of the session. */
    put_u16(put_u64(put_u64(at, hash_stable(publication->topic)), hash_stable(publication->payload)), id);
    *identity = hash_digest((struct bytes){parts, sizeof parts});
    publication->envelope.identity = digest_bytes(identity);
    publication->envelope.is_deduplicated = mqtt_session_is_stored(connection);
}

static void finish_declaring(struct procedure *procedure, const struct error *err)
{
    if (err->code)
        mqtt_fail_with(mqtt_connection_of(procedure->connection), err);
    else
        procedure_end(procedure->connection);
}

static bool declare_store(struct procedure *procedure)
{
    return broker_declare_mqtt_store(procedure_client(procedure), procedure_request(procedure));
}

static void handle_refusal(struct mqtt_publisher *publisher, struct awaited_confirm awaited, const struct error *err)
{
    struct mqtt_connection *connection = publisher->connection;
    if (err->code != ERROR_DENIED || mqtt_options_of(connection)->disconnects_unauthorized) {
        mqtt_fail_with(connection, err);
        return;
    }
    logger_limited(LOGGER_WARNING, "refused a message of MQTT client '%.*s': %s", BYTES_ARGS(connection->client_id),
                   err->text);
    awaited.reason = REASON_NOT_AUTHORIZED;
    expect(publisher, awaited);
    sender_publish_to(&publisher->sender, NULL, NULL, 1);
    if (awaited.qos == 2)
        id_set_put(&publisher->arriving, awaited.id, true);
}

/* Returns false if the packet must be offered again. */
static bool publish(struct mqtt_publisher *publisher, uint16_t id, struct publication *publication)
{
    static procedure_step *const declaration[] = {declare_store, NULL};
    struct mqtt_connection *connection = publisher->connection;
    struct awaited_confirm awaited = {id, .qos = publication->envelope.qos};
    struct queue *store = publication->envelope.retains ? broker_mqtt_store(connection->base.client.vhost) : NULL;
    if (publication->envelope.retains && !store && publication->payload.size) {
        procedure_restart(procedure_create(&connection->base, sizeof(struct procedure), BYTES(""), finish_declaring),
                          declaration);
        return false;
    }
    struct digest identity;
    struct error err;
    if (awaited.qos == 2)
        identify(publisher, id, publication, &identity);
    if (connection->has_no_local)
        publication->envelope.publisher = hash_stable(connection->client_id);
    struct message *message = mqtt_compose(connection->server, publication, &err);
    if (message && send_message(publisher, message, awaited, store, &err)) {
        if (awaited.qos == 2)
            id_set_put(&publisher->arriving, id, true);
    } else if (!connection_awaits_access(&connection->base, &err)) {
        handle_refusal(publisher, awaited, &err);
    }
    return true;
}

/* ---- Packets ---- */

static bool resolve_alias(struct mqtt_publisher *publisher, struct publication *publication)
{
    struct mqtt_connection *connection = publisher->connection;
    struct mqtt_property alias;
    if (!mqtt_find_property(publication->properties, MQTT_ALIAS, &alias))
        return true;
    if (alias.number == 0 || alias.number > mqtt_options_of(connection)->alias_max)
        return mqtt_refuse(connection, REASON_BAD_ALIAS, "a topic alias is out of range");
    while (publisher->aliases.count < alias.number)
        RING_PUSH(&publisher->aliases, struct bytes) = (struct bytes){0};
    struct bytes *known = ring_at(&publisher->aliases, alias.number - 1);
    if (publication->topic.size) {
        bytes_free(*known);
        *known = bytes_copy(publication->topic);
    }
    publication->topic = *known;
    return known->size || mqtt_refuse(connection, REASON_PROTOCOL_ERROR, "a topic alias has not been set");
}

static bool read_publish(struct mqtt_publisher *publisher, struct mqtt_packet *packet, struct publication *publication,
                         uint16_t *id)
{
    struct mqtt_connection *connection = publisher->connection;
    struct scanner *in = &packet->body;
    struct error err;
    uint8_t qos = packet->flags >> PUBLISH_QOS_SHIFT & 3;
    publication->envelope = (struct mqtt_envelope){qos, .retains = packet->flags & PUBLISH_RETAIN};
    publication->topic = mqtt_scan_text(in);
    *id = qos ? scan_u16(in) : 0;
    if (in->failed || qos > 2 || (qos == 0 && (packet->flags & PUBLISH_DUPLICATE)))
        return mqtt_refuse(connection, REASON_MALFORMED, "a PUBLISH is malformed");
    if (qos && *id == 0)
        return mqtt_refuse(connection, REASON_PROTOCOL_ERROR, "a PUBLISH has the packet id 0");
    if (!mqtt_read_properties(connection, in, PACKET_PUBLISH, &publication->properties) ||
        (publication->properties.size && !resolve_alias(publisher, publication)))
        return false;
    publication->payload = in->rest;
    if (in->rest.size > connection->base.set->max_message_size)
        return mqtt_refuse(connection, REASON_TOO_LARGE, "a message exceeds max_message_size");
    return mqtt_check_topic(connection->server, publication->topic, &err) || mqtt_fail_with(connection, &err);
}

/* A client that goes on using an id without releasing it would have all those messages dropped as duplicates. */
static void answer_resend(struct mqtt_publisher *publisher, uint16_t id)
{
    if (id_set_has(&publisher->repeated, id)) {
        mqtt_refuse(publisher->connection, REASON_PROTOCOL_ERROR,
                    "it uses a packet id again and again without a PUBREL");
        return;
    }
    id_set_put(&publisher->repeated, id, true);
    mqtt_session_ack_when_saved(publisher->connection, PACKET_PUBREC, id, REASON_SUCCESS);
}

bool mqtt_receive_publish(struct mqtt_connection *connection, struct mqtt_packet *packet)
{
    struct mqtt_publisher *publisher = publisher_of(connection);
    struct publication publication;
    uint16_t id;
    if (connection_hold_publisher(&connection->base))
        return false;
    if (sender_is_busy(&publisher->sender)) {
        connection_pause(&connection->base, PAUSE_FOR_RETRY);
        return false;
    }
    if (!read_publish(publisher, packet, &publication, &id))
        return true;
    if (publication.envelope.qos == 2 && id_set_has(&publisher->received, id))
        answer_resend(publisher, id);
    else if (publication.envelope.qos < 2 || !id_set_has(&publisher->arriving, id))
        return publish(publisher, id, &publication);
    return true;
}

void mqtt_receive_release(struct mqtt_connection *connection, uint16_t id)
{
    id_set_put(&publisher_of(connection)->received, id, false);
    id_set_put(&connection->publisher->repeated, id, false);
    mqtt_session_ack_when_saved(connection, PACKET_PUBCOMP, id, REASON_SUCCESS);
}

/* ---- The will ---- */

bool mqtt_check_will(struct mqtt_connection *connection, struct error *err)
{
    struct route route = ROUTE_EMPTY;
    bool is_allowed = route_recheck(&route, &connection->base.client, connection->will, err);
    route_free(&route);
    return is_allowed;
}

void mqtt_publish_will(struct mqtt_connection *connection)
{
    struct mqtt_publisher *publisher = publisher_of(connection);
    struct queue *store =
        mqtt_envelope_of(connection->will).retains ? broker_mqtt_store(connection->base.client.vhost) : NULL;
    struct error err;
    sender_flush_all(&publisher->sender);
    if (!send_message(publisher, mqtt_restart_expiry(connection->will, connection->base.loop->wall),
                      (struct awaited_confirm){0}, store, &err))
        logger_warning("the will of MQTT client '%.*s' is dropped: %s", BYTES_ARGS(connection->client_id), err.text);
}

/* ---- The session ---- */

bool mqtt_publisher_is_busy(const struct mqtt_connection *connection)
{
    return mqtt_session_is_stored(connection) && connection->publisher && connection->publisher->arriving.count;
}

/* varint noted count | varint how many are received | u16 for each */
void mqtt_publisher_save(const struct mqtt_connection *connection, struct buffer *out)
{
    const struct mqtt_publisher *publisher = connection->publisher;
    buffer_add_varint(out, publisher ? publisher->noted_count : 0);
    buffer_add_varint(out, publisher ? publisher->received.count : 0);
    for (size_t i = 0; publisher && publisher->received.words && i < ID_WORD_COUNT; i++)
        for (uint64_t word = publisher->received.words[i]; word; word &= word - 1)
            buffer_add_u16(out, (uint16_t)(64 * i + (size_t)__builtin_ctzll(word)));
}

void mqtt_publisher_restore(struct mqtt_connection *connection, struct scanner *in)
{
    uint64_t noted_count = scan_varint(in);
    if (noted_count)
        publisher_of(connection)->noted_count = noted_count;
    for (uint64_t count = scan_varint(in); count > 0 && !in->failed; count--)
        id_set_put(&publisher_of(connection)->received, scan_u16(in), true);
}

void mqtt_publisher_close(struct mqtt_connection *connection)
{
    struct mqtt_publisher *publisher = connection->publisher;
    if (!publisher)
        return;
    sender_flush_all(&publisher->sender);
    sender_close(&publisher->sender);
    task_cancel(&publisher->sender.outcomes);
    RING_EACH (topic, &publisher->aliases, struct bytes)
        bytes_free(*topic);
    ring_free(&publisher->aliases);
    ring_free(&publisher->awaited);
    free(publisher->arriving.words);
    free(publisher->received.words);
    free(publisher->repeated.words);
    free(publisher);
    connection->publisher = NULL;
}
