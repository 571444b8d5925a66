/* outgoing.h: what the outgoing connections of all protocols share: a list of URIs, reconnecting with backoff,
 * heartbeats and time limits. A URI of this broker is reached through a pipe, as the worker's owner.
 * Ownership: it lives inside a protocol's client. Threading: loop thread only. */
#pragma once

#include "bridges/bridges.h"

struct outgoing;

struct outgoing_ops {
    /* The link is open, and the handshake may begin. */
    void (*connected)(struct outgoing *outgoing);
    /* Handles the first frame, and returns its size, or zero if that is not whole. It must bound the size. */
    size_t (*receive)(struct outgoing *outgoing, struct bytes input);
    void (*add_heartbeat)(struct buffer *out);
    /* The link is no longer congested. */
    void (*drained)(struct outgoing *outgoing);
    /* The link has been closed. This runs inside outgoing_fail() and outgoing_disconnect(). */
    void (*lost)(struct outgoing *outgoing);
};

struct outgoing {
    const struct outgoing_ops *ops;
    struct worker *worker;
    const char *role; /* For the log, as in "source". */
    /* The owner sets these. */
    struct ring uris;
    uint64_t delay_max; /* Milliseconds between attempts. With zero, a failure is final. */
    bool impersonates;  /* These two are as in struct principal, for a URI of this broker. */
    struct bytes target_queue;

    struct link *link; /* NULL unless it is connected. */
    struct link_user user;
    struct bridge_dial dial;
    size_t attempts;
    unsigned failures;
    uint64_t retry_at, connected_at;
    uint64_t deadline;  /* The protocol sets it while it awaits an answer. Zero for none. */
    uint32_t heartbeat; /* Seconds. The protocol sets it after its negotiation. */
    uint64_t received_at, heartbeat_at;
    bool is_paused;
    struct error failure; /* The last one, until outgoing_note_success(). */
};

void outgoing_init(struct outgoing *outgoing, const struct outgoing_ops *ops, struct worker *worker, const char *role);
void outgoing_free(struct outgoing *outgoing);
/* Does nothing if it is connected or connecting, or if the next attempt is not yet due. */
void outgoing_connect(struct outgoing *outgoing);
/* Call it at each of the worker's ticks. */
void outgoing_tick(struct outgoing *outgoing);
/* Closes the link, and logs the cause unless it is the same as the last. */
void outgoing_fail(struct outgoing *outgoing, const char *format, ...) PRINTF_LIKE(2);
/* Closes the link after its output. That is no failure. */
void outgoing_disconnect(struct outgoing *outgoing);
void outgoing_note_success(struct outgoing *outgoing);
void outgoing_set_paused(struct outgoing *outgoing, bool is_paused);

/* The URI of the last attempt, or before any of the first. */
static inline const struct uri *outgoing_uri(const struct outgoing *outgoing)
{
    return ring_at(&outgoing->uris, (MAX(outgoing->attempts, 1) - 1) % outgoing->uris.count);
}
