/* The serving end of a session: it does to the queue here what a proxy's clients do to the proxy. */
#include "broker/broker.h"
#include "message/record.h"

struct session {
    struct list in_queue;
    struct remote_end end;
    struct queue *queue;
    struct publisher *publishes, *settlements;
    struct task confirm, confirm_settlements;
    bool congested;
    struct hash_table consumers;
    struct list calls;
};

struct call {
    struct query query; /* Most use only its request. */
    struct session *session;
    struct list in_session;
    uint64_t number;
};

struct guest {
    struct consumer consumer;
    struct session *session;
    struct hash_link by_number;
    uint64_t number;
    uint64_t sent, credit; /* Bytes. */
    uint64_t delivered;
};

/* ---- Calls ---- */

static void free_call(struct call *call)
{
    query_reset(&call->query);
    list_remove(&call->in_session);
    free(call);
}

static void answer(struct task *task)
{
    struct call *call = CONTAINER_OF(task, struct call, query.request.done);
    struct session *session = call->session;
    struct queue_counts counts = queue_count(session->queue);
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

static struct request *begin_call(struct session *session, uint64_t number)
{
    struct call *call = xmalloc(sizeof *call);
    *call = (struct call){.query.request.done.run = answer, .session = session, .number = number};
    list_add(&session->calls, &call->in_session);
    return &call->query.request;
}

static void ask(struct session *session, struct scanner *in)
{
    struct query *query = CONTAINER_OF(begin_call(session, scan_varint(in)), struct query, request);
    query->kind = (enum query_kind)scan_varint(in);
    buffer_add(&query->question, in->rest);
    queue_ask(session->queue, query);
}

/* ---- Consumers ---- */

static struct guest *guest_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct guest, consumer);
}

static void cancel_gets(struct guest *guest)
{
    LIST_EACH (call, &guest->session->calls, struct call, in_session)
        if (call->query.request.consumer == &guest->consumer)
            free_call(call);
}

static void free_guest(struct guest *guest)
{
    cancel_gets(guest);
    queue_detach(&guest->consumer);
    hash_remove(&guest->session->consumers, &guest->by_number);
    free(guest);
}

static bool has_room(struct consumer *consumer)
{
    return consumer->polls || guest_of(consumer)->sent < guest_of(consumer)->credit;
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct guest *guest = guest_of(consumer);
    const struct remote_end *end = &guest->session->end;
    guest->sent += remote_cost(delivery->message);
    guest->delivered++;
    struct buffer *out = remote_begin(
        end, REMOTE_DELIVER, NUMBERS(guest->number, delivery->redelivered, delivery->remaining, delivery->offset));
    if (!out)
        return;
    record_add(out, delivery->message, (struct record_notes){0});
    mesh_end(end->mesh);
}

/* Without a cause the queue is going or has lost the lead, and the proxy learns of either in another way. */
static void dropped(struct consumer *consumer, const struct error *cause)
{
    const struct guest *guest = guest_of(consumer);
    struct buffer *out = cause ? remote_begin(&guest->session->end, REMOTE_DROPPED, NUMBERS(guest->number)) : NULL;
    if (!out)
        return;
    remote_add_error(out, cause);
    mesh_end(guest->session->end.mesh);
}

static void attach(struct session *session, uint64_t number, struct scanner *in)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    uint64_t flags = scan_varint(in), prefetch = scan_varint(in), partition = scan_varint(in), rank = scan_varint(in);
    struct guest *guest = xmalloc(sizeof *guest);
    *guest = (struct guest){.session = session, .number = number};
    /* The proxy acknowledges for a client that does not, so that what never reaches it is not lost. */
    bool acks_for_client = (flags & REMOTE_NO_ACK) && session->queue->identity->spec.type != QUEUE_STREAM;
    guest->consumer = (struct consumer){
        .ops = &ops,
        .polls = flags & REMOTE_POLLS,
        .sifts = flags & REMOTE_SIFTS,
        .no_ack = (flags & REMOTE_NO_ACK) && !acks_for_client,
        .exclusive = flags & REMOTE_EXCLUSIVE,
        .shares_prefetch = flags & REMOTE_SHARES_PREFETCH,
        .prefetch = acks_for_client ? 0 : (uint16_t)prefetch,
        .is_seat = flags & REMOTE_IS_SEAT,
        .partition = (uint16_t)partition,
        .rank = rank,
    };
    hash_add(&session->consumers, &guest->by_number, hash_key_u64(&guest->number));
    struct error err;
    if (queue_attach(session->queue, &guest->consumer, in->rest, &err))
        remote_send(&session->end, REMOTE_ATTACHED, NUMBERS(number, guest->consumer.start));
    else
        dropped(&guest->consumer, &err);
}

static bool settle(struct guest *guest, struct scanner *in)
{
    struct settlement settlement = {0};
    settlement.first_id = scan_varint(in);
    settlement.count = scan_varint(in);
    uint64_t outcome = scan_varint(in);
    if (outcome > OUTCOME_FAIL || settlement.count > guest->delivered ||
        settlement.first_id > guest->delivered - settlement.count)
        return false;
    settlement.outcome = (enum outcome)outcome;
    settlement.follows = scan_varint(in);
    settlement.receipt = publisher_begin(scan_varint(in) ? guest->session->settlements : NULL);
    queue_settle(&guest->consumer, &settlement);
    receipt_answer(settlement.receipt, 1, true);
    return true;
}

static void cancel(struct guest *guest, uint64_t first_unseen)
{
    cancel_gets(guest);
    queue_cancel(&guest->consumer);
    if (first_unseen < guest->delivered)
        queue_settle(&guest->consumer,
                     &(struct settlement){first_unseen, guest->delivered - first_unseen, .outcome = OUTCOME_RELEASE});
}

static bool receive_for_consumer(struct session *session, enum remote_kind kind, struct scanner *in)
{
    uint64_t number = scan_varint(in);
    struct guest *guest = HASH_FIND(&session->consumers, hash_key_u64(&number), struct guest, by_number);
    if (!guest != (kind == REMOTE_ATTACH))
        return false;
    switch (kind) {
    case REMOTE_ATTACH:
        attach(session, number, in);
        return true;
    case REMOTE_CREDIT:
        guest->credit = scan_varint(in);
        queue_resume(&guest->consumer);
        return true;
    case REMOTE_GET:
        if (guest->consumer.queue && guest->consumer.polls)
            queue_get(&guest->consumer, begin_call(session, scan_varint(in)));
        return true;
    case REMOTE_SETTLE:
        return settle(guest, in);
    case REMOTE_CANCEL:
        cancel(guest, scan_varint(in));
        return true;
    case REMOTE_DETACH:
        free_guest(guest);
        return true;
    default:
        return false;
    }
}

/* ---- Publishing ---- */

/* Holding back confirms is what slows the proxy's publishers. */
static void confirm(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, confirm);
    /* Its clients are counted where they are, but its length is followed here. Before the commit it may still be
     * empty, and a sample would put its meter back to rest. */
    struct declared_queue *queue = declared_queue_of(session->queue);
    meter_follow(&queue->vhost->broker->meters, queue);
    if (session->congested) {
        session->congested = false;
        queue_await_room(session->queue, task);
        return;
    }
    uint64_t last;
    bool accepted;
    while (publisher_take(session->publishes, &last, &accepted))
        remote_send(&session->end, REMOTE_CONFIRM, NUMBERS(last, accepted));
}

static void confirm_settlements(struct task *task)
{
    struct session *session = CONTAINER_OF(task, struct session, confirm_settlements);
    uint64_t last;
    bool accepted;
    for (uint64_t count; (count = publisher_take(session->settlements, &last, &accepted));)
        remote_send(&session->end, REMOTE_SETTLED, NUMBERS(count));
}

static void publish(struct session *session, struct scanner *in)
{
    struct message *message = remote_scan_message(in);
    if (!message)
        return;
    struct receipt receipt = publisher_begin(session->publishes);
    session->congested |= !queue_publish(session->queue, message, receipt);
    receipt_answer(receipt, 1, true);
    message_release(message);
}

/* ---- Sessions ---- */

static void close_session(struct session *session)
{
    /* All are cancelled first, so that what one gives back goes to none of the others. */
    HASH_EACH (guest, &session->consumers, struct guest, by_number) {
        guest->consumer.is_cut_off = true;
        queue_cancel(&guest->consumer);
    }
    HASH_EACH (guest, &session->consumers, struct guest, by_number)
        free_guest(guest);
    LIST_EACH (call, &session->calls, struct call, in_session)
        free_call(call);
    hash_free(&session->consumers);
    publisher_abandon(session->publishes);
    publisher_abandon(session->settlements);
    remote_send(&session->end, REMOTE_CLOSED, NUMBERS(true));
    list_remove(&session->in_queue);
    free(session);
}

void gateway_close(struct declared_queue *queue, uint64_t node)
{
    LIST_EACH (session, &queue->sessions, struct session, in_queue)
        if (node == 0 || session->end.node == node)
            close_session(session);
}

static void open_session(struct broker *broker, struct declared_queue *queue, const struct peer *peer, uint64_t number,
                         uint64_t first_publish)
{
    struct remote_end end = {&broker->cluster.mesh, peer->node.id, queue->identity.id, number};
    gateway_close(queue, peer->node.id);
    if (!declared_queue_is_served_here(queue) || broker->remote.closed) {
        remote_send(&end, REMOTE_CLOSED, NUMBERS(false));
        return;
    }
    struct session *session = xmalloc(sizeof *session);
    *session = (struct session){
        .end = end,
        .queue = queue->local,
        .publishes = publisher_create(broker->loop, &session->confirm),
        .settlements = publisher_create(broker->loop, &session->confirm_settlements),
        .confirm.run = confirm,
        .confirm_settlements.run = confirm_settlements,
    };
    session->publishes->reported = first_publish - 1;
    session->publishes->node = peer->node.id;
    session->publishes->boot = peer->node.boot;
    list_init(&session->calls);
    list_add(&queue->sessions, &session->in_queue);
}

static bool receive_in_session(struct session *session, enum remote_kind kind, struct scanner *in)
{
    if (kind == REMOTE_PUBLISH)
        publish(session, in);
    else if (kind == REMOTE_PURGE)
        queue_purge(session->queue, begin_call(session, scan_varint(in)));
    else if (kind == REMOTE_CATCH_UP)
        queue_catch_up(session->queue, begin_call(session, scan_varint(in)));
    else if (kind == REMOTE_ASK)
        ask(session, in);
    else
        return receive_for_consumer(session, kind, in);
    return true;
}

bool gateway_receive(struct broker *broker, struct declared_queue *queue, const struct peer *peer,
                     enum remote_kind kind, uint64_t number, struct scanner *in)
{
    if (kind == REMOTE_OPEN) {
        open_session(broker, queue, peer, number, scan_varint(in));
        return true;
    }
    LIST_EACH (session, &queue->sessions, struct session, in_queue)
        if (session->end.node == peer->node.id && session->end.session == number)
            return receive_in_session(session, kind, in);
    return true;
}
