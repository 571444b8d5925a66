/* Shared groups, at moments that a client cannot choose. */
#include "support/fixture.h"
#include "support/publish_batches.h"

NODE_SUITE(shared_group);

/* Nothing commits meanwhile. */
static void join(struct sink *sink, const char *mode, uint16_t prefetch)
{
    struct bytes arguments =
        TABLE(ENTRY("x-stream-group", field_string("g")), ENTRY("x-stream-group-mode", field_string(mode)),
              ENTRY("x-stream-offset", field_string("first")));
    struct error err;
    sink_init(sink, prefetch);
    cr_assert(queue_attach(node_queue(&node, "s"), &sink->consumer, arguments, &err), "%s", err.text);
    queue_resume(&sink->consumer);
}

Test(shared_group, a_name_can_be_used_again_before_its_deletion_has_committed)
{
    struct queue *stream = fixture_declare("s", QUEUE_STREAM);
    struct sink sink;
    struct query deletion;
    traffic_fill(&node, "s", (struct range){0, 2}, 100);
    join(&sink, "shared", 10);
    node_settle(&node);
    sink_close(&sink);

    batches_ask(&deletion, stream, QUERY_FORGET_GROUP, "g");
    join(&sink, "single", 10);
    sink_close(&sink);
    join(&sink, "shared", 10);
    node_settle(&node);
    batches_take_answer(&deletion);
    cr_assert_str_eq(sink_text(&sink), "0-1");
    sink_close(&sink);
}
