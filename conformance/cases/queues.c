/* Declaring, purging and deleting queues of every type. */
#include "harness/case.h"

static void expect_inequivalent(struct channel *ch, const struct queue *q, const char *what, const char *received,
                                const char *current)
{
    expect_channel_error(ch, METHOD_queue_declare, 406,
                         "PRECONDITION_FAILED - inequivalent arg '%s' for %s: received %s but current is %s", what,
                         q->label, received, current);
}

static void expect_invalid_property(struct channel *ch, const struct queue *q, const char *property)
{
    expect_channel_error(ch, METHOD_queue_declare, 406, "PRECONDITION_FAILED - invalid property '%s' for %s", property,
                         q->label);
}

CASE_ON_EVERY_TYPE(queues, a_new_queue_has_no_messages_and_no_consumers)
{
    queue_send_declare(ch, queue_undeclared(q->type), NO_FIELDS);
    const amqp_queue_declare_ok_t *ok = EXPECT(ch, queue_declare_ok);
    CHECK_EQUAL(ok->message_count, 0);
    CHECK_EQUAL(ok->consumer_count, 0);
}

CASE_ON_EVERY_TYPE(queues, declaring_again_keeps_the_messages)
{
    queue_fill(ch, q, "a b");
    queue_send_declare(ch, q, NO_FIELDS);
    CHECK_TEXT(text_of(EXPECT(ch, queue_declare_ok)->queue), q->name);
    expect_contents(ch, q, "a b");
}

CASE_ON_CLASSIC_AND_QUORUM(queues, a_declaration_counts_ready_messages_and_consumers)
{
    queue_fill(ch, q, "a b c");
    consumer_start(ch, q, 1);
    expect_deliveries(ch, "a");
    queue_send_declare(ch, q, NO_FIELDS);
    const amqp_queue_declare_ok_t *ok = EXPECT(ch, queue_declare_ok);
    CHECK_EQUAL(ok->message_count, 2);
    CHECK_EQUAL(ok->consumer_count, 1);
}

CASE_ON_EVERY_TYPE(queues, a_passive_declaration_compares_nothing)
{
    const amqp_queue_declare_ok_t *ok = CALL(ch, queue_declare, .queue = q->id, .passive = true, .exclusive = true,
                                             .auto_delete = true, .arguments = TABLE1("x-queue-type", INTEGER(1)));
    CHECK_TEXT(text_of(ok->queue), q->name);
}

CASE(queues, a_missing_queue_is_not_found)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    SEND(ch, queue_declare, .queue = q->id, .passive = true);
    expect_channel_error(ch, METHOD_queue_declare, 404, "NOT_FOUND - no %s", q->label);
    SEND(ch, queue_purge, .queue = q->id);
    expect_channel_error(ch, METHOD_queue_purge, 404, "NOT_FOUND - no %s", q->label);
    SEND(ch, basic_get, .queue = q->id);
    expect_channel_error(ch, METHOD_basic_get, 404, "NOT_FOUND - no %s", q->label);
    SEND(ch, basic_consume, .queue = q->id);
    expect_channel_error(ch, METHOD_basic_consume, 404, "NOT_FOUND - no %s", q->label);
}

CASE_ON_EVERY_TYPE(queues, declaring_again_with_other_flags_is_refused)
{
    amqp_table_t arguments = queue_arguments(q->type, NO_FIELDS);
    SEND(ch, queue_declare, .queue = q->id, .arguments = arguments);
    expect_inequivalent(ch, q, "durable", "'false'", "'true'");
    SEND(ch, queue_declare, .queue = q->id, .durable = true, .auto_delete = true, .arguments = arguments);
    expect_inequivalent(ch, q, "auto_delete", "'true'", "'false'");
}

CASE_ON_EVERY_TYPE(queues, declaring_again_as_another_type_is_refused)
{
    enum queue_type other = q->type == QUORUM ? STREAM : QUORUM;
    SEND(ch, queue_declare, .queue = q->id, .durable = true, .arguments = queue_arguments(other, NO_FIELDS));
    expect_inequivalent(ch, q, "x-queue-type", text_format("'%s'", queue_type_name(other)),
                        text_format("'%s'", queue_type_name(q->type)));
}

CASE_ON_CLASSIC(queues, no_type_means_classic)
{
    CHECK_TEXT(text_of(CALL(ch, queue_declare, .queue = q->id, .durable = true)->queue), q->name);
}

CASE_ON_QUORUM_AND_STREAM(queues, declaring_again_without_the_type_is_refused)
{
    SEND(ch, queue_declare, .queue = q->id, .durable = true);
    expect_inequivalent(ch, q, "x-queue-type", "'classic'", text_format("'%s'", queue_type_name(q->type)));
}

CASE_ON_EVERY_TYPE(queues, declaring_again_compares_known_arguments_by_value)
{
    const struct queue *limited = queue_create_with(ch, q->type, TABLE1("x-max-length-bytes", INTEGER(1000)));
    queue_send_declare(ch, limited, TABLE1("x-max-length-bytes", VALUE(I16, i16, 1000)));
    channel_await(ch, METHOD_queue_declare_ok);
    queue_send_declare(ch, limited, TABLE1("x-max-length-bytes", INTEGER(2000)));
    expect_inequivalent(ch, limited, "x-max-length-bytes", "'2000'", "'1000'");
    queue_send_declare(ch, limited, NO_FIELDS);
    expect_inequivalent(ch, limited, "x-max-length-bytes", "none", "the value '1000' of type 'long'");
}

CASE_ON_EVERY_TYPE(queues, unknown_arguments_are_accepted_and_not_compared)
{
    queue_send_declare(ch, q, TABLE1("x-no-such-argument", INTEGER(1)));
    CHECK_TEXT(text_of(EXPECT(ch, queue_declare_ok)->queue), q->name);
    CHECK(queue_exists(ch->connection, queue_create_with(ch, q->type, table_of_scalars("x-"))));
}

CASE_ON_EVERY_TYPE(queues, an_argument_with_a_bad_value_is_refused)
{
    const struct queue *other = queue_undeclared(q->type);
    const amqp_field_value_t values[] = {INTEGER(-1), STRING("many")};
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        queue_send_declare(ch, other, TABLE1("x-max-length-bytes", values[i]));
        expect_channel_error(ch, METHOD_queue_declare, 406,
                             "PRECONDITION_FAILED - invalid arg 'x-max-length-bytes' for %s: ...", other->label);
    }
    CHECK(!queue_exists(ch->connection, other));
}

CASE_ON_EVERY_TYPE(queues, an_argument_of_another_type_of_queue_is_refused)
{
    const struct queue *other = queue_undeclared(q->type);
    const char *key = q->type == STREAM ? "x-max-length" : "x-stream-max-segment-size-bytes";
    queue_send_declare(ch, other, TABLE1(key, INTEGER(1000)));
    expect_channel_error(ch, METHOD_queue_declare, 406,
                         "PRECONDITION_FAILED - invalid arg '%s' for %s of queue type rabbit_%s_queue", key,
                         other->label, queue_type_name(q->type));
}

CASE(queues, an_unknown_type_is_refused)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    SEND(ch, queue_declare, .queue = q->id, .durable = true, .arguments = TABLE1("x-queue-type", STRING("heap")));
    expect_channel_error(ch, METHOD_queue_declare, 406, "PRECONDITION_FAILED - invalid arg 'x-queue-type' for %s: ...",
                         q->label);
}

CASE_ON_QUORUM_AND_STREAM(queues, a_replicated_queue_must_be_durable_shared_and_lasting)
{
    const struct queue *other = queue_undeclared(q->type);
    amqp_table_t arguments = queue_arguments(q->type, NO_FIELDS);

    SEND(ch, queue_declare, .queue = other->id, .arguments = arguments);
    expect_invalid_property(ch, other, "non-durable");
    SEND(ch, queue_declare, .queue = other->id, .durable = true, .exclusive = true, .arguments = arguments);
    expect_invalid_property(ch, other, "exclusive-owner");
    SEND(ch, queue_declare, .queue = other->id, .durable = true, .auto_delete = true, .arguments = arguments);
    expect_invalid_property(ch, other, "auto-delete");
}

CASE_ON_QUORUM_AND_STREAM(queues, a_replicated_queue_cannot_be_named_by_the_server)
{
    SEND(ch, queue_declare, .durable = true, .arguments = queue_arguments(q->type, NO_FIELDS));
    expect_channel_error(ch, METHOD_queue_declare, 406,
                         "PRECONDITION_FAILED - Cannot declare a server-named queue for type rabbit_%s_queue",
                         queue_type_name(q->type));
}

CASE(queues, a_name_may_not_begin_with_amq)
{
    SEND(ch, queue_declare, .queue = bytes_of("amq.mine"));
    expect_channel_error(ch, METHOD_queue_declare, 403,
                         "ACCESS_REFUSED - queue name 'amq.mine' contains reserved prefix 'amq.*'");
}

CASE_ON_EVERY_TYPE(queues, a_name_may_hold_slashes_spaces_and_utf_8)
{
    const struct queue *odd = queue_named(q->type, text_format("../%s/a b%%:\xc3\xa9", text_unique()));
    queue_send_declare(ch, odd, NO_FIELDS);
    CHECK_TEXT(text_of(EXPECT(ch, queue_declare_ok)->queue), odd->name);
    queue_fill(ch, odd, "a");
    expect_contents(ch, odd, "a");
}

CASE(queues, a_name_may_be_255_bytes_long)
{
    const struct queue *q = queue_named(CLASSIC, text_format("%-255s", text_unique()));
    CHECK_TEXT(text_of(CALL(ch, queue_declare, .queue = q->id, .durable = true)->queue), q->name);
    queue_fill(ch, q, "a");
    CHECK_TEXT(message_get(ch, q)->key, q->name);
}

CASE(queues, line_breaks_are_stripped_from_a_name)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    CHECK_TEXT(text_of(CALL(ch, queue_declare, .queue = bytes_of(text_format("\n%s\r", q->name)))->queue), q->name);
}

CASE_ON_CLASSIC(queues, an_empty_name_means_the_queue_last_declared_on_the_channel)
{
    const struct exchange *x = exchange_create(ch, "direct");
    /* With no routing key either, the queue's name is the key. */
    CALL(ch, queue_bind, .exchange = x->id);
    for (int i = 0; i < 3; i++)
        PUBLISH(ch, .exchange = x->name, .key = q->name);
    SEND(ch, basic_get, .no_ack = true);
    CHECK_EQUAL(EXPECT(ch, basic_get_ok)->message_count, 2);
    CHECK_EQUAL(CALL(ch, queue_purge, 0)->message_count, 2);
    CALL(ch, queue_unbind, .exchange = x->id);
    PUBLISH(ch, .exchange = x->name, .key = q->name, .mandatory = true);
    expect_return(ch);
    CALL(ch, basic_consume, 0);
    CHECK_EQUAL(queue_consumers(ch, q), 1);
    CALL(ch, queue_delete, 0);
    CHECK(!queue_exists(ch->connection, q));
}

CASE(queues, an_empty_name_is_not_found_on_a_channel_that_declared_nothing)
{
    static const char text[] = "NOT_FOUND - no previously declared queue";
    SEND(ch, basic_get, 0);
    expect_channel_error(ch, METHOD_basic_get, 404, text);
    SEND(ch, basic_consume, 0);
    expect_channel_error(ch, METHOD_basic_consume, 404, text);
    SEND(ch, queue_bind, .exchange = bytes_of("amq.direct"));
    expect_channel_error(ch, METHOD_queue_bind, 404, text);
    SEND(ch, queue_purge, 0);
    expect_channel_error(ch, METHOD_queue_purge, 404, text);
    SEND(ch, queue_delete, 0);
    expect_channel_error(ch, METHOD_queue_delete, 404, text);
}

CASE(queues, no_wait_declares_purges_and_deletes_without_an_answer)
{
    const struct queue *q = queue_undeclared(CLASSIC);
    SEND(ch, queue_declare, .queue = q->id, .nowait = true);
    PUBLISH(ch, .key = q->name, .body = "a");
    SEND(ch, queue_purge, .queue = q->id, .nowait = true);
    PUBLISH(ch, .key = q->name, .body = "b");
    expect_contents(ch, q, "b");
    SEND(ch, queue_delete, .queue = q->id, .nowait = true);
    expect_silence(ch);
    CHECK(!queue_exists(ch->connection, q));
}

CASE_ON_CLASSIC_AND_QUORUM(queues, a_purge_removes_ready_messages_and_spares_unacknowledged_ones)
{
    queue_fill(ch, q, "a b c");
    const struct message *held = message_get(ch, q);
    CHECK_EQUAL(CALL(ch, queue_purge, .queue = q->id)->message_count, 2);
    message_requeue(ch, held);
    expect_contents(ch, q, "a*");
}

CASE_ON_CLASSIC_AND_QUORUM(queues, a_purge_removes_requeued_messages)
{
    queue_fill(ch, q, "a b");
    message_requeue(ch, message_get(ch, q));
    EVENTUALLY(queue_ready(ch, q) == 2);
    CHECK_EQUAL(CALL(ch, queue_purge, .queue = q->id)->message_count, 2);
    expect_contents(ch, q, "");
}

CASE_ON_CLASSIC_AND_QUORUM(queues, a_deletion_reports_the_ready_messages)
{
    queue_fill(ch, q, "a b c");
    message_get(ch, q);
    CHECK_EQUAL(queue_delete(ch, q), 2);
    CHECK(!queue_exists(ch->connection, q));
}

CASE(queues, deleting_a_missing_queue_succeeds)
{
    CHECK_EQUAL(queue_delete(ch, queue_undeclared(CLASSIC)), 0);
}

CASE_ON_EVERY_TYPE(queues, a_queue_declared_after_its_deletion_starts_empty)
{
    queue_fill(ch, q, "old");
    queue_delete(ch, q);
    queue_send_declare(ch, q, NO_FIELDS);
    channel_await(ch, METHOD_queue_declare_ok);
    queue_fill(ch, q, "new");
    expect_contents(ch, q, "new");
}
