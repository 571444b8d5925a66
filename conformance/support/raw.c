#include "support/raw.h"

#include <poll.h>
#include <string.h>
#include <sys/socket.h>

#include "support/check.h"
#include "support/scratch.h"

/* rabbitmq-c makes its sockets non-blocking. */
static int ready_socket(struct connection *connection, short events)
{
    struct pollfd waiting = {.fd = amqp_get_sockfd(connection->state), .events = events};
    CHECK_EQUAL(poll(&waiting, 1, PATIENCE_SECONDS * 1000), 1);
    return waiting.fd;
}

void raw_send(struct connection *connection, amqp_bytes_t bytes)
{
    for (size_t done = 0; done < bytes.len;) {
        int socket = ready_socket(connection, POLLOUT);
        ssize_t sent = send(socket, (const char *)bytes.bytes + done, bytes.len - done, MSG_NOSIGNAL);
        CHECK(sent > 0);
        done += (size_t)sent;
    }
}

void raw_expect(struct connection *connection, amqp_bytes_t expected)
{
    const uint8_t *wanted = expected.bytes;
    for (size_t i = 0; i < expected.len; i++) {
        uint8_t byte = 0;
        CHECK_EQUAL(recv(ready_socket(connection, POLLIN), &byte, 1, 0), 1);
        if (byte != wanted[i])
            check_fail("byte %zu is %u, expected %u", i, byte, wanted[i]);
    }
}

amqp_bytes_t raw_join(amqp_bytes_t first, amqp_bytes_t second)
{
    char *bytes = scratch_alloc(first.len + second.len);
    memcpy(bytes, first.bytes, first.len);
    memcpy(bytes + first.len, second.bytes, second.len);
    return (amqp_bytes_t){first.len + second.len, bytes};
}

amqp_bytes_t raw_number(uint64_t number, size_t size)
{
    uint8_t *bytes = scratch_alloc(size);
    for (size_t i = size; i-- > 0; number >>= 8)
        bytes[i] = (uint8_t)number;
    return (amqp_bytes_t){size, bytes};
}

amqp_bytes_t raw_frame(uint8_t type, amqp_channel_t channel, amqp_bytes_t payload)
{
    amqp_bytes_t header = raw_number((uint64_t)type << 48 | (uint64_t)channel << 32 | payload.len, 7);
    return raw_join(raw_join(header, payload), raw_number(AMQP_FRAME_END, 1));
}

void raw_send_frame(struct channel *channel, uint8_t type, amqp_bytes_t payload)
{
    raw_send(channel->connection, raw_frame(type, channel->number, payload));
}

void raw_send_method(struct channel *channel, amqp_method_number_t method, amqp_bytes_t fields)
{
    raw_send_frame(channel, AMQP_FRAME_METHOD, raw_join(raw_number(method, 4), fields));
}

void raw_send_header(struct channel *channel, uint64_t body_size, amqp_bytes_t properties)
{
    amqp_bytes_t class_and_weight = raw_number((uint64_t)AMQP_BASIC_CLASS << 16, 4);
    raw_send_frame(channel, AMQP_FRAME_HEADER,
                   raw_join(raw_join(class_and_weight, raw_number(body_size, 8)), properties));
}
