/* The consumers of a proxy server. A delivery needs room in three places: the consumer's allowance, the window that it
 * shares with the other consumers of its connection, and the link. */
#include "broker/model/state.h"
#include "broker/remote/absent_consumers.h"
#include "broker/remote/proxy_server.h"

/* Sizes from which a message goes through the link's cache: in any case, and for a stream with several readers. */
enum { CACHED_SIZE_MIN = 64 * 1024, CACHED_STREAM_SIZE_MIN = 512 };

/* This end of a struct delivery_window. */
struct proxy_server_window {
    struct hash_link by_id;
    uint64_t id;
    size_t consumer_count;
    uint64_t in_flight; /* Bytes sent to its consumers that they are not known to have taken. */
    struct room_waiters waiters;
};

struct remote_consumer {
    struct consumer consumer;
    struct proxy_server_session *session;
    struct hash_link by_number;
    uint64_t number;
    uint64_t sent, taken, allowance; /* Bytes. */
    uint64_t delivered;
    struct proxy_server_window *window; /* May be NULL. */
    struct task resume;
    bool was_served;
    uint64_t waiting_get; /* The number of a call that waits for room on the link, or zero. */
};

static struct remote_consumer *remote_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct remote_consumer, consumer);
}

/* ---- Windows ---- */

static void release_window(struct remote_consumer *remote, uint64_t size)
{
    struct proxy_server_window *window = remote->window;
    window->in_flight -= size;
    if (window->in_flight < REMOTE_DELIVERY_WINDOW)
        room_waiters_wake(&window->waiters, remote->session->end.mesh->loop);
}

static void leave_window(struct remote_consumer *remote)
{
    struct proxy_server_window *window = remote->window;
    task_cancel(&remote->resume);
    if (!window)
        return;
    release_window(remote, remote->sent - remote->taken);
    remote->window = NULL;
    if (--window->consumer_count > 0)
        return;
    hash_remove(&remote->session->link->windows, &window->by_id);
    free(window);
}

static void join_window(struct remote_consumer *remote, uint64_t id)
{
    struct hash_table *windows = &remote->session->link->windows;
    struct proxy_server_window *window = HASH_FIND(windows, hash_key_u64(&id), struct proxy_server_window, by_id);
    if (!window) {
        window = xmalloc(sizeof *window);
        *window = (struct proxy_server_window){.id = id};
        room_waiters_init(&window->waiters);
        hash_add(windows, &window->by_id, hash_key_u64(&window->id));
    }
    window->consumer_count++;
    window->in_flight += remote->sent - remote->taken;
    remote->window = window;
}

static bool take_allowance(struct remote_consumer *remote, struct scanner *in)
{
    remote->allowance = scan_varint(in);
    uint64_t taken = in->rest.size ? scan_varint(in) : remote->taken, window = in->rest.size ? scan_varint(in) : 0;
    if (taken < remote->taken || taken > remote->sent)
        return false;
    if (remote->window && remote->window->id != window)
        leave_window(remote);
    if (remote->window)
        release_window(remote, taken - remote->taken);
    remote->taken = taken;
    if (window && !remote->window && !remote->consumer.is_cancelled)
        join_window(remote, window);
    /* A consumer that waits for room keeps its place among the waiters. */
    if (!task_waiting(&remote->resume))
        queue_resume(&remote->consumer);
    return true;
}

/* ---- What the queue calls ---- */

static bool has_room(struct consumer *consumer)
{
    struct remote_consumer *remote = remote_of(consumer);
    if (consumer_pulls(consumer))
        return true;
    if (remote->sent >= remote->allowance)
        return false;
    if (remote->window && remote->window->in_flight >= REMOTE_DELIVERY_WINDOW) {
        room_waiters_add(&remote->window->waiters, &remote->resume, remote->was_served);
        return false;
    }
    return remote_link_check_room(remote->session->link, &remote->resume, remote->was_served);
}

static bool may_go_to_others(const struct proxy_server_session *session, uint64_t size)
{
    bool has_other_readers = traits_of(session->queue->identity).keeps_consumed && session->consumers.count > 1;
    return size >= (has_other_readers ? CACHED_STREAM_SIZE_MIN : CACHED_SIZE_MIN);
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct remote_consumer *remote = remote_of(consumer);
    struct proxy_server_session *session = remote->session;
    uint64_t size = remote_cost(delivery->message);
    remote->sent += size;
    remote->delivered++;
    remote->was_served = true;
    if (remote->window)
        remote->window->in_flight += size;
    remote_link_count(session->link, size);
    uint64_t failures = consumer->options.grants_credit ? delivery->failure_count : 0;
    uint64_t numbers[] = {remote->number, delivery->redelivered + 2 * failures, delivery->remaining, delivery->offset,
                          0};
    size_t last = LENGTH(numbers) - 1;
    if (session->peer_version >= FEATURE_VERSION_2 && may_go_to_others(session, size) &&
        mesh_is_up(session->end.mesh, session->end.node)) {
        numbers[last] = link_cache_send(&session->link->cache, delivery->message);
        remote_send(&session->end, REMOTE_DELIVER_KEPT, numbers, LENGTH(numbers));
    } else {
        remote_send_message(&session->end, REMOTE_DELIVER, numbers, last, delivery->message);
    }
}

/* Without a cause the queue is going or has lost the lead, and the proxy learns of either in another way. */
static void dropped(struct consumer *consumer, const struct error *cause)
{
    const struct remote_consumer *remote = remote_of(consumer);
    struct buffer *out = cause ? remote_begin(&remote->session->end, REMOTE_DROPPED, NUMBERS(remote->number)) : NULL;
    if (!out)
        return;
    remote_add_error(out, cause);
    mesh_end(remote->session->end.mesh);
}

/* ---- What the proxy asks ---- */

static void try_get(struct remote_consumer *remote)
{
    if (!remote->consumer.queue || !remote_link_check_room(remote->session->link, &remote->resume, false))
        return;
    struct request *request = proxy_server_begin_call(remote->session, remote->waiting_get);
    remote->waiting_get = 0;
    queue_drain(&remote->consumer, 1, request);
}

static void take_get(struct remote_consumer *remote, uint64_t call)
{
    struct consumer *consumer = &remote->consumer;
    if (consumer_pulls(consumer)) {
        remote->waiting_get = call;
        try_get(remote);
    } else if (consumer->options.grants_credit && consumer->queue && !consumer->is_cancelled) {
        queue_await_drained(consumer, proxy_server_begin_call(remote->session, call));
    }
}

static void take_credit(struct remote_consumer *remote, uint64_t limit)
{
    if (remote->consumer.options.grants_credit)
        queue_set_credit(&remote->consumer, (uint32_t)MIN(limit - MIN(remote->delivered, limit), UINT32_MAX));
}

static void resume(struct task *task)
{
    struct remote_consumer *remote = CONTAINER_OF(task, struct remote_consumer, resume);
    remote->was_served = false;
    if (remote->waiting_get)
        try_get(remote);
    else
        queue_resume(&remote->consumer);
}

static void stop(struct remote_consumer *remote)
{
    proxy_server_cancel_gets(remote->session, &remote->consumer);
    leave_window(remote);
    queue_cancel(&remote->consumer);
}

static void free_remote_consumer(struct remote_consumer *remote)
{
    stop(remote);
    queue_detach(&remote->consumer);
    hash_remove(&remote->session->consumers, &remote->by_number);
    free(remote);
}

static bool attach_to_queue(struct remote_consumer *remote, struct bytes arguments, struct error *err)
{
    struct proxy_server_session *session = remote->session;
    struct declared_queue *queue = declared_queue_of(session->queue);
    if (queue->delete_pending)
        return queue_describe_deletion(session->queue, err);
    if (!queue_attach(session->queue, &remote->consumer, arguments, err))
        return false;
    if (!consumer_pulls(&remote->consumer))
        absent_consumers_remove(queue->vhost->broker, queue, session->end.node);
    return true;
}

static enum consumer_mode mode_of(uint64_t flags)
{
    if (flags & (REMOTE_IS_INTERNAL | REMOTE_PULLS))
        return flags & REMOTE_IS_INTERNAL ? CONSUMER_INTERNAL : CONSUMER_PULL;
    return flags & REMOTE_IS_MEMBERSHIP ? CONSUMER_MEMBERSHIP : CONSUMER_PUSH;
}

static void attach(struct proxy_server_session *session, uint64_t number, struct scanner *in)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    uint64_t flags = scan_varint(in), prefetch = scan_varint(in), partition = scan_varint(in), rank = scan_varint(in);
    struct remote_consumer *remote = xmalloc(sizeof *remote);
    *remote = (struct remote_consumer){.session = session, .number = number, .resume.run = resume};
    /* The proxy acknowledges for a client that does not, so that what never reaches it is not lost. */
    bool acks_for_client = (flags & REMOTE_NO_ACK) &&
                           ((flags & REMOTE_GRANTS_CREDIT) || !traits_of(session->queue->identity).keeps_consumed);
    remote->consumer = (struct consumer){
        .ops = &ops,
        .options = {.no_ack = (flags & REMOTE_NO_ACK) && !acks_for_client,
                    .exclusive = flags & REMOTE_EXCLUSIVE,
                    .shares_prefetch = flags & REMOTE_SHARES_PREFETCH,
                    .prefetch = acks_for_client ? 0 : (uint16_t)prefetch,
                    .grants_credit = flags & REMOTE_GRANTS_CREDIT},
        .mode = mode_of(flags),
        .partition = (uint16_t)partition,
        .rank = rank,
    };
    hash_add(&session->consumers, &remote->by_number, hash_key_u64(&remote->number));
    struct error err;
    if (attach_to_queue(remote, in->rest, &err))
        remote_send(&session->end, REMOTE_ATTACHED, NUMBERS(number, remote->consumer.start));
    else
        dropped(&remote->consumer, &err);
}

static bool settle(struct remote_consumer *remote, enum remote_kind kind, struct scanner *in)
{
    struct settlement settlement = {0};
    settlement.first_id = scan_varint(in);
    settlement.count = scan_varint(in);
    uint64_t outcome = scan_varint(in);
    if (outcome > OUTCOME_FAIL || settlement.count > remote->delivered ||
        settlement.first_id > remote->delivered - settlement.count)
        return false;
    settlement.outcome = (enum outcome)outcome;
    settlement.follows = scan_varint(in);
    settlement.token = confirm_tracker_begin(scan_varint(in) ? remote->session->settlements : NULL);
    if (kind == REMOTE_MODIFY) {
        settlement.details.is_release = scan_varint(in);
        settlement.details.annotations = scan_bytes(in, in->rest.size);
    }
    queue_settle(&remote->consumer, &settlement);
    confirm_token_answer(settlement.token, 1, true);
    return true;
}

static void cancel(struct remote_consumer *remote, uint64_t first_unseen)
{
    stop(remote);
    if (first_unseen < remote->delivered)
        queue_settle(&remote->consumer,
                     &(struct settlement){first_unseen, remote->delivered - first_unseen, .outcome = OUTCOME_RELEASE});
}

bool proxy_server_receive_for_consumer(struct proxy_server_session *session, enum remote_kind kind, struct scanner *in)
{
    uint64_t number = scan_varint(in);
    struct remote_consumer *remote =
        HASH_FIND(&session->consumers, hash_key_u64(&number), struct remote_consumer, by_number);
    if (!remote != (kind == REMOTE_ATTACH))
        return false;
    switch (kind) {
    case REMOTE_ATTACH:
        attach(session, number, in);
        return true;
    case REMOTE_ALLOW:
        return take_allowance(remote, in);
    case REMOTE_GET:
        take_get(remote, scan_varint(in));
        return true;
    case REMOTE_CREDIT:
        take_credit(remote, scan_varint(in));
        return true;
    case REMOTE_SETTLE:
    case REMOTE_MODIFY:
        return settle(remote, kind, in);
    case REMOTE_PAUSE_TIMEOUT:
        queue_pause_timeout(&remote->consumer, scan_varint(in));
        return true;
    case REMOTE_CANCEL:
        cancel(remote, scan_varint(in));
        return true;
    case REMOTE_DETACH:
        remote->consumer.exit = in->rest.size && scan_varint(in) ? EXIT_EVICTED : EXIT_BY_CLIENT;
        free_remote_consumer(remote);
        return true;
    default:
        return false;
    }
}

/* ---- The end of the session ---- */

bool proxy_server_has_consumers(const struct proxy_server_session *session)
{
    HASH_EACH (remote, &session->consumers, struct remote_consumer, by_number)
        if (remote->consumer.queue && !consumer_pulls(&remote->consumer) && !remote->consumer.is_cancelled)
            return true;
    return false;
}

void proxy_server_close_consumers(struct proxy_server_session *session)
{
    /* All are cancelled first, so that what one requeues goes to none of the others. */
    HASH_EACH (remote, &session->consumers, struct remote_consumer, by_number) {
        remote->consumer.exit = EXIT_CUT_OFF;
        stop(remote);
    }
    HASH_EACH (remote, &session->consumers, struct remote_consumer, by_number)
        free_remote_consumer(remote);
}
