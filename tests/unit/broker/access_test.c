/* Passwords, and the permissions that each operation needs. */
#include <openssl/evp.h>

#include "broker/jobs/mover.h"
#include "broker/routing/route.h"
#include "support/fixture.h"

NODE_SUITE(access);

static struct error refusal;

static bool can_log_in(const char *user, const char *password, bool from_loopback)
{
    /* Earlier failures would delay the answer. */
    enum { UNTIL_FAILURES_ARE_FORGOTTEN = 60000 };
    node_pass_time(&node, UNTIL_FAILURES_ARE_FORGOTTEN);
    struct client client = {0};
    bool accepted =
        node_authenticate(&client, node.broker, bytes_of(user), bytes_of(password), from_loopback, &refusal);
    client_close(&client);
    return accepted;
}

static void put_user(const char *name, struct bytes description)
{
    node_command(&node,
                 (struct command){COMMAND_PUT_USER, .user.name = bytes_of(name), .user.description = description});
}

static struct field from_base64(const char *text)
{
    struct buffer bytes = {0};
    size_t size = strlen(text);
    int decoded = EVP_DecodeBlock(buffer_reserve(&bytes, size), (const uint8_t *)text, (int)size);
    cr_assert_geq(decoded, 0);
    bytes.size = (size_t)decoded - (size - strcspn(text, "="));
    return (struct field){FIELD_STRING, literal_keep(&bytes)};
}

Test(access, password_hashes_are_those_of_rabbitmq)
{
    /* Base64 of the salt 908DC60A and the digest of that salt and "test12", as in a file of definitions. */
    static const char *const hashes[][2] = {
        {"rabbit_password_hashing_sha256", "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR"},
        {"rabbit_password_hashing_sha512",
         "kI3GChuNuIYf8lRbCCxZjgjKwsY19ns6+uFO0zcXRBGA/XGJPYD8OWMy7EB8TaOmAzjP2azv84GbINYwX2cDWb4DHnc="},
        {"rabbit_password_hashing_md5", "kI3GChNpte2FApYFXScl+0dIluk="},
    };
    for (size_t i = 0; i < LENGTH(hashes); i++) {
        for (size_t j = 0; j < LENGTH(hashes); j++) {
            put_user("ann", TABLE(ENTRY("hashing_algorithm", field_string(hashes[i][0])),
                                  ENTRY("password_hash", from_base64(hashes[j][1]))));
            cr_assert_eq(can_log_in("ann", "test12", false), i == j, "%s, hash %zu", hashes[i][0], j);
            cr_assert(!can_log_in("ann", "test1", false) && !can_log_in("ann", "test123", false));
        }
    }
}

Test(access, no_password_opens_a_user_who_has_none)
{
    struct buffer empty = {0};
    user_describe_password(&empty, BYTES(""), &(struct password_rules){0});
    put_user("empty", literal_keep(&empty));
    put_user("none", TABLE(ENTRY("tags", field_string("administrator"))));
    static const char *const users[] = {"empty", "none", "unknown"};
    for (size_t i = 0; i < LENGTH(users); i++)
        cr_assert(!can_log_in(users[i], "", true) && !can_log_in(users[i], "guest", true), "%s", users[i]);
    assert_error(&refusal, ERROR_DENIED, "user 'unknown' - invalid credentials");
}

Test(access, a_tag_that_is_removed_during_the_handshake_does_not_reach_the_connection)
{
    struct buffer account = {0};
    user_describe_password(&account, BYTES("secret"), &(struct password_rules){0});
    user_describe_tags(&account, BYTES("impersonator administrator"));
    put_user("ann", literal_keep(&account));
    node_command(&node, (struct command){COMMAND_PUT_PERMISSION, .vhost = BYTES("/"), .permission.user = BYTES("ann")});
    struct authentication login = {0};
    struct client client = {0};
    authenticate(node.broker, &(struct credentials){.name = BYTES("ann"), .password = BYTES("secret")}, &login);
    request_cancel(&login.request);

    put_user("ann", TABLE(ENTRY("tags", field_string("impersonator"))));
    cr_assert(client_login(&client, node.broker, login.principal, &refusal));
    cr_assert_not(principal_has_tag(client.principal, BYTES("administrator")));
    put_user("ann", TABLE(ENTRY("tags", field_string(""))));
    cr_assert(client_enter(&client, BYTES("/"), &refusal));
    cr_assert_not(principal_has_tag(client.principal, BYTES("impersonator")));
    client_close(&client);
    authentication_end(&login);
}

static size_t compared;

int __real_CRYPTO_memcmp(const void *left, const void *right, size_t size);

int __wrap_CRYPTO_memcmp(const void *left, const void *right, size_t size)
{
    compared += size;
    return __real_CRYPTO_memcmp(left, right, size);
}

Test(access, every_login_compares_a_whole_hash_in_constant_time)
{
    enum { SALT_AND_SHA256 = 4 + 32 };
    static const char *const attempts[][2] = {{"guest", "guest"},  {"guest", "guesT"},  {"guest", "Guest"},
                                              {"guest", ""},       {"guest", "guests"}, {"nobody", "guest"},
                                              {"keyless", "guest"}};
    put_user("keyless", NO_TABLE);
    for (size_t i = 0; i < LENGTH(attempts); i++) {
        compared = 0;
        bool admitted = can_log_in(attempts[i][0], attempts[i][1], true);
        cr_assert(admitted == (i == 0) && compared == SALT_AND_SHA256, "%s:%s", attempts[i][0], attempts[i][1]);
    }
}

Test(access, guest_comes_only_from_loopback_unless_that_is_lifted)
{
    cr_assert(can_log_in("guest", "guest", true));
    cr_assert_not(can_log_in("guest", "guest", false));
    assert_error(&refusal, ERROR_NOT_ALLOWED,
                 "user 'guest' can only connect via localhost; to allow others, set loopback_users.guest = false");
    ring_pop(&node.loopback_users);
    cr_assert(can_log_in("guest", "guest", false));
}

/* ---- Permissions: ann acts on the queue "q" and the exchanges "x" and "y". ---- */

static struct client ann;
static struct call call;
static enum queue_type queue_type;

static void grant(const char *const patterns[ACCESS_COUNT])
{
    struct buffer description = {0};
    for (enum access access = 0; access < ACCESS_COUNT; access++)
        table_add_string(&description, bytes_of(access_name(access)), bytes_of(patterns[access]));
    node_command(&node, (struct command){COMMAND_PUT_PERMISSION, .vhost = BYTES("/"), .permission.user = BYTES("ann"),
                                         .permission.description = literal_keep(&description)});
}

static void admit_ann(void)
{
    struct buffer description = {0};
    user_describe_password(&description, BYTES("secret"), &(struct password_rules){0});
    put_user("ann", literal_keep(&description));
    grant((const char *[]){"", "", ""});
    node_login(&node, &ann, "ann", "secret");
}

static bool finish(bool started)
{
    bool done = node_finish(&node, &call, started);
    refusal = call.request.err;
    return done;
}

static bool declare_queue_with(const char *name, struct bytes arguments)
{
    struct name used;
    return finish(broker_declare_queue(&ann, queue_spec_of(name, queue_type, arguments), &used, call_begin(&call)));
}

static bool declare_queue(void)
{
    return declare_queue_with("q", NO_TABLE);
}

static bool declare_dead_lettering_queue(void)
{
    return declare_queue_with("new", TABLE(ENTRY("x-dead-letter-exchange", field_string("x"))));
}

static bool check_queue(void)
{
    return finish(broker_check_queue(&ann, BYTES("q"), call_begin(&call)));
}

static bool purge_queue(void)
{
    return finish(broker_purge_queue(&ann, BYTES("q"), call_begin(&call)));
}

static bool delete_queue(void)
{
    return finish(broker_delete_queue(&ann, BYTES("q"), (struct delete_conditions){0}, call_begin(&call)));
}

static bool attach(bool polls)
{
    struct sink sink;
    sink_init(&sink, 1);
    sink.consumer.mode = polls ? CONSUMER_PULL : CONSUMER_PUSH;
    bool attached = broker_attach(&ann, BYTES("q"), &sink.consumer, NO_TABLE, &refusal);
    sink_close(&sink);
    return attached;
}

static bool consume(void)
{
    return attach(false);
}

static bool get(void)
{
    return attach(true);
}

/* One route serves every call, so that a permission it has cached must be withdrawn too. */
static bool publish_to(struct bytes exchange)
{
    static struct route route = {.queues = {.item_size = sizeof(struct declared_queue *)}};
    struct message *message = message_compose(&(struct message_parts){.exchange = exchange, .routing_key = BYTES("q")},
                                              &(struct properties){0});
    bool routed = route_find(&route, &ann, &message, &refusal);
    message_release(message);
    return routed;
}

static bool publish(void)
{
    return publish_to(BYTES("x"));
}

static bool publish_by_name(void)
{
    return publish_to(BYTES(""));
}

static struct binding_names from_x_to(enum destination_kind kind)
{
    return (struct binding_names){BYTES("x"), kind, kind == DESTINATION_QUEUE ? BYTES("q") : BYTES("y"), BYTES("k"),
                                  NO_TABLE};
}

static bool bind_queue(void)
{
    return finish(broker_bind(&ann, from_x_to(DESTINATION_QUEUE), call_begin(&call)));
}

static bool unbind_queue(void)
{
    return finish(broker_unbind(&ann, from_x_to(DESTINATION_QUEUE), call_begin(&call)));
}

static bool bind_exchange(void)
{
    return finish(broker_bind(&ann, from_x_to(DESTINATION_EXCHANGE), call_begin(&call)));
}

static bool unbind_exchange(void)
{
    return finish(broker_unbind(&ann, from_x_to(DESTINATION_EXCHANGE), call_begin(&call)));
}

static bool declare_exchange_with(struct bytes name, struct bytes arguments)
{
    struct exchange_spec spec = {.name = name, .arguments = arguments};
    return finish(broker_declare_exchange(&ann, spec, BYTES("direct"), call_begin(&call)));
}

static bool declare_exchange(void)
{
    return declare_exchange_with(BYTES("x"), NO_TABLE);
}

static bool declare_exchange_with_alternate(void)
{
    return declare_exchange_with(BYTES("y"), TABLE(ENTRY("alternate-exchange", field_string("x"))));
}

static bool delete_exchange(void)
{
    return finish(broker_delete_exchange(&ann, BYTES("x"), false, call_begin(&call)));
}

/* In an order in which each finds what it needs. */
static const struct operation {
    const char *name;
    bool (*run)(void);
    const char *needs[ACCESS_COUNT]; /* The name that must match configure, write and read. */
    bool not_on_streams;
} operations[] = {
    {"declare a queue", declare_queue, .needs = {"q", NULL, NULL}},
    {"declare it again", declare_queue, .needs = {"q", NULL, NULL}},
    {"declare it passively", check_queue, .needs = {NULL, NULL, NULL}},
    {"declare an exchange", declare_exchange, .needs = {"x", NULL, NULL}},
    {"declare one with an alternate", declare_exchange_with_alternate, .needs = {"y", "x", "y"}},
    {"declare with dead-lettering", declare_dead_lettering_queue, {"new", "x", "new"}, .not_on_streams = true},
    {"bind a queue", bind_queue, .needs = {NULL, "q", "x"}},
    {"bind an exchange", bind_exchange, .needs = {NULL, "y", "x"}},
    {"publish", publish, .needs = {NULL, "x", NULL}},
    {"publish again", publish, .needs = {NULL, "x", NULL}},
    {"publish by name", publish_by_name, .needs = {NULL, "amq.default", NULL}},
    {"consume", consume, .needs = {NULL, NULL, "q"}},
    {"get", get, {NULL, NULL, "q"}, .not_on_streams = true},
    {"purge", purge_queue, {NULL, NULL, "q"}, .not_on_streams = true},
    {"unbind a queue", unbind_queue, .needs = {NULL, "q", "x"}},
    {"unbind an exchange", unbind_exchange, .needs = {NULL, "y", "x"}},
    {"delete an exchange", delete_exchange, .needs = {"x", NULL, NULL}},
    {"delete a queue", delete_queue, .needs = {"q", NULL, NULL}},
};

static const char *pattern_of(const char *before, const char *name, const char *after)
{
    struct buffer pattern = {0};
    buffer_format(&pattern, "%s%s%s", before, name, after);
    return escaped(literal_keep(&pattern));
}

static void expect_refusal_without(const struct operation *operation, enum access missing)
{
    const char *patterns[ACCESS_COUNT] = {".*", ".*", ".*"};
    patterns[missing] = pattern_of("^(?!", operation->needs[missing], "$)");
    grant(patterns);
    uint64_t commands = node.broker->topology->submitted;
    cr_assert_not(operation->run(), "ann may %s without %s access", operation->name, access_name(missing));
    cr_assert_eq(refusal.code, ERROR_DENIED);
    assert_contains(refusal.text, "%s access to ", access_name(missing));
    assert_contains(refusal.text, " '%s' in vhost '/' refused for user 'ann'", operation->needs[missing]);
    cr_assert_eq(node.broker->topology->submitted, commands);
}

TEST_ON_EVERY_TYPE(access, each_operation_needs_its_permissions_and_no_others)
{
    queue_type = type;
    admit_ann();
    for (const struct operation *operation = operations; operation < operations + LENGTH(operations); operation++) {
        if (operation->not_on_streams && type == QUEUE_STREAM)
            continue;
        const char *least[ACCESS_COUNT];
        for (enum access access = 0; access < ACCESS_COUNT; access++) {
            least[access] = operation->needs[access] ? pattern_of("^", operation->needs[access], "$") : "";
            if (operation->needs[access])
                expect_refusal_without(operation, access);
        }
        grant(least);
        cr_assert(operation->run(), "ann cannot %s: %s", operation->name, refusal.text);
    }
}

Test(access, a_refusal_does_not_tell_whether_the_queue_exists)
{
    admit_ann();
    bool (*const attempts[])(void) = {consume, get, purge_queue, delete_queue, bind_queue, publish};
    for (size_t i = 0; i < LENGTH(attempts); i++)
        cr_assert(!attempts[i]() && refusal.code == ERROR_DENIED, "%s", refusal.text);
}

Test(access, a_redrive_ends_when_its_user_may_no_longer_read)
{
    struct queue *origin = node_declare(&node, queue_spec_of("origin", QUEUE_CLASSIC, NO_TABLE));
    struct queue *dead = node_declare(&node, queue_spec_of("dead", QUEUE_CLASSIC, NO_TABLE));
    struct bytes death = TABLE(ENTRY("queue", field_string("origin")), ENTRY("reason", field_string("rejected")));
    struct bytes headers = TABLE(ENTRY("x-death", field_array(ARRAY(field_table(death)))));
    for (unsigned i = 0; i < 1000; i++) {
        struct message *letter = literal_message("key", headers, BYTES(""));
        queue_publish(dead, letter, (struct confirm_token){0});
        message_release(letter);
    }
    struct call call;
    struct mover *redrive =
        mover_start(&node.guest, BYTES("dead"), (struct move_selection){.count = UINT64_MAX}, call_begin(&call));
    while (queue_count(origin).ready == 0)
        cr_assert(node_step(&node));
    cr_assert(permission_put(principal_user(node.broker, node.guest.principal),
                             (struct permission_scope){.vhost = node.guest.vhost->name},
                             TABLE(ENTRY("write", field_string(".*"))), &refusal));
    cr_assert(!node_finish(&node, &call, true) && call.request.err.code == ERROR_DENIED);
    mover_end(redrive);
    cr_assert(queue_count(dead).ready > 0 && queue_count(dead).ready + queue_count(origin).ready == 1000);
}
