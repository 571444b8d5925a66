#include <unistd.h>

#include "broker/broker.h"
#include "broker/model/nodes.h"
#include "broker/ops/cluster_admin.h"
#include "core/base/file.h"
#include "core/base/logger.h"
#include "core/net/control_socket.h"
#include "mgmt/http/call.h"
#include "mgmt/http/forwarding.h"
#include "server/joining.h"
#include "server/services/service.h"

static const char *const state_names[] = {"booting", "running", "stopped"};

static void reply(struct http_request *request, enum status status, json_t *body)
{
    struct buffer text = {0};
    if (body)
        document_write(&text, body);
    http_reply(request, (int)status, buffer_bytes(&text));
    buffer_free(&text);
    json_decref(body);
}

static void reply_with_result(struct http_request *request, bool ok, const struct error *err)
{
    if (ok)
        reply(request, STATUS_NO_CONTENT, NULL);
    else
        reply(request, STATUS_BAD_REQUEST,
              json_pack("{ss so}", "error", "bad_request", "reason", document_text(bytes_of(err->text))));
}

static struct bytes own_host(const struct server *server)
{
    struct bytes host = bytes_of(server->node_name);
    bytes_take_word(&host, '@');
    return host;
}

/* ---- Starting and stopping ---- */

static void on_stop(struct timer *timer)
{
    CONTAINER_OF(timer, struct server, control.stop)->stopping = true;
}

void control_stop_broker(struct server *server, bool restarts)
{
    server->restarts = restarts;
    server->control.stop.fire = on_stop;
    timer_set(&server->reactor.loop, &server->control.stop, 0);
}

static bool change_state(struct server *server, struct fields *in)
{
    enum { RUNNING, STOPPED, TERMINATED };
    static const char *const names[] = {"running", "stopped", "terminated", NULL};
    size_t wanted = fields_word(in, "state", names);
    if (in->failed)
        return false;
    if (wanted == RUNNING && server->state == SERVER_STOPPED) {
        server->state = SERVER_BOOTING;
    } else if (wanted == TERMINATED || (wanted == STOPPED && server->state != SERVER_STOPPED)) {
        /* A stop_app must not cancel a SIGTERM that came before it. */
        server->terminating |= wanted == TERMINATED;
        control_stop_broker(server, false);
    }
    return true;
}

static json_t *describe_state(const struct server *server)
{
    bool is_stopping = timer_is_set(&server->control.stop) || (server->stopping && server->state != SERVER_STOPPED);
    json_t *state = json_object();
    document_set_string(state, "name", server->node_name);
    document_set_string(state, "state", is_stopping ? "stopping" : state_names[server->state]);
    document_set_string(state, "failure", server->control.failure.text);
    document_set_string(state, "plugins_file", server->plugins_file);
    document_set_count(state, "os_pid", (uint64_t)getpid());
    return state;
}

static bool reset(struct server *server, struct fields *in)
{
    struct control *control = &server->control;
    if (server->state != SERVER_STOPPED)
        return error_set(in->err, ERROR_INVALID,
                         "this command requires the 'rabbit' app to be stopped on the target node. "
                         "Stop it with 'rabbitmqctl stop_app'.");
    if (!joining_reset(&server->disk.disk, in->err))
        return false;
    logger_warning("this node has been reset; its data is in before-join/%s",
                   control->member_names.count > 1 ? ", and its cluster lists it until it rejoins or is forgotten"
                                                   : "");
    file_list_free(&control->member_names);
    control->had_queues = false;
    return true;
}

void control_release_broker(struct server *server)
{
    struct control *control = &server->control;
    file_list_free(&control->member_names);
    LIST_EACH (node, broker_nodes(server->broker), struct cluster_node, in_broker)
        if (!node_is_forgotten(node))
            RING_PUSH(&control->member_names, char *) = xstrdup(node_name(server->broker, node->id));
    control->had_queues = cluster_find_own_data(server->broker) != NULL;
    if (control->http)
        http_abort_open_requests(control->http);
}

/* ---- Joining ---- */

static void forget_join(void *server)
{
    ((struct server *)server)->control.join = NULL;
}

static bool is_member(const struct server *server, struct bytes given)
{
    RING_EACH (name, &server->control.member_names, char *)
        if (server->control.member_names.count > 1 && node_name_matches(bytes_of(*name), given, own_host(server)))
            return true;
    return false;
}

static void join(struct server *server, struct http_request *request, struct fields *in)
{
    struct control *control = &server->control;
    struct bytes given = fields_name(in, "address", FIELD_REQUIRED);
    if (in->failed || is_member(server, given)) {
        reply_with_result(request, !in->failed, in->err);
    } else if (control->join_address || control->had_queues || control->member_names.count > 1) {
        error_format(in->err, ERROR_INVALID,
                     control->join_address
                         ? "another join is under way"
                         : "this node has queues or is in a cluster; run reset first, which sets its data aside");
        reply_with_result(request, false, in->err);
    } else {
        control->join = request;
        control->join_address = mgmt_peer_address(given);
        request->abandoned = forget_join;
        request->user = server;
    }
}

void control_run_join(struct server *server)
{
    struct control *control = &server->control;
    if (!control->join_address)
        return;
    struct error err;
    bool ok = cluster_link_probe(server, control->join_address, &err) &&
              joining_request(&server->disk.disk, control->join_address, &err);
    if (control->join)
        reply_with_result(control->join, ok, &err);
    control->join = NULL;
    free(control->join_address);
    control->join_address = NULL;
}

/* ---- Ports ---- */

static bool update_ports(struct server *server, struct error *err)
{
    return server->state != SERVER_RUNNING || server->stopping || ports_update(server, err);
}

static bool set_listeners(struct server *server, struct fields *in)
{
    bool suspended = fields_boolean(in, "suspended", false);
    if (in->failed)
        return false;
    server->listeners_suspended = suspended;
    logger_warning("the listeners for clients are %s", server->listeners_suspended ? "suspended" : "resumed");
    return update_ports(server, in->err);
}

static bool set_plugins(struct server *server, struct fields *in)
{
    struct bytes text = fields_string(in, "plugins", FIELD_REQUIRED);
    uint64_t plugins;
    if (in->failed || !plugins_parse(text, &plugins, in->err))
        return false;
    server->plugins = plugins;
    if (server->state == SERVER_RUNNING && !server->stopping)
        server_update_events(server);
    return update_ports(server, in->err);
}

/* ---- Requests ---- */

/* Returns false if the request is not one of this file's. */
static bool serve_own_route(struct server *server, struct http_request *request)
{
    static const struct {
        enum http_method method;
        const char *path;
        bool (*act)(struct server *server, struct fields *in);
    } routes[] = {{HTTP_PUT, "/api/node/state", change_state},
                  {HTTP_POST, "/api/node/reset", reset},
                  {HTTP_PUT, "/api/node/listeners", set_listeners},
                  {HTTP_PUT, "/api/node/plugins", set_plugins}};
    size_t i = 0;
    while (i < LENGTH(routes) &&
           (routes[i].method != request->method || !bytes_equal(request->path, bytes_of(routes[i].path))))
        i++;
    bool joins = server->state == SERVER_STOPPED && bytes_equal(request->path, BYTES("/api/node/join"));
    if (i == LENGTH(routes) && !joins)
        return false;
    struct error err;
    json_t *body = request->body.size ? document_parse(request->body, &err) : json_object();
    struct fields in = fields_of(body, &err);
    if (joins)
        join(server, request, &in);
    else
        reply_with_result(request, !in.failed && routes[i].act(server, &in), &err);
    json_decref(body);
    return true;
}

void control_handle(void *context, struct http_request *request)
{
    struct server *server = context;
    const char *node = http_header(request, FORWARDING_HEADER);
    bool is_serving = server->state == SERVER_RUNNING && !server->stopping;
    bool is_for_other = node && !node_name_matches(bytes_of(server->node_name), bytes_of(node), own_host(server));
    if (is_for_other && is_serving) {
        forwarding_handle(&server->mgmt, request, bytes_of(node));
    } else if (!is_for_other && request->method == HTTP_GET && bytes_equal(request->path, BYTES("/api/node/state"))) {
        reply(request, STATUS_OK, describe_state(server));
    } else if (is_for_other || !serve_own_route(server, request)) {
        if (is_serving)
            mgmt_handle_operator(&server->mgmt, request);
        else
            reply(request, STATUS_UNAVAILABLE,
                  json_pack("{ss so}", "error", "not_running", "reason",
                            json_sprintf("the broker of %s is %s", server->node_name,
                                         server->state == SERVER_STOPPED
                                             ? "stopped; start it with 'rabbitmqctl start_app'"
                                             : "not running or has not fully booted yet")));
    }
}

bool control_open(struct server *server, struct error *err)
{
    int descriptor = control_socket_listen(server->data_directory);
    if (descriptor < 0)
        return error_set(err, ERROR_INTERNAL, "cannot listen on %s/" CONTROL_SOCKET_NAME ": %s", server->data_directory,
                         strerror(-descriptor));
    server->control.http =
        http_open(&server->reactor, descriptor, (struct http_options){NULL, DOCUMENT_SIZE_MAX, control_handle, server});
    return true;
}

void control_close(struct server *server)
{
    struct control *control = &server->control;
    timer_cancel(&server->reactor.loop, &control->stop);
    file_list_free(&control->member_names);
    free(control->join_address);
    if (!control->http)
        return;
    http_close(control->http);
    control_socket_remove(server->data_directory);
}
