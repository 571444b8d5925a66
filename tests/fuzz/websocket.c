/* A WebSocket's request and frames, for a user that sends back all that it gets. */
#include "core/http/websocket.h"

#include "core/base/named_value.h"
#include "fuzz/fuzz.h"

enum socket_act { SEND, SEND_BYTES, PAUSE, STALL, FLOOD, HANG_UP, CLOSE, WAIT, SOCKET_ACT_COUNT };

struct echo_run {
    struct loop loop;
    struct link inner;
    struct buffer input;
    bool is_open, is_reading, is_stalled, has_hung_up, has_answered;
    struct link *outer; /* NULL before the upgrade and after the close. */
    struct link_user user;
    bool is_paused;
    uint64_t echoed_size, payload_size;
};

/* ---- The user ---- */

static void close_outer(struct echo_run *run)
{
    link_close(run->outer);
    run->outer = NULL;
}

static void echo(struct echo_run *run, struct bytes message)
{
    buffer_add(link_output(run->outer), message);
    link_end_message(run->outer);
    run->echoed_size += message.size;
}

/* An odd byte is left, so that it is offered again. */
static size_t on_receive(struct link_user *user, struct bytes input)
{
    struct echo_run *run = CONTAINER_OF(user, struct echo_run, user);
    cr_assert(run->outer && !run->is_paused, "the user is given input that it has not asked for");
    input.size -= input.size % 2;
    if (input.size)
        echo(run, input);
    if (bytes_start_with(input, BYTES("quit")))
        close_outer(run);
    return input.size;
}

static void on_drained(struct link_user *user)
{
    cr_assert(CONTAINER_OF(user, struct echo_run, user)->outer, "the user is called after the close");
}

static void on_ended(struct link_user *user, const char *reason)
{
    close_outer(CONTAINER_OF(user, struct echo_run, user));
}

static void accept_outer(void *context, struct link *link)
{
    struct echo_run *run = context;
    run->outer = link;
    link->user = &run->user;
}

/* ---- The socket ---- */

static void flush(struct link *link)
{
}

static void set_reading(struct link *link, bool reading)
{
    CONTAINER_OF(link, struct echo_run, inner)->is_reading = reading;
}

static void close_inner(struct link *link)
{
    struct echo_run *run = CONTAINER_OF(link, struct echo_run, inner);
    cr_assert(run->is_open, "the link is closed twice");
    run->is_open = false;
}

static void check_frames(struct echo_run *run, struct bytes output)
{
    enum { FINAL = 0x80, TEXT = 1, BINARY = 2, CLOSING = 8, PONG = 10 };
    for (struct scanner in = scanner_of(output); in.rest.size;) {
        uint8_t opcode = scan_u8(&in) ^ FINAL, size = scan_u8(&in);
        struct bytes payload = scan_bytes(&in, size == 127 ? scan_u64(&in) : size == 126 ? scan_u16(&in) : size);
        cr_assert(!in.failed && size < 128, "the broker sent a broken frame");
        cr_assert(opcode != TEXT || bytes_utf8_prefix(payload) == payload.size, "a text is not UTF-8");
        if (opcode == TEXT || opcode == BINARY)
            run->payload_size += payload.size;
        else
            cr_assert(size < 126 && (opcode == PONG || (opcode == CLOSING && in.rest.size == 0)), "a wrong frame");
    }
}

static void take_output(struct echo_run *run)
{
    struct bytes output = buffer_bytes(&run->inner.output);
    bool was_congested = link_congested(&run->inner);
    if (output.size && !run->has_answered) {
        const uint8_t *blank = memmem(output.data, output.size, "\r\n\r\n", 4);
        cr_assert(blank && bytes_start_with(output, BYTES("HTTP/1.1 ")), "the broker sent no HTTP answer");
        bool is_upgraded = bytes_start_with(output, BYTES("HTTP/1.1 101"));
        output = bytes_skip(output, is_upgraded ? (size_t)(blank + 4 - output.data) : output.size);
        run->has_answered = true;
    }
    check_frames(run, output);
    buffer_free(&run->inner.output);
    run->inner.flush_due = false;
    if (was_congested && run->is_open)
        run->inner.user->drained(run->inner.user);
}

static void settle(struct echo_run *run)
{
    if (run->is_open && run->is_reading && !run->has_hung_up)
        buffer_consume(&run->input, run->inner.user->receive(run->inner.user, buffer_bytes(&run->input)));
    loop_run(&run->loop);
    if (!run->is_stalled)
        take_output(run);
}

static void hang_up(struct echo_run *run)
{
    if (run->is_open && !run->has_hung_up)
        run->inner.user->ended(run->inner.user, "it hung up");
    run->has_hung_up = true;
    loop_run(&run->loop);
    cr_assert(!run->is_open, "a connection outlives its client");
}

static void play(struct echo_run *run, enum socket_act act, struct bytes payload)
{
    /* It is not UTF-8 from its first byte, which saves checking the rest. */
    static const uint8_t filler[LINK_OUTPUT_HIGH] = {0xFF};
    if (act == SEND)
        buffer_add(&run->input, payload);
    for (size_t i = 0; act == SEND_BYTES && i < MIN(payload.size, 256); i++) {
        buffer_add_u8(&run->input, payload.data[i]);
        settle(run);
    }
    if (act == PAUSE && run->outer) {
        run->is_paused = !run->is_paused;
        link_set_reading(run->outer, !run->is_paused);
    }
    if (act == FLOOD && run->outer && run->echoed_size < 2 * sizeof filler)
        echo(run, (struct bytes){filler, sizeof filler});
    if (act == HANG_UP)
        hang_up(run);
    if (act == CLOSE && run->outer)
        close_outer(run);
    run->is_stalled ^= act == STALL;
    run->loop.now += act == WAIT ? 6000 : 0;
    settle(run);
}

static void run_script(struct bytes script)
{
    static const struct link_ops ops = {.flush = flush, .set_reading = set_reading, .close = close_inner};
    struct echo_run run = {.inner = {.ops = &ops, .peer.v4.sin_family = AF_INET, .local.v4.sin_family = AF_INET},
                           .is_open = true,
                           .is_reading = true,
                           .user = {.receive = on_receive, .drained = on_drained, .ended = on_ended}};
    /* The script's size picks the options. */
    bool is_strict = script.size % 2;
    struct ring origins = RING_OF(struct named_value);
    if (script.size % 3 == 0)
        named_values_add(&origins, BYTES("1"), BYTES("http://127.0.0.2:80/"));
    struct websocket_server server = {
        &run.loop, {"/ws", "a b", is_strict, !is_strict, !is_strict, &origins, 10000}, accept_outer, .context = &run};
    struct step step;
    loop_init(&run.loop);
    websocket_server_init(&server);
    websocket_server_accept(&server, &run.inner);
    for (struct scanner in = scanner_of(script); script_next(&in, &step);)
        play(&run, step.kind % SOCKET_ACT_COUNT, step.payload);
    hang_up(&run);
    take_output(&run);
    cr_assert(run.payload_size == run.echoed_size, "output has been lost");
    websocket_server_close(&server);
    named_values_clear(&origins);
    buffer_free(&run.input);
    loop_free(&run.loop);
}

static void add_seeds(void)
{
    static const char request[] = "GET /ws?q HTTP/1.1\r\nHost: [::1]:1\r\nUpgrade: websocket\r\n"
                                  "Connection: keep-alive, Upgrade\r\nSec-WebSocket-Version: 13\r\n"
                                  "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: c, b\r\n"
                                  "Origin: http://127.0.0.2:80\r\nAuthorization: Basic dTpw\r\n\r\n";
    static const uint8_t large[200];
    for (enum socket_act act = 0; act < SOCKET_ACT_COUNT; act++) {
        struct buffer script = {0};
        script_add(&script, SEND, pack("t114t", request, 0x82, 0x83, 0x01020304, "abc"));
        script_add(&script, SEND_BYTES, pack("114t", 0x02, 0x82, 0, "de"));
        script_add(&script, SEND, pack("114t", 0x89, 0x84, 0, "ping"));
        script_add(&script, (uint8_t)act, BYTES(""));
        script_add(&script, FLOOD, BYTES(""));
        script_add(&script, SEND, pack("1124r", 0x80, 0xFE, 200, 7, (struct bytes){large, sizeof large}));
        script_add(&script, (uint8_t)act, BYTES(""));
        script_add(&script, SEND, pack("114t", 0x81, 0x85, 0, act % 2 ? "xquit" : "texts"));
        script_add(&script, SEND, pack("1142", 0x88, 0x82, 0, 1000));
        fuzz_seed(&script);
    }
}

const struct fuzz_target fuzz_websocket = {"websocket", run_script, add_seeds, true};
