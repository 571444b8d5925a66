#include "core/net/transport.h"

#include <errno.h>
#include <sys/socket.h>

size_t transport_read_raw(struct transport *transport, uint8_t *space, size_t room)
{
    ssize_t got = recv(transport->descriptor, space, room, 0);
    bool has_failed = got < 0 && errno != EAGAIN && errno != EINTR;
    if (has_failed)
        transport->read_error = errno;
    transport->input_ended |= got == 0 || has_failed;
    return (size_t)MAX(got, 0);
}

size_t transport_read(struct transport *transport, uint8_t *space, size_t room)
{
    if (!transport->tls)
        return transport_read_raw(transport, space, room);
    size_t got;
    enum tls_status status = tls_read(transport->tls, space, room, &got);
    transport->read_awaits_write = status == TLS_WANTS_WRITE;
    transport->input_ended |= status == TLS_ENDED;
    return got;
}

size_t transport_write(struct transport *transport, struct bytes output, int flags)
{
    size_t sent = 0;
    if (transport->tls) {
        enum tls_status status = tls_write(transport->tls, output, &sent);
        transport->write_awaits_read = status == TLS_WANTS_READ;
        transport->output_failed = status == TLS_ENDED;
        return sent;
    }
    ssize_t result = send(transport->descriptor, output.data, output.size, MSG_NOSIGNAL | flags);
    transport->output_failed = result < 0 && errno != EAGAIN && errno != EINTR;
    return (size_t)MAX(result, 0);
}

const char *transport_end_reason(const struct transport *transport)
{
    if (transport->tls && tls_end_reason(transport->tls))
        return tls_end_reason(transport->tls);
    return transport->read_error ? strerror(transport->read_error) : "the client closed the TCP connection";
}
