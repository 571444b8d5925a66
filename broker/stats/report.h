/* report.h: how a front end describes a client's connection, channels and consumers to the operator's tools.
 * Ownership: a report borrows from the front end, and lasts until the loop's next task. */
#pragma once

#include "core/base/bytes.h"

struct buffer;
struct client;
struct declared_queue;

struct connection_report {
    const struct link *link;
    const char *protocol, *mechanism, *state;
    struct bytes container_id; /* NULL data except for AMQP 1.0. */
    struct bytes properties;   /* The client's, as a field table. */
    uint64_t connected_at;     /* Milliseconds since 1970. */
    uint32_t frame_max, channel_count;
    uint16_t channel_max, heartbeat;
    const struct meter *meter;
};

struct channel_report {
    uint16_t number;
    const char *state;
    bool confirms, transactional;
    uint16_t prefetch, shared_prefetch;
    uint32_t consumer_count;
    uint64_t unacked, unconfirmed, uncommitted, uncommitted_acks;
    const struct meter *meter;
};

struct consumer_report {
    const struct consumer *consumer; /* Attached. */
    struct bytes tag, arguments;
    uint64_t timeout; /* Milliseconds. */
};

struct unacked_report {
    uint64_t tag, offset;
    struct bytes consumer_tag; /* Empty for a get. */
    uint64_t held;             /* Milliseconds. */
};

/* The next two are for the stream protocol. */
struct publisher_report {
    uint8_t id;
    const struct declared_queue *stream;
    struct bytes reference;
    uint64_t published, confirmed, errored; /* Messages. */
};

struct subscription_report {
    uint8_t id;
    const struct declared_queue *stream;
    struct bytes properties; /* As a field table. */
    bool is_single_active, is_active;
    uint64_t credits;
    uint64_t consumed; /* Messages. */
    uint64_t offset;   /* The last that was sent, or where it starts. */
    uint64_t lag;      /* Committed messages that it has yet to be sent. */
};

/* A front end has either the functions on channels or the two on streams. The others are NULL. An AMQP 1.0 session is
 * reported as a channel whose number is one more than its own. */
struct reporter {
    void (*connection)(const struct client *client, struct connection_report *report);
    /* The channel with the lowest number that is at least `from`. Returns false if there is none. */
    bool (*channel)(const struct client *client, uint32_t from, struct channel_report *report);
    /* These two take the number of a channel that has just been reported. The second is only for AMQP 1.0, and appends
     * the session and its links as a field table, in the form of the HTTP API. */
    const struct receiver *(*receiver)(const struct client *client, uint16_t channel);
    void (*describe_session)(const struct client *client, uint16_t channel, struct buffer *table);
    /* Appends the members that only this protocol's connections have, as a field table. May be NULL. */
    void (*describe_connection)(const struct client *client, struct buffer *table);
    /* Like `channel`, by id. */
    bool (*publisher)(const struct client *client, uint32_t from, struct publisher_report *report);
    bool (*subscription)(const struct client *client, uint32_t from, struct subscription_report *report);
};
