/* Policies and operator policies. Commands are slow on RabbitMQ, so one policy serves queues of several types. */
#include "harness/case.h"

enum { PROBE_MESSAGES = 6, SEGMENT_BYTES = 1000 };

/* A classic and a quorum queue, by their type. */
struct pair {
    const struct queue *of[2];
    const char *pattern;
};

static struct pair create_pair(struct channel *ch, amqp_table_t arguments)
{
    struct pair pair = {.of = {queue_create_with(ch, CLASSIC, arguments), queue_create_with(ch, QUORUM, arguments)}};
    pair.pattern = text_format("%s|%s", pair.of[CLASSIC]->name, pair.of[QUORUM]->name);
    return pair;
}

static const char *patterns(struct pair first, struct pair second)
{
    return text_format("%s|%s", first.pattern, second.pattern);
}

/* The queue's length limit, found by overfilling it; PROBE_MESSAGES if it has none. */
static uint32_t capacity(struct channel *ch, const struct queue *q)
{
    queue_offer(ch, q, "a b c d e f");
    return CALL(ch, queue_purge, .queue = q->id)->message_count;
}

/* A command may return before its queues have heard of the change. */
static void expect_capacity(struct channel *ch, struct pair pair, uint32_t expected)
{
    EVENTUALLY(capacity(ch, pair.of[CLASSIC]) == expected);
    EVENTUALLY(capacity(ch, pair.of[QUORUM]) == expected);
}

static void fill_both(struct channel *ch, struct pair pair, const char *bodies)
{
    queue_fill(ch, pair.of[CLASSIC], bodies);
    queue_fill(ch, pair.of[QUORUM], bodies);
}

static const char *dead_letter_policy(const struct queue *target)
{
    return text_format("{'dead-letter-exchange': '', 'dead-letter-routing-key': '%s', 'max-length': 1}", target->name);
}

static const struct queue *create_long_stream(struct channel *ch)
{
    const struct queue *q =
        queue_create_with(ch, STREAM, TABLE1("x-stream-max-segment-size-bytes", INTEGER(SEGMENT_BYTES)));
    for (int i = 0; i < 10; i++)
        queue_fill(ch, q, text_repeat('a', SEGMENT_BYTES));
    queue_fill(ch, q, "last");
    EVENTUALLY(queue_ready(ch, q) >= 11);
    return q;
}

static void expect_refused(const char *command, const char *definition, const char *blamed)
{
    const char *output = CONTROL_REFUSED(command, "-q", text_unique(), text_unique(), control_json(definition));
    if (!strstr(output, blamed))
        check_fail("the refusal of %s does not name %s: %s", definition, blamed, output);
}

CASE(policies, one_applies_to_live_queues_until_it_is_changed_or_cleared)
{
    struct pair pair = create_pair(ch, NO_FIELDS);
    struct policy policy = POLICY(.pattern = pair.pattern, .definition = "{'max-length': 2}");
    expect_capacity(ch, pair, 2);
    policy.definition = "{'max-length-bytes': 4}";
    policy_set(policy);
    expect_capacity(ch, pair, 4);
    policy_clear(policy);
    expect_capacity(ch, pair, PROBE_MESSAGES);
}

CASE(policies, one_applies_to_later_queues_whose_names_its_pattern_finds)
{
    const char *stem = text_unique();
    POLICY(.pattern = text_format("%s-[0-9]+$", stem), .definition = "{'max-length': 2}");
    const struct queue *queues[] = {queue_named(CLASSIC, text_format("a-%s-1", stem)),
                                    queue_named(QUORUM, text_format("%s-22", stem)),
                                    queue_named(CLASSIC, text_format("%s-1x", stem))};
    for (size_t i = 0; i < COUNT_OF(queues); i++) {
        queue_send_declare(ch, queues[i], NO_FIELDS);
        channel_await(ch, METHOD_queue_declare_ok);
        CHECK_EQUAL(capacity(ch, queues[i]), i < 2 ? 2 : PROBE_MESSAGES);
    }
}

CASE(policies, a_lowered_limit_drops_the_excess_at_once)
{
    struct pair pair = create_pair(ch, NO_FIELDS);
    const struct queue *target = queue_create(ch, CLASSIC);
    fill_both(ch, pair, "a b c");
    POLICY(.pattern = pair.pattern, .definition = dead_letter_policy(target));
    EVENTUALLY(queue_ready(ch, target) == 4);
    CHECK_TEXT(message_get(ch, pair.of[CLASSIC])->body, "c");
    CHECK_TEXT(message_get(ch, pair.of[QUORUM])->body, "c");
}

CASE(policies, only_the_one_with_the_highest_priority_applies)
{
    struct pair pair = create_pair(ch, NO_FIELDS);
    struct policy high = POLICY(.pattern = pair.pattern, .definition = "{'max-length-bytes': 4}", .priority = 1);
    POLICY(.pattern = pair.pattern, .definition = "{'max-length': 2}", .priority = -1);
    expect_capacity(ch, pair, 4);
    policy_clear(high);
    expect_capacity(ch, pair, 2);
}

CASE(policies, apply_to_picks_a_type_and_leaves_the_others_to_lower_policies)
{
    struct pair pair = create_pair(ch, NO_FIELDS);
    POLICY(.pattern = pair.pattern, .definition = "{'max-length': 2}", .apply_to = "queues");
    struct policy high =
        POLICY(.pattern = pair.pattern, .definition = "{'max-length': 3}", .priority = 1, .apply_to = "quorum_queues");
    EVENTUALLY(capacity(ch, pair.of[QUORUM]) == 3);
    CHECK_EQUAL(capacity(ch, pair.of[CLASSIC]), 2);
    high.apply_to = "classic_queues";
    policy_set(high);
    EVENTUALLY(capacity(ch, pair.of[CLASSIC]) == 3);
    EVENTUALLY(capacity(ch, pair.of[QUORUM]) == 2);
    high.apply_to = "exchanges";
    policy_set(high);
    expect_capacity(ch, pair, 2);
}

CASE(policies, one_with_a_key_that_a_type_does_not_take_passes_that_type_by)
{
    struct pair pair = create_pair(ch, NO_FIELDS);
    POLICY(.pattern = pair.pattern, .definition = "{'max-length': 2, 'delivery-limit': 5}");
    EVENTUALLY(capacity(ch, pair.of[QUORUM]) == 2);
    CHECK_EQUAL(capacity(ch, pair.of[CLASSIC]), PROBE_MESSAGES);
}

CASE(policies, the_lower_of_a_policys_limit_and_an_arguments_applies)
{
    struct pair tight = create_pair(ch, TABLE1("x-max-length", INTEGER(1)));
    struct pair loose = create_pair(ch, TABLE1("x-max-length", INTEGER(5)));
    POLICY(.pattern = patterns(tight, loose), .definition = "{'max-length': 3}");
    expect_capacity(ch, loose, 3);
    expect_capacity(ch, tight, 1);
    /* A declaration is still compared with the arguments alone. */
    queue_send_declare(ch, loose.of[CLASSIC], TABLE1("x-max-length", INTEGER(5)));
    channel_await(ch, METHOD_queue_declare_ok);
}

CASE(policies, an_argument_wins_for_the_dead_letter_target)
{
    const struct queue *declared = queue_create(ch, CLASSIC), *other = queue_create(ch, CLASSIC);
    struct pair pair = create_pair(ch, dead_letter_arguments(declared, NO_FIELDS));
    fill_both(ch, pair, "a b");
    POLICY(.pattern = pair.pattern, .definition = dead_letter_policy(other));
    EVENTUALLY(queue_ready(ch, declared) == 2);
    expect_contents(ch, other, "");
}

CASE(policies, for_overflow_the_argument_wins_on_classic_and_the_policy_on_quorum)
{
    struct pair pair = create_pair(ch, TABLE1("x-overflow", STRING("drop-head")));
    POLICY(.pattern = pair.pattern, .definition = "{'max-length': 2, 'overflow': 'reject-publish'}");
    EVENTUALLY(capacity(ch, pair.of[CLASSIC]) == 2);
    queue_fill(ch, pair.of[CLASSIC], "a b c d");
    EVENTUALLY(!*queue_offer(ch, pair.of[QUORUM], "a"));
}

CASE(policies, a_message_ttl_applies_to_messages_that_come_after_it)
{
    struct pair pair = create_pair(ch, NO_FIELDS);
    fill_both(ch, pair, "old");
    POLICY(.pattern = pair.pattern, .definition = "{'message-ttl': 1}");
    for (size_t i = 0; i < COUNT_OF(pair.of); i++) {
        CHECK_TEXT(message_get(ch, pair.of[i])->body, "old");
        queue_fill(ch, pair.of[i], "new");
        EVENTUALLY(queue_ready(ch, pair.of[i]) == 0);
    }
}

CASE(policies, expires_removes_queues_that_are_already_idle)
{
    struct pair pair = create_pair(ch, NO_FIELDS);
    POLICY(.pattern = pair.pattern, .definition = "{'expires': 100}");
    for (size_t i = 0; i < COUNT_OF(pair.of); i++)
        EVENTUALLY((clock_sleep_ms(300), !queue_exists(ch->connection, pair.of[i])));
}

CASE(policies, the_lower_of_two_delivery_limits_applies)
{
    struct dead_letter_route route = dead_letter_route(ch, QUORUM, TABLE1("x-delivery-limit", INTEGER(5)));
    POLICY(.pattern = route.source->name, .definition = "{'delivery-limit': 1}");
    queue_fill(ch, route.source, "a");
    for (int i = 0; i < 2; i++)
        message_requeue(ch, message_await(ch, route.source));
    expect_dead(ch, route, "a", "delivery_limit");
}

CASE(policies, an_alternate_exchange_applies_to_live_exchanges_that_declared_none)
{
    const struct exchange *by_policy = exchange_create(ch, "fanout"), *by_argument = exchange_create(ch, "fanout");
    const struct queue *first = queue_create_bound(ch, by_policy, ""),
                       *second = queue_create_bound(ch, by_argument, "");
    const struct exchange *plain = exchange_create(ch, "direct");
    const struct exchange *declared =
        exchange_create_with(ch, "direct", TABLE1("alternate-exchange", STRING(by_argument->name)));

    message_publish_keys(ch, plain, "before");
    channel_sync(ch);
    struct policy policy = POLICY(.pattern = text_format("%s|%s", plain->name, declared->name),
                                  .definition = text_format("{'alternate-exchange': '%s'}", by_policy->name));
    message_publish_keys(ch, plain, "a");
    message_publish_keys(ch, declared, "b");
    expect_contents(ch, second, "b");
    policy_clear(policy);
    message_publish_keys(ch, plain, "after");
    expect_contents(ch, first, "a");
}

CASE(policies, a_lowered_size_limit_trims_a_stream_at_once)
{
    const struct queue *q = create_long_stream(ch);
    POLICY(.pattern = q->name, .definition = "{'max-length-bytes': 3000}", .apply_to = "streams");
    EVENTUALLY(queue_ready(ch, q) < 11);
    EVENTUALLY(message_offset(message_first(ch, q)) >= 5);
}

CASE(policies, a_lowered_age_limit_trims_a_stream_at_once)
{
    const struct queue *q = create_long_stream(ch);
    clock_sleep_ms(1500);
    POLICY(.pattern = q->name, .definition = "{'max-age': '1s'}");
    EVENTUALLY(queue_ready(ch, q) < 11);
    EVENTUALLY(message_offset(message_first(ch, q)) >= 5);
}

CASE(policies, one_is_listed_with_all_its_parts)
{
    struct policy policy =
        POLICY(.pattern = text_unique(), .definition = "{'max-length': 2}", .priority = 7, .apply_to = "queues");
    CHECK(strstr(CONTROL("list_policies"),
                 text_format("/\t%s\t%s\tqueues\t{\"max-length\":2}\t7\n", policy.name, policy.pattern)));
}

CASE(policies, an_unknown_or_structural_key_is_refused_by_name)
{
    expect_refused("set_policy", "{'max-length': 1, 'max-width': 1}", "max-width");
    expect_refused("set_policy", "{'max-priority': 5}", "max-priority");
}

CASE(policies, a_bad_value_is_refused)
{
    expect_refused("set_policy", "{'max-length': -17}", "-17");
    expect_refused("set_policy", "{'overflow': 'spill'}", "spill");
}

CASE(policies, an_empty_definition_or_a_bad_pattern_is_refused)
{
    CONTROL_REFUSED("set_policy", text_unique(), text_unique(), "{}");
    CONTROL_REFUSED("set_policy", text_unique(), "(open", control_json("{'max-length': 1}"));
}

CASE(operator_policies, the_lowest_of_argument_policy_and_operator_policy_applies)
{
    struct pair plain = create_pair(ch, NO_FIELDS), tight = create_pair(ch, TABLE1("x-max-length", INTEGER(1)));
    struct policy cap =
        POLICY(.pattern = patterns(plain, tight), .definition = "{'max-length': 3}", .by_operator = true);
    expect_capacity(ch, plain, 3);
    expect_capacity(ch, tight, 1);
    struct policy policy = POLICY(.pattern = plain.pattern, .definition = "{'max-length': 2}");
    expect_capacity(ch, plain, 2);
    policy.definition = "{'max-length': 5}";
    policy_set(policy);
    expect_capacity(ch, plain, 3);
    policy_clear(cap);
    expect_capacity(ch, plain, 5);
}

CASE(operator_policies, one_adds_its_keys_to_those_of_a_policy)
{
    struct pair pair = create_pair(ch, NO_FIELDS);
    const struct queue *target = queue_create(ch, CLASSIC);
    POLICY(.pattern = pair.pattern, .definition = dead_letter_policy(target));
    POLICY(.pattern = pair.pattern, .definition = "{'message-ttl': 1}", .by_operator = true);
    fill_both(ch, pair, "a");
    for (size_t i = 0; i < COUNT_OF(pair.of); i++)
        CHECK_TEXT(death_history(message_await(ch, target)), "expired*1@...");
}

CASE(operator_policies, a_key_that_is_not_a_limit_is_refused_by_name)
{
    expect_refused("set_operator_policy", "{'dead-letter-exchange': 'x'}", "dead-letter-exchange");
}
