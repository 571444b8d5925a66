/* connection.h: one MQTT client, as the files of this folder share it. Most devices are idle, so each part that not
 * all of them need is allocated at its first use. */
#pragma once

#include "broker/remote/client_ids.h"
#include "broker/remote/volatile_subscriptions.h"
#include "broker/session/procedure.h"
#include "broker/session/receiver.h"
#include "protocols/mqtt/conversion.h"

struct mqtt_connection {
    struct connection base;
    struct mqtt_server *server;
    struct session session;
    enum mqtt_version version; /* Zero before the CONNECT. */
    struct bytes client_id;
    struct client_id_claim claim;

    uint32_t expiry;          /* Of the session, in seconds. */
    uint32_t packet_size_max; /* That the client takes. */
    uint16_t window;          /* The deliveries that may await its acknowledgement. */
    uint16_t alias_max;       /* For deliveries. */
    bool is_clean_start;
    bool is_accepted; /* It has had a CONNACK that says so. */
    bool is_ending;   /* Nothing more is read or delivered. */
    bool drops_will, is_taken_over;
    bool has_asked_store; /* The store may take it for the owner of a session. */
    struct message *will; /* May be NULL. */
    struct task end;

    struct ring subscriptions;         /* Of struct mqtt_subscription. */
    bool has_options, has_no_local;    /* Some subscription has more than a QoS; has that one. */
    struct volatile_subscriber direct; /* For QoS 0 in a session that ends with the connection. */
    struct ring aliases;               /* Of struct bytes: the topics that deliveries have given an alias. */
    struct mqtt_publisher *publisher;  /* These three may be NULL. */
    struct mqtt_deliverer *deliverer;
    struct session_saver *saver;
};

static inline struct mqtt_connection *mqtt_connection_of(const struct connection *base)
{
    return CONTAINER_OF(base, struct mqtt_connection, base);
}

static inline const struct mqtt_options *mqtt_options_of(const struct mqtt_connection *connection)
{
    return &connection->server->options;
}

/* ---- connection.c ---- */

enum reason_code mqtt_reason_for(enum error_code code);
/* Logs the error, tells a client of version 5, and ends the connection later in this turn. Always returns false. */
bool mqtt_fail(struct mqtt_connection *connection, enum reason_code reason, const struct error *err);
/* As mqtt_fail(), with the reason that fits the error. */
bool mqtt_fail_with(struct mqtt_connection *connection, const struct error *err);
bool mqtt_refuse(struct mqtt_connection *connection, enum reason_code reason, const char *text);
/* A PUBACK, PUBREC, PUBREL or PUBCOMP. */
void mqtt_send_ack(struct mqtt_connection *connection, enum packet_type type, uint16_t id, enum reason_code reason);
/* For version 5, takes the packet's properties. */
bool mqtt_read_properties(struct mqtt_connection *connection, struct scanner *in, enum packet_type type,
                          struct bytes *properties);

/* ---- connect.c ---- */

void mqtt_receive_connect(struct mqtt_connection *connection, struct mqtt_packet *packet);
void mqtt_send_refusal(struct mqtt_connection *connection, enum reason_code reason);

/* ---- publisher.c ---- */

/* Returns false if the packet must be offered again. */
bool mqtt_receive_publish(struct mqtt_connection *connection, struct mqtt_packet *packet);
void mqtt_receive_release(struct mqtt_connection *connection, uint16_t id);
/* Whether the client may publish the message, as far as is known now. */
bool mqtt_check_will(struct mqtt_connection *connection, struct error *err);
void mqtt_publish_will(struct mqtt_connection *connection);
/* Whether messages of QoS 2 are on their way to their queues, and the session has yet to note them. */
bool mqtt_publisher_is_busy(const struct mqtt_connection *connection);
void mqtt_publisher_save(const struct mqtt_connection *connection, struct buffer *out);
void mqtt_publisher_restore(struct mqtt_connection *connection, struct scanner *in);
void mqtt_publisher_close(struct mqtt_connection *connection);

/* ---- report.c ---- */

extern const struct reporter mqtt_reporter;
