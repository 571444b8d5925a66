#include "simulation/confirm_checker.h"

#include <inttypes.h>

/* Milliseconds: the failure timeout, and the time that a node needs to find that its leader has been replaced. */
enum { STALE_ROUTE_TIME = 1600 + 2500 };

struct checked_message {
    enum target target;
    uint64_t published_at, confirmed_at;
    bool is_returned, is_delivered;
};

struct lifetime {
    uint64_t id, began_at, ended_at; /* The end is UINT64_MAX while it lasts. */
};

const char *target_queue(enum target target)
{
    static const char *const names[TARGET_COUNT] = {
        "redeclared-quorum", "redeclared-classic", "emptied", "expiring", "bound", "input", "held"};
    return names[target];
}

static uint64_t now_of(const struct confirm_checker *checker)
{
    return checker->history->world.now;
}

void checker_init(struct confirm_checker *checker, struct history *history)
{
    *checker = (struct confirm_checker){.history = history, .messages = RING_OF(struct checked_message)};
    for (enum target target = 0; target < TARGET_COUNT; target++)
        checker->lifetimes[target] = RING_OF(struct lifetime);
}

void checker_free(struct confirm_checker *checker)
{
    ring_free(&checker->messages);
    for (enum target target = 0; target < TARGET_COUNT; target++)
        ring_free(&checker->lifetimes[target]);
}

/* ---- The topology ---- */

/* Zero if a message would find no route. */
static uint64_t route_id(const struct vhost *vhost, enum target target)
{
    if (target == TARGET_FANOUT)
        return !list_empty(&vhost_find_exchange(vhost, BYTES(FANOUT_EXCHANGE))->bindings);
    const struct declared_queue *queue =
        HASH_FIND(&vhost->queues, bytes_of(target_queue(target)), struct declared_queue, by_name);
    return queue ? queue->identity.id : 0;
}

/* A turn may apply a removal and a new addition together, so a route that it could have broken counts as broken. */
void checker_observe(struct confirm_checker *checker, struct host *host)
{
    const struct broker *broker = host->node.broker;
    const struct vhost *vhost = vhost_find(broker, BYTES("/"));
    uint64_t index = broker->topology->replica.applied.index;
    if (!vhost || index <= checker->topology_index)
        return;
    bool may_have_missed_one = index > checker->topology_index + 1;
    checker->topology_index = index;
    for (enum target target = 0; target < TARGET_COUNT; target++) {
        struct lifetime *last = ring_last(&checker->lifetimes[target]);
        uint64_t id = route_id(vhost, target), known = last && last->ended_at == UINT64_MAX ? last->id : 0;
        if (id == known && !(target == TARGET_FANOUT && may_have_missed_one))
            continue;
        if (known)
            last->ended_at = now_of(checker);
        if (id)
            RING_PUSH(&checker->lifetimes[target], struct lifetime) =
                (struct lifetime){id, now_of(checker), UINT64_MAX};
    }
}

static bool has_lasted_since(const struct confirm_checker *checker, enum target target, uint64_t time)
{
    const struct lifetime *last = ring_last(&checker->lifetimes[target]);
    return last && last->ended_at == UINT64_MAX && last->began_at < time;
}

static bool was_deleted_with_queue(const struct confirm_checker *checker, const struct checked_message *message)
{
    const struct ring *lifetimes = &checker->lifetimes[message->target];
    for (size_t i = 0; message->target <= TARGET_REDECLARED_CLASSIC && i < lifetimes->count; i++) {
        const struct lifetime *lifetime = ring_at(lifetimes, i);
        if (lifetime->began_at <= message->confirmed_at && lifetime->ended_at >= message->published_at &&
            lifetime->ended_at != UINT64_MAX)
            return true;
    }
    return false;
}

/* ---- Messages ---- */

uint64_t checker_note_publish(struct confirm_checker *checker, enum target target)
{
    RING_PUSH(&checker->messages, struct checked_message) =
        (struct checked_message){.target = target, .published_at = now_of(checker)};
    return checker->messages.count - 1;
}

void checker_note(struct confirm_checker *checker, enum client_event event, uint64_t number)
{
    HISTORY_CHECK(checker->history, number < checker->messages.count, "message %" PRIu64 " was never published",
                  number);
    struct checked_message *message = ring_at(&checker->messages, number);
    message->is_returned |= event == EVENT_RETURNED;
    message->is_delivered |= event == EVENT_DELIVERED;
    if (event != EVENT_CONFIRMED)
        return;
    message->confirmed_at = now_of(checker);
    uint64_t since = message->published_at - MIN(message->published_at, STALE_ROUTE_TIME);
    HISTORY_CHECK(checker->history, !message->is_returned || !has_lasted_since(checker, message->target, since),
                  "message %" PRIu64 " was confirmed as unroutable, long after %s could be reached", number,
                  target_queue(message->target));
}

char *checker_find_missing(const struct confirm_checker *checker)
{
    for (size_t number = 0; number < checker->messages.count; number++) {
        const struct checked_message *message = ring_at(&checker->messages, number);
        if (message->confirmed_at && !message->is_returned && !message->is_delivered &&
            !was_deleted_with_queue(checker, message))
            return xformat("message %zu for %s, published at %" PRIu64 " ms and confirmed at %" PRIu64 ", is lost",
                           number, target_queue(message->target), message->published_at, message->confirmed_at);
    }
    return NULL;
}
