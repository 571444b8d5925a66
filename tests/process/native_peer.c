#include "process/native_peer.h"

#include <netinet/in.h>
#include <unistd.h>

#include "process/web.h"
#include "support/literals.h"

enum key {
    KEY_DECLARE_PUBLISHER = 1,
    KEY_PUBLISH,
    KEY_CONFIRM,
    KEY_SUBSCRIBE = 7,
    KEY_DELIVER,
    KEY_STORE_OFFSET = 10,
    KEY_METADATA = 15,
    KEY_PEER_PROPERTIES = 17,
    KEY_SASL_HANDSHAKE,
    KEY_SASL_AUTHENTICATE,
    KEY_TUNE,
    KEY_OPEN,
    KEY_RESPONSE = 0x8000,
};

enum { CODE_OK = 1, FIRST_OFFSET_AT = 24 /* In a chunk. */ };

static struct buffer frame;

static void add_string(const char *text)
{
    buffer_add_u16(&frame, (uint16_t)strlen(text));
    buffer_add(&frame, bytes_of(text));
}

static void begin(enum key key)
{
    buffer_begin_long(&frame);
    buffer_add_u16(&frame, key);
    buffer_add_u16(&frame, 1);
}

static void begin_request(enum key key)
{
    begin(key);
    buffer_add_u32(&frame, 1);
}

static void send_frame(int peer)
{
    buffer_end_long(&frame, sizeof(uint32_t));
    cr_assert_eq(send(peer, frame.data, frame.size, MSG_NOSIGNAL), (ssize_t)frame.size);
    buffer_free(&frame);
}

static struct bytes receive(int peer, size_t size)
{
    struct buffer in = {0};
    cr_assert_eq(recv(peer, buffer_extend(&in, size), size, MSG_WAITALL), (ssize_t)size);
    return literal_keep(&in);
}

/* The next frame must have that key. Returns what follows its version. */
static struct scanner expect_frame(int peer, unsigned key)
{
    struct scanner in = scanner_of(receive(peer, load_u32(receive(peer, sizeof(uint32_t)).data)));
    cr_assert_eq(scan_u16(&in), key);
    scan_u16(&in);
    return in;
}

static struct scanner ask(int peer)
{
    unsigned key = load_u16(frame.data + sizeof(uint32_t));
    send_frame(peer);
    struct scanner in = expect_frame(peer, key | KEY_RESPONSE);
    scan_u32(&in);
    return in;
}

static void ask_ok(int peer)
{
    struct scanner in = ask(peer);
    cr_assert_eq(scan_u16(&in), CODE_OK);
}

int native_peer_open(struct program *program, const char *user, const char *password)
{
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)program_port(program, "stream")),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int peer = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    cr_assert_eq(connect(peer, (struct sockaddr *)&address, sizeof address), 0);
    begin_request(KEY_PEER_PROPERTIES);
    buffer_add_u32(&frame, 1);
    add_string("connection_name");
    add_string("native");
    ask_ok(peer);
    begin_request(KEY_SASL_HANDSHAKE);
    ask_ok(peer);
    begin_request(KEY_SASL_AUTHENTICATE);
    add_string("PLAIN");
    size_t response = buffer_begin_long(&frame);
    buffer_format(&frame, "%c%s%c%s", 0, user, 0, password);
    buffer_end_long(&frame, response);
    ask_ok(peer);
    struct scanner tune = expect_frame(peer, KEY_TUNE);
    begin(KEY_TUNE);
    buffer_add_u32(&frame, scan_u32(&tune));
    buffer_add_u32(&frame, 0);
    send_frame(peer);
    begin_request(KEY_OPEN);
    add_string("/");
    ask_ok(peer);
    return peer;
}

void native_peer_declare_publisher(int peer, uint8_t id, const char *reference, const char *stream)
{
    begin_request(KEY_DECLARE_PUBLISHER);
    buffer_add_u8(&frame, id);
    add_string(reference);
    add_string(stream);
    ask_ok(peer);
}

void native_peer_publish(int peer, uint8_t id, uint64_t sequence)
{
    begin(KEY_PUBLISH);
    buffer_add_u8(&frame, id);
    buffer_add_u32(&frame, 1);
    buffer_add_u64(&frame, sequence);
    buffer_add_long(&frame, BYTES("\x00\x53\x75\xA0\x01x"));
    send_frame(peer);
    expect_frame(peer, KEY_CONFIRM);
}

void native_peer_subscribe_from(int peer, uint8_t id, const char *stream, struct stream_start start, uint16_t credit)
{
    begin_request(KEY_SUBSCRIBE);
    buffer_add_u8(&frame, id);
    add_string(stream);
    buffer_add_u16(&frame, (uint16_t)start.kind);
    if (start.kind >= START_OFFSET)
        buffer_add_u64(&frame, start.value);
    buffer_add_u16(&frame, credit);
    buffer_add_u32(&frame, 1);
    add_string("tag");
    add_string("t");
    ask_ok(peer);
}

uint64_t native_peer_receive_chunk(int peer)
{
    struct scanner in = expect_frame(peer, KEY_DELIVER);
    scan_bytes(&in, 1 + FIRST_OFFSET_AT);
    return scan_u64(&in);
}

void native_peer_subscribe(int peer, uint8_t id, const char *stream, uint16_t credit)
{
    native_peer_subscribe_from(peer, id, stream, (struct stream_start){.kind = START_FIRST}, credit);
    for (uint16_t i = 0; i < credit; i++)
        native_peer_receive_chunk(peer);
}

void native_peer_store_offset(int peer, const char *name, const char *stream, uint64_t offset)
{
    begin(KEY_STORE_OFFSET);
    add_string(name);
    add_string(stream);
    buffer_add_u64(&frame, offset);
    send_frame(peer);
}

const char *native_peer_brokers(int peer, const char *stream)
{
    begin_request(KEY_METADATA);
    buffer_add_u32(&frame, 1);
    add_string(stream);
    struct scanner in = ask(peer);
    const char *brokers = "";
    for (uint32_t count = scan_u32(&in); count > 0 && !in.failed; count--) {
        scan_u16(&in);
        struct bytes host = scan_bytes(&in, scan_u16(&in));
        brokers = text_printf("%s%.*s:%u ", brokers, BYTES_ARGS(host), scan_u32(&in));
    }
    return brokers;
}

void native_peer_await_close(int peer)
{
    cr_assert_eq(recv(peer, &(char){0}, 1, 0), 0);
    close(peer);
}
