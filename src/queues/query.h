/* query.h: a request that only some types of queue take. Its question and its answer are bytes, so it reaches a queue
 * on another node as it is. It is asked again if the leader changes meanwhile. Ownership: the caller's, with both
 * buffers. It must not change until it completes or query_reset(). */
#pragma once

#include "base/buffer.h"
#include "queues/request.h"

/* With question and answer. The numbers are sent between nodes. */
enum query_kind {
    QUERY_SEQUENCE = 1, /* A publisher's reference; its last publishing id as a u64, or nothing. */
    QUERY_OFFSET,       /* A consumer's name; its stored offset as a u64, or nothing. */
    QUERY_STATISTICS,   /* Nothing; a field table of integers. */
};

struct query {
    struct request request;
    enum query_kind kind;
    struct buffer question, answer;
};

/* Cancels it, and frees what it holds. It can be used again. */
static inline void query_reset(struct query *query)
{
    request_cancel(&query->request);
    query->request.err.code = 0;
    buffer_free(&query->question);
    buffer_free(&query->answer);
}
