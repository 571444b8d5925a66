/* MQTT 3.1.1. A queue's name is a topic, which needs no declaration, and each consumer has its own subscription. */
#include <inttypes.h>
#include <stdio.h>

#include "driver.h"
#include "protocols/mqtt/packet.h"
#include "transport.h"
#include "worker_stats.h"

enum { CONNECT_CLEAN = 2, CONNECT_HAS_LOGIN = 0xC0, ID_COUNT = UINT16_MAX, ACK_SIZE = 4 };

struct session {
    const struct options *options;
    const struct target *target;
    struct transport transport;
    bool is_broken;
    char client_id[24];

    struct buffer head; /* What precedes a PUBLISH's packet identifier. */
    uint64_t sent, confirmed;

    struct bytes bodies[BODIES_AT_ONCE];
    uint16_t ids[BODIES_AT_ONCE];
    size_t body_count;
};

static void add_text(struct buffer *out, const char *text)
{
    buffer_add_u16(out, (uint16_t)strlen(text));
    buffer_add(out, bytes_of(text));
}

static void add_ack(struct session *session, enum packet_type type, uint16_t id)
{
    uint8_t *at = buffer_extend(&session->transport.out, ACK_SIZE);
    put_u16(put_u8(put_u8(at, (uint8_t)(type << 4 | mqtt_fixed_flags(type))), sizeof id), id);
}

/* Returns false if no whole packet is left. A malformed length is taken as a packet of no valid type. */
static bool take_packet(struct session *session, struct mqtt_packet *packet)
{
    struct bytes in = transport_unread(&session->transport);
    size_t size = mqtt_read_head(packet, in);
    if (size == SIZE_MAX)
        *packet = (struct mqtt_packet){0};
    else if (size == 0 || size > in.size)
        return false;
    else
        session->transport.taken += size;
    return true;
}

/* Sends the packet, frees its fields, and awaits the answer. The last byte of that is its return code. */
static bool ask(struct session *session, enum packet_type type, struct buffer *fields, uint8_t *code, struct error *err)
{
    struct mqtt_packet answer;
    mqtt_add_packet(&session->transport.out, type, buffer_bytes(fields), NULL, BYTES(""));
    buffer_free(fields);
    for (uint64_t deadline = clock_ns() + ANSWER_SECONDS * SECOND_NS; !take_packet(session, &answer);) {
        if (clock_ns() > deadline)
            return FAIL(err, "the broker sent no answer within %d seconds", ANSWER_SECONDS);
        if (!transport_exchange(&session->transport, SECOND_NS, err))
            return false;
    }
    struct bytes body = answer.body.rest;
    if (answer.type != type + 1 || body.size == 0)
        return FAIL(err, "the broker answered with a packet of type %d; does it speak MQTT?", (int)answer.type);
    *code = body.data[body.size - 1];
    return true;
}

/* ---- Opening and closing ---- */

/* The keep-alive is zero, so a consumer that waits need send nothing. */
static bool log_in(struct session *session, bool is_clean, struct error *err)
{
    const struct target *target = session->target;
    if (!transport_open(&session->transport, target, session->options->ca_file, err))
        return false;
    struct buffer fields = {0};
    add_text(&fields, "MQTT");
    buffer_add_u8(&fields, MQTT_3_1_1);
    buffer_add_u8(&fields, is_clean ? CONNECT_HAS_LOGIN | CONNECT_CLEAN : CONNECT_HAS_LOGIN);
    buffer_add_u16(&fields, 0);
    add_text(&fields, session->client_id);
    char *user = strcmp(target->vhost, "/") ? xformat("%s:%s", target->vhost, target->user) : xstrdup(target->user);
    add_text(&fields, user);
    free(user);
    add_text(&fields, target->password);
    uint8_t code = 0;
    return ask(session, PACKET_CONNECT, &fields, &code, err) &&
           (code == 0 || FAIL(err, "the broker refused the connection, with return code %d", code));
}

/* The broker answers a DISCONNECT by closing, once it has read all that came before. */
static void disconnect(struct session *session)
{
    struct error ended;
    mqtt_add_packet(&session->transport.out, PACKET_DISCONNECT, BYTES(""), NULL, BYTES(""));
    uint64_t deadline = clock_ns() + ANSWER_SECONDS * SECOND_NS;
    while (clock_ns() < deadline && transport_exchange(&session->transport, SECOND_NS, &ended))
        session->transport.taken = session->transport.in.size;
}

static void mqtt_close(struct session *session)
{
    if (!session->is_broken)
        disconnect(session);
    /* Only a clean connection ends a persistent session. */
    if (!session->is_broken && session->options->persistent_session) {
        transport_close(&session->transport);
        if (log_in(session, true, &(struct error){0}))
            disconnect(session);
    }
    transport_close(&session->transport);
    buffer_free(&session->head);
    free(session);
}

static struct session *mqtt_open(const struct options *options, const struct target *target, struct error *err)
{
    struct session *session = xcalloc(1, sizeof *session);
    session->options = options;
    session->target = target;
    uint64_t number;
    random_fill(&number, sizeof number);
    snprintf(session->client_id, sizeof session->client_id, "perf%016" PRIx64, number);
    if (log_in(session, !options->persistent_session, err))
        return session;
    session->is_broken = true;
    mqtt_close(session);
    return NULL;
}

/* ---- Publishing ---- */

static uint16_t id_of(uint64_t message)
{
    return (uint16_t)(message % ID_COUNT + 1);
}

static bool mqtt_start_producing(struct session *session, const char *topic, struct error *err)
{
    const struct options *options = session->options;
    size_t length = sizeof(uint16_t) + strlen(topic) + (options->mqtt_qos ? sizeof(uint16_t) : 0) + options->size;
    buffer_add_u8(&session->head, (uint8_t)(PACKET_PUBLISH << 4 | options->mqtt_qos << PUBLISH_QOS_SHIFT));
    mqtt_put_varint(buffer_extend(&session->head, mqtt_varint_size(length)), length);
    add_text(&session->head, topic);
    return true;
}

static void mqtt_publish(struct session *session, uint64_t first, const uint8_t *bodies, size_t count)
{
    struct bytes head = buffer_bytes(&session->head);
    size_t size = session->options->size, id_size = session->options->mqtt_qos ? sizeof(uint16_t) : 0;
    uint8_t *at = buffer_extend(&session->transport.out, count * (head.size + id_size + size));
    for (size_t i = 0; i < count; i++) {
        at = put_bytes(at, head);
        if (id_size)
            at = put_u16(at, id_of(first + i));
        at = put_bytes(at, (struct bytes){bodies + i * size, size});
    }
    session->sent += count;
}

/* MQTT has the broker acknowledge in the order of publishing. */
static bool on_acknowledged(struct session *session, uint16_t id, struct error *err)
{
    if (session->confirmed == session->sent || id != id_of(session->confirmed))
        return FAIL(err, "the broker acknowledged packet %d out of turn", id);
    session->confirmed++;
    return true;
}

/* ---- Consuming ---- */

static bool mqtt_start_consuming(struct session *session, const char *topic, struct error *err)
{
    uint8_t qos = (uint8_t)session->options->mqtt_qos, granted = 0;
    struct buffer fields = {0};
    buffer_add_u16(&fields, 1);
    add_text(&fields, topic);
    buffer_add_u8(&fields, qos);
    session->is_broken = !ask(session, PACKET_SUBSCRIBE, &fields, &granted, err);
    return !session->is_broken &&
           (granted == qos || FAIL(err, "the broker answered a subscription of QoS %d with code %d", qos, granted));
}

static bool report_bodies(struct session *session, struct events *events, struct error *err)
{
    const struct options *options = session->options;
    size_t count = events->claim(events, session->body_count);
    session->body_count = 0;
    for (size_t i = 0; options->mqtt_qos && i < count; i++)
        add_ack(session, options->mqtt_qos == 1 ? PACKET_PUBACK : PACKET_PUBREC, session->ids[i]);
    return options->count_only || events->received(events, session->bodies, count, err);
}

static bool on_publish(struct session *session, struct mqtt_packet *packet, struct events *events, struct error *err)
{
    unsigned qos = packet->flags >> PUBLISH_QOS_SHIFT & 3;
    mqtt_scan_binary(&packet->body);
    session->ids[session->body_count] = qos ? scan_u16(&packet->body) : 0;
    if (packet->body.failed || qos != session->options->mqtt_qos)
        return FAIL(err, "a delivery is malformed, or has another QoS than its subscription");
    session->bodies[session->body_count++] = packet->body.rest;
    return session->body_count < BODIES_AT_ONCE || report_bodies(session, events, err);
}

static bool on_packet(struct session *session, struct mqtt_packet *packet, struct events *events, struct error *err)
{
    bool is_exact = session->options->mqtt_qos == 2;
    if (packet->type == PACKET_PUBLISH && events->received)
        return on_publish(session, packet, events, err);
    uint16_t id = scan_u16(&packet->body);
    if (packet->type == (is_exact ? PACKET_PUBCOMP : PACKET_PUBACK))
        return on_acknowledged(session, id, err);
    if (!is_exact || (packet->type != PACKET_PUBREC && packet->type != PACKET_PUBREL))
        return FAIL(err, "the broker sent an unexpected packet of type %d", (int)packet->type);
    add_ack(session, packet->type + 1, id);
    return true;
}

static bool read_input(struct session *session, struct events *events, struct error *err)
{
    uint64_t before = session->confirmed;
    for (struct mqtt_packet packet; take_packet(session, &packet);)
        if (!on_packet(session, &packet, events, err))
            return false;
    if (session->confirmed > before)
        return events->confirmed(events, before, session->confirmed - before, err);
    return session->body_count == 0 || report_bodies(session, events, err);
}

static bool mqtt_poll(struct session *session, struct events *events, uint64_t wait_ns, struct error *err)
{
    bool is_connected = transport_exchange(&session->transport, wait_ns, err);
    session->is_broken = !read_input(session, events, err) || !is_connected;
    return !session->is_broken;
}

static bool mqtt_is_congested(const struct session *session)
{
    return session->transport.out.size > 0;
}

const struct driver mqtt_driver = {
    .scheme = "mqtt",
    .tls_scheme = "mqtts",
    .port = "1883",
    .tls_port = "8883",
    .open = mqtt_open,
    .close = mqtt_close,
    .start_producing = mqtt_start_producing,
    .start_consuming = mqtt_start_consuming,
    .publish = mqtt_publish,
    .poll = mqtt_poll,
    .is_congested = mqtt_is_congested,
};
