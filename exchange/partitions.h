/* partitions.h: the streams that are bound to an exchange, seen as the partitions of a super stream. */
#pragma once

#include "core/base/ring.h"
#include "exchange/exchange.h"

#define PARTITION_ORDER_KEY BYTES("x-stream-partition-order")
/* Both the argument that marks a super stream's exchange, and the exchange type that routes by hash. */
#define SUPER_STREAM_KEY BYTES("x-super-stream")

struct partition {
    int64_t order; /* INT64_MAX if its binding gives none. */
    const struct binding *binding;
};

/* A ring of struct partition, in order, for the caller to free. */
struct ring partitions_of(const struct exchange *exchange);
/* What native clients divide by the number of partitions. */
uint32_t partition_hash(struct bytes routing_key);
