/* Where a subscription starts. A follower may be far behind, as after a restart, so it asks the leader where the end
 * is. With no leader to ask, it goes by what it has. */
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
    return mesh_is_up(&broker_cluster(stream->vhost->broker)->mesh, stream->leader);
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

static void finish(struct stream_subscription *subscription)
{
    struct start_lookup *lookup = &subscription->lookup;
    lookup->pending = false;
    if (chunk_reader_is_open(&subscription->reader))
        chunk_reader_seek(&subscription->reader, lookup->start);
    job_wake(&subscription->job);
    if (lookup->must_reply)
        stream_reply(subscription->slot.connection, CODE_OK);
}

static void take_answer(struct stream_connection *connection)
{
    struct start_lookup *lookup = &connection->joining->lookup;
    if (!request_failed(&connection->query.request))
        lookup->start = resolve(lookup->start, buffer_bytes(&connection->query.answer));
    finish(connection->joining);
}

void subscription_seek(struct stream_subscription *subscription, struct stream_start start, bool must_reply)
{
    struct stream_connection *connection = subscription->slot.connection;
    const struct declared_queue *stream = subscription->slot.watch.queue;
    subscription->lookup = (struct start_lookup){.pending = true, .start = start, .must_reply = must_reply};
    if (!stream || !chunk_reader_is_open(&subscription->reader) || !needs_leader(stream, start) ||
        !has_leader(stream)) {
        finish(subscription);
        return;
    }
    connection->joining = subscription;
    connection->query.kind = QUERY_STATISTICS;
    queue_ask(stream->handle, &connection->query);
    stream_await(connection, take_answer);
}
