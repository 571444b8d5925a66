/* What queues do across nodes: dead letters, direct replies, exclusive queues, expiry and compaction. */
#include "broker/remote/reply_queue.h"
#include "simulation/trio.h"
#include "support/traffic.h"

TRIO_SUITE(queues);

Test(queues, a_classic_queue_serves_other_nodes_and_refuses_them_while_its_own_is_down)
{
    struct test_sender sender;
    struct sink sink;
    struct error err;
    trio_declare(&hosts[0], queue_spec_of("classic", QUEUE_CLASSIC, BYTES("")));
    struct queue *handle = trio_find(&hosts[1], "classic")->handle;
    test_sender_open(&sender, &hosts[1].node);
    sink_init(&sink, 10);
    cr_assert(queue_attach(handle, &sink.consumer, BYTES(""), &err));
    queue_resume(&sink.consumer);
    test_sender_publish(&sender, handle, (struct numbered){.number = 7, .size = 100});
    AWAIT(100, sender.confirmed == 1 && sink.received.count == 1);

    history_crash(&history, &hosts[0], SIM_KILL);
    test_sender_publish(&sender, handle, (struct numbered){.number = 8, .size = 100});
    AWAIT(100, sender.refused == 1 && sink.dropped);
    cr_assert(!queue_attach(handle, &sink.consumer, BYTES(""), &err) && err.code == ERROR_NOT_FOUND);

    sink_close(&sink);
    sink_init(&sink, 10);
    host_start(&hosts[0]);
    AWAIT(3000, host_is_ready(&hosts[0]));
    cr_assert(queue_attach(handle, &sink.consumer, BYTES(""), &err));
    queue_resume(&sink.consumer);
    AWAIT(100, sink.received.count == 1);
    cr_assert_str_eq(sink_text(&sink), "7*");
    sink_close(&sink);
    test_sender_close(&sender);
}

static void count_delivery(struct consumer *consumer, const struct delivery *delivery)
{
    RING_PUSH(&CONTAINER_OF(consumer, struct sink, consumer)->received, struct received) = (struct received){0};
}

Test(queues, a_direct_reply_crosses_nodes)
{
    struct sink sink;
    struct error err;
    struct route route = ROUTE_EMPTY;
    sink_init(&sink, 0);
    sink.consumer.options.no_ack = true;
    cr_assert(reply_queue_attach(&hosts[1].node.guest, &sink.consumer, &err));
    queue_resume(&sink.consumer);
    struct message_parts parts = {.routing_key = sink.consumer.queue->identity->spec.name, .body = BYTES("")};
    struct message *reply = message_compose(&parts, &(struct properties){0});
    size_t served;
    sink.consumer.ops = &(struct consumer_ops){
        .has_room = sink.consumer.ops->has_room, .deliver = count_delivery, .dropped = sink.consumer.ops->dropped};
    cr_assert(route_find(&route, &hosts[2].node.guest, &reply, &err) &&
              route_publish(&route, reply, (struct confirm_token){0}, &served));
    AWAIT(100, sink.received.count == 1);
    message_release(reply);
    route_free(&route);
    sink_close(&sink);
}

/* A queue on the first host whose messages expire after 100 ms into a classic queue on the third. */
static void declare_expiring(void)
{
    trio_declare(&hosts[2], queue_spec_of("target", QUEUE_CLASSIC, NO_TABLE));
    trio_declare(&hosts[0], queue_spec_of("source", QUEUE_CLASSIC,
                                          TABLE(ENTRY("x-message-ttl", field_int(100)),
                                                ENTRY("x-dead-letter-exchange", field_string("")),
                                                ENTRY("x-dead-letter-routing-key", field_string("target")))));
}

static void fill(struct host *host, const char *queue, uint64_t count)
{
    struct test_sender sender;
    test_sender_open(&sender, &host->node);
    for (uint64_t number = 0; number < count; number++)
        test_sender_publish(&sender, trio_find(host, queue)->handle,
                            (struct numbered){number, .size = NUMBERED_SIZE_MIN});
    AWAIT(1000, sender.confirmed == count);
    test_sender_close(&sender);
}

static struct queue_counts counts_of(const struct host *host, const char *queue)
{
    return queue_count(trio_find(host, queue)->local);
}

Test(queues, what_expires_while_its_node_is_down_reaches_a_classic_queue_on_another)
{
    declare_expiring();
    fill(&hosts[0], "source", 10);
    history_crash(&history, &hosts[0], SIM_POWER_CUT);
    world_run(world, 1000);
    host_start(&hosts[0]);
    AWAIT(3000, counts_of(&hosts[2], "target").ready == 10);
}

Test(queues, dead_letters_on_their_way_to_a_classic_queue_outlast_a_crash_of_its_node)
{
    declare_expiring();
    fill(&hosts[0], "source", 10);
    history_crash(&history, &hosts[2], SIM_POWER_CUT);
    world_run(world, 5000);
    host_start(&hosts[2]);
    AWAIT(3000, host_is_ready(&hosts[2]));
    AWAIT(3000, counts_of(&hosts[2], "target").ready == 10 && counts_of(&hosts[0], "source").dead_letters == 0);
}

Test(queues, a_dead_letter_target_that_never_answers_does_not_hold_up_the_source)
{
    declare_expiring();
    history_crash(&history, &hosts[2], SIM_KILL);
    fill(&hosts[0], "source", 9000);
    AWAIT(3000, counts_of(&hosts[0], "source").dead_letters == 9000);
}

Test(queues, an_exclusive_queue_goes_with_its_owner_although_a_deletion_of_it_has_timed_out)
{
    struct client owner;
    struct call call;
    struct name name;
    node_login(&hosts[0].node, &owner, "guest", "guest");
    struct queue_spec spec = {.name = BYTES("exclusive"), .exclusive = true};
    cr_assert(trio_finish(&call, broker_declare_queue(&owner, spec, &name, call_begin(&call))));
    for (unsigned i = 1; i < 3; i++)
        history_crash(&history, &hosts[i], SIM_KILL);
    world_run(world, 5000);
    cr_assert(broker_delete_queue(&owner, spec.name, (struct delete_conditions){0}, call_begin(&call)));
    client_close(&owner);
    cr_assert(!trio_finish(&call, true));
    host_start(&hosts[1]);
    AWAIT(5000, !hash_find(&hosts[0].node.guest.vhost->queues, spec.name));
}

Test(queues, a_clean_stop_of_the_leader_does_not_count_against_the_delivery_limit)
{
    struct sink sink;
    struct error err;
    trio_declare(&hosts[0], queue_spec_of("once", QUEUE_QUORUM, TABLE(ENTRY("x-delivery-limit", field_int(0)))));
    fill(&hosts[1], "once", 3);
    sink_init(&sink, 10);
    cr_assert(queue_attach(trio_find(&hosts[1], "once")->handle, &sink.consumer, NO_TABLE, &err));
    queue_resume(&sink.consumer);
    AWAIT(100, sink.received.count == 3);
    broker_stop(hosts[0].node.broker);
    world_run(world, 100);
    history_crash(&history, &hosts[0], SIM_KILL);
    AWAIT(1000, sink.received.count == 6);
    cr_assert_str_eq(sink_text(&sink), "0-2 0-2*");
    sink_close(&sink);
}

Test(queues, a_queue_expires_when_it_is_unused_and_not_when_its_leader_is_cut_off)
{
    struct sink sink;
    struct error err;
    trio_declare(&hosts[0], queue_spec_of("expiring", QUEUE_QUORUM, TABLE(ENTRY("x-expires", field_int(200)))));
    sink_init(&sink, 10);
    cr_assert(queue_attach(trio_find(&hosts[1], "expiring")->handle, &sink.consumer, NO_TABLE, &err));
    world_run(world, 2000);
    world_isolate(world, 0, true);
    world_run(world, 8000);
    world_heal(world);
    world_run(world, 5000);
    cr_assert(trio_find(&hosts[0], "expiring") && !sink.dropped);
    sink_close(&sink);
    AWAIT(1000, !trio_find(&hosts[1], "expiring"));
}

Test(queues, refused_messages_wait_for_a_dead_letter_target_only_within_the_cache)
{
    trio_declare(&hosts[2], queue_spec_of("numbered", QUEUE_CLASSIC, NO_TABLE));
    struct bytes arguments =
        TABLE(ENTRY("x-max-length", field_int(0)), ENTRY("x-overflow", field_string("reject-publish-dlx")),
              ENTRY("x-dead-letter-exchange", field_string("")));
    struct queue *full = trio_declare(&hosts[0], queue_spec_of("full", QUEUE_CLASSIC, arguments))->handle;
    history_crash(&history, &hosts[2], SIM_KILL);
    struct test_sender sender;
    test_sender_open(&sender, &hosts[0].node);
    for (uint64_t number = 0; number < 100; number++, world_run(world, 200))
        test_sender_publish(&sender, full, (struct numbered){number, .size = 4 * KIB});
    test_sender_close(&sender);
    const struct message_cache *cache = &hosts[0].node.broker->cache;
    cr_assert(cache->used > 0 && cache->used <= cache->budget + 5 * KIB);
}

/* It fills a segment, or else is a tombstone. */
static void publish_keyed(struct queue *stream, const char *key, bool deletes)
{
    struct message *plain = deletes ? message_create(&(struct message_parts){.properties = BYTES("\0\0")})
                                    : numbered_create((struct numbered){.size = 2000});
    struct message *message = message_with_headers(plain, TABLE(ENTRY("key", field_string(key))));
    queue_publish(stream, message, (struct confirm_token){0});
    message_release(message);
    message_release(plain);
    world_run(world, 200);
}

Test(queues, compaction_keeps_a_tombstone_for_a_member_that_was_added_after_it_began)
{
    struct bytes arguments = TABLE(
        ENTRY("x-initial-cluster-size", field_long(1)), ENTRY("x-stream-max-segment-size-bytes", field_long(1000)),
        ENTRY("x-stream-compaction-header", field_string("key")), ENTRY("x-stream-compaction-grace", field_long(0)));
    struct queue *stream = trio_declare(&hosts[0], queue_spec_of("keyed", QUEUE_STREAM, arguments))->local;
    stream->host->compacting = true; /* As if another stream had the turn. */
    publish_keyed(stream, "a", false);
    publish_keyed(stream, "a", true);
    publish_keyed(stream, "b", false);
    world_run(world, 10000);

    world_isolate(world, 2, true);
    struct command command = {.kind = COMMAND_MOVE_MEMBER,
                              .move.queue_id = stream->identity->id,
                              .move.member = host_id(&hosts[2]),
                              .flags = FLAG_ADD};
    topology_submit(hosts[0].node.broker, command, NULL);
    world_run(world, 500);
    stream->host->compacting = false;
    world_run(world, 10000);
    cr_assert_eq(queue_count(stream).ready, 2);
    world_heal(world);
    AWAIT(100000, queue_count(stream).ready == 1);
}
