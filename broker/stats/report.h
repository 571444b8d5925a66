/* report.h: how a front end describes a client's connection, channels and consumers to the operator's tools.
 * Ownership: a report borrows from the front end, and lasts until the loop's next task. */
#pragma once

#include "core/base/bytes.h"

struct client;
struct declared_queue;

struct connection_report {
    const struct link *link;
    const char *protocol, *mechanism, *state;
    struct bytes properties; /* The client's, as a field table. */
    uint64_t connected_at;   /* Milliseconds since 1970. */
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

/* A front end has either the four functions on channels or the two on streams. The others are NULL. */
struct reporter {
    void (*connection)(const struct client *client, struct connection_report *report);
    /* The channel with the lowest number that is at least `from`. Returns false if there is none. */
    bool (*channel)(const struct client *client, uint32_t from, struct channel_report *report);
    /* These three take the number of a channel that has just been reported. */
    bool (*find_consumer)(const struct client *client, uint16_t channel, struct bytes tag,
                          struct consumer_report *report);
    /* The consumer after that in `report`, or for a zeroed report the first. */
    bool (*next_consumer)(const struct client *client, uint16_t channel, struct consumer_report *report);
    /* The first unacknowledged delivery from that queue whose tag is at least `from`. */
    bool (*unacked)(const struct client *client, uint16_t channel, uint64_t queue_id, uint64_t from,
                    struct unacked_report *report);
    /* Like `channel`, by id. */
    bool (*publisher)(const struct client *client, uint32_t from, struct publisher_report *report);
    bool (*subscription)(const struct client *client, uint32_t from, struct subscription_report *report);
};
