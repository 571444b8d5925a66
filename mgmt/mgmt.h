/* mgmt.h: the operator's front end: the HTTP API, which leveretctl uses too, the metrics, and definitions files.
 * Ownership: all that struct mgmt points to is borrowed. Close the HTTP servers that feed it before the broker stops.
 * Threading: loop thread only. */
#pragma once

#include "broker/broker.h"
#include "mgmt/http/http_server.h"

/* A port on which the node listens. */
struct endpoint {
    const char *label;    /* For the log. */
    const char *protocol; /* By RabbitMQ's name, such as "amqp/ssl". */
    struct address address;
    const struct tls_context *tls;
};

struct mgmt_options {
    const char *version; /* The RabbitMQ version that the broker reports. */
    const char *data_directory, *path_prefix;
    uint64_t max_message_size;
    bool metrics_per_object;            /* /metrics has per-object samples too. */
    bool metrics_name_objects_remotely; /* Otherwise only clients on loopback get metrics with names. */
    const struct ring *endpoints;
    const struct reactor *reactor;
    const struct histogram *syncs;
    uint64_t (*count_descriptors)(void);
    /* Restarts the node with an empty data directory, as a peer of the one at that address. */
    bool (*join)(void *context, const char *address, struct error *err);
    void *join_context;
};

struct mgmt {
    struct broker *broker;
    struct mgmt_options options;
    uint64_t started_at; /* On the loop's clock. */
    size_t listed_size;  /* The bytes of keys that all listings hold. */
    struct list stalled; /* Calls that wait for their clients to read, the longest first. */

    /* See cluster_query.h. */
    struct mesh_service reports;
    struct list cluster_queries, answers;
    uint64_t last_query_id;
    size_t cluster_query_size, answer_count;
};

void mgmt_init(struct mgmt *mgmt, struct broker *broker, const struct mgmt_options *options);
void mgmt_close(struct mgmt *mgmt);

/* The handlers of HTTP servers, whose context is a struct mgmt. The first trusts every request. */
void mgmt_handle_operator(void *mgmt, struct http_request *request);
void mgmt_handle_api(void *mgmt, struct http_request *request);
void mgmt_handle_metrics(void *mgmt, struct http_request *request);

/* Imports a file, and blocks while it reads. Like broker/ops/admin.h, it refuses at once or completes later. */
bool mgmt_load_definitions(struct mgmt *mgmt, const char *path, struct request *request);
/* Checks only that the file can be read as JSON: its entries may refer to what a broker already has. */
bool mgmt_check_definitions(const char *path, struct error *err);
