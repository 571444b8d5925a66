/* The target `bridge`: a node's shovels, links and mirrors connect to the node itself, through a relay that forges what
 * the far side says. The kind of the first step chooses the bridges. Each later step takes the place of one frame. */
#include "amqp/codec/frame.h"
#include "bridges/bridges.h"
#include "core/net/pipe.h"
#include "fuzz/conversation.h"

#define JSON(...) #__VA_ARGS__

enum { RUN_TIME = 3000 /* Milliseconds. */, DIALS_MAX = 20, RECORDED_MAX = 120 };

enum forgery {
    FORGE_FRAME, /* The payload gets its size. For AMQP it begins with a byte of type and two of channel. */
    FORGE_RAW,
    FORGE_NOTHING,
    FORGE_HANG_UP,
    FORGERY_COUNT,
};

/* clang-format off */
static const char *const scenarios[] = {
    JSON({"parameters": [{"vhost": "/", "component": "shovel", "name": "pull", "value": {
        "src-uri": "amqp://far", "src-queue": "q", "dest-uri": "amqp://", "dest-queue": "dead",
        "dest-add-forward-headers": true, "src-delete-after": "queue-length"}}]}),
    JSON({"parameters": [{"vhost": "/", "component": "shovel", "name": "push", "value": {
        "src-uri": "amqp://", "src-queue": "c", "dest-uri": "amqp://far", "dest-queue": "new"}}]}),
    JSON({"parameters": [{"vhost": "/", "component": "shovel", "name": "replay", "value": {
        "src-uri": "amqp://far", "src-queue": "s", "src-consumer-args": {"x-stream-offset": "first"},
        "dest-uri": "amqp://far", "dest-exchange": "x"}}]}),
    JSON({"parameters": [{"vhost": "/", "component": "federation-upstream", "name": "up", "value": {
        "uri": "amqp://far", "exchange": "amq.topic", "queue": "q"}}],
          "policies": [{"vhost": "/", "name": "f", "pattern": "^(x|dead)$",
                        "definition": {"federation-upstream": "up"}}]}),
    JSON({"parameters": [{"vhost": "/", "component": "stream-mirror", "name": "m", "value": {
        "src-uri": "rabbitmq-stream://far", "src-stream": "s", "dest-stream": "copy"}}]}),
};
/* clang-format on */

struct relay {
    struct link_user near_user, far_user;
    struct link *near, *far; /* To the bridge, and to the server. NULL once closed. */
    struct bridge_dial *dial;
    struct task connect;
    bool speaks_amqp;
};

static struct {
    struct bridge_host host;
    struct conversation conversation;
    struct relay relays[DIALS_MAX];
    size_t relay_count;
    struct scanner script;
    struct buffer *recording; /* Gets a step for each frame. May be NULL. */
    size_t frame_count;
} peer;

/* ---- The relay ---- */

static void close_relay(struct relay *relay)
{
    if (!relay->near)
        return;
    link_close(relay->near);
    link_close(relay->far);
    relay->near = relay->far = NULL;
}

static size_t pass_request(struct link_user *user, struct bytes input)
{
    buffer_add(link_output(CONTAINER_OF(user, struct relay, near_user)->far), input);
    return input.size;
}

static void record(struct bytes head, struct bytes body)
{
    struct buffer payload = {0};
    buffer_add(&payload, head);
    buffer_add(&payload, body);
    script_add(peer.recording, FORGE_FRAME, buffer_bytes(&payload));
    buffer_free(&payload);
}

static void forge(struct relay *relay, struct bytes frame, size_t head_size)
{
    struct buffer *out = link_output(relay->near);
    struct step step;
    enum forgery forgery = script_next(&peer.script, &step) ? step.kind % FORGERY_COUNT : FORGE_NOTHING;
    if (forgery == FORGE_NOTHING) {
        buffer_add(out, frame);
    } else if (forgery == FORGE_HANG_UP) {
        close_relay(relay);
    } else if (forgery == FORGE_RAW || step.payload.size < head_size) {
        buffer_add(out, step.payload);
    } else {
        buffer_add(out, (struct bytes){step.payload.data, head_size});
        buffer_add_long(out, bytes_skip(step.payload, head_size));
        if (relay->speaks_amqp)
            buffer_add_u8(out, FRAME_END);
    }
}

static size_t pass_answers(struct link_user *user, struct bytes input)
{
    struct relay *relay = CONTAINER_OF(user, struct relay, far_user);
    size_t used = 0, head_size = relay->speaks_amqp ? 3 : 0;
    while (relay->near) {
        struct scanner in = scanner_of(bytes_skip(input, used));
        struct bytes head = scan_bytes(&in, head_size), body = scan_long(&in);
        if (relay->speaks_amqp)
            scan_u8(&in);
        if (in.failed)
            break;
        size_t end = input.size - in.rest.size;
        if (peer.recording && peer.frame_count++ < RECORDED_MAX)
            record(head, body);
        forge(relay, (struct bytes){input.data + used, end - used}, head_size);
        used = end;
    }
    return used;
}

static void on_drained(struct link_user *user)
{
}

static void on_near_ended(struct link_user *user, const char *reason)
{
    close_relay(CONTAINER_OF(user, struct relay, near_user));
}

static void on_far_ended(struct link_user *user, const char *reason)
{
    close_relay(CONTAINER_OF(user, struct relay, far_user));
}

static void connect_relay(struct task *task)
{
    struct relay *relay = CONTAINER_OF(task, struct relay, connect);
    struct loop *loop = &peer.conversation.node->loop;
    struct link *bridge, *server;
    pipe_open(loop, 1, &bridge, &relay->near);
    pipe_open(loop, 2, &relay->far, &server);
    relay->near->user = &relay->near_user;
    relay->far->user = &relay->far_user;
    if (relay->speaks_amqp)
        amqp_server_accept(&peer.conversation.amqp, server);
    else
        stream_server_accept(&peer.conversation.streams, server);
    relay->dial->state = NULL;
    relay->dial->done(relay->dial, bridge, NULL);
}

/* Attempts beyond the limit are never answered. */
static void dial_relay(struct bridge_host *host, struct bridge_dial *dial, const struct uri *uri)
{
    dial->state = host;
    if (peer.relay_count == DIALS_MAX)
        return;
    struct relay *relay = dial->state = &peer.relays[peer.relay_count++];
    *relay = (struct relay){.near_user = {pass_request, on_drained, on_near_ended, NULL},
                            .far_user = {pass_answers, on_drained, on_far_ended, NULL},
                            .dial = dial,
                            .connect.run = connect_relay,
                            .speaks_amqp = uri->protocol == URI_AMQP};
    loop_defer(&peer.conversation.node->loop, &relay->connect);
}

static void cancel_dial(struct bridge_host *host, struct bridge_dial *dial)
{
    if (dial->state != host)
        task_cancel(&((struct relay *)dial->state)->connect);
    dial->state = NULL;
}

/* ---- The target ---- */

static void define_bridges(const char *definitions)
{
    struct buffer request = {0}, answer = {0};
    buffer_add(&request, BYTES("POST /api/definitions\n"));
    buffer_add(&request, bytes_of(definitions));
    int status = web_ask(&peer.conversation, true, buffer_bytes(&request), &answer);
    cr_assert(status / 100 == 2, "%s", escaped(buffer_bytes(&answer)));
    buffer_free(&request);
    buffer_free(&answer);
}

static void run_bridges(struct bytes script)
{
    struct node node;
    struct bridges bridges;
    struct step first;
    peer.script = scanner_of(script);
    if (!script_next(&peer.script, &first))
        return;
    populated_node_init(&node);
    node_start(&node);
    conversation_open(&peer.conversation, &node);
    define_bridges(scenarios[first.kind % LENGTH(scenarios)]);
    peer.host = (struct bridge_host){dial_relay, cancel_dial, .amqp = &peer.conversation.amqp};
    peer.relay_count = peer.frame_count = 0;
    bridges_open(&bridges, node.broker, &peer.host);
    node_pass_time(&node, RUN_TIME);
    bridges_close(&bridges);
    for (size_t i = 0; i < peer.relay_count; i++)
        close_relay(&peer.relays[i]);
    conversation_close(&peer.conversation);
    node_free(&node);
}

/* What the far side really says in each scenario. */
static void seed_bridges(void)
{
    enum { HANDSHAKE_FRAMES = 6 };
    for (size_t i = 0; i < LENGTH(scenarios); i++) {
        struct buffer seed = {0};
        script_add(&seed, (uint8_t)i, BYTES(""));
        peer.recording = &seed;
        run_bridges(pack("12", (int)i, 0));
        peer.recording = NULL;
        cr_assert(peer.frame_count > HANDSHAKE_FRAMES, "the bridges of scenario %zu do no work", i);
        fuzz_seed(&seed);
    }
}

const struct fuzz_target fuzz_bridge = {"bridge", run_bridges, seed_bridges, true};
