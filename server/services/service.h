/* service.h: what the parts of a running server share, and how a front end is added: it gets a struct service, and a
 * row in the table of server.c.
 * Ownership: the server closes its ports and TLS contexts itself. */
#pragma once

#include <limits.h>

#include "amqp/amqp.h"
#include "core/net/listener.h"
#include "mgmt/mgmt.h"
#include "protocols/stream/stream_protocol.h"
#include "server/config/config.h"
#include "server/services/cluster_link.h"
#include "store/disk/system_disk.h"

enum tls_use { TLS_FOR_CLIENTS, TLS_FOR_API, TLS_FOR_METRICS, TLS_USE_COUNT };

/* Exactly one of the two fields is set. */
struct port {
    struct listener *links;
    struct http_server *http;
};

struct server {
    const struct config *config;
    const char *data_directory;
    char node_name[HOST_NAME_MAX + sizeof "leveret@"];
    uint64_t memory_total;
    struct reactor reactor;
    struct system_disk disk;
    struct disk_watch {
        struct watch watch;
        struct thread_pool *worker;
    } disk_watches[DISK_WORKER_COUNT];
    struct watch terminate, interrupt, hangup;
    struct store *store;
    struct broker *broker;
    bool stopping, restarts;
    char joined_peer[MESH_TEXT_MAX + 1]; /* Empty unless the node is joining; see joining.h. */

    struct tls_options tls_options[TLS_USE_COUNT];
    struct tls_context tls[TLS_USE_COUNT]; /* Zeroed where no listener needs one. */
    struct ring endpoints;                 /* Holds struct endpoint. */
    struct ring ports;                     /* Holds struct port. */

    struct cluster_link cluster_link;
    struct amqp_server amqp;
    struct stream_server streams;
    struct mgmt mgmt;
};

/* All but `open` may be NULL. Once any service has been prepared, all are, and all are closed. */
struct service {
    /* Runs when the broker is ready, and before any port is open. */
    bool (*prepare)(struct server *server, struct error *err);
    bool (*open)(struct server *server, struct error *err);
    /* The connections of its clients. When the broker stops, they get a moment to close in order. */
    struct connection_set *(*connections)(struct server *server);
    /* Ends what is left, without waiting. */
    void (*close)(struct server *server);
};

extern const struct service mgmt_service, stream_service, amqp_service;

/* In amqp_service.c, for every protocol that takes logins. */
struct login_options server_login_options(const struct config *config);

/* A kind of port. It has either `accept`, for a protocol on links, or `handle`, for HTTP. */
struct port_kind {
    const char *label;    /* As in "started TCP listener". */
    const char *protocol; /* As in struct endpoint. */
    const struct tls_context *tls;
    listener_callback *accept;
    void (*handle)(void *context, struct http_request *request);
    size_t body_limit;
    void *context;
};

/* In ports.c. */
bool ports_open(struct server *server, const struct listeners *wanted, struct port_kind kind, struct error *err);
/* Serves a descriptor that is listening already. */
void ports_add(struct server *server, int descriptor, struct port_kind kind);
/* Logs the listeners, once all are open. */
void ports_announce(const struct server *server);
void ports_close(struct server *server);
/* Reads the certificates of all listeners. */
bool ports_open_tls(struct server *server, struct error *err);
void ports_reload_tls(struct server *server);
void ports_close_tls(struct server *server);

/* In server.c. Runs the loop until a request that has just been started completes, or the broker is told to stop. */
bool server_await(struct server *server, struct request *request, struct error *err);
