/* Message priorities. A body is a letter and the message's priority, or a letter alone for a message without one. */
#include <stdlib.h>

#include "harness/case.h"

static amqp_table_t levels(int highest)
{
    return TABLE1("x-max-priority", INTEGER(highest));
}

static void fill(struct channel *ch, const struct queue *q, const char *bodies)
{
    struct channel *publisher = channel_open_confirming(ch->connection);
    for (const char **body = text_words(bodies); *body; body++) {
        struct publication publication = {.key = q->name, .body = *body};
        if (strlen(*body) > 1)
            publication.properties = properties_with_priority((uint8_t)strtol(*body + 1, NULL, 10));
        CHECK(message_offer(publisher, publication));
    }
}

CASE(priorities, the_highest_goes_first_and_equals_keep_their_order)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, levels(5));
    fill(ch, q, "a1 b5 c3 d5 e1");
    expect_contents(ch, q, "b5 d5 c3 a1 e1");
}

CASE(priorities, no_priority_counts_as_0)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, levels(5));
    fill(ch, q, "a0 b c0 d1");
    expect_contents(ch, q, "d1 a0 b c0");
}

CASE(priorities, a_priority_above_the_maximum_counts_as_the_maximum_and_is_kept)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, levels(2));
    fill(ch, q, "a1 b2 c200 d2");
    consumer_start(ch, q, 10);
    CHECK_EQUAL(expect_deliveries(ch, "b2 c200")->properties.priority, 200);
    expect_deliveries(ch, "d2 a1");
}

CASE(priorities, there_may_be_255_levels)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, levels(255));
    fill(ch, q, "a254 b255 c1");
    expect_contents(ch, q, "b255 a254 c1");
}

CASE_ON_CLASSIC(priorities, they_are_ignored_without_x_max_priority)
{
    fill(ch, q, "a1 b9");
    expect_contents(ch, q, "a1 b9");
}

CASE_ON_STREAM(priorities, they_are_ignored)
{
    fill(ch, q, "a1 b9");
    expect_contents(ch, q, "a1 b9");
}

CASE(priorities, a_late_message_overtakes_the_backlog_of_a_running_consumer)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, levels(5));
    fill(ch, q, "a1 b1");
    consumer_start(ch, q, 1);
    const struct message *held = expect_deliveries(ch, "a1");
    fill(ch, q, "c2");
    message_ack(ch, held);
    expect_deliveries(ch, "c2");
}

CASE(priorities, a_requeued_message_returns_to_the_head_of_its_own_level)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, levels(5));
    fill(ch, q, "a1 b1");
    const struct message *held = message_get(ch, q);
    fill(ch, q, "c2");
    message_requeue(ch, held);
    expect_contents(ch, q, "c2 a1* b1");
}

CASE(priorities, counts_and_a_purge_span_the_levels)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, levels(5));
    fill(ch, q, "a1 b2 c3");
    CHECK_EQUAL(message_get(ch, q)->remaining, 2);
    CHECK_EQUAL(CALL(ch, queue_purge, .queue = q->id)->message_count, 2);
}

CASE(priorities, a_length_limit_drops_the_highest_first)
{
    struct dead_letter_route route = dead_letter_route(ch, CLASSIC, table_with(levels(5), "x-max-length", INTEGER(2)));
    fill(ch, route.source, "a1 b3 c2");
    expect_dead(ch, route, "b3", "maxlen");
}

CASE(priorities, a_ttl_reaches_every_level)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, table_with(levels(5), "x-message-ttl", INTEGER(200)));
    fill(ch, q, "a1 b3 c2");
    EVENTUALLY(queue_ready(ch, q) == 0);
}

CASE_ON_QUORUM(priorities, there_are_two_levels_divided_above_4)
{
    fill(ch, q, "a1 b4 c d5 e9");
    expect_contents(ch, q, "d5 e9 a1 b4 c");
}

CASE_ON_QUORUM(priorities, two_high_messages_go_for_each_normal_one)
{
    fill(ch, q, "a b c d9 e9 f9 g9 h9");
    expect_contents(ch, q, "d9 e9 a f9 g9 b h9 c");
}

CASE_ON_QUORUM(priorities, every_third_message_is_the_oldest_whatever_went_before)
{
    fill(ch, q, "a");
    message_get(ch, q);
    fill(ch, q, "b c9 d9 e9 f9 g9 h");
    expect_contents(ch, q, "c9 b d9 e9 f9 g9 h");
}

CASE_ON_QUORUM(priorities, a_requeued_message_goes_ahead_of_both_levels)
{
    fill(ch, q, "a");
    const struct message *held = message_get(ch, q);
    fill(ch, q, "b9");
    message_requeue(ch, held);
    EVENTUALLY(queue_ready(ch, q) == 2);
    expect_contents(ch, q, "a* b9");
}
