/* SEND, and transactions. The receipt for a SEND is a confirm, and that for a COMMIT means what tx.commit-ok means. */
#include "protocols/stomp/connection.h"
#include "protocols/stomp/conversion.h"

enum { DECLARED_MAX = 1024, TRANSACTIONS_MAX = 1024 };
/* One message that is not confirmed holds back the receipts of all later ones, even of those that went nowhere. */
enum { RECEIPTS_SIZE_MAX = 4 * 1024 * 1024, RECEIPT_SIZE = 64 };

struct awaited_receipt {
    uint64_t number;
    struct bytes id;
};

struct declared_name {
    struct hash_link by_name;
    uint8_t name[];
};

struct stomp_transaction {
    struct hash_link by_name;
    struct sender sender;
    struct buffer receipts; /* Of its SENDs, each after its u32 size. */
    uint8_t name[];
};

/* ---- Confirms ---- */

static void send_receipts(struct sender *sender, uint64_t last, uint64_t count, enum publish_outcome outcome)
{
    struct stomp_connection *connection = CONTAINER_OF(sender, struct stomp_connection, sender);
    for (const struct awaited_receipt *first; (first = ring_first(&connection->receipts)) && first->number <= last;
         ring_pop(&connection->receipts)) {
        if (outcome == PUBLISH_TAKEN) {
            session_count(&connection->session, COUNT_CONFIRM, 1);
            stomp_send_receipt(connection, first->id);
        } else {
            stomp_send_error(connection, "Message refused",
                             (struct table_entry){BYTES("receipt-id"), {FIELD_STRING, first->id}},
                             BYTES("A queue has refused the message, or is out of reach.\n"));
        }
        connection->receipts_size -= RECEIPT_SIZE + first->id.size;
        bytes_free(first->id);
    }
    connection_resume(&connection->base, PAUSE_FOR_BROKER);
}

static void on_resumed(struct sender *sender)
{
    connection_resume(sender->session->connection, PAUSE_FOR_RETRY);
}

static const struct sender_ops sender_ops = {send_receipts, .resumed = on_resumed};

/* ---- Transactions ---- */

static struct stomp_transaction *find_transaction(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    return HASH_FIND(&connection->transactions, stomp_header(frame, "transaction"), struct stomp_transaction, by_name);
}

static bool check_named(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    return stomp_header(frame, "transaction").data ||
           !stomp_refuse(connection, frame, "Missing transaction", "\"%.*s\" must include a 'transaction' header\n",
                         BYTES_ARGS(frame->command));
}

bool stomp_read_transaction(struct stomp_connection *connection, const struct stomp_frame *frame,
                            struct transaction **transaction)
{
    struct bytes name = stomp_header(frame, "transaction");
    const struct stomp_transaction *own = name.data ? find_transaction(connection, frame) : NULL;
    *transaction = own ? own->sender.transaction : NULL;
    return own || !name.data ||
           !stomp_refuse(connection, frame, "Bad transaction", "Invalid transaction identifier: \"%.*s\"\n",
                         BYTES_ARGS(name));
}

static void end_transaction(struct stomp_connection *connection, struct stomp_transaction *own)
{
    sender_close(&own->sender);
    task_cancel(&own->sender.outcomes);
    hash_remove(&connection->transactions, &own->by_name);
    buffer_free(&own->receipts);
    free(own);
}

bool stomp_receive_begin(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    struct bytes name = stomp_header(frame, "transaction");
    if (!check_named(connection, frame))
        return true;
    if (find_transaction(connection, frame) || name.size > UINT8_MAX ||
        connection->transactions.count >= TRANSACTIONS_MAX)
        return stomp_refuse(connection, frame, "Bad transaction",
                            "A transaction needs a new name of at most 255 bytes, and at most %d may be open\n",
                            TRANSACTIONS_MAX);
    struct stomp_transaction *own = xcalloc(1, sizeof *own + name.size);
    put_bytes(own->name, name);
    hash_add(&connection->transactions, &own->by_name, (struct bytes){own->name, name.size});
    sender_init(&own->sender, &connection->session, &sender_ops);
    transaction_open(&own->sender, &connection->receiver);
    return stomp_accept(connection, frame);
}

static bool commit(struct procedure *procedure)
{
    const struct stomp_transaction *own =
        find_transaction(stomp_connection_of(procedure->connection), &stomp_procedure_of(procedure)->frame);
    return transaction_commit(own->sender.transaction, procedure_request(procedure));
}

static bool conclude_commit(struct procedure *procedure)
{
    struct stomp_connection *connection = stomp_connection_of(procedure->connection);
    struct stomp_transaction *own = find_transaction(connection, &stomp_procedure_of(procedure)->frame);
    for (struct scanner in = scanner_of(buffer_bytes(&own->receipts)); in.rest.size;)
        stomp_send_receipt(connection, scan_long(&in));
    end_transaction(connection, own);
    return true;
}

bool stomp_receive_commit(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    static procedure_step *const steps[] = {commit, conclude_commit, NULL};
    struct transaction *transaction;
    if (check_named(connection, frame) && stomp_read_transaction(connection, frame, &transaction))
        procedure_restart(&stomp_begin_procedure(connection, frame, stomp_finish_command)->procedure, steps);
    return true;
}

bool stomp_receive_abort(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    struct transaction *transaction;
    if (!check_named(connection, frame) || !stomp_read_transaction(connection, frame, &transaction))
        return true;
    transaction_roll_back(transaction);
    /* The messages of a subscription that has ended meanwhile can no longer be acknowledged. */
    struct receiver *receiver = &connection->receiver;
    LIST_EACH (consumer, &receiver->consumers, struct session_consumer, in_receiver)
        if (!consumer->owner)
            receiver_settle_range(receiver, &(struct tag_settlement){0, receiver->last_tag, OUTCOME_REQUEUE,
                                                                     .details.is_release = true, .consumer = consumer});
    end_transaction(connection, find_transaction(connection, frame));
    return stomp_accept(connection, frame);
}

/* ---- The queue behind /queue/ ---- */

static void forget_declared(struct stomp_connection *connection)
{
    HASH_EACH (known, &connection->declared, struct declared_name, by_name) {
        hash_remove(&connection->declared, &known->by_name);
        free(known);
    }
    hash_free(&connection->declared);
}

static bool has_declared(const struct stomp_connection *connection, const struct name *queue)
{
    return hash_find(&connection->declared, name_bytes(queue)) &&
           declared_queue_find(connection->base.client.vhost, name_bytes(queue));
}

bool stomp_declare_once(struct procedure *procedure)
{
    const struct stomp_procedure *own = stomp_procedure_of(procedure);
    return has_declared(stomp_connection_of(procedure->connection), &own->queue) ||
           stomp_declare(procedure_client(procedure), name_bytes(&own->queue), STOMP_QUEUE, &own->frame,
                         procedure_request(procedure));
}

bool stomp_remember_declared(struct procedure *procedure)
{
    struct stomp_connection *connection = stomp_connection_of(procedure->connection);
    const struct client *client = procedure_client(procedure);
    struct bytes name = name_bytes(&stomp_procedure_of(procedure)->queue);
    if (!declared_queue_find(client->vhost, name))
        return vhost_lacks(client->vhost, DESTINATION_QUEUE, name, procedure_error(procedure));
    if (hash_find(&connection->declared, name))
        return true;
    if (connection->declared.count == DECLARED_MAX)
        forget_declared(connection);
    struct declared_name *known = xcalloc(1, sizeof *known + name.size);
    put_bytes(known->name, name);
    hash_add(&connection->declared, &known->by_name, (struct bytes){known->name, name.size});
    return true;
}

/* Returns false if it is being declared. */
static bool ensure_queue(struct stomp_connection *connection, const struct stomp_frame *frame, const struct name *queue)
{
    static procedure_step *const steps[] = {stomp_declare_once, stomp_remember_declared, NULL};
    if (has_declared(connection, queue))
        return true;
    struct stomp_procedure *own = stomp_begin_procedure(connection, frame, stomp_finish_preparation);
    own->queue = *queue;
    procedure_restart(&own->procedure, steps);
    return false;
}

/* ---- SEND ---- */

static bool publish(struct stomp_connection *connection, const struct stomp_frame *frame, struct message *message,
                    struct error *err)
{
    struct bytes receipt = stomp_header(frame, "receipt");
    struct stomp_transaction *transaction =
        stomp_header(frame, "transaction").data ? find_transaction(connection, frame) : NULL;
    if (receipt.data && !transaction && !connection->sender.tracker)
        sender_enable_confirms(&connection->sender);
    if (!sender_publish(transaction ? &transaction->sender : &connection->sender, message, false, err))
        return false;
    connection->sent_count += !transaction && connection->sender.tracker;
    if (receipt.data && transaction) {
        buffer_add_long(&transaction->receipts, receipt);
    } else if (receipt.data) {
        RING_PUSH(&connection->receipts, struct awaited_receipt) =
            (struct awaited_receipt){connection->sent_count, bytes_copy(receipt)};
        connection->receipts_size += RECEIPT_SIZE + receipt.size;
    }
    return true;
}

bool stomp_receive_send(struct stomp_connection *connection, const struct stomp_frame *frame)
{
    struct stomp_destination destination;
    struct transaction *transaction;
    struct bytes reply_queue = {0};
    struct error err;
    if (connection_hold_publisher(&connection->base))
        return false;
    if (sender_is_busy(&connection->sender)) {
        connection_pause(&connection->base, PAUSE_FOR_RETRY);
        return false;
    }
    if (connection->receipts_size >= RECEIPTS_SIZE_MAX) {
        connection_pause(&connection->base, PAUSE_FOR_BROKER);
        return false;
    }
    if (stomp_header(frame, "message-id").data)
        return stomp_refuse(connection, frame, "Invalid header", "'message-id' is not allowed on 'SEND'.\n");
    if (!stomp_read_destination(connection, frame, &destination) ||
        !stomp_read_transaction(connection, frame, &transaction))
        return true;
    if ((destination.kind == STOMP_QUEUE && !ensure_queue(connection, frame, &destination.key)) ||
        (bytes_start_with(stomp_header(frame, "reply-to"), TEMP_QUEUE_PREFIX) &&
         !stomp_find_reply_queue(connection, frame, &reply_queue)))
        return false;
    struct message *message = NULL;
    if (frame->body.size > connection->base.set->max_message_size)
        error_format(&err, ERROR_INVALID, "message size %zu is larger than max_message_size", frame->body.size);
    else
        message = stomp_compose(frame, &destination, reply_queue, &connection->server->table, &err);
    if (!(message && publish(connection, frame, message, &err)) && !connection_awaits_access(&connection->base, &err))
        stomp_fail_frame(connection, frame, NULL, &err);
    return true;
}

/* ---- Opening and closing ---- */

void stomp_publisher_init(struct stomp_connection *connection)
{
    connection->receipts = RING_OF(struct awaited_receipt);
    sender_init(&connection->sender, &connection->session, &sender_ops);
}

void stomp_publisher_close(struct stomp_connection *connection)
{
    HASH_EACH (own, &connection->transactions, struct stomp_transaction, by_name)
        end_transaction(connection, own);
    hash_free(&connection->transactions);
    if (sender_is_busy(&connection->sender))
        sender_flush_all(&connection->sender);
    sender_close(&connection->sender);
    task_cancel(&connection->sender.outcomes);
    RING_EACH (receipt, &connection->receipts, struct awaited_receipt)
        bytes_free(receipt->id);
    ring_free(&connection->receipts);
    forget_declared(connection);
}
