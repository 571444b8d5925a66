/* connection.h: one connection of the stream protocol, as the files of this folder share it.
 * It serves one command at a time. While one waits for the broker, the socket is not read. */
#pragma once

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
    struct bytes name; /* The stream's, which outlives it. */
    bool broken;       /* It can no longer use the stream, and its client has yet to be told. */
};

/* By id. */
struct slots {
    struct slot **at; /* NULL until the first. */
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
    struct stream_subscription *joining; /* Slots are not swept while it waits. */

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

/* ---- connection.c ---- */

/* Sends Close first. */
void stream_fail(struct stream_connection *connection, enum stream_code code, const char *format, ...) PRINTF_LIKE(3);
/* Has the frame in hand served again later. Returns false once it has done so for long enough. */
bool stream_await_leader(struct stream_connection *connection);
/* Calls `finish` when the connection's query, which has been started, completes. */
void stream_await(struct stream_connection *connection, void (*finish)(struct stream_connection *connection));

/* ---- commands.c ---- */

/* Serves one frame, without its size. */
void commands_dispatch(struct stream_connection *connection, struct bytes frame);
/* Begins the response to the command in hand, as wire_begin() does. */
size_t stream_begin_reply(struct stream_connection *connection, enum stream_code code);
void stream_reply(struct stream_connection *connection, enum stream_code code);
/* The protocol has no place for the cause, so this logs it. */
enum stream_code stream_refusal(const struct stream_connection *connection, const struct error *err);

/* ---- slots.c ---- */

static inline struct slot *slots_find(const struct slots *slots, uint8_t id)
{
    return slots->at ? slots->at[id] : NULL;
}

static inline bool slot_is_usable(const struct slot *slot)
{
    return slot->watch.queue && !slot->broken;
}

/* The one with the lowest id that is at least `from`, or NULL. */
struct slot *slots_from(const struct slots *slots, uint32_t from);
void slots_add(struct slots *slots, struct slot *slot, struct declared_queue *stream);
void slots_remove(struct slots *slots, struct slot *slot);
void slots_free(struct slots *slots);
/* Breaks those that the user is no longer allowed. */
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
