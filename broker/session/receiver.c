#include "broker/session/receiver.h"

#include "broker/auth/access.h"
#include "broker/model/node_limits.h"
#include "broker/ops/operations.h"
#include "broker/ops/stream_access.h"
#include "broker/remote/reply_queue.h"
#include "broker/session/client_events.h"
#include "policy/spelling.h"

/* A consumer counts as this size and that of its arguments. */
#define CONSUMER_SIZE KIB
#define CONSUMERS_SIZE_MAX (128 * MIB)

static struct session_consumer *own_of(struct consumer *consumer)
{
    return CONTAINER_OF(consumer, struct session_consumer, consumer);
}

/* first_part() and next_part() iterate over a super stream's consumer. Any other consumer is its own only part. */
static struct session_consumer *first_part(struct session_consumer *own)
{
    return own->partitions ? LIST_FIRST(&own->partitions->parts, struct session_consumer, in_partitions) : own;
}

static struct session_consumer *next_part(const struct session_consumer *part)
{
    size_t offset = offsetof(struct session_consumer, in_partitions);
    return part->partitions ? list_item_at(&part->partitions->parts, part->in_partitions.next, offset) : NULL;
}

void session_consumer_count(const struct session_consumer *own, enum counter counter, uint64_t amount)
{
    session_count_use(own->receiver->session, own->consumer.queue, counter, amount);
}

static void count_deliveries(struct task *task)
{
    struct session_consumer *own = CONTAINER_OF(task, struct session_consumer, count);
    enum counter counter = own->consumer.options.no_ack ? COUNT_DELIVER_NO_ACK : COUNT_DELIVER;
    task_cancel(task);
    session_consumer_count(own, counter, own->uncounted);
    if (!own->consumer.queue)
        session_count_for_type(own->receiver->session, own->queue_type, counter, own->uncounted);
    own->uncounted = 0;
}

/* ---- Ending ---- */

static void destroy(struct session_consumer *own)
{
    if (!consumer_pulls(&own->consumer))
        own->receiver->session->connection->consumers_size -= CONSUMER_SIZE + own->arguments.size;
    if (own->uncounted)
        count_deliveries(&own->count);
    queue_detach(&own->consumer);
    list_remove(&own->in_receiver);
    list_remove(&own->in_partitions);
    if (own->partitions && list_empty(&own->partitions->parts))
        free(own->partitions);
    bytes_free(own->tag);
    bytes_free(own->queue_name);
    bytes_free(own->arguments);
    free(own);
}

void session_consumer_release(struct session_consumer *own)
{
    if (!own->active && own->unsettled == 0 && !own->owner)
        destroy(own);
}

static void deactivate(struct session_consumer *own)
{
    if (own->active && own->by_tag.key.data) {
        hash_remove(&own->receiver->tags, &own->by_tag);
        session_protocol_counts(own->receiver->session)->consumers--;
        client_event_consumer(own, false);
    }
    if (own->active && own->takes_replies)
        own->receiver->session->reply_queue = NULL;
    own->active = false;
    task_cancel(&own->resume);
    queue_cancel(&own->consumer);
}

static void end_consumer(struct session_consumer *own)
{
    for (struct session_consumer *part = first_part(own), *next; part; part = next) {
        next = next_part(part);
        deactivate(part);
        session_consumer_release(part);
    }
}

void receiver_cancel(struct receiver *receiver, struct bytes tag)
{
    struct session_consumer *own = HASH_FIND(&receiver->tags, tag, struct session_consumer, by_tag);
    if (own)
        end_consumer(own);
}

void receiver_detach(struct session_consumer *own)
{
    struct receiver *receiver = own->receiver;
    if (receiver->pending == own)
        receiver->pending = receiver->unanswered = NULL;
    deactivate(own);
    session_consumer_requeue_all(own);
    own->owner = NULL;
    session_consumer_release(own);
    /* The timer stops when it fails a consumer. */
    if (receiver->unacked.count && !timer_is_set(&receiver->timer))
        receiver_start_ack_timer(receiver);
}

void receiver_cancel_all(struct receiver *receiver)
{
    LIST_EACH (own, &receiver->consumers, struct session_consumer, in_receiver)
        deactivate(own);
}

void receiver_close(struct receiver *receiver)
{
    receiver_cancel_all(receiver);
    receiver_finish_slices(receiver);
    LIST_EACH (own, &receiver->consumers, struct session_consumer, in_receiver)
        destroy(own);
    receiver->pending = NULL;
    id_table_free(&receiver->unacked);
    if (timer_is_set(&receiver->timer))
        timer_cancel(receiver_loop(receiver), &receiver->timer);
}

void receiver_recheck_permissions(struct receiver *receiver)
{
    struct error err;
    LIST_EACH (own, &receiver->consumers, struct session_consumer, in_receiver) {
        const struct queue *queue = own->consumer.queue;
        const struct client *client = receiver->session->client;
        if (!own->active || consumer_pulls(&own->consumer))
            continue;
        /* Direct replies need no permission, but they too end with the token. */
        if (own->takes_replies ? client_check_expiry(client, &err)
                               : !queue || client_recheck_access(client, ACCESS_READ, DESTINATION_QUEUE,
                                                                 queue->identity->spec.name, &err))
            continue;
        receiver->ops->failed(own, &err);
        return;
    }
}

/* ---- Shared prefetch ---- */

static void resume(struct task *task)
{
    queue_resume(&CONTAINER_OF(task, struct session_consumer, resume)->consumer);
}

/* Waiters are ordered by their last delivery, so that no queue can keep the pool to itself. */
static void await_pool(struct session_consumer *own)
{
    struct list *waiters = &own->pool->waiters, *place = waiters;
    task_cancel(&own->resume);
    while (place->previous != waiters &&
           CONTAINER_OF(place->previous, struct session_consumer, resume.link)->last_tag > own->last_tag)
        place = place->previous;
    list_add(place, &own->resume.link);
}

/* A consumer that still has no room goes straight back on the list. */
void prefetch_pool_resume(struct prefetch_pool *pool)
{
    struct list resumed;
    list_init(&resumed);
    list_move_all(&resumed, &pool->waiters);
    for (struct task *task; (task = LIST_POP(&resumed, struct task, link));)
        resume(task);
}

void receiver_share_prefetch(struct receiver *receiver, uint16_t limit)
{
    struct prefetch_pool *pool = &receiver->shared;
    pool->limit = limit;
    /* These consumers can now run out of room while the connection has some. */
    LIST_EACH (own, &receiver->consumers, struct session_consumer, in_receiver) {
        if (limit && own->active && own->pool == pool && own->consumer.window != &pool->window) {
            own->consumer.window = &pool->window;
            queue_resume(&own->consumer);
        }
    }
    prefetch_pool_resume(pool);
}

void receiver_set_blocked(struct receiver *receiver, bool is_blocked)
{
    receiver->is_blocked = is_blocked;
    if (!is_blocked)
        list_move_all(&receiver_loop(receiver)->soon, &receiver->blocked);
}

/* ---- What a queue calls ---- */

static bool has_room(struct consumer *consumer)
{
    struct session_consumer *own = own_of(consumer);
    if (own->link && (own->receiver->is_blocked || link_congested(own->link))) {
        struct connection *connection = own->receiver->session->connection;
        task_cancel(&own->resume);
        list_add(own->receiver->is_blocked ? &own->receiver->blocked : &connection->drain_waiters, &own->resume.link);
        return false;
    }
    bool is_full = own->pool && own->pool->limit && own->pool->used >= own->pool->limit;
    if (is_full)
        await_pool(own);
    return !is_full;
}

static void add_unacked(struct session_consumer *own, const struct delivery *delivery)
{
    struct receiver *receiver = own->receiver;
    struct connection *connection = receiver->session->connection;
    /* Sending early brings the acks for the first half of the prefetch back while the second half is being made. */
    if (own->consumer.options.prefetch && own->unsettled == own->consumer.options.prefetch / 2)
        link_send_early(connection->link);
    struct sent_delivery *sent = id_table_add(&receiver->unacked, receiver->last_tag);
    sent->consumer = own;
    sent->id = delivery->id;
    sent->offset = delivery->offset;
    sent->time = connection ? connection->loop->now - receiver->unread_time : 0;
    if (connection && !timer_is_set(&receiver->timer))
        receiver_start_ack_timer(receiver);
    own->unsettled++;
    if (own->pool)
        own->pool->used++;
}

static void deliver(struct consumer *consumer, const struct delivery *delivery)
{
    struct session_consumer *own = own_of(consumer);
    struct receiver *receiver = own->receiver;
    own->last_tag = ++receiver->last_tag;
    if (consumer_pulls(consumer))
        session_consumer_count(own, consumer->options.no_ack ? COUNT_GET_NO_ACK : COUNT_GET, 1);
    else if (own->uncounted++ == 0)
        loop_defer(receiver_loop(receiver), &own->count);
    if (delivery->redelivered)
        session_consumer_count(own, COUNT_REDELIVER, 1);
    if (own->vhost->tracer)
        tracer_deliver(session_trace_source(receiver->session), consumer->queue, delivery);
    if (!consumer->options.no_ack)
        add_unacked(own, delivery);
    receiver->ops->deliver(own, own->last_tag, delivery);
}

static void dropped(struct consumer *consumer, const struct error *cause)
{
    struct session_consumer *own = own_of(consumer);
    struct receiver *receiver = own->receiver;
    if (cause && !consumer_pulls(consumer))
        receiver->ops->failed(own, cause);
    /* A pending consumer stays: either its request fails, or receiver_start() or receiver_end_pull() follows. */
    if (receiver->pending && first_part(receiver->pending) == first_part(own))
        return;
    if (!cause && own->active)
        receiver->ops->cancelled(own);
    end_consumer(own);
}

static const struct consumer_ops consumer_ops = {.has_room = has_room, .deliver = deliver, .dropped = dropped};

/* ---- Attaching ---- */

static bool attach_to_replies(struct session_consumer *own, struct error *err)
{
    struct session *session = own->receiver->session;
    /* An AMQP 1.0 client learns the address from its link, and so may have several. */
    if (session->reply_queue && !own->consumer.options.grants_credit)
        return error_set(err, ERROR_INVALID, "reply consumer already set");
    if (!client_check_expiry(session->client, err) || !reply_queue_attach(session->client, &own->consumer, err))
        return false;
    own->takes_replies = true;
    session->reply_queue = own->consumer.queue;
    return true;
}

static struct session_consumer *attach(struct receiver *receiver, struct bytes queue, struct consumer consumer,
                                       const struct consume_request *wanted, struct error *err)
{
    /* A consumer that pulls lasts only as long as its deliveries, and those have their own bound. */
    struct connection *bounded = consumer_pulls(&consumer) ? NULL : receiver->session->connection;
    if (bounded && bounded->consumers_size >= CONSUMERS_SIZE_MAX) {
        error_format(err, ERROR_INVALID,
                     "the connection has too many consumers: at 1 KiB each and their arguments, they take %zu MiB",
                     CONSUMERS_SIZE_MAX / MIB);
        return NULL;
    }
    const struct connection *connection = receiver->session->connection;
    struct session_consumer *own = xmalloc(sizeof *own);
    *own = (struct session_consumer){.consumer = consumer,
                                     .receiver = receiver,
                                     .link = connection ? connection->link : NULL,
                                     .vhost = receiver->session->client->vhost,
                                     .count.run = count_deliveries,
                                     .resume.run = resume,
                                     .active = true};
    bool wants_replies = bounded && bytes_equal(queue, REPLY_PSEUDO_QUEUE);
    bool is_attached = wants_replies
                           ? attach_to_replies(own, err)
                           : broker_attach(receiver->session->client, queue, &own->consumer, wanted->arguments, err);
    if (!is_attached) {
        free(own);
        return NULL;
    }
    if (bounded) {
        own->queue_type = own->consumer.queue->identity->spec.type;
        own->tag = bytes_copy(wanted->tag);
        own->arguments = wanted->arguments.size ? bytes_copy(wanted->arguments) : own->arguments;
        own->pool = traits_of(own->consumer.queue->identity).takes_shared_prefetch ? &receiver->shared : NULL;
        bounded->consumers_size += CONSUMER_SIZE + own->arguments.size;
    }
    list_add(&receiver->consumers, &own->in_receiver);
    return own;
}

static bool is_repeated(const struct ring *streams, size_t index)
{
    for (size_t i = 0; i < index; i++)
        if (RING_AT(streams, struct declared_queue *, i) == RING_AT(streams, struct declared_queue *, index))
            return true;
    return false;
}

/* Returns the first part. */
static struct session_consumer *attach_to_partitions(struct receiver *receiver, const struct ring *streams,
                                                     struct consumer consumer, const struct consume_request *wanted,
                                                     struct error *err)
{
    struct session_consumer *first = NULL;
    if (!broker_check_readable(receiver->session->client, streams, err))
        return NULL;
    for (size_t i = 0; i < streams->count; i++) {
        if (is_repeated(streams, i))
            continue;
        consumer.partition = (uint16_t)(i + 1);
        struct bytes stream = RING_AT(streams, struct declared_queue *, i)->identity.spec.name;
        struct session_consumer *part = attach(receiver, stream, consumer, wanted, err);
        if (!part) {
            if (first)
                end_consumer(first);
            return NULL;
        }
        if (!first) {
            first = part;
            first->partitions = xmalloc(sizeof *first->partitions);
            *first->partitions = (struct partition_set){.pool.limit = consumer.options.prefetch};
            list_init(&first->partitions->parts);
            list_init(&first->partitions->pool.waiters);
        }
        part->partitions = first->partitions;
        part->pool = &part->partitions->pool;
        part->consumer.window = &part->pool->window;
        list_add(&part->partitions->parts, &part->in_partitions);
    }
    return first;
}

bool receiver_consume(struct receiver *receiver, const struct consume_request *wanted, struct error *err)
{
    struct session *session = receiver->session;
    if (!node_limits_check_consumer(session->client->broker, receiver->tags.count, err))
        return false;
    /* These consumers can run out of room while the connection has some. */
    bool has_own_window = receiver->shared.limit || wanted->options.grants_credit;
    struct consumer consumer = {
        .ops = &consumer_ops,
        .options = wanted->options,
        .window = has_own_window ? &receiver->shared.window : &session->connection->window,
        .rank = broker_next_rank(session->client->broker),
    };
    consumer.options.shares_prefetch = receiver->shared.limit != 0;
    struct ring streams = RING_OF(struct declared_queue *);
    receiver->pending = !wanted->options.grants_credit &&
                                broker_find_partitions(session->client, wanted->queue, wanted->arguments, &streams)
                            ? attach_to_partitions(receiver, &streams, consumer, wanted, err)
                            : attach(receiver, wanted->queue, consumer, wanted, err);
    ring_free(&streams);
    receiver->unanswered = receiver->pending;
    if (!receiver->pending)
        return false;
    hash_add(&receiver->tags, &receiver->pending->by_tag, receiver->pending->tag);
    session_protocol_counts(session)->consumers++;
    receiver->pending->queue_name = bytes_copy(wanted->queue);
    client_event_consumer(receiver->pending, true);
    const struct queue_identity *queue = receiver->pending->consumer.queue->identity;
    spelling_check_consumer(wanted->arguments, traits_of(queue).keeps_consumed, queue->label);
    return true;
}

bool receiver_is_attaching(struct receiver *receiver)
{
    struct session_consumer *part = receiver->unanswered;
    while (part && (!part->consumer.queue || queue_attach_is_final(&part->consumer)))
        part = next_part(part);
    return (receiver->unanswered = part) != NULL;
}

void receiver_await_attach(struct receiver *receiver, struct request *request)
{
    queue_await_attach(&receiver->unanswered->consumer, request);
    receiver->unanswered = next_part(receiver->unanswered);
}

void receiver_start(struct receiver *receiver)
{
    struct session_consumer *lost = NULL;
    for (struct session_consumer *part = receiver->pending; part; part = next_part(part)) {
        queue_resume(&part->consumer);
        lost = part->consumer.queue ? lost : part;
    }
    receiver->pending = NULL;
    /* A part was dropped between the queue's answer and now. */
    if (lost)
        dropped(&lost->consumer, NULL);
}

bool receiver_pull(struct receiver *receiver, struct bytes queue, bool no_ack, uint32_t count, struct request *request)
{
    struct consumer consumer = {.ops = &consumer_ops, .options.no_ack = no_ack, .mode = CONSUMER_PULL};
    receiver->pending =
        attach(receiver, queue, consumer, &(struct consume_request){.arguments = BYTES("")}, &request->err);
    if (receiver->pending)
        queue_drain(&receiver->pending->consumer, count, request);
    return receiver->pending != NULL;
}

void receiver_end_pull(struct receiver *receiver, bool found_empty)
{
    if (found_empty)
        session_consumer_count(receiver->pending, COUNT_GET_EMPTY, 1);
    end_consumer(receiver->pending);
    receiver->pending = NULL;
}

void receiver_init(struct receiver *receiver, struct session *session, const struct receiver_ops *ops)
{
    *receiver = (struct receiver){.ops = ops, .session = session, .unacked = ID_TABLE_OF(struct sent_delivery)};
    list_init(&receiver->consumers);
    list_init(&receiver->shared.waiters);
    list_init(&receiver->blocked);
}
