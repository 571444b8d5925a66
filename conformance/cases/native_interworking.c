/* What one protocol reads of the other's messages, and what a user's permissions allow over the native one. */
#include "harness/native_case.h"

static bool holds(amqp_bytes_t whole, amqp_bytes_t part)
{
    return memmem(whole.bytes, whole.len, part.bytes, part.len) != NULL;
}

static void expect_stored_as_sent(struct native *n, amqp_bytes_t entry, uint64_t first, uint64_t records)
{
    struct chunk chunk = chunk_receive(n);
    CHECK_EQUAL(chunk.first, first);
    CHECK_EQUAL(chunk.records, records);
    CHECK(chunk.entries.len == entry.len && holds(chunk.entries, entry));
}

/* Whatever an AMQP reader makes of the entry, it goes on to the next message. */
static void expect_reader_survives(struct channel *ch, struct native *n, const struct queue *s, amqp_bytes_t entry)
{
    stream_write(n, s, "before");
    stream_write_entry(n, s, entry);
    stream_write(n, s, "after");
    CHECK_OK(SUBSCRIBE(n, s, .from = FROM_OFFSET, .at = 1));
    CHECK(holds(chunk_receive(n).entries, entry));
    uint64_t offset = expect_chunks(n, "after").first;
    if (!LEVERET_DIFFERS("undecodable-stream-entries"))
        return;

    consumer_start(ch, s, 100);
    expect_deliveries(ch, "before");
    const struct message *message;
    do
        message = message_receive(ch);
    while (strcmp(message->body, "after") != 0);
    CHECK_EQUAL(message_offset(message), offset);
}

NATIVE_CASE(native_interworking, a_native_reader_gets_an_amqp_message_in_sections)
{
    amqp_basic_properties_t properties = {._flags = AMQP_BASIC_MESSAGE_ID_FLAG, .message_id = bytes_of("id-1")};
    CHECK(OFFER(channel_open_confirming(ch->connection), .key = s->name, .body = "a", .properties = properties,
                .headers = TABLE1("colour", STRING("red"))));
    CHECK_OK(SUBSCRIBE(n, s));
    amqp_bytes_t entries = expect_chunks(n, "a").entries;
    CHECK(holds(entries, RAW("\xa3\x0dx-routing-key")));
    CHECK(holds(entries, RAW("\xa1\x04id-1")));
    CHECK(holds(entries, wire("1r1r", 0xa1, RAW("\006colour"), 0xa1, RAW("\003red"))));
}

/* An empty table of headers and a cluster id have no place in the sections. */
NATIVE_CASE(native_interworking, a_native_reader_gets_a_header_and_the_route_and_nothing_else)
{
    amqp_bytes_t header = RAW("\x00\x53\x70\xc0\x06\x05\x42\x40\x40\x41\x43");
    amqp_basic_properties_t cases[] = {
        {0},
        {._flags = AMQP_BASIC_HEADERS_FLAG},
        {._flags = AMQP_BASIC_CLUSTER_ID_FLAG, .cluster_id = bytes_of("c")},
    };
    struct channel *publisher = channel_open_confirming(ch->connection);
    amqp_bytes_t route = wire("r1r", RAW("\xa3\x0ax-exchange\xa1\x00\xa3\x0dx-routing-key\xa1"), (int)strlen(s->name),
                              bytes_of(s->name));
    amqp_bytes_t expected = wire("b", wire("rr11rr", header, RAW("\x00\x53\x72\xc1"), (int)route.len + 1, 4, route,
                                           RAW("\x00\x53\x75\xa0\001a")));
    CHECK_OK(SUBSCRIBE(n, s));
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        CHECK(OFFER(publisher, .key = s->name, .body = "a", .properties = cases[i]));
        expect_stored_as_sent(n, expected, i, 1);
    }
}

NATIVE_CASE(native_interworking, an_amqp_reader_gets_a_native_message_with_its_properties)
{
    amqp_bytes_t properties = RAW("\x00\x53\x73\xc0\x07\x01\xa1\004id-1");
    amqp_bytes_t application = RAW("\x00\x53\x74\xc1\x0e\x02\xa1\006colour\xa1\003red");
    stream_write_entry(n, s, wire("b", wire("rrr", properties, application, data_section(RAW("a")))));
    const struct message *message = message_first(ch, s);
    CHECK_TEXT(message->body, "a");
    CHECK_TEXT(message->exchange, "");
    CHECK_TEXT(message->key, s->name);
    CHECK_TEXT(text_of(message->properties.message_id), "id-1");
    CHECK_TEXT(table_get_string(message->headers, "colour"), "red");
    CHECK_EQUAL(message_offset(message), 0);
}

NATIVE_CASE(native_interworking, both_protocols_write_and_follow_one_log)
{
    consumer_start(ch, s, 10);
    CHECK_OK(SUBSCRIBE(n, s));
    stream_write(n, s, "a");
    queue_fill(ch, s, "b");
    stream_write(n, s, "c");
    CHECK_EQUAL(message_offset(expect_deliveries(ch, "a b c")), 2);
    CHECK_EQUAL(expect_chunks(n, "a b c").first, 2);
}

NATIVE_CASE(native_interworking, an_amqp_reader_filters_by_native_values)
{
    stream_write_filtered(n, s, "green", "g");
    stream_write_filtered(n, s, "red", "r");
    consumer_start_with(ch, s, 10,
                        TABLE(ENTRY("x-stream-offset", STRING("first")), ENTRY("x-stream-filter", STRING("red"))));
    expect_deliveries(ch, "r");
}

NATIVE_CASE(native_interworking, batches_reach_a_native_reader_as_they_were_sent)
{
    CHECK_OK(SUBSCRIBE(n, s));
    for (int compression = UNCOMPRESSED; compression <= ZSTD; compression++) {
        amqp_bytes_t batch = batch_of(compression, 3, entries_of("a b c"));
        stream_write_entry(n, s, batch);
        expect_stored_as_sent(n, batch, 3 * (uint64_t)compression, 3);
    }
}

NATIVE_CASE(native_interworking, an_amqp_reader_gets_the_messages_of_a_plain_batch)
{
    stream_write(n, s, "a");
    stream_write_entry(n, s, batch_of(UNCOMPRESSED, 3, entries_of("b c d")));
    stream_write(n, s, "e");
    consumer_start_with(ch, s, 10, TABLE1("x-stream-offset", INTEGER(2)));
    CHECK_EQUAL(message_offset(expect_deliveries(ch, "c")), 2);
    CHECK_EQUAL(message_offset(expect_deliveries(ch, "d e")), 4);
}

NATIVE_CASE(native_interworking, an_amqp_reader_and_a_gzip_batch)
{
    stream_write(n, s, "a");
    stream_write_entry(n, s, batch_of(GZIP, 3, entries_of("b c d")));
    stream_write(n, s, "e");
    consumer_start(ch, s, 10);
    const char *expected = LEVERET_DIFFERS("gzip-batches") ? "a b c d e" : "a e";
    CHECK_EQUAL(message_offset(expect_deliveries(ch, expected)), 4);
    if (LEVERET_DIFFERS("gzip-batches")) {
        ch = channel_connect();
        consumer_start_with(ch, s, 1, TABLE1("x-stream-offset", INTEGER(2)));
        for (const char **body = text_words("c d e"); *body; body++)
            message_ack(ch, expect_deliveries(ch, *body));
    }
}

NATIVE_CASE(native_interworking, a_message_that_is_not_amqp_1_0)
{
    expect_reader_survives(ch, n, s, wire("b", RAW("just text")));
}

NATIVE_CASE(native_interworking, an_empty_message)
{
    expect_reader_survives(ch, n, s, wire("b", RAW("")));
}

NATIVE_CASE(native_interworking, a_batch_that_is_not_gzip_as_it_claims)
{
    expect_reader_survives(ch, n, s, wire("124b", 0x80 | GZIP << 4, 2, 100, RAW("not gzip")));
}

NATIVE_CASE(native_interworking, a_batch_of_another_compression)
{
    expect_reader_survives(ch, n, s, batch_of(ZSTD, 2, RAW("opaque")));
}

NATIVE_CASE(native_interworking, a_batch_with_fewer_messages_than_it_claims)
{
    expect_reader_survives(ch, n, s, batch_of(UNCOMPRESSED, 5, entries_of("a b")));
}

NATIVE_CASE(native_interworking, a_batch_that_claims_to_unpack_to_gigabytes)
{
    amqp_bytes_t batch = batch_of(GZIP, 2, entries_of("a b"));
    memset((char *)batch.bytes + 3, 0xff, 4);
    expect_reader_survives(ch, n, s, batch);
}

static struct native *open_permitted(const char *configure, const char *write, const char *read)
{
    struct login login = user_create();
    user_permit(login, configure, write, read);
    return native_open_as(login);
}

NATIVE_CASE(native_permissions, reading_needs_read)
{
    struct native *user = open_permitted(".*", ".*", "^$");
    CHECK_EQUAL(SUBSCRIBE(user, s), CODE_ACCESS_REFUSED);
    CHECK_EQUAL(ASK(user, KEY_QUERY_SEQUENCE, "ss", "p", s->name), CODE_ACCESS_REFUSED);
    CHECK_EQUAL(ASK(user, KEY_STREAM_STATS, "s", s->name), CODE_ACCESS_REFUSED);
    TELL(user, KEY_STORE_OFFSET, "ss8", "c", s->name, UINT64_C(1));
    CHECK_EQUAL(ASK(user, KEY_QUERY_OFFSET, "ss", "c", s->name), CODE_ACCESS_REFUSED);
    stream_write(user, s, "a");
    CHECK_EQUAL(offset_query(n, "c", s), -1);

    const char *partitions, *name = super_stream_name(1, &partitions);
    CHECK_EQUAL(ASK(user, KEY_CREATE_SUPER_STREAM, "sllm", name, partitions, "0", ""), CODE_ACCESS_REFUSED);
}

NATIVE_CASE(native_permissions, read_alone_subscribes_and_stores_offsets)
{
    struct native *user = open_permitted("^$", "^$", ".*");
    CHECK_EQUAL(publisher_declare(user, 0, "", s), CODE_ACCESS_REFUSED);
    CHECK_EQUAL(ASK(user, KEY_CREATE, "sm", queue_undeclared(STREAM)->name, ""), CODE_ACCESS_REFUSED);
    CHECK_EQUAL(ASK(user, KEY_DELETE, "s", s->name), CODE_ACCESS_REFUSED);
    CHECK_EQUAL(ASK(user, KEY_DELETE_SUPER_STREAM, "s", super_stream_create(n, 1)), CODE_ACCESS_REFUSED);
    stream_write(n, s, "a");
    offset_store(user, "c", s, 0);
    CHECK_OK(SUBSCRIBE(user, s));
    expect_chunks(user, "a");
}

NATIVE_CASE(native_permissions, a_user_needs_the_vhost_and_cannot_become_another)
{
    struct login login = user_create();
    struct native *user = native_greet();
    CHECK_OK(native_authenticate(user, login.user, login.password));
    native_tune(user, NATIVE_FRAME_MAX, 0);
    CHECK_EQUAL(ASK(user, KEY_OPEN, "s", "/"), CODE_VHOST_REFUSED);
    CHECK_EQUAL(native_authenticate(n, login.user, login.password), CODE_USER_CHANGED);
    native_expect_hangup(n);
}

NATIVE_CASE(native_permissions, a_new_secret_ends_what_is_no_longer_allowed)
{
    struct login login = user_create();
    user_permit(login, ".*", ".*", ".*");
    struct native *user = native_open_as(login);
    CHECK_OK(SUBSCRIBE(user, s));
    user_permit(login, ".*", ".*", "^$");
    CHECK_OK(native_authenticate(user, login.user, login.password));
    expect_metadata_update(user, s);
    CHECK_EQUAL(ASK(user, KEY_UNSUBSCRIBE, "1", 0), CODE_NO_SUBSCRIPTION);
}

NATIVE_CASE(native_permissions, a_vhost_has_streams_of_its_own)
{
    struct native *other = native_open_as(vhost_create());
    CHECK_EQUAL(SUBSCRIBE(other, s), CODE_NO_STREAM);
    CHECK_OK(ASK(other, KEY_CREATE, "sm", s->name, ""));
    stream_write(other, s, "a");
    expect_stream(s, "");
}
