#include "auth/ldap/transport.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <unistd.h>

#include "core/base/system_clock.h"

static uint64_t now(void)
{
    return system_clock_milliseconds(CLOCK_MONOTONIC);
}

void ldap_transport_begin(struct ldap_transport *transport, uint64_t timeout)
{
    transport->timeout = timeout;
    transport->deadline = now() + timeout;
    transport->input_size = 0;
    transport->has_timed_out = false;
}

bool ldap_transport_fail(struct ldap_transport *transport, const char *format, ...)
{
    char cause[sizeof transport->fault.text];
    FORMAT_ARGUMENTS(cause, format);
    return !transport->fault.code && error_set(&transport->fault, ERROR_UNAVAILABLE, "%s", cause);
}

static bool fail_with(struct ldap_transport *transport, int number)
{
    char space[128];
    return ldap_transport_fail(transport, "%s", strerror_r(number, space, sizeof space));
}

static bool await(struct ldap_transport *transport, short events, uint64_t deadline)
{
    struct pollfd watched[] = {{transport->descriptor, .events = events}, {transport->interrupt, .events = POLLIN}};
    uint64_t time = now();
    int ready = time < deadline ? poll(watched, LENGTH(watched), (int)(deadline - time)) : 0;
    if (watched[1].revents)
        return ldap_transport_fail(transport, "the broker is stopping");
    transport->has_timed_out = ready == 0;
    return ready != 0 || ldap_transport_fail(transport, "no answer within %" PRIu64 " ms", transport->timeout);
}

static bool connect_to(struct ldap_transport *transport, const struct addrinfo *address)
{
    int descriptor = transport->descriptor = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (descriptor < 0 || (connect(descriptor, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS))
        return fail_with(transport, errno);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* An address that does not answer leaves half of the time to those after it. */
    if (!await(transport, POLLOUT, address->ai_next ? (now() + transport->deadline) / 2 : transport->deadline))
        return false;
    int number = 0;
    getsockopt(descriptor, SOL_SOCKET, SO_ERROR, &number, &(socklen_t){sizeof number});
    return number == 0 || fail_with(transport, number);
}

bool ldap_transport_connect(struct ldap_transport *transport, const char *host, uint16_t port)
{
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    struct addrinfo *addresses;
    int fault = getaddrinfo(host, service, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses);
    if (fault)
        return ldap_transport_fail(transport, "cannot find its address: %s", gai_strerror(fault));
    for (const struct addrinfo *address = addresses; !connect_to(transport, address) && address->ai_next;) {
        ldap_transport_close(transport);
        address = address->ai_next;
    }
    freeaddrinfo(addresses);
    return !transport->fault.code;
}

/* Takes the result of a call that has moved nothing. Returns whether to make the call again. */
static bool recover(struct ldap_transport *transport, int result, short events)
{
    int number = errno, reason = transport->tls ? SSL_get_error(transport->tls, result) : SSL_ERROR_SYSCALL;
    if (reason == SSL_ERROR_WANT_READ || reason == SSL_ERROR_WANT_WRITE)
        return await(transport, reason == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, transport->deadline);
    if (reason == SSL_ERROR_SSL) {
        long verdict = SSL_get_verify_mode(transport->tls) ? SSL_get_verify_result(transport->tls) : X509_V_OK;
        return ldap_transport_fail(transport, "TLS: %s",
                                   verdict == X509_V_OK ? tls_take_cause() : X509_verify_cert_error_string(verdict));
    }
    if (result == 0 || reason == SSL_ERROR_ZERO_RETURN || number == 0)
        return ldap_transport_fail(transport, "the server has closed the connection");
    return number == EAGAIN ? await(transport, events, transport->deadline) : fail_with(transport, number);
}

bool ldap_transport_start_tls(struct ldap_transport *transport, const struct tls_context *context)
{
    ERR_clear_error();
    SSL *tls = transport->tls = xcheck(SSL_new(context->current));
    if (!SSL_set_fd(tls, transport->descriptor) ||
        (context->server_name && !SSL_set_tlsext_host_name(tls, (char *)context->server_name)))
        return ldap_transport_fail(transport, "TLS: %s", tls_take_cause());
    for (int result; (result = SSL_connect(tls)) != 1;)
        if (!recover(transport, result, POLLIN))
            return false;
    return true;
}

bool ldap_transport_read(struct ldap_transport *transport, struct buffer *out, size_t size)
{
    if (size > LDAP_INPUT_MAX - transport->input_size)
        return ldap_transport_fail(transport, "its answers have more than %d bytes", LDAP_INPUT_MAX);
    transport->input_size += size;
    while (size && !transport->fault.code) {
        uint8_t *at = buffer_reserve(out, size);
        int count =
            transport->tls ? SSL_read(transport->tls, at, (int)size) : (int)recv(transport->descriptor, at, size, 0);
        if (count > 0) {
            buffer_commit(out, at + count);
            size -= (size_t)count;
        } else {
            recover(transport, count, POLLIN);
        }
    }
    return !transport->fault.code;
}

size_t ldap_transport_write(struct ldap_transport *transport, const void *data, size_t size)
{
    while (!transport->fault.code) {
        int count = transport->tls ? SSL_write(transport->tls, data, (int)size)
                                   : (int)send(transport->descriptor, data, size, MSG_NOSIGNAL);
        if (count > 0)
            return (size_t)count;
        recover(transport, count, POLLOUT);
    }
    return 0;
}

void ldap_transport_close(struct ldap_transport *transport)
{
    SSL_free(transport->tls);
    ERR_clear_error();
    if (transport->descriptor >= 0)
        close(transport->descriptor);
    transport->tls = NULL;
    transport->descriptor = -1;
    transport->fault.code = ERROR_NONE;
}
