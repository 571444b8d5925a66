/* The consumers of a gateway. A delivery needs room in three places: the consumer's credit, the window that it shares
 * with the other consumers of its connection, and the link. */
#include "broker/remote/absent_consumers.h"
#include "broker/broker.h"
#include "broker/remote/proxy_server.h"

/* Sizes from which a message goes through the link's cache: in any case, and for a stream with several readers. */
enum { CACHED_SIZE_MIN = 64 * 1024, CACHED_STREAM_SIZE_MIN = 512 };

/* This end of a struct delivery_window. */
struct gateway_window {
    struct hash_link by_id;
    uint64_t id;
    size_t guest_count;
    uint64_t in_flight; /* Bytes sent to its consumers that they are not known to have taken. */
    struct room_waiters waiters;
};

struct guest {
    struct consumer consumer;
    struct gateway_session *session;
    struct hash_link by_number;
    uint64_t number;
    uint64_t sent, taken, credit; /* Bytes. */
    uint64_t delivered;
    struct gateway_window *window; /* May be NULL. */
    struct task resume;
    bool was_served, is_cancelled;
    uint64_t waiting_get; /* The number of a call that waits for room on the link, or zero. */
};

static struct guest *guest_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct guest, consumer);
}

static struct broker *broker_of(const struct gateway_session *session)
{
    return declared_queue_of(session->queue)->vhost->broker;
}

/* ---- Windows ---- */

static void free_room(struct guest *guest, uint64_t size)
{
    struct gateway_window *window = guest->window;
    window->in_flight -= size;
    if (window->in_flight < REMOTE_DELIVERY_WINDOW)
        room_waiters_wake(&window->waiters, guest->session->end.mesh->loop);
}

static void leave_window(struct guest *guest)
{
    struct gateway_window *window = guest->window;
    task_cancel(&guest->resume);
    if (!window)
        return;
    free_room(guest, guest->sent - guest->taken);
    guest->window = NULL;
    if (--window->guest_count > 0)
        return;
    hash_remove(&guest->session->link->windows, &window->by_id);
    free(window);
}

static void join_window(struct guest *guest, uint64_t id)
{
    struct hash_table *windows = &guest->session->link->windows;
    struct gateway_window *window = HASH_FIND(windows, hash_key_u64(&id), struct gateway_window, by_id);
    if (!window) {
        window = xmalloc(sizeof *window);
        *window = (struct gateway_window){.id = id};
        room_waiters_init(&window->waiters);
        hash_add(windows, &window->by_id, hash_key_u64(&window->id));
    }
    window->guest_count++;
    window->in_flight += guest->sent - guest->taken;
    guest->window = window;
}

static bool take_credit(struct guest *guest, struct scanner *in)
{
    guest->credit = scan_varint(in);
    uint64_t taken = in->rest.size ? scan_varint(in) : guest->taken, window = in->rest.size ? scan_varint(in) : 0;
    if (taken < guest->taken || taken > guest->sent)
        return false;
    if (guest->window && guest->window->id != window)
        leave_window(guest);
    if (guest->window)
        free_room(guest, taken - guest->taken);
    guest->taken = taken;
    if (window && !guest->window && !guest->is_cancelled)
        join_window(guest, window);
    /* One that waits for room keeps its place. */
    if (!task_waiting(&guest->resume))
        queue_resume(&guest->consumer);
    return true;
}

/* ---- What the queue calls ---- */

static bool has_room(struct consumer *consumer)
{
    struct guest *guest = guest_of(consumer);
    if (consumer->polls)
        return true;
    if (guest->sent >= guest->credit)
        return false;
    if (guest->window && guest->window->in_flight >= REMOTE_DELIVERY_WINDOW) {
        room_waiters_add(&guest->window->waiters, &guest->resume, guest->was_served);
        return false;
    }
    return remote_link_check_room(guest->session->link, &guest->resume, guest->was_served);
}

static bool may_go_to_others(const struct gateway_session *session, uint64_t size)
{
    bool has_other_readers = session->queue->identity->spec.type == QUEUE_STREAM && session->consumers.count > 1;
    return size >= (has_other_readers ? CACHED_STREAM_SIZE_MIN : CACHED_SIZE_MIN);
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct guest *guest = guest_of(consumer);
    struct gateway_session *session = guest->session;
    uint64_t size = remote_cost(delivery->message);
    guest->sent += size;
    guest->delivered++;
    guest->was_served = true;
    if (guest->window)
        guest->window->in_flight += size;
    remote_link_count(session->link, size);
    uint64_t numbers[] = {guest->number, delivery->redelivered, delivery->remaining, delivery->offset, 0};
    size_t last = LENGTH(numbers) - 1;
    if (session->has_link_cache && may_go_to_others(session, size) &&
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
    const struct guest *guest = guest_of(consumer);
    struct buffer *out = cause ? remote_begin(&guest->session->end, REMOTE_DROPPED, NUMBERS(guest->number)) : NULL;
    if (!out)
        return;
    remote_add_error(out, cause);
    mesh_end(guest->session->end.mesh);
}

/* ---- What the proxy asks ---- */

static void try_get(struct guest *guest)
{
    if (!guest->consumer.queue || !remote_link_check_room(guest->session->link, &guest->resume, false))
        return;
    struct request *request = gateway_begin_call(guest->session, guest->waiting_get);
    guest->waiting_get = 0;
    queue_get(&guest->consumer, request);
}

static void resume(struct task *task)
{
    struct guest *guest = CONTAINER_OF(task, struct guest, resume);
    guest->was_served = false;
    if (guest->waiting_get)
        try_get(guest);
    else
        queue_resume(&guest->consumer);
}

static void stop(struct guest *guest)
{
    gateway_cancel_gets(guest->session, &guest->consumer);
    leave_window(guest);
    guest->is_cancelled = true;
    queue_cancel(&guest->consumer);
}

static void free_guest(struct guest *guest)
{
    stop(guest);
    queue_detach(&guest->consumer);
    hash_remove(&guest->session->consumers, &guest->by_number);
    free(guest);
}

static bool attach_to_queue(struct guest *guest, struct bytes arguments, struct error *err)
{
    struct gateway_session *session = guest->session;
    struct declared_queue *queue = declared_queue_of(session->queue);
    if (queue->leaving)
        return queue_describe_deletion(session->queue, err);
    if (!queue_attach(session->queue, &guest->consumer, arguments, err))
        return false;
    if (!guest->consumer.polls)
        absent_consumers_remove(broker_of(session), queue, session->end.node);
    return true;
}

static void attach(struct gateway_session *session, uint64_t number, struct scanner *in)
{
    static const struct consumer_ops ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};
    uint64_t flags = scan_varint(in), prefetch = scan_varint(in), partition = scan_varint(in), rank = scan_varint(in);
    struct guest *guest = xmalloc(sizeof *guest);
    *guest = (struct guest){.session = session, .number = number, .resume.run = resume};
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
    if (attach_to_queue(guest, in->rest, &err))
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
    stop(guest);
    if (first_unseen < guest->delivered)
        queue_settle(&guest->consumer,
                     &(struct settlement){first_unseen, guest->delivered - first_unseen, .outcome = OUTCOME_RELEASE});
}

bool gateway_receive_for_consumer(struct gateway_session *session, enum remote_kind kind, struct scanner *in)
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
        return take_credit(guest, in);
    case REMOTE_GET:
        guest->waiting_get = guest->consumer.polls ? scan_varint(in) : 0;
        if (guest->waiting_get)
            try_get(guest);
        return true;
    case REMOTE_SETTLE:
        return settle(guest, in);
    case REMOTE_PAUSE_TIMEOUT:
        queue_pause_timeout(&guest->consumer, scan_varint(in));
        return true;
    case REMOTE_CANCEL:
        cancel(guest, scan_varint(in));
        return true;
    case REMOTE_DETACH:
        guest->consumer.is_evicted = in->rest.size && scan_varint(in);
        free_guest(guest);
        return true;
    default:
        return false;
    }
}

/* ---- The end of the session ---- */

bool gateway_has_consumers(const struct gateway_session *session)
{
    HASH_EACH (guest, &session->consumers, struct guest, by_number)
        if (guest->consumer.queue && !guest->consumer.polls && !guest->is_cancelled)
            return true;
    return false;
}

void gateway_close_consumers(struct gateway_session *session)
{
    /* All are cancelled first, so that what one gives back goes to none of the others. */
    HASH_EACH (guest, &session->consumers, struct guest, by_number) {
        guest->consumer.is_cut_off = guest->consumer.is_evicted = true;
        stop(guest);
    }
    HASH_EACH (guest, &session->consumers, struct guest, by_number)
        free_guest(guest);
    hash_free(&session->consumers);
}
