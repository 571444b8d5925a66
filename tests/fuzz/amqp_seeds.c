/* AMQP conversations that use every method, every type of queue and exchange, and most arguments. */
#include "amqp/codec/frame.h"
#include "fuzz/conversation.h"

enum { DURABLE = 2, EXCLUSIVE = 4, AUTO_DELETE = 8, NO_ACK = 2, MULTIPLE = 1, REQUEUE = 2 };

static struct buffer *out;
static enum speaker from;

static void send_on(int channel, enum method method, struct bytes arguments)
{
    script_add(out, STEP_KIND(ACT_FRAME, from), pack("114r", FRAME_METHOD, channel, method, arguments));
}

#define SEND(method, ...) send_on(1, method, pack(__VA_ARGS__))
#define TEXT(key, value) ENTRY(key, field_string(value))
#define NUMBER(key, value) ENTRY(key, field_long(value))
#define FLAG(key) ENTRY(key, FIELD('t', "\1"))

static void publish(const char *exchange, const char *key, struct bytes properties)
{
    /* The broker has one path for a publish that arrives whole, and one for frame after frame. */
    script_add(out, STEP_KIND(*exchange ? ACT_FRAME : ACT_HURRY, from),
               pack("1142ss1", FRAME_METHOD, 1, BASIC_PUBLISH, 0, exchange, key, 1));
    script_add(out, STEP_KIND(ACT_HURRY, from),
               pack("11228r", FRAME_HEADER, 1, CLASS_BASIC, 0, UINT64_C(4), properties));
    script_add(out, STEP_KIND(ACT_FRAME, from), pack("11t", FRAME_BODY, 1, "body"));
}

static void publish_some(const char *queue, int count)
{
    for (int i = 0; i < count; i++)
        publish("", queue, pack("2T1", 0x3000, TABLE(NUMBER("key", i % 2)), 2));
}

static void consume(const char *queue, int flags, struct bytes arguments)
{
    SEND(BASIC_CONSUME, "2ss1T", 0, queue, queue, flags, arguments);
}

static void pause_for(int milliseconds)
{
    script_add(out, STEP_KIND(ACT_WAIT, from), pack("2", milliseconds));
}

static void settle_in_every_way(void)
{
    SEND(BASIC_REJECT, "81", UINT64_C(1), 1);
    SEND(BASIC_REJECT, "81", UINT64_C(2), 0);
    pause_for(300);
    SEND(BASIC_NACK, "81", UINT64_C(3), MULTIPLE | REQUEUE);
    pause_for(3000);
    SEND(BASIC_ACK, "81", UINT64_C(0), MULTIPLE);
}

static void begin(struct buffer *script, enum speaker speaker)
{
    out = script;
    from = speaker;
}

static void add_login(const char *mechanism, struct bytes response)
{
    struct bytes capabilities = TABLE(FLAG("consumer_cancel_notify"), FLAG("connection.blocked"));
    script_add(out, STEP_KIND(ACT_CONNECT, from), BYTES("AMQP\0\0\x09\1"));
    send_on(0, CONNECTION_START_OK,
            pack("TsTs", TABLE(ENTRY("capabilities", field_table(capabilities))), mechanism, response, "en_US"));
    send_on(0, CONNECTION_TUNE_OK, pack("242", 10, 8192, 60));
    send_on(0, CONNECTION_OPEN, pack("ss1", "/", "", 0));
    SEND(CHANNEL_OPEN, "s", "");
    SEND(BASIC_QOS, "421", 0, 10, 0);
}

void amqp_add_login(struct buffer *script, enum speaker speaker)
{
    begin(script, speaker);
    add_login("PLAIN", BYTES("\0guest\0guest"));
}

void amqp_add_traffic(struct buffer *script)
{
    begin(script, AMQP_ONE);
    SEND(CONFIRM_SELECT, "1", 0);
    publish("", "c", sample_properties(sample_table()));
    publish("later", "c", pack("2T", 0x2000, TABLE(NUMBER("x-delay", 30000))));
    for (const char *const *queue = (const char *const[]){"c", "q", "s", NULL}; *queue; queue++)
        publish_some(*queue, 3);
    consume("q", 0, NO_TABLE);
    consume("c", 0, NO_TABLE);
    consume("s", 0, TABLE(TEXT("x-stream-offset", "first"), TEXT("x-stream-group", "n")));
    SEND(BASIC_ACK, "81", UINT64_C(1), 0);
    SEND(BASIC_REJECT, "81", UINT64_C(2), 0);
    SEND(BASIC_REJECT, "81", UINT64_C(3), 1);
    SEND(BASIC_ACK, "81", UINT64_C(10), 0);
}

static void seed_queue(int flags, struct bytes arguments, struct bytes consumer_arguments)
{
    SEND(QUEUE_DECLARE, "2s1T", 0, "n", flags, arguments);
    SEND(CONFIRM_SELECT, "1", 0);
    publish_some("n", 4);
    consume("n", 0, consumer_arguments);
    from = AMQP_TWO;
    consume("n", 0, consumer_arguments);
    from = AMQP_ONE;
    settle_in_every_way();
    SEND(BASIC_CANCEL, "s1", "n", 0);
    SEND(QUEUE_PURGE, "2s1", 0, "n", 0);
    SEND(QUEUE_DELETE, "2s1", 0, "n", 0);
    fuzz_seed(out);
}

static void seed_queues(void)
{
    struct table_entry quorum = TEXT("x-queue-type", "quorum"), stream = TEXT("x-queue-type", "stream");
    struct table_entry dead = TEXT("x-dead-letter-exchange", "x"), first = NUMBER("x-stream-offset", 0);
    seed_queue(EXCLUSIVE | AUTO_DELETE, TABLE(NUMBER("x-max-priority", 3), NUMBER("x-expires", 500)), NO_TABLE);
    seed_queue(DURABLE, TABLE(dead, NUMBER("x-message-ttl", 100), NUMBER("x-max-length", 3)),
               TABLE(NUMBER("x-priority", 1)));
    seed_queue(0,
               TABLE(FLAG("x-single-active-consumer"), NUMBER("x-max-length-bytes", 12), dead,
                     TEXT("x-overflow", "reject-publish-dlx")),
               NO_TABLE);
    seed_queue(DURABLE,
               TABLE(quorum, dead, NUMBER("x-delivery-limit", 1), TEXT("x-overflow", "reject-publish"),
                     TEXT("x-dead-letter-strategy", "at-least-once"), FLAG("x-isolate-failures")),
               NO_TABLE);
    seed_queue(DURABLE,
               TABLE(quorum, TEXT("x-delayed-retry-type", "all"), NUMBER("x-delayed-retry-min", 100),
                     NUMBER("x-visibility-timeout", 200)),
               TABLE(NUMBER("x-consumer-timeout", 1000)));
    seed_queue(DURABLE,
               TABLE(quorum, dead, TEXT("x-message-group-header", "key"), TEXT("x-message-group-on-failure", "pause")),
               NO_TABLE);
    seed_queue(DURABLE, TABLE(NUMBER("x-deduplication-window", 1000), TEXT("x-deduplication-header", "key")), NO_TABLE);
    seed_queue(DURABLE, TABLE(stream, TEXT("x-max-age", "1s"), NUMBER("x-stream-max-segment-size-bytes", 200)),
               TABLE(first, TEXT("x-stream-filter", "red"), FLAG("x-stream-match-unfiltered")));
    seed_queue(DURABLE, TABLE(stream, FLAG("x-retention-hold")), TABLE(first, TEXT("x-stream-group", "g")));
    seed_queue(DURABLE, TABLE(stream),
               TABLE(first, TEXT("x-stream-group", "g"), TEXT("x-stream-group-mode", "shared"),
                     NUMBER("x-delivery-limit", 1), dead));
}

static void seed_exchange(const char *type, const char *key, struct bytes arguments, struct bytes binding)
{
    SEND(EXCHANGE_DECLARE, "2ss1T", 0, "e", type, DURABLE, arguments);
    SEND(QUEUE_BIND, "2sss1T", 0, "c", "e", key, 0, binding);
    SEND(EXCHANGE_BIND, "2sss1T", 0, "x", "e", key, 0, binding);
    publish("e", "a.b", sample_properties(sample_table()));
    pause_for(100);
    SEND(QUEUE_UNBIND, "2sssT", 0, "c", "e", key, binding);
    SEND(EXCHANGE_UNBIND, "2sss1T", 0, "x", "e", key, 0, binding);
    SEND(EXCHANGE_DELETE, "2s1", 0, "e", 1);
    fuzz_seed(out);
}

static void seed_transaction(void)
{
    SEND(TX_SELECT, "");
    for (int i = 0; i < 2; i++) {
        SEND(BASIC_GET, "2s1", 0, i ? "q" : "c", 0);
        SEND(BASIC_ACK, "81", (uint64_t)i + 1, 0);
        publish_some("q", 2);
        SEND(i ? TX_COMMIT : TX_ROLLBACK, "");
    }
    SEND(BASIC_RECOVER, "1", 1);
    script_add(out, STEP_KIND(ACT_RESTART, AMQP_TWO), BYTES(""));
    consume("q", NO_ACK, NO_TABLE);
    fuzz_seed(out);
}

static void seed_connection(void)
{
    add_login("AMQPLAIN", TABLE(TEXT("LOGIN", "u"), TEXT("PASSWORD", "p")));
    SEND(ACCESS_REQUEST, "s1", "", 0);
    SEND(CHANNEL_FLOW, "1", 1);
    consume("amq.rabbitmq.reply-to", NO_ACK, NO_TABLE);
    publish("", "c", pack("2s", 0x0200, "amq.rabbitmq.reply-to"));
    publish("x", "u.b", pack("2", 0));
    script_add(out, STEP_KIND(ACT_RAW, from), pack("1241", FRAME_HEARTBEAT, 0, 0, FRAME_END));
    send_on(0, CONNECTION_UPDATE_SECRET, pack("Ls", "p", "r"));
    SEND(CHANNEL_CLOSE, "2s22", 200, "", 0, 0);
    SEND(CHANNEL_OPEN, "s", "");
    consume("q", 0, NO_TABLE);
    SEND(CHANNEL_CLOSE_OK, "");
    send_on(0, CONNECTION_CLOSE, pack("2s22", 200, "", 0, 0));
    script_add(out, STEP_KIND(ACT_HANG_UP, from), BYTES(""));
    fuzz_seed(out);
}

/* A large message for a client that does not read, heartbeats, and the loss of a permission. */
static void seed_hardship(void)
{
    consume("dead", 0, NO_TABLE);
    script_add(out, STEP_KIND(ACT_STALL, from), BYTES(""));
    static const uint8_t filler[8000];
    SEND(BASIC_PUBLISH, "2ss1", 0, "", "dead", 0);
    script_add(out, STEP_KIND(ACT_FRAME, from), pack("112282", FRAME_HEADER, 1, CLASS_BASIC, 0, sizeof filler, 0));
    script_add(out, STEP_KIND(ACT_FRAME, from), pack("11r", FRAME_BODY, 1, (struct bytes){filler, sizeof filler}));
    for (int i = 0; i < 40; i++)
        SEND(BASIC_RECOVER, "1", 1);
    script_add(out, STEP_KIND(ACT_STALL, from), BYTES(""));
    stream_add_traffic(out);
    pause_for(40000);
    script_add(out, STEP_KIND(ACT_HTTP, 0),
               BYTES("PUT /api/permissions/%2F/guest\n{\"configure\":\"\",\"write\":\"\",\"read\":\"\"}"));
    script_add(out, STEP_KIND(ACT_HTTP, 0), BYTES("DELETE /api/users/guest"));
    fuzz_seed(out);
}

static void add_seeds(void)
{
    static struct buffer script;
    amqp_add_traffic(&script);
    fuzz_seed(&script);
    seed_queues();
    seed_exchange("direct", "a.b", NO_TABLE, NO_TABLE);
    seed_exchange("fanout", "", NO_TABLE, NO_TABLE);
    seed_exchange("topic", "#.*.b.#", TABLE(TEXT("alternate-exchange", "x")), NO_TABLE);
    seed_exchange("headers", "", NO_TABLE, TABLE(TEXT("x-match", "any-with-x"), TEXT("key", "k"), NUMBER("I", -1)));
    seed_exchange("x-consistent-hash", "3", TABLE(TEXT("hash-header", "key")), NO_TABLE);
    seed_exchange("x-delayed-message", "#", TABLE(TEXT("x-delayed-type", "topic")), NO_TABLE);
    seed_transaction();
    seed_connection();
    seed_hardship();
}

const struct fuzz_target fuzz_amqp = {"amqp", populated_run, add_seeds, true};
