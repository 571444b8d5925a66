/* The link on which a client declares and discharges local transactions. Any session of the connection may do their
 * work. A transaction that is still open when its link ends is rolled back. */
#include "protocols/amqp10/link.h"

#define CAPABILITIES BYTES("amqp:local-transactions amqp:multi-txns-per-ssn amqp:multi-ssns-per-txn")

enum { COORDINATOR_CREDIT = 64, TRANSACTIONS_MAX = 1024 };

struct local_transaction {
    struct hash_link by_id;
    uint64_t id;
    struct coordinator *coordinator;
    struct sender sender;
};

struct coordinator {
    struct amqp10_link link;
    struct local_transaction *committing; /* NULL unless the session waits for that. */
};

static struct coordinator *coordinator_of(struct amqp10_link *link)
{
    return CONTAINER_OF(link, struct coordinator, link);
}

uint64_t amqp10_transaction_id(const struct composite *composite, size_t index)
{
    struct bytes id = composite_bytes(composite, index);
    return id.size == sizeof(uint64_t) ? load_u64(id.data) : 0;
}

struct sender *amqp10_find_transaction(struct amqp10_connection *connection, uint64_t id, struct fault *fault)
{
    struct local_transaction *found =
        HASH_FIND(&connection->transactions, hash_key_u64(&id), struct local_transaction, by_id);
    if (found && found->coordinator->committing != found)
        return &found->sender;
    fault_set(fault, "amqp:transaction:unknown-id", "the transaction has not been declared, or has been discharged");
    return NULL;
}

void amqp10_transactions_forget(struct amqp10_session *session)
{
    HASH_EACH (local, &session->connection->transactions, struct local_transaction, by_id)
        transaction_forget_receiver(local->sender.transaction, &session->receiver);
}

/* ---- Work that has not reached its transaction ---- */

/* Zero for none. */
static uint64_t transaction_named_by(const struct composite *performative)
{
    struct composite state;
    if (performative->type != TYPE_TRANSFER && performative->type != TYPE_DISPOSITION)
        return 0;
    size_t index = performative->type == TYPE_TRANSFER ? TRANSFER_STATE : DISPOSITION_STATE;
    bool is_valid = composite_open(&state, performative, index, &(struct error){0});
    return is_valid && state.type == TYPE_TRANSACTIONAL_STATE ? amqp10_transaction_id(&state, TRANSACTIONAL_ID) : 0;
}

void amqp10_transaction_drop(struct amqp10_connection *connection, uint64_t id)
{
    static const struct error cause = {ERROR_INVALID, "a link or a session has ended with work of the transaction"};
    struct sender *sender = id ? amqp10_find_transaction(connection, id, &(struct fault){0}) : NULL;
    if (sender)
        transaction_fail(sender->transaction, &cause);
}

void amqp10_transaction_drop_frame(struct amqp10_connection *connection, const struct composite *performative)
{
    amqp10_transaction_drop(connection, transaction_named_by(performative));
}

static bool has_unfinished_work(const struct amqp10_session *session, uint64_t id)
{
    HASH_EACH (link, &session->links, struct amqp10_link, by_handle)
        if (amqp10_link_unfinished_transaction(link) == id)
            return true;
    struct bytes frames = bytes_skip(buffer_bytes(&session->deferred.frames), session->deferred.start);
    for (struct amqp10_frame frame; frames.size; frames = bytes_skip(frames, frame.whole.size))
        if (amqp10_read_frame(&frame, frames, &(struct error){0}) && transaction_named_by(&frame.performative) == id)
            return true;
    return false;
}

/* A discharge can overtake a message that is partly sent, or the frames of another session, which is waiting. */
static void fail_if_unfinished(struct local_transaction *local)
{
    static const struct error cause = {ERROR_INVALID, "the commit has overtaken some work of the transaction"};
    struct amqp10_connection *connection = local->coordinator->link.session->connection;
    if (connection->base.incoming_size == 0 && connection->waiting_sessions == 0)
        return;
    HASH_EACH (session, &connection->sessions, struct amqp10_session, by_channel)
        if (has_unfinished_work(session, local->id))
            transaction_fail(local->sender.transaction, &cause);
}

/* ---- Declaring and discharging ---- */

/* Requeues whatever it still holds. */
static void end_transaction(struct local_transaction *local)
{
    transaction_abort(local->sender.transaction);
    sender_close(&local->sender);
    hash_remove(&local->coordinator->link.session->connection->transactions, &local->by_id);
    free(local);
}

/* A client that has settled its request can be told of a fault only by a detach. */
static bool reject(struct amqp10_link *link, const struct fault *fault)
{
    amqp10_link_settle(link, (struct delivery_outcome){TYPE_REJECTED, .fault = fault});
    return !link->delivery.is_settled;
}

static bool declare(struct coordinator *coordinator, const struct composite *declare, struct fault *fault)
{
    static const struct sender_ops ops = {0};
    struct amqp10_link *link = &coordinator->link;
    struct amqp10_connection *connection = link->session->connection;
    if (link->delivery.is_settled)
        return error_set(&fault->err, ERROR_BAD_STATE, "a declare must be sent unsettled");
    if (composite_has(declare, DECLARE_GLOBAL_ID)) {
        error_format(&fault->err, ERROR_UNSUPPORTED, "distributed transactions are not supported");
        return reject(link, fault);
    }
    if (connection->transactions.count >= TRANSACTIONS_MAX) {
        fault_set(fault, CONDITION_RESOURCE_LIMIT, "the connection has %d open transactions", TRANSACTIONS_MAX);
        return reject(link, fault);
    }
    struct local_transaction *local = xmalloc(sizeof *local);
    *local = (struct local_transaction){.id = ++connection->last_transaction_id, .coordinator = coordinator};
    sender_init(&local->sender, &link->session->base, &ops);
    transaction_open(&local->sender, NULL);
    hash_add(&connection->transactions, &local->by_id, hash_key_u64(&local->id));
    amqp10_link_settle(link, (struct delivery_outcome){TYPE_DECLARED, .transaction_id = local->id});
    return true;
}

/* A commit that fails this late has not been rolled back: some of its messages may be in their queues. */
static void finish_commit(struct amqp10_link *link)
{
    struct coordinator *coordinator = coordinator_of(link);
    struct fault fault = {"amqp:internal-error", link->session->request.err};
    end_transaction(coordinator->committing);
    coordinator->committing = NULL;
    if (!fault.err.code)
        amqp10_link_settle(link, (struct delivery_outcome){.type = TYPE_ACCEPTED});
    else if (!reject(link, &fault))
        amqp10_link_fail(link, &fault);
}

static bool commit(struct local_transaction *local, struct fault *fault)
{
    struct amqp10_link *link = &local->coordinator->link;
    fail_if_unfinished(local);
    bool started = transaction_commit(local->sender.transaction, amqp10_wait(link, finish_commit));
    if (amqp10_check_started(link, started, fault)) {
        local->coordinator->committing = local;
        return true;
    }
    if (fault->err.code == ERROR_PENDING)
        return false;
    end_transaction(local);
    fault->condition = "amqp:transaction:rollback";
    return reject(link, fault);
}

static bool discharge(struct coordinator *coordinator, const struct composite *discharge, struct fault *fault)
{
    struct amqp10_link *link = &coordinator->link;
    struct sender *sender =
        amqp10_find_transaction(link->session->connection, amqp10_transaction_id(discharge, DISCHARGE_ID), fault);
    if (!sender)
        return reject(link, fault);
    struct local_transaction *local = CONTAINER_OF(sender, struct local_transaction, sender);
    if (local->coordinator != coordinator) {
        fault_set(fault, "amqp:transaction:unknown-id", "the transaction was declared on another link");
        return reject(link, fault);
    }
    if (!composite_flag(discharge, DISCHARGE_FAIL))
        return commit(local, fault);
    end_transaction(local);
    amqp10_link_settle(link, (struct delivery_outcome){.type = TYPE_ACCEPTED});
    return true;
}

static bool receive(struct amqp10_link *link, struct bytes payload, struct fault *fault)
{
    struct amqp10_sections sections;
    struct composite request = {0};
    if (amqp10_find_sections(&sections, payload) && sections.body_kind == SECTION_VALUE) {
        struct scanner in = scanner_of(amqp10_skip_descriptor(sections.body));
        if (!composite_scan(&request, &in, &fault->err))
            return false;
    }
    if (request.type == TYPE_DECLARE)
        return declare(coordinator_of(link), &request, fault);
    if (request.type == TYPE_DISCHARGE)
        return discharge(coordinator_of(link), &request, fault);
    return error_set(&fault->err, ERROR_BAD_FRAME, "a coordinator takes only declare and discharge");
}

static bool attach(struct amqp10_link *link, const struct attach_request *request, struct fault *fault)
{
    struct buffer target = {0};
    struct list_writer fields = composite_begin(&target, TYPE_COORDINATOR);
    write_symbols(&fields, CAPABILITIES);
    list_writer_end(&fields);
    amqp10_link_accept(link, request, (struct attach_reply){.terminus = buffer_bytes(&target)});
    buffer_free(&target);
    return true;
}

static void release(struct amqp10_link *link)
{
    HASH_EACH (local, &link->session->connection->transactions, struct local_transaction, by_id)
        if (local->coordinator == coordinator_of(link))
            end_transaction(local);
}

const struct link_kind amqp10_coordinator = {.size = sizeof(struct coordinator),
                                             .attach = attach,
                                             .release = release,
                                             .credit = COORDINATOR_CREDIT,
                                             .receive = receive};
