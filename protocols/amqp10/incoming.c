/* What all links from the client share: their credit, and putting a delivery together from its frames. */
#include <inttypes.h>

#include "protocols/amqp10/link.h"

void amqp10_link_renew_credit(struct amqp10_link *link)
{
    const struct link_kind *kind = link->kind;
    if (link->credit > kind->credit / 2 || link->state != LINK_ATTACHED ||
        (kind->count_outstanding && kind->count_outstanding(link) >= kind->credit))
        return;
    link->credit = kind->credit;
    amqp10_link_send_flow(link);
}

void amqp10_link_settle(struct amqp10_link *link, struct delivery_outcome outcome)
{
    const struct incoming_delivery *delivery = &link->delivery;
    if (!delivery->is_settled)
        amqp10_send_disposition(
            link->session, &(struct disposition){true, !delivery->settles_second, delivery->id, delivery->id, outcome});
}

static void keep_payload(struct amqp10_link *link, struct bytes payload)
{
    buffer_add(&link->payload, payload);
    link->session->connection->base.incoming_size += payload.size;
}

void amqp10_link_drop_payload(struct amqp10_link *link)
{
    link->is_partial = false;
    if (!link->payload.data)
        return;
    link->session->connection->base.incoming_size -= link->payload.size;
    buffer_free(&link->payload);
}

uint64_t amqp10_link_unfinished_transaction(const struct amqp10_link *link)
{
    return link->kind->publishes && (link->is_partial || link->payload.size) ? link->delivery.transaction_id : 0;
}

static void receive_kept(struct amqp10_link *link);

static void receive_whole(struct amqp10_link *link, struct bytes payload)
{
    struct fault fault;
    fault.condition = NULL;
    if (link->kind->receive(link, payload, &fault)) {
        amqp10_link_drop_payload(link);
        amqp10_link_renew_credit(link);
    } else if (!amqp10_awaits_access(link, &fault, receive_kept)) {
        amqp10_link_fail(link, &fault);
    } else if (link->payload.size == 0) {
        keep_payload(link, payload);
    }
}

static void receive_kept(struct amqp10_link *link)
{
    receive_whole(link, buffer_bytes(&link->payload));
}

static bool begin_delivery(struct amqp10_link *link, const struct composite *transfer, struct fault *fault)
{
    if (link->credit == 0)
        return fault_set(fault, "amqp:link:transfer-limit-exceeded", "the link has no credit");
    if (!composite_has(transfer, TRANSFER_DELIVERY_ID))
        return error_set(&fault->err, ERROR_SYNTAX, "the first transfer of a delivery needs a delivery-id");
    if (composite_number(transfer, TRANSFER_FORMAT, 0) || composite_flag(transfer, TRANSFER_RESUME))
        return error_set(&fault->err, ERROR_UNSUPPORTED, "neither other message formats nor resuming are supported");
    link->credit--;
    link->delivery_count++;
    link->delivery = (struct incoming_delivery){
        .id = composite_uint(transfer, TRANSFER_DELIVERY_ID, 0),
        .settles_second =
            link->settles_second && composite_number(transfer, TRANSFER_RECEIVE_MODE, RECEIVE_SECOND) == RECEIVE_SECOND,
    };
    return !composite_flag(transfer, TRANSFER_MORE) ||
           connection_check_incoming(&link->session->connection->base, &fault->err);
}

static bool read_state(struct incoming_delivery *delivery, const struct composite *transfer, struct error *err)
{
    struct composite state;
    if (!composite_open(&state, transfer, TRANSFER_STATE, err))
        return false;
    if (state.type == TYPE_TRANSACTIONAL_STATE) {
        delivery->is_transactional = true;
        delivery->transaction_id = amqp10_transaction_id(&state, TRANSACTIONAL_ID);
    }
    return true;
}

static bool check_transfer(struct amqp10_link *link, const struct amqp10_frame *frame, struct fault *fault)
{
    const struct composite *transfer = &frame->performative;
    struct incoming_delivery *delivery = &link->delivery;
    if (link->is_outgoing)
        return error_set(&fault->err, ERROR_BAD_STATE, "a receiver cannot send");
    if (!link->is_partial && !begin_delivery(link, transfer, fault))
        return false;
    if (composite_uint(transfer, TRANSFER_DELIVERY_ID, delivery->id) != delivery->id)
        return error_set(&fault->err, ERROR_SYNTAX,
                         "a transfer has another delivery-id than the unfinished delivery %u", delivery->id);
    if (composite_has(transfer, TRANSFER_STATE) && !read_state(delivery, transfer, &fault->err))
        return false;
    delivery->is_settled |= composite_flag(transfer, TRANSFER_SETTLED);
    if (composite_flag(transfer, TRANSFER_ABORTED))
        return true;
    size_t size = link->payload.size + frame->payload.size;
    if (size > link->message_size_max)
        return fault_set(fault, CONDITION_MESSAGE_SIZE,
                         "message size (%zu bytes) > maximum message size (%" PRIu64 " bytes)", size,
                         link->message_size_max);
    if (link->is_partial && !connection_check_incoming(&link->session->connection->base, &fault->err))
        return false;
    bool is_allowed = link->send_mode == SEND_MIXED || delivery->is_settled == (link->send_mode == SEND_SETTLED);
    return is_allowed || composite_flag(transfer, TRANSFER_MORE) ||
           error_set(&fault->err, ERROR_SYNTAX, "the transfer's settled flag contradicts the link's settle mode");
}

void amqp10_link_receive_transfer(struct amqp10_link *link, const struct amqp10_frame *frame)
{
    struct fault fault;
    fault.condition = NULL;
    if (!check_transfer(link, frame, &fault)) {
        amqp10_transaction_drop_frame(link->session->connection, &frame->performative);
        amqp10_link_fail(link, &fault);
        return;
    }
    if (link->kind->publishes)
        amqp10_admit_publish(link->session->connection, frame->whole.size);
    if (composite_flag(&frame->performative, TRANSFER_ABORTED)) {
        amqp10_link_drop_payload(link);
        amqp10_link_renew_credit(link);
    } else if (composite_flag(&frame->performative, TRANSFER_MORE)) {
        link->is_partial = true;
        keep_payload(link, frame->payload);
    } else if (link->is_partial) {
        keep_payload(link, frame->payload);
        receive_kept(link);
    } else {
        receive_whole(link, frame->payload);
    }
}
