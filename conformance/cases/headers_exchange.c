/* The headers exchange. */
#include "harness/case.h"

struct route {
    struct channel *ch;
    const struct exchange *x;
    const struct queue *q;
};

static struct route bind_headers(struct channel *ch, amqp_table_t pattern)
{
    struct route route = {ch, exchange_create(ch, "headers"), queue_create(ch, CLASSIC)};
    CALL(ch, queue_bind, .queue = route.q->id, .exchange = route.x->id, .routing_key = bytes_of("ignored"),
         .arguments = pattern);
    return route;
}

static bool matches(struct route route, amqp_table_t headers)
{
    PUBLISH(route.ch, .exchange = route.x->name, .headers = headers);
    return CALL(route.ch, queue_purge, .queue = route.q->id)->message_count == 1;
}

static amqp_table_t pair(const char *first, int64_t one, const char *second, int64_t two)
{
    return TABLE(ENTRY(first, INTEGER(one)), ENTRY(second, INTEGER(two)));
}

static amqp_table_t with_match(const char *mode, amqp_table_t pattern)
{
    return table_with(pattern, "x-match", STRING(mode));
}

CASE(headers_exchange, all_needs_every_field)
{
    struct route route = bind_headers(ch, with_match("all", pair("a", 1, "b", 2)));
    CHECK(matches(route, pair("b", 2, "a", 1)));
    CHECK(matches(route, table_with(pair("a", 1, "b", 2), "c", INTEGER(3))));
    CHECK(!matches(route, pair("a", 1, "b", 3)));
    CHECK(!matches(route, TABLE1("a", INTEGER(1))));
    CHECK(!matches(route, NO_FIELDS));
}

CASE(headers_exchange, all_is_the_default)
{
    struct route route = bind_headers(ch, pair("a", 1, "b", 2));
    CHECK(matches(route, pair("a", 1, "b", 2)));
    CHECK(!matches(route, pair("a", 1, "b", 3)));
}

CASE(headers_exchange, any_needs_one_field)
{
    struct route route = bind_headers(ch, with_match("any", pair("a", 1, "b", 2)));
    CHECK(matches(route, pair("a", 1, "b", 2)));
    CHECK(matches(route, pair("a", 9, "b", 2)));
    CHECK(!matches(route, pair("a", 2, "b", 1)));
    CHECK(!matches(route, NO_FIELDS));
}

CASE(headers_exchange, with_no_fields_all_matches_everything_and_any_nothing)
{
    CHECK(matches(bind_headers(ch, with_match("all", NO_FIELDS)), NO_FIELDS));
    CHECK(!matches(bind_headers(ch, with_match("any", NO_FIELDS)), TABLE1("a", INTEGER(1))));
}

CASE(headers_exchange, all_and_any_skip_fields_that_begin_with_x)
{
    CHECK(matches(bind_headers(ch, with_match("all", pair("a", 1, "x-b", 2))), pair("a", 1, "x-b", 9)));
    CHECK(!matches(bind_headers(ch, with_match("any", pair("a", 1, "x-b", 2))), pair("a", 9, "x-b", 2)));
}

CASE(headers_exchange, all_with_x_and_any_with_x_compare_them)
{
    struct route all = bind_headers(ch, with_match("all-with-x", pair("a", 1, "x-b", 2)));
    struct route any = bind_headers(ch, with_match("any-with-x", pair("a", 1, "x-b", 2)));
    CHECK(matches(all, pair("a", 1, "x-b", 2)));
    CHECK(!matches(all, pair("a", 1, "x-b", 9)));
    CHECK(matches(any, pair("a", 9, "x-b", 2)));
    CHECK(!matches(any, pair("a", 9, "x-b", 9)));
}

CASE(headers_exchange, a_void_field_asks_only_that_the_header_be_there)
{
    struct route route = bind_headers(ch, TABLE1("a", VOID));
    CHECK(matches(route, TABLE1("a", STRING("anything"))));
    CHECK(!matches(route, TABLE1("b", STRING("anything"))));
}

CASE(headers_exchange, integers_match_whatever_their_width)
{
    struct route route = bind_headers(ch, TABLE1("a", INTEGER(7)));
    CHECK(matches(route, TABLE1("a", VALUE(I8, i8, 7))));
    CHECK(matches(route, TABLE1("a", VALUE(U32, u32, 7))));
    CHECK(!matches(route, TABLE1("a", STRING("7"))));
}

CASE(headers_exchange, strings_and_booleans_match_by_value)
{
    struct route route = bind_headers(ch, TABLE(ENTRY("s", STRING("red")), ENTRY("t", BOOLEAN(false))));
    CHECK(matches(route, TABLE(ENTRY("s", STRING("red")), ENTRY("t", BOOLEAN(false)))));
    CHECK(!matches(route, TABLE(ENTRY("s", STRING("Red")), ENTRY("t", BOOLEAN(false)))));
    CHECK(!matches(route, TABLE(ENTRY("s", STRING("red")), ENTRY("t", BOOLEAN(true)))));
}

CASE_ON_CLASSIC(headers_exchange, x_match_must_be_one_of_four_words)
{
    const struct exchange *x = exchange_create(ch, "headers");
    SEND(ch, queue_bind, .queue = q->id, .exchange = x->id, .arguments = with_match("most", NO_FIELDS));
    expect_channel_error(ch, METHOD_queue_bind, 406, "PRECONDITION_FAILED - Invalid x-match field value ...");
    SEND(ch, queue_bind, .queue = q->id, .exchange = x->id, .arguments = TABLE1("x-match", INTEGER(1)));
    expect_channel_error(ch, METHOD_queue_bind, 406, "PRECONDITION_FAILED - Invalid x-match field type ...");
}
