/* The consumers of a proxy. The node that serves the queue enforces their credit. Deliveries wait here until their
 * consumer has room, and an allowance of bytes bounds how many. A drain asks for one message at a time. */
#include "broker/model/state.h"
#include "broker/remote/proxy.h"
#include "core/message/table.h"
#include "streams/groups/consumer_group.h"

/* Bytes. */
enum { WINDOW = 512 * 1024 };

struct proxy_consumer {
    struct proxy *proxy;
    struct consumer *consumer;
    struct hash_link by_number;
    struct list in_order;
    uint64_t number;
    struct bytes arguments;
    bool started;
    bool attached;   /* The queue has accepted the consumer, in some session. */
    bool in_group;   /* A member of a stream's group, whose position the stream keeps. */
    bool in_session; /* The proxy server has been told of it. */

    /* A delivery's id is its place in the session plus `base`. Lower ones are from earlier sessions. */
    uint64_t base, next_id;
    uint64_t next_offset;           /* Where a stream is to go on in another session; UINT64_MAX until that is known. */
    struct ring arrived;            /* Of struct delivery, each holding its message. */
    uint64_t passed, allowance;     /* Bytes. */
    uint64_t reported;              /* Of the bytes passed, those that the proxy server has been told of. */
    struct delivery_window *window; /* The window that the proxy server knows of. */
    struct list in_window;          /* Linked while some bytes are unreported. */
    struct task deliver_arrived;
    uint64_t credit_limit;       /* As in the last REMOTE_CREDIT. */
    struct request_slot drained; /* Has been answered, and completes after the deliveries that came before that. */
};

uint64_t proxy_consumer_number(const struct consumer *consumer)
{
    return ((const struct proxy_consumer *)consumer->state)->number;
}

static struct request *find_call(const struct proxy_consumer *own)
{
    LIST_EACH (request, &own->proxy->calls, struct request, done.link)
        if (call_kind_of(request) <= CALL_GET && request->consumer == own->consumer)
            return request;
    return NULL;
}

static void count_as_reported(struct proxy_consumer *own)
{
    if (own->window)
        own->window->unreported_size -= own->passed - own->reported;
    own->reported = own->passed;
    list_remove(&own->in_window);
}

/* The proxy server removes dropped deliveries from the window by itself. */
static void drop_arrived(struct proxy_consumer *own)
{
    count_as_reported(own);
    for (size_t i = 0; i < own->arrived.count; i++)
        message_release(RING_AT(&own->arrived, struct delivery, i).message);
    ring_free(&own->arrived);
    task_cancel(&own->deliver_arrived);
}

static void destroy(struct proxy_consumer *own)
{
    drop_arrived(own);
    request_slot_complete(&own->drained, own->proxy->broker->loop, NULL);
    hash_remove(&own->proxy->consumers, &own->by_number);
    list_remove(&own->in_order);
    bytes_free(own->arguments);
    free(own);
}

/* ---- Deliveries ---- */

static void send_settle(struct proxy_consumer *own, struct settlement settlement)
{
    const struct remote_end *end = &own->proxy->end;
    bool has_details = settlement.details.is_release || settlement.details.annotations.size;
    struct buffer *out =
        remote_begin(end, has_details ? REMOTE_MODIFY : REMOTE_SETTLE,
                     NUMBERS(own->number, settlement.first_id - own->base, settlement.count, settlement.outcome,
                             settlement.follows, settlement.token.tracker != NULL));
    if (!out)
        return;
    if (has_details) {
        buffer_add_varint(out, settlement.details.is_release);
        buffer_add(out, settlement.details.annotations);
    }
    mesh_end(end->mesh);
}

static void send_credit(struct proxy_consumer *own)
{
    uint64_t limit = own->next_id - own->base + (uint64_t)own->consumer->credit;
    if (!own->consumer->options.grants_credit || !own->in_session || limit == own->credit_limit)
        return;
    own->credit_limit = limit;
    remote_send(&own->proxy->end, REMOTE_CREDIT, NUMBERS(own->number, limit));
}

static void send_allowance(struct proxy_consumer *own)
{
    count_as_reported(own);
    struct delivery_window *window = own->window = own->consumer->window;
    if (window && !window->id) {
        window->id = ++own->proxy->broker->remote->last_window_id;
        list_init(&window->unreported);
    }
    remote_send(&own->proxy->end, REMOTE_ALLOW,
                NUMBERS(own->number, own->allowance, own->passed, window ? window->id : 0));
}

/* A consumer whose channel has a shared limit gets one at a time, so that it takes little that others could have. */
static void raise_allowance(struct proxy_consumer *own)
{
    struct consumer *consumer = own->consumer;
    uint64_t window = consumer->options.shares_prefetch ? 1 : WINDOW;
    if (!own->in_session || consumer_pulls(consumer))
        return;
    if (own->allowance <= own->passed + window / 2 && !own->arrived.count && consumer_has_room(consumer)) {
        own->allowance = own->passed + window;
        send_allowance(own);
    } else if (own->window != consumer->window) {
        send_allowance(own);
    }
}

static void count_passed(struct proxy_consumer *own, uint64_t size)
{
    own->passed += size;
    if (!own->window)
        return;
    own->window->unreported_size += size;
    list_add(&own->window->unreported, &own->in_window);
}

/* Many consumers can use up their window while each has most of its own allowance left. */
static void reopen_window(struct delivery_window *window)
{
    if (window && window->unreported_size >= REMOTE_DELIVERY_WINDOW / 2)
        LIST_EACH (own, &window->unreported, struct proxy_consumer, in_window)
            send_allowance(own);
}

static bool may_deliver(struct consumer *consumer)
{
    if (consumer->options.grants_credit && consumer->credit <= 0)
        return false;
    return consumer_pulls(consumer) || consumer_has_room(consumer);
}

/* What was on its way when the credit was withdrawn goes back, so that other consumers can have it. */
static void release_arrived(struct proxy_consumer *own)
{
    struct settlement settlement = {own->next_id, own->arrived.count, .outcome = OUTCOME_RELEASE};
    for (struct delivery *delivery; (delivery = ring_first(&own->arrived)); ring_pop(&own->arrived)) {
        count_passed(own, remote_cost(delivery->message));
        message_release(delivery->message);
    }
    own->next_id += settlement.count;
    send_settle(own, settlement);
}

/* A stream's reader outside any group has no state there, so its acks only give it credit. */
static bool settles_only_for_credit(const struct proxy_consumer *own)
{
    return traits_of(own->proxy->queue.identity).keeps_consumed && !own->in_group;
}

static void deliver_arrived(struct task *task)
{
    struct proxy_consumer *own = CONTAINER_OF(task, struct proxy_consumer, deliver_arrived);
    struct consumer *consumer = own->consumer;
    uint64_t first_id = own->next_id;
    for (struct delivery *delivery; (delivery = ring_first(&own->arrived)) && may_deliver(consumer);) {
        delivery->id = own->next_id++;
        if (!own->in_group)
            own->next_offset = delivery->offset + 1;
        count_passed(own, remote_cost(delivery->message));
        consumer_deliver(consumer, delivery);
        message_release(delivery->message);
        ring_pop(&own->arrived);
    }
    if (consumer->options.no_ack && own->next_id > first_id)
        send_settle(own, (struct settlement){first_id, own->next_id - first_id, .outcome = OUTCOME_ACK});
    bool lacks_credit = consumer->options.grants_credit && consumer->credit <= 0;
    if (lacks_credit && own->arrived.count && !traits_of(own->proxy->queue.identity).keeps_consumed)
        release_arrived(own);
    if (lacks_credit || own->arrived.count == 0)
        request_slot_complete(&own->drained, own->proxy->broker->loop, NULL);
    raise_allowance(own);
    reopen_window(own->window);
}

/* Returns NULL, and fails `in`, if the frame has no message. */
static struct message *scan_delivered(const struct proxy *proxy, enum remote_kind kind, struct scanner *in)
{
    if (kind == REMOTE_DELIVER)
        return remote_scan_message(in);
    struct message *kept = link_cache_find(&proxy->link->cache, scan_varint(in));
    if (!kept)
        scanner_fail(in);
    return kept ? message_hold(kept) : NULL;
}

static void take_delivery(struct proxy_consumer *own, enum remote_kind kind, struct scanner *in)
{
    struct loop *loop = own->proxy->broker->loop;
    uint64_t history = scan_varint(in);
    struct delivery delivery = {.redelivered = history % 2, .failure_count = (uint32_t)(history / 2)};
    delivery.remaining = scan_varint(in);
    delivery.offset = scan_varint(in);
    struct request *get = consumer_pulls(own->consumer) ? find_call(own) : NULL;
    if (own->consumer->is_cancelled || (consumer_pulls(own->consumer) && !get) ||
        !(delivery.message = scan_delivered(own->proxy, kind, in)))
        return;
    RING_PUSH(&own->arrived, struct delivery) = delivery;
    if (!get) {
        loop_defer(loop, &own->deliver_arrived);
        return;
    }
    /* Delivered now, because a failover could cut off the answer, and the pull would then be repeated. */
    deliver_arrived(&own->deliver_arrived);
    if (!queue_continue_drain(get, true))
        return;
    request_cancel(get);
    proxy_call(own->proxy, CALL_GET, get);
}

void proxy_take_end_of_drain(struct request *request)
{
    struct proxy_consumer *own = request->consumer->state;
    if (consumer_pulls(own->consumer) || own->arrived.count == 0) {
        queue_continue_drain(request, false);
        return;
    }
    request_cancel(request);
    request_slot_put(&own->drained, request);
    loop_defer(own->proxy->broker->loop, &own->deliver_arrived);
}

/* ---- Sessions ---- */

static void pause_timeout(struct consumer *consumer)
{
    struct proxy_consumer *own = consumer->state;
    if (own->in_session && cluster_supports(&own->proxy->broker->cluster, FEATURE_VERSION_2))
        remote_send(&own->proxy->end, REMOTE_PAUSE_TIMEOUT, NUMBERS(own->number, consumer->is_timeout_paused));
}

static void send_attach(struct proxy_consumer *own)
{
    struct proxy *proxy = own->proxy;
    const struct consumer *consumer = own->consumer;
    uint64_t flags = (consumer_pulls(consumer) ? REMOTE_PULLS : 0U) | (consumer->options.no_ack ? REMOTE_NO_ACK : 0U) |
                     (consumer->options.exclusive ? REMOTE_EXCLUSIVE : 0U) |
                     (consumer->mode == CONSUMER_INTERNAL ? REMOTE_IS_INTERNAL : 0U) |
                     (consumer->options.shares_prefetch ? REMOTE_SHARES_PREFETCH : 0U) |
                     (consumer->options.grants_credit ? REMOTE_GRANTS_CREDIT : 0U) |
                     (consumer->mode == CONSUMER_MEMBERSHIP ? REMOTE_IS_MEMBERSHIP : 0U);
    struct buffer *out =
        remote_begin(&proxy->end, REMOTE_ATTACH,
                     NUMBERS(own->number, flags, consumer->options.prefetch, consumer->partition, consumer->rank));
    if (!out)
        return;
    /* Of two entries under one key, the first counts. */
    if (traits_of(proxy->queue.identity).keeps_consumed && own->next_offset != UINT64_MAX)
        table_add_u64(out, BYTES("x-stream-offset"), FIELD_INT64, own->next_offset);
    buffer_add(out, own->arguments);
    mesh_end(proxy->end.mesh);
    own->in_session = true;
    own->credit_limit = 0;
    send_credit(own);
    if (consumer->is_timeout_paused)
        pause_timeout(own->consumer);
    if (own->started)
        loop_defer(proxy->broker->loop, &own->deliver_arrived);
}

void proxy_attach_all(struct proxy *proxy)
{
    LIST_EACH (own, &proxy->consumer_order, struct proxy_consumer, in_order)
        if (!own->consumer->is_cancelled)
            send_attach(own);
}

void proxy_answer_settlements(struct proxy *proxy, uint64_t count, bool durable)
{
    for (struct confirm_token *token; count > 0 && (token = ring_first(&proxy->settlements)); count--) {
        confirm_token_answer(*token, 1, durable);
        confirm_tracker_release(token->tracker);
        ring_pop(&proxy->settlements);
    }
}

void proxy_reset_consumers(struct proxy *proxy)
{
    proxy_answer_settlements(proxy, UINT64_MAX, false);
    LIST_EACH (own, &proxy->consumer_order, struct proxy_consumer, in_order) {
        drop_arrived(own);
        own->in_session = false;
        own->base = own->next_id;
        if (!settles_only_for_credit(own))
            own->consumer->first_settleable_id = own->base;
        own->passed = own->reported = own->allowance = 0;
        if (own->consumer->ops->interrupted)
            own->consumer->ops->interrupted(own->consumer);
    }
}

static void drop(struct proxy_consumer *own, const struct error *cause)
{
    struct consumer *consumer = own->consumer;
    if (own->in_session)
        remote_send(&own->proxy->end, REMOTE_DETACH, NUMBERS(own->number));
    destroy(own);
    queue_drop_consumer(consumer, cause);
}

void proxy_drop_consumers(struct proxy *proxy)
{
    LIST_EACH (own, &proxy->consumer_order, struct proxy_consumer, in_order)
        drop(own, NULL);
}

static void take_dropped(struct proxy_consumer *own, struct scanner *in)
{
    struct error cause = remote_scan_error(in);
    /* The intact messages before a damaged one still reach the client. */
    if (own->arrived.count)
        deliver_arrived(&own->deliver_arrived);
    struct request *request = find_call(own);
    if (request) {
        request->err = cause;
        request_complete(request, own->proxy->broker->loop);
    }
    bool is_told = request && (consumer_pulls(own->consumer) || call_kind_of(request) == CALL_ATTACH);
    drop(own, is_told ? NULL : &cause);
}

static void take_attached(struct proxy_consumer *own, uint64_t start)
{
    struct request *request = find_call(own);
    own->attached = true;
    if (own->next_offset == UINT64_MAX)
        own->next_offset = start;
    if (request && call_kind_of(request) == CALL_ATTACH)
        request_complete(request, own->proxy->broker->loop);
}

bool proxy_receive_for_consumer(struct proxy *proxy, enum remote_kind kind, struct scanner *in)
{
    uint64_t number = scan_varint(in);
    struct proxy_consumer *own = HASH_FIND(&proxy->consumers, hash_key_u64(&number), struct proxy_consumer, by_number);
    bool delivers = kind == REMOTE_DELIVER || kind == REMOTE_DELIVER_KEPT;
    if (own && delivers)
        take_delivery(own, kind, in);
    else if (own && kind == REMOTE_ATTACHED)
        take_attached(own, scan_varint(in));
    else if (own && kind == REMOTE_DROPPED)
        take_dropped(own, in);
    return delivers || kind == REMOTE_ATTACHED || kind == REMOTE_DROPPED;
}

/* ---- As a queue ---- */

static void await_attach(struct consumer *consumer, struct request *request)
{
    const struct proxy_consumer *own = consumer->state;
    request->consumer = consumer;
    if (own->attached)
        request_complete(request, own->proxy->broker->loop);
    else
        proxy_call(own->proxy, CALL_ATTACH, request);
}

static void resume(struct consumer *consumer)
{
    struct proxy_consumer *own = consumer->state;
    own->started = true;
    /* The allowance is sent at once, so that it goes ahead of whatever the client asks next. */
    send_credit(own);
    raise_allowance(own);
    loop_defer(own->proxy->broker->loop, &own->deliver_arrived);
}

static void drain(struct consumer *consumer, struct request *request)
{
    proxy_call(proxy_of(consumer->queue), CALL_GET, request);
}

/* Deliveries of an earlier session have been requeued, so they cannot be settled any more. */
static void settle(struct consumer *consumer, const struct settlement *settlement)
{
    struct proxy_consumer *own = consumer->state;
    struct confirm_token token = settlement->token;
    uint64_t first_id = MAX(settlement->first_id, own->base), end = settlement->first_id + settlement->count;
    if (settlement->first_id < consumer->first_settleable_id)
        confirm_token_refuse(token);
    if (first_id >= end)
        return;
    if (settles_only_for_credit(own))
        token = (struct confirm_token){0};
    send_settle(own, (struct settlement){first_id, end - first_id, settlement->outcome, token, settlement->follows,
                                         settlement->details});
    if (!token.tracker)
        return;
    confirm_token_expect(token);
    confirm_tracker_hold(token.tracker);
    RING_PUSH(&own->proxy->settlements, struct confirm_token) = token;
}

static void cancel(struct consumer *consumer)
{
    struct proxy_consumer *own = consumer->state;
    drop_arrived(own);
    if (own->in_session)
        remote_send(&own->proxy->end, REMOTE_CANCEL, NUMBERS(own->number, own->next_id - own->base));
}

static void detach(struct consumer *consumer)
{
    struct proxy_consumer *own = consumer->state;
    struct request *request = find_call(own);
    if (request)
        request_cancel(request);
    if (own->in_session)
        remote_send(&own->proxy->end, REMOTE_DETACH, NUMBERS(own->number, consumer->exit != EXIT_BY_CLIENT));
    destroy(own);
}

bool proxy_attach(struct queue *queue, struct consumer *consumer, struct bytes arguments, struct error *err)
{
    static const struct attachment_ops ops = {settle, detach,        await_attach,    resume,
                                              drain,  pause_timeout, .cancel = cancel};
    struct proxy *proxy = proxy_of(queue);
    if (!proxy_check_home(proxy, err))
        return false;
    proxy_connect(proxy);
    struct proxy_consumer *own = xmalloc(sizeof *own);
    *own = (struct proxy_consumer){
        .proxy = proxy,
        .consumer = consumer,
        .number = ++proxy->last_number,
        .arguments = bytes_copy(arguments),
        .in_group = table_string(arguments, GROUP_KEY).size > 0,
        .next_offset = UINT64_MAX,
        .arrived = RING_OF(struct delivery),
        .deliver_arrived.run = deliver_arrived,
    };
    consumer->attachment = &ops;
    consumer->state = own;
    consumer->first_settleable_id = 0;
    hash_add(&proxy->consumers, &own->by_number, hash_key_u64(&own->number));
    list_add(&proxy->consumer_order, &own->in_order);
    send_attach(own);
    return true;
}
