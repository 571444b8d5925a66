/* From the protocol header to connection.open-ok. */
#include "harness/case.h"

static const char login_refused[] = "ACCESS_REFUSED - Login was refused using authentication mechanism %s. "
                                    "For details see the broker logfile.";

static struct connection *logged_in(void)
{
    struct connection *connection = connection_start();
    connection_login(connection, broker_user(), broker_password());
    return connection;
}

static void expect_login_refused(struct connection *connection, const char *mechanism)
{
    expect_connection_error(connection->control, METHOD_none, 403, login_refused, mechanism);
}

/* The response is a field table without its leading size. */
static void login_amqplain(struct connection *connection, const char *user, const char *password)
{
    amqp_table_t fields = TABLE(ENTRY("LOGIN", STRING(user)), ENTRY("PASSWORD", STRING(password)));
    amqp_bytes_t buffer = {MINIMUM_FRAME_MAX, scratch_alloc(MINIMUM_FRAME_MAX)};
    size_t size = 0;

    CHECK_EQUAL(amqp_encode_table(buffer, &fields, &size), AMQP_STATUS_OK);
    connection_send_login(connection, "AMQPLAIN", (amqp_bytes_t){size - 4, (char *)buffer.bytes + 4});
}

static void expect_header_answered(amqp_bytes_t header, amqp_bytes_t answer)
{
    struct connection *connection = connection_dial();
    raw_send(connection, header);
    raw_expect(connection, answer);
    expect_hangup(connection);
}

static void expect_tuning_refused(uint16_t channel_max, uint32_t frame_max)
{
    struct connection *connection = logged_in();
    channel_await(connection->control, METHOD_connection_tune);
    SEND(connection->control, connection_tune_ok, .channel_max = channel_max, .frame_max = frame_max);
    /* A broker that took the limits would answer this, and not merely time the handshake out. */
    amqp_send_method(connection->state, 0, METHOD_connection_open,
                     &(amqp_connection_open_t){.virtual_host = bytes_of("/")});
    expect_hangup(connection);
}

CASE(handshake, the_broker_offers_version_0_9_in_english)
{
    CHECK_EQUAL(ch->connection->start->version_major, 0);
    CHECK_EQUAL(ch->connection->start->version_minor, 9);
    CHECK_TEXT(text_of(ch->connection->start->locales), "en_US");
}

CASE(handshake, the_broker_offers_plain_and_amqplain)
{
    const char *mechanisms = text_format(" %s ", text_of(ch->connection->start->mechanisms));
    CHECK(strstr(mechanisms, " PLAIN "));
    CHECK(strstr(mechanisms, " AMQPLAIN "));
}

CASE(handshake, the_broker_identifies_itself_as_rabbitmq_4_2_5)
{
    amqp_table_t properties = ch->connection->start->server_properties;
    CHECK_TEXT(table_get_string(properties, "product"), "RabbitMQ");
    CHECK_TEXT(table_get_string(properties, "version"), "4.2.5");
    for (const char **key = text_words("cluster_name platform copyright information"); *key; key++)
        CHECK(strlen(table_get_string(properties, *key)) > 0);
}

CASE(handshake, the_broker_announces_every_capability)
{
    amqp_table_t expected = NO_FIELDS;
    const char **names = text_words("publisher_confirms exchange_exchange_bindings basic.nack consumer_cancel_notify "
                                    "connection.blocked consumer_priorities authentication_failure_close "
                                    "per_consumer_qos direct_reply_to");
    for (; *names; names++)
        expected = table_with(expected, *names, BOOLEAN(true));
    amqp_field_value_t announced =
        table_get(ch->connection->start->server_properties, "capabilities", AMQP_FIELD_KIND_TABLE);
    CHECK_TEXT(table_text(announced.value.table), table_text(expected));
}

CASE(handshake, the_header_of_version_0_9_is_accepted)
{
    struct connection *connection = connection_dial();
    raw_send(connection, RAW("AMQP\x01\x01\x00\x09"));
    CHECK_EQUAL(EXPECT(connection->control, connection_start)->version_minor, 9);
}

CASE(handshake, a_later_revision_is_answered_with_the_header_of_0_9_1)
{
    expect_header_answered(RAW("AMQP\x00\x00\x09\x02"), RAW("AMQP\x00\x00\x09\x01"));
}

CASE(handshake, another_protocol_is_answered_with_a_header_that_the_broker_speaks)
{
    amqp_bytes_t answer = RAW("AMQP\x03\x01\x00\x00");
    expect_header_answered(RAW("GET / HT"), answer);
    expect_header_answered(RAW("AMQP\x01\x01\x08\x00"), answer);
}

CASE(handshake, amqplain_logs_in)
{
    struct connection *connection = connection_start();
    login_amqplain(connection, broker_user(), broker_password());
    connection_finish(connection, (struct tuning){0});
    channel_sync(channel_open(connection));
}

CASE(handshake, plain_refuses_a_wrong_password)
{
    struct connection *connection = connection_start();
    connection_login(connection, broker_user(), text_unique());
    expect_login_refused(connection, "PLAIN");
}

CASE(handshake, plain_refuses_an_empty_password)
{
    struct connection *connection = connection_start();
    connection_login(connection, broker_user(), "");
    expect_login_refused(connection, "PLAIN");
}

CASE(handshake, plain_refuses_an_unknown_user_in_the_same_words)
{
    struct connection *connection = connection_start();
    connection_login(connection, text_unique(), broker_password());
    expect_login_refused(connection, "PLAIN");
}

CASE(handshake, amqplain_refuses_a_wrong_password)
{
    struct connection *connection = connection_start();
    login_amqplain(connection, broker_user(), text_unique());
    expect_login_refused(connection, "AMQPLAIN");
}

CASE(handshake, a_refused_login_is_a_hangup_unless_the_client_asked_to_be_told)
{
    struct connection *connection = connection_start();
    connection->without_capabilities = true;
    connection_login(connection, broker_user(), text_unique());
    expect_hangup(connection);
}

CASE(handshake, an_unknown_mechanism_is_a_hangup)
{
    struct connection *connection = connection_start();
    connection_send_login(connection, "NO-SUCH-MECHANISM", RAW("x"));
    expect_hangup(connection);
}

CASE(handshake, a_malformed_plain_response_is_a_hangup)
{
    struct connection *connection = connection_start();
    connection_send_login(connection, "PLAIN", RAW("no separators"));
    expect_hangup(connection);
}

CASE(handshake, opening_a_vhost_without_logging_in_is_a_hangup)
{
    struct connection *connection = connection_start();
    SEND(connection->control, connection_open, .virtual_host = bytes_of("/"));
    expect_hangup(connection);
}

CASE(handshake, opening_a_channel_without_logging_in_is_a_hangup)
{
    struct connection *connection = connection_start();
    SEND(connection_channel(connection, 1), channel_open, .out_of_band = amqp_empty_bytes);
    expect_hangup(connection);
}

CASE(handshake, answering_a_challenge_that_was_not_made_is_a_hangup)
{
    struct connection *connection = connection_start();
    SEND(connection->control, connection_secure_ok, .response = bytes_of("x"));
    expect_hangup(connection);
}

CASE(handshake, the_broker_proposes_its_default_limits)
{
    const amqp_connection_tune_t *tune = EXPECT(logged_in()->control, connection_tune);
    CHECK_EQUAL(tune->channel_max, 2047);
    CHECK_EQUAL(tune->frame_max, 131072);
    CHECK_EQUAL(tune->heartbeat, 60);
}

CASE(handshake, a_frame_max_below_the_minimum_is_a_hangup)
{
    expect_tuning_refused(1, 8191);
}

CASE(handshake, a_frame_max_above_the_proposal_is_a_hangup)
{
    expect_tuning_refused(1, 131073);
}

CASE(handshake, an_unlimited_frame_max_is_a_hangup)
{
    expect_tuning_refused(1, 0);
}

CASE(handshake, a_channel_max_above_the_proposal_is_a_hangup)
{
    expect_tuning_refused(2048, 131072);
}

CASE(handshake, an_unlimited_channel_max_is_a_hangup)
{
    expect_tuning_refused(0, 131072);
}

CASE(handshake, an_unknown_vhost_is_refused)
{
    struct connection *connection = logged_in();
    const char *vhost = text_unique();
    connection_tune(connection, (struct tuning){0});
    SEND(connection->control, connection_open, .virtual_host = bytes_of(vhost));
    expect_connection_error(connection->control, METHOD_connection_open, 530, "NOT_ALLOWED - vhost %s not found",
                            vhost);
}

CASE(handshake, opening_a_channel_before_the_vhost_is_an_unexpected_frame)
{
    struct connection *connection = logged_in();
    connection_tune(connection, (struct tuning){0});
    SEND(connection_channel(connection, 1), channel_open, .out_of_band = amqp_empty_bytes);
    expect_connection_error(connection->control, METHOD_none, 505, "UNEXPECTED_FRAME - ...");
}
