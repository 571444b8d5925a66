/* What a clean restart keeps, and what it must not bring back. A restart is slow, so each case sets up several things.
 */
#include "harness/case.h"

static const enum queue_type both_types[] = {CLASSIC, QUORUM};

static const struct exchange *create_durable_exchange(struct channel *ch, const char *type)
{
    const struct exchange *x = exchange_undeclared();
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of(type), .durable = true);
    return x;
}

static void publish_persistent(struct channel *ch, const struct queue *q, const char *body,
                               amqp_basic_properties_t properties)
{
    properties._flags |= AMQP_BASIC_DELIVERY_MODE_FLAG;
    properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
    CHECK(OFFER(channel_open_confirming(ch->connection), .key = q->name, .body = body, .properties = properties));
}

CASE_ALONE(restarts, exchanges_bindings_and_durable_queues_stay_and_other_queues_do_not)
{
    broker_require_restart();
    const struct exchange *x = create_durable_exchange(ch, "topic"), *transient_x = exchange_create(ch, "direct");
    const struct exchange *hashing = create_durable_exchange(ch, "x-consistent-hash");
    const struct queue *q = queue_create_bound(ch, x, "a.*"), *deleted = queue_create(ch, QUORUM);
    const struct queue *transient = queue_undeclared(CLASSIC), *exclusive = queue_undeclared(CLASSIC);
    CALL(ch, queue_declare, .queue = transient->id);
    CALL(ch, queue_declare, .queue = exclusive->id, .durable = true, .exclusive = true);
    queue_bind(ch, q, hashing, "1");
    queue_bind(ch, q, x, "b.*");
    queue_unbind(ch, q, x, "b.*");
    queue_delete(ch, deleted);

    ch = broker_restart();
    message_publish_keys(ch, x, "a.1 b.1");
    message_publish_keys(ch, hashing, "c");
    expect_contents(ch, q, "a.1 c");
    CHECK(!queue_exists(ch->connection, deleted));
    CHECK(!queue_exists(ch->connection, transient));
    CHECK(!queue_exists(ch->connection, exclusive));
    CHECK(exchange_exists(ch->connection, transient_x));
}

/* Leaves "held" unacknowledged and "ready" waiting. */
static const struct queue *create_half_consumed(struct channel *ch, enum queue_type type)
{
    const struct queue *q = queue_create(ch, type);
    queue_fill(ch, q, "purged");
    CALL(ch, queue_purge, .queue = q->id);
    queue_fill(ch, q, "held acked rejected ready");
    message_get(ch, q);
    message_ack(ch, message_get(ch, q));
    message_reject(ch, message_get(ch, q));
    CHECK(OFFER(channel_open_confirming(ch->connection), .key = q->name, .body = "transient"));
    channel_sync(ch);
    return q;
}

CASE_ALONE(restarts, unsettled_messages_stay_and_settled_ones_do_not)
{
    broker_require_restart();
    const struct queue *classic = create_half_consumed(ch, CLASSIC), *quorum = create_half_consumed(ch, QUORUM);
    const struct queue *stream = queue_create(ch, STREAM);
    queue_fill(ch, stream, "a b");

    ch = broker_restart();
    expect_contents(ch, classic, LEVERET_DIFFERS("exact-redelivered-after-restart") ? "held* ready" : "held* ready*");
    EVENTUALLY(queue_ready(ch, quorum) == 3);
    expect_contents(ch, quorum, "held* ready transient");
    EVENTUALLY(queue_ready(ch, stream) == 2);
    queue_fill(ch, stream, "c");
    consumer_start(ch, stream, 10);
    CHECK_EQUAL(message_offset(expect_deliveries(ch, "a b c")), 2);
}

CASE_ALONE(restarts, priorities_delivery_counts_and_death_histories_stay)
{
    broker_require_restart();
    const struct queue *ranked = queue_create_with(ch, CLASSIC, TABLE1("x-max-priority", INTEGER(5)));
    struct dead_letter_route counted = dead_letter_route(ch, QUORUM, TABLE1("x-delivery-limit", INTEGER(1)));
    publish_persistent(ch, ranked, "low", properties_with_priority(1));
    publish_persistent(ch, ranked, "high", properties_with_priority(4));
    queue_fill(ch, counted.source, "dead retried");
    message_reject(ch, message_get(ch, counted.source));
    message_requeue(ch, message_get(ch, counted.source));
    EVENTUALLY(queue_ready(ch, counted.source) == 1 && queue_ready(ch, counted.target) == 1);

    ch = broker_restart();
    CHECK_TEXT(message_get(ch, ranked)->body, "high");
    expect_dead(ch, counted, "dead", "rejected");
    const struct message *retried = message_await(ch, counted.source);
    CHECK_EQUAL(table_get_long(retried->headers, "x-delivery-count"), 1);
    message_requeue(ch, retried);
    expect_dead(ch, counted, "retried", "delivery_limit");
}

CASE_ALONE(restarts, times_to_live_and_length_limits_still_act)
{
    broker_require_restart();
    struct dead_letter_route expiring[2], limited[2];
    for (size_t i = 0; i < COUNT_OF(both_types); i++) {
        expiring[i] = dead_letter_route(ch, both_types[i], NO_FIELDS);
        limited[i] = dead_letter_route(ch, both_types[i], TABLE1("x-max-length-bytes", INTEGER(4)));
        /* The first message keeps the second from expiring before the restart. */
        queue_fill(ch, expiring[i].source, "a");
        publish_persistent(ch, expiring[i].source, "b", properties_expiring("100"));
        queue_fill(ch, limited[i].source, "aa bb");
    }

    ch = broker_restart();
    for (size_t i = 0; i < COUNT_OF(both_types); i++) {
        CHECK_TEXT(message_await(ch, expiring[i].source)->body, "a");
        expect_dead(ch, expiring[i], "b", "expired");
        queue_fill(ch, limited[i].source, "c");
        expect_dead(ch, limited[i], "aa", "maxlen");
    }
}

CASE_ALONE(restarts, users_vhosts_permissions_limits_and_policies_stay)
{
    broker_require_restart();
    struct login login = user_create();
    login.vhost = vhost_create().vhost;
    user_permit(login, ".*", "", ".*");
    CONTROL("set_vhost_limits", "-p", login.vhost, control_json("{'max-queues': 0}"));
    const struct queue *q = queue_create(ch, CLASSIC);
    POLICY(.pattern = q->name, .definition = "{'max-length': 1, 'overflow': 'reject-publish'}");

    ch = broker_restart();
    CHECK_TEXT(queue_offer(ch, q, "a b"), "a");
    struct channel *user = channel_open(connection_open_as(login));
    PUBLISH(user, .exchange = "amq.direct");
    expect_channel_error(user, METHOD_basic_publish, 403, "ACCESS_REFUSED - write access ...");
    queue_send_declare(user, q, NO_FIELDS);
    expect_channel_error(user, METHOD_queue_declare, 406, "PRECONDITION_FAILED - cannot declare queue ...");
}
