/* stream_client.h: an outgoing connection of the stream protocol that reads one stream. If the node that it reaches has
 * no replica, it goes on to the one that the metadata names.
 * Ownership: it lives inside its user. What a callback is given is borrowed. Threading: loop thread only.
 * Failure: any fault ends the connection, with the cause in `outgoing.failure`. A callback may end it too. */
#pragma once

#include "bridges/outgoing.h"
#include "streams/read/cursor.h"

struct stream_client;

struct stream_client_ops {
    /* The next calls may be made from now on, until `lost`. */
    void (*opened)(struct stream_client *client);
    /* As from chunk_scan_delivered(), with its checksum verified. Each chunk uses one credit. */
    void (*chunk)(struct stream_client *client, const struct chunk *chunk, struct bytes data);
    /* RabbitMQ tells only where its last chunk begins, so the range may end one past that. */
    void (*extent)(struct stream_client *client, struct range offsets);
    /* The records are those of streams/copy.h. */
    void (*tracking)(struct stream_client *client, struct bytes records);
    void (*lost)(struct stream_client *client);
};

struct stream_client {
    struct outgoing outgoing;
    const struct stream_client_ops *ops;
    struct bytes stream; /* The owner sets it, and keeps it. */
    bool is_subscribed;
    bool has_extensions; /* The peer is a Leveret, whose chunks come with their notes. */
    bool is_missing;     /* The peer's last word was that it has no such stream. */
    uint32_t awaited;    /* A bit for each kind of answer. */

    struct uri *redirected; /* The URI whose host and port have been replaced for one attempt, or NULL. */
    struct bytes given_host;
    uint16_t given_port;
};

void stream_client_init(struct stream_client *client, const struct stream_client_ops *ops, struct worker *worker);
void stream_client_free(struct stream_client *client);
/* As outgoing_connect(). */
void stream_client_connect(struct stream_client *client);
/* It starts with one credit. */
void stream_client_subscribe(struct stream_client *client, struct stream_start start);
void stream_client_grant(struct stream_client *client, uint16_t credit);
/* These two return false, and do nothing, while the last such question is open. The second needs `has_extensions`. */
bool stream_client_ask_extent(struct stream_client *client);
bool stream_client_ask_tracking(struct stream_client *client);
