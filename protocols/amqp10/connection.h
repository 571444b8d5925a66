/* connection.h: one AMQP 1.0 connection, as the files of this folder share it. The broker uses the client's channel
 * numbers and link handles for its own side too. */
#pragma once

#include "broker/session/login.h"
#include "protocols/amqp10/amqp10_protocol.h"
#include "protocols/amqp10/fault.h"

enum amqp10_state {
    AMQP10_AWAITING_SASL_HEADER,
    AMQP10_AWAITING_SASL_INIT,
    AMQP10_AWAITING_SASL_RESPONSE,
    AMQP10_AWAITING_HEADER,
    AMQP10_AWAITING_OPEN,
    AMQP10_RUNNING,
    AMQP10_AWAITING_CLOSE,
};

struct amqp10_frame {
    struct bytes whole, payload;
    uint16_t channel;
    struct composite performative;
};

struct amqp10_connection {
    struct connection base;
    const struct amqp10_server *server;
    enum amqp10_state state;
    enum mechanism mechanism;
    struct bytes container_id;
    uint32_t outgoing_frame_max;
    uint16_t channel_max;
    bool input_ended;

    struct hash_table sessions; /* By channel. */
    struct amqp10_session *last_session;
    uint32_t channel_end; /* No session has had a channel from here on. */
    uint32_t waiting_sessions;
    struct amqp10_session *renewing; /* The session that waits for a new token to be checked, or NULL. */

    struct hash_table transactions; /* By id; see coordinator.c. */
    uint64_t last_transaction_id;

    /* While an alarm is raised, the sessions' windows are closed, so that the client's other frames can be read. */
    struct task alarm_changed;
    bool is_alarmed;
    size_t size_since_alarm;
};

static inline struct amqp10_connection *amqp10_connection_of(const struct connection *base)
{
    return CONTAINER_OF(base, struct amqp10_connection, base);
}

static inline struct frame_writer amqp10_begin_frame(struct amqp10_connection *connection, uint16_t channel,
                                                     enum composite_type type)
{
    return frame_writer_begin(connection_output(&connection->base), channel, type);
}

/* Reads the first of these frames, which have been checked for their sizes. */
bool amqp10_read_frame(struct amqp10_frame *frame, struct bytes frames, struct error *err);
/* Handles the first of such frames. Returns its size. */
size_t amqp10_dispatch(struct connection *base, struct bytes frames);
/* Sends a close with the error, and ends all sessions at once. */
void amqp10_fail(struct amqp10_connection *connection, const struct fault *fault);
/* A session has stopped waiting. */
void amqp10_check_sessions(struct amqp10_connection *connection);
void amqp10_watch_alarms(struct amqp10_connection *connection);
/* Call it for each frame of a message. Stops reading if the client must not publish more. */
void amqp10_admit_publish(struct amqp10_connection *connection, size_t size);

/* In handshake.c. The first returns how many bytes it took. */
size_t amqp10_receive_header(struct amqp10_connection *connection, struct bytes input);
void amqp10_receive_handshake(struct amqp10_connection *connection, const struct composite *performative);
void amqp10_send_open(struct amqp10_connection *connection);

/* In report.c. */
extern const struct reporter amqp10_reporter;
