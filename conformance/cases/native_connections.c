/* The native stream protocol: the handshake, heartbeats, closing, and frames that are wrong. */
#include "harness/native_case.h"

static struct native *open_tuned(int frame_max, int heartbeat)
{
    struct native *n = native_greet();
    CHECK_OK(native_authenticate(n, broker_user(), broker_password()));
    native_tune(n, frame_max, heartbeat);
    QUERY(n, KEY_OPEN, "s", "/");
    return n;
}

NATIVE_CASE(native_connections, the_handshake_names_the_broker_its_mechanisms_limits_and_address)
{
    n = native_dial();
    amqp_bytes_t in = QUERY(n, KEY_PEER_PROPERTIES, "m", "");
    const char *properties = wire_map(&in);
    CHECK_TEXT(wire_map_get(properties, "product"), "RabbitMQ");
    CHECK_TEXT(wire_map_get(properties, "version"), "4.2.5");
    for (const char **key = text_words("cluster_name platform copyright information"); *key; key++)
        CHECK(*wire_map_get(properties, *key));

    in = QUERY(n, KEY_SASL_HANDSHAKE, "");
    CHECK(strstr(text_format(" %s ", wire_list(&in)), " PLAIN "));
    CHECK_OK(native_authenticate(n, broker_user(), broker_password()));

    in = native_await(n, KEY_TUNE)->fields;
    CHECK_EQUAL(wire_number(&in, 4), NATIVE_FRAME_MAX);
    CHECK_EQUAL(wire_number(&in, 4), 60);
    /* Some clients answer without the bit that marks a response. */
    TELL(n, KEY_TUNE, "44", NATIVE_FRAME_MAX, 60);

    in = QUERY(n, KEY_OPEN, "s", "/");
    properties = wire_map(&in);
    CHECK(*wire_map_get(properties, "advertised_host"));
    CHECK_TEXT(wire_map_get(properties, "advertised_port"), environment_get("CONFORMANCE_STREAM_PORT", NULL));
}

NATIVE_CASE(native_connections, a_wrong_password_is_refused)
{
    n = native_greet();
    CHECK_EQUAL(native_authenticate(n, broker_user(), "wrong"), CODE_AUTHENTICATION_FAILURE);
    native_expect_hangup(n);
}

NATIVE_CASE(native_connections, an_unknown_mechanism_is_refused)
{
    n = native_greet();
    CHECK_EQUAL(ASK(n, KEY_SASL_AUTHENTICATE, "sb", "UNHEARD-OF", RAW("x")), CODE_NO_MECHANISM);
    native_expect_hangup(n);
}

NATIVE_CASE(native_connections, a_malformed_login_is_a_sasl_error)
{
    n = native_greet();
    CHECK_EQUAL(ASK(n, KEY_SASL_AUTHENTICATE, "sb", "PLAIN", RAW("no zeros")), CODE_SASL_ERROR);
    native_expect_hangup(n);
}

NATIVE_CASE(native_connections, an_unknown_vhost_is_refused)
{
    n = native_greet();
    CHECK_OK(native_authenticate(n, broker_user(), broker_password()));
    native_tune(n, NATIVE_FRAME_MAX, 0);
    CHECK_EQUAL(ASK(n, KEY_OPEN, "s", text_unique()), CODE_VHOST_REFUSED);
    native_expect_hangup(n);
}

NATIVE_CASE(native_connections, no_command_is_served_before_the_login)
{
    struct native *stranger = native_greet();
    TELL(stranger, KEY_DELETE, "4s", 1, s->name);
    native_expect_hangup(stranger);
    stranger = native_greet();
    TELL(stranger, KEY_OPEN, "4s", 1, "/");
    native_expect_hangup(stranger);
    CHECK(queue_exists(ch->connection, s));
}

NATIVE_CASE(native_connections, no_command_is_served_before_a_vhost_is_open)
{
    n = native_greet();
    CHECK_OK(native_authenticate(n, broker_user(), broker_password()));
    native_tune(n, NATIVE_FRAME_MAX, 0);
    TELL(n, KEY_DELETE, "4s", 1, s->name);
    native_expect_hangup(n);
    CHECK(queue_exists(ch->connection, s));
}

NATIVE_CASE(native_connections, the_secret_can_be_given_again_but_not_a_wrong_one)
{
    CHECK_OK(native_authenticate(n, broker_user(), broker_password()));
    stream_write(n, s, "a");
    CHECK_EQUAL(native_authenticate(n, broker_user(), "wrong"), CODE_AUTHENTICATION_FAILURE);
    native_expect_hangup(n);
}

NATIVE_CASE(native_connections, the_mechanism_cannot_change)
{
    CHECK_EQUAL(ASK(n, KEY_SASL_AUTHENTICATE, "sb", "AMQPLAIN", RAW("x")), CODE_MECHANISM_CHANGED);
    native_expect_hangup(n);
}

NATIVE_CASE(native_connections, the_broker_lists_the_versions_of_its_commands)
{
    amqp_bytes_t in = QUERY(n, KEY_COMMAND_VERSIONS, "4", 0);
    int highest[KEY_DELETE_SUPER_STREAM + 1] = {0};
    for (uint64_t count = wire_number(&in, 4); count > 0; count--) {
        uint64_t key = wire_number(&in, 2);
        CHECK(key < COUNT_OF(highest));
        CHECK_EQUAL(wire_number(&in, 2), 1);
        highest[key] = (int)wire_number(&in, 2);
    }
    static const int others[] = {1, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 22, 23, 24, 25, 28, 29, 30};
    for (size_t i = 0; i < COUNT_OF(others); i++)
        CHECK_EQUAL(highest[others[i]], 1);
    CHECK_EQUAL(highest[KEY_PUBLISH], 2);
}

NATIVE_CASE(native_connections, a_close_is_answered)
{
    CHECK_OK(ASK(n, KEY_CLOSE, "2s", CODE_OK, "done"));
    native_expect_hangup(n);
}

NATIVE_CASE(native_connections, heartbeats_go_both_ways_and_keep_an_idle_connection)
{
    n = open_tuned(NATIVE_FRAME_MAX, 2);
    for (int64_t since = clock_ms(); clock_ms() - since < 7000; clock_sleep_ms(200))
        TELL(n, KEY_HEARTBEAT, "");
    CHECK_EQUAL(native_await(n, KEY_HEARTBEAT)->fields.len, 0);
    stream_write(n, s, "a");
}

NATIVE_CASE(native_connections, a_client_without_heartbeats_is_dropped)
{
    native_expect_hangup(open_tuned(NATIVE_FRAME_MAX, 1));
}

NATIVE_CASE(native_connections, frames_may_be_split_and_joined_anywhere)
{
    CHECK_OK(publisher_declare(n, 0, "", s));
    amqp_bytes_t frames = RAW("");
    for (uint64_t id = 1; id <= 4; id++)
        frames = raw_join(frames, native_frame(KEY_PUBLISH, 1, wire("148r", 0, 1, id, entries_of("a"))));
    for (size_t half = frames.len / 2 - 3; frames.len > half; clock_sleep_ms(1))
        native_send_raw(n, wire_take(&frames, 1));
    native_send_raw(n, frames);
    publisher_expect_confirms(n, 0, 1, 4);
    expect_stream(s, "a a a a");
}

NATIVE_CASE(native_connections, requests_may_be_sent_without_waiting)
{
    const struct queue *other = queue_undeclared(STREAM);
    native_send_raw(n, wire("rrr", native_frame(KEY_CREATE, 1, wire("4sm", 71, other->name, "")),
                            native_frame(KEY_DECLARE_PUBLISHER, 1, wire("41ss", 72, 0, "", other->name)),
                            native_frame(KEY_PUBLISH, 1, wire("148r", 0, 1, UINT64_C(1), entries_of("a")))));
    amqp_bytes_t in = native_await(n, KEY_DECLARE_PUBLISHER | KEY_RESPONSE)->fields;
    CHECK_EQUAL(wire_number(&in, 4), 72);
    CHECK_OK(wire_number(&in, 2));
    publisher_expect_confirms(n, 0, 1, 1);
}

NATIVE_CASE(native_connections, an_unknown_frame_closes_only_its_connection)
{
    struct native *other = native_open();
    TELL(other, 0x7777, "4", 1);
    native_expect_close(other, CODE_UNKNOWN_FRAME);
    stream_write(n, s, "a");
}

NATIVE_CASE(native_connections, an_unknown_version_closes_the_connection)
{
    native_send(n, KEY_DELETE, 9, wire("4s", 1, s->name));
    native_expect_close(n, CODE_UNKNOWN_FRAME);
    CHECK(queue_exists(ch->connection, s));
}

NATIVE_CASE(native_connections, a_truncated_request_closes_the_connection)
{
    TELL(n, KEY_DELETE, "42r", 1, 500, RAW("short"));
    native_expect_close(n, CODE_UNKNOWN_FRAME);
}

NATIVE_CASE(native_connections, a_publish_whose_entry_overruns_its_frame_stores_nothing)
{
    CHECK_OK(publisher_declare(n, 0, "", s));
    TELL(n, KEY_PUBLISH, "1484r", 0, 1, UINT64_C(1), 500, RAW("short"));
    if (LEVERET_DIFFERS("stream-frame-errors"))
        native_expect_close(n, CODE_UNKNOWN_FRAME);
    else
        native_expect_hangup(n);
    expect_stream(s, "");
}

NATIVE_CASE(native_connections, another_protocol_is_hung_up_on)
{
    n = native_dial();
    native_send_raw(n, RAW("AMQP\x00\x00\x09\x01"));
    native_expect_hangup(n);
}

NATIVE_CASE(native_connections, a_frame_may_be_as_large_as_agreed)
{
    enum { OVERHEAD = 4 + 4 + 1 + 4 + 8 + 4 + 8 };
    const char *body = text_repeat('x', NATIVE_FRAME_MAX - OVERHEAD);
    stream_write(n, s, body);
    expect_stream(s, body);
}

NATIVE_CASE(native_connections, a_frame_over_the_agreed_size_is_taken)
{
    n = open_tuned(8192, 0);
    stream_write(n, s, text_repeat('x', 20000));
    expect_stream(s, text_repeat('x', 20000));
}

NATIVE_CASE(native_connections, a_frame_larger_than_any_message)
{
    native_send_raw(n, wire("422", 64 * 1024 * 1024, KEY_PUBLISH, 1));
    if (LEVERET_DIFFERS("stream-frame-errors"))
        native_expect_close(n, CODE_FRAME_TOO_LARGE);
    else
        native_drop(n);
    stream_write(native_open(), s, "a");
}
