#include "mgmt/metrics/object_metrics.h"

#include "mgmt/definitions/entity.h"
#include "streams/stream.h"

#define OF(name) COUNTERS(COUNT_##name)
#define HAS(name) STAT_BIT(STAT_##name)

const struct metric object_metrics[] = {
    {QUEUE, COUNTERS_HELD, "queue_messages", "queue_coarse_metrics", "Messages ready or unacknowledged"},
    {QUEUE, OF(READY), "queue_messages_ready", "queue_coarse_metrics", "Messages ready"},
    {QUEUE, OF(UNACKED), "queue_messages_unacked", "queue_coarse_metrics", "Messages unacknowledged"},
    {QUEUE, HAS(CONSUMERS), "queue_consumers", "queue_consumer_count queue_metrics", "Consumers"},
    {QUEUE, HAS(READY_SIZE), "queue_messages_ready_bytes", "queue_metrics", "The bodies of the ready messages"},
    {QUEUE, OF(PUBLISH), "queue_messages_published_total", "queue_exchange_metrics", "Messages published"},
    {QUEUE, OF(DELIVER), "queue_messages_delivered_ack_total", "queue_delivery_metrics",
     "Deliveries to be acknowledged"},
    {QUEUE, OF(DELIVER_NO_ACK), "queue_messages_delivered_total", "queue_delivery_metrics", "Other deliveries"},
    {QUEUE, OF(GET), "queue_get_ack_total", "queue_delivery_metrics", "Gets to be acknowledged"},
    {QUEUE, OF(GET_NO_ACK), "queue_get_total", "queue_delivery_metrics", "Other gets"},
    {QUEUE, OF(GET_EMPTY), "queue_get_empty_total", "queue_delivery_metrics", "Gets that found no message"},
    {QUEUE, OF(REDELIVER), "queue_messages_redelivered_total", "queue_delivery_metrics", "Redeliveries"},
    {QUEUE, OF(ACK), "queue_messages_acked_total", "queue_delivery_metrics", "Acknowledgements"},
    {QUEUE, HAS(DROPPED), "queue_messages_dropped_total", "queue_metrics", "Messages that left and went nowhere"},
    {QUEUE, HAS(DUPLICATES), "queue_messages_deduplicated_total", "queue_metrics", "Duplicates that were dropped"},
    {QUEUE, HAS(WAITING), "queue_messages_delayed", "queue_metrics", "Messages that wait for their next attempt"},
    {QUEUE, HAS(BLOCKED), "queue_messages_blocked", "queue_metrics", "Messages behind an earlier one of their group"},
    {QUEUE, HAS(PAUSED_GROUPS), "queue_paused_groups", "queue_metrics", "Message groups that are paused"},
    {QUEUE, HAS(SKIPPED), "queue_messages_skipped_total", "queue_metrics", "Messages that retention took from readers"},
    {QUEUE, HAS(GROUP_LAG), "queue_group_lag", "queue_metrics", "The lags of a stream's consumer groups, added up"},
    {QUEUE, HAS(ONE), "queue_info", "queue_coarse_metrics queue_consumer_count queue_metrics",
     "The type of a queue, and this node's role in it"},
    {QUEUE, HAS(READY_SIZE) | HAS(UNACKED_SIZE), "queue_messages_bytes", "queue_metrics", "The bodies of all messages"},
    {QUEUE, HAS(UNACKED_SIZE), "queue_messages_unacked_bytes", "queue_metrics",
     "The bodies of the unacknowledged messages"},
    {QUEUE, HAS(PERSISTENT), "queue_messages_persistent", "queue_metrics", "Messages that survive a restart"},
    {QUEUE, HAS(PERSISTENT_SIZE), "queue_messages_persistent_bytes", "queue_metrics", "The bodies of those messages"},
    {QUEUE, HAS(MEMORY), "queue_process_memory_bytes", "queue_metrics",
     "The memory of a queue and its cached messages"},
    {QUEUE, HAS(HEAD_TIMESTAMP), "queue_head_message_timestamp", "queue_metrics",
     "The timestamp property of the oldest message"},
    {QUEUE, HAS(UTILISATION), "queue_consumer_utilisation", "queue_metrics",
     "The share of time in which a consumer had room"},
    {QUEUE, HAS(UTILISATION), "queue_consumer_capacity", "queue_metrics", "The same, under its newer name"},
    {QUEUE, HAS(PARKED), "queue_messages_parked", "queue_metrics", "Messages that are parked"},
    {QUEUE, HAS(LIMIT_PERCENT), "queue_limit_percent", "queue_metrics",
     "How near a limit is to removing an unread message"},
    {QUEUE, HAS(REPLICA_LAG), "queue_replica_lag", "queue_metrics", "Log entries that the slowest member lacks"},
    {QUEUE, HAS(LOCAL_SIZE), "queue_local_bytes", "queue_metrics", "What a stream keeps on its leader's disk"},
    {QUEUE, HAS(REMOTE_SIZE), "queue_remote_bytes", "queue_metrics", "What a stream keeps in the object store"},
    {QUEUE, HAS(UPLOAD_LAG), "queue_upload_lag", "queue_metrics",
     "Messages of a tiered stream that a restore would lack"},
    {QUEUE, HAS(UPLOAD_LAG_TIME), "queue_upload_lag_seconds", "queue_metrics",
     "How long the oldest of those has waited"},
    {QUEUE, HAS(TERM), "raft_term", "ra_metrics", "The member's term"},
    {QUEUE, HAS(LAST_INDEX), "raft_last_index", "ra_metrics", "The last entry of the member's log"},
    {QUEUE, HAS(WRITTEN_INDEX), "raft_last_written_index", "ra_metrics", "The last entry that is synced"},
    {QUEUE, HAS(COMMIT_INDEX), "raft_commit_index", "ra_metrics", "The last entry that has committed"},
    {QUEUE, HAS(APPLIED_INDEX), "raft_last_applied", "ra_metrics", "The last entry that has been applied"},
    {QUEUE, HAS(SNAPSHOT_INDEX), "raft_snapshot_index", "ra_metrics", "The last entry that the snapshot covers"},
    {QUEUE, HAS(COMMIT_LATENCY), "raft_commit_latency_seconds", "ra_metrics", "How long a recent entry took to commit"},
    {EXCHANGE, OF(PUBLISH), "exchange_messages_published_total", "exchange_metrics", "Messages published"},
    {EXCHANGE, OF(RETURN_UNROUTABLE), "exchange_messages_unroutable_returned_total", "exchange_metrics",
     "Unroutable messages returned"},
    {EXCHANGE, OF(DROP_UNROUTABLE), "exchange_messages_unroutable_dropped_total", "exchange_metrics",
     "Unroutable messages dropped"},
    {EXCHANGE, HAS(WAITING), "exchange_messages_delayed", "exchange_metrics", "Messages that wait for their x-delay"},
    {CONNECTION, OF(BYTES_RECEIVED), "connection_incoming_bytes_total", "connection_coarse_metrics", "Bytes received"},
    {CONNECTION, OF(BYTES_SENT), "connection_outgoing_bytes_total", "connection_coarse_metrics", "Bytes sent"},
    {CONNECTION, HAS(CHANNELS), "connection_channels", "connection_metrics", "Channels"},
    {CHANNEL, HAS(CONSUMERS), "channel_consumers", "channel_metrics", "Consumers"},
    {CHANNEL, OF(UNACKED), "channel_messages_unacked", "channel_metrics", "Deliveries unacknowledged"},
    {CHANNEL, HAS(UNCONFIRMED), "channel_messages_unconfirmed", "channel_metrics", "Publishes unconfirmed"},
    {CHANNEL, HAS(UNCOMMITTED), "channel_messages_uncommitted", "channel_metrics", "Publishes in a transaction"},
    {CHANNEL, HAS(UNCOMMITTED_ACKS), "channel_acks_uncommitted", "channel_metrics", "Settlements in a transaction"},
    {CHANNEL, HAS(PREFETCH), "consumer_prefetch", "channel_metrics", "The prefetch of each consumer"},
    {CHANNEL, HAS(SHARED_PREFETCH), "channel_prefetch", "channel_metrics", "The prefetch of all consumers together"},
    {CHANNEL, OF(PUBLISH), "channel_messages_published_total", "channel_exchange_metrics", "Messages published"},
    {CHANNEL, OF(CONFIRM), "channel_messages_confirmed_total", "channel_exchange_metrics", "Messages confirmed"},
    {CHANNEL, OF(RETURN_UNROUTABLE), "channel_messages_unroutable_returned_total", "channel_exchange_metrics",
     "Unroutable messages returned"},
    {CHANNEL, OF(DROP_UNROUTABLE), "channel_messages_unroutable_dropped_total", "channel_exchange_metrics",
     "Unroutable messages dropped"},
    {CHANNEL, OF(DELIVER), "channel_messages_delivered_ack_total", "channel_queue_metrics",
     "Deliveries to be acknowledged"},
    {CHANNEL, OF(DELIVER_NO_ACK), "channel_messages_delivered_total", "channel_queue_metrics", "Other deliveries"},
    {CHANNEL, OF(GET), "channel_get_ack_total", "channel_queue_metrics", "Gets to be acknowledged"},
    {CHANNEL, OF(GET_NO_ACK), "channel_get_total", "channel_queue_metrics", "Other gets"},
    {CHANNEL, OF(GET_EMPTY), "channel_get_empty_total", "channel_queue_metrics", "Gets that found no message"},
    {CHANNEL, OF(REDELIVER), "channel_messages_redelivered_total", "channel_queue_metrics", "Redeliveries"},
    {CHANNEL, OF(ACK), "channel_messages_acked_total", "channel_queue_metrics", "Acknowledgements"},
    {0},
};

struct object_stats object_stats_of(const struct meter *meter)
{
    struct object_stats stats = {.values[STAT_ONE] = 1};
    if (meter)
        memcpy(stats.values, meter->counts, sizeof meter->counts);
    return stats;
}

struct object_stats object_stats_of_replica(const struct replica *replica)
{
    struct replica_status status = replica_status(replica);
    return (struct object_stats){{[STAT_TERM] = status.term,
                                  status.last_index,
                                  status.written_index,
                                  status.commit_index,
                                  status.applied_index,
                                  status.snapshot_index,
                                  status.commit_latency}};
}

uint64_t loss_counts_dropped(const struct loss_counts *losses)
{
    return counts_sum(losses->dropped, COUNTERS(DEATH_REASON_COUNT) - 1);
}

static void add_levels(uint64_t *values, const struct declared_queue *queue, uint64_t wanted)
{
    struct queue_counts counts = queue_count(queue->local);
    values[COUNT_READY] = counts.ready;
    values[COUNT_UNACKED] = counts.unacked;
    values[STAT_CONSUMERS] = counts.consumers;
    values[STAT_READY_SIZE] = counts.ready_size;
    values[STAT_WAITING] = counts.waiting;
    values[STAT_BLOCKED] = counts.blocked;
    values[STAT_PAUSED_GROUPS] = counts.paused_groups;
    values[STAT_PARKED] = counts.parked;
    values[STAT_REPLICA_LAG] = declared_queue_replica_lag(queue);
    values[STAT_GROUP_LAG] = wanted & HAS(GROUP_LAG) ? stream_group_lag(queue->local) : 0;
    values[STAT_LIMIT_PERCENT] = wanted & HAS(LIMIT_PERCENT) ? queue_limit_percent(queue, counts) : 0;
    if (wanted & STAT_RANGE(STAT_LOCAL_SIZE, STAT_UPLOAD_LAG_TIME)) {
        struct tier_status tier = stream_tier_status(queue->local);
        values[STAT_LOCAL_SIZE] = stream_extent(queue->local).local_size;
        values[STAT_REMOTE_SIZE] = tier.remote_size;
        values[STAT_UPLOAD_LAG] = tier.lag;
        values[STAT_UPLOAD_LAG_TIME] = tier.lag_time / 1000;
    }
    if (!(wanted & STAT_RANGE(STAT_UNACKED_SIZE, STAT_UTILISATION)))
        return;
    struct queue_details details = declared_queue_own_details(queue, wanted & HAS(HEAD_TIMESTAMP));
    values[STAT_UNACKED_SIZE] = details.unacked_size;
    values[STAT_PERSISTENT] = details.persistent;
    values[STAT_PERSISTENT_SIZE] = details.persistent_size;
    values[STAT_MEMORY] = details.memory;
    values[STAT_HEAD_TIMESTAMP] = details.head_timestamp;
    values[STAT_UTILISATION] = (uint64_t)(details.utilisation * 1000 + 0.5);
}

bool object_stats_of_queue(const struct declared_queue *queue, uint64_t wanted, struct object_stats *stats)
{
    const uint64_t counters = STAT_RANGE(0, COUNT_BYTES_SENT) | HAS(DROPPED) | HAS(DUPLICATES) | HAS(SKIPPED);
    const struct replica *replica = queue->local ? queue->local->replica : NULL;
    if (wanted & RAFT_STATS) {
        bool is_member = replica && queue->identity.spec.type == QUEUE_QUORUM;
        *stats = is_member ? object_stats_of_replica(replica) : *stats;
        return is_member;
    }
    bool is_served = replica && declared_queue_is_served_here(queue);
    const struct loss_counts *losses = queue->local ? queue->local->losses : NULL;
    *stats = object_stats_of(queue->meter);
    stats->values[STAT_DROPPED] = losses ? loss_counts_dropped(losses) : 0;
    stats->values[STAT_DUPLICATES] = losses ? losses->duplicates : 0;
    stats->values[STAT_SKIPPED] = losses ? losses->skipped : 0;
    if (is_served)
        add_levels(stats->values, queue, wanted);
    if (wanted == HAS(HEAD_TIMESTAMP))
        return stats->values[STAT_HEAD_TIMESTAMP] != 0;
    return is_served || (wanted & ~counters) == 0 || (wanted == HAS(ONE) && replica);
}
