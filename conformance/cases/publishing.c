/* basic.publish, returns and confirms. */
#include "harness/case.h"

CASE(publishing, a_missing_exchange_is_not_found)
{
    const struct exchange *x = exchange_undeclared();
    PUBLISH(ch, .exchange = x->name);
    expect_channel_error(ch, METHOD_basic_publish, 404, "NOT_FOUND - no %s", x->label);
}

CASE(publishing, an_exchange_deleted_by_another_connection_is_not_found)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    PUBLISH(ch, .exchange = x->name);
    channel_sync(ch);
    CALL(channel_connect(), exchange_delete, .exchange = x->id);
    PUBLISH(ch, .exchange = x->name);
    expect_channel_error(ch, METHOD_basic_publish, 404, "NOT_FOUND - no %s", x->label);
}

CASE(publishing, the_immediate_flag_is_not_implemented)
{
    SEND(ch, basic_publish, .immediate = true);
    raw_send_header(ch, 0, RAW("\0\0"));
    expect_connection_error(ch, METHOD_basic_publish, 540, "NOT_IMPLEMENTED - immediate=true");
}

CASE(publishing, an_unroutable_message_is_dropped_in_silence)
{
    PUBLISH(ch, .key = text_unique());
    expect_silence(ch);
}

CASE(publishing, an_unroutable_mandatory_message_is_returned_whole)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const char *body = text_repeat('b', 300000);

    PUBLISH(ch, .exchange = x->name, .key = "k", .body = body, .mandatory = true, .properties = properties_sample(),
            .headers = table_of_scalars(""));
    const struct message *returned = expect_return(ch);
    CHECK_TEXT(returned->exchange, x->name);
    CHECK_TEXT(returned->key, "k");
    CHECK(strcmp(returned->body, body) == 0);
    CHECK_TEXT(properties_text(returned->properties), properties_text(properties_sample()));
    CHECK_TEXT(table_text(returned->headers), table_text(table_of_scalars("")));
}

CASE_ON_EVERY_TYPE(publishing, a_routed_mandatory_message_is_not_returned)
{
    PUBLISH(ch, .key = q->name, .body = "a", .mandatory = true);
    expect_contents(ch, q, "a");
    expect_silence(ch);
}

CASE_ON_EVERY_TYPE(publishing, a_mandatory_message_for_a_deleted_queue_is_returned)
{
    PUBLISH(ch, .key = q->name, .body = "a", .mandatory = true);
    expect_contents(ch, q, "a");
    queue_delete(channel_connect(), q);
    PUBLISH(ch, .key = q->name, .body = "b", .mandatory = true);
    CHECK_TEXT(expect_return(ch)->body, "b");
}

CASE_ON_EVERY_TYPE(publishing, a_burst_is_confirmed_and_kept_in_order)
{
    enum { COUNT = 1000 };
    CALL(ch, confirm_select, 0);
    for (int i = 0; i < COUNT; i++)
        PUBLISH(ch, .key = q->name, .body = text_format("%d", i), .properties = properties_sample());
    expect_confirms(ch, 1, COUNT);
    consumer_start(ch, q, 64);
    for (int i = 0; i < COUNT; i++)
        message_ack(ch, expect_deliveries(ch, text_format("%d", i)));
}

CASE_ON_CLASSIC(publishing, confirms_count_from_1_at_the_select)
{
    PUBLISH(ch, .key = q->name);
    CALL(ch, confirm_select, 0);
    PUBLISH(ch, .key = q->name);
    expect_confirms(ch, 1, 1);
    expect_silence(ch);
}

CASE_ON_CLASSIC(publishing, selecting_confirms_again_keeps_the_count)
{
    CALL(ch, confirm_select, 0);
    PUBLISH(ch, .key = q->name);
    CALL(ch, confirm_select, 0);
    PUBLISH(ch, .key = q->name);
    expect_confirms(ch, 1, 2);
}

CASE_ON_CLASSIC(publishing, each_channel_counts_its_own_confirms)
{
    struct channel *other = channel_open(ch->connection);
    CALL(ch, confirm_select, 0);
    CALL(other, confirm_select, 0);
    PUBLISH(ch, .key = q->name);
    PUBLISH(other, .key = q->name);
    expect_confirms(ch, 1, 1);
    expect_confirms(other, 1, 1);
}

CASE(publishing, no_wait_selects_confirms_without_an_answer)
{
    SEND(ch, confirm_select, .nowait = true);
    PUBLISH(ch, .key = text_unique());
    expect_confirms(ch, 1, 1);
}

CASE(publishing, a_return_comes_before_its_confirm)
{
    CALL(ch, confirm_select, 0);
    PUBLISH(ch, .key = text_unique(), .mandatory = true);
    CHECK_EQUAL(channel_peek(ch), METHOD_basic_return);
    expect_confirms(ch, 1, 1);
}

CASE(publishing, messages_for_none_one_or_several_queues_are_each_confirmed_once)
{
    const struct exchange *x = exchange_create(ch, "direct");
    for (enum queue_type type = CLASSIC; type <= STREAM; type++) {
        const struct queue *q = queue_create(ch, type);
        queue_bind(ch, q, x, "all");
        queue_bind(ch, q, x, queue_type_name(type));
    }
    CALL(ch, confirm_select, 0);
    for (int i = 0; i < 20; i++)
        message_publish_keys(ch, x, "all none stream classic quorum");
    expect_confirms(ch, 1, 100);
    expect_silence(ch);
}

CASE_ON_CLASSIC_AND_QUORUM(publishing, a_confirmed_message_is_visible_to_other_connections)
{
    struct channel *other = channel_connect();
    queue_fill(ch, q, "a");
    CHECK_TEXT(message_get(other, q)->body, "a");
}
