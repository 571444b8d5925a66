#include "core/message/amqp10.h"
#include "core/message/record.h"

#include "support/literals.h"
#include "support/seeded.h"

/* The descriptors of the sections. */
#define HEADER "\0\x53\x70"
#define ANNOTATIONS "\0\x53\x72"
#define PROPERTIES "\0\x53\x73"
#define APPLICATION "\0\x53\x74"
#define DATA "\0\x53\x75"
#define VALUE "\0\x53\x77"

static struct bytes encode(const struct message_parts *parts, const struct properties *properties)
{
    struct message *message = message_compose(parts, properties);
    struct buffer out = {0};
    amqp10_encode(&out, message);
    message_release(message);
    return literal_keep(&out);
}

static struct message *decode(struct bytes encoded)
{
    struct message *message = amqp10_decode(encoded, BYTES("stream"), NO_TABLE);
    cr_assert_not_null(message, "%s", escaped(encoded));
    return message;
}

static void assert_property(const struct message *message, enum property property, struct bytes expected)
{
    struct properties properties;
    message_decode_properties(message, &properties);
    cr_assert(properties_have(&properties, property), "property %d is absent", property);
    assert_bytes(properties.values[property], expected);
}

/* A section that is a list or a map, in the wide form and with no count, which readers do not need. */
static struct bytes section(struct bytes start, struct bytes inside)
{
    struct buffer out = {0};
    buffer_add(&out, start);
    buffer_add_u32(&out, (uint32_t)inside.size + 4);
    buffer_add_u32(&out, 0);
    buffer_add(&out, inside);
    return literal_keep(&out);
}

/* The expected bytes are those that RabbitMQ 4.2.5 gives a native reader. */
Test(amqp10, a_native_reader_gets_what_rabbitmq_gives)
{
    struct properties properties = {0};
    properties_set(&properties, PROPERTY_PRIORITY, BYTES("\3"));
    properties_set(&properties, PROPERTY_TYPE, BYTES("t"));
    properties_set(
        &properties, PROPERTY_HEADERS,
        TABLE(ENTRY("z", field_int(-128)), ENTRY("x-z", field_string("1")), ENTRY("n", field_table(NO_TABLE))));
    struct message *message =
        message_compose(&(struct message_parts){.routing_key = BYTES("s"), .body = BYTES("B")}, &properties);
    struct buffer out = {0}, remainder = {0};
    amqp10_encode_split(&out, &remainder, message);
    /* clang-format off */
    assert_bytes(literal_keep(&out), BYTES(
        HEADER "\xC0\7\5" "\x42" "\x50\3" "\x40\x41\x43"
        ANNOTATIONS "\xC1\x3A\x08" "\xA3\14x-basic-type\xA1\1t" "\xA3\3x-z\xA1\0011" "\xA3\12x-exchange\xA1\0"
            "\xA3\15x-routing-key\xA1\1s"
        APPLICATION "\xC1\6\2" "\xA1\1z\x54\x80"
        DATA "\xA0\1B"));
    /* clang-format on */
    buffer_free(&remainder);
    message_release(message);
}

Test(amqp10, the_inline_form_leaves_out_defaults)
{
    struct properties properties = {0};
    struct message_parts parts = {.routing_key = BYTES("q"), .bcc = ARRAY(field_string("hidden")), .body = BYTES("hi")};
    assert_bytes(encode(&parts, &properties),
                 BYTES(ANNOTATIONS "\xC1\x13\2\xA3\15x-routing-key\xA1\1q" DATA "\xA0\2hi"));
    properties_set(&properties, PROPERTY_DELIVERY_MODE, BYTES("\2"));
    assert_bytes(encode(&parts, &properties),
                 BYTES(HEADER "\xC0\2\1\x41" ANNOTATIONS "\xC1\x13\2\xA3\15x-routing-key\xA1\1q" DATA "\xA0\2hi"));
}

Test(amqp10, properties_and_headers_go_where_rabbitmq_puts_them)
{
    struct properties properties = {0};
    properties_set(&properties, PROPERTY_DELIVERY_MODE, BYTES("\1"));
    properties_set(&properties, PROPERTY_PRIORITY, BYTES("\5"));
    properties_set(&properties, PROPERTY_EXPIRATION, BYTES("258"));
    properties_set(&properties, PROPERTY_TYPE, BYTES("t"));
    properties_set(&properties, PROPERTY_MESSAGE_ID, BYTES("urn:uuid:30313233-3435-3637-3839-6a6b6c6d6e6f"));
    properties_set(&properties, PROPERTY_USER_ID, BYTES("u"));
    properties_set(&properties, PROPERTY_REPLY_TO, BYTES("r/s"));
    properties_set(&properties, PROPERTY_CORRELATION_ID, BYTES("i"));
    properties_set(&properties, PROPERTY_CONTENT_TYPE, BYTES("j"));
    properties_set(&properties, PROPERTY_TIMESTAMP, field_timestamp(1).value);
    properties_set(&properties, PROPERTY_APP_ID, BYTES("p"));
    properties_set(&properties, PROPERTY_HEADERS,
                   TABLE(ENTRY("CC", field_array(ARRAY(field_string("k")))), ENTRY("x-n", FIELD(FIELD_INT8, "\7")),
                         ENTRY("s", field_string("\xFF"))));
    struct message_parts parts = {.exchange = BYTES("x"), .routing_key = BYTES("q"), .body = BYTES("")};
    /* clang-format off */
    assert_bytes(encode(&parts, &properties), BYTES(
        HEADER "\xC0\x09\3" "\x42" "\x50\5" "\x70\0\0\1\2"
        ANNOTATIONS "\xC1\x46\x0A" "\xA3\12x-exchange\xA1\1x" "\xA3\15x-routing-key\xA1\1q" "\xA3\14x-basic-type\xA1\1t"
            "\xA3\4x-cc\xC0\4\1\xA1\1k" "\xA3\3x-n\x51\7"
        PROPERTIES "\xC0\x3A\x0B" "\x98" "0123456789jklmno" "\xA0\1u" "\x40" "\x40" "\xA1\15/queues/r%2Fs" "\xA1\1i"
            "\xA3\1j" "\x40" "\x40" "\x83\0\0\0\0\0\0\3\xE8" "\xA1\1p"
        APPLICATION "\xC1\7\2" "\xA1\1s\xA0\1\xFF"
        DATA "\xA0\0"));
    /* clang-format on */
}

Test(amqp10, given_headers_replace_those_of_the_message)
{
    struct table_entry own = ENTRY("own", field_int(1)), offset = ENTRY("x-stream-offset", field_long(9));
    struct properties properties = {0};
    struct message_parts parts = {0};
    struct message *message = amqp10_decode(encode(&parts, &properties), BYTES("stream"), TABLE(offset));
    assert_bytes(message_headers(message), TABLE(offset));
    assert_bytes(message_routing_key(message), BYTES(""));
    message_release(message);
    properties_set(&properties, PROPERTY_HEADERS, TABLE(own, ENTRY("x-stream-offset", field_long(1))));
    message = amqp10_decode(encode(&parts, &properties), BYTES("stream"), TABLE(offset));
    assert_bytes(message_headers(message), TABLE(own, offset));
    message_release(message);
}

Test(amqp10, native_bodies)
{
    struct message *message = decode(BYTES(DATA "\xA0\2xy" DATA "\xA0\0"
                                                "\0\xA3\20amqp:data:binary\xB0\0\0\0\1z"
                                                "\0\x53\x78\xC1\1\0"));
    assert_bytes(message_body(message), BYTES("xyz"));
    assert_bytes(message_exchange(message), BYTES(""));
    assert_bytes(message_routing_key(message), BYTES("stream"));
    assert_bytes(message_properties(message), BYTES("\0\0"));
    message_release(message);

    message = decode(BYTES(HEADER "\x45" VALUE "\xA1\2hi"));
    assert_bytes(message_body(message), BYTES(VALUE "\xA1\2hi"));
    assert_property(message, PROPERTY_TYPE, BYTES("amqp-1.0"));
    message_release(message);
}

Test(amqp10, native_annotations_have_string_or_symbol_keys)
{
    struct message *message = decode(section(BYTES(ANNOTATIONS "\xD1"), BYTES("\xA1\15x-routing-key\xA1\1k"
                                                                              "\xA1\3x-a\x41"
                                                                              "\xA3\3x-b\x42"
                                                                              "\xA3\5other\x41"
                                                                              "\x53\1\x41"
                                                                              "\xA3\15x-opt-leveret\xA0\1?")));
    assert_bytes(message_routing_key(message), BYTES("k"));
    assert_bytes(message_headers(message),
                 TABLE(ENTRY("x-a", FIELD(FIELD_BOOLEAN, "\1")), ENTRY("x-b", FIELD(FIELD_BOOLEAN, "\0"))));
    message_release(message);
}

Test(amqp10, native_ids_and_addresses)
{
    struct message *message = decode(section(BYTES(PROPERTIES "\xD0"), BYTES("\x53\x2A"
                                                                             "\x40\xA1\2to\x40"
                                                                             "\xA1\5plain"
                                                                             "\xA0\1\xFF")));
    assert_property(message, PROPERTY_MESSAGE_ID, BYTES("42"));
    assert_property(message, PROPERTY_REPLY_TO, BYTES("plain"));
    assert_bytes(message_headers(message), TABLE(ENTRY("x-correlation-id", FIELD(FIELD_BINARY, "\xFF"))));
    message_release(message);
}

static struct message *decode_as_header(struct bytes value)
{
    struct buffer inside = {0};
    buffer_add(&inside, BYTES("\xA1\1k"));
    buffer_add(&inside, value);
    return decode(section(BYTES(APPLICATION "\xD1"), literal_keep(&inside)));
}

Test(amqp10, every_native_type_is_converted_or_left_out)
{
    const struct field none = {0};
    const struct {
        struct bytes value;
        struct field expected;
    } cases[] = {
        {BYTES("\x40"), FIELD(FIELD_VOID, "")},
        {BYTES("\x56\1"), FIELD(FIELD_BOOLEAN, "\1")},
        {BYTES("\x43"), FIELD(FIELD_UINT32, "\0\0\0\0")},
        {BYTES("\x52\xFF"), FIELD(FIELD_UINT32, "\0\0\0\xFF")},
        {BYTES("\x44"), field_long(0)},
        {BYTES("\x53\xFF"), field_long(255)},
        {BYTES("\x54\xFF"), field_int(-1)},
        {BYTES("\x55\x80"), field_long(-128)},
        {BYTES("\x83\0\0\0\0\0\0\x07\xD1"), field_timestamp(2)},
        {BYTES("\x98"
               "0123456789jklmno"),
         field_string("urn:uuid:30313233-3435-3637-3839-6a6b6c6d6e6f")},
        {BYTES("\xB3\0\0\0\1s"), field_string("s")},
        {BYTES("\x45"), field_array(NO_TABLE)},
        {BYTES("\0\xA3\1?\0\x44\x54\1"), field_int(1)},
        {BYTES("\xE0\4\2\x54\1\2"), field_array(ARRAY(field_int(1), field_int(2)))},
        {BYTES("\xE0\2\2\x44"), field_array(ARRAY(field_long(0), field_long(0)))},
        {BYTES("\xC1\x09\4\x54\1\x41\xA1\1m\x55\3"), field_table(TABLE(ENTRY("m", field_long(3))))},
        {BYTES("\xF0\0\0\0\5\xFF\xFF\xFF\xFF\x40"), none},
        {BYTES("\x73\0\0\0x"), none},
        {BYTES("\x74\0\0\0\1"), none},
        {BYTES("\x94"
               "0123456789jklmno"),
         none},
    };
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct message *message = decode_as_header(cases[i].value);
        assert_bytes(message_headers(message),
                     cases[i].expected.type ? TABLE(ENTRY("k", cases[i].expected)) : NO_TABLE);
        message_release(message);
    }
}

Test(amqp10, what_nests_too_deep_is_left_out)
{
    struct bytes value = BYTES("\x45");
    for (int depth = 0; depth < 1000; depth++)
        value = section(BYTES("\xD0"), value);
    struct message *message = decode_as_header(value);
    cr_assert_eq(table_check(message_headers(message)), TABLE_VALID);
    cr_assert_eq(message_headers(message).size, 2 + 5 * (TABLE_DEPTH_MAX - 1));
    message_release(message);
}

Test(amqp10, headers_that_would_grow_past_all_use_are_refused)
{
    struct buffer arrays = {0}, entry = {0}, encoded = {0};
    for (size_t i = 0; i < 250000; i++)
        buffer_add(&arrays, BYTES("\xE0\2\x11\x44"));
    buffer_add(&entry, BYTES("\xA1\1k"));
    buffer_add(&entry, section(BYTES("\xD0"), literal_keep(&arrays)));
    buffer_add(&encoded, section(BYTES(APPLICATION "\xD1"), literal_keep(&entry)));
    buffer_add(&encoded, BYTES(DATA "\xA0\0"));
    struct message *message = amqp10_decode(literal_keep(&encoded), BYTES("stream"), NO_TABLE);
    cr_assert_null(message);
}

Test(amqp10, what_is_no_message_is_refused)
{
    const struct bytes cases[] = {
        BYTES(""),
        BYTES("plain text"),
        BYTES(DATA "\xA0\5cut"),
        BYTES(DATA "\xA1\1s"),
        BYTES(DATA "\xA0\0" VALUE "\x40"),
        BYTES(DATA "\xA0\0" HEADER "\x45" DATA "\xA0\0"),
        BYTES("\0\x53\x79\x45"),
        BYTES("\0\0\0\0\0\0\0\0"),
        BYTES(HEADER "\xC0\0"),
        BYTES(APPLICATION "\xC1\4\1\xA1\1k"),
        BYTES(APPLICATION "\xC1\x08\2\xA1\1k\xC0\2\1\x81"),
    };
    for (size_t i = 0; i < LENGTH(cases); i++)
        cr_assert_null(amqp10_decode(cases[i], BYTES("stream"), NO_TABLE), "%s", escaped(cases[i]));
}

static struct bytes random_bytes(struct seeded *random, size_t size)
{
    struct buffer out = {0};
    /* Many zeros, so that numbers are often small. */
    size_t zeros = seeded_below(random, size + 1);
    for (size_t i = 0; i < size; i++)
        buffer_add_u8(&out, i < zeros ? 0 : (uint8_t)seeded_next(random));
    return literal_keep(&out);
}

static struct bytes random_text(struct seeded *random)
{
    static const char *const texts[] = {
        "",
        "a",
        "b",
        "x-a",
        "x-b",
        "x-\xC3\xA9",
        "\xC3\xA9",
        "CC",
        "x-cc",
        "x-exchange",
        "x-routing-key",
        "x-basic-type",
        "x-opt-leveret",
        "x-death",
        "x-message-id",
        "amqp-1.0",
        "/queues/a%20b",
        "0",
        "007",
        "60000",
        "4294967296",
        "urn:uuid:550e8400-e29b-41d4-a716-446655440000",
        "urn:uuid:550E8400-E29B-41D4-A716-446655440000",
    };
    if (seeded_one_in(random, 8))
        return random_bytes(random, seeded_one_in(random, 4) ? UINT8_MAX : seeded_below(random, 8));
    return bytes_of(texts[seeded_below(random, LENGTH(texts))]);
}

static struct bytes random_container(struct seeded *random, enum field_type type, unsigned depth);

static struct field random_field(struct seeded *random, unsigned depth)
{
    static const char types[] = "tbBsuIilLfdDTVSSSSxAF";
    static const uint8_t widths[] = {1, 1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 5, 8, 0};
    size_t choice = seeded_below(random, strlen(types) - (depth < 4 ? 0 : 2));
    enum field_type type = (enum field_type)types[choice];
    if (choice < LENGTH(widths))
        return (struct field){type, random_bytes(random, widths[choice])};
    bool nested = type == FIELD_ARRAY || type == FIELD_TABLE;
    return (struct field){type, nested ? random_container(random, type, depth + 1) : random_text(random)};
}

static struct bytes random_container(struct seeded *random, enum field_type type, unsigned depth)
{
    struct buffer out = {0};
    for (size_t count = seeded_below(random, 6); count > 0; count--) {
        if (type == FIELD_TABLE)
            buffer_add_short(&out, random_text(random));
        array_add(&out, random_field(random, depth));
    }
    return literal_keep(&out);
}

static struct bytes random_property(struct seeded *random, enum property property)
{
    if (property == PROPERTY_HEADERS)
        return random_container(random, FIELD_TABLE, 1);
    if (property == PROPERTY_DELIVERY_MODE)
        return (struct bytes){(const uint8_t *)"\0\1\1\2\2\3" + seeded_below(random, 6), 1};
    if (property == PROPERTY_PRIORITY || property == PROPERTY_TIMESTAMP)
        return random_bytes(random, property == PROPERTY_PRIORITY ? 1 : 8);
    return random_text(random);
}

static struct message *random_message(struct seeded *random)
{
    struct properties properties = {0};
    size_t rarity = 1 + seeded_below(random, 6);
    for (enum property property = 0; property < PROPERTY_COUNT; property++)
        if (seeded_one_in(random, property == PROPERTY_HEADERS ? 2 : rarity))
            properties_set(&properties, property, random_property(random, property));
    struct message_parts parts = {0};
    parts.exchange = random_text(random);
    parts.routing_key = random_text(random);
    parts.body = random_bytes(random, seeded_below(random, 300));
    return message_compose(&parts, &properties);
}

static struct bytes record_of(const struct message *message)
{
    struct buffer record = {0};
    record_add(&record, message, (struct record_notes){0});
    return literal_keep(&record);
}

Test(amqp10, any_message_comes_back_byte_for_byte)
{
    struct seeded random = {1};
    for (int round = 0; round < 20000; round++) {
        struct message *published = random_message(&random);
        struct buffer out = {0};
        amqp10_encode(&out, published);
        struct message *read = amqp10_decode(buffer_bytes(&out), BYTES("stream"), NO_TABLE);
        if (!read)
            cr_assert_fail("round %d", round);
        assert_bytes(record_of(read), record_of(published));
        message_release(published);
        message_release(read);
        buffer_free(&out);
    }
}

static struct message *with_other_body(struct seeded *random, const struct message *message)
{
    struct message_parts parts = {.exchange = message_exchange(message),
                                  .routing_key = message_routing_key(message),
                                  .properties = message_properties(message),
                                  .body = random_bytes(random, seeded_below(random, 300))};
    return message_create(&parts);
}

Test(amqp10, a_remainder_that_is_kept_apart_restores_any_message_and_the_inline_form_converts_to_the_same_sections)
{
    struct seeded random = {4};
    struct amqp10_memo reading = {0}, converting = {0};
    struct buffer sections = {0}, remainder = {0}, stored = {0}, converted = {0};
    struct message *last = random_message(&random);
    for (int round = 0; round < 20000; round++) {
        struct message *published =
            seeded_one_in(&random, 2) ? with_other_body(&random, last) : random_message(&random);
        sections.size = remainder.size = stored.size = converted.size = 0;
        amqp10_encode_split(&sections, &remainder, published);
        struct message *read =
            amqp10_decode_next(&reading, buffer_bytes(&sections), buffer_bytes(&remainder), BYTES("stream"), NO_TABLE);
        if (!read)
            cr_assert_fail("round %d", round);
        assert_bytes(record_of(read), record_of(published));
        amqp10_encode(&stored, published);
        amqp10_convert_inline(&converting, &converted, buffer_bytes(&stored));
        assert_bytes(buffer_bytes(&converted), buffer_bytes(&sections));
        message_release(read);
        message_release(last);
        last = published;
    }
    message_release(last);
    amqp10_memo_free(&reading);
    amqp10_memo_free(&converting);
    buffer_free(&sections);
    buffer_free(&remainder);
    buffer_free(&stored);
    buffer_free(&converted);
}

Test(amqp10, what_a_native_client_wrote_is_not_converted)
{
    const struct bytes cases[] = {
        BYTES(DATA "\xA0\2hi"),
        BYTES("no message"),
        BYTES(ANNOTATIONS "\xC1\x13\2\xA3\15x-routing-key\xA1\1q" VALUE "\xA1\2hi"),
        BYTES(ANNOTATIONS "\xC1\x13\2\xA3\15x-routing-key\xA1\1q" PROPERTIES "\xC0\3\1\x53\7" DATA "\xA0\2hi"),
    };
    struct amqp10_memo memo = {0};
    for (size_t i = 0; i < LENGTH(cases); i++) {
        struct buffer out = {0};
        amqp10_convert_inline(&memo, &out, cases[i]);
        assert_bytes(literal_keep(&out), cases[i]);
    }
    amqp10_memo_free(&memo);
}

/* The copy has no spare byte, so that the sanitizer sees any read past its end. */
static struct bytes mutate(struct seeded *random, struct bytes original)
{
    size_t size = seeded_one_in(random, 8) ? 1 + seeded_below(random, original.size) : original.size;
    uint8_t *copy = xmalloc(size);
    memcpy(copy, original.data, size);
    for (size_t changes = 1 + seeded_below(random, 3); changes > 0; changes--) {
        uint8_t *byte = &copy[seeded_below(random, size)];
        *byte = (uint8_t)(seeded_one_in(random, 2) ? seeded_next(random) : *byte ^ 1U << seeded_below(random, 8));
    }
    return (struct bytes){copy, size};
}

Test(amqp10, damaged_bytes_give_a_valid_message_or_none)
{
    struct seeded random = {2};
    struct bytes offset = TABLE(ENTRY("x-stream-offset", field_long(9)));
    size_t accepted = 0, rounds = 200000;
    struct buffer out = {0};
    for (size_t round = 0; round < rounds; round++) {
        if (round % 100 == 0) {
            struct message *published = random_message(&random);
            out.size = 0;
            amqp10_encode(&out, published);
            message_release(published);
        }
        struct bytes damaged = mutate(&random, buffer_bytes(&out));
        struct message *read = amqp10_decode(damaged, BYTES("stream"), offset);
        struct properties properties;
        if (read && (!properties_decode(&properties, message_properties(read)) ||
                     table_check(message_headers(read)) != TABLE_VALID))
            cr_assert_fail("%s", escaped(damaged));
        accepted += read != NULL;
        message_release(read);
        bytes_free(damaged);
    }
    cr_assert(accepted > rounds / 10 && accepted < rounds);
    buffer_free(&out);
}

static struct bytes whole(const struct message *message)
{
    return message ? (struct bytes){(const uint8_t *)message, sizeof *message + message_data_size(message)} : BYTES("");
}

Test(amqp10, a_memo_changes_no_result)
{
    struct seeded random = {3};
    struct amqp10_memo memo = {0};
    struct buffer out = {0}, headers = {0};
    for (size_t round = 0; round < 50000; round++) {
        if (round % 20 == 0) {
            struct message *published = random_message(&random);
            out.size = 0;
            amqp10_encode(&out, published);
            message_release(published);
        }
        headers.size = 0;
        if (!seeded_one_in(&random, 10))
            table_add_u64(&headers, BYTES("x-stream-offset"), FIELD_INT64, round);
        struct bytes encoded = round % 3 ? bytes_copy(buffer_bytes(&out)) : mutate(&random, buffer_bytes(&out));
        struct message *plain = amqp10_decode(encoded, BYTES("stream"), buffer_bytes(&headers));
        struct message *recalled =
            amqp10_decode_next(&memo, encoded, BYTES(""), BYTES("stream"), buffer_bytes(&headers));
        if (!bytes_equal(whole(plain), whole(recalled)))
            cr_assert_fail("%s", escaped(encoded));
        message_release(plain);
        message_release(recalled);
        bytes_free(encoded);
    }
    amqp10_memo_free(&memo);
    buffer_free(&headers);
    buffer_free(&out);
}
