/* The publishes of a proxy. It keeps each until it is confirmed, so that it can send it to the next leader. */
#include "broker/model/state.h"
#include "broker/remote/proxy.h"
#include "core/base/logger.h"

/* Bytes of unconfirmed publishes at which senders wait: for one queue, and for all whose sessions share a link. Those
 * without a session count together, apart from the others. */
#define WINDOW (4 * MIB)
#define SHARED_WINDOW (64 * MIB)
/* A sender is told to wait only after its message is taken, so each new connection adds one. Past these sizes, a queue
 * that is stalled takes no more. */
#define STALLED_MAX (32 * MIB)
#define SHARED_STALLED_MAX (2 * SHARED_WINDOW)

enum { STALL_TIME = 3000 /* Milliseconds without a confirm. */ };

struct unconfirmed {
    struct message *message;
    struct confirm_token token;
};

static size_t *shared_size(const struct proxy *proxy)
{
    return proxy->link ? &proxy->link->unconfirmed_size : &proxy->broker->remote->sessionless_size;
}

static bool exceeds(const struct proxy *proxy, size_t own, size_t shared)
{
    return proxy->unconfirmed_size >= own || (proxy->unconfirmed_size > 0 && *shared_size(proxy) >= shared);
}

static bool is_congested(const struct proxy *proxy)
{
    return exceeds(proxy, WINDOW, SHARED_WINDOW);
}

static bool is_overfull(const struct proxy *proxy)
{
    return exceeds(proxy, STALLED_MAX, SHARED_STALLED_MAX) &&
           (!proxy->link || proxy->broker->loop->now >= proxy->waiting_since + STALL_TIME);
}

static void report_refusal(struct proxy *proxy, const char *cause)
{
    proxy->queue.host->losses.refused++;
    logger_limited(LOGGER_WARNING, "refused a message: %s", cause);
}

/* ---- Sending ---- */

void proxy_send_publishes(struct proxy *proxy)
{
    if (!proxy->link)
        return;
    for (bool served = false; proxy->sent_count < proxy->unconfirmed.count; served = true) {
        if (proxy->sent_size >= WINDOW || !remote_link_check_room(proxy->link, &proxy->send, served))
            return;
        const struct message *message = RING_AT(&proxy->unconfirmed, struct unconfirmed, proxy->sent_count++).message;
        proxy->sent_size += remote_cost(message);
        remote_link_count(proxy->link, remote_cost(message));
        remote_send_message(&proxy->end, REMOTE_PUBLISH, NULL, 0, message);
    }
    if (proxy->first_held_call)
        proxy_send_held_calls(proxy);
}

static void send_more(struct task *task)
{
    proxy_send_publishes(CONTAINER_OF(task, struct proxy, send));
}

void proxy_set_link(struct proxy *proxy, struct remote_link *link)
{
    *shared_size(proxy) -= proxy->unconfirmed_size;
    proxy->link = link;
    *shared_size(proxy) += proxy->unconfirmed_size;
    proxy->sent_count = proxy->sent_size = 0;
    proxy->waiting_since = proxy->broker->loop->now;
    task_cancel(&proxy->send);
}

/* A dead letter that its source would drop if it were refused, although both queues are meant to keep it. */
static bool waits_for_home(const struct proxy *proxy, const struct message *message)
{
    return proxy->queue.identity->spec.durable && (message->flags & MESSAGE_AT_MOST_ONCE) &&
           (message->flags & MESSAGE_PERSISTENT);
}

/* A sender with confirms learns of the refusal and can retry. Any other is made to wait, so that it loses no more. */
static bool refuse_overflow(struct proxy *proxy, struct confirm_token token)
{
    proxy->queue.host->losses.refused++;
    logger_limited(LOGGER_WARNING, "refused a message: %s is unavailable, and %zu MiB of publishes wait for it",
                   proxy->queue.identity->label, proxy->unconfirmed_size / MIB);
    confirm_token_mark_missed(token);
    return token.tracker != NULL;
}

bool proxy_publish(struct queue *queue, struct message *message, struct confirm_token token)
{
    struct proxy *proxy = proxy_of(queue);
    struct error err;
    if (!proxy->link && !waits_for_home(proxy, message) && !proxy_check_home(proxy, &err)) {
        report_refusal(proxy, err.text);
        confirm_token_refuse(token);
        return true;
    }
    proxy_connect(proxy);
    if (is_overfull(proxy))
        return refuse_overflow(proxy, token);
    confirm_token_expect(token);
    confirm_tracker_hold(token.tracker);
    if (proxy->unconfirmed.count == 0)
        proxy->waiting_since = proxy->broker->loop->now;
    RING_PUSH(&proxy->unconfirmed, struct unconfirmed) = (struct unconfirmed){message_hold(message), token};
    proxy->unconfirmed_size += remote_cost(message);
    *shared_size(proxy) += remote_cost(message);
    proxy_send_publishes(proxy);
    return !is_congested(proxy);
}

void proxy_await_room(struct queue *queue, struct task *task)
{
    struct proxy *proxy = proxy_of(queue);
    list_add(is_congested(proxy) ? &proxy->waiters : &proxy->broker->loop->soon, &task->link);
}

/* ---- Answering ---- */

static struct unconfirmed *first_of(const struct proxy *proxy)
{
    return ring_first(&proxy->unconfirmed);
}

/* The caller must have answered the confirm token. */
static void release_first(struct proxy *proxy)
{
    struct unconfirmed first = *first_of(proxy);
    size_t size = remote_cost(first.message);
    ring_pop(&proxy->unconfirmed);
    proxy->confirmed++;
    proxy->unconfirmed_size -= size;
    *shared_size(proxy) -= size;
    if (proxy->sent_count > 0) {
        proxy->sent_count--;
        proxy->sent_size -= size;
    }
    message_release(first.message);
    confirm_tracker_release(first.token.tracker);
}

static void wake_waiters(struct proxy *proxy)
{
    list_move_all(&proxy->broker->loop->soon, &proxy->waiters);
}

bool proxy_take_confirm(struct proxy *proxy, struct scanner *in)
{
    uint64_t last = scan_varint(in), outcome = scan_varint(in);
    if (in->failed || outcome > REMOTE_MISSED)
        return false;
    for (; proxy->confirmed < last && proxy->sent_count > 0; release_first(proxy)) {
        if (outcome == REMOTE_MISSED)
            confirm_token_mark_missed(first_of(proxy)->token);
        confirm_token_answer(first_of(proxy)->token, 1, outcome != REMOTE_REFUSED);
    }
    proxy->waiting_since = proxy->broker->loop->now;
    proxy_send_publishes(proxy);
    if (!is_congested(proxy))
        wake_waiters(proxy);
    return true;
}

/* A classic queue keeps no note of what it has been sent, so only what may be repeated is sent to it again. */
void proxy_refuse_unconfirmed(struct proxy *proxy, const struct error *cause)
{
    for (size_t left = proxy->unconfirmed.count; left > 0; left--) {
        struct unconfirmed first = *first_of(proxy);
        if (waits_for_home(proxy, first.message)) {
            ring_pop(&proxy->unconfirmed);
            RING_PUSH(&proxy->unconfirmed, struct unconfirmed) = first;
        } else {
            report_refusal(proxy, cause->text);
            confirm_token_answer(first.token, 1, false);
            release_first(proxy);
        }
    }
    /* Clients are refused from here on, and must not wait behind what is kept. */
    wake_waiters(proxy);
}

void proxy_close_publishes(struct proxy *proxy, bool deleted)
{
    proxy_set_link(proxy, NULL);
    size_t unanswerable = 0;
    for (; proxy->unconfirmed.count; release_first(proxy)) {
        const struct unconfirmed *first = first_of(proxy);
        unanswerable += !first->token.tracker;
        if (deleted)
            confirm_token_miss(first->token, first->message);
        else
            confirm_token_answer(first->token, 1, false);
    }
    if (unanswerable)
        logger_limited(LOGGER_INFO, "%zu messages that were published without confirms may not have reached %s",
                       unanswerable, proxy->queue.identity->label);
    ring_free(&proxy->unconfirmed);
    wake_waiters(proxy);
}

void proxy_init_publishes(struct proxy *proxy)
{
    proxy->unconfirmed = RING_OF(struct unconfirmed);
    proxy->send.run = send_more;
    list_init(&proxy->waiters);
}
