#include "broker/remote/proxy.h"

#include "broker/model/state.h"

/* Milliseconds that a call waits for the queue to have a leader. Publishes and consumers wait for ever. */
enum { CALL_TIMEOUT = 10000 };

static const struct declared_queue *declared_of(const struct proxy *proxy)
{
    return declared_queue_of(&proxy->queue);
}

static bool is_classic(const struct proxy *proxy)
{
    return !traits_of(proxy->queue.identity).is_replicated;
}

static bool describe_down(const struct proxy *proxy, struct error *err)
{
    const struct queue_identity *identity = proxy->queue.identity;
    return error_set(err, ERROR_NOT_FOUND, "home node '%s' of %s%s is down or inaccessible",
                     node_name(proxy->broker, declared_of(proxy)->home), identity->spec.durable ? "durable " : "",
                     identity->label);
}

bool proxy_check_home(const struct proxy *proxy, struct error *err)
{
    return !is_classic(proxy) || mesh_is_up(proxy->end.mesh, declared_of(proxy)->home) || describe_down(proxy, err);
}

/* ---- Calls ---- */

static void fail_call(struct proxy *proxy, struct request *request, const struct error *err)
{
    request->err = *err;
    request_complete(request, proxy->broker->loop);
}

static void fail_calls(struct proxy *proxy, const struct error *err)
{
    LIST_EACH (request, &proxy->calls, struct request, done.link)
        fail_call(proxy, request, err);
}

static void on_timeout(struct timer *timer)
{
    struct proxy *proxy = CONTAINER_OF(timer, struct proxy, timeout);
    struct error err;
    error_format(&err, ERROR_INVALID, "%s has had no leader for %d s; a majority of its members must be up",
                 proxy->queue.identity->label, CALL_TIMEOUT / 1000);
    if (!proxy->end.node)
        fail_calls(proxy, &err);
}

static void start_timeout(struct proxy *proxy)
{
    if (!proxy->end.node && !list_empty(&proxy->calls) && !timer_is_set(&proxy->timeout))
        timer_set(proxy->broker->loop, &proxy->timeout, CALL_TIMEOUT);
}

static void send_query(struct proxy *proxy, const struct query *query)
{
    struct buffer *out = remote_begin(&proxy->end, REMOTE_ASK, NUMBERS(query->request.awaited, query->kind));
    if (!out)
        return;
    buffer_add(out, buffer_bytes(&query->question));
    mesh_end(proxy->end.mesh);
}

/* A fence's conditions wait in its request's count. */
enum { FENCE_IF_UNUSED = 1, FENCE_IF_EMPTY = 2 };

static void send_call(struct proxy *proxy, struct request *request)
{
    enum call_kind kind = call_kind_of(request);
    if (kind == CALL_ASK)
        send_query(proxy, CONTAINER_OF(request, struct query, request));
    else if (kind == CALL_GET)
        remote_send(&proxy->end, REMOTE_GET, NUMBERS(proxy_consumer_number(request->consumer), request->awaited));
    else if (kind == CALL_FENCE)
        remote_send(&proxy->end, REMOTE_FENCE,
                    NUMBERS(request->awaited, request->count & FENCE_IF_UNUSED, request->count & FENCE_IF_EMPTY));
    else if (kind != CALL_ATTACH)
        remote_send(&proxy->end, kind == CALL_PURGE ? REMOTE_PURGE : REMOTE_CATCH_UP, NUMBERS(request->awaited));
}

void proxy_send_held_calls(struct proxy *proxy)
{
    LIST_EACH (request, &proxy->calls, struct request, done.link)
        if (request->awaited >= proxy->first_held_call)
            send_call(proxy, request);
    proxy->first_held_call = 0;
}

void proxy_call(struct proxy *proxy, enum call_kind kind, struct request *request)
{
    if (!proxy->end.node && !proxy_check_home(proxy, &request->err)) {
        request_complete(request, proxy->broker->loop);
        return;
    }
    proxy_connect(proxy);
    request->awaited = ++proxy->last_number * CALL_KIND_COUNT + kind;
    list_add(&proxy->calls, &request->done.link);
    if (!proxy->first_held_call && proxy->sent_count < proxy->unconfirmed.count)
        proxy->first_held_call = request->awaited;
    if (!proxy->first_held_call)
        send_call(proxy, request);
    start_timeout(proxy);
}

void proxy_fence(struct queue *handle, struct delete_conditions conditions, struct request *request)
{
    request->count = (conditions.if_unused ? FENCE_IF_UNUSED : 0U) | (conditions.if_empty ? FENCE_IF_EMPTY : 0U);
    proxy_call(proxy_of(handle), CALL_FENCE, request);
}

static void take_answer(struct proxy *proxy, struct scanner *in)
{
    uint64_t number = scan_varint(in), count = scan_varint(in);
    proxy->counts.ready = scan_varint(in);
    proxy->counts.unacked = scan_varint(in);
    proxy->counts.consumers = (uint32_t)scan_varint(in);
    proxy->counts.ready_size = scan_varint(in);
    proxy->counts.dead_letters = scan_varint(in);
    struct bytes answer = scan_long(in);
    LIST_EACH (request, &proxy->calls, struct request, done.link) {
        if (request->awaited != number)
            continue;
        if (call_kind_of(request) == CALL_ASK)
            buffer_add(&CONTAINER_OF(request, struct query, request)->answer, answer);
        request->err = remote_scan_error(in);
        if (call_kind_of(request) == CALL_GET) {
            proxy_take_end_of_drain(request);
            return;
        }
        request->count = count;
        request_complete(request, proxy->broker->loop);
        return;
    }
}

static void purge(struct queue *queue, struct request *request)
{
    proxy_call(proxy_of(queue), CALL_PURGE, request);
}

static void catch_up(struct queue *queue, struct request *request)
{
    proxy_call(proxy_of(queue), CALL_CATCH_UP, request);
}

static void ask(struct queue *queue, struct query *query)
{
    proxy_call(proxy_of(queue), CALL_ASK, &query->request);
}

static struct queue_counts count(struct queue *queue)
{
    return proxy_of(queue)->counts;
}

/* ---- The session ---- */

void proxy_connect(struct proxy *proxy)
{
    uint64_t leader = declared_of(proxy)->leader;
    if (proxy->end.node || !mesh_is_up(proxy->end.mesh, leader))
        return;
    proxy->end.node = leader;
    proxy->end.session++;
    timer_cancel(proxy->broker->loop, &proxy->timeout);
    proxy_set_link(proxy, remote_link_to(proxy->broker, leader));
    remote_send(&proxy->end, REMOTE_OPEN, NUMBERS(proxy->confirmed + 1));
    proxy_attach_all(proxy);
    proxy->first_held_call = 1;
    proxy_send_publishes(proxy);
}

/* Consumers stay attached while the home node is only silent, so that a pause of that node costs them nothing. */
static void give_up(struct proxy *proxy)
{
    struct error err;
    describe_down(proxy, &err);
    proxy_refuse_unconfirmed(proxy, &err);
    fail_calls(proxy, &err);
    uint64_t home = declared_of(proxy)->home;
    if (!mesh_is_up(proxy->end.mesh, home) && !node_is_silent(proxy->broker, home))
        proxy_drop_consumers(proxy);
}

/* `answered` tells whether the proxy server may have acted on what was sent. */
static void disconnect(struct proxy *proxy, bool answered)
{
    struct error err;
    proxy->end.node = 0;
    proxy_set_link(proxy, NULL);
    proxy_reset_consumers(proxy);
    if (answered && is_classic(proxy))
        give_up(proxy);
    error_format(&err, ERROR_INVALID, "the leader of %s changed during the purge", proxy->queue.identity->label);
    LIST_EACH (request, &proxy->calls, struct request, done.link)
        if (answered && call_kind_of(request) == CALL_PURGE)
            fail_call(proxy, request, &err);
    start_timeout(proxy);
}

static bool is_in_use(const struct proxy *proxy)
{
    return proxy->unconfirmed.count || proxy->consumers.count || !list_empty(&proxy->calls);
}

void proxy_note_leader(struct queue *handle)
{
    struct proxy *proxy = proxy_of(handle);
    struct error down;
    if (proxy->end.node &&
        (proxy->end.node != declared_of(proxy)->leader || !mesh_is_up(proxy->end.mesh, proxy->end.node)))
        disconnect(proxy, true);
    if (!proxy->end.node && !proxy_check_home(proxy, &down))
        give_up(proxy);
    if (is_in_use(proxy))
        proxy_connect(proxy);
}

bool proxy_receive(struct queue *handle, uint64_t node, enum remote_kind kind, uint64_t session, struct scanner *in)
{
    struct proxy *proxy = proxy_of(handle);
    if (node != proxy->end.node || session != proxy->end.session)
        return true;
    if (kind == REMOTE_CLOSED) {
        /* The node announces it if it serves again. */
        placement_set_leader(proxy->broker, declared_queue_of(handle), 0);
        disconnect(proxy, scan_varint(in));
    } else if (kind == REMOTE_CONFIRM) {
        return proxy_take_confirm(proxy, in);
    } else if (kind == REMOTE_SETTLED) {
        proxy_answer_settlements(proxy, scan_varint(in), true);
    } else if (kind == REMOTE_ANSWER) {
        take_answer(proxy, in);
    } else {
        return proxy_receive_for_consumer(proxy, kind, in);
    }
    return true;
}

/* ---- Opening and closing ---- */

static void close_proxy(struct queue *queue, bool delete)
{
    struct proxy *proxy = proxy_of(queue);
    proxy->end.node = 0;
    proxy_close_publishes(proxy, delete);
    proxy_answer_settlements(proxy, UINT64_MAX, delete);
    queue_fail_requests(queue, &proxy->calls);
    proxy_drop_consumers(proxy);
    ring_free(&proxy->settlements);
    timer_cancel(proxy->broker->loop, &proxy->timeout);
    free(proxy);
}

struct queue *proxy_open(struct broker *broker, struct declared_queue *queue)
{
    static const struct queue_ops ops = {
        .publish = proxy_publish,
        .await_room = proxy_await_room,
        .attach = proxy_attach,
        .purge = purge,
        .catch_up = catch_up,
        .ask = ask,
        .count = count,
        .close = close_proxy,
    };
    struct proxy *proxy = xmalloc(sizeof *proxy);
    *proxy = (struct proxy){
        .queue = {.ops = &ops, .host = &broker->host, .identity = &queue->identity},
        .broker = broker,
        .end = {.mesh = &broker->cluster.mesh, .queue_id = queue->identity.id},
        .timeout.fire = on_timeout,
        .settlements = RING_OF(struct confirm_token),
    };
    proxy_init_publishes(proxy);
    list_init(&proxy->calls);
    list_init(&proxy->consumer_order);
    return &proxy->queue;
}
