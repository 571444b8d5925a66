/* From the CONNECT to its CONNACK: the login, the vhost, the client id, and the session that it begins or resumes. */
#include <inttypes.h>

#include "broker/broker.h"
#include "broker/model/parameter.h"
#include "broker/ops/mqtt_operations.h"
#include "broker/ops/operations.h"
#include "broker/ops/stream_access.h"
#include "broker/topology/proposals.h"
#include "core/base/logger.h"
#include "core/json/document.h"
#include "core/message/table.h"
#include "protocols/mqtt/deliverer.h"
#include "protocols/mqtt/session.h"
#include "protocols/mqtt/subscription.h"

enum {
    FLAG_RESERVED = 1 << 0,
    FLAG_CLEAN_START = 1 << 1,
    FLAG_WILL = 1 << 2,
    WILL_QOS_SHIFT = 3,
    FLAG_WILL_RETAIN = 1 << 5,
    FLAG_PASSWORD = 1 << 6,
    FLAG_USER = 1 << 7,
    WILL_FLAGS = FLAG_WILL_RETAIN | 3 << WILL_QOS_SHIFT,
    VERSION_OF_BRIDGE = 0x80, /* Mosquitto's bridges add this to the version. */
};

struct connect_procedure {
    struct queue_procedure base;
    struct name vhost;
    uint32_t will_delay;
    bool has_assigned_id, is_session_present;
    size_t resumed_count; /* Of the session's two queues, and then of its subscriptions. */
};

static struct connect_procedure *own_of(struct procedure *procedure)
{
    return CONTAINER_OF(procedure, struct connect_procedure, base.procedure);
}

static struct mqtt_connection *connection_in(const struct procedure *procedure)
{
    return mqtt_connection_of(procedure->connection);
}

/* ---- Answering ---- */

void mqtt_send_refusal(struct mqtt_connection *connection, enum reason_code reason)
{
    static const uint8_t older_codes[] = {[REASON_BAD_VERSION - REASON_UNSPECIFIED] = 1, 2, 4, 5};
    enum { OLDER_UNAVAILABLE = 3 };
    bool breaks_protocol = reason == REASON_MALFORMED || reason == REASON_PROTOCOL_ERROR || reason == REASON_BAD_TOPIC;
    if (!connection->version || (breaks_protocol && connection->version < MQTT_5))
        return;
    size_t index = reason - REASON_UNSPECIFIED;
    uint8_t fields[] = {0, index < LENGTH(older_codes) && older_codes[index] ? older_codes[index] : OLDER_UNAVAILABLE};
    if (connection->version == MQTT_5)
        fields[1] =
            (uint8_t)(reason == REASON_SHUTTING_DOWN || reason == REASON_TAKEN_OVER || reason == REASON_ADMINISTRATIVE
                          ? REASON_UNAVAILABLE
                          : reason);
    mqtt_add_packet(connection_output(&connection->base), PACKET_CONNACK, (struct bytes){fields, sizeof fields},
                    connection->version == MQTT_5 ? &(struct buffer){0} : NULL, BYTES(""));
}

static void send_acceptance(struct mqtt_connection *connection, const struct connect_procedure *own)
{
    const struct mqtt_options *options = mqtt_options_of(connection);
    const uint8_t fields[] = {own->is_session_present && connection->version > MQTT_3_1, REASON_SUCCESS};
    struct buffer properties = {0};
    mqtt_add_number(&properties, MQTT_ALIAS_MAX, options->alias_max);
    mqtt_add_number(&properties, MQTT_PACKET_SIZE_MAX, options->packet_size_max);
    mqtt_add_number(&properties, MQTT_SESSION_EXPIRY, connection->expiry);
    if (own->has_assigned_id)
        mqtt_add_value(&properties, MQTT_ASSIGNED_ID, connection->client_id);
    if (properties.size + sizeof fields + PACKET_HEAD_SIZE_MAX > connection->packet_size_max)
        properties.size = 0;
    mqtt_add_packet(connection_output(&connection->base), PACKET_CONNACK, (struct bytes){fields, sizeof fields},
                    connection->version == MQTT_5 ? &properties : NULL, BYTES(""));
    buffer_free(&properties);
    connection->is_accepted = true;
    connection->base.frame_max = options->packet_size_max;
}

/* ---- The session ---- */

static bool enter(struct procedure *procedure)
{
    struct connection *base = procedure->connection;
    struct bytes vhost = name_bytes(&own_of(procedure)->vhost);
    struct error *err = procedure_error(procedure), denial;
    if (!broker_check_mqtt_available(base->set->broker, err))
        return false;
    if (connection_enter(base, vhost, err))
        return true;
    if (err->code == ERROR_NOT_ALLOWED &&
        (!vhost_find(base->set->broker, vhost) || !client_check_vhost(&base->client, vhost, &denial)))
        err->code = ERROR_DENIED;
    return false;
}

/* As in RabbitMQ, a client whose will is not permitted may still connect. */
static bool check_will(struct procedure *procedure)
{
    struct mqtt_connection *connection = connection_in(procedure);
    struct error *err = procedure_error(procedure);
    if (!connection->will || mqtt_check_will(connection, err))
        return true;
    if (err->code == ERROR_PENDING)
        return false;
    logger_warning("the will of MQTT client '%.*s' is dropped: %s", BYTES_ARGS(connection->client_id), err->text);
    message_release(connection->will);
    connection->will = NULL;
    return true;
}

/* Whoever may not use a session's queues may not end that session either. */
static bool check_queues(struct procedure *procedure)
{
    struct mqtt_connection *connection = connection_in(procedure);
    const struct client *client = procedure_client(procedure);
    for (uint8_t qos = 0; qos <= 1; qos++) {
        struct name name = mqtt_session_queue(connection, qos);
        if (declared_queue_find(client->vhost, name_bytes(&name)) &&
            !client_check_access(client, connection->is_clean_start ? ACCESS_CONFIGURE : ACCESS_READ, DESTINATION_QUEUE,
                                 name_bytes(&name), procedure_error(procedure)))
            return false;
    }
    return true;
}

static bool claim_id(struct procedure *procedure)
{
    struct mqtt_connection *connection = connection_in(procedure);
    const struct client *client = procedure_client(procedure);
    connection->claim.rank = broker_next_rank(client->broker);
    client_ids_claim(client->broker, &connection->claim, client->vhost->name, connection->client_id);
    announcements_await(client->broker, procedure_request(procedure));
    return true;
}

static bool declare_store(struct procedure *procedure)
{
    struct mqtt_connection *connection = connection_in(procedure);
    connection->claim.is_established = true;
    bool is_needed = connection->expiry || (connection->will && mqtt_envelope_of(connection->will).retains);
    return !is_needed || broker_declare_mqtt_store(procedure_client(procedure), procedure_request(procedure));
}

static bool open_session(struct procedure *procedure)
{
    mqtt_session_open(connection_in(procedure), own_of(procedure)->will_delay, &procedure->query);
    return true;
}

/* A client that was told that its session is present would not subscribe again. So the session is opened afresh. */
static bool restore_session(struct procedure *procedure)
{
    struct mqtt_connection *connection = connection_in(procedure);
    struct bytes answer = buffer_bytes(&procedure->query.answer);
    if (connection->is_clean_start || !mqtt_session_has_lost_queue(connection, answer)) {
        own_of(procedure)->is_session_present = mqtt_session_restore(connection, answer);
        return true;
    }
    logger_warning("the session of MQTT client '%.*s' begins anew, because its queue has been deleted",
                   BYTES_ARGS(connection->client_id));
    connection->is_clean_start = true;
    procedure->next -= 2;
    return true;
}

static struct declared_queue *find_queue(struct procedure *procedure)
{
    return declared_queue_find(procedure_client(procedure)->vhost, name_bytes(&own_of(procedure)->base.queue));
}

/* An exclusive queue is that of an earlier connection, whose node is out of reach or has just deleted it. */
static bool delete_former_queue(struct procedure *procedure)
{
    struct client *client = procedure_client(procedure);
    struct declared_queue *queue = find_queue(procedure);
    if (queue && queue->owner)
        declared_queue_discard(client->broker, queue);
    return broker_delete_queue(client, name_bytes(&own_of(procedure)->base.queue), (struct delete_conditions){0},
                               procedure_request(procedure));
}

static bool adopt_queue(struct procedure *procedure)
{
    struct connect_procedure *own = own_of(procedure);
    struct mqtt_connection *connection = connection_in(procedure);
    uint8_t qos = own->base.subscription.qos;
    own->is_session_present = true;
    return mqtt_update_queue_expiry(connection, qos, procedure_request(procedure));
}

static bool check_subscriptions(struct procedure *procedure)
{
    return mqtt_check_subscriptions(connection_in(procedure), procedure_error(procedure));
}

static bool load_subscriptions(struct procedure *procedure)
{
    const struct declared_queue *queue = find_queue(procedure);
    if (queue)
        mqtt_subscriptions_load(connection_in(procedure), queue, own_of(procedure)->base.subscription.qos);
    return true;
}

/* Returns NULL when nothing is left to resume. */
static procedure_step *const *choose_resumption(struct connect_procedure *own, struct mqtt_connection *connection)
{
    static procedure_step *const discard[] = {delete_former_queue, NULL};
    static procedure_step *const resume[] = {load_subscriptions, check_subscriptions, adopt_queue,
                                             mqtt_consume,       mqtt_start_consumer, NULL};
    enum { QUEUE_COUNT = 2 };
    while (own->resumed_count < QUEUE_COUNT) {
        own->base.subscription = (struct mqtt_subscription){.qos = (uint8_t)own->resumed_count++};
        own->base.queue = mqtt_session_queue(connection, own->base.subscription.qos);
        const struct declared_queue *queue = find_queue(&own->base.procedure);
        if (queue)
            return connection->is_clean_start || queue->owner ? discard : resume;
    }
    while (own->resumed_count < QUEUE_COUNT + connection->subscriptions.count) {
        const struct mqtt_subscription *subscription =
            ring_at(&connection->subscriptions, own->resumed_count++ - QUEUE_COUNT);
        if (mqtt_is_shared(subscription))
            return mqtt_prepare_join(&own->base, subscription);
    }
    return NULL;
}

static void finish(struct procedure *procedure, const struct error *err)
{
    struct mqtt_connection *connection = connection_in(procedure);
    if (mqtt_retry_join(procedure, err))
        return;
    if (err->code) {
        bool is_refused = err->code == ERROR_DENIED || err->code == ERROR_NOT_ALLOWED;
        mqtt_fail(connection, is_refused ? mqtt_reason_for(err->code) : REASON_UNAVAILABLE, err);
        return;
    }
    procedure_step *const *steps = choose_resumption(own_of(procedure), connection);
    if (steps) {
        procedure_restart(procedure, steps);
        return;
    }
    if (!connection->is_ending)
        send_acceptance(connection, own_of(procedure));
    procedure_end(&connection->base);
    mqtt_deliverer_start(connection);
}

/* ---- The login ---- */

static void on_login(struct connection *base, enum error_code code)
{
    static procedure_step *const steps[] = {enter,         check_will,   check_queues,    claim_id,
                                            declare_store, open_session, restore_session, NULL};
    if (code)
        mqtt_refuse(mqtt_connection_of(base), code == ERROR_NOT_ALLOWED ? REASON_NOT_AUTHORIZED : REASON_BAD_LOGIN,
                    "its login is refused");
    else if (base->procedure)
        procedure_restart(base->procedure, steps);
}

/* Leaves `vhost` as it is unless the global parameter, an object, has that key. */
static bool look_up_vhost(const struct broker *broker, const char *parameter_name, struct bytes key, struct name *vhost)
{
    const struct parameter *parameter =
        parameter_find(broker, (struct parameter_names){BYTES(""), BYTES(""), bytes_of(parameter_name)});
    json_t *mapping = parameter ? document_parse(parameter->value, &(struct error){0}) : NULL;
    struct bytes found = document_bytes(json_object_getn(mapping, (const char *)key.data, key.size));
    if (found.size)
        *vhost = name_copy(found);
    json_decref(mapping);
    return found.size > 0;
}

/* The order is RabbitMQ's. A user's name may lose its prefix, which names the vhost. */
static struct name choose_vhost(const struct mqtt_connection *connection, struct bytes *user)
{
    const struct mqtt_options *options = mqtt_options_of(connection);
    const struct broker *broker = connection->base.set->broker;
    const struct link *link = connection->base.link;
    struct name vhost = name_copy(bytes_of(options->vhost));
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", address_port(&link->local));
    bool is_mapped = look_up_vhost(broker, "mqtt_port_to_vhost_mapping", bytes_of(port), &vhost);
    struct buffer subject = {0};
    if (link->certificate && certificate_name(link->certificate, options->login.name_field, &subject))
        is_mapped |= look_up_vhost(broker, "mqtt_default_vhosts", buffer_bytes(&subject), &vhost);
    buffer_free(&subject);
    const uint8_t *colon = user->size ? memrchr(user->data, ':', user->size) : NULL;
    if (colon && !(is_mapped && link->certificate)) {
        vhost = name_copy((struct bytes){user->data, (size_t)(colon - user->data)});
        *user = bytes_skip(*user, (size_t)(colon - user->data) + 1);
    }
    return vhost;
}

static void log_in(struct mqtt_connection *connection, struct connect_procedure *own, struct credentials credentials)
{
    const struct mqtt_options *options = mqtt_options_of(connection);
    enum mechanism mechanism = MECHANISM_PLAIN;
    if (!credentials.name.data && !credentials.password.data) {
        credentials.is_proven = options->logs_in_by_certificate && connection->base.link->certificate;
        mechanism = credentials.is_proven ? MECHANISM_EXTERNAL : MECHANISM_ANONYMOUS;
    }
    if (mechanism == MECHANISM_ANONYMOUS && options->allows_anonymous && options->login.anonymous_user) {
        credentials.name = bytes_of(options->login.anonymous_user);
        credentials.password = bytes_of(options->login.anonymous_password);
    } else if (!credentials.is_proven && credentials.password.size == 0) {
        mqtt_refuse(connection, REASON_BAD_LOGIN, "it has given no password");
        return;
    }
    own->vhost = choose_vhost(connection, &credentials.name);
    credentials.vhost = name_bytes(&own->vhost);
    credentials.client_id = own->has_assigned_id ? connection->client_id : credentials.client_id;
    login_start_with(&connection->base, mechanism, credentials, on_login);
}

/* ---- The packet ---- */

static bool read_version(struct mqtt_connection *connection, struct scanner *in)
{
    struct bytes name = mqtt_scan_binary(in);
    uint8_t version = scan_u8(in) & (uint8_t)~VERSION_OF_BRIDGE;
    bool is_oldest = bytes_equal(name, BYTES("MQIsdp"));
    if (in->failed || (!is_oldest && !bytes_equal(name, BYTES("MQTT"))))
        return mqtt_refuse(connection, REASON_MALFORMED, "it does not speak MQTT");
    bool is_known = is_oldest ? version == MQTT_3_1 : version == MQTT_3_1_1 || version == MQTT_5;
    connection->version = is_known ? version : MQTT_3_1_1;
    connection->base.client.protocol = PROTOCOL_MQTT_310 + connection->version - MQTT_3_1;
    return is_known || mqtt_refuse(connection, REASON_BAD_VERSION, "it asks for an unknown version of MQTT");
}

static bool check_flags(struct mqtt_connection *connection, uint8_t flags)
{
    bool is_valid = (!(flags & FLAG_RESERVED) || connection->version == MQTT_3_1) &&
                    ((flags & FLAG_WILL) || !(flags & WILL_FLAGS)) && (flags >> WILL_QOS_SHIFT & 3) <= 2 &&
                    (connection->version == MQTT_5 || (flags & FLAG_USER) || !(flags & FLAG_PASSWORD));
    return is_valid || mqtt_refuse(connection, REASON_MALFORMED, "its CONNECT has flags that do not go together");
}

static bool read_will(struct mqtt_connection *connection, struct connect_procedure *own, uint8_t flags,
                      struct scanner *in)
{
    struct publication will = {.envelope = {flags >> WILL_QOS_SHIFT & 3, .retains = flags & FLAG_WILL_RETAIN}};
    struct digest identity;
    struct error err;
    if (!mqtt_read_properties(connection, in, PACKET_WILL, &will.properties))
        return false;
    will.topic = mqtt_scan_text(in);
    will.payload = mqtt_scan_binary(in);
    if (will.topic.size == 0)
        scanner_fail(in);
    if (in->failed)
        return true;
    /* The store may publish it twice, around a failover. */
    random_fill(&identity, sizeof identity);
    will.envelope.is_deduplicated = will.envelope.qos == 2;
    will.envelope.identity = will.envelope.qos == 2 ? digest_bytes(&identity) : BYTES("");
    own->will_delay = mqtt_property_number(will.properties, MQTT_WILL_DELAY, 0);
    connection->will =
        mqtt_check_topic(connection->server, will.topic, &err) ? mqtt_compose(connection->server, &will, &err) : NULL;
    return connection->will || mqtt_fail_with(connection, &err);
}

static bool agrees_with_certificate(const struct mqtt_connection *connection, struct bytes id)
{
    const X509 *certificate = connection->base.link->certificate;
    struct buffer name = {0};
    bool agrees = !mqtt_options_of(connection)->has_certificate_id || !certificate ||
                  (certificate_name(certificate, mqtt_options_of(connection)->id_field, &name) &&
                   bytes_equal(id, buffer_bytes(&name)));
    buffer_free(&name);
    return agrees;
}

/* An id becomes part of the names of queues. One that they cannot hold is known by its start and its hash. */
static struct name shorten(struct bytes id)
{
    if (id.size <= CLIENT_ID_SIZE_MAX && mqtt_fits_queue_name(id))
        return name_copy(id);
    enum { KEPT_SIZE_MAX = 200 };
    struct bytes start = {id.data, bytes_utf8_prefix((struct bytes){id.data, MIN(id.size, KEPT_SIZE_MAX)})};
    struct name clean = name_clean(start);
    struct digest digest = hash_digest(id);
    char text[CLIENT_ID_SIZE_MAX + 1];
    snprintf(text, sizeof text, "%.*s~%016" PRIx64 "%016" PRIx64, BYTES_ARGS(name_bytes(&clean)), load_u64(digest.data),
             load_u64(digest.data + sizeof(uint64_t)));
    return name_copy(bytes_of(text));
}

static bool take_client_id(struct mqtt_connection *connection, struct connect_procedure *own, struct bytes id)
{
    if (!agrees_with_certificate(connection, id))
        return mqtt_refuse(connection, REASON_BAD_CLIENT_ID, "its client id is not the one in its certificate");
    if (id.size == 0 && !connection->is_clean_start && connection->version < MQTT_5)
        return mqtt_refuse(connection, REASON_BAD_CLIENT_ID, "a session that lasts needs a client id");
    own->has_assigned_id = id.size == 0;
    struct name name = id.size ? shorten(id) : name_generate("auto");
    connection->client_id = bytes_copy(name_bytes(&name));
    return true;
}

static void describe_client(struct mqtt_connection *connection, struct bytes properties)
{
    struct buffer table = {0}, own = {0};
    struct scanner in = scanner_of(properties);
    for (struct mqtt_property property; mqtt_next_property(&in, &property);)
        if (property.id == MQTT_USER_PROPERTY && property.name.size <= UINT8_MAX)
            table_add_string(&own, property.name, property.value);
    table_add_string(&table, BYTES("client_id"), connection->client_id);
    if (own.size)
        table_add(&table, BYTES("user_property"), (struct field){FIELD_TABLE, buffer_bytes(&own)});
    connection->base.client_properties = bytes_copy(buffer_bytes(&table));
    buffer_free(&table);
    buffer_free(&own);
}

static bool take_properties(struct mqtt_connection *connection, struct bytes properties, uint16_t keep_alive)
{
    const struct mqtt_options *options = mqtt_options_of(connection);
    struct mqtt_property property;
    if (mqtt_find_property(properties, MQTT_AUTH_METHOD, &property))
        return mqtt_refuse(connection, REASON_BAD_AUTH_METHOD, "extended authentication is not supported");
    if (mqtt_find_property(properties, MQTT_AUTH_DATA, &property))
        return mqtt_refuse(connection, REASON_PROTOCOL_ERROR, "it has authentication data, but no method");
    uint32_t usual_expiry = connection->version == MQTT_5 || connection->is_clean_start ? 0 : UINT32_MAX;
    connection->expiry = MIN(mqtt_property_number(properties, MQTT_SESSION_EXPIRY, usual_expiry), options->expiry_max);
    connection->packet_size_max =
        MIN(mqtt_property_number(properties, MQTT_PACKET_SIZE_MAX, UINT32_MAX), PACKET_LENGTH_MAX);
    connection->window =
        (uint16_t)MIN(mqtt_property_number(properties, MQTT_RECEIVE_MAX, UINT16_MAX), options->prefetch);
    connection->alias_max = (uint16_t)MIN(mqtt_property_number(properties, MQTT_ALIAS_MAX, 0), options->alias_max);
    connection->base.heartbeat = keep_alive;
    /* Silence is noticed a quarter of this later, and so after the one and a half intervals that MQTT allows. */
    connection->base.receive_timeout = keep_alive * UINT64_C(1200);
    describe_client(connection, properties);
    return true;
}

void mqtt_receive_connect(struct mqtt_connection *connection, struct mqtt_packet *packet)
{
    struct scanner *in = &packet->body;
    if (!read_version(connection, in))
        return;
    struct connect_procedure *own = procedure_create(&connection->base, sizeof *own, BYTES(""), finish);
    uint8_t flags = scan_u8(in);
    uint16_t keep_alive = scan_u16(in);
    struct bytes properties;
    connection->is_clean_start = flags & FLAG_CLEAN_START;
    if (!check_flags(connection, flags) || !mqtt_read_properties(connection, in, PACKET_CONNECT, &properties))
        return;
    struct bytes id = mqtt_scan_text(in);
    if ((flags & FLAG_WILL) && !read_will(connection, own, flags, in))
        return;
    struct credentials credentials = {.client_id = id};
    if (flags & FLAG_USER)
        credentials.name = mqtt_scan_text(in);
    if (flags & FLAG_PASSWORD)
        credentials.password = mqtt_scan_binary(in);
    if (!scanner_done(in)) {
        /* It may not be a client of that version after all, so it gets no CONNACK. */
        connection->version = 0;
        mqtt_refuse(connection, REASON_MALFORMED, "its CONNECT is malformed");
    } else if (take_client_id(connection, own, id) && take_properties(connection, properties, keep_alive)) {
        log_in(connection, own, credentials);
    }
}
