/* connection.h: one connection of the stream protocol, as the files of this folder share it.
 * It serves one command at a time. While one waits for the broker, the socket is not read. */
#pragma once

#include "broker/broker.h"
#include "broker/ops/stream_access.h"
#include "broker/session/sender.h"
#include "protocols/stream/stream_protocol.h"
#include "protocols/stream/wire.h"

enum { SLOT_COUNT = UINT8_MAX + 1 };

enum stream_connection_state {
    STREAM_HANDSHAKE,
    STREAM_TUNING,
    STREAM_OPENING,
    STREAM_RUNNING,
};

struct stream_connection;

/* A publisher or a subscription, as its connection sees it. It lives inside one of those. */
struct slot {
    struct stream_connection *connection;
    uint8_t id;
    struct queue_watch watch;
    struct bytes name; /* A copy of the stream's name, which outlives the stream. */
    bool broken;       /* The stream can no longer be used, and the client has yet to be told. */
};

/* A connection's publishers or its subscriptions, by id. */
struct slots {
    struct slot **at; /* NULL until the first slot is added. */
    enum access access;
    void (*destroy)(struct slot *slot);
};

struct stream_connection {
    struct connection base;
    struct session session;
    const struct stream_server_options *options;
    enum stream_connection_state state;
    uint16_t deliver_version;
    struct timer retry;
    uint64_t retry_until;

    /* The command that is being served. */
    uint16_t key, version;
    uint32_t correlation;
    struct query query; /* Most use only its request. */
    void (*finish)(struct stream_connection *connection);
    struct stream_subscription *joining; /* Lost slots are not removed while this waits. */

    struct slots producers, subscriptions;
    struct task remove_lost;
    uint32_t last_correlation;
};

static inline struct stream_connection *stream_connection_of(const struct connection *base)
{
    return CONTAINER_OF(base, struct stream_connection, base);
}

static inline struct buffer *stream_output(struct stream_connection *connection)
{
    return connection_output(&connection->base);
}

static inline void stream_count_response(struct stream_connection *connection, enum stream_code code)
{
    broker_meters(connection->base.set->broker)->stream_responses[code]++;
}

/* ---- connection.c ---- */

/* Sends Close, and drops the connection. */
void stream_fail(struct stream_connection *connection, enum stream_code code, const char *format, ...) PRINTF_LIKE(3);
/* Arranges for the current frame to be served again later. Returns false once that has gone on for too long. */
bool stream_await_leader(struct stream_connection *connection);
/* Calls `finish` when the connection's query, which has been started, completes. */
void stream_await(struct stream_connection *connection, void (*finish)(struct stream_connection *connection));

/* ---- commands.c ---- */

/* Serves one frame, without its size. */
void commands_dispatch(struct stream_connection *connection, struct bytes frame);
/* Begins the response to the current command, as wire_begin() does. */
size_t stream_begin_reply(struct stream_connection *connection, enum stream_code code);
void stream_reply(struct stream_connection *connection, enum stream_code code);
/* Returns the response code for the error. The protocol has no field for its text, so this logs that. */
enum stream_code stream_refusal(const struct stream_connection *connection, const struct error *err);
/* Answers a command that has failed at once, or has it repeated if it only waits for a permission. */
void stream_refuse(struct stream_connection *connection, const struct error *err);

/* ---- slots.c ---- */

static inline struct slot *slots_find(const struct slots *slots, uint8_t id)
{
    return slots->at ? slots->at[id] : NULL;
}

static inline bool slot_is_usable(const struct slot *slot)
{
    return slot->watch.queue && !slot->broken;
}

/* The slot with the lowest id that is at least `from`, or NULL. */
struct slot *slots_from(const struct slots *slots, uint32_t from);
void slots_add(struct slots *slots, struct slot *slot, struct declared_queue *stream);
void slots_remove(struct slots *slots, struct slot *slot);
void slots_free(struct slots *slots);
/* Breaks the slots that the user's permissions no longer allow. */
void slots_recheck_permissions(const struct slots *slots);
void slot_break(struct slot *slot);
/* Tells the client of each stream that it can no longer use, and removes all its slots on that stream. */
void slots_remove_lost(struct stream_connection *connection);

/* ---- The commands, whose fields have been checked ---- */

typedef void command_handler(struct stream_connection *connection, struct scanner *in);

/* handshake.c */
command_handler serve_peer_properties, serve_sasl_handshake, serve_sasl_authenticate, serve_tune, serve_open,
    serve_close;
/* metadata.c */
command_handler serve_create, serve_delete, serve_create_super_stream, serve_delete_super_stream, serve_metadata,
    serve_route, serve_partitions;
/* queries.c */
command_handler serve_query, serve_store_offset;
/* producer.c */
command_handler serve_declare_publisher, serve_delete_publisher, serve_publish;
void producer_destroy(struct slot *slot);
void producer_report(const struct slot *slot, struct publisher_report *report);
/* subscription.c */
command_handler serve_subscribe, serve_unsubscribe, serve_credit;
void subscription_destroy(struct slot *slot);
void subscription_report(const struct slot *slot, struct subscription_report *report);
/* activation.c */
command_handler serve_consumer_update;

/* report.c */
extern const struct reporter stream_reporter;
