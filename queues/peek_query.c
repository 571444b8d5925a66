#include "queues/peek_query.h"

#include "core/message/record.h"

void peek_query_ask(struct query *query, const struct peek_question *question)
{
    struct buffer *out = &query->question;
    buffer_add_varint(out, question->offset);
    buffer_add_varint(out, question->count);
    if (query->kind != QUERY_SEARCH)
        return;
    buffer_add_varint(out, question->scan_limit);
    buffer_add_u8(out, question->parked);
    buffer_add_long(out, question->selector.headers);
    buffer_add(out, question->selector.contains);
}

struct peek_question peek_query_question(const struct query *query)
{
    struct scanner in = scanner_of(buffer_bytes(&query->question));
    struct peek_question question = {.offset = scan_varint(&in), .scan_limit = UINT64_MAX};
    question.count = scan_varint(&in);
    if (query->kind != QUERY_SEARCH)
        return question;
    question.scan_limit = scan_varint(&in);
    question.parked = scan_u8(&in);
    question.selector.headers = scan_long(&in);
    question.selector.contains = in.rest;
    return question;
}

bool peek_query_offer(struct query *query, const struct peek_question *question, const struct delivery *delivery)
{
    query->request.count++;
    if (!selector_matches(question->selector, delivery->message))
        return false;
    if (query->kind == QUERY_SEARCH)
        buffer_add_varint(&query->answer, delivery->offset);
    buffer_add_varint(&query->answer, delivery->remaining);
    buffer_add_u8(&query->answer, delivery->redelivered);
    record_add(&query->answer, delivery->message, (struct record_notes){0});
    return true;
}
