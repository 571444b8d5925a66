/* Where a subscription starts. A follower may be far behind, as after a restart, so it asks the leader where the end
 * is. With no leader to ask, it goes by what it has. */
#include "broker/broker.h"
#include "core/message/table.h"
#include "protocols/stream/subscription.h"

static bool needs_leader(const struct declared_queue *stream, struct stream_start start)
{
    const struct replica *replica = stream->local->replica;
    if (replica->serving || start.kind == START_FIRST || start.kind == START_TIME)
        return false;
    return start.kind != START_OFFSET || start.value > replica->applied.offset;
}

static bool has_leader(const struct declared_queue *stream)
{
    return mesh_is_up(&stream->vhost->broker->cluster.mesh, stream->leader);
}

bool subscription_start_lacks_leader(const struct declared_queue *stream, struct stream_start start)
{
    return needs_leader(stream, start) && !has_leader(stream);
}

static struct stream_start resolve(struct stream_start start, struct bytes statistics)
{
    uint64_t end = (uint64_t)(table_integer(statistics, BYTES("committed_offset"), -1) + 1);
    uint64_t offset = end;
    if (start.kind == START_OFFSET)
        offset = MIN(start.value, end);
    else if (start.kind == START_LAST && end > 0)
        offset = (uint64_t)table_integer(statistics, BYTES("committed_chunk_id"), 0);
    return (struct stream_start){START_OFFSET, offset};
}

static void finish(struct subscription *subscription)
{
    struct placing *placing = &subscription->placing;
    placing->pending = false;
    if (tap_is_open(&subscription->tap))
        tap_place(&subscription->tap, placing->start);
    subscription_wake(subscription);
    if (placing->then)
        placing->then(subscription->slot.session);
}

static void take_answer(struct session *session)
{
    struct placing *placing = &session->joining->placing;
    if (!request_failed(&session->query.request))
        placing->start = resolve(placing->start, buffer_bytes(&session->query.answer));
    finish(session->joining);
}

void subscription_place(struct subscription *subscription, struct stream_start start,
                        void (*then)(struct session *session))
{
    struct session *session = subscription->slot.session;
    const struct declared_queue *stream = subscription->slot.watch.queue;
    subscription->placing = (struct placing){.pending = true, .start = start, .then = then};
    if (!stream || !tap_is_open(&subscription->tap) || !needs_leader(stream, start) || !has_leader(stream)) {
        finish(subscription);
        return;
    }
    session->joining = subscription;
    session->query.kind = QUERY_STATISTICS;
    queue_ask(stream->handle, &session->query);
    session_await(session, take_answer);
}
