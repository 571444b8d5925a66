/* AMQP 1.0 without a broker: the input as a performative, as a published message, and as each kind of filter. */
#include "core/message/amqp10.h"
#include "core/message/death.h"
#include "core/message/record.h"
#include "fuzz/conversation.h"
#include "protocols/amqp10/link.h"
#include "streams/expression/expression.h"

static void read_composite(struct bytes encoded, unsigned depth)
{
    struct composite composite;
    struct scanner in = scanner_of(encoded);
    struct error err;
    if (depth == 3 || !composite_scan(&composite, &in, &err))
        return;
    for (size_t i = 0; i < composite.count; i++) {
        struct buffer table = {0};
        composite_lists(&composite, i, BYTES("copy"));
        if (amqp10_map_to_table(&table, composite_bytes(&composite, i)))
            cr_assert_eq(table_check(buffer_bytes(&table)), TABLE_VALID);
        table.size = 0;
        amqp10_add_filters(&table, composite_bytes(&composite, i), &err);
        amqp10_parse_address(&(struct amqp10_address){0}, composite_bytes(&composite, i), &err);
        buffer_free(&table);
        read_composite(composite_encoded(&composite, i), depth + 1);
    }
}

/* Releases the message. */
static void expect_ending(struct message *message, struct bytes bare)
{
    struct buffer sections = {0}, whole = {0};
    struct amqp10_body_place place = amqp10_encode_delivery(&sections, message, (struct amqp10_attempt){true, 300});
    buffer_add(&whole, (struct bytes){sections.data, place.position});
    buffer_add(&whole, place.body);
    buffer_add(&whole, bytes_skip(buffer_bytes(&sections), place.position));
    struct amqp10_sections found;
    cr_assert(amqp10_find_sections(&found, buffer_bytes(&whole)) && found.is_in_order && whole.size > bare.size);
    cr_assert(bytes_equal(bytes_skip(buffer_bytes(&whole), whole.size - bare.size), bare), "the bare message changed");
    buffer_free(&sections);
    buffer_free(&whole);
    message_release(message);
}

static struct message *through_queue(const struct message *message)
{
    struct buffer record = {0};
    record_add(&record, message, (struct record_notes){.deadline = 1});
    struct scanner in = scanner_of(buffer_bytes(&record));
    struct message head;
    struct bytes data;
    cr_assert(record_scan(&in, &head, &(struct record_notes){0}, &data) && scanner_done(&in));
    struct message *copy = record_to_message(&head, data);
    buffer_free(&record);
    return copy;
}

/* The second reading comes from the memo. */
static void check_stream(const struct message *message, struct bytes bare)
{
    struct buffer stored = {0}, remainder = {0};
    struct amqp10_memo memo = {.keeps_envelopes = true};
    amqp10_encode_split(&stored, &remainder, message);
    for (int i = 0; i < 2; i++) {
        struct message *read =
            amqp10_decode_next(&memo, buffer_bytes(&stored), buffer_bytes(&remainder), BYTES("s"), BYTES("\1nt\1"));
        cr_assert(read, "a stream cannot read what was published");
        expect_ending(read, bare);
    }
    amqp10_memo_free(&memo);
    buffer_free(&stored);
    buffer_free(&remainder);
}

static void publish(struct bytes encoded)
{
    struct amqp10_sections sections;
    if (!amqp10_find_sections(&sections, encoded) || !sections.is_in_order || sections.body.size == 0)
        return;
    struct message *message = amqp10_decode_published(&sections, BYTES("x"), BYTES("k"));
    if (!message)
        return;
    cr_assert_eq(table_check(message_headers(message)), TABLE_VALID);
    size_t size = sections.whole_properties.size + sections.whole_application.size + sections.body.size;
    struct bytes bare = bytes_skip(encoded, encoded.size - size - sections.footer.size);
    struct message *modified = amqp10_with_annotations(message, BYTES("\3x-ax\0\0\0\1\x41"));
    struct message *dead =
        death_record(modified, &(struct death){DEATH_REJECTED, BYTES("q"), 1, .exchange = BYTES("")});
    check_stream(message, bare);
    check_stream(dead, bare);
    expect_ending(through_queue(dead), bare);
    expect_ending(dead, bare);
    expect_ending(modified, bare);
    expect_ending(message, bare);
}

static void filter(struct bytes key, struct bytes text, struct bytes encoded)
{
    struct buffer arguments = {0};
    struct expression *expression;
    size_t work = 0;
    table_add(&arguments, key, (struct field){FIELD_BINARY, text});
    if (expression_compile(&expression, buffer_bytes(&arguments), &(struct error){0})) {
        bool matches = expression_matches(expression, encoded, 1, &work);
        expression_matches(expression, BYTES("\0\x53\x77\x40"), 1, &work);
        cr_assert_eq(expression_matches(expression, encoded, 1, &work), matches);
    }
    expression_free(expression);
    buffer_free(&arguments);
}

#define SAMPLE_SQL                                                                                                     \
    "NOT (p.subject LIKE 's_%!%' ESCAPE '!' OR [k] IN ('v', 0x76, -1.5E2)) AND n * 2 % 3 / 4 + h.priority <= UTC() "   \
    "OR a.k IS NOT NULL AND TRUE <> FALSE"

static void run(struct bytes input)
{
    static struct bytes sample;
    if (!sample.data)
        sample = amqp10_sample_message("/queues/q", "s");
    read_composite(input, 0);
    publish(input);
    filter(SQL_FILTER_KEY, BYTES(SAMPLE_SQL), input);
    filter(SQL_FILTER_KEY, input, sample);
    filter(PROPERTIES_FILTER_KEY, input, sample);
    filter(APPLICATION_FILTER_KEY, input, sample);
}

static void add_seeds(void)
{
    fuzz_seed_bytes(sample_amqp10());
    fuzz_seed_bytes(amqp10_sample_message("/queues/q", "s"));
    fuzz_seed_bytes(BYTES("\0\x53\x75\xA0\1a\0\x53\x75\x40\0\xA3\020amqp:data:binary\xB0\0\0\0\1b\0\x53\x78\xC1\1\0"));
    fuzz_seed_bytes(BYTES("\0\x53\x76\x45\0\x53\x76\xC0\2\1\x41"));
    fuzz_seed_bytes(BYTES(SAMPLE_SQL));
    fuzz_seed_bytes(BYTES("\xA3\7subject\xA1\4&p:s\xA3\2to\xA1\4&s:q\xA3\10group-id\x40"));
    fuzz_seed_bytes(
        BYTES("\0\x53\x12\xC0\x29\6\xA1\1l\x43\x41\x40\x40\0\x53\x28\xC0\x1C\10\xA1\x09/queues/s\x40\x40\x40\x40"
              "\x40\x40\xC1\x08\2\xA3\1f\0\x53\1\x41"));
}

const struct fuzz_target fuzz_amqp10_codec = {"amqp10_codec", run, add_seeds, false};
