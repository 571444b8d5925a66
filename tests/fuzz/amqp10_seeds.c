/* Conversations of AMQP 1.0 that use every performative and every kind of link. */
#include "fuzz/conversation.h"
#include "protocols/amqp10/composite.h"

static struct buffer *out;
static int channel;
static uint32_t next_delivery;

/* ---- Values ---- */

#define NIL BYTES("\x40")
#define YES BYTES("\x41")
#define NO BYTES("\x42")
#define VALUES(...) (const struct bytes[]){__VA_ARGS__}, LENGTH(((const struct bytes[]){__VA_ARGS__}))
#define LIST(...) container(AMQP10_LIST, VALUES(__VA_ARGS__))
#define MAP(...) container(AMQP10_MAP, VALUES(__VA_ARGS__))
#define COMPOSITE(type, ...) described(type, LIST(__VA_ARGS__))

static struct bytes number(uint32_t value)
{
    return pack("14", AMQP10_UINT, value);
}

static struct bytes text(const char *value)
{
    return pack("1s", AMQP10_STRING, value);
}

static struct bytes symbol(const char *value)
{
    return pack("1s", AMQP10_SYMBOL, value);
}

static struct bytes described(int code, struct bytes value)
{
    return pack("111r", AMQP10_DESCRIBED, AMQP10_ULONG_SMALL, code, value);
}

static struct bytes container(enum amqp10_code code, const struct bytes *values, size_t count)
{
    struct buffer all = {0};
    struct list_writer list = list_writer_begin(&all, code);
    for (size_t i = 0; i < count; i++)
        write_encoded(&list, values[i]);
    list_writer_end(&list);
    return literal_keep(&all);
}

struct bytes amqp10_sample_message(const char *to, const char *subject)
{
    return pack("rrrrrr", COMPOSITE(SECTION_HEADER, YES, BYTES("\x50\5"), number(40000)),
                described(SECTION_ANNOTATIONS, MAP(symbol("x-cc"), LIST(text("c")), symbol("x-a"), number(1))),
                COMPOSITE(SECTION_PROPERTIES, text("id"), BYTES("\xA0\5guest"), text(to), text(subject),
                          text("/queues/c"), NIL, symbol("text/plain"), NIL, NIL, NIL, text("group")),
                described(SECTION_APPLICATION, MAP(text("k"), text("v"), text("n"), number(7))),
                described(SECTION_DATA, BYTES("\xA0\4body")), described(SECTION_FOOTER, MAP(symbol("x-f"), YES)));
}

/* ---- Frames ---- */

static void add_frame(enum act act, int type, struct bytes payload, const struct bytes *fields, size_t count)
{
    struct buffer joined = {0};
    for (size_t i = 0; i < count; i++)
        buffer_add(&joined, fields[i]);
    int size = payload.size ? (int)joined.size : UINT8_MAX;
    script_add(out, STEP_KIND(act, AMQP10_ONE),
               pack("1111rr", channel, type, (int)count, size, literal_keep(&joined), payload));
}

#define SEND(type, ...) add_frame(ACT_FRAME, type, BYTES(""), VALUES(__VA_ARGS__))

static void begin(uint32_t window)
{
    next_delivery = 0;
    SEND(TYPE_BEGIN, NIL, number(0), number(window), number(100));
}

void amqp10_add_login(struct buffer *script)
{
    out = script;
    channel = 0;
    script_add(out, STEP_KIND(ACT_CONNECT, AMQP10_ONE), BYTES("AMQP\3\1\0\0"));
    SEND(TYPE_SASL_INIT, symbol("PLAIN"));
    SEND(TYPE_SASL_RESPONSE, BYTES("\xA0\14\0guest\0guest"));
    script_add(out, STEP_KIND(ACT_RAW, AMQP10_ONE), BYTES("AMQP\0\1\0\0"));
    SEND(TYPE_OPEN, text("fuzz"), text("vhost:/"), number(512), NIL, number(4000));
    begin(1000);
}

static void attach_sender(uint32_t handle, struct bytes target, struct bytes properties)
{
    SEND(TYPE_ATTACH, text("l"), number(handle), NO, NIL, pack("11", AMQP10_UBYTE, (int)handle % 2), NIL, target, NIL,
         NIL, number(0), NIL, NIL, NIL, properties);
}

static void flow(uint32_t handle, uint32_t window, uint32_t credit, bool drains)
{
    SEND(TYPE_FLOW, NIL, number(window), number(0), number(100), number(handle), number(0), number(credit), NIL,
         drains ? YES : NO, YES);
}

static void attach_receiver(uint32_t handle, struct bytes source, bool is_settled, struct bytes properties)
{
    SEND(TYPE_ATTACH, text("l"), number(handle), YES, pack("11", AMQP10_UBYTE, is_settled), NIL, source, NIL, NIL, NIL,
         NIL, is_settled ? BYTES("\x53\xF0") : NIL, NIL, NIL, properties);
    flow(handle, 1000, 10, false);
}

static struct bytes terminus(int type, const char *address)
{
    return COMPOSITE(type, text(address));
}

static void transfer(uint32_t handle, struct bytes state, struct bytes payload)
{
    add_frame(ACT_FRAME, TYPE_TRANSFER, payload,
              VALUES(number(handle), number(next_delivery), BYTES("\xA0\0"), NIL, NO, NO, NIL, state));
    next_delivery++;
}

static void settle(uint32_t first, uint32_t last, bool is_settled, struct bytes state)
{
    SEND(TYPE_DISPOSITION, YES, number(first), number(last), is_settled ? YES : NO, state);
}

static void act(enum act what, struct bytes payload)
{
    script_add(out, STEP_KIND(what, AMQP10_ONE), payload);
}

/* ---- Conversations ---- */

static void seed_queue(const char *address)
{
    struct bytes message = amqp10_sample_message(address, "k");
    attach_sender(0, terminus(TYPE_TARGET, address), NIL);
    attach_sender(1, COMPOSITE(TYPE_TARGET, NIL), NIL);
    transfer(0, NIL, message);
    transfer(1, NIL, message);
    add_frame(ACT_HURRY, TYPE_TRANSFER, BYTES("\0\x53\x75"), VALUES(number(0), number(2), NIL, NIL, NIL, YES));
    add_frame(ACT_FRAME, TYPE_TRANSFER, BYTES("\xA0\1b"), VALUES(number(0)));
    add_frame(ACT_FRAME, TYPE_TRANSFER, BYTES("\0"), VALUES(number(0), number(3), NIL, NIL, NIL, YES));
    SEND(TYPE_TRANSFER, number(0), NIL, NIL, NIL, NIL, NIL, NIL, NIL, NIL, YES);
    attach_receiver(2, terminus(TYPE_SOURCE, address), false, NIL);
    settle(0, 0, true, COMPOSITE(TYPE_MODIFIED, YES, NO, MAP(symbol("x-m"), number(1))));
    settle(1, 1, false, COMPOSITE(TYPE_RELEASED, NIL));
    settle(2, 2, false, COMPOSITE(TYPE_MODIFIED, NO, YES, MAP(symbol("x-m"), text("d"))));
    settle(3, 4, true, COMPOSITE(TYPE_REJECTED, NIL));
    flow(2, 1000, 100, true);
    settle(0, 50, false, COMPOSITE(TYPE_ACCEPTED, NIL));
    attach_receiver(3, terminus(TYPE_SOURCE, address), true, NIL);
    transfer(0, NIL, message);
    SEND(TYPE_DETACH, number(2), YES);
    act(ACT_HTTP, pack("tt", "DELETE /api/queues/%2F/", strrchr(address, '/') + 1));
    SEND(TYPE_END, NIL);
    SEND(TYPE_CLOSE, NIL);
}

static void seed_windows(void)
{
    struct buffer large = {0};
    amqp10_add_descriptor(&large, SECTION_DATA);
    amqp10_add_size(&large, AMQP10_BINARY, 1200);
    memset(buffer_extend(&large, 1200), 'x', 1200);
    channel = 1;
    begin(1);
    attach_sender(0, COMPOSITE(TYPE_TARGET, text("new"), number(1)), NIL);
    transfer(0, NIL, literal_keep(&large));
    SEND(TYPE_ATTACH, text("r"), number(1), YES, NIL, NIL, terminus(TYPE_SOURCE, "/amq/queue/new"));
    flow(1, 1, 5, true);
    act(ACT_STALL, BYTES(""));
    flow(1, 2, 5, true);
    act(ACT_STALL, BYTES(""));
    flow(1, 9, 5, true);
    act(ACT_HTTP, BYTES("GET /api/consumers"));
    act(ACT_HTTP, BYTES("GET /api/connections/127.0.0.1:5%20-%3E%20127.0.0.1:5/sessions"));
    act(ACT_WAIT, BYTES("\xFF\xFF"));
    act(ACT_RESTART, BYTES(""));
}

static void seed_termini(void)
{
    struct bytes volatile_queue = COMPOSITE(TYPE_SOURCE, NIL, NIL, symbol("link-detach"), NIL, YES, NIL, NIL, NIL, NIL,
                                            NIL, symbol("rabbitmq:volatile-queue"));
    attach_receiver(0, COMPOSITE(TYPE_SOURCE, NIL, NIL, NIL, NIL, YES), false,
                    MAP(symbol("rabbitmq:priority"), number(1)));
    attach_receiver(1, volatile_queue, true, NIL);
    attach_receiver(2, terminus(TYPE_SOURCE, "/topic/a.#"), false, NIL);
    attach_sender(3, COMPOSITE(TYPE_TARGET, NIL, NIL, NIL, NIL, YES), NIL);
    attach_sender(4, terminus(TYPE_TARGET, "/exchange/amq.topic"), NIL);
    attach_sender(5, terminus(TYPE_TARGET, "/exchanges/amq.topic/a%2Eb"), NIL);
    for (uint32_t handle = 3; handle <= 5; handle++)
        transfer(handle, NIL, amqp10_sample_message("", "a.b"));
    for (uint32_t handle = 0; handle <= 3; handle++)
        SEND(TYPE_DETACH, number(handle), YES);
    act(ACT_HANG_UP, BYTES(""));
}

static struct bytes stream_source(const char *kind, struct bytes value)
{
    struct bytes filters = MAP(symbol("rabbitmq:stream-offset-spec"), text("first"), symbol("f"),
                               pack("1rr", AMQP10_DESCRIBED, symbol(kind), value));
    return COMPOSITE(TYPE_SOURCE, text("/queues/s"), NIL, NIL, NIL, NIL, NIL, NIL, filters);
}

static void seed_streams(void)
{
    attach_sender(0, terminus(TYPE_TARGET, "/queues/s"), NIL);
    transfer(0, NIL, amqp10_sample_message("", "red"));
    attach_receiver(1, stream_source("amqp:sql-filter", text("n > 1 AND p.subject LIKE 'r%'")), true, NIL);
    attach_receiver(2, stream_source("amqp:properties-filter", MAP(symbol("subject"), text("&p:r"))), false,
                    MAP(symbol("x-stream-group"), text("g")));
    attach_receiver(3, stream_source("rabbitmq:stream-match-unfiltered", YES), false,
                    MAP(symbol("x-stream-group"), text("w"), symbol("x-stream-group-mode"), text("shared")));
    settle(0, 9, false, COMPOSITE(TYPE_MODIFIED, YES, NO, MAP(symbol("x-m"), NO)));
    for (uint32_t handle = 1; handle <= 3; handle++)
        flow(handle, 1000, 30, true);
    act(ACT_HTTP, BYTES("PUT /api/stream/groups/%2F/s/w\n{\"offset\":0}"));
    SEND(TYPE_DETACH, number(3));
}

static void seed_transactions(void)
{
    attach_sender(0, COMPOSITE(TYPE_COORDINATOR, NIL), NIL);
    attach_sender(1, terminus(TYPE_TARGET, "/queues/q"), NIL);
    for (uint64_t count = 1; count <= 4; count++) {
        struct bytes id = pack("118", AMQP10_BINARY, 8, count);
        transfer(0, NIL, described(SECTION_VALUE, COMPOSITE(TYPE_DECLARE, NIL)));
        transfer(1, COMPOSITE(TYPE_TRANSACTIONAL_STATE, id), amqp10_sample_message("", "k"));
        uint32_t next = next_delivery;
        channel = (int)count;
        begin(100);
        attach_receiver(0, terminus(TYPE_SOURCE, "/queues/q"), false, NIL);
        settle(0, 0, count % 2, COMPOSITE(TYPE_TRANSACTIONAL_STATE, id, COMPOSITE(TYPE_ACCEPTED, NIL)));
        SEND(count == 3 ? TYPE_END : TYPE_DETACH, count == 3 ? NIL : number(0));
        channel = 0;
        next_delivery = next;
        if (count < 4)
            transfer(0, NIL, described(SECTION_VALUE, COMPOSITE(TYPE_DISCHARGE, id, count == 2 ? YES : NO)));
    }
    SEND(TYPE_DETACH, number(0), YES);
}

static void request(const char *method, const char *target, struct bytes body)
{
    transfer(0, NIL,
             pack("rr", COMPOSITE(SECTION_PROPERTIES, number(1), NIL, text(target), text(method), text("$me")),
                  described(SECTION_VALUE, body)));
}

static void seed_management(void)
{
    struct bytes paired = MAP(symbol("paired"), YES), arguments = MAP(text("x-max-length"), number(5));
    attach_sender(0, terminus(TYPE_TARGET, "/management"), paired);
    attach_receiver(1, terminus(TYPE_SOURCE, "/management"), false, paired);
    request("PUT", "/queues/n", MAP(text("exclusive"), YES, text("arguments"), arguments));
    request("GET", "/queues/q", NIL);
    request("PUT", "/exchanges/e", MAP(text("type"), text("topic"), text("auto_delete"), NO));
    request("POST", "/bindings",
            MAP(text("source"), text("e"), text("destination_queue"), text("n"), text("binding_key"), text("k")));
    request("GET", "/bindings?src=e&dstq=n&key=k", NIL);
    request("DELETE", "/bindings/src=e;dstq=n;key=k;args=", NIL);
    request("PUT", "/auth/tokens", BYTES("\xA0\1t"));
    request("DELETE", "/queues/c/messages", NIL);
    request("DELETE", "/queues/n", NIL);
    request("DELETE", "/exchanges/e", NIL);
    request("GET", "/queues/n", NIL);
    flow(1, 1000, 20, true);
}

static void add_seeds(void)
{
    static const char *const addresses[] = {"/queues/c", "/queues/q", "/queues/s"};
    static void (*const conversations[])(void) = {seed_windows, seed_termini, seed_streams, seed_transactions,
                                                  seed_management};
    for (size_t i = 0; i < LENGTH(addresses) + LENGTH(conversations); i++) {
        struct buffer script = {0};
        amqp10_add_login(&script);
        if (i < LENGTH(addresses))
            seed_queue(addresses[i]);
        else
            conversations[i - LENGTH(addresses)]();
        /* The other protocols read what it has left. */
        if (i % 2)
            amqp_add_traffic(&script);
        fuzz_seed(&script);
    }
}

const struct fuzz_target fuzz_amqp10_conversation = {"amqp10_conversation", populated_run, add_seeds, true};
