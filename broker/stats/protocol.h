/* protocol.h: the protocols that clients speak, and what this node has counted for each since it started. */
#pragma once

#include "core/base/common.h"

enum protocol {
    PROTOCOL_HTTP,
    PROTOCOL_AMQP_091,
    PROTOCOL_STREAM,
    PROTOCOL_AMQP_10,
    PROTOCOL_MQTT_310,
    PROTOCOL_MQTT_311,
    PROTOCOL_MQTT_50,
    PROTOCOL_STOMP,
    PROTOCOL_COUNT,
};

/* As in the labels of RabbitMQ's metrics. */
static inline const char *protocol_label(enum protocol protocol)
{
    static const char *const labels[PROTOCOL_COUNT] = {"http",    "amqp091", "stream", "amqp10",
                                                       "mqtt310", "mqtt311", "mqtt50", "stomp"};
    return labels[protocol];
}

static inline bool protocol_is_mqtt(enum protocol protocol)
{
    return protocol >= PROTOCOL_MQTT_310 && protocol <= PROTOCOL_MQTT_50;
}

enum { SIZE_BOUND_COUNT = 8 };
static const uint32_t size_bounds[SIZE_BOUND_COUNT] = {100,     1000,     10000,    100000,
                                                       1000000, 10000000, 50000000, 100000000};

struct size_histogram {
    uint64_t counts[SIZE_BOUND_COUNT + 1], total;
};

static inline void size_histogram_add(struct size_histogram *histogram, size_t size)
{
    size_t bucket = 0;
    while (bucket < SIZE_BOUND_COUNT && size > size_bounds[bucket])
        bucket++;
    histogram->counts[bucket]++;
    histogram->total += size;
}
