/* connection.h: one STOMP client, as the files of this folder share it. */
#pragma once

#include "broker/session/procedure.h"
#include "broker/session/transaction.h"
#include "protocols/stomp/destination.h"
#include "protocols/stomp/stomp_protocol.h"

enum stomp_version { STOMP_1_0, STOMP_1_1, STOMP_1_2 };

struct stomp_connection {
    struct connection base;
    struct stomp_server *server;
    struct session session;
    enum stomp_version version;
    struct bytes session_id;
    size_t searched_size; /* How much of an unfinished frame is known to lack its end. */
    bool is_ending;       /* Nothing more is read or sent, except for `last_receipt`. */
    struct task end;
    struct bytes last_receipt; /* That of the DISCONNECT, which waits for `disconnect`. */
    struct timer disconnect;

    struct sender sender;
    struct ring receipts;       /* Of the SENDs that await their confirms. */
    size_t receipts_size;       /* The memory that those take. */
    uint64_t sent_count;        /* Since the sender began to confirm. */
    struct hash_table declared; /* The queues that it has declared for /queue/. */
    struct hash_table transactions;

    struct receiver receiver;
    struct hash_table subscriptions;
    uint16_t prefetch; /* As in RabbitMQ, a prefetch-count also holds for later subscriptions. */
};

/* The procedure for one frame. */
struct stomp_procedure {
    struct procedure procedure;
    struct stomp_frame frame; /* Only its headers. */
    struct stomp_destination destination;
    union {
        struct name queue, vhost;
    };
    struct stomp_subscription *subscription;
};

static inline struct stomp_connection *stomp_connection_of(const struct connection *base)
{
    return CONTAINER_OF(base, struct stomp_connection, base);
}

static inline struct stomp_procedure *stomp_procedure_of(struct procedure *procedure)
{
    return CONTAINER_OF(procedure, struct stomp_procedure, procedure);
}

/* A handler returns false if its frame must be offered again. */
typedef bool stomp_handler(struct stomp_connection *connection, const struct stomp_frame *frame);

/* ---- connection.c ---- */

struct buffer *stomp_begin_frame(struct stomp_connection *connection, const char *command);
void stomp_end_frame(struct stomp_connection *connection, struct bytes body);
/* Does nothing for NULL data. */
void stomp_send_receipt(struct stomp_connection *connection, struct bytes id);
/* An ERROR after which the connection goes on, as it does in RabbitMQ. `header` is one more, or has a NULL key. */
void stomp_send_error(struct stomp_connection *connection, const char *message, struct table_entry header,
                      struct bytes detail);
/* Both answer a frame with such an ERROR, and return true. */
bool stomp_refuse(struct stomp_connection *connection, const struct stomp_frame *frame, const char *message,
                  const char *format, ...) PRINTF_LIKE(4);
bool stomp_accept(struct stomp_connection *connection, const struct stomp_frame *frame);
/* Sends an ERROR, and ends the connection later in this turn. A NULL message is the name of the error's code. */
void stomp_fail(struct stomp_connection *connection, const char *message, const struct error *err);
/* The same, for an error that this frame has caused. */
void stomp_fail_frame(struct stomp_connection *connection, const struct stomp_frame *frame, const char *message,
                      const struct error *err);
/* Answers the frame if its destination is missing or invalid. */
bool stomp_read_destination(struct stomp_connection *connection, const struct stomp_frame *frame,
                            struct stomp_destination *destination);
/* The caller goes on with procedure_restart(). */
struct stomp_procedure *stomp_begin_procedure(struct stomp_connection *connection, const struct stomp_frame *frame,
                                              void (*finish)(struct procedure *procedure, const struct error *err));
/* Two ways to finish. The first is for a frame that is offered again, and the second sends the receipt. */
void stomp_finish_preparation(struct procedure *procedure, const struct error *err);
void stomp_finish_command(struct procedure *procedure, const struct error *err);

/* ---- connect.c ---- */

/* Takes any frame, if the server connects implicitly. */
stomp_handler stomp_receive_connect;

/* ---- publisher.c ---- */

stomp_handler stomp_receive_send, stomp_receive_begin, stomp_receive_commit, stomp_receive_abort;
/* Answers the frame if it names a transaction that is not open. `*transaction` is NULL if it names none. */
bool stomp_read_transaction(struct stomp_connection *connection, const struct stomp_frame *frame,
                            struct transaction **transaction);
/* Two steps for the procedure's queue behind /queue/. As in RabbitMQ, a connection declares each only once. */
procedure_step stomp_declare_once, stomp_remember_declared;
void stomp_publisher_init(struct stomp_connection *connection);
void stomp_publisher_close(struct stomp_connection *connection);

/* ---- consumer.c ---- */

stomp_handler stomp_receive_subscribe, stomp_receive_unsubscribe, stomp_receive_ack;
/* Gives the queue behind a temporary destination. Returns false if that is being declared, or cannot be. */
bool stomp_find_reply_queue(struct stomp_connection *connection, const struct stomp_frame *frame, struct bytes *queue);
void stomp_consumer_init(struct stomp_connection *connection);
void stomp_consumer_close(struct stomp_connection *connection);
void stomp_describe_subscriptions(const struct stomp_connection *connection, struct buffer *table);
