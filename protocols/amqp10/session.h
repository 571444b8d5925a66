/* session.h: one AMQP 1.0 session, as the files of this folder share it. A session does one thing at a time: while it
 * waits for the broker, its frames are deferred, and other sessions go on. */
#pragma once

#include "broker/model/declared_queue.h"
#include "broker/session/deferred_frames.h"
#include "broker/session/transaction.h"
#include "core/message/amqp10.h"
#include "protocols/amqp10/connection.h"

struct amqp10_link;

/* A delivery whose frames go out as the client's window and the socket have room. */
struct outgoing_transfer {
    struct amqp10_link *link; /* NULL if there is none. */
    uint32_t delivery_id;
    struct buffer sections;
    struct amqp10_body_place body;
    struct message *message; /* Holds the body. May be NULL. */
    size_t sent_size;
};

struct amqp10_session {
    struct amqp10_connection *connection;
    struct hash_link by_channel;
    uint16_t channel;
    bool is_ended;  /* The broker has sent its end, and awaits the client's. */
    uint64_t began; /* See `session_began` in struct client. */
    struct session base;
    struct receiver receiver; /* A delivery's id is its tag less one. */

    struct hash_table links; /* By handle. */
    struct amqp10_link *last_link;
    uint32_t handle_max;

    /* Flow control, which counts frames. */
    uint32_t next_incoming_id, incoming_window, next_outgoing_id;
    uint32_t remote_incoming_window, remote_outgoing_window;
    struct outgoing_transfer outgoing;
    struct list due_links; /* Those with something to send after that. */
    struct task send;

    /* Settlements that the client waits to hear of; see disposition.c. */
    struct confirm_tracker *settlements;
    struct ring unanswered;
    struct task answer_settlements;

    bool is_waiting;
    struct request request;
    struct amqp10_link *waiting_link; /* NULL if it has gone meanwhile. */
    void (*finish)(struct amqp10_link *link);
    struct deferred_frames deferred;

    struct fault *fault; /* To be raised by `raise_fault`. Nothing is delivered meanwhile. */
    struct task raise_fault;
};

static inline struct client *amqp10_client(const struct amqp10_session *session)
{
    return session->base.client;
}

static inline struct loop *amqp10_loop(const struct amqp10_session *session)
{
    return session->connection->base.loop;
}

static inline struct frame_writer amqp10_session_frame(struct amqp10_session *session, enum composite_type type)
{
    return amqp10_begin_frame(session->connection, session->channel, type);
}

/* session.c */
struct amqp10_session *amqp10_session_find(const struct amqp10_connection *connection, uint16_t channel);
void amqp10_session_receive(struct amqp10_connection *connection, const struct amqp10_frame *frame);
/* Sends an end with the error, and frees all its links. */
void amqp10_session_fail(struct amqp10_session *session, const struct fault *fault);
/* As that, but later in this turn, whatever becomes of its links meanwhile. */
void amqp10_session_raise(struct amqp10_session *session, const struct fault *fault);
void amqp10_session_destroy(struct amqp10_session *session);
void amqp10_session_recheck_permissions(struct amqp10_session *session);
/* Sends now the dispositions that would be sent later in this turn. */
void amqp10_session_report_outcomes(struct amqp10_session *session);
/* Writes the session's part of a flow, and so renews its window. */
struct frame_writer amqp10_session_begin_flow(struct amqp10_session *session);
void amqp10_session_send_flow(struct amqp10_session *session);

/* Begins to wait for the request that it returns. `finish` then runs, whether that has failed or not. */
struct request *amqp10_wait(struct amqp10_link *link, void (*finish)(struct amqp10_link *link));
/* For an operation that was given that request. If it has refused, this ends the wait, and takes the error. */
bool amqp10_check_started(struct amqp10_link *link, bool started, struct fault *fault);
/* If the error is ERROR_PENDING, returns true, and runs `retry` when that is worth it. */
bool amqp10_awaits_access(struct amqp10_link *link, const struct fault *fault, void (*retry)(struct amqp10_link *link));
/* Lets the session go on if it waits for this link, which is going. */
void amqp10_abandon_wait(struct amqp10_link *link);

/* disposition.c */
struct delivery_outcome {
    enum composite_type type;  /* TYPE_ACCEPTED, TYPE_REJECTED, TYPE_RELEASED, TYPE_MODIFIED or TYPE_DECLARED. */
    const struct fault *fault; /* For TYPE_REJECTED. May be NULL. */
    uint64_t transaction_id;   /* The transaction that is declared, or that the outcome is part of. Zero for none. */
};

struct disposition {
    bool is_receiver, is_settled;
    uint32_t first, last;
    struct delivery_outcome outcome;
};

void amqp10_send_disposition(struct amqp10_session *session, const struct disposition *disposition);
bool amqp10_receive_disposition(struct amqp10_session *session, const struct composite *frame, struct fault *fault);
void amqp10_dispositions_init(struct amqp10_session *session);
void amqp10_dispositions_close(struct amqp10_session *session);
