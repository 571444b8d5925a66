/* old_broker.h: what a migration knows of the broker that it comes from: its addresses, and the answers of its HTTP
 * API. Ownership: it lives inside its user. Threading: loop thread only. */
#pragma once

#include "bridges/bridges.h"
#include "core/http/http_client.h"

enum old_resource {
    OLD_OVERVIEW,
    OLD_QUEUES,
    OLD_DEFINITIONS,
    OLD_NODES,
    OLD_CONNECTIONS,
    OLD_CHANNELS,
    OLD_EXCHANGES,
    OLD_STREAM_PUBLISHERS,
    OLD_RESOURCE_COUNT,
};

#define OLD_BIT(resource) (1U << (resource))

struct old_broker {
    struct bridges *bridges;
    json_t *settings; /* The value of the migration's parameter. */
    struct uri url;
    json_t *answers[OLD_RESOURCE_COUNT]; /* NULL until they are read. */
    unsigned wanted;
    struct http_fetch fetch;
    struct request_slot caller;
};

/* Holds the settings, and fails `in` if they are invalid. It must be closed in any case. */
void old_broker_open(struct old_broker *old, struct bridges *bridges, struct fields *in);
void old_broker_close(struct old_broker *old);
/* Reads each resource whose bit is set, in their order. */
void old_broker_read(struct old_broker *old, unsigned resources, struct request *request);
/* Starts a GET of any path below /api/, which is already encoded. */
void old_broker_get(const struct old_broker *old, const char *path, struct http_fetch *fetch);
/* Adds the URI at which it serves that protocol and vhost. Needs the overview. */
bool old_broker_add_uri(const struct old_broker *old, enum uri_protocol protocol, struct bytes vhost, struct ring *uris,
                        struct error *err);

/* For a row of OLD_QUEUES: why its messages are not moved, or NULL. */
const char *old_queue_why_left(const struct old_broker *old, const json_t *queue);
/* Appends a sentence to the array for each client that has published or may do so, and for messages that are delayed.
 * Needs the last four resources. */
void old_broker_list_publishers(const struct old_broker *old, json_t *sentences);

static inline struct bytes old_text(const json_t *row, const char *key)
{
    return document_bytes(json_object_get(row, key));
}

/* Zero if the row lacks it, as that of a new queue does. */
static inline uint64_t old_count(const json_t *row, const char *path)
{
    json_int_t count = json_integer_value(document_find(row, bytes_of(path)));
    return count > 0 ? (uint64_t)count : 0;
}

static inline bool old_queue_is_stream(const json_t *queue)
{
    return bytes_equal(old_text(queue, "type"), BYTES("stream"));
}
