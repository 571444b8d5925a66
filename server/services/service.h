/* service.h: what the parts of a running server share, and how a front end is added: it gets a struct service, and a
 * row in the table of server.c.
 * Ownership: the server closes its ports and TLS contexts itself. */
#pragma once

#include <limits.h>

#include "amqp/amqp.h"
#include "core/http/websocket.h"
#include "core/net/listener.h"
#include "mgmt/http/sign_on.h"
#include "mgmt/mgmt.h"
#include "mgmt/plugins.h"
#include "protocols/amqp10/amqp10_protocol.h"
#include "protocols/mqtt/mqtt_protocol.h"
#include "protocols/stomp/stomp_protocol.h"
#include "protocols/stream/stream_protocol.h"
#include "server/config/config.h"
#include "server/services/bridge_service.h"
#include "server/services/cluster_link.h"
#include "server/services/control.h"
#include "store/disk/system_disk.h"

enum tls_use {
    TLS_FOR_CLIENTS,
    TLS_FOR_API,
    TLS_FOR_METRICS,
    TLS_FOR_WEBSOCKETS, /* One for each enum web_protocol. */
    TLS_USE_COUNT = TLS_FOR_WEBSOCKETS + WEB_PROTOCOL_COUNT
};

/* A kind of port. It has either `accept`, for a protocol on links, or `handle`, for HTTP. */
struct port_kind {
    const char *label;    /* As in "started TCP listener". It is unique. */
    const char *protocol; /* As in struct endpoint. */
    const struct tls_context *tls;
    void *context;
    listener_callback *accept;
    const struct socket_config *socket;
    void (*handle)(void *context, struct http_request *request);
    size_t body_limit;
};

struct port {
    struct port_kind kind;
    struct sockaddr_storage address; /* As configured. */
    struct address bound;
    /* One of these two is set while the port is open. */
    struct listener *links;
    struct http_server *http;
};

/* The process outlives its broker, which `rabbitmqctl stop_app` stops and `start_app` starts again. */
enum server_state { SERVER_BOOTING, SERVER_RUNNING, SERVER_STOPPED };

struct server {
    const struct config *config;
    const char *data_directory;
    char node_name[MESH_TEXT_MAX + 1];
    uint64_t memory_total;
    struct reactor reactor;
    struct system_disk disk;
    struct disk_watch {
        struct watch watch;
        struct thread_pool *worker;
    } disk_watches[DISK_WORKER_COUNT];
    struct watch terminate, interrupt, hangup;
    struct auth_chain auth;
    struct sign_on sign_on;
    struct store *store;
    struct object_store *object_store; /* NULL if none is configured. */
    struct broker *broker;
    enum server_state state;
    bool stopping;        /* The broker is to stop. */
    bool restarts;        /* It is then to start again. */
    bool terminating;     /* The process is to end. */
    const char *trial_of; /* For --check-config, the real data directory; see trial.h. Otherwise NULL. */
    bool listeners_suspended;
    bool withholds_amqp; /* Its ports open last, because scripts take them as the sign that the broker is ready. */
    bool needs_healing;  /* This start is given up, because a queue's log is damaged. */
    uint64_t plugins;
    char *plugins_file;
    struct control control;
    char joined_peer[MESH_TEXT_MAX + 1]; /* Empty unless the node is joining; see joining.h. */

    struct tls_options tls_options[TLS_USE_COUNT];
    struct tls_context tls[TLS_USE_COUNT]; /* Zeroed where no listener needs one. */
    struct ring endpoints;                 /* Holds struct endpoint. */
    struct ring ports;                     /* Holds struct port. */

    struct cluster_link cluster_link;
    struct amqp_server amqp;
    struct amqp10_server amqp10;
    struct stream_server streams;
    struct mqtt_server mqtt;
    struct stomp_server stomp;
    struct websocket_server websockets[WEB_PROTOCOL_COUNT];
    struct mgmt mgmt;
    struct bridge_service bridges;
};

/* All but `prepare` and `list_ports` may be NULL. Once any service has been prepared, all are, and all are closed. */
struct service {
    /* Runs when the broker is ready, and before any port is open. */
    bool (*prepare)(struct server *server, struct error *err);
    /* Calls ports_want() for each port that should be open. */
    void (*list_ports)(struct server *server, struct ring *ports);
    /* Runs whenever its ports may have changed. */
    void (*ports_changed)(struct server *server);
    /* The connections of its clients. When the broker stops, they get a moment to close in order. */
    struct connection_set *(*connections)(struct server *server);
    /* Ends what is left, without waiting. */
    void (*close)(struct server *server);
};

extern const struct service tiering_service, mgmt_service, stream_service, mqtt_service, stomp_service, amqp_service,
    bridge_service;
/* In the order in which their ports open; ends with NULL. */
extern const struct service *const services[];

/* Whether the plugin is enabled, or the configuration names its listeners. */
static inline bool server_runs_plugin(const struct server *server, enum plugin plugin)
{
    return (plugins_with_dependencies(server->plugins) | server->config->configured_plugins) & PLUGIN_BIT(plugin);
}

/* Starts or stops the event exchange, as the plugins say. */
void server_update_events(struct server *server);

/* In amqp_service.c, for every protocol that takes logins. */
struct login_options server_login_options(const struct config *config);

/* In websocket_service.c. `accept` gets each link that has become a WebSocket. */
void websocket_service_open(struct server *server, enum web_protocol protocol, listener_callback *accept,
                            void *context);
void websocket_service_list_ports(struct server *server, enum web_protocol protocol, struct ring *ports);

/* In tiering_service.c. Opens the server's object store, if it has one. */
struct tiering_options tiering_service_open(struct server *server);

/* In ports.c. */
void ports_want(struct ring *ports, const struct listeners *listeners, struct port_kind kind);
/* Opens and closes ports until they are those that the services want. After a failure some may be missing. */
bool ports_update(struct server *server, struct error *err);
/* Checks, without taking any port, that the addresses are this machine's and that no two are the same. */
bool ports_check(struct server *server, struct error *err);
/* The first open port of that protocol, or NULL. */
const struct port *ports_find(const struct server *server, const char *protocol);
void ports_close(struct server *server);
/* Reads the certificates of all listeners. */
bool ports_open_tls(struct server *server, struct error *err);
void ports_reload_tls(struct server *server);
void ports_close_tls(struct server *server);

/* In server.c. Runs the loop until a request that has just been started completes, or the broker is told to stop. */
bool server_await(struct server *server, struct request *request, struct error *err);
/* Runs the loop until the flag is set or, for NULL, all clients have gone, or for that many milliseconds. */
void server_run_until(struct server *server, const bool *flag, uint64_t timeout);

/* In mgmt_service.c. The first imports the files, and the second what the configuration names, if that is due. */
bool server_import(struct server *server, const struct ring *paths, struct error *err);
bool server_load_definitions(struct server *server, struct error *err);
