/* The time to live of messages and of queues. A short time shows that something expires, and an hour that it waits. */
#include "harness/case.h"

enum { SHORT_MS = 200, HOUR_MS = 3600000 };

static amqp_table_t ttl(int64_t milliseconds)
{
    return TABLE1("x-message-ttl", INTEGER(milliseconds));
}

static void publish_expiring(struct channel *ch, const struct queue *q, const char *body, int milliseconds)
{
    CHECK(OFFER(channel_open_confirming(ch->connection), .key = q->name, .body = body,
                .properties = properties_expiring(text_format("%d", milliseconds))));
}

/* Asks by a mandatory publish, since a passive declaration would count as a use. */
static bool takes_messages(struct channel *ch, const struct queue *q)
{
    struct channel *publisher = channel_open_confirming(ch->connection);
    PUBLISH(publisher, .key = q->name, .mandatory = true);
    bool returned = channel_peek(publisher) == METHOD_basic_return;
    channel_close(publisher);
    return !returned;
}

static const struct queue *create_expiring(struct channel *ch, enum queue_type type, int milliseconds)
{
    return queue_create_with(ch, type, TABLE1("x-expires", INTEGER(milliseconds)));
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, messages_leave_an_idle_queue_after_its_ttl)
{
    const struct queue *q = queue_create_with(ch, type, ttl(SHORT_MS));
    queue_fill(ch, q, "a b");
    EVENTUALLY(queue_ready(ch, q) == 0);
    expect_get_empty(ch, q);
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, a_message_does_not_expire_early)
{
    struct dead_letter_route route = dead_letter_route(ch, type, ttl(1000));
    int64_t before = clock_ms();
    queue_fill(ch, route.source, "a");
    expect_dead(ch, route, "a", "expired");
    CHECK(clock_ms() - before >= 990);
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, messages_expire_in_order)
{
    struct dead_letter_route route = dead_letter_route(ch, type, ttl(SHORT_MS));
    queue_fill(ch, route.source, "a b c");
    expect_dead(ch, route, "a b c", "expired");
}

CASE_ON_CLASSIC_AND_QUORUM(expiry, a_message_may_have_its_own_ttl)
{
    publish_expiring(ch, q, "a", SHORT_MS);
    publish_expiring(ch, q, "b", HOUR_MS);
    EVENTUALLY(queue_ready(ch, q) == 1);
    const struct message *message = message_get(ch, q);
    CHECK_TEXT(message->body, "b");
    CHECK_TEXT(text_of(message->properties.expiration), "3600000");
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, the_shorter_of_two_ttls_applies)
{
    struct dead_letter_route patient = dead_letter_route(ch, type, ttl(HOUR_MS));
    struct dead_letter_route hasty = dead_letter_route(ch, type, ttl(SHORT_MS));
    publish_expiring(ch, patient.source, "a", SHORT_MS);
    publish_expiring(ch, hasty.source, "b", HOUR_MS);
    expect_dead(ch, patient, "a", "expired");
    expect_dead(ch, hasty, "b", "expired");
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, a_message_expires_only_at_the_head)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    queue_fill(ch, route.source, "a");
    publish_expiring(ch, route.source, "b", 1);
    queue_fill(ch, route.source, "c");
    clock_sleep_ms(SHORT_MS);
    CHECK_EQUAL(queue_ready(ch, route.source), 3);
    consumer_start(ch, route.source, 10);
    expect_deliveries(ch, "a c");
    expect_dead(ch, route, "b", "expired");
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, a_ttl_of_0_drops_what_no_consumer_waits_for)
{
    struct dead_letter_route route = dead_letter_route(ch, type, ttl(0));
    queue_fill(ch, route.source, "a");
    expect_dead(ch, route, "a", "expired");
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, a_ttl_of_0_delivers_to_a_consumer_with_room)
{
    struct dead_letter_route route = dead_letter_route(ch, type, ttl(0));
    consumer_start(ch, route.source, 1);
    queue_fill(ch, route.source, "a b");
    expect_deliveries(ch, "a");
    expect_dead(ch, route, "b", "expired");
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, a_held_message_expires_when_it_is_requeued)
{
    struct dead_letter_route route = dead_letter_route(ch, type, ttl(SHORT_MS));
    consumer_start(ch, route.source, 1);
    queue_fill(ch, route.source, "a b");
    const struct message *held = expect_deliveries(ch, "a");
    expect_dead(ch, route, "b", "expired");
    message_requeue(ch, held);
    expect_dead(ch, route, "a", "expired");
}

CASE_ON_STREAM(expiry, a_stream_keeps_an_expired_message)
{
    publish_expiring(ch, q, "a", 1);
    clock_sleep_ms(SHORT_MS);
    expect_contents(ch, q, "a");
}

CASE_ON_CLASSIC(expiry, an_expiration_must_be_a_number_of_milliseconds_up_to_ten_years)
{
    for (const char **text = text_words("soon -1 1.5 10s 315360000001"); *text; text++) {
        PUBLISH(ch, .key = q->name, .properties = properties_expiring(*text));
        expect_channel_error(ch, METHOD_basic_publish, 406, "PRECONDITION_FAILED - invalid expiration '%s': ...",
                             *text);
    }
    PUBLISH(ch, .key = q->name, .body = "a", .properties = properties_expiring("315360000000"));
    expect_contents(ch, q, "a");
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, a_queue_that_is_only_published_to_expires)
{
    const struct queue *q = create_expiring(ch, type, SHORT_MS);
    EVENTUALLY(!takes_messages(ch, q));
    CHECK(!queue_exists(ch->connection, q));
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, a_queue_expires_only_after_its_last_consumer_has_gone)
{
    const struct queue *q = create_expiring(ch, type, 2000);
    const char *tag = consumer_start(ch, q, 1);
    clock_sleep_ms(3000);
    CHECK_EQUAL(queue_consumers(ch, q), 1);
    consumer_cancel(ch, tag);
    EVENTUALLY(!takes_messages(ch, q));
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, a_get_renews_a_queues_lease_and_a_declaration_renews_that_of_a_classic_one)
{
    const struct queue *polled = create_expiring(ch, type, 3000);
    const struct queue *declared = create_expiring(ch, CLASSIC, 3000);
    const struct queue *idle = create_expiring(ch, type, 3500);
    while (takes_messages(ch, idle)) {
        expect_get_empty(ch, polled);
        queue_send_declare(ch, declared, TABLE1("x-expires", INTEGER(3000)));
        channel_await(ch, METHOD_queue_declare_ok);
        clock_sleep_ms(SHORT_MS);
    }
    CHECK(takes_messages(ch, polled));
    CHECK(takes_messages(ch, declared));
}

CASE_FOR_CLASSIC_AND_QUORUM(expiry, the_messages_of_an_expired_queue_are_not_dead_lettered)
{
    struct dead_letter_route route = dead_letter_route(ch, type, TABLE1("x-expires", INTEGER(1000)));
    EVENTUALLY(!takes_messages(ch, route.source));
    expect_contents(ch, route.target, "");
}
