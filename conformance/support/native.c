#include "support/native.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/check.h"
#include "support/scratch.h"

enum { LARGEST_FRAME = 64 * NATIVE_FRAME_MAX };

static struct native *natives;

struct native *native_dial(void)
{
    const char *host = broker_login().host, *port = environment_get("CONFORMANCE_STREAM_PORT", "5552");
    struct addrinfo *address;
    CHECK_EQUAL(getaddrinfo(host, port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &address), 0);
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool connected = fd >= 0 && connect(fd, address->ai_addr, address->ai_addrlen) == 0;
    freeaddrinfo(address);
    if (!connected)
        check_fail("no broker at %s:%s: %s", host, port, strerror(errno));

    struct timeval patience = {.tv_sec = PATIENCE_SECONDS};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    natives = scratch_copy(&(struct native){.socket = fd, .next = natives}, sizeof *natives);
    return natives;
}

struct native *native_greet(void)
{
    struct native *native = native_dial();
    QUERY(native, KEY_PEER_PROPERTIES, "m", "product=conformance");
    QUERY(native, KEY_SASL_HANDSHAKE, "");
    return native;
}

int native_authenticate(struct native *native, const char *user, const char *password)
{
    return ASK(native, KEY_SASL_AUTHENTICATE, "sb", "PLAIN", wire("1r1r", 0, bytes_of(user), 0, bytes_of(password)));
}

void native_tune(struct native *native, int frame_max, int heartbeat)
{
    native_await(native, KEY_TUNE);
    TELL(native, KEY_TUNE | KEY_RESPONSE, "44", frame_max, heartbeat);
}

struct native *native_open_as(struct login login)
{
    struct native *native = native_greet();
    CHECK_EQUAL(native_authenticate(native, login.user, login.password), CODE_OK);
    native_tune(native, NATIVE_FRAME_MAX, 0);
    QUERY(native, KEY_OPEN, "s", login.vhost);
    return native;
}

struct native *native_open(void)
{
    return native_open_as(broker_login());
}

void native_drop(struct native *native)
{
    if (native->socket >= 0)
        close(native->socket);
    native->socket = -1;
}

void native_release_all(void)
{
    for (; natives; natives = natives->next)
        native_drop(natives);
}

amqp_bytes_t native_frame(int key, int version, amqp_bytes_t fields)
{
    return wire("b", wire("22r", key, version, fields));
}

void native_send_raw(struct native *native, amqp_bytes_t bytes)
{
    while (bytes.len > 0) {
        ssize_t sent = send(native->socket, bytes.bytes, bytes.len, MSG_NOSIGNAL);
        if (sent < 0)
            check_fail("cannot write to a stream connection: %s", strerror(errno));
        wire_take(&bytes, (size_t)sent);
    }
}

void native_send(struct native *native, int key, int version, amqp_bytes_t fields)
{
    native_send_raw(native, native_frame(key, version, fields));
}

/* Returns false if the broker has hung up. */
static bool receive(struct native *native, size_t size, amqp_bytes_t *bytes)
{
    *bytes = (amqp_bytes_t){size, scratch_alloc(size)};
    for (size_t filled = 0; filled < size;) {
        ssize_t got = recv(native->socket, (char *)bytes->bytes + filled, size - filled, 0);
        if (got == 0 || (got < 0 && errno == ECONNRESET))
            return false;
        if (got < 0)
            check_fail("nothing came on a stream connection after request %d: %s", native->correlation,
                       strerror(errno));
        filled += (size_t)got;
    }
    return true;
}

static bool read_frame(struct native *native)
{
    amqp_bytes_t in;
    if (!receive(native, 4, &in))
        return false;
    size_t size = wire_number(&in, 4);
    CHECK(size <= LARGEST_FRAME);
    if (!receive(native, size, &in))
        return false;

    struct native_frame *frame = scratch_alloc(sizeof *frame), **end = &native->inbox;
    frame->key = (int)wire_number(&in, 2);
    frame->version = (int)wire_number(&in, 2);
    frame->fields = in;
    while (*end)
        end = &(*end)->next;
    *end = frame;
    return true;
}

static struct native_frame *take(struct native *native, int key)
{
    for (struct native_frame **link = &native->inbox; *link; link = &(*link)->next) {
        struct native_frame *frame = *link;
        if (frame->key == key) {
            *link = frame->next;
            return frame;
        }
    }
    return NULL;
}

struct native_frame *native_await(struct native *native, int key)
{
    struct native_frame *frame;
    while (!(frame = take(native, key))) {
        if ((frame = take(native, KEY_CLOSE))) {
            wire_take(&frame->fields, 4);
            int code = (int)wire_number(&frame->fields, 2);
            check_fail("expected frame %#x, but got a close: %d %s", key, code, wire_string(&frame->fields));
        }
        if (!read_frame(native))
            check_fail("expected frame %#x, but the broker hung up after request %d", key, native->correlation);
    }
    return frame;
}

amqp_bytes_t native_call(struct native *native, int key, amqp_bytes_t fields)
{
    TELL(native, key, "4r", ++native->correlation, fields);
    struct native_frame *response = native_await(native, key | KEY_RESPONSE);
    CHECK_EQUAL(response->version, 1);
    CHECK_EQUAL(wire_number(&response->fields, 4), native->correlation);
    return response->fields;
}

int native_code(struct native *native, int key, amqp_bytes_t fields)
{
    amqp_bytes_t in = native_call(native, key, fields);
    return (int)wire_number(&in, 2);
}

amqp_bytes_t native_query(struct native *native, int key, amqp_bytes_t fields)
{
    amqp_bytes_t in = native_call(native, key, fields);
    int code = (int)wire_number(&in, 2);
    if (code != CODE_OK)
        check_fail("request %d, with key %#x, was answered with code %d", native->correlation, key, code);
    return in;
}

void native_expect_none(struct native *native, int key)
{
    native_call(native, KEY_METADATA, wire("l", ""));
    if (take(native, key))
        check_fail("frame %#x came, and should not have", key);
}

void native_expect_close(struct native *native, int code)
{
    amqp_bytes_t in = native_await(native, KEY_CLOSE)->fields;
    int correlation = (int)wire_number(&in, 4);
    CHECK_EQUAL(wire_number(&in, 2), code);
    CHECK(*wire_string(&in));
    /* The broker need not wait for this, so it may fail. */
    amqp_bytes_t answer = native_frame(KEY_CLOSE | KEY_RESPONSE, 1, wire("42", correlation, CODE_OK));
    send(native->socket, answer.bytes, answer.len, MSG_NOSIGNAL);
    native_expect_hangup(native);
}

void native_expect_hangup(struct native *native)
{
    while (read_frame(native))
        continue;
}
