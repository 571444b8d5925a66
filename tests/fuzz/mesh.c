/* Three nodes found a cluster, serve clients, lose a member and take it back. A step replaces one of the frames that
 * they send each other on the way:
 *
 *   kind: if it is odd, the frame is also sent as it was      payload: u16 which frame | the frame
 */
#include "fuzz/conversation.h"
#include "fuzz/fatal_trap.h"
#include "simulation/world.h"

enum { HOST_COUNT = 3, START_PATIENCE = 3000 };

static struct world world;
static struct conversation conversations[HOST_COUNT];
static struct bytes script;
static unsigned frame_count;
static bool is_sowing;

/* One seed for each service, first byte and rough size. */
static void seed_frame(struct bytes frame)
{
    static bool seen[MESH_SERVICE_COUNT][UINT8_MAX + 1][16];
    bool *shape = &seen[frame.data[0]][frame.size > 1 ? frame.data[1] : 0][MIN(frame.size / 16, 15)];
    if (*shape)
        return;
    *shape = true;
    struct buffer seed = {0};
    script_add(&seed, 0, pack("2r", frame_count, frame));
    fuzz_seed(&seed);
}

static void add_frame(struct buffer *out, struct bytes frame)
{
    bool is_kept = true;
    struct step step;
    for (struct scanner in = scanner_of(script); script_next(&in, &step);) {
        if (step.payload.size < 2 || load_u16(step.payload.data) != frame_count)
            continue;
        buffer_add_long(out, bytes_skip(step.payload, 2));
        is_kept = step.kind % 2;
    }
    if (is_kept)
        buffer_add_long(out, frame);
}

static void tamper(struct buffer *packet)
{
    struct buffer out = {0};
    for (struct scanner in = scanner_of(buffer_bytes(packet)); in.rest.size; frame_count++) {
        struct bytes frame = scan_long(&in);
        if (is_sowing)
            seed_frame(frame);
        add_frame(&out, frame);
    }
    buffer_free(packet);
    *packet = out;
}

static void pass_world_time(struct conversation *conversation, uint64_t milliseconds)
{
    world_run(&world, milliseconds);
}

static void start_host(unsigned number)
{
    host_start(&world.hosts[number]);
    conversation_open(&conversations[number], &world.hosts[number].node);
    conversations[number].pass_time = pass_world_time;
    conversations[number].trusts_node = false;
}

static void stop_host(unsigned number)
{
    conversation_close(&conversations[number]);
    host_crash(&world.hosts[number], SIM_KILL);
}

static void ask(unsigned host, const char *request)
{
    int status = web_ask(&conversations[host], true, bytes_of(request), NULL);
    cr_assert(!is_sowing || status / 100 == 2, "%s: %d", request, status);
}

static void serve(void)
{
    static struct buffer traffic;
    if (traffic.size == 0) {
        amqp_add_traffic(&traffic);
        stream_add_traffic(&traffic);
    }
    ask(0, "PUT /api/queues/%2F/c\n{\"durable\":true}");
    ask(0, "PUT /api/queues/%2F/q\n{\"durable\":true,\"arguments\":{\"x-queue-type\":\"quorum\","
           "\"x-deduplication-window\":9000,\"x-deduplication-header\":\"key\"}}");
    ask(0, "PUT /api/queues/%2F/s\n{\"durable\":true,\"arguments\":{\"x-queue-type\":\"stream\"}}");
    ask(0, "PUT /api/exchanges/%2F/later\n{\"type\":\"fanout\"}");
    stop_host(2);
    conversation_play(&conversations[1], buffer_bytes(&traffic));
    start_host(2);
    world_run(&world, 500);
    ask(1, "GET /api/queues");
    ask(0, "GET /api/connections");
    ask(1, "POST /api/queues/%2F/q/peek\n{\"count\":1}");
    ask(1, "POST /api/queues/%2F/c/get\n{\"count\":1,\"ackmode\":\"ack_requeue_true\",\"encoding\":\"auto\"}");
    ask(1, "DELETE /api/queues/%2F/c/contents");
    ask(0, "PUT /api/node/maintenance");
    stop_host(0);
    world_run(&world, 500);
}

static void live(void *context)
{
    for (unsigned i = 0; i < HOST_COUNT; i++)
        start_host(i);
    while (world.now < START_PATIENCE && !(world.hosts[0].ready.done && world.hosts[1].ready.done))
        world_run(&world, 10);
    if (world.now < START_PATIENCE)
        serve();
    for (unsigned i = 0; i < HOST_COUNT; i++)
        if (host_is_up(&world.hosts[i]))
            stop_host(i);
}

static void run(struct bytes input)
{
    script = input;
    frame_count = 0;
    world_init(&world, 1, HOST_COUNT, HOST_COUNT);
    world.delay_max = 0;
    world.tamper = tamper;
    world.without_guests = true;
    if (fatal_trap_run(live, NULL)) {
        cr_assert(!is_sowing, "a node stops although nothing was changed");
        for (unsigned i = 0; i < HOST_COUNT; i++)
            fatal_trap_abandon(&world.hosts[i].node);
    }
    world_free(&world);
}

static void add_seeds(void)
{
    is_sowing = true;
    run(BYTES(""));
    is_sowing = false;
}

const struct fuzz_target fuzz_mesh = {"mesh", run, add_seeds, true};
