/* Reading only some of a stream. A body begins with the message's filter value, or with '-' if it has none. */
#include "harness/case.h"

static struct publication publication_of(const struct queue *q, const char *body)
{
    struct publication publication = {.key = q->name, .body = body};
    if (*body != '-')
        publication.headers = TABLE1("x-stream-filter-value", STRING(text_format("%c", *body)));
    return publication;
}

static void fill(struct channel *ch, const struct queue *q, const char *bodies)
{
    struct channel *publisher = channel_open_confirming(ch->connection);
    for (const char **body = text_words(bodies); *body; body++)
        CHECK(message_offer(publisher, publication_of(q, *body)));
}

static amqp_table_t filter(amqp_field_value_t values)
{
    return TABLE(ENTRY("x-stream-offset", STRING("first")), ENTRY("x-stream-filter", values));
}

CASE_ON_STREAM(stream_filters, a_reader_gets_the_messages_with_its_value_at_their_own_offsets)
{
    fill(ch, q, "a1 b1 -1 a2");
    consumer_start_with(ch, q, 10, filter(STRING("a")));
    const struct message *message = expect_deliveries(ch, "a1 a2");
    CHECK_EQUAL(message_offset(message), 3);
    CHECK_TEXT(table_get_string(message->headers, "x-stream-filter-value"), "a");
}

CASE_ON_STREAM(stream_filters, a_reader_may_name_several_values)
{
    fill(ch, q, "a1 b1 c1 a2");
    consumer_start_with(ch, q, 10, filter(ARRAY(STRING("a"), STRING("c"))));
    expect_deliveries(ch, "a1 c1 a2");
}

CASE_ON_STREAM(stream_filters, match_unfiltered_adds_the_messages_without_a_value)
{
    fill(ch, q, "-1 a1 b1 -2");
    consumer_start_with(ch, q, 10, table_with(filter(STRING("a")), "x-stream-match-unfiltered", BOOLEAN(true)));
    expect_deliveries(ch, "-1 a1 -2");
}

CASE_ON_STREAM(stream_filters, a_reader_without_a_filter_gets_everything)
{
    fill(ch, q, "a1 -1 b1");
    expect_contents(ch, q, "a1 -1 b1");
}

CASE_ON_STREAM(stream_filters, skipped_messages_use_no_prefetch)
{
    consumer_start_with(ch, q, 1, filter(STRING("a")));
    fill(ch, q, "b1 b2 b3 a1 b4 a2");
    message_ack(ch, expect_deliveries(ch, "a1"));
    expect_deliveries(ch, "a2");
}

CASE_ON_STREAM(stream_filters, a_burst_of_mixed_values_is_filtered_message_by_message)
{
    enum { PAIRS = 50 };
    struct channel *publisher = channel_open_confirming(ch->connection);
    for (int i = 0; i < 2 * PAIRS; i++)
        message_publish(publisher, publication_of(q, i % 2 ? "a" : "b"));
    expect_confirms(publisher, 1, 2 * PAIRS);

    /* RabbitMQ sends whole chunks, and leaves the rest of the filtering to the client. */
    bool exact = LEVERET_DIFFERS("exact-stream-filter");
    consumer_start_with(ch, q, 2 * PAIRS, filter(STRING("a")));
    for (int matched = 0; matched < PAIRS;) {
        bool matches = strcmp(message_receive(ch)->body, "a") == 0;
        CHECK(matches || !exact);
        matched += matches;
    }
}
