#include "transport.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <poll.h>
#include <unistd.h>

#include "worker_stats.h"

/* A read is small enough to be still in the cache when it is checked. */
enum { READ_SIZE = 256 * 1024, CONNECT_SECONDS = 30, UNREAD_MAX = 1 << 30 };

static int connect_to(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    struct timeval patience = {.tv_sec = CONNECT_SECONDS};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (connect(fd, address->ai_addr, address->ai_addrlen) == 0)
        return fd;
    int cause = errno == EINPROGRESS ? ETIMEDOUT : errno;
    close(fd);
    errno = cause;
    return -1;
}

static bool dial(struct transport *transport, const struct target *target, struct error *err)
{
    struct addrinfo *addresses;
    int status = getaddrinfo(target->host, target->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (status != 0)
        return FAIL(err, "cannot resolve %s:%s: %s", target->host, target->port, gai_strerror(status));
    for (const struct addrinfo *address = addresses; address && transport->socket < 0; address = address->ai_next)
        transport->socket = connect_to(address);
    int cause = errno;
    freeaddrinfo(addresses);
    return transport->socket >= 0 ||
           FAIL(err, "cannot connect to %s:%s: %s", target->host, target->port, strerror(cause));
}

/* Empties the thread's queue of errors, by which SSL_get_error() would misjudge its next connection. */
static const char *tls_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());
    ERR_clear_error();
    return reason ? reason : "the connection ended";
}

static bool start_tls(struct transport *transport, const struct target *target, const char *ca_file, struct error *err)
{
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    if (context && (ca_file ? SSL_CTX_load_verify_file(context, ca_file) : SSL_CTX_set_default_verify_paths(context)))
        transport->tls = SSL_new(context);
    SSL_CTX_free(context);
    SSL *tls = transport->tls;
    if (!tls)
        return FAIL(err, "cannot load the authorities to trust: %s", tls_reason());

    SSL_set_verify(tls, SSL_VERIFY_PEER, NULL);
    SSL_set_read_ahead(tls, 1);
    SSL_set_default_read_buffer_len(tls, READ_SIZE);
    SSL_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    if (SSL_set1_host(tls, target->host) && SSL_set_tlsext_host_name(tls, target->host) &&
        SSL_set_fd(tls, transport->socket) && SSL_connect(tls) == 1)
        return true;
    long verify_result = SSL_get_verify_result(tls);
    return FAIL(err, "TLS handshake: %s",
                verify_result == X509_V_OK ? tls_reason() : X509_verify_cert_error_string(verify_result));
}

bool transport_open(struct transport *transport, const struct target *target, const char *ca_file, struct error *err)
{
    *transport = (struct transport){.socket = -1};
    if (!dial(transport, target, err) || (target->tls && !start_tls(transport, target, ca_file, err)))
        return false;
    return fcntl(transport->socket, F_SETFL, O_NONBLOCK) == 0 || FAIL(err, "fcntl: %s", strerror(errno));
}

/* Judges what a read or a write returned: it is fine if bytes moved, or if they can later. */
static bool check_result(const struct transport *transport, ssize_t result, struct error *err)
{
    if (result > 0)
        return true;
    if (transport->tls) {
        int cause = SSL_get_error(transport->tls, (int)result);
        return cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE || FAIL(err, "TLS: %s", tls_reason());
    }
    if (result == 0)
        return FAIL(err, "the broker closed the connection");
    return errno == EAGAIN || errno == EINTR || FAIL(err, "the connection failed: %s", strerror(errno));
}

static bool write_some(struct transport *transport, bool *moved, struct error *err)
{
    while (transport->sent < transport->out.size) {
        struct bytes rest = bytes_skip(buffer_bytes(&transport->out), transport->sent);
        ssize_t result = transport->tls ? SSL_write(transport->tls, rest.data, (int)MIN(rest.size, MIB))
                                        : write(transport->socket, rest.data, rest.size);
        if (result <= 0)
            return check_result(transport, result, err);
        transport->sent += (size_t)result;
        *moved = true;
    }
    transport->sent = transport->out.size = 0;
    return true;
}

/* TLS yields one record at a time, so it is asked for all that it has read ahead. */
static bool read_some(struct transport *transport, bool *moved, struct error *err)
{
    for (size_t room = READ_SIZE;;) {
        uint8_t *at = buffer_reserve(&transport->in, room);
        ssize_t result = transport->tls ? SSL_read(transport->tls, at, (int)room) : read(transport->socket, at, room);
        /* What came before the end may tell its cause, and the next read fails again. */
        if (result <= 0)
            return room < READ_SIZE || check_result(transport, result, err);
        buffer_commit(&transport->in, at + result);
        *moved = true;
        room -= (size_t)result;
        if (room == 0 || !transport->tls || !SSL_has_pending(transport->tls))
            return true;
    }
}

bool transport_exchange(struct transport *transport, uint64_t wait_ns, struct error *err)
{
    buffer_consume(&transport->in, transport->taken);
    transport->taken = 0;
    if (transport->in.size > UNREAD_MAX)
        return FAIL(err, "the broker sent more than %d bytes in one piece", UNREAD_MAX);
    bool moved = false;
    if (!write_some(transport, &moved, err) || !read_some(transport, &moved, err))
        return false;
    if (moved || wait_ns == 0)
        return true;
    struct pollfd interest = {.fd = transport->socket, .events = transport->out.size ? POLLIN | POLLOUT : POLLIN};
    struct timespec wait = timespec_of(wait_ns);
    if (ppoll(&interest, 1, &wait, NULL) <= 0)
        return true;
    return write_some(transport, &moved, err) && read_some(transport, &moved, err);
}

void transport_close(struct transport *transport)
{
    SSL_free(transport->tls);
    if (transport->socket >= 0)
        close(transport->socket);
    buffer_free(&transport->in);
    buffer_free(&transport->out);
}
