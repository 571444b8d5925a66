/* Dead-lettering: where a message goes, what it then carries, and what happens when it cannot arrive. */
#include <time.h>

#include "harness/case.h"

static amqp_table_t through(const struct exchange *x)
{
    return TABLE1("x-dead-letter-exchange", STRING(x->name));
}

static amqp_table_t at_least_once(amqp_table_t arguments)
{
    arguments = table_with(arguments, "x-dead-letter-strategy", STRING("at-least-once"));
    return table_with(arguments, "x-overflow", STRING("reject-publish"));
}

static const struct queue *create_refusing(struct channel *ch, int room)
{
    return queue_create_with(
        ch, CLASSIC, TABLE(ENTRY("x-max-length", INTEGER(room)), ENTRY("x-overflow", STRING("reject-publish"))));
}

static void reject_next(struct channel *ch, const struct queue *q)
{
    message_reject(ch, message_await(ch, q));
}

static void declare(struct channel *ch, const struct queue *q, amqp_table_t arguments)
{
    queue_send_declare(ch, q, arguments);
    channel_await(ch, METHOD_queue_declare_ok);
}

/* Returns once the source has dealt with the rejection, which it does before it takes the next message. */
static void reject_and_wait(struct channel *ch, const struct queue *q, const char *body)
{
    queue_fill(ch, q, body);
    reject_next(ch, q);
    expect_contents(ch, q, "");
}

static const char *summary(const struct message *message, const char *which)
{
    const char *text = "";
    for (const char **part = text_words("reason queue exchange"); *part; part++)
        text = text_append(text, table_get_string(message->headers, text_format("x-%s-death-%s", which, *part)));
    return text;
}

static const char *routing_keys(const struct message *message)
{
    amqp_array_t keys = table_get(death_entry(message, 0), "routing-keys", AMQP_FIELD_KIND_ARRAY).value.array;
    const char *text = "";
    for (int i = 0; i < keys.num_entries; i++)
        text = text_append(text, text_of(keys.entries[i].value.bytes));
    return text;
}

static void publish_with_copies(struct channel *ch, const struct queue *q)
{
    const struct exchange *x = exchange_create(ch, "direct");
    queue_bind(ch, q, x, "to");
    PUBLISH(ch, .exchange = x->name, .key = "to", .body = "a",
            .headers = TABLE(ENTRY("CC", ARRAY(STRING("cc"))), ENTRY("BCC", ARRAY(STRING("bcc")))));
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_reject_or_nack_without_requeue_dead_letters)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    queue_fill(ch, route.source, "a b c");
    consumer_start(ch, route.source, 10);
    message_reject(ch, expect_deliveries(ch, "a"));
    SEND(ch, basic_nack, .delivery_tag = expect_deliveries(ch, "b c")->tag, .multiple = true);
    expect_dead(ch, route, "a b c", "rejected");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, an_ack_a_purge_or_a_deletion_does_not_dead_letter)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    queue_fill(ch, route.source, "a b");
    message_ack(ch, message_get(ch, route.source));
    CALL(ch, queue_purge, .queue = route.source->id);
    queue_fill(ch, route.source, "c");
    queue_delete(ch, route.source);
    expect_contents(ch, route.target, "");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_rejection_in_a_transaction_dead_letters_at_the_commit)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    struct channel *worker = channel_open(ch->connection);
    queue_fill(ch, route.source, "a");
    CALL(worker, tx_select, 0);
    reject_next(worker, route.source);
    channel_sync(worker);
    expect_contents(ch, route.target, "");
    CALL(worker, tx_commit, 0);
    expect_dead(ch, route, "a", "rejected");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, x_death_says_where_when_and_why)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    const struct exchange *x = exchange_create(ch, "direct");
    queue_bind(ch, route.source, x, "key");
    time_t before = time(NULL);
    message_publish_keys(ch, x, "key");
    reject_next(ch, route.source);

    amqp_table_t death = death_entry(message_await(ch, route.target), 0);
    time_t died = (time_t)table_get(death, "time", AMQP_FIELD_KIND_TIMESTAMP).value.u64;
    CHECK(died >= before - 1 && died <= time(NULL) + 1);
    CHECK_TEXT(table_text(table_without(death, "time")),
               text_format("{count=l:0x1 exchange=S:'%s' queue=S:'%s' reason=S:'rejected' routing-keys=A:[S:'key']}",
                           x->name, route.source->name));
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_dead_letter_keeps_its_key_unless_the_queue_names_one)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *target = queue_create_bound(ch, x, "");
    const struct queue *keeping = queue_create_with(ch, type, through(x));
    const struct queue *naming =
        queue_create_with(ch, type, table_with(through(x), "x-dead-letter-routing-key", STRING("dead")));

    reject_and_wait(ch, keeping, "a");
    const struct message *message = message_await(ch, target);
    CHECK_TEXT(message->exchange, x->name);
    CHECK_TEXT(message->key, keeping->name);
    reject_and_wait(ch, naming, "b");
    CHECK_TEXT(message_await(ch, target)->key, "dead");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_dead_letter_keeps_every_property_but_its_expiration)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    amqp_basic_properties_t properties = properties_sample();
    PUBLISH(ch, .key = route.source->name, .body = "a", .properties = properties,
            .headers = TABLE1("colour", STRING("red")));
    reject_next(ch, route.source);

    const struct message *message = expect_dead(ch, route, "a", "rejected");
    properties._flags &= ~(amqp_flags_t)AMQP_BASIC_EXPIRATION_FLAG;
    CHECK_TEXT(properties_text(message->properties), properties_text(properties));
    CHECK_TEXT(table_get_string(message->headers, "colour"), "red");
    CHECK_TEXT(table_get_string(death_entry(message, 0), "original-expiration"), "3600000");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_redelivered_message_arrives_as_a_new_one)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    queue_fill(ch, route.source, "a");
    message_requeue(ch, message_get(ch, route.source));
    reject_next(ch, route.source);
    const struct message *message = expect_dead(ch, route, "a", "rejected");
    CHECK(!message->redelivered);
    CHECK(!table_find(message->headers, "x-delivery-count"));
}

CASE_ON_QUORUM(dead_letters, a_rejection_in_one_quorum_queue_shows_as_a_redelivery_in_the_next)
{
    reject_and_wait(ch, queue_create_with(ch, QUORUM, dead_letter_arguments(q, NO_FIELDS)), "a");
    const struct message *message = message_await(ch, q);
    CHECK_EQUAL(message->redelivered, !LEVERET_DIFFERS("fresh-dead-letters"));
    CHECK_EQUAL(table_find(message->headers, "x-delivery-count") != NULL, message->redelivered);
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, the_first_and_the_last_death_have_headers_of_their_own)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    struct dead_letter_route second = dead_letter_route(ch, type, TABLE1("x-max-length", INTEGER(0)));
    const struct queue *first = queue_create_with(ch, type, through(x));
    queue_bind(ch, second.source, x, "");
    reject_and_wait(ch, first, "a");

    const struct message *message = message_await(ch, second.target);
    CHECK_TEXT(death_history(message), text_format("maxlen*1@%s rejected*1@%s", second.source->name, first->name));
    CHECK_TEXT(summary(message, "first"), text_format("rejected %s ", first->name));
    CHECK_TEXT(summary(message, "last"), text_format("maxlen %s %s", second.source->name, x->name));
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_retry_loop_counts_each_queue_and_reason_in_one_entry)
{
    const struct queue *work = queue_undeclared(type);
    const struct queue *wait =
        queue_create_with(ch, type, dead_letter_arguments(work, TABLE1("x-message-ttl", INTEGER(10))));
    declare(ch, work, dead_letter_arguments(wait, NO_FIELDS));
    queue_fill(ch, work, "a");
    for (int round = 0; round < 3; round++)
        reject_next(ch, work);
    CHECK_TEXT(death_history(message_await(ch, work)),
               text_format("expired*3@%s rejected*3@%s", wait->name, work->name));
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_history_that_a_client_publishes_is_started_afresh)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    reject_and_wait(ch, route.source, "a");
    PUBLISH(ch, .key = route.source->name, .body = "b", .headers = expect_dead(ch, route, "a", "rejected")->headers);
    reject_next(ch, route.source);
    expect_dead(ch, route, "b", "rejected");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, an_x_death_that_is_not_an_array_is_replaced)
{
    struct dead_letter_route route = dead_letter_route(ch, type, NO_FIELDS);
    PUBLISH(ch, .key = route.source->name, .body = "a", .headers = TABLE1("x-death", STRING("none")));
    reject_next(ch, route.source);
    expect_dead(ch, route, "a", "rejected");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, cc_and_bcc_route_a_dead_letter_and_bcc_stays_hidden)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct queue *q = queue_create_with(ch, type, through(x));
    const struct queue *targets[] = {queue_create_bound(ch, x, "to"), queue_create_bound(ch, x, "cc"),
                                     queue_create_bound(ch, x, "bcc")};
    publish_with_copies(ch, q);
    reject_next(ch, q);
    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        const struct message *message = message_await(ch, targets[i]);
        CHECK_TEXT(routing_keys(message), "to cc");
        CHECK(table_find(message->headers, "CC"));
        CHECK(!table_find(message->headers, "BCC"));
    }
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_dead_letter_routing_key_replaces_cc_and_bcc)
{
    const struct exchange *x = exchange_create(ch, "direct");
    const struct queue *q =
        queue_create_with(ch, type, table_with(through(x), "x-dead-letter-routing-key", STRING("dead")));
    const struct queue *target = queue_create_bound(ch, x, "dead");
    const struct queue *copied = queue_create_bound(ch, x, "cc");
    queue_bind(ch, copied, x, "bcc");
    publish_with_copies(ch, q);
    reject_next(ch, q);

    const struct message *message = message_await(ch, target);
    CHECK_TEXT(routing_keys(message), "to cc");
    CHECK(table_find(message->headers, "CC"));
    expect_contents(ch, copied, "");
}

CASE(dead_letters, a_bcc_key_is_struck_from_the_keys_of_later_deaths)
{
    struct dead_letter_route second = dead_letter_route(ch, CLASSIC, NO_FIELDS);
    const struct queue *first = queue_create_with(ch, CLASSIC, dead_letter_arguments(second.source, NO_FIELDS));
    PUBLISH(ch, .key = first->name, .headers = TABLE1("BCC", ARRAY(STRING(second.source->name))));
    message_ack(ch, message_await(ch, second.source));
    reject_next(ch, first);
    reject_next(ch, second.source);
    CHECK_TEXT(routing_keys(message_await(ch, second.target)),
               LEVERET_DIFFERS("bcc-spares-other-keys") ? second.source->name : "");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_cycle_without_a_rejection_is_cut_and_other_queues_are_still_reached)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *witness = queue_create_bound(ch, x, "");
    const struct queue *q = queue_create_with(ch, type, table_with(through(x), "x-max-length", INTEGER(1)));
    queue_bind(ch, q, x, "");
    queue_fill(ch, q, "a b");
    expect_dead(ch, (struct dead_letter_route){q, witness}, "a", "maxlen");
    CHECK_TEXT(message_get(ch, q)->body, "b");
    expect_contents(ch, witness, "");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_cycle_through_two_queues_is_cut_where_it_closes)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *witness = queue_create_bound(ch, x, "");
    const struct queue *second = queue_create_with(ch, type, table_with(through(x), "x-message-ttl", INTEGER(1)));
    const struct queue *first =
        queue_create_with(ch, type, dead_letter_arguments(second, TABLE1("x-message-ttl", INTEGER(1))));
    queue_bind(ch, first, x, "");
    for (const char **body = text_words("a b c"); *body; body++) {
        queue_fill(ch, first, *body);
        CHECK_TEXT(message_await(ch, witness)->body, *body);
    }
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_rejection_may_send_a_message_to_the_tail_of_its_own_queue)
{
    const struct queue *q = queue_undeclared(type);
    declare(ch, q, dead_letter_arguments(q, NO_FIELDS));
    queue_fill(ch, q, "a b");
    reject_next(ch, q);
    CHECK_TEXT(message_get(ch, q)->body, "b");
    reject_next(ch, q);
    CHECK_TEXT(death_history(message_await(ch, q)), text_format("rejected*2@%s", q->name));
}

CASE_ON_EVERY_TYPE(dead_letters, any_type_of_queue_can_be_the_target)
{
    const struct queue *source = queue_create_with(ch, CLASSIC, dead_letter_arguments(q, NO_FIELDS));
    reject_and_wait(ch, source, "a");
    CHECK_TEXT(death_history(message_first(ch, q)), text_format("rejected*1@%s", source->name));
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, an_internal_exchange_and_its_alternate_take_dead_letters)
{
    const struct exchange *alternate = exchange_create(ch, "fanout");
    const struct exchange *x = exchange_undeclared();
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of("direct"), .internal = true,
         .arguments = TABLE1("alternate-exchange", STRING(alternate->name)));
    struct dead_letter_route route = {queue_create_with(ch, type, through(x)), queue_create_bound(ch, alternate, "")};
    reject_and_wait(ch, route.source, "a");
    expect_dead(ch, route, "a", "rejected");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, dead_letters_are_dropped_while_the_exchange_is_missing)
{
    const struct exchange *x = exchange_undeclared();
    const struct queue *q = queue_create_with(ch, type, through(x));
    reject_and_wait(ch, q, "a");
    CALL(ch, exchange_declare, .exchange = x->id, .type = bytes_of("fanout"));
    struct dead_letter_route route = {q, queue_create_bound(ch, x, "")};
    reject_and_wait(ch, q, "b");
    expect_dead(ch, route, "b", "rejected");
}

CASE_FOR_CLASSIC_AND_QUORUM(dead_letters, a_dead_letter_that_its_target_refuses_is_dropped)
{
    const struct queue *target = create_refusing(ch, 1);
    struct dead_letter_route route = {queue_create_with(ch, type, dead_letter_arguments(target, NO_FIELDS)), target};
    reject_and_wait(ch, route.source, "a");
    reject_and_wait(ch, route.source, "b");
    expect_dead(ch, route, "a", "rejected");
    reject_and_wait(ch, route.source, "c");
    expect_dead(ch, route, "c", "rejected");
}

CASE(dead_letters, at_least_once_dead_letters_for_every_reason)
{
    struct dead_letter_route route =
        dead_letter_route(ch, QUORUM, at_least_once(TABLE1("x-delivery-limit", INTEGER(0))));
    reject_and_wait(ch, route.source, "a");
    expect_dead(ch, route, "a", "rejected");
    queue_fill(ch, route.source, "b");
    message_requeue(ch, message_get(ch, route.source));
    expect_dead(ch, route, "b", "delivery_limit");
    PUBLISH(ch, .key = route.source->name, .body = "c", .properties = properties_expiring("1"));
    expect_dead(ch, route, "c", "expired");
}

/* Rejects two messages, which fill the queue past its limit if it has to keep them. */
static const struct queue *create_with_two_dead(struct channel *ch, amqp_table_t arguments)
{
    const struct queue *q =
        queue_create_with(ch, QUORUM, at_least_once(table_with(arguments, "x-max-length", INTEGER(1))));
    for (const char **body = text_words("a b"); *body; body++) {
        queue_fill(ch, q, *body);
        reject_next(ch, q);
    }
    expect_get_empty(ch, q);
    return q;
}

/* RabbitMQ tries again only after three minutes, so only Leveret is made to show that they arrive. */
CASE(dead_letters, at_least_once_keeps_what_has_no_route_and_counts_it_against_the_limit)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    const struct queue *q = create_with_two_dead(ch, through(x));
    CHECK_EQUAL(queue_ready(ch, q), 0);
    CHECK_TEXT(queue_offer(ch, q, "c"), "");
    if (LEVERET_DIFFERS("prompt-dead-letter-retry"))
        expect_dead(ch, (struct dead_letter_route){q, queue_create_bound(ch, x, "")}, "a b", "rejected");
}

CASE(dead_letters, at_least_once_keeps_what_its_target_refuses)
{
    const struct queue *target = create_refusing(ch, 2);
    queue_fill(ch, target, "full full");
    const struct queue *q = create_with_two_dead(ch, dead_letter_arguments(target, NO_FIELDS));
    CHECK_TEXT(queue_offer(ch, q, "c"), "");
    CALL(ch, queue_purge, .queue = target->id);
    if (LEVERET_DIFFERS("prompt-dead-letter-retry"))
        EVENTUALLY(queue_ready(ch, target) == 2);
}

CASE(dead_letters, a_purge_spares_what_at_least_once_has_kept)
{
    const struct queue *q = create_with_two_dead(ch, through(exchange_undeclared()));
    CHECK_EQUAL(CALL(ch, queue_purge, .queue = q->id)->message_count, 0);
    CHECK_TEXT(queue_offer(ch, q, "c"), "");
}

CASE(dead_letters, at_least_once_needs_reject_publish)
{
    const struct exchange *x = exchange_create(ch, "fanout");
    amqp_table_t arguments =
        table_with(table_without(at_least_once(through(x)), "x-overflow"), "x-max-length", INTEGER(1));
    const struct queue *q = queue_create_with(ch, QUORUM, arguments);
    reject_and_wait(ch, q, "a");
    struct dead_letter_route route = {q, queue_create_bound(ch, x, "")};
    queue_fill(ch, q, "b c");
    expect_dead(ch, route, "b", "maxlen");
}
