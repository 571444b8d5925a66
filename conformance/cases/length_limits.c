/* x-max-length and x-max-length-bytes, and what x-overflow does at the limit. */
#include "harness/case.h"

static amqp_table_t limit(const char *key, int64_t value, const char *overflow)
{
    amqp_table_t arguments = TABLE1(key, INTEGER(value));
    return overflow ? table_with(arguments, "x-overflow", STRING(overflow)) : arguments;
}

static amqp_table_t max_length(int64_t count, const char *overflow)
{
    return limit("x-max-length", count, overflow);
}

static amqp_table_t max_bytes(int64_t bytes, const char *overflow)
{
    return limit("x-max-length-bytes", bytes, overflow);
}

/* The queue holds just these. A marker would disturb a full queue, so this counts instead. */
static void expect_held(struct channel *ch, const struct queue *q, const char *bodies)
{
    for (const char **body = text_words(bodies); *body; body++)
        CHECK_TEXT(message_get(ch, q)->body, *body);
    expect_get_empty(ch, q);
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, the_oldest_messages_make_room_by_default)
{
    const struct queue *q = queue_create_with(ch, type, max_length(2, NULL));
    queue_fill(ch, q, "a b c d");
    expect_held(ch, q, "c d");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, drop_head_dead_letters_in_order)
{
    struct dead_letter_route route = dead_letter_route(ch, type, max_length(1, "drop-head"));
    queue_fill(ch, route.source, "a b c");
    expect_dead(ch, route, "a b", "maxlen");
    expect_held(ch, route.source, "c");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, a_byte_limit_drops_as_many_as_it_takes)
{
    struct dead_letter_route route = dead_letter_route(ch, type, max_bytes(6, NULL));
    queue_fill(ch, route.source, "aa bb cc dddd");
    expect_dead(ch, route, "aa bb", "maxlen");
    expect_held(ch, route.source, "cc dddd");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, a_byte_limit_counts_only_bodies)
{
    const struct queue *q = queue_create_with(ch, type, max_bytes(1, NULL));
    CHECK(OFFER(channel_open_confirming(ch->connection), .key = q->name, .body = "a", .properties = properties_sample(),
                .headers = table_of_scalars("")));
    expect_held(ch, q, "a");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, a_message_above_the_byte_limit_empties_the_queue)
{
    struct dead_letter_route route = dead_letter_route(ch, type, max_bytes(3, NULL));
    queue_fill(ch, route.source, "a bbbb");
    expect_dead(ch, route, "a bbbb", "maxlen");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, whichever_limit_is_reached_first_applies)
{
    const struct queue *q = queue_create_with(ch, type, table_with(max_bytes(4, NULL), "x-max-length", INTEGER(2)));
    queue_fill(ch, q, "a b c");
    expect_held(ch, q, "b c");
    queue_fill(ch, q, "ddd eee");
    expect_held(ch, q, "eee");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, a_limit_of_0_passes_messages_only_to_a_consumer_with_room)
{
    struct dead_letter_route route = dead_letter_route(ch, type, max_length(0, NULL));
    consumer_start(ch, route.source, 1);
    queue_fill(ch, route.source, "a b");
    expect_deliveries(ch, "a");
    expect_dead(ch, route, "b", "maxlen");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, unacknowledged_messages_do_not_count)
{
    const struct queue *q = queue_create_with(ch, type, table_with(max_bytes(2, NULL), "x-max-length", INTEGER(2)));
    consumer_start(ch, q, 2);
    queue_fill(ch, q, "a b c d");
    expect_deliveries(ch, "a b");
    expect_held(ch, q, "c d");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, a_message_requeued_into_a_full_queue_is_dropped)
{
    struct dead_letter_route route = dead_letter_route(ch, type, max_length(1, NULL));
    queue_fill(ch, route.source, "a");
    const struct message *held = message_get(ch, route.source);
    queue_fill(ch, route.source, "b");
    message_requeue(ch, held);
    expect_dead(ch, route, "a", "maxlen");
    expect_held(ch, route.source, "b");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits,
                            a_requeue_past_the_limit_reaches_a_consumer_with_room_only_from_a_quorum_queue)
{
    struct dead_letter_route route = dead_letter_route(ch, type, max_length(0, NULL));
    consumer_start(ch, route.source, 1);
    queue_fill(ch, route.source, "a");
    message_requeue(ch, expect_deliveries(ch, "a"));
    if (type == QUORUM)
        expect_deliveries(ch, "a*");
    else
        expect_dead(ch, route, "a", "maxlen");
}

CASE(length_limits, requeues_sent_one_by_one_each_reach_the_consumer)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, max_length(1, NULL));
    consumer_start(ch, q, 10);
    queue_fill(ch, q, "a b c");
    expect_deliveries(ch, "a b c");
    amqp_bytes_t rejects = RAW("");
    for (uint64_t tag = 1; tag <= 3; tag++) {
        amqp_bytes_t fields = raw_join(raw_number(tag, 8), raw_number(true, 1));
        rejects = raw_join(
            rejects, raw_frame(AMQP_FRAME_METHOD, ch->number, raw_join(raw_number(METHOD_basic_reject, 4), fields)));
    }
    raw_send(ch->connection, rejects);
    expect_deliveries(ch, "a* b* c*");
}

CASE(length_limits, a_requeue_of_several_is_cut_to_the_limit_before_any_is_redelivered)
{
    struct dead_letter_route route = dead_letter_route(ch, CLASSIC, max_length(1, NULL));
    consumer_start(ch, route.source, 10);
    queue_fill(ch, route.source, "a b c");
    message_ack(ch, expect_deliveries(ch, "a b"));
    SEND(ch, basic_nack, .delivery_tag = expect_deliveries(ch, "c")->tag, .multiple = true, .requeue = true);
    expect_deliveries(ch, "c*");
    expect_dead(ch, route, "a", "maxlen");
}

CASE(length_limits, a_message_both_expired_and_in_excess_dies_of_the_limit_on_classic)
{
    struct dead_letter_route route =
        dead_letter_route(ch, CLASSIC, table_with(max_length(0, NULL), "x-message-ttl", INTEGER(0)));
    queue_fill(ch, route.source, "a");
    expect_dead(ch, route, "a", "maxlen");
}

CASE(length_limits, reject_publish_nacks_at_the_limit_on_classic)
{
    struct dead_letter_route route = dead_letter_route(ch, CLASSIC, max_length(2, "reject-publish"));
    CHECK_TEXT(queue_offer(ch, route.source, "a b c d"), "a b");
    expect_held(ch, route.source, "a b");
    expect_contents(ch, route.target, "");
}

CASE(length_limits, reject_publish_nacks_one_past_the_limit_on_quorum)
{
    struct dead_letter_route route = dead_letter_route(ch, QUORUM, max_length(2, "reject-publish"));
    CHECK_TEXT(queue_offer(ch, route.source, "a b c d e"), "a b c");
    expect_held(ch, route.source, "a b c");
    expect_contents(ch, route.target, "");
}

CASE(length_limits, reject_publish_nacks_what_would_pass_the_byte_limit_on_classic)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, max_bytes(4, "reject-publish"));
    CHECK_TEXT(queue_offer(ch, q, "aa bbb cc d"), "aa cc");
}

CASE(length_limits, reject_publish_nacks_once_the_byte_limit_is_passed_on_quorum)
{
    const struct queue *q = queue_create_with(ch, QUORUM, max_bytes(4, "reject-publish"));
    CHECK_TEXT(queue_offer(ch, q, "aa bbb cc d"), "aa bbb");
}

CASE(length_limits, a_quorum_queue_that_refused_a_channel_takes_from_new_ones_once_it_is_within_its_limit)
{
    const struct queue *q = queue_create_with(ch, QUORUM, max_length(5, "reject-publish"));
    struct channel *publisher = channel_open_confirming(ch->connection);
    EVENTUALLY(!OFFER(publisher, .key = q->name));
    message_get(ch, q);
    CHECK(!OFFER(publisher, .key = q->name));
    CHECK_TEXT(queue_offer(ch, q, "a"), LEVERET_DIFFERS("quorum-refuses-all-alike") ? "" : "a");
}

CASE(length_limits, a_full_quorum_queue_still_takes_dead_letters)
{
    const struct queue *full = queue_create_with(ch, QUORUM, max_length(0, "reject-publish"));
    const struct queue *source = queue_create_with(ch, CLASSIC, dead_letter_arguments(full, max_length(0, NULL)));
    CHECK_TEXT(queue_offer(ch, full, "a b"), "a");
    queue_fill(ch, source, "c");
    EVENTUALLY(queue_ready(ch, full) == 2);
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, a_drained_queue_takes_messages_again)
{
    const struct queue *q = queue_create_with(ch, type, max_length(1, "reject-publish"));
    struct channel *publisher = channel_open_confirming(ch->connection);
    EVENTUALLY(!OFFER(publisher, .key = q->name));
    CALL(ch, queue_purge, .queue = q->id);
    EVENTUALLY(OFFER(publisher, .key = q->name, .body = "a"));
    expect_held(ch, q, "a");
}

CASE_FOR_CLASSIC_AND_QUORUM(length_limits, one_refusal_nacks_a_message_that_other_queues_take)
{
    const struct queue *full = queue_create_with(ch, type, max_length(1, "reject-publish"));
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *roomy = queue_create_bound(ch, x, "");
    struct channel *publisher = channel_open_confirming(ch->connection);

    queue_bind(ch, full, x, "");
    EVENTUALLY(!OFFER(publisher, .key = full->name));
    CHECK(!OFFER(publisher, .exchange = x->name, .body = "a", .mandatory = true));
    expect_contents(publisher, roomy, "a");
}

CASE(length_limits, reject_publish_drops_in_silence_without_confirms)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, max_length(1, "reject-publish"));
    PUBLISH(ch, .key = q->name, .body = "a");
    PUBLISH(ch, .key = q->name, .body = "b", .mandatory = true);
    expect_held(ch, q, "a");
    expect_silence(ch);
}

CASE(length_limits, reject_publish_takes_requeued_messages_past_the_limit)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, max_length(1, "reject-publish"));
    queue_fill(ch, q, "a");
    const struct message *held = message_get(ch, q);
    queue_fill(ch, q, "b");
    message_requeue(ch, held);
    expect_held(ch, q, "a b");
}

CASE(length_limits, a_refused_publish_fails_its_transaction)
{
    const struct queue *q = queue_create_with(ch, CLASSIC, max_length(1, "reject-publish"));
    CALL(ch, tx_select, 0);
    PUBLISH(ch, .key = q->name, .body = "a");
    PUBLISH(ch, .key = q->name, .body = "b");
    SEND(ch, tx_commit, 0);
    expect_channel_error(ch, METHOD_tx_commit, 406, "PRECONDITION_FAILED - partial tx completion");
    expect_held(ch, q, "a");
}

CASE(length_limits, reject_publish_dlx_nacks_and_dead_letters_the_newest_on_classic)
{
    struct dead_letter_route counted = dead_letter_route(ch, CLASSIC, max_length(1, "reject-publish-dlx"));
    struct dead_letter_route weighed = dead_letter_route(ch, CLASSIC, max_bytes(3, "reject-publish-dlx"));
    CHECK_TEXT(queue_offer(ch, counted.source, "a b c"), "a");
    expect_dead(ch, counted, "b c", "maxlen");
    CHECK_TEXT(queue_offer(ch, weighed.source, "aa bb c"), "aa c");
    expect_dead(ch, weighed, "bb", "maxlen");
}

CASE(length_limits, reject_publish_dlx_means_drop_head_on_quorum)
{
    struct dead_letter_route route = dead_letter_route(ch, QUORUM, max_length(1, "reject-publish-dlx"));
    queue_fill(ch, route.source, "a b c");
    expect_dead(ch, route, "a b", "maxlen");
}
