#include "broker/model/node_limits.h"

#include "broker/model/state.h"
#include "broker/model/vhost.h"

static bool has_room(struct limit limit, uint64_t count)
{
    return !limit.is_set || count < limit.value;
}

static uint64_t count_open(const struct broker *broker, enum churn opened, enum churn closed)
{
    return meter_total(broker->meters.churn, COUNTERS(opened)) - meter_total(broker->meters.churn, COUNTERS(closed));
}

bool node_limits_check_connection(const struct broker *broker, struct error *err)
{
    struct limit limit = broker->options.limits.connections;
    return has_room(limit, count_open(broker, CHURN_CONNECTION_CREATED, CHURN_CONNECTION_CLOSED)) ||
           error_set(err, ERROR_NOT_ALLOWED, "connection refused: node connection limit (%" PRIu64 ") is reached",
                     limit.value);
}

bool node_limits_check_channel(const struct broker *broker, struct error *err)
{
    struct limit limit = broker->options.limits.channels;
    return has_room(limit, count_open(broker, CHURN_CHANNEL_CREATED, CHURN_CHANNEL_CLOSED)) ||
           error_set(err, ERROR_NOT_ALLOWED,
                     "number of channels opened on node '%s' has reached the maximum allowed limit of (%" PRIu64 ")",
                     broker->options.node_name, limit.value);
}

bool node_limits_check_consumer(const struct broker *broker, size_t on_channel, struct error *err)
{
    struct limit limit = broker->options.limits.consumers_per_channel;
    return has_room(limit, on_channel) ||
           error_set(err, ERROR_NOT_ALLOWED, "reached maximum (%" PRIu64 ") of consumers per channel", limit.value);
}

bool node_limits_check_vhost(const struct broker *broker, struct bytes name, size_t planned, struct error *err)
{
    struct limit limit = broker->options.limits.vhosts;
    return has_room(limit, broker->vhosts.count + planned) ||
           error_set(err, ERROR_INVALID, "cannot create vhost '%.*s': vhost limit of %" PRIu64 " is reached",
                     BYTES_ARGS(name), limit.value);
}

/* `table` is the offset of a table in a vhost. */
static bool has_room_in_vhosts(const struct broker *broker, struct limit limit, size_t table, size_t planned)
{
    if (!limit.is_set)
        return true;
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name)
        planned += ((const struct hash_table *)(const void *)((const char *)vhost + table))->count;
    return has_room(limit, planned);
}

bool node_limits_check_exchange(const struct broker *broker, const struct exchange_spec *spec, size_t planned,
                                struct error *err)
{
    const struct node_limits *limits = &broker->options.limits;
    if (limits->disables_local_random && bytes_equal(exchange_type_name(spec->type), BYTES("x-local-random")))
        return error_set(err, ERROR_INVALID, "x-local-random exchange type is disabled by configuration");
    return has_room_in_vhosts(broker, limits->exchanges, offsetof(struct vhost, exchanges), planned) ||
           error_set(err, ERROR_INVALID, "cannot declare exchange '%.*s': exchange limit of %" PRIu64 " is reached",
                     BYTES_ARGS(spec->name), limits->exchanges.value);
}

bool node_limits_check_queue(const struct broker *broker, const struct queue_spec *spec, size_t planned,
                             struct error *err)
{
    const struct node_limits *limits = &broker->options.limits;
    if (limits->disables_type[spec->type])
        return error_set(err, ERROR_INVALID,
                         "cannot declare queue '%.*s': queue type '%.*s' is disabled by configuration",
                         BYTES_ARGS(spec->name), BYTES_ARGS(queue_type_name(spec->type)));
    return has_room_in_vhosts(broker, limits->queues, offsetof(struct vhost, queues), planned) ||
           error_set(err, ERROR_INVALID, "cannot declare queue '%.*s': queue limit in cluster (%" PRIu64 ") is reached",
                     BYTES_ARGS(spec->name), limits->queues.value);
}
