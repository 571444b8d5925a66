/* link.h: one AMQP 1.0 link, as the files of this folder share it. What it is attached to decides its kind.
 * Ownership: it is the first member of its kind's struct. Failing a link may end its session, which frees the link. */
#pragma once

#include "protocols/amqp10/address.h"
#include "protocols/amqp10/session.h"

enum link_state { LINK_ATTACHING, LINK_ATTACHED, LINK_DETACHED /* By the broker, which awaits the client's detach. */ };

struct attach_request {
    struct composite attach;
    struct composite terminus; /* The broker's end: the target of an incoming link, or the source of an outgoing one. */
};

/* What the broker answers beyond what every link does. All of it is optional. */
struct attach_reply {
    struct bytes terminus;     /* Encoded. By default the client's description is confirmed. */
    struct bytes capabilities; /* With spaces between. */
    bool echoes_properties;
};

struct incoming_delivery {
    uint32_t id;
    bool is_settled, settles_second;
    bool is_transactional;
    uint64_t transaction_id; /* Zero for an id that the broker cannot have given out. */
};

struct link_kind {
    size_t size;
    /* Calls amqp10_link_accept(), or waits with amqp10_link_continue_attach(), which calls this again. */
    bool (*attach)(struct amqp10_link *link, const struct attach_request *request, struct fault *fault);
    /* Frees what the kind holds. The rest may be NULL, as may this. */
    void (*release)(struct amqp10_link *link);
    void (*recheck_permissions)(struct amqp10_link *link);

    /* For an incoming link. After ERROR_PENDING, `receive` gets the same message again. */
    uint32_t credit;
    bool (*receive)(struct amqp10_link *link, struct bytes payload, struct fault *fault);
    size_t (*count_outstanding)(const struct amqp10_link *link); /* No credit is added while that reaches `credit`. */
    void (*report_outcomes)(struct amqp10_link *link);
    bool publishes;

    /* For an outgoing link. If `answer_due` is set, `note_flow` must see to amqp10_link_answer_flow(). */
    void (*note_flow)(struct amqp10_link *link);
    /* Sends one delivery of its own, or returns false. The session has room for it. */
    bool (*send_next)(struct amqp10_link *link);
};

/* How far a link has come with the queue or the exchange that it is attached to. See node.c. */
struct link_node {
    enum { NODE_UNKNOWN, NODE_PARSED, NODE_DECLARED, NODE_READY } step;
    struct amqp10_address address;
    struct name queue; /* Empty if it publishes to an exchange. */
    bool is_temporary; /* The queue ends with the link. */
    struct queue_watch watch;
    struct task deleted;
};

struct amqp10_link {
    const struct link_kind *kind;
    struct amqp10_session *session;
    struct hash_link by_handle;
    uint32_t handle;
    enum link_state state;
    bool is_outgoing;
    struct bytes name;
    struct bytes address;      /* As the client gave it, or the broker made it up. NULL data if there is none. */
    struct bytes filter;       /* The inside of its source's filter set, for operators. */
    struct bytes attach_frame; /* Only in LINK_ATTACHING. */
    struct link_node node;

    enum send_mode send_mode;
    bool settles_second;
    uint64_t message_size_max; /* Zero for no limit. */
    uint32_t delivery_count, credit;

    /* For an incoming link: the delivery that is being received. */
    struct incoming_delivery delivery;
    bool is_partial;
    struct buffer payload;

    /* For an outgoing link. */
    bool drains, answer_due, flow_due;
    struct queue *counted; /* Its ready messages are the link's available ones. May be NULL. */
    struct list in_due;

    struct fault *fault; /* To be raised by `raise_fault`. */
    struct task raise_fault;
};

/* link.c */
struct amqp10_link *amqp10_link_find(struct amqp10_session *session, uint32_t handle);
/* Returns false for a fault of the session. */
bool amqp10_link_attach(struct amqp10_session *session, const struct amqp10_frame *frame, struct fault *fault);
void amqp10_link_continue_attach(struct amqp10_link *link);
void amqp10_link_accept(struct amqp10_link *link, const struct attach_request *request, struct attach_reply reply);
/* Detaches the link with the error, or ends its session. */
void amqp10_link_fail(struct amqp10_link *link, const struct fault *fault);
/* Fails the link later in this turn, for callers that cannot safely do so at once. */
void amqp10_link_raise(struct amqp10_link *link, const struct fault *fault);
void amqp10_link_answer_detach(struct amqp10_link *link, bool is_closed);
void amqp10_link_destroy(struct amqp10_link *link);
void amqp10_link_report_outcomes(struct amqp10_link *link);
void amqp10_link_receive_flow(struct amqp10_link *link, const struct composite *flow);
void amqp10_link_send_flow(struct amqp10_link *link);

/* node.c. Finds, declares and binds what the terminus names. If the session is then waiting, call it again. */
bool amqp10_node_prepare(struct amqp10_link *link, const struct composite *terminus, struct fault *fault);
/* Writes the fields that a source and a target share, for a link to that queue. */
void amqp10_node_describe(struct amqp10_link *link, const struct composite *terminus, struct bytes queue,
                          struct list_writer *fields);
void amqp10_node_release(struct amqp10_link *link);

/* incoming.c */
void amqp10_link_receive_transfer(struct amqp10_link *link, const struct amqp10_frame *frame);
/* Grants credit if the link has used half of it. */
void amqp10_link_renew_credit(struct amqp10_link *link);
/* Tells the outcome of the delivery that is being received, unless the client has settled that. */
void amqp10_link_settle(struct amqp10_link *link, struct delivery_outcome outcome);
void amqp10_link_drop_payload(struct amqp10_link *link);
/* The transaction of a message that has begun to arrive, but has not been published yet. Zero for none. */
uint64_t amqp10_link_unfinished_transaction(const struct amqp10_link *link);

/* outgoing.c. The first returns the buffer for a delivery's sections, which the second sends. */
struct buffer *amqp10_begin_delivery(struct amqp10_link *link);
/* `message` holds the body, and may be NULL. Ends the session if the message is too large for the link. */
bool amqp10_send_delivery(struct amqp10_link *link, uint64_t tag, struct amqp10_body_place body,
                          struct message *message);
/* The link has sent all that it has for now. Uses up its credit if it drains, and sends a flow. */
void amqp10_link_answer_flow(struct amqp10_link *link);
/* Has `send_next` called. */
void amqp10_link_mark_due(struct amqp10_link *link);
/* Sends what the window and the socket have room for, and blocks or unblocks the session's consumers. */
void amqp10_send_due(struct amqp10_session *session);
void amqp10_link_stop_sending(struct amqp10_link *link);

/* publisher.c, consumer.c, management.c and coordinator.c */
extern const struct link_kind amqp10_publisher, amqp10_consumer, amqp10_requests, amqp10_responses, amqp10_coordinator;
extern const struct receiver_ops amqp10_receiver_ops;

#define MANAGEMENT_ADDRESS BYTES("/management")

/* source_filter.c */
struct source_filter {
    struct amqp10_value key, descriptor, value;
};

struct source_filter amqp10_scan_filter(struct scanner *in);
/* Appends a filter set as a stream consumer's arguments. It refuses what it does not know. */
bool amqp10_add_filters(struct buffer *arguments, struct bytes filter_set, struct error *err);

/* coordinator.c. Returns the sender whose transaction has that id, or NULL. */
struct sender *amqp10_find_transaction(struct amqp10_connection *connection, uint64_t id, struct fault *fault);
uint64_t amqp10_transaction_id(const struct composite *composite, size_t index);
/* Some work of that transaction, if it is open, has been dropped, so its commit will fail. */
void amqp10_transaction_drop(struct amqp10_connection *connection, uint64_t id);
/* The same, for the transaction that the frame names, if any. */
void amqp10_transaction_drop_frame(struct amqp10_connection *connection, const struct composite *performative);
/* The session's receiver is about to close. */
void amqp10_transactions_forget(struct amqp10_session *session);
