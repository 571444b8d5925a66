/* What only classic queues do. */
#include "harness/case.h"

static const struct queue *create_exclusive(struct channel *ch)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    CALL(ch, queue_declare, .queue = q->id, .exclusive = true);
    return q;
}

static const struct queue *create_auto_delete(struct channel *ch)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    CALL(ch, queue_declare, .queue = q->id, .auto_delete = true);
    return q;
}

static void expect_locked(struct channel *ch, enum method cause, const struct queue *q)
{
    expect_channel_error(ch, cause, 405,
                         "RESOURCE_LOCKED - cannot obtain exclusive access to locked %s. It could be originally "
                         "declared on another connection or the exclusive property value does not match that of the "
                         "original declaration.",
                         q->label);
}

CASE(classic, the_server_names_each_queue_differently)
{
    const char *first = text_of(CALL(ch, queue_declare, .exclusive = true)->queue);
    const char *second = text_of(CALL(ch, queue_declare, .exclusive = true)->queue);
    CHECK_TEXT(first, "amq.gen-...");
    CHECK_EQUAL(strlen(first), 30);
    CHECK(strcmp(first, second) != 0);
}

CASE(classic, a_server_named_queue_is_used_like_any_other)
{
    const struct queue *q = queue_named(CLASSIC, text_of(CALL(ch, queue_declare, 0)->queue));
    queue_fill(ch, q, "a");
    expect_contents(channel_connect(), q, "a");
}

CASE(classic, a_server_given_name_cannot_be_declared_again)
{
    amqp_bytes_t name = CALL(ch, queue_declare, .exclusive = true)->queue;
    SEND(ch, queue_declare, .queue = name, .exclusive = true);
    expect_channel_error(ch, METHOD_queue_declare, 403,
                         "ACCESS_REFUSED - queue name '%s' contains reserved prefix 'amq.*'", text_of(name));
}

CASE(classic, a_transient_queue_outlives_its_connection)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    CALL(ch, queue_declare, .queue = q->id);
    queue_fill(ch, q, "a");
    connection_close(ch->connection);
    expect_contents(channel_connect(), q, "a");
}

CASE(classic, an_exclusive_queue_is_locked_against_other_connections)
{
    const struct queue *q = create_exclusive(channel_connect());
    SEND(ch, queue_declare, .queue = q->id, .exclusive = true);
    expect_locked(ch, METHOD_queue_declare, q);
    SEND(ch, queue_declare, .queue = q->id, .passive = true);
    expect_locked(ch, METHOD_queue_declare, q);
    SEND(ch, queue_bind, .queue = q->id, .exchange = bytes_of("amq.direct"));
    expect_locked(ch, METHOD_queue_bind, q);
    SEND(ch, queue_purge, .queue = q->id);
    expect_locked(ch, METHOD_queue_purge, q);
    SEND(ch, queue_delete, .queue = q->id);
    expect_locked(ch, METHOD_queue_delete, q);
    SEND(ch, basic_get, .queue = q->id);
    expect_locked(ch, METHOD_basic_get, q);
    SEND(ch, basic_consume, .queue = q->id);
    expect_locked(ch, METHOD_basic_consume, q);
}

CASE(classic, anyone_may_publish_to_an_exclusive_queue)
{
    const struct queue *q = create_exclusive(ch);
    queue_fill(channel_connect(), q, "a");
    expect_contents(ch, q, "a");
}

CASE(classic, an_exclusive_queue_belongs_to_the_connection_and_not_the_channel)
{
    const struct queue *q = create_exclusive(ch);
    channel_close(ch);
    expect_get_empty(channel_open(ch->connection), q);
}

CASE_ON_CLASSIC(classic, exclusiveness_cannot_be_changed_by_declaring_again)
{
    SEND(ch, queue_declare, .queue = q->id, .durable = true, .exclusive = true);
    expect_locked(ch, METHOD_queue_declare, q);
    const struct queue *exclusive = create_exclusive(ch);
    SEND(ch, queue_declare, .queue = exclusive->id);
    expect_locked(ch, METHOD_queue_declare, exclusive);
}

CASE(classic, the_durable_flag_of_an_exclusive_queue_is_ignored)
{
    const struct queue *q = create_exclusive(ch);
    CHECK_TEXT(text_of(CALL(ch, queue_declare, .queue = q->id, .exclusive = true, .durable = true)->queue), q->name);
}

CASE(classic, an_exclusive_queue_is_gone_when_the_close_of_its_connection_is_answered)
{
    struct channel *owner = channel_connect();
    const struct queue *q = create_exclusive(owner);
    connection_close(owner->connection);
    CHECK(!queue_exists(ch->connection, q));
}

CASE(classic, an_exclusive_queue_goes_when_its_connection_is_lost)
{
    struct channel *owner = channel_connect();
    const struct queue *q = create_exclusive(owner);
    connection_drop(owner->connection);
    EVENTUALLY(!queue_exists(ch->connection, q));
}

CASE(classic, an_auto_delete_queue_goes_with_its_last_consumer)
{
    const struct queue *q = create_auto_delete(ch);
    const char *first = consumer_start(ch, q, 0);
    const char *second = consumer_start(ch, q, 0);
    consumer_cancel(ch, first);
    CHECK_EQUAL(queue_consumers(ch, q), 1);
    consumer_cancel(ch, second);
    EVENTUALLY(!queue_exists(ch->connection, q));
}

CASE(classic, an_auto_delete_queue_goes_when_its_consumers_channel_closes)
{
    const struct queue *q = create_auto_delete(ch);
    queue_fill(ch, q, "a b");
    consumer_start(ch, q, 1);
    channel_close(ch);
    EVENTUALLY(!queue_exists(ch->connection, q));
}

CASE(classic, an_auto_delete_queue_that_never_had_a_consumer_stays)
{
    const struct queue *q = create_auto_delete(ch);
    queue_fill(ch, q, "a b");
    message_ack(ch, message_get(ch, q));
    connection_close(ch->connection);
    CHECK_EQUAL(queue_ready(channel_connect(), q), 1);
}

CASE_ON_CLASSIC(classic, if_empty_spares_a_queue_with_ready_messages)
{
    queue_fill(ch, q, "a");
    SEND(ch, queue_delete, .queue = q->id, .if_empty = true);
    expect_channel_error(ch, METHOD_queue_delete, 406, "PRECONDITION_FAILED - %s not empty", q->label);
    message_get(ch, q);
    CHECK_EQUAL(CALL(ch, queue_delete, .queue = q->id, .if_empty = true)->message_count, 0);
}

CASE_ON_CLASSIC(classic, if_unused_spares_a_queue_with_consumers)
{
    struct channel *consumer = channel_connect();
    const char *tag = consumer_start(consumer, q, 0);
    SEND(ch, queue_delete, .queue = q->id, .if_unused = true);
    expect_channel_error(ch, METHOD_queue_delete, 406, "PRECONDITION_FAILED - %s in use", q->label);
    consumer_cancel(consumer, tag);
    CALL(ch, queue_delete, .queue = q->id, .if_unused = true);
    CHECK(!queue_exists(ch->connection, q));
}

CASE_ON_CLASSIC(classic, requeued_messages_keep_their_places_whatever_order_they_return_in)
{
    queue_fill(ch, q, "a b c d");
    const struct message *held[] = {message_get(ch, q), message_get(ch, q), message_get(ch, q)};
    message_requeue(ch, held[1]);
    message_requeue(ch, held[2]);
    message_requeue(ch, held[0]);
    EVENTUALLY(queue_ready(ch, q) == 4);
    expect_contents(ch, q, "a* b* c* d");
}

CASE_ON_CLASSIC(classic, a_redelivery_gains_no_header)
{
    queue_fill(ch, q, "a");
    message_requeue(ch, message_get(ch, q));
    CHECK_TEXT(table_text(message_get(ch, q)->headers), "{}");
}

CASE(classic, arguments_of_older_versions_are_accepted)
{
    amqp_table_t arguments =
        TABLE(ENTRY("x-queue-mode", STRING("lazy")), ENTRY("x-ha-policy", STRING("all")),
              ENTRY("x-queue-master-locator", STRING("client-local")), ENTRY("x-queue-version", INTEGER(1)));
    const struct queue *q = queue_create_with(ch, CLASSIC, arguments);
    queue_fill(ch, q, "a");
    expect_contents(ch, q, "a");
}
