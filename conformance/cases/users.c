/* Users: logging in, the user-id property, limits, and closing a user's connections. */
#include "harness/case.h"

static struct login permitted_user(void)
{
    struct login login = user_create();
    user_permit(login, ".*", ".*", ".*");
    return login;
}

static void expect_login_refused(struct login login)
{
    struct connection *connection = connection_start_as(login);
    connection_login(connection, login.user, login.password);
    expect_connection_error(connection->control, METHOD_none, 403, "ACCESS_REFUSED - Login was refused...");
}

static amqp_basic_properties_t signed_by(const char *user)
{
    return (amqp_basic_properties_t){._flags = AMQP_BASIC_USER_ID_FLAG, .user_id = bytes_of(user)};
}

/* rabbitmq-c does not know connection.update-secret, class 10 and method 70, or its answer. */
static void update_secret(struct connection *connection, const char *secret)
{
    amqp_bytes_t long_string = raw_join(raw_number(strlen(secret), 4), bytes_of(secret));
    raw_send_method(connection->control, 10 << 16 | 70, raw_join(long_string, RAW("\7renewal")));
    raw_expect(connection, raw_frame(AMQP_FRAME_METHOD, 0, raw_number(10 << 16 | 71, 4)));
}

CASE(users, a_changed_password_applies_to_new_logins_only)
{
    struct login old = permitted_user(), changed = old;
    struct channel *open = channel_open(connection_open_as(old));
    changed.password = "it's new";
    CONTROL("change_password", old.user, changed.password);
    expect_login_refused(old);
    connection_open_as(changed);
    channel_sync(open);
}

CASE(users, a_user_without_a_password_cannot_log_in)
{
    struct login login = user_create();
    CONTROL("clear_password", login.user);
    expect_login_refused(login);
    login.password = "";
    expect_login_refused(login);
}

CASE(users, deleting_a_user_closes_its_connections)
{
    struct login login = permitted_user();
    struct channel *open = channel_open(connection_open_as(login));
    CONTROL("delete_user", login.user);
    expect_connection_error(open, METHOD_none, 320, "CONNECTION_FORCED - user '%s' is deleted", login.user);
    expect_login_refused(login);
}

CASE(users, a_user_is_listed_with_its_tags_and_cannot_be_added_twice)
{
    struct login login = user_create();
    CONTROL("set_user_tags", login.user, "monitoring", "policymaker");
    CHECK(strstr(CONTROL("list_users"), text_format("%s\t[monitoring, policymaker]\n", login.user)));
    CHECK(strstr(CONTROL_REFUSED("add_user", login.user, "other"), login.user));
}

CASE(users, a_missing_user_is_refused_by_name)
{
    const char *name = text_unique();
    CHECK(strstr(CONTROL_REFUSED("set_permissions", name, "", "", ""), name));
}

CASE(users, an_operator_can_close_all_connections_of_a_user)
{
    struct login login = permitted_user();
    struct channel *open = channel_open(connection_open_as(login));
    CONTROL("close_all_user_connections", login.user, "maintenance");
    expect_connection_error(open, METHOD_none, 320, "CONNECTION_FORCED - maintenance");
    channel_sync(ch);
}

CASE(users, max_connections_refuses_further_connections_until_it_is_cleared)
{
    struct login login = permitted_user();
    connection_open_as(login);
    CONTROL("set_user_limits", login.user, control_json("{'max-connections': 1}"));
    expect_open_refused(login, 530,
                        text_format("NOT_ALLOWED - connection refused for user '%s': user connection limit (1) is "
                                    "reached",
                                    login.user));
    CONTROL("clear_user_limits", login.user, "max-connections");
    connection_open_as(login);
}

CASE(users, max_channels_counts_over_all_connections)
{
    struct login login = permitted_user();
    channel_open(connection_open_as(login));
    CONTROL("set_user_limits", login.user, control_json("{'max-channels': 1}"));
    struct channel *second = connection_channel(connection_open_as(login), 1);
    SEND(second, channel_open, .out_of_band = amqp_empty_bytes);
    /* RabbitMQ goes on with the name of its node, where the user's belongs. */
    expect_connection_error(second, METHOD_none, 530, "NOT_ALLOWED - number of channels opened for user ...");
}

CASE_ON_CLASSIC(user_id, it_must_name_the_user_who_publishes)
{
    PUBLISH(ch, .key = q->name, .body = "a", .properties = signed_by("another"));
    expect_channel_error(ch, METHOD_basic_publish, 406,
                         "PRECONDITION_FAILED - user_id property set to 'another' but authenticated user was '%s'",
                         broker_user());
    PUBLISH(ch, .key = q->name, .body = "b", .properties = signed_by(broker_user()));
    expect_contents(ch, q, "b");
}

CASE_ON_CLASSIC(user_id, an_impersonator_may_name_anyone)
{
    struct login login = permitted_user();
    CONTROL("set_user_tags", login.user, "impersonator");
    PUBLISH(channel_open(connection_open_as(login)), .key = q->name, .properties = signed_by("another"));
    CHECK_TEXT(text_of(message_await(ch, q)->properties.user_id), "another");
}

CASE(update_secret, it_is_answered_and_the_connection_goes_on)
{
    update_secret(ch->connection, broker_password());
    channel_sync(ch);
}

CASE(update_secret, it_neither_checks_nor_changes_a_password)
{
    update_secret(ch->connection, "another");
    channel_sync(channel_connect());
}
