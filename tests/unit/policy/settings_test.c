#include "policy/settings.h"

#include "policy/setting_table.h"
#include "support/literals.h"

static struct queue_spec durable(enum queue_type type, struct bytes arguments)
{
    return (struct queue_spec){.name = BYTES("q"), .type = type, .durable = true, .arguments = arguments};
}

static void assert_refused(struct queue_spec spec, const char *text)
{
    struct error err;
    cr_assert_not(settings_check_declare(&spec, "Q", &err), "accepted; expected %s", text);
    assert_error(&err, ERROR_INVALID, text);
}

static struct settings declare(enum queue_type type, struct bytes arguments)
{
    struct queue_spec spec = durable(type, arguments);
    struct error err;
    cr_assert(settings_check_declare(&spec, "Q", &err), "%s", err.text);
    struct settings settings;
    settings_resolve(&settings, &spec);
    return settings;
}

/* `text` is NULL if the two are equivalent. */
static void assert_redeclare(struct queue_spec current, struct queue_spec wanted, const char *text)
{
    struct error err = {0};
    cr_assert_eq(settings_check_redeclare(&current, &wanted, "Q", &err), text == NULL, "%s", text ? text : err.text);
    if (text)
        assert_error(&err, ERROR_INVALID, text);
}

Test(settings, queue_type_is_the_argument_or_the_fallback)
{
    enum queue_type type;
    struct error err;
    cr_assert(settings_queue_type(NO_TABLE, QUEUE_QUORUM, "Q", &type, &err));
    cr_assert_eq(type, QUEUE_QUORUM);
    cr_assert(
        settings_queue_type(TABLE(ENTRY("x-queue-type", field_string("stream"))), QUEUE_QUORUM, "Q", &type, &err));
    cr_assert_eq(type, QUEUE_STREAM);
    struct bytes undefined = TABLE(ENTRY("x-queue-type", field_string("undefined")));
    cr_assert(settings_queue_type(undefined, QUEUE_CLASSIC, "Q", &type, &err));
    cr_assert_eq(type, QUEUE_CLASSIC);
    cr_assert_eq(declare(QUEUE_CLASSIC, undefined).present, 0);
    cr_assert_not(settings_queue_type(TABLE(ENTRY("x-queue-type", field_string("Quorum"))), type, "Q", &type, &err));
    assert_error(&err, ERROR_INVALID, "invalid arg 'x-queue-type' for Q: unsupported queue type 'Quorum'");
}

Test(settings, bad_values_are_refused_with_their_cause)
{
    const struct {
        enum queue_type type;
        const char *key;
        struct field value;
        const char *cause;
    } cases[] = {
        {QUEUE_CLASSIC, "x-expires", field_int(0), "expected at least 1, got 0"},
        {QUEUE_QUORUM, "x-expires", field_long(315360000001), "expected at most 315360000000, got 315360000001"},
        {QUEUE_CLASSIC, "x-message-ttl", field_string("1"), "expected integer, got longstr"},
        {QUEUE_CLASSIC, "x-message-ttl", field_timestamp(1), "expected integer, got timestamp"},
        {QUEUE_CLASSIC, "x-max-length", FIELD(FIELD_INT8, "\xFF"), "expected at least 0, got -1"},
        {QUEUE_CLASSIC, "x-max-priority", field_int(256), "expected at most 255, got 256"},
        {QUEUE_CLASSIC, "x-overflow", field_string("a"), "unsupported overflow 'a'"},
        {QUEUE_CLASSIC, "x-queue-mode", field_int(1), "expected string, got signedint"},
        {QUEUE_CLASSIC, "x-queue-version", field_int(3), "expected at most 2, got 3"},
        {QUEUE_CLASSIC, "x-single-active-consumer", field_int(1), "expected boolean, got signedint"},
        {QUEUE_CLASSIC, "x-dead-letter-routing-key", field_string("k"), "it needs 'x-dead-letter-exchange'"},
        {QUEUE_CLASSIC, "x-dead-letter-exchange", field_string((char[257]){[0 ... 255] = 'a'}),
         "expected at most 255 bytes, got 256"},
        {QUEUE_QUORUM, "x-quorum-initial-group-size", field_int(0), "expected at least 1, got 0"},
        {QUEUE_STREAM, "x-queue-leader-locator", field_string("a"), "unsupported queue leader locator 'a'"},
        {QUEUE_STREAM, "x-max-age", field_string("-1s"), "expected a number and one of Y, M, D, h, m and s, got '-1s'"},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        char *text = xformat("invalid arg '%s' for Q: %s", cases[i].key, cases[i].cause);
        assert_refused(durable(cases[i].type, TABLE(ENTRY(cases[i].key, cases[i].value))), text);
        free(text);
    }
}

Test(settings, some_refusals_have_their_own_words)
{
    assert_refused(durable(QUEUE_CLASSIC, TABLE(ENTRY("x-dead-letter-exchange", field_int(1)))),
                   "invalid type 'signedint' for arg 'x-dead-letter-exchange' in Q");
    assert_refused(durable(QUEUE_STREAM, TABLE(ENTRY("x-max-segment-size-bytes", field_long(3000000001)))),
                   "Exceeded max value for x-stream-max-segment-size-bytes");
    assert_refused(durable(QUEUE_STREAM, TABLE(ENTRY("x-stream-filter-size-bytes", field_int(15)))),
                   "Invalid value for  x-stream-filter-size-bytes");
}

Test(settings, arguments_of_other_types_are_refused)
{
    assert_refused(
        durable(QUEUE_CLASSIC, TABLE(ENTRY("x-max-age", field_int(1)), ENTRY("x-dead-letter-strategy", field_int(1)))),
        "invalid arg 'x-dead-letter-strategy' for Q of queue type rabbit_classic_queue");
    assert_refused(durable(QUEUE_QUORUM, TABLE(ENTRY("x-queue-mode", field_string("lazy")))),
                   "invalid arg 'x-queue-mode' for Q of queue type rabbit_quorum_queue");
    assert_refused(durable(QUEUE_STREAM, TABLE(ENTRY("x-max-length", field_int(1)))),
                   "invalid arg 'x-max-length' for Q of queue type rabbit_stream_queue");
}

Test(settings, what_rabbitmq_does_not_check_is_ignored)
{
    struct field junk = field_string("junk");
    struct bytes arguments =
        TABLE(ENTRY("x-ha-policy", junk), ENTRY("x-queue-master-locator", junk), ENTRY("x-consumer-timeout", junk),
              ENTRY("x-max-segment-size-bytes", field_int(5)), ENTRY("x-stream-filter-size-bytes", junk));
    cr_assert_eq(declare(QUEUE_CLASSIC, arguments).present, 0);
    cr_assert_eq(declare(QUEUE_QUORUM, TABLE(ENTRY("x-delivery-limit", junk))).present, 0);
}

Test(settings, replicated_types_are_durable_shared_and_named)
{
    struct error err;
    for (enum queue_type type = QUEUE_QUORUM; type <= QUEUE_STREAM; type++) {
        assert_refused((struct queue_spec){.type = type}, "invalid property 'non-durable' for Q");
        assert_refused((struct queue_spec){.type = type, .exclusive = true},
                       "invalid property 'exclusive-owner' for Q");
        assert_refused((struct queue_spec){.type = type, .exclusive = true, .auto_delete = true},
                       "invalid property 'auto-delete' for Q");
        cr_assert_not(settings_check_server_named(type, &err));
    }
    assert_error(&err, ERROR_INVALID, "Cannot declare a server-named queue for type rabbit_stream_queue");
    cr_assert(settings_check_server_named(QUEUE_CLASSIC, &err));
    cr_assert(settings_check_declare(&(struct queue_spec){.exclusive = true, .auto_delete = true}, "Q", &err));
}

Test(settings, resolve_gives_each_kind_of_value)
{
    struct settings classic =
        declare(QUEUE_CLASSIC, TABLE(ENTRY("x-message-ttl", field_long(134217728000)),
                                     ENTRY("x-overflow", field_string("reject-publish-dlx")),
                                     ENTRY("x-dead-letter-exchange", field_string("")),
                                     ENTRY("x-single-active-consumer", FIELD(FIELD_BOOLEAN, "\1"))));
    cr_assert_eq(settings_integer(&classic, SETTING_MESSAGE_TTL, -1), 134217728000);
    cr_assert_eq(settings_integer(&classic, SETTING_OVERFLOW, -1), OVERFLOW_REJECT_PUBLISH_DLX);
    cr_assert_eq(settings_integer(&classic, SETTING_SINGLE_ACTIVE_CONSUMER, -1), 1);
    cr_assert_eq(settings_integer(&classic, SETTING_EXPIRES, -1), -1);
    cr_assert_not_null(settings_string(&classic, SETTING_DEAD_LETTER_EXCHANGE).data);
    cr_assert_null(settings_string(&classic, SETTING_DEAD_LETTER_ROUTING_KEY).data);

    struct settings stream = declare(
        QUEUE_STREAM, TABLE(ENTRY("x-max-age", field_string("2h")), ENTRY("x-max-segment-size-bytes", field_int(500))));
    cr_assert_eq(settings_integer(&stream, SETTING_MAX_AGE, -1), 7200000);
    cr_assert_eq(settings_integer(&stream, SETTING_SEGMENT_SIZE, -1), 500);
}

Test(settings, quorum_queues_drop_what_they_do_not_honour)
{
    const char *overflows[] = {"drop-head", "reject-publish", "reject-publish-dlx"};
    for (size_t i = 0; i < LENGTH(overflows); i++) {
        struct settings settings =
            declare(QUEUE_QUORUM, TABLE(ENTRY("x-overflow", field_string(overflows[i])),
                                        ENTRY("x-dead-letter-exchange", field_string("x")),
                                        ENTRY("x-dead-letter-strategy", field_string("at-least-once"))));
        cr_assert_eq(settings_have(&settings, SETTING_OVERFLOW), i != OVERFLOW_REJECT_PUBLISH_DLX);
        cr_assert_eq(settings_have(&settings, SETTING_DEAD_LETTER_STRATEGY), i == OVERFLOW_REJECT_PUBLISH);
    }
}

Test(settings, redeclare_reports_the_difference_that_rabbitmq_does)
{
    struct queue_spec plain = durable(QUEUE_CLASSIC, NO_TABLE);
    assert_redeclare(plain, (struct queue_spec){0},
                     "inequivalent arg 'durable' for Q: received 'false' but current is 'true'");
    assert_redeclare(plain, (struct queue_spec){.durable = true, .auto_delete = true},
                     "inequivalent arg 'auto_delete' for Q: received 'true' but current is 'false'");
    struct bytes expires = TABLE(ENTRY("x-expires", field_int(9)));
    assert_redeclare(
        durable(QUEUE_QUORUM, expires), plain,
        "inequivalent arg 'x-expires' for Q: received none but current is the value '9' of type 'signedint'");
    assert_redeclare(durable(QUEUE_STREAM, NO_TABLE), durable(QUEUE_QUORUM, expires),
                     "inequivalent arg 'x-queue-type' for Q: received 'quorum' but current is 'stream'");
    assert_redeclare(
        plain,
        durable(QUEUE_CLASSIC, TABLE(ENTRY("x-queue-type", field_string("classic")), ENTRY("x-max-age", field_int(1)),
                                     ENTRY("x-consumer-timeout", field_int(1)), ENTRY("other", field_int(1)))),
        NULL);
}

Test(settings, redeclare_takes_either_spelling_of_the_segment_size)
{
    struct queue_spec current = durable(QUEUE_STREAM, TABLE(ENTRY("x-stream-max-segment-size-bytes", field_int(5))));
    assert_redeclare(current, durable(QUEUE_STREAM, TABLE(ENTRY("x-max-segment-size-bytes", field_long(5)))), NULL);
    assert_redeclare(current, durable(QUEUE_STREAM, TABLE(ENTRY("x-max-segment-size-bytes", field_long(6)))),
                     "inequivalent arg 'x-stream-max-segment-size-bytes' for Q: received '6' but current is '5'");
}

Test(settings, turns_have_no_gap_or_repeat_and_each_slot_has_a_row)
{
    for (enum queue_type type = 0; type < QUEUE_TYPE_COUNT; type++) {
        uint64_t seen = 1;
        for (const struct setting_row *row = setting_rows; row < setting_rows + setting_row_count; row++) {
            if (!row->compare_order[type])
                continue;
            cr_assert(row->merge[type] != MERGE_NOT_TAKEN && !(seen >> row->compare_order[type] & 1), "%s",
                      row->argument);
            seen |= UINT64_C(1) << row->compare_order[type];
        }
        cr_assert_eq(seen & (seen + 1), 0);
    }
    bool filled[SETTING_COUNT + 1] = {0};
    for (size_t i = 0; i < setting_row_count; i++)
        filled[setting_rows[i].slot] = true;
    for (size_t slot = 0; slot < SETTING_COUNT; slot++)
        cr_assert(filled[slot]);
}

Test(settings, intervals)
{
    const struct {
        const char *text;
        int64_t milliseconds;
    } cases[] = {
        {"0s", 0},         {"1s", 1000},       {"10m", 600000},     {"1h", 3600000},
        {"7D", 604800000}, {"1M", 2592000000}, {"1Y", 31536000000}, {"99999999999999999999Y", INT64_MAX},
        {"", -1},          {"s", -1},          {"1", -1},           {"999999999999Y", INT64_MAX},
        {"1d", -1},        {"-1s", -1},        {"1 s", -1},         {"1ms", -1},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        int64_t value;
        cr_assert_eq(settings_parse_interval(bytes_of(cases[i].text), &value) ? value : -1, cases[i].milliseconds, "%s",
                     cases[i].text);
    }
}
