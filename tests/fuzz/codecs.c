/* The targets that need no broker: field tables, AMQP 1.0 messages, and the configuration. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/logger.h"
#include "core/json/fields.h"
#include "core/message/amqp10.h"
#include "fuzz/conversation.h"
#include "server/config/config.h"

/* ---- Field tables ---- */

struct bytes sample_table(void)
{
    struct bytes death = TABLE(ENTRY("queue", field_string("c")), ENTRY("reason", field_string("expired")),
                               ENTRY("count", field_long(1)), ENTRY("time", field_timestamp(1)));
    return TABLE(ENTRY("t", FIELD('t', "\1")), ENTRY("b", FIELD('b', "\xFF")), ENTRY("B", FIELD('B', "\xFF")),
                 ENTRY("s", FIELD('s', "\xFF\0")), ENTRY("u", FIELD('u', "\xFF\0")), ENTRY("I", field_int(-1)),
                 ENTRY("i", FIELD('i', "\xFF\0\0\0")), ENTRY("f", FIELD('f', "\x3F\x80\0\0")),
                 ENTRY("d", FIELD('d', "\x3F\xF0\0\0\0\0\0\0")), ENTRY("D", FIELD('D', "\2\0\0\0\7")),
                 ENTRY("x", FIELD('x', "\0\xFF")), ENTRY("V", FIELD('V', "")), ENTRY("key", field_string("k")),
                 ENTRY("x-delay", field_long(50)), ENTRY("x-stream-filter-value", field_string("red")),
                 ENTRY("CC", field_array(ARRAY(field_string("q")))),
                 ENTRY("BCC", field_array(ARRAY(field_string("s")))),
                 ENTRY("x-death", field_array(ARRAY(field_table(death)))));
}

struct bytes sample_properties(struct bytes headers)
{
    return pack("2ssT11ssss8ssss", 0xFFFC, "text/plain", "gzip", headers, 2, 3, "correlation", "reply", "60000", "id",
                UINT64_C(1700000000), "type", "guest", "app", "");
}

static void read_fields(struct bytes table)
{
    struct buffer text = {0};
    struct bytes key;
    struct field field, first;
    for (struct scanner in = scanner_of(table); table_next(&in, &key, &field);) {
        field_format(&text, field);
        field_to_integer(field, &(int64_t){0});
        field_to_double(field, &(double){0});
        cr_assert(table_find(table, key, &first));
        cr_assert(field_equal(field, first) == field_equal(first, field));
    }
    buffer_free(&text);
}

/* What is decoded must be fit to send to an AMQP 0-9-1 client. */
static void check_message(const struct message *message)
{
    struct properties properties;
    cr_assert(properties_decode(&properties, message_properties(message)));
    cr_assert(table_check(message_headers(message)) == TABLE_VALID);
}

static void store_and_read(const struct message *message)
{
    struct buffer encoded = {0};
    amqp10_encode(&encoded, message);
    struct message *decoded = amqp10_decode(buffer_bytes(&encoded), BYTES("s"), NO_TABLE);
    cr_assert(decoded && bytes_equal(message_body(decoded), message_body(message)));
    check_message(decoded);
    message_release(decoded);
    buffer_free(&encoded);
}

static void run_table(struct bytes table)
{
    read_fields(table);
    if (table_check(table) != TABLE_VALID)
        return;
    struct buffer sorted = {0}, merged = {0}, text = {0};
    table_add_sorted(&sorted, table);
    cr_assert(sorted.size == table.size && table_check(buffer_bytes(&sorted)) == TABLE_VALID);
    table_add_merged(&merged, table, buffer_bytes(&sorted));
    cr_assert(bytes_equal(buffer_bytes(&merged), buffer_bytes(&sorted)));
    json_t *json = table_to_json(table);
    document_write(&text, json);
    struct message *message = literal_message("key", table, NO_TABLE);
    store_and_read(message);
    message_release(message);
    json_decref(json);
    buffer_free(&sorted);
    buffer_free(&merged);
    buffer_free(&text);
}

static void seed_table(void)
{
    fuzz_seed_bytes(sample_table());
    struct bytes nested = NO_TABLE;
    for (int depth = 0; depth < TABLE_DEPTH_MAX; depth += 2) {
        nested = TABLE(ENTRY("x-n", field_array(ARRAY(field_table(nested), field_int(depth)))));
        fuzz_seed_bytes(nested);
    }
}

const struct fuzz_target fuzz_table = {"table", run_table, seed_table, false};

/* ---- AMQP 1.0 messages ---- */

struct bytes sample_amqp10(void)
{
    struct buffer encoded = {0};
    struct message *message = message_create(&(struct message_parts){
        BYTES("x"), BYTES("key"), sample_properties(sample_table()), NO_TABLE, .body = BYTES("body")});
    amqp10_encode(&encoded, message);
    message_release(message);
    return literal_keep(&encoded);
}

static void convert_for_native_reader(struct bytes encoded)
{
    struct amqp10_memo memo = {0};
    struct buffer first = {0}, second = {0};
    amqp10_convert_inline(&memo, &first, encoded);
    amqp10_convert_inline(&memo, &second, encoded);
    cr_assert(bytes_equal(buffer_bytes(&first), buffer_bytes(&second)));
    buffer_free(&first);
    buffer_free(&second);
    amqp10_memo_free(&memo);
}

static void run_amqp10(struct bytes encoded)
{
    convert_for_native_reader(encoded);
    struct message *message = amqp10_decode(encoded, BYTES("s"), BYTES("\1nt\1"));
    if (!message)
        return;
    check_message(message);
    store_and_read(message);
    /* The second of two that are alike takes a short cut. */
    struct amqp10_memo memo = {0};
    for (int i = 0; i < 2; i++) {
        struct message *same = amqp10_decode_next(&memo, encoded, BYTES(""), BYTES("s"), BYTES("\1nt\1"));
        cr_assert(same && bytes_equal((struct bytes){same->data, message_data_size(same)},
                                      (struct bytes){message->data, message_data_size(message)}));
        message_release(same);
    }
    amqp10_memo_free(&memo);
    message_release(message);
}

static void seed_amqp10(void)
{
    fuzz_seed_bytes(sample_amqp10());
    /* A header, properties with a UUID, an annotation that is an array, and a body that is a value. */
    fuzz_seed_bytes(BYTES("\0\x53\x70\xC0\x09\3\x41\x50\4\x70\0\0\0\x09"
                          "\0\x53\x72\xC1\x0C\2\xA3\3x-a\xE0\4\2\x50\1\2"
                          "\0\x53\x73\xC0\x12\1\x98"
                          "0123456789abcdef"
                          "\0\x53\x74\xC1\x0D\2\xA1\1k\x83\0\0\0\0\0\0\0\1"
                          "\0\x53\x77\xA1\2hi"));
    fuzz_seed_bytes(BYTES("\0\x53\x71\xC1\1\0\0\x53\x75\xA0\1a\0\x53\x75\xB0\0\0\0\1b\0\x53\x78\xC1\1\0"));
    fuzz_seed_bytes(BYTES("\0\xA3\x17"
                          "amqp:amqp-sequence:list\xD0\0\0\0\6\0\0\0\2\x40\x45"));
}

const struct fuzz_target fuzz_amqp10 = {"amqp10", run_amqp10, seed_amqp10, false};

/* ---- The configuration ---- */

static void run_config(struct bytes text)
{
    int file = memfd_create("config", 0);
    cr_assert(file >= 0 && write(file, text.data, text.size) == (ssize_t)text.size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    struct config config;
    struct error err;
    config_init(&config);
    if (config_load(&config, path, &err))
        config_web_listeners(&config.api, false);
    else
        cr_assert(strstr(err.text, path), "the error does not name the file: %s", err.text);
    config_free(&config);
    close(file);
}

static void seed_config(void)
{
    static const char *const seeds[] = {
        "\xEF\xBB\xBF# A comment\r\nlisteners.tcp.1 = 127.0.0.1:5672\nlisteners.ssl.a = [::1]:5671\nlisteners.tcp = "
        "none\n",
        "ssl_options.versions.1 = tlsv1.3\nssl_options.ciphers.1 = ECDHE-RSA-AES256-GCM-SHA384\n"
        "ssl_options.verify = verify_peer\nssl_options.password = 'a # b'\nauth_mechanisms.1 = EXTERNAL\n",
        "management.listener.ssl = true\nmanagement.tcp.ip = ::1\nmanagement.path_prefix = /a/b\n"
        "management.http.max_body_size = 1MB\nprometheus.tcp.listener = none\n",
        "default_user = a-$(PATH)\ndefault_user_tags.management = true\nloopback_users.guest = false\n"
        "loopback_users = none\ndefault_permissions.read = ^a.*\n",
        "frame_max = 128KiB\nhandshake_timeout = infinity\nheartbeat = 5\nvm_memory_high_watermark.relative = 0.4\n"
        "disk_free_limit.absolute = 2GB\ndisk_free_limit.relative = 1.5\n",
        "cluster.peers.1 = one:25672\ncluster.advertise = [::1]:1\ncluster.listen = 25672\n"
        "log.console.level = debug\nlog.console.formatter = json\nunknown.key = 1\n",
        "object_store.url = s3://b/p q/\nobject_store.endpoint = http://[::1]:9\nobject_store.region = r\n"
        "object_store.access_key_id = a\nobject_store.secret_access_key = b\nobject_store.upload_interval = 5m\n",
    };
    for (size_t i = 0; i < LENGTH(seeds); i++)
        fuzz_seed_bytes(bytes_of(seeds[i]));
}

const struct fuzz_target fuzz_config = {"config", run_config, seed_config, false};
