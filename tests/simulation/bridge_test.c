/* Shovels, mirrors and a federation link in both directions between a cluster of three and a lone broker, under
 * kills, power cuts, pauses and partitions at either end. LEVERET_SEED and LEVERET_SEEDS choose the seeds. */
#include <inttypes.h>

#include "broker/ops/admin.h"
#include "simulation/world.h"
#include "support/campaign.h"
#include "support/traffic.h"

enum { LONE = 3, ROUNDS = 6, BATCH = 40, PATIENCE = 300000 };

#define CLUSTER_URIS "['amqp://host0?heartbeat=2', 'amqp://host1?heartbeat=2', 'amqp://host2?heartbeat=2']"
#define LONE_URI "'amqp://host3?heartbeat=2'"
#define CLUSTER_STREAM_URIS                                                                                            \
    "['rabbitmq-stream://host0?heartbeat=2', 'rabbitmq-stream://host1?heartbeat=2', "                                  \
    "'rabbitmq-stream://host2?heartbeat=2']"

/* The messages of a path are published to `from`, and end in `to`. */
static const struct path {
    const char *from, *to;
    unsigned from_host, to_host, runner;
    const char *component, *value;
} paths[] = {
    {"pulled", "pulled.end", LONE, 0, 0, "shovel", "{'src-uri': " LONE_URI ", 'dest-uri': 'amqp://', %s}"},
    {"pushed", "pushed.end", 0, LONE, 0, "shovel", "{'src-uri': 'amqp://', 'dest-uri': " LONE_URI ", %s}"},
    {"taken", "taken.end", 0, LONE, LONE, "shovel", "{'src-uri': " CLUSTER_URIS ", 'dest-uri': 'amqp://', %s}"},
    {"given", "given.end", LONE, 0, LONE, "shovel", "{'src-uri': 'amqp://', 'dest-uri': " CLUSTER_URIS ", %s}"},
    {"mirrored-in", "mirrored-in.end", LONE, 0, 0, "stream-mirror",
     "{'src-uri': 'rabbitmq-stream://host3?heartbeat=2', %s}"},
    {"mirrored-out", "mirrored-out.end", 0, LONE, LONE, "stream-mirror", "{'src-uri': " CLUSTER_STREAM_URIS ", %s}"},
    {"federation: amq.fanout -> cluster", "federated.end", LONE, 0, 0, "federation-upstream",
     "{'uri': " LONE_URI ", 'prefetch-count': 8, 'queue-type': 'quorum'}"},
};

static struct world world;
static uint64_t seed;

#define AWAIT(condition)                                                                                               \
    for (uint64_t deadline = world.now + PATIENCE; !(condition); world_run(&world, 5))                                 \
    cr_assert_lt(world.now, deadline, "seed %" PRIu64 ": never: %s", seed, #condition)

static void finish(struct call *call, bool started)
{
    if (started)
        AWAIT(call->done);
    cr_assert(started && !request_failed(&call->request), "%s", call->request.err.text);
}

static bool is_mirror(const struct path *path)
{
    return strcmp(path->component, "stream-mirror") == 0;
}

static void declare(unsigned host, const char *name, enum queue_type type)
{
    struct call call;
    struct queue_spec spec = queue_spec_of(name, type, NO_TABLE);
    finish(&call, broker_declare_queue(&world.hosts[host].node.guest, spec, &(struct name){0}, call_begin(&call)));
}

static void define(const struct path *path)
{
    char *queues = xformat(is_mirror(path) ? "'src-stream': '%s', 'dest-stream': '%s'"
                                           : "'src-queue': '%s', 'dest-queue': '%s', 'src-prefetch-count': 8",
                           path->from, path->to);
    char *text = xformat(path->value, queues);
    for (char *quote; (quote = strchr(text, '\''));)
        *quote = '"';
    struct broker *broker = world.hosts[path->runner].node.broker;
    struct parameter_names names = {BYTES("/"), bytes_of(path->component), bytes_of(path->to)};
    struct buffer notes = {0};
    struct call call;
    struct request *request = call_begin(&call);
    json_t *value = document_parse(bytes_of(text), &request->err);
    finish(&call, definition_prepare(broker, names, value, BYTES("guest"), &notes, &request->err) &&
                      admin_put_parameter(broker, names, bytes_of(text), buffer_bytes(&notes), request));
    json_decref(value);
    buffer_free(&notes);
    free(text);
    free(queues);
}

static void federate(void)
{
    struct node *node = &world.hosts[0].node;
    struct call call;
    struct binding_names binding = {BYTES("amq.fanout"), DESTINATION_QUEUE, BYTES("federated.end"), BYTES(""),
                                    NO_TABLE};
    finish(&call, broker_bind(&node->guest, binding, call_begin(&call)));
    struct policy_spec spec = {BYTES("fanout"), BYTES("exchanges"),
                               TABLE(ENTRY("federation-upstream-set", field_string("all"))), 0};
    finish(&call, admin_put_policy(node->broker, (struct policy_names){POLICY_PLAIN, BYTES("/"), BYTES("federate")},
                                   &spec, call_begin(&call)));
}

static bool all_are_ready(void)
{
    for (unsigned i = 0; i <= LONE; i++)
        if (!host_is_ready(&world.hosts[i]) ||
            !cluster_supports(&world.hosts[i].node.broker->cluster, FEATURE_VERSION_2))
            return false;
    return true;
}

static void start_hosts(void)
{
    world_init(&world, seed, LONE + 1, LONE);
    world.delay_max = 1 + (unsigned)seeded_below(&world.random, 10);
    world.hosts[LONE].node.options.dialer = NULL;
    world.hosts[LONE].node.options.peers = NULL;
    for (unsigned i = 0; i <= LONE; i++) {
        world.hosts[i].node.options.cluster_name = i == LONE ? "lone" : "cluster";
        host_start(&world.hosts[i]);
    }
    AWAIT(all_are_ready());
}

static void set_up(void)
{
    start_hosts();
    for (const struct path *path = paths; path < paths + LENGTH(paths); path++) {
        enum queue_type type = is_mirror(path) ? QUEUE_STREAM : QUEUE_QUORUM;
        if (strcmp(path->component, "federation-upstream") != 0)
            declare(path->from_host, path->from, type);
        declare(path->to_host, path->to, type);
        define(path);
    }
    federate();
    AWAIT(node_queue(&world.hosts[LONE].node, paths[LENGTH(paths) - 1].from));
}

static void publish_batches(uint64_t first)
{
    struct test_sender senders[LENGTH(paths)];
    for (size_t i = 0; i < LENGTH(paths); i++) {
        struct node *node = &world.hosts[paths[i].from_host].node;
        test_sender_open(&senders[i], node);
        for (uint64_t number = first; number < first + BATCH; number++)
            test_sender_publish(&senders[i], node_queue(node, paths[i].from), (struct numbered){number, .size = 200});
    }
    for (size_t i = 0; i < LENGTH(paths); i++) {
        AWAIT(senders[i].confirmed == BATCH);
        test_sender_close(&senders[i]);
    }
}

static void strike(void)
{
    unsigned number = (unsigned)seeded_below(&world.random, LONE + 1), kind = (unsigned)seeded_below(&world.random, 5);
    struct host *host = &world.hosts[number];
    world_run(&world, seeded_below(&world.random, 10 * world.delay_max));
    if (kind < 2)
        host_crash(host, kind ? SIM_KILL : SIM_POWER_CUT);
    else if (kind == 2)
        world_isolate(&world, number, true);
    else if (kind == 3)
        host->paused = true;
    else
        host_reset_links(host);
    world_run(&world, seeded_below(&world.random, seeded_one_in(&world.random, 2) ? 1000 : 15000));
    world_heal(&world);
    if (!host_is_up(host))
        host_start(host);
    AWAIT(all_are_ready());
}

static bool has_all_in_order(const struct path *path, const struct sink *sink, uint64_t count)
{
    uint64_t next = 0;
    for (size_t id = 0; id < sink->received.count; id++) {
        cr_assert_leq(sink_at(sink, id)->number, next, "seed %" PRIu64 ", %s: %s", seed, path->to, sink_text(sink));
        /* A mirror repeats nothing, and keeps the offsets. */
        cr_assert(!is_mirror(path) || (sink_at(sink, id)->number == id && sink_at(sink, id)->offset == id),
                  "seed %" PRIu64 ", %s: %s", seed, path->to, sink_text(sink));
        next += sink_at(sink, id)->number == next;
    }
    return next == count;
}

static void verify(const struct path *path, uint64_t count)
{
    struct sink sink;
    struct error err;
    sink_init(&sink, UINT16_MAX);
    cr_assert(queue_attach(node_queue(&world.hosts[path->to_host].node, path->to), &sink.consumer,
                           is_mirror(path) ? TABLE(ENTRY("x-stream-offset", field_string("first"))) : NO_TABLE, &err));
    queue_resume(&sink.consumer);
    AWAIT(has_all_in_order(path, &sink, count));
    sink_close(&sink);
}

Test(bridges, lose_nothing_and_keep_the_order_under_faults_at_either_end)
{
    uint64_t first = campaign_setting("LEVERET_SEED", 1), count = campaign_setting("LEVERET_SEEDS", 10);
    numbered_may_be_readdressed = true;
    for (seed = first; seed < first + count; seed++) {
        set_up();
        for (uint64_t round = 0; round < ROUNDS; round++) {
            publish_batches(round * BATCH);
            strike();
            world_run(&world, 15000);
        }
        for (size_t i = 0; i < LENGTH(paths); i++)
            verify(&paths[i], (uint64_t)ROUNDS * BATCH);
        world_free(&world);
    }
}

static void publish_to_stream(struct range numbers)
{
    struct node *node = &world.hosts[LONE].node;
    struct test_sender sender;
    test_sender_open(&sender, node);
    for (uint64_t number = numbers.first; number < numbers.end; number++)
        test_sender_publish(&sender, node_queue(node, "events"), (struct numbered){number, .size = 200});
    AWAIT(sender.confirmed == numbers.end - numbers.first);
    test_sender_close(&sender);
}

Test(bridges, a_shovel_reads_a_shorter_stream_that_was_declared_anew_while_it_was_cut_off)
{
    static const struct path path = {"events",
                                     "events.end",
                                     LONE,
                                     0,
                                     0,
                                     "shovel",
                                     "{'src-uri': " LONE_URI
                                     ", 'dest-uri': 'amqp://', 'src-consumer-args': {'x-stream-offset': 'first'}, %s}"};
    struct call call;
    numbered_may_be_readdressed = true;
    start_hosts();
    declare(LONE, path.from, QUEUE_STREAM);
    declare(0, path.to, QUEUE_QUORUM);
    publish_to_stream((struct range){0, 10});
    define(&path);
    verify(&path, 10);

    world_isolate(&world, LONE, true);
    world_run(&world, 15000);
    finish(&call, broker_delete_queue(&world.hosts[LONE].node.guest, bytes_of(path.from), (struct delete_conditions){0},
                                      call_begin(&call)));
    declare(LONE, path.from, QUEUE_STREAM);
    publish_to_stream((struct range){10, 13});
    world_heal(&world);
    verify(&path, 13);
    world_free(&world);
}
