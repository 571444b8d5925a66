/* The serving end of a session: it does to the queue here what a proxy's clients do to the proxy. */
#include "broker/remote/proxy_server.h"

#include "broker/model/state.h"
#include "broker/remote/absent_consumers.h"

struct remote_call {
    struct query query; /* Most use only its request. */
    struct proxy_server_session *session;
    struct list in_session;
    uint64_t number;
};

/* An older node would read REMOTE_MISSED as a confirm. */
static enum remote_outcome outcome_to_send(const struct proxy_server_session *session, enum publish_outcome outcome)
{
    if (outcome == PUBLISH_TAKEN)
        return REMOTE_TAKEN;
    return outcome == PUBLISH_MISSED && session->peer_version >= FEATURE_VERSION_2 ? REMOTE_MISSED : REMOTE_REFUSED;
}

static void send_confirms(struct proxy_server_session *session)
{
    for (struct confirm_run run; confirm_tracker_take(session->publishes, &run);)
        remote_send(&session->end, REMOTE_CONFIRM, NUMBERS(run.last, outcome_to_send(session, run.outcome)));
}

/* ---- Calls ---- */

static void free_call(struct remote_call *call)
{
    query_reset(&call->query);
    list_remove(&call->in_session);
    free(call);
}

static void answer(struct task *task)
{
    struct remote_call *call = CONTAINER_OF(task, struct remote_call, query.request.done);
    struct proxy_server_session *session = call->session;
    struct queue_counts counts = queue_count(session->queue);
    /* The deletion that follows this answer must find the publishes before it confirmed. */
    if (session->queue->is_fenced)
        send_confirms(session);
    struct buffer *out = remote_begin(&session->end, REMOTE_ANSWER,
                                      NUMBERS(call->number, call->query.request.count, counts.ready, counts.unacked,
                                              counts.consumers, counts.ready_size, counts.dead_letters));
    if (out) {
        buffer_add_long(out, buffer_bytes(&call->query.answer));
        remote_add_error(out, &call->query.request.err);
        mesh_end(session->end.mesh);
    }
    free_call(call);
}

struct request *proxy_server_begin_call(struct proxy_server_session *session, uint64_t number)
{
    struct remote_call *call = xmalloc(sizeof *call);
    *call = (struct remote_call){.query.request.done.run = answer, .session = session, .number = number};
    list_add(&session->calls, &call->in_session);
    return &call->query.request;
}

static void ask(struct proxy_server_session *session, struct scanner *in)
{
    struct query *query = CONTAINER_OF(proxy_server_begin_call(session, scan_varint(in)), struct query, request);
    query->kind = (enum query_kind)scan_varint(in);
    buffer_add(&query->question, in->rest);
    queue_ask(session->queue, query);
}

void proxy_server_cancel_gets(struct proxy_server_session *session, const struct consumer *consumer)
{
    LIST_EACH (call, &session->calls, struct remote_call, in_session)
        if (call->query.request.consumer == consumer)
            free_call(call);
}

/* Whoever declares a queue must not be told that it is there if it is about to go. */
static void catch_up(struct proxy_server_session *session, struct request *request)
{
    if (!declared_queue_of(session->queue)->delete_pending && !session->queue->is_fenced) {
        queue_catch_up(session->queue, request);
        return;
    }
    queue_describe_deletion(session->queue, &request->err);
    request_complete(request, session->end.mesh->loop);
}

static void fence(struct proxy_server_session *session, struct scanner *in)
{
    struct declared_queue *queue = declared_queue_of(session->queue);
    struct request *request = proxy_server_begin_call(session, scan_varint(in));
    struct delete_conditions conditions = {.if_unused = scan_varint(in)};
    conditions.if_empty = scan_varint(in);
    fence_raise(queue->vhost->broker, queue, conditions, request);
}

/* ---- Publishing ---- */

/* Holding back confirms is what slows the proxy's publishers. */
static void confirm(struct task *task)
{
    struct proxy_server_session *session = CONTAINER_OF(task, struct proxy_server_session, confirm);
    /* Clients are counted on their own nodes, but the queue's length is sampled here. Before the commit the queue may
     * still be empty, and a sample would make its meter idle again. */
    declared_queue_follow(declared_queue_of(session->queue));
    if (session->congested) {
        session->congested = false;
        queue_await_room(session->queue, task);
        return;
    }
    send_confirms(session);
}

static void confirm_settlements(struct task *task)
{
    struct proxy_server_session *session = CONTAINER_OF(task, struct proxy_server_session, confirm_settlements);
    for (struct confirm_run run; confirm_tracker_take(session->settlements, &run);)
        remote_send(&session->end, REMOTE_SETTLED, NUMBERS(run.count));
}

static void publish(struct proxy_server_session *session, struct scanner *in)
{
    struct message *message = remote_scan_message(in);
    if (!message)
        return;
    struct confirm_token token = confirm_tracker_begin(session->publishes);
    session->congested |= !queue_publish(session->queue, message, token);
    confirm_token_answer(token, 1, true);
    message_release(message);
}

/* ---- Sessions ---- */

static void free_session(struct proxy_server_session *session)
{
    proxy_server_close_consumers(session);
    LIST_EACH (call, &session->calls, struct remote_call, in_session)
        free_call(call);
    confirm_tracker_abandon(session->publishes);
    confirm_tracker_abandon(session->settlements);
    list_remove(&session->in_queue);
    free(session);
}

void proxy_server_close(struct declared_queue *queue, uint64_t node)
{
    LIST_EACH (session, &queue->sessions, struct proxy_server_session, in_queue) {
        if (node != 0 && session->end.node != node)
            continue;
        if (node != 0 && proxy_server_has_consumers(session))
            absent_consumers_add(queue->vhost->broker, queue, node);
        remote_send(&session->end, REMOTE_CLOSED, NUMBERS(true));
        free_session(session);
    }
}

void proxy_server_note_deletion(struct declared_queue *queue)
{
    /* This keeps the loss of its consumers from starting another deletion. */
    queue->delete_pending = true;
    LIST_EACH (session, &queue->sessions, struct proxy_server_session, in_queue) {
        send_confirms(session);
        free_session(session);
    }
}

static void open_session(struct broker *broker, struct declared_queue *queue, const struct peer *peer, uint64_t number,
                         uint64_t first_publish)
{
    struct remote_end end = {&broker->cluster.mesh, peer->node.id, queue->identity.id, number};
    proxy_server_close(queue, peer->node.id);
    if (!declared_queue_is_served_here(queue) || broker->host.stopping) {
        remote_send(&end, REMOTE_CLOSED, NUMBERS(false));
        return;
    }
    struct proxy_server_session *session = xmalloc(sizeof *session);
    *session = (struct proxy_server_session){
        .end = end,
        .link = remote_link_to(broker, peer->node.id),
        .peer_version = peer->version,
        .queue = queue->local,
        .publishes = confirm_tracker_create(broker->loop, &session->confirm),
        .settlements = confirm_tracker_create(broker->loop, &session->confirm_settlements),
        .confirm.run = confirm,
        .confirm_settlements.run = confirm_settlements,
    };
    session->publishes->reported = first_publish - 1;
    session->publishes->node = peer->node.id;
    session->publishes->boot = peer->node.boot;
    list_init(&session->calls);
    list_add(&queue->sessions, &session->in_queue);
}

static bool receive_in_session(struct proxy_server_session *session, enum remote_kind kind, struct scanner *in)
{
    if (kind == REMOTE_PUBLISH)
        publish(session, in);
    else if (kind == REMOTE_PURGE)
        queue_purge(session->queue, proxy_server_begin_call(session, scan_varint(in)));
    else if (kind == REMOTE_CATCH_UP)
        catch_up(session, proxy_server_begin_call(session, scan_varint(in)));
    else if (kind == REMOTE_FENCE)
        fence(session, in);
    else if (kind == REMOTE_ASK)
        ask(session, in);
    else
        return proxy_server_receive_for_consumer(session, kind, in);
    return true;
}

bool proxy_server_receive(struct broker *broker, struct declared_queue *queue, const struct peer *peer,
                          enum remote_kind kind, uint64_t number, struct scanner *in)
{
    if (kind == REMOTE_OPEN) {
        open_session(broker, queue, peer, number, scan_varint(in));
        return true;
    }
    LIST_EACH (session, &queue->sessions, struct proxy_server_session, in_queue)
        if (session->end.node == peer->node.id && session->end.session == number)
            return receive_in_session(session, kind, in);
    return true;
}
