#include "core/message/record.h"

#include "support/literals.h"

/* Persistent, with priority 5 and an expiration. */
static const struct message_parts *sample(void)
{
    static struct message_parts parts;
    parts =
        (struct message_parts){BYTES("x"), BYTES("key"), BYTES("\x19\0\2\5\0019"), BYTES("V"), .body = BYTES("body")};
    return &parts;
}

static void assert_sample(const struct message *message)
{
    struct message_parts parts = message_parts(message);
    assert_bytes(parts.exchange, sample()->exchange);
    assert_bytes(parts.routing_key, sample()->routing_key);
    assert_bytes(parts.properties, sample()->properties);
    assert_bytes(parts.bcc, sample()->bcc);
    assert_bytes(parts.body, sample()->body);
    cr_assert_eq(message->flags, MESSAGE_PERSISTENT | MESSAGE_HAS_PRIORITY | MESSAGE_HAS_EXPIRATION);
    cr_assert_eq(message->priority, 5);
}

Test(message, the_body_can_be_written_later)
{
    struct message_parts parts = *sample();
    parts.body.data = NULL;
    struct message *message = message_create(&parts);
    put_bytes(message_body_space(message), sample()->body);
    assert_sample(message);
    message_release(message);
    message_release(NULL);
}

Test(message, a_record_has_its_documented_layout_and_scans_back)
{
    struct message *message = message_create(sample()), head;
    struct buffer out = {0};
    record_add(&out, message, (struct record_notes){.deadline = 1234567, .requeue_count = 3});
    message_release(message);
    struct bytes record = literal_keep(&out), data;
    assert_bytes(record, BYTES("\0\0\0\4\0\0\0\6\0\0\0\1\1\3\5\x87\x87\xAD\x4B\3\0xkey\x19\0\2\5\0019Vbody"));

    struct scanner in = scanner_of(record);
    struct record_notes notes;
    cr_assert(record_scan(&in, &head, &notes, &data));
    cr_assert(notes.deadline == 1234567 && notes.requeue_count == 3);
    message = record_to_message(&head, data);
    assert_sample(message);
    message_release(message);
    cr_assert(!record_scan(&in, &head, &notes, &data) && !in.failed);
    for (size_t size = 1; size < record.size; size++) {
        in = scanner_of((struct bytes){record.data, size});
        cr_assert(!record_scan(&in, &head, &notes, &data) && in.failed, "%zu", size);
    }
}

Test(message, new_headers_make_a_new_message)
{
    struct table_entry a = ENTRY("a", field_int(1)), b = ENTRY("b", field_int(2)), newer = ENTRY("a", field_int(3));
    struct message *plain = message_create(sample());
    struct message *once = message_with_headers(plain, TABLE(a, b)), *twice = message_with_headers(once, TABLE(newer));
    assert_sample(plain);
    assert_bytes(message_headers(plain), NO_TABLE);
    assert_bytes(message_headers(once), TABLE(a, b));
    assert_bytes(message_headers(twice), TABLE(b, newer));
    cr_assert_eq(twice->flags, plain->flags | MESSAGE_HAS_HEADERS);
    assert_bytes(message_bcc(twice), sample()->bcc);
    assert_bytes(message_body(twice), sample()->body);
    message_release(plain);
    message_release(once);
    message_release(twice);
}
