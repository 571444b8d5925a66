#include "mgmt/http/forwarding.h"

#include "broker/broker.h"
#include "broker/model/nodes.h"
#include "mgmt/http/call.h"

enum { BODY_SIZE_MAX = 64 * 1024 };

/* Each is followed by the sender's number for the call, as a varint. */
enum forwarded_frame_kind {
    FORWARDED_REQUEST = 1, /* u8 method, then the path, the query and the body, each after its size as a u32. */
    FORWARDED_ANSWER,      /* u16 status, then the body. */
};

struct sent_call {
    struct list in_mgmt;
    struct http_request *request;
    uint64_t node, number;
};

struct received_call {
    struct http_request request;
    struct list in_mgmt;
    struct mgmt *mgmt;
    uint64_t node, number;
    struct bytes frame; /* The request borrows from it. */
    struct buffer answer;
};

static struct mesh *mesh_of(const struct mgmt *mgmt)
{
    return &broker_cluster(mgmt->broker)->mesh;
}

static struct buffer *begin_frame(struct mgmt *mgmt, uint64_t node, enum forwarded_frame_kind kind, uint64_t number)
{
    struct buffer *out = mesh_begin(mesh_of(mgmt), node, MESH_FORWARDED_CALLS);
    if (out) {
        buffer_add_u8(out, (uint8_t)kind);
        buffer_add_varint(out, number);
    }
    return out;
}

/* ---- The node that was named ---- */

static struct received_call *received_of(struct http_request *request)
{
    return CONTAINER_OF(request, struct received_call, request);
}

static void free_received(struct received_call *call)
{
    list_remove(&call->in_mgmt);
    bytes_free(call->frame);
    buffer_free(&call->answer);
    free(call);
}

static void abandon_received(struct received_call *call)
{
    if (call->request.abandoned)
        call->request.abandoned(call->request.user);
    free_received(call);
}

static const char *find_no_header(struct http_request *request, const char *name)
{
    return NULL;
}

static void drop_header(struct http_request *request, const char *name, const char *value)
{
}

static void send_answer(struct http_request *request, int status, struct bytes body)
{
    struct received_call *call = received_of(request);
    struct buffer *out = begin_frame(call->mgmt, call->node, FORWARDED_ANSWER, call->number);
    if (out) {
        buffer_add_u16(out, (uint16_t)status);
        buffer_add(out, buffer_bytes(&call->answer));
        buffer_add(out, body);
        mesh_end(mesh_of(call->mgmt));
    }
    free_received(call);
}

/* The routes that are forwarded have short answers. */
static bool keep_part(struct http_request *request, struct bytes part, struct task *drained)
{
    buffer_add(&received_of(request)->answer, part);
    loop_yield(broker_loop(received_of(request)->mgmt->broker), drained);
    return true;
}

static void send_failure(struct http_request *request)
{
    received_of(request)->answer.size = 0;
    send_answer(request, STATUS_INTERNAL_ERROR, BYTES(""));
}

static enum mesh_result take_request(struct mgmt *mgmt, uint64_t node, uint64_t number, struct bytes frame)
{
    static const struct http_transport transport = {find_no_header, drop_header,  send_answer,
                                                    keep_part,      send_failure, NULL};
    struct received_call *call = xmalloc(sizeof *call);
    *call = (struct received_call){
        .request.transport = &transport, .mgmt = mgmt, .node = node, .number = number, .frame = bytes_copy(frame)};
    struct scanner in = scanner_of(call->frame);
    call->request.method = (enum http_method)scan_u8(&in);
    call->request.path = scan_long(&in);
    call->request.query = scan_long(&in);
    call->request.body = scan_long(&in);
    if (!scanner_done(&in) || call->request.method >= HTTP_METHOD_COUNT || !mgmt->options.handle_forwarded) {
        free_received(call);
        return MESH_MALFORMED;
    }
    list_add(&mgmt->received_calls, &call->in_mgmt);
    mgmt->options.handle_forwarded(mgmt->options.context, &call->request);
    return MESH_HANDLED;
}

/* ---- The node that was asked ---- */

static void free_sent(void *user)
{
    struct sent_call *call = user;
    list_remove(&call->in_mgmt);
    free(call);
}

static void refuse(struct mgmt *mgmt, struct http_request *request, struct bytes node, const char *cause)
{
    api_reply_error(api_begin(mgmt, request), STATUS_UNAVAILABLE, "unreachable",
                    "cannot reach the node %.*s from %s: %s", BYTES_ARGS(node), broker_options(mgmt->broker)->node_name,
                    cause);
}

static bool concerns_one_node(struct bytes path)
{
    return bytes_equal(path, BYTES("/api/node")) || bytes_start_with(path, BYTES("/api/node/")) ||
           bytes_start_with(path, BYTES("/api/health/")) || bytes_equal(path, BYTES("/api/version"));
}

static const struct cluster_node *find_node(struct broker *broker, struct bytes given)
{
    struct bytes host = bytes_of(broker_options(broker)->node_name);
    bytes_take_word(&host, '@');
    LIST_EACH (node, broker_nodes(broker), struct cluster_node, in_broker)
        if (!node_is_forgotten(node) && node_name_matches(node->name, given, host))
            return node;
    return NULL;
}

static void send_request(struct mgmt *mgmt, struct http_request *request, uint64_t node)
{
    struct sent_call *call = xmalloc(sizeof *call);
    *call = (struct sent_call){.request = request, .node = node, .number = ++mgmt->last_query_id};
    list_add(&mgmt->sent_calls, &call->in_mgmt);
    request->abandoned = free_sent;
    request->user = call;
    struct buffer *out = begin_frame(mgmt, node, FORWARDED_REQUEST, call->number);
    buffer_add_u8(out, (uint8_t)request->method);
    buffer_add_long(out, request->path);
    buffer_add_long(out, request->query);
    buffer_add_long(out, request->body);
    mesh_end(mesh_of(mgmt));
}

void forwarding_handle(struct mgmt *mgmt, struct http_request *request, struct bytes name)
{
    const struct cluster_node *node = find_node(mgmt->broker, name);
    const struct peer *peer = node ? mesh_find(mesh_of(mgmt), node->id) : NULL;
    if (!peer)
        refuse(mgmt, request, name, node ? "it is down" : "it is not in this cluster");
    else if (!concerns_one_node(request->path))
        mgmt_handle_operator(mgmt, request);
    else if (peer->version < FEATURE_VERSION_2)
        refuse(mgmt, request, name, "it runs an older release; run the command on its own machine");
    else if (request->body.size > BODY_SIZE_MAX)
        refuse(mgmt, request, name, "the request is too large");
    else
        send_request(mgmt, request, node->id);
}

/* ---- As a service of the mesh ---- */

static enum mesh_result receive(struct mesh_service *service, struct peer *peer, struct scanner *in)
{
    struct mgmt *mgmt = CONTAINER_OF(service, struct mgmt, forwarding);
    uint8_t kind = scan_u8(in);
    uint64_t number = scan_varint(in);
    if (kind == FORWARDED_REQUEST)
        return take_request(mgmt, peer->node.id, number, in->rest);
    uint16_t status = scan_u16(in);
    if (kind != FORWARDED_ANSWER || status < STATUS_OK)
        return MESH_MALFORMED;
    LIST_EACH (call, &mgmt->sent_calls, struct sent_call, in_mgmt) {
        struct http_request *request = call->request;
        if (call->number == number && call->node == peer->node.id) {
            free_sent(call);
            http_reply(request, status, in->rest);
        }
    }
    return MESH_HANDLED;
}

static void on_peer(struct mesh_service *service, const struct peer *peer, bool up)
{
    struct mgmt *mgmt = CONTAINER_OF(service, struct mgmt, forwarding);
    if (up)
        return;
    LIST_EACH (call, &mgmt->received_calls, struct received_call, in_mgmt)
        if (call->node == peer->node.id)
            abandon_received(call);
    LIST_EACH (call, &mgmt->sent_calls, struct sent_call, in_mgmt) {
        struct http_request *request = call->request;
        if (call->node == peer->node.id) {
            free_sent(call);
            refuse(mgmt, request, bytes_of(peer->node.name), "it has gone down");
        }
    }
}

void forwarding_open(struct mgmt *mgmt)
{
    list_init(&mgmt->sent_calls);
    list_init(&mgmt->received_calls);
    mgmt->forwarding = (struct mesh_service){receive, on_peer};
    mesh_of(mgmt)->services[MESH_FORWARDED_CALLS] = &mgmt->forwarding;
}

void forwarding_close(struct mgmt *mgmt)
{
    LIST_EACH (call, &mgmt->received_calls, struct received_call, in_mgmt)
        abandon_received(call);
    mesh_of(mgmt)->services[MESH_FORWARDED_CALLS] = NULL;
}
