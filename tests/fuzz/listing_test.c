/* What the HTTP API shows in states that a real broker passes through too quickly to be asked. */
#include "fuzz/conversation.h"
#include "support/fixture.h"

/* More keys than one slice of a bulk delete frees. */
enum { KEY_COUNT = 1500 };

static struct conversation conversation;

static void set_up(void)
{
    fixture_begin();
    conversation_open(&conversation, &node);
}

static void tear_down(void)
{
    conversation_close(&conversation);
    fixture_end();
}

TestSuite(listing, .init = set_up, .fini = tear_down);

static const char *ask(const char *request, int status)
{
    struct buffer answer = {0};
    cr_assert_eq(web_ask(&conversation, true, bytes_of(request), &answer), status, "%s", request);
    buffer_add_u8(&answer, 0);
    return (const char *)literal_keep(&answer).data;
}

static void bind_wide(enum destination_kind kind, const char *destination, const char *key)
{
    struct call call;
    struct binding_names names = {BYTES("wide"), kind, bytes_of(destination), bytes_of(key), NO_TABLE};
    cr_assert(node_finish(&node, &call, broker_bind(&node.guest, names, call_begin(&call))));
}

static void bind_wide_to_both(const char *key)
{
    bind_wide(DESTINATION_QUEUE, "q", key);
    bind_wide(DESTINATION_EXCHANGE, "amq.direct", key);
}

/* Bindings are freed in the order in which they were made, so those with the key "old-last" are left. */
static void leave_wide_half_freed(void)
{
    struct call call;
    struct bulk_deletes *bulk_deletes = &node.broker->bulk_deletes;
    cr_assert(broker_delete_exchange(&node.guest, BYTES("wide"), false, call_begin(&call)));
    while (bulk_deletes->exchanges.count == 0)
        cr_assert(node_step(&node));
    node_step(&node);
    task_cancel(&bulk_deletes->job.task);
    cr_assert(node_finish(&node, &call, true));
    cr_assert_eq(bulk_deletes->exchanges.count, 1);
}

static const char *const listings[] = {
    "GET /api/bindings",
    "GET /api/bindings/%2F",
    "GET /api/bindings/%2F/e/wide/q/q",
    "GET /api/bindings/%2F/e/wide/e/amq.direct",
    "GET /api/queues/%2F/q/bindings",
    "GET /api/exchanges/%2F/wide/bindings/source",
    "GET /api/exchanges/%2F/amq.direct/bindings/destination",
    "GET /api/definitions",
};

Test(listing, the_bindings_of_a_deleted_exchange_are_left_out_while_they_are_being_freed)
{
    fixture_declare("q", QUEUE_CLASSIC);
    ask("PUT /api/exchanges/%2F/wide\n{\"type\": \"direct\"}", 201);
    for (unsigned i = 0; i < KEY_COUNT; i++) {
        char *key = xformat("old-%u", i);
        bind_wide_to_both(key);
        free(key);
    }
    bind_wide_to_both("old-last");
    ask("GET /api/bindings/%2F/e/wide/q/q/old-last", 200);
    leave_wide_half_freed();
    cr_assert_null(strstr(ask("GET /api/bindings", 200), "wide"));

    /* With a namesake, the routes that name the exchange get as far as the bindings. */
    ask("PUT /api/exchanges/%2F/wide\n{\"type\": \"direct\"}", 201);
    bind_wide_to_both("new-key");
    for (size_t i = 0; i < LENGTH(listings); i++) {
        const char *answer = ask(listings[i], 200);
        cr_assert(strstr(answer, "new-key") && !strstr(answer, "old-"), "%s", listings[i]);
    }
    ask("GET /api/bindings/%2F/e/wide/q/q/old-last", 404);
    ask("DELETE /api/bindings/%2F/e/wide/q/q/old-last", 404);
}
