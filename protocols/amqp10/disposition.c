/* Dispositions: the outcomes that the broker tells, and those that a consumer gives its deliveries. A consumer that
 * leaves a delivery unsettled, as in receiver settle mode `second`, hears back once its outcome is durable. */
#include "core/message/table.h"
#include "protocols/amqp10/link.h"

static void write_transaction_id(struct list_writer *list, uint64_t id)
{
    amqp10_add_size(write_value(list), AMQP10_BINARY, sizeof id);
    buffer_add_u64(list->out, id);
}

static void write_outcome(struct list_writer *list, const struct delivery_outcome *outcome, uint32_t frame_max)
{
    struct list_writer fields = composite_begin(write_value(list), outcome->type);
    if (outcome->type == TYPE_DECLARED)
        write_transaction_id(&fields, outcome->transaction_id);
    else if (outcome->fault)
        write_fault(&fields, outcome->fault, frame_max);
    list_writer_end(&fields);
}

void amqp10_send_disposition(struct amqp10_session *session, const struct disposition *disposition)
{
    const struct delivery_outcome *outcome = &disposition->outcome;
    uint32_t frame_max = session->connection->outgoing_frame_max;
    struct frame_writer frame = amqp10_session_frame(session, TYPE_DISPOSITION);
    write_flag(&frame.fields, disposition->is_receiver);
    write_uint(&frame.fields, disposition->first);
    if (disposition->last == disposition->first)
        write_nulls(&frame.fields, 1);
    else
        write_uint(&frame.fields, disposition->last);
    write_flag(&frame.fields, disposition->is_settled);
    if (outcome->transaction_id && outcome->type != TYPE_DECLARED) {
        struct list_writer state = composite_begin(write_value(&frame.fields), TYPE_TRANSACTIONAL_STATE);
        write_transaction_id(&state, outcome->transaction_id);
        write_outcome(&state, outcome, frame_max);
        list_writer_end(&state);
    } else {
        write_outcome(&frame.fields, outcome, frame_max);
    }
    frame_writer_end(&frame);
}

/* ---- Answering a consumer ---- */

/* After a failover the message is delivered again, which is what `released` says. */
static void answer_settlements(struct task *task)
{
    struct amqp10_session *session = CONTAINER_OF(task, struct amqp10_session, answer_settlements);
    for (struct confirm_run run; confirm_tracker_take(session->settlements, &run);) {
        for (; run.count > 0; run.count--, ring_pop(&session->unanswered)) {
            struct disposition *answer = ring_first(&session->unanswered);
            if (run.outcome != PUBLISH_TAKEN)
                answer->outcome.type = TYPE_RELEASED;
            amqp10_send_disposition(session, answer);
        }
    }
}

/* The broker settles at once what a transaction holds, so a rollback gives it the default outcome: it is requeued. */
static void settle_and_answer(struct amqp10_session *session, struct tag_settlement *settlement,
                              struct disposition answer)
{
    const struct sent_delivery *first = id_table_from(&session->receiver.unacked, settlement->first_tag);
    bool is_outstanding = first && id_table_id(first) <= settlement->last_tag;
    if (!is_outstanding)
        answer.outcome = (struct delivery_outcome){.type = TYPE_RELEASED};
    if (!is_outstanding || settlement->transaction) {
        receiver_settle_range(&session->receiver, settlement);
        amqp10_send_disposition(session, &answer);
        return;
    }
    if (!session->settlements)
        session->settlements = confirm_tracker_create(amqp10_loop(session), &session->answer_settlements);
    RING_PUSH(&session->unanswered, struct disposition) = answer;
    settlement->token = confirm_tracker_begin(session->settlements);
    receiver_settle_range(&session->receiver, settlement);
    confirm_token_answer(settlement->token, 1, true);
}

void amqp10_dispositions_init(struct amqp10_session *session)
{
    session->unanswered = RING_OF(struct disposition);
    session->answer_settlements.run = answer_settlements;
}

void amqp10_dispositions_close(struct amqp10_session *session)
{
    if (session->settlements)
        confirm_tracker_abandon(session->settlements);
    session->settlements = NULL;
    ring_free(&session->unanswered);
}

/* ---- A consumer's outcomes ---- */

static bool read_annotations(struct buffer *table, struct bytes map, struct error *err)
{
    /* They become headers too, and converting them shows whether they are malformed inside. */
    bool is_valid = map.size <= ANNOTATIONS_SIZE_MAX && amqp10_map_to_table(table, map);
    table->size = 0;
    for (struct scanner in = scanner_of(map); is_valid && in.rest.size;) {
        struct amqp10_value key;
        amqp10_scan(&in, &key);
        struct bytes value = in.rest;
        amqp10_scan(&in, &(struct amqp10_value){0});
        value.size -= in.rest.size;
        if (!bytes_start_with(key.bytes, BYTES("x-")) || bytes_equal(key.bytes, BYTES("x-death")))
            return error_set(err, ERROR_SYNTAX, "`modified` cannot set the annotation '%.*s'", BYTES_ARGS(key.bytes));
        table_add(table, key.bytes, (struct field){FIELD_BINARY, value});
    }
    return (is_valid && table->size <= ANNOTATIONS_SIZE_MAX &&
            table_count(buffer_bytes(table)) <= ANNOTATIONS_COUNT_MAX) ||
           error_set(err, ERROR_SYNTAX, "the annotations of `modified` must be a map of up to %d symbols and %d bytes",
                     ANNOTATIONS_COUNT_MAX, ANNOTATIONS_SIZE_MAX);
}

static bool read_outcome(struct tag_settlement *settlement, struct buffer *annotations, const struct composite *outcome,
                         struct error *err)
{
    bool has_failed = outcome->type == TYPE_MODIFIED && composite_flag(outcome, MODIFIED_FAILED);
    if (outcome->type == TYPE_ACCEPTED)
        settlement->outcome = OUTCOME_ACK;
    else if (outcome->type == TYPE_REJECTED ||
             (outcome->type == TYPE_MODIFIED && composite_flag(outcome, MODIFIED_UNDELIVERABLE)))
        settlement->outcome = OUTCOME_REJECT;
    else if (outcome->type == TYPE_NONE || (outcome->type >= TYPE_RECEIVED && outcome->type <= TYPE_MODIFIED))
        settlement->outcome = has_failed ? OUTCOME_FAIL : OUTCOME_REQUEUE;
    else
        return error_set(err, ERROR_SYNTAX, "%s is no outcome of a message", composite_name(outcome->type));
    settlement->details.is_release = settlement->outcome == OUTCOME_REQUEUE;
    if (outcome->type != TYPE_MODIFIED)
        return true;
    bool is_valid = read_annotations(annotations, composite_bytes(outcome, MODIFIED_ANNOTATIONS), err);
    settlement->details.annotations = buffer_bytes(annotations);
    return is_valid;
}

/* Ids wrap around, and are taken to lie within half their range of the latest. */
static void find_tags(struct tag_settlement *settlement, uint64_t last_tag, uint32_t first, uint32_t last)
{
    int64_t first_tag = (int64_t)last_tag + (int32_t)(first + 1 - (uint32_t)last_tag);
    int64_t end = first_tag + (int32_t)(last - first) + 1;
    settlement->first_tag = (uint64_t)MAX(first_tag, 1);
    settlement->last_tag = (uint64_t)MAX(end - 1, 0);
}

bool amqp10_receive_disposition(struct amqp10_session *session, const struct composite *frame, struct fault *fault)
{
    struct composite state, inner, *outcome = &state;
    /* A publisher in mode `second` settles what the broker has forgotten already. */
    if (!composite_flag(frame, DISPOSITION_IS_RECEIVER))
        return true;
    if (!composite_open(&state, frame, DISPOSITION_STATE, &fault->err))
        return false;
    struct tag_settlement settlement = {0};
    struct disposition answer = {.is_settled = true, .first = composite_uint(frame, DISPOSITION_FIRST, 0)};
    answer.last = composite_uint(frame, DISPOSITION_LAST, answer.first);
    if (state.type == TYPE_TRANSACTIONAL_STATE) {
        answer.outcome.transaction_id = amqp10_transaction_id(&state, TRANSACTIONAL_ID);
        struct sender *sender = amqp10_find_transaction(session->connection, answer.outcome.transaction_id, fault);
        if (!sender || !composite_open(&inner, &state, TRANSACTIONAL_OUTCOME, &fault->err))
            return false;
        settlement.transaction = sender->transaction;
        outcome = &inner;
    }
    bool is_settled = composite_flag(frame, DISPOSITION_SETTLED);
    if (!is_settled && (outcome->type == TYPE_NONE || outcome->type == TYPE_RECEIVED))
        return true;
    answer.outcome.type = outcome->type;
    find_tags(&settlement, session->receiver.last_tag, answer.first, answer.last);
    struct buffer annotations = {0};
    bool is_valid = read_outcome(&settlement, &annotations, outcome, &fault->err);
    if (is_valid && is_settled)
        receiver_settle_range(&session->receiver, &settlement);
    else if (is_valid)
        settle_and_answer(session, &settlement, answer);
    buffer_free(&annotations);
    if (session->receiver.is_blocked)
        amqp10_send_due(session);
    return is_valid;
}
