/* connection.h: what the connections of all messaging protocols share: the reasons for not reading, alarms, heartbeats,
 * byte counts, closing, and what operators see. A front end adds its frames.
 * Ownership: it is the first member of the front end's connection, and frees that after the link has closed.
 * Threading: loop thread only. */
#pragma once

#include "broker/auth/access.h"

enum connection_phase {
    PHASE_OPENING,
    PHASE_RUNNING, /* The client has entered a vhost. */
    PHASE_CLOSING, /* The client is logged out, and the last frames are exchanged. */
    PHASE_CLOSED,  /* The connection is freed later in this turn. */
};

/* Why the socket is not being read. */
enum pause_reason {
    PAUSE_FOR_ROOM = 1 << 0,   /* The client publishes faster than the disk writes. */
    PAUSE_FOR_ALARM = 1 << 1,  /* The client has published while memory, disk space or its vhost's storage is short. */
    PAUSE_FOR_OUTPUT = 1 << 2, /* The client asks for more than it reads. */
    PAUSE_FOR_LOGIN = 1 << 3,
    PAUSE_FOR_BROKER = 1 << 4, /* Earlier frames wait for their answers. */
    PAUSE_FOR_RETRY = 1 << 5,  /* The next frame is to be handled again after a delay. */
    PAUSE_FOR_RATE = 1 << 6,   /* The vhost has reached its publish rate. */
    PAUSE_FOR_ACCESS = 1 << 7, /* The frame is to be handled again when a back end has answered. */
    PAUSE_FOR_PROCEDURE = 1 << 8,
    PAUSE_FOR_END = 1 << 9, /* The connection is about to be dropped. */
};

struct connection;

struct connection_ops {
    enum protocol protocol;
    const char *name;      /* For the log. */
    size_t heartbeat_size; /* The size of a heartbeat frame. */
    const struct reporter *reporter;
    /* Handles the first frame, and returns its size. Zero if that is not whole, or must be offered again. */
    size_t (*receive)(struct connection *connection, struct bytes input);
    void (*add_heartbeat)(struct buffer *out);
    /* Frees all that the front end holds, as the link is about to close. */
    void (*release)(struct connection *connection);
    /* As in struct client. */
    void (*force_close)(struct client *client, const struct error *reason);
    void (*recheck_permissions)(struct client *client);

    /* The rest may be NULL. `blocked` tells the client why it is not read or, with NULL, that it is read again. */
    void (*blocked)(struct connection *connection, const char *reason);
    void (*drained)(struct connection *connection);
    /* No more input will come. By default the connection is dropped. */
    void (*ended)(struct connection *connection, const char *reason);
    /* The client has been silent for too long, and the connection is about to be dropped. */
    void (*timed_out)(struct connection *connection);
    uint64_t refusal_delay; /* Milliseconds before a failed login is answered, which slows the guessing of passwords. */
};

/* The connections of one protocol. Its front end fills it in. */
struct connection_set {
    struct broker *broker;
    const struct login_options *login;
    uint64_t max_message_size;
    uint64_t consumer_timeout; /* Milliseconds. */
    struct list connections;
};

struct connection {
    const struct connection_ops *ops;
    struct connection_set *set;
    struct list in_set;
    struct loop *loop;
    struct link *link;
    struct link_user link_user;
    struct client client;
    enum connection_phase phase;
    struct login *login;         /* NULL unless one is under way; see login.h. */
    struct procedure *procedure; /* NULL unless one is under way; see procedure.h. */
    struct principal *trusted;   /* Who it is, whatever its login says. NULL except for the local side of a bridge. */

    /* For operators. The front end sets the last three. */
    const char *mechanism;
    uint64_t connected_at;
    struct meter *meter;
    struct bytes client_properties;
    uint32_t frame_max, heartbeat;

    /* Milliseconds, or zero for no limit: the longest silence of the broker, and that of the client. */
    uint64_t send_interval, receive_timeout;
    struct timer timer; /* For the heartbeat, or for the deadline. */
    bool has_deadline, has_received, has_sent;
    uint32_t silent_ticks;

    unsigned paused; /* Of enum pause_reason. */
    struct task room, block, unblock, unthrottle, permitted, reap;
    struct list drain_waiters; /* Tasks that wait for the link to drain. */
    struct delivery_window window;
    size_t uncommitted_size, consumers_size; /* Each has a bound; see transaction.c and receiver.c. */
    size_t deferred_size;                    /* See deferred_frames.h. */
    size_t incoming_size;                    /* Bytes allocated for messages that are not yet whole. */
};

/* Ends every connection, without waiting for its peer. */
void connection_set_close(struct connection_set *set);

/* Takes over the link. */
void connection_open(struct connection *connection, const struct connection_ops *ops, struct connection_set *set,
                     struct link *link);
/* Sets a heartbeat in seconds, as in AMQP 0-9-1: each side sends that often, and may miss one. */
void connection_set_heartbeat(struct connection *connection, uint32_t heartbeat);
/* Enters the vhost, unless the node is under maintenance, and starts the heartbeat. */
bool connection_enter(struct connection *connection, struct bytes vhost, struct error *err);
/* Logs the client out, and reads on. The front end must have closed its senders and receivers. */
void connection_begin_closing(struct connection *connection);
/* Stops the heartbeats, and drops the connection after `delay` milliseconds. */
void connection_set_deadline(struct connection *connection, uint64_t delay);
/* Closes the link without sending anything more. A NULL reason is not logged. */
void connection_drop(struct connection *connection, const char *reason);
/* As connection_drop(), but leaves the link open for another front end to take over. */
void connection_give_up_link(struct connection *connection);

void connection_pause(struct connection *connection, enum pause_reason reason);
void connection_resume(struct connection *connection, unsigned reasons);
/* Stops reading until the queue has room for more messages. */
void connection_await_room(struct connection *connection, struct queue *queue);
/* If the error is ERROR_PENDING, returns true, and has the current frame offered again when that is worth it. */
bool connection_awaits_access(struct connection *connection, const struct error *err);
/* Whether connection_hold_publisher() would let a publish through. */
bool connection_may_publish(const struct connection *connection);
/* Call it for a publish. While an alarm is raised or the vhost has reached a limit, it stops reading until that has
 * passed, and returns true. */
bool connection_hold_publisher(struct connection *connection);
/* Whether the client may begin another message in several frames. */
bool connection_check_incoming(const struct connection *connection, struct error *err);
/* Fills in everything but the name of the protocol and what concerns channels. */
struct connection_report connection_report(const struct connection *connection);

static inline struct connection *connection_of(const struct client *client)
{
    return CONTAINER_OF(client, struct connection, client);
}

static inline struct buffer *connection_output(struct connection *connection)
{
    connection->has_sent = true;
    return link_output(connection->link);
}

static inline struct link_name connection_name(const struct connection *connection)
{
    return link_name(connection->link);
}

/* Whether the broker has chosen not to read the client. Not reading its replies is the client's own fault. */
static inline bool connection_is_unread(const struct connection *connection)
{
    return connection->paused & ~(unsigned)PAUSE_FOR_OUTPUT;
}

/* For the far end of a pipe that a front end has just accepted. Holds the principal. */
static inline void connection_trust(struct link *link, struct principal *principal)
{
    CONTAINER_OF(link->user, struct connection, link_user)->trusted = principal_hold(principal);
}
