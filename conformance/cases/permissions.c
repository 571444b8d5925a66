/* What a user may configure, write and read, and the further limits on topics. */
#include "harness/case.h"

static struct channel *connect_with(const char *configure, const char *write, const char *read)
{
    struct login login = user_create();
    user_permit(login, configure, write, read);
    return channel_open(connection_open_as(login));
}

static void expect_denied(struct channel *ch, enum method cause, const char *access, const char *label)
{
    expect_channel_error(ch, cause, 403, "ACCESS_REFUSED - %s access to %s refused for user '%s'", access, label,
                         ch->connection->login.user);
}

static void expect_topic_denied(struct channel *ch, enum method cause, const char *access, const char *key,
                                const struct exchange *x)
{
    expect_denied(ch, cause, access, text_format("topic '%s' in %s", key, x->label));
}

static const char *either(const char *first, const char *second)
{
    return text_format("%s|%s", first, second);
}

CASE(permissions, a_vhost_is_closed_to_a_user_without_permissions_there)
{
    struct login login = user_create();
    const char *refusal = text_format("NOT_ALLOWED - access to vhost '/' refused for user '%s'", login.user);
    expect_open_refused(login, 530, refusal);
    user_permit(login, "a", "b", "c");
    connection_open_as(login);
    CHECK(strstr(CONTROL("list_user_permissions", login.user), "/\ta\tb\tc\n"));
    CONTROL("clear_permissions", login.user);
    expect_open_refused(login, 530, refusal);
}

CASE_ON_CLASSIC(permissions, declaring_and_deleting_need_configure)
{
    const struct exchange *x = exchange_create(ch, "direct");
    struct channel *user = connect_with("", ".*", ".*");
    queue_send_declare(user, q, NO_FIELDS);
    expect_denied(user, METHOD_queue_declare, "configure", q->label);
    SEND(user, queue_delete, .queue = q->id);
    expect_denied(user, METHOD_queue_delete, "configure", q->label);
    SEND(user, exchange_declare, .exchange = x->id, .type = bytes_of("direct"));
    expect_denied(user, METHOD_exchange_declare, "configure", x->label);
    SEND(user, exchange_delete, .exchange = x->id);
    expect_denied(user, METHOD_exchange_delete, "configure", x->label);
    CHECK(queue_exists(user->connection, q));
    CHECK(exchange_exists(user->connection, x));
}

CASE_ON_CLASSIC(permissions, publishing_needs_write_on_the_exchange_and_the_default_one_is_amq_default)
{
    const struct exchange *x = exchange_create(ch, "direct");
    struct channel *user = connect_with("", "^amq\\.default$", "");
    PUBLISH(user, .exchange = x->name);
    expect_denied(user, METHOD_basic_publish, "write", x->label);
    PUBLISH(user, .key = q->name, .body = "a");
    CHECK_TEXT(message_await(ch, q)->body, "a");
}

CASE_ON_CLASSIC(permissions, getting_consuming_and_purging_need_read)
{
    struct channel *user = connect_with(".*", ".*", "");
    SEND(user, basic_get, .queue = q->id);
    expect_denied(user, METHOD_basic_get, "read", q->label);
    SEND(user, basic_consume, .queue = q->id);
    expect_denied(user, METHOD_basic_consume, "read", q->label);
    SEND(user, queue_purge, .queue = q->id);
    expect_denied(user, METHOD_queue_purge, "read", q->label);
}

CASE_ON_CLASSIC(permissions, binding_needs_read_on_the_source_and_write_on_the_destination)
{
    const struct exchange *readable = exchange_create(ch, "direct"), *writable = exchange_create(ch, "direct");
    const struct queue *closed = queue_create(ch, CLASSIC);
    struct channel *user = connect_with("", either(q->name, writable->name), readable->name);

    queue_bind(user, q, readable, "");
    exchange_bind(user, writable, readable, "");
    SEND(user, queue_bind, .queue = closed->id, .exchange = readable->id);
    expect_denied(user, METHOD_queue_bind, "write", closed->label);
    SEND(user, queue_unbind, .queue = q->id, .exchange = writable->id);
    expect_denied(user, METHOD_queue_unbind, "read", writable->label);
    SEND(user, exchange_bind, .destination = readable->id, .source = readable->id);
    expect_denied(user, METHOD_exchange_bind, "write", readable->label);
}

CASE(permissions, a_dead_letter_or_alternate_exchange_needs_write_on_it_and_read_on_its_owner)
{
    const struct exchange *open = exchange_undeclared(), *closed = exchange_undeclared(), *x = exchange_undeclared();
    const struct queue *q = queue_undeclared(CLASSIC), *unreadable = queue_undeclared(CLASSIC);
    struct channel *user = connect_with(".*", open->name, either(q->name, x->name));

    queue_send_declare(user, q, TABLE1("x-dead-letter-exchange", STRING(closed->name)));
    expect_denied(user, METHOD_queue_declare, "write", closed->label);
    queue_send_declare(user, unreadable, TABLE1("x-dead-letter-exchange", STRING(open->name)));
    expect_denied(user, METHOD_queue_declare, "read", unreadable->label);
    SEND(user, exchange_declare, .exchange = x->id, .type = bytes_of("direct"),
         .arguments = TABLE1("alternate-exchange", STRING(closed->name)));
    expect_denied(user, METHOD_exchange_declare, "write", closed->label);
    queue_send_declare(user, q, TABLE1("x-dead-letter-exchange", STRING(open->name)));
    channel_await(user, METHOD_queue_declare_ok);
}

CASE_ON_CLASSIC(permissions, a_change_reaches_open_connections)
{
    struct channel *user = connect_with("", "", ".*");
    expect_get_empty(user, q);
    user_permit(user->connection->login, "", "", "");
    /* RabbitMQ remembers for a while what a channel was allowed, so this asks on a new one. */
    user = channel_open(user->connection);
    SEND(user, basic_get, .queue = q->id);
    expect_denied(user, METHOD_basic_get, "read", q->label);
}

CASE(permissions, a_pattern_must_be_a_regular_expression)
{
    CHECK(strstr(CONTROL_REFUSED("set_permissions", user_create().user, "(open", "", ""), "(open"));
}

CASE_ON_CLASSIC(topic_permissions, they_limit_the_keys_of_publishes_and_bindings_on_one_exchange)
{
    const struct exchange *x = exchange_create(ch, "topic"), *other = exchange_create(ch, "topic");
    struct channel *user = connect_with(".*", ".*", ".*");
    const char *name = user->connection->login.user;
    CONTROL("set_topic_permissions", name, x->name, "^out\\.", "^in\\.");

    queue_bind(ch, q, x, "#");
    PUBLISH(user, .exchange = x->name, .key = "in.a");
    expect_topic_denied(user, METHOD_basic_publish, "write", "in.a", x);
    SEND(user, queue_bind, .queue = q->id, .exchange = x->id, .routing_key = bytes_of("out.#"));
    expect_topic_denied(user, METHOD_queue_bind, "read", "out.#", x);
    queue_bind(user, q, x, "in.#");
    queue_bind(user, q, other, "#");
    message_publish_keys(user, x, "out.a");
    message_publish_keys(user, other, "any");
    CONTROL("clear_topic_permissions", name, x->name);
    message_publish_keys(user, x, "in.b");
    expect_contents(user, q, "out.a any in.b");
}

CASE_ON_CLASSIC(topic_permissions, a_pattern_may_name_the_user)
{
    const struct exchange *x = exchange_create(ch, "topic");
    struct channel *user = connect_with(".*", ".*", ".*");
    const char *name = user->connection->login.user;
    CONTROL("set_topic_permissions", name, x->name, "^{username}$", "");

    queue_bind(ch, q, x, "#");
    PUBLISH(user, .exchange = x->name, .key = "another");
    expect_topic_denied(user, METHOD_basic_publish, "write", "another", x);
    message_publish_keys(user, x, name);
    CHECK_TEXT(message_await(ch, q)->key, name);
}

CASE_ON_CLASSIC(topic_permissions, other_types_of_exchange_ignore_them)
{
    const struct exchange *x = exchange_create(ch, "direct");
    struct channel *user = connect_with(".*", ".*", ".*");
    CONTROL("set_topic_permissions", user->connection->login.user, x->name, "^$", "^$");
    queue_bind(user, q, x, "a");
    message_publish_keys(user, x, "a");
    expect_contents(user, q, "a");
}
