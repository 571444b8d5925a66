/* Vhosts: their isolation, their default queue type, their limits and their firehose. */
#include "harness/case.h"

static struct channel *enter(struct login login)
{
    return channel_open(connection_open_as(login));
}

static amqp_table_t nested(amqp_table_t table, const char *key)
{
    return table_get(table, key, AMQP_FIELD_KIND_TABLE).value.table;
}

static void expect_type(struct channel *ch, const struct queue *q, enum queue_type type)
{
    queue_send_declare(ch, queue_named(type, q->name), NO_FIELDS);
    CHECK_TEXT(text_of(EXPECT(ch, queue_declare_ok)->queue), q->name);
}

CASE_ON_CLASSIC(vhosts, each_has_its_own_names_and_its_own_amq_exchanges)
{
    struct channel *inside = enter(vhost_create());
    CHECK(!queue_exists(inside->connection, q));
    for (const char **name = text_words("direct fanout topic headers match rabbitmq.trace"); *name; name++)
        CHECK(exchange_exists(inside->connection, exchange_named(text_format("amq.%s", *name))));
    CALL(inside, queue_declare, .queue = q->id);
    queue_fill(inside, q, "a");
    expect_contents(ch, q, "");
    expect_contents(inside, q, "a");
}

CASE(vhosts, deleting_one_closes_its_connections_and_removes_all_that_it_held)
{
    struct login login = vhost_create();
    struct channel *inside = enter(login);
    const struct queue *queues[] = {queue_create(inside, CLASSIC), queue_create(inside, QUORUM),
                                    queue_create(inside, STREAM)};
    CONTROL("delete_vhost", login.vhost);
    expect_connection_error(inside, METHOD_none, 320, "CONNECTION_FORCED - ...");

    CONTROL("add_vhost", login.vhost);
    expect_open_refused(login, 530, "NOT_ALLOWED - access to vhost ...");
    user_permit(login, ".*", ".*", ".*");
    for (size_t i = 0; i < COUNT_OF(queues); i++)
        CHECK(!queue_exists(connection_open_as(login), queues[i]));
}

CASE(vhosts, the_default_queue_type_applies_where_a_declaration_names_none)
{
    struct login login = vhost_create();
    CONTROL("update_vhost_metadata", login.vhost, "--default-queue-type", "quorum");
    struct channel *inside = enter(login);
    const struct queue *q = queue_undeclared(QUORUM);
    CALL(inside, queue_declare, .queue = q->id, .durable = true);
    expect_type(inside, q, QUORUM);
    expect_type(inside, queue_create(inside, CLASSIC), CLASSIC);

    /* What a quorum queue cannot be falls back to classic. */
    CALL(inside, queue_declare, .queue = queue_undeclared(CLASSIC)->id);
    CALL(inside, queue_declare, .queue = queue_undeclared(CLASSIC)->id, .durable = true, .exclusive = true);
}

CASE(vhosts, max_queues_refuses_new_queues_and_not_declaring_again)
{
    struct login login = vhost_create();
    CONTROL("set_vhost_limits", "-p", login.vhost, control_json("{'max-queues': 1}"));
    struct channel *inside = enter(login);
    const struct queue *first = queue_create(inside, CLASSIC), *second = queue_undeclared(QUORUM);

    queue_send_declare(inside, second, NO_FIELDS);
    expect_channel_error(inside, METHOD_queue_declare, 406,
                         "PRECONDITION_FAILED - cannot declare queue '%s': queue limit in vhost '%s' (1) is reached",
                         second->name, login.vhost);
    expect_type(inside, first, CLASSIC);
    queue_delete(inside, first);
    expect_type(inside, second, QUORUM);
}

CASE(vhosts, max_connections_refuses_further_connections_until_it_is_cleared)
{
    struct login login = vhost_create();
    struct channel *inside = enter(login);
    CONTROL("set_vhost_limits", "-p", login.vhost, control_json("{'max-connections': 1}"));
    expect_open_refused(login, 530,
                        text_format("NOT_ALLOWED - access to vhost '%s' refused for user '%s': connection limit (1) is "
                                    "reached",
                                    login.vhost, login.user));
    channel_sync(inside);
    CONTROL("clear_vhost_limits", "-p", login.vhost);
    enter(login);
}

CASE(vhosts, list_queues_shows_the_columns_that_are_asked_for)
{
    struct login login = vhost_create();
    struct channel *inside = enter(login);
    const struct queue *q = queue_create(inside, CLASSIC);
    queue_fill(inside, q, "a b c");
    message_get(inside, q);
    CHECK_TEXT(CONTROL("list_queues", "-p", login.vhost, "-q", "name", "messages_ready", "messages_unacknowledged"),
               text_format("name\tmessages_ready\tmessages_unacknowledged\n%s\t2\t1\n", q->name));
}

static void expect_trace(struct channel *ch, const struct queue *tap, const char *key, const char *body)
{
    const struct message *trace = message_await(ch, tap);
    CHECK_TEXT(trace->exchange, "amq.rabbitmq.trace");
    CHECK_TEXT(trace->key, key);
    CHECK_TEXT(trace->body, body);
    CHECK_TEXT(table_get_string(trace->headers, "exchange_name"), "amq.direct");
    CHECK_TEXT(table_get_string(trace->headers, "user"), ch->connection->login.user);
    CHECK_TEXT(table_get_string(trace->headers, "vhost"), ch->connection->login.vhost);
    CHECK_TEXT(table_text(nested(trace->headers, "properties")), "{headers=F:{colour=S:'red'} priority=I:0x3}");
    CHECK_EQUAL(table_get(trace->headers, "routing_keys", AMQP_FIELD_KIND_ARRAY).value.array.num_entries, 1);
    CHECK(table_find(trace->headers, check_matches(key, "publish...") ? "routed_queues" : "redelivered"));
    for (const char **field = text_words("node connection channel"); *field; field++)
        CHECK(table_find(trace->headers, *field));
}

CASE(firehose, publishes_and_deliveries_are_copied_while_tracing_is_on)
{
    struct login login = vhost_create();
    struct channel *inside = enter(login);
    const struct exchange *trace = exchange_named("amq.rabbitmq.trace");
    const struct queue *q = queue_create_bound(inside, exchange_named("amq.direct"), "key");
    const struct queue *tap = queue_create_bound(inside, trace, "publish.amq.direct");
    queue_bind(inside, tap, trace, text_format("deliver.%s", q->name));
    struct publication publication = {"amq.direct", "key", "a", .headers = TABLE1("colour", STRING("red")),
                                      .properties = properties_with_priority(3)};

    CONTROL("trace_on", "-p", login.vhost);
    message_publish(inside, publication);
    expect_trace(inside, tap, "publish.amq.direct", "a");
    message_get(inside, q);
    expect_trace(inside, tap, text_format("deliver.%s", q->name), "a");
    CONTROL("trace_off", "-p", login.vhost);
    message_publish(inside, publication);
    expect_contents(inside, tap, "");
}
