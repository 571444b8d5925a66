/* peek_query.h: the questions and answers of QUERY_PEEK and QUERY_SEARCH, for all types of queue.
 *
 *   a search's question:  that of a peek | varint scan limit | u8 parked | u32 size | headers | text in the body
 *   its answer:           for each message, varint offset | as in a peek
 *
 * The request's count is the number of messages that were examined. */
#pragma once

#include "core/message/selector.h"
#include "queues/consumer.h"
#include "queues/query.h"

struct peek_question {
    uint64_t offset, count;
    /* The rest is only for a search. */
    uint64_t scan_limit; /* The most messages to examine. */
    bool parked;
    struct message_selector selector;
};

void peek_query_ask(struct query *query, const struct peek_question *question);
/* The result borrows from the query. */
struct peek_question peek_query_question(const struct query *query);
/* Adds the message to the answer if the question selects it, and returns whether it did. */
bool peek_query_offer(struct query *query, const struct peek_question *question, const struct delivery *delivery);

static inline bool peek_query_is_exhausted(const struct query *query, const struct peek_question *question)
{
    return query->answer.size >= PEEK_SIZE_MAX || query->request.count >= question->scan_limit;
}
