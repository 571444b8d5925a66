/* Conversations of the stream protocol that use every command. */
#include <libdeflate.h>

#include "fuzz/conversation.h"
#include "protocols/stream/wire.h"

static struct buffer *out;
static enum speaker from;

static void send_version(int key, int version, struct bytes fields)
{
    script_add(out, STEP_KIND(ACT_FRAME, from), pack("22r", key, version, fields));
}

#define TELL(key, ...) send_version(key, 1, pack(__VA_ARGS__))
#define ASK(key, ...) TELL(key, "4r", 1, pack(__VA_ARGS__))

static struct bytes gzip(struct bytes plain)
{
    struct buffer packed = {0};
    struct libdeflate_compressor *compressor = libdeflate_alloc_compressor(1);
    size_t bound = libdeflate_gzip_compress_bound(compressor, plain.size);
    uint8_t *room = buffer_reserve(&packed, bound);
    packed.size = libdeflate_gzip_compress(compressor, plain.data, plain.size, room, bound);
    libdeflate_free_compressor(compressor);
    return literal_keep(&packed);
}

static void publish_in_every_way(const char *stream)
{
    struct bytes small = BYTES("\0\x53\x74\xC1\x09\2\xA1\3key\xA1\1k\0\x53\x75\xA0\1a"), two = pack("TT", small, small);
    ASK(KEY_DECLARE_PUBLISHER, "1SS", 0, "p", stream);
    TELL(KEY_PUBLISH, "148T8T", 0, 2, UINT64_C(1), small, UINT64_C(2), sample_amqp10());
    TELL(KEY_PUBLISH, "148124T", 0, 1, UINT64_C(4), 0x80, 2, (int)two.size, two);
    TELL(KEY_PUBLISH, "148124T", 0, 1, UINT64_C(6), 0x90, 2, (int)two.size, gzip(two));
    send_version(KEY_PUBLISH, 2, pack("148ST", 0, 1, UINT64_C(7), "red", small));
    ASK(KEY_QUERY_SEQUENCE, "SS", "p", stream);
}

void stream_add_login(struct buffer *script, enum speaker speaker)
{
    out = script;
    from = speaker;
    script_add(out, STEP_KIND(ACT_CONNECT, from), BYTES(""));
    ASK(KEY_PEER_PROPERTIES, "4SS", 1, "product", "fuzz");
    ASK(KEY_SASL_HANDSHAKE, "");
    ASK(KEY_SASL_AUTHENTICATE, "ST", "PLAIN", BYTES("\0guest\0guest"));
    TELL(KEY_TUNE, "44", 65536, 60);
    ASK(KEY_OPEN, "S", "/");
}

void stream_add_traffic(struct buffer *script)
{
    out = script;
    from = STREAM_ONE;
    publish_in_every_way("s");
    ASK(KEY_SUBSCRIBE, "1S224", 0, "s", START_FIRST, 2, 0);
    TELL(KEY_CREDIT, "12", 0, 10);
    TELL(KEY_STORE_OFFSET, "SS8", "native", "s", UINT64_C(2));
    ASK(KEY_QUERY_OFFSET, "SS", "native", "s");
}

static void seed_lifetime(void)
{
    stream_add_login(out, STREAM_ONE);
    ASK(KEY_COMMAND_VERSIONS, "4222", 1, KEY_DELIVER, 1, 2);
    ASK(KEY_CREATE, "S4SSSS", "n", 2, "max-age", "1s", "stream-max-segment-size-bytes", "300");
    ASK(KEY_METADATA, "4SS", 2, "n", "c");
    publish_in_every_way("n");
    ASK(KEY_SUBSCRIBE, "1S2824SSSS", 0, "n", START_OFFSET, UINT64_C(1), 9, 2, "filter.0", "red", "match-unfiltered",
        "true");
    script_add(out, STEP_KIND(ACT_WAIT, from), pack("2", 5000));
    ASK(KEY_STREAM_STATS, "S", "n");
    TELL(KEY_HEARTBEAT, "");
    ASK(KEY_UNSUBSCRIBE, "1", 0);
    ASK(KEY_DELETE_PUBLISHER, "1", 0);
    ASK(KEY_DELETE, "S", "n");
    ASK(KEY_SASL_AUTHENTICATE, "ST", "PLAIN", BYTES("\0guest\0guest"));
    ASK(KEY_CLOSE, "2S", CODE_OK, "bye");
    fuzz_seed(out);
}

static void seed_super_stream(void)
{
    ASK(KEY_CREATE_SUPER_STREAM, "S4SS4SS4", "n", 2, "n-0", "n-1", 2, "0", "1", 0);
    ASK(KEY_PARTITIONS, "S", "n");
    ASK(KEY_ROUTE, "SS", "1", "n");
    for (from = STREAM_ONE; from <= STREAM_TWO; from++) {
        ASK(KEY_SUBSCRIBE, "1S224SSSSSS", 0, "n-1", START_NEXT, 5, 3, "single-active-consumer", "true", "name", "g",
            "super-stream", "n");
        ASK(KEY_CONSUMER_UPDATE | KEY_RESPONSE, "22", CODE_OK, START_FIRST);
    }
    from = STREAM_ONE;
    TELL(KEY_CONSUMER_UPDATE | KEY_RESPONSE, "422", 2, CODE_OK, 0);
    publish_in_every_way("n-1");
    script_add(out, STEP_KIND(ACT_HANG_UP, STREAM_TWO), BYTES(""));
    ASK(KEY_DELETE_SUPER_STREAM, "S", "n");
    fuzz_seed(out);
}

static void add_seeds(void)
{
    static struct buffer script;
    stream_add_traffic(&script);
    fuzz_seed(&script);
    seed_lifetime();
    seed_super_stream();
    /* What a native client has written is parsed only when it is read through AMQP, or compacted. */
    ASK(KEY_DECLARE_PUBLISHER, "1SS", 0, "", "s");
    publish_in_every_way("s");
    script_add(out, STEP_KIND(ACT_HTTP, 0), BYTES("POST /api/queues/%2F/s/compact\n{}"));
    script_add(out, STEP_KIND(ACT_RESTART, 0), BYTES(""));
    ASK(KEY_SUBSCRIBE, "1S2824", 0, "s", START_TIME, UINT64_C(1), 9, 0);
    amqp_add_traffic(&script);
    fuzz_seed(&script);
}

const struct fuzz_target fuzz_stream = {"stream", populated_run, add_seeds, true};
