/* A link on which the client publishes. `accepted` is a confirm, and `released` says that no queue matched. */
#include "protocols/amqp10/link.h"

enum { PUBLISHER_CREDIT = 1024 };

/* Each delivery has its annotations copied, and a consumer may have them searched. */
#define ANNOTATIONS_ENCODED_SIZE_MAX MIB

struct unconfirmed_transfer {
    uint32_t id;
    bool is_settled, settles_second, is_unroutable;
};

struct publisher {
    struct amqp10_link link;
    struct sender sender;
    struct ring unconfirmed; /* One for each message since the sender began to confirm. */
    uint64_t confirmed_count;
};

static struct publisher *publisher_of(const struct amqp10_link *link)
{
    return CONTAINER_OF(link, struct publisher, link);
}

/* ---- Outcomes ---- */

static bool extends(const struct disposition *run, const struct disposition *next)
{
    return next->first == run->last + 1 && next->outcome.type == run->outcome.type &&
           next->is_settled == run->is_settled;
}

static void send_outcomes(struct sender *sender, uint64_t last, uint64_t count, enum publish_outcome outcome)
{
    static const struct fault refusal = {NULL, {ERROR_INVALID, "a queue has refused the message, or is out of reach"}};
    struct publisher *publisher = CONTAINER_OF(sender, struct publisher, sender);
    struct amqp10_session *session = publisher->link.session;
    struct disposition run = {0};
    uint64_t accepted = 0;
    for (; count > 0; count--, ring_pop(&publisher->unconfirmed)) {
        const struct unconfirmed_transfer *first = ring_first(&publisher->unconfirmed);
        if (first->is_settled)
            continue;
        struct disposition next = {
            true, !first->settles_second, first->id, first->id, {TYPE_REJECTED, .fault = &refusal}};
        if (outcome == PUBLISH_TAKEN)
            next.outcome = (struct delivery_outcome){.type = first->is_unroutable ? TYPE_RELEASED : TYPE_ACCEPTED};
        accepted += next.outcome.type == TYPE_ACCEPTED;
        if (extends(&run, &next))
            next.first = run.first;
        else if (run.outcome.type)
            amqp10_send_disposition(session, &run);
        run = next;
    }
    if (run.outcome.type)
        amqp10_send_disposition(session, &run);
    if (accepted)
        session_count(&session->base, COUNT_CONFIRM, accepted);
    publisher->confirmed_count = last;
    amqp10_link_renew_credit(&publisher->link);
}

static void note_unroutable(struct sender *sender, const struct message *message, uint64_t number)
{
    struct publisher *publisher = CONTAINER_OF(sender, struct publisher, sender);
    RING_AT(&publisher->unconfirmed, struct unconfirmed_transfer, number - publisher->confirmed_count - 1)
        .is_unroutable = true;
}

static void on_resumed(struct sender *sender)
{
    struct amqp10_session *session = CONTAINER_OF(sender, struct publisher, sender)->link.session;
    request_complete(&session->request, amqp10_loop(session));
}

static void report_outcomes(struct amqp10_link *link)
{
    sender_report_outcomes(&publisher_of(link)->sender);
}

static size_t count_unconfirmed(const struct amqp10_link *link)
{
    return publisher_of(link)->unconfirmed.count;
}

/* ---- Messages ---- */

static bool read_sections(struct amqp10_link *link, struct amqp10_sections *sections, struct bytes payload,
                          struct fault *fault)
{
    if (!amqp10_find_sections(sections, payload) || !sections->is_in_order)
        return error_set(&fault->err, ERROR_BAD_FRAME, "the message's sections are malformed, or out of order");
    if (sections->body.size == 0)
        return error_set(&fault->err, ERROR_BAD_FRAME, "message has no body");
    if (sections->annotations.size > ANNOTATIONS_ENCODED_SIZE_MAX)
        return fault_set(fault, CONDITION_RESOURCE_LIMIT, "the message's annotations have more than %zu MiB",
                         ANNOTATIONS_ENCODED_SIZE_MAX / MIB);
    /* Routing checks it too, but only if it fits the property of AMQP 0-9-1. */
    struct amqp10_value user = amqp10_list_item(sections->properties, BARE_USER_ID);
    if (user.code == AMQP10_NULL ||
        route_check_user_id(amqp10_client(link->session)->principal, user.bytes, &fault->err))
        return true;
    fault->condition = CONDITION_UNAUTHORIZED;
    return false;
}

static bool check_cc(struct bytes annotations, struct error *err)
{
    struct amqp10_value cc = amqp10_map_find(annotations, ANNOTATION_CC), key;
    bool is_valid = cc.code == AMQP10_NULL || cc.code == AMQP10_LIST;
    for (struct scanner in = scanner_of(cc.bytes); is_valid && in.rest.size;) {
        amqp10_scan(&in, &key);
        is_valid = key.code == AMQP10_STRING;
    }
    return is_valid ||
           error_set(err, ERROR_SYNTAX, "bad value for 'x-cc' message-annotation: expected a list of strings");
}

static bool read_to(struct amqp10_address *address, const struct amqp10_sections *sections, struct error *err)
{
    struct amqp10_value to = amqp10_list_item(sections->properties, BARE_TO);
    if (to.code != AMQP10_STRING)
        return error_set(err, ERROR_INVALID, "anonymous terminus requires 'to' address to be set");
    return (amqp10_parse_address(address, to.bytes, err) && !address->is_v1) ||
           error_set(err, ERROR_INVALID, "bad 'to' address string: %.*s", BYTES_ARGS(to.bytes));
}

static struct message *compose(const struct amqp10_link *link, const struct amqp10_sections *sections,
                               struct error *err)
{
    const struct amqp10_address *address = &link->node.address;
    struct amqp10_address given;
    if (address->kind == ADDRESS_ANONYMOUS && !read_to(&given, sections, err))
        return NULL;
    address = address->kind == ADDRESS_ANONYMOUS ? &given : address;
    struct bytes key = name_bytes(&address->key);
    if (address->key_is_subject)
        key = amqp10_list_item(sections->properties, BARE_SUBJECT).bytes;
    if (key.size > UINT8_MAX) {
        error_format(err, ERROR_SYNTAX, "the subject is the routing key, and so may have at most 255 bytes");
        return NULL;
    }
    if (sections->annotations.size && !check_cc(sections->annotations, err))
        return NULL;
    struct message *message = amqp10_decode_published(sections, name_bytes(&address->exchange), key);
    if (!message)
        error_format(err, ERROR_BAD_FRAME, "a section of the message is malformed inside");
    return message;
}

/* Takes over the reference to `message`, as does the next. */
static bool publish(struct publisher *publisher, struct message *message, struct error *err)
{
    const struct incoming_delivery *delivery = &publisher->link.delivery;
    struct sender *sender = &publisher->sender;
    if (!delivery->is_settled && !sender->tracker)
        sender_enable_confirms(sender);
    if (sender->tracker)
        RING_PUSH(&publisher->unconfirmed, struct unconfirmed_transfer) = (struct unconfirmed_transfer){
            delivery->id, delivery->is_settled, .settles_second = delivery->settles_second};
    bool ok = sender_publish(sender, message, !delivery->is_settled, err);
    publisher->unconfirmed.count -= !ok && sender->tracker;
    if (sender_is_busy(sender))
        amqp10_wait(&publisher->link, NULL);
    return ok;
}

static bool publish_in_transaction(struct amqp10_link *link, struct sender *sender, struct message *message,
                                   struct error *err)
{
    if (!sender_publish(sender, message, false, err))
        return false;
    enum composite_type outcome = sender->route.queues.count ? TYPE_ACCEPTED : TYPE_RELEASED;
    amqp10_link_settle(link, (struct delivery_outcome){outcome, .transaction_id = link->delivery.transaction_id});
    return true;
}

/* Only the message is refused if that can be said, and the fault is not that of the link's own target. */
static bool refuse(struct amqp10_link *link, const struct fault *fault)
{
    enum error_code code = fault->err.code;
    if (code == ERROR_PENDING || code == ERROR_DENIED || code == ERROR_BAD_FRAME || link->delivery.is_settled)
        return false;
    bool stays = link->node.address.kind == ADDRESS_ANONYMOUS || (code != ERROR_NOT_FOUND && code != ERROR_SYNTAX);
    amqp10_link_settle(link, stays ? (struct delivery_outcome){TYPE_REJECTED, .fault = fault}
                                   : (struct delivery_outcome){.type = TYPE_RELEASED});
    return stays;
}

static bool receive(struct amqp10_link *link, struct bytes payload, struct fault *fault)
{
    struct sender *transactional = NULL;
    if (link->delivery.is_transactional &&
        !(transactional = amqp10_find_transaction(link->session->connection, link->delivery.transaction_id, fault)))
        return refuse(link, fault);
    struct amqp10_sections sections;
    bool is_readable = read_sections(link, &sections, payload, fault);
    struct message *message = is_readable ? compose(link, &sections, &fault->err) : NULL;
    if (message && (transactional ? publish_in_transaction(link, transactional, message, &fault->err)
                                  : publish(publisher_of(link), message, &fault->err)))
        return true;
    if (transactional && fault->err.code != ERROR_PENDING)
        transaction_fail(transactional->transaction, &fault->err);
    return is_readable && refuse(link, fault);
}

/* ---- As a link ---- */

static bool check_exchange(struct publisher *publisher, struct fault *fault)
{
    struct client *client = amqp10_client(publisher->link.session);
    const struct amqp10_address *address = &publisher->link.node.address;
    struct bytes name = name_bytes(&address->exchange);
    if (address->kind == ADDRESS_ANONYMOUS || route_check_exchange(&publisher->sender.route, client, name, &fault->err))
        return true;
    const struct exchange *exchange = vhost_find_exchange(client->vhost, name);
    if (fault->err.code == ERROR_DENIED && exchange && exchange->spec.internal)
        fault->condition = CONDITION_UNAUTHORIZED;
    return false;
}

static bool attach(struct amqp10_link *link, const struct attach_request *request, struct fault *fault)
{
    static const struct sender_ops ops = {send_outcomes, note_unroutable, on_resumed};
    struct publisher *publisher = publisher_of(link);
    if (!publisher->sender.ops) {
        sender_init(&publisher->sender, &link->session->base, &ops);
        publisher->unconfirmed = RING_OF(struct unconfirmed_transfer);
    }
    if (!amqp10_node_prepare(link, &request->terminus, fault))
        return false;
    if (link->session->is_waiting)
        return true;
    if (!check_exchange(publisher, fault))
        return false;
    struct buffer target = {0};
    struct list_writer fields = composite_begin(&target, TYPE_TARGET);
    amqp10_node_describe(link, &request->terminus, name_bytes(&link->node.queue), &fields);
    write_encoded(&fields, composite_encoded(&request->terminus, TARGET_CAPABILITIES));
    list_writer_end(&fields);
    sender_count_as_publisher(&publisher->sender);
    amqp10_link_accept(link, request, (struct attach_reply){.terminus = buffer_bytes(&target)});
    buffer_free(&target);
    return true;
}

static void release(struct amqp10_link *link)
{
    struct publisher *publisher = publisher_of(link);
    if (publisher->sender.ops)
        sender_close(&publisher->sender);
    ring_free(&publisher->unconfirmed);
}

static void recheck_permissions(struct amqp10_link *link)
{
    struct fault fault = {0};
    if (link->node.address.kind != ADDRESS_ANONYMOUS &&
        !client_recheck_access(amqp10_client(link->session), ACCESS_WRITE, DESTINATION_EXCHANGE,
                               name_bytes(&link->node.address.exchange), &fault.err))
        amqp10_link_raise(link, &fault);
}

const struct link_kind amqp10_publisher = {
    .size = sizeof(struct publisher),
    .attach = attach,
    .release = release,
    .recheck_permissions = recheck_permissions,
    .credit = PUBLISHER_CREDIT,
    .receive = receive,
    .count_outstanding = count_unconfirmed,
    .report_outcomes = report_outcomes,
    .publishes = true,
};
