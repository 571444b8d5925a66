/* control.h: the control socket. It is open for as long as the process runs, and passes most requests on to the API. It
 * answers those about the process itself, so they work while the broker boots or is stopped, and on no TCP port:
 *
 *   GET node/state       the node's name, its state, and the path of its enabled_plugins
 *   PUT node/state       {"state": "running" | "stopped" | "terminated"}; the change follows the answer
 *   POST node/reset      sets the data aside; only while the broker is stopped
 *   POST node/join       as in the API, while the broker is stopped
 *   PUT node/listeners   {"suspended": true | false}
 *   PUT node/plugins     {"plugins": the contents of an enabled_plugins file}
 */
#pragma once

#include "core/base/error.h"
#include "mgmt/http/http_server.h"

struct server;

struct control {
    struct http_server *http;
    struct timer stop;
    struct error failure; /* Why the last start failed. */
    /* What the broker had when it stopped. */
    struct ring member_names; /* Holds char pointers. */
    bool had_queues;
    struct http_request *join; /* A request to join that waits for control_run_join(), or NULL. */
    char *join_address;
};

bool control_open(struct server *server, struct error *err);
/* Accepts a control socket that is not open. */
void control_close(struct server *server);
/* As a handler of HTTP requests, whose context is the server. */
void control_handle(void *server, struct http_request *request);

/* Stops the broker after this turn, so that an answer can still be sent. */
void control_stop_broker(struct server *server, bool restarts);
/* Call it when the broker is about to close. It ends the requests that still use the broker. */
void control_release_broker(struct server *server);
/* Call it after each turn while the broker is stopped. */
void control_run_join(struct server *server);
