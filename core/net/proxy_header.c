#include "core/net/proxy_header.h"

#include <arpa/inet.h>

#define LINE_SIGNATURE BYTES("PROXY ")
#define BINARY_SIGNATURE BYTES("\r\n\r\n\0\r\nQUIT\n")

/* Version 2: the signature | u8 version and command | u8 family and transport | u16 size | addresses | extensions */
enum { BINARY_PREFIX_SIZE = 16, COMMAND_LOCAL = 0x20, COMMAND_PROXY = 0x21, TCP_OVER_V4 = 0x11, TCP_OVER_V6 = 0x21 };

static struct address address_from(bool is_v6, const uint8_t *host, uint16_t port)
{
    struct sockaddr_storage storage = {0};
    struct address address = {.v4 = {.sin_family = is_v6 ? AF_INET6 : AF_INET, .sin_port = htons(port)}};
    if (is_v6)
        memcpy(&address.v6.sin6_addr, host, sizeof address.v6.sin6_addr);
    else
        memcpy(&address.v4.sin_addr, host, sizeof address.v4.sin_addr);
    memcpy(&storage, &address, sizeof address);
    return address_of(&storage);
}

static bool read_text_address(bool is_v6, struct bytes host, struct bytes port, struct address *address)
{
    char text[PROXY_LINE_SIZE_MAX + 1] = {0};
    uint8_t binary[sizeof(struct in6_addr)];
    uint64_t number;
    put_bytes((uint8_t *)text, host);
    if (inet_pton(is_v6 ? AF_INET6 : AF_INET, text, binary) != 1 || !bytes_to_u64(port, &number) || number > UINT16_MAX)
        return false;
    *address = address_from(is_v6, binary, (uint16_t)number);
    return true;
}

/* As in "PROXY TCP4 192.0.2.1 192.0.2.2 50000 5672\r\n". */
static bool read_line(struct proxy_header *header)
{
    struct bytes line = {header->start, header->size - 2}, words[6];
    if (header->start[line.size] != '\r' || !bytes_start_with(line, LINE_SIGNATURE))
        return false;
    for (size_t i = 0; i < LENGTH(words); i++)
        words[i] = bytes_take_word(&line, ' ');
    if (bytes_equal(words[1], BYTES("UNKNOWN")))
        return true;
    bool is_v6 = bytes_equal(words[1], BYTES("TCP6"));
    header->names_client = true;
    return (is_v6 || bytes_equal(words[1], BYTES("TCP4"))) && line.size == 0 &&
           read_text_address(is_v6, words[2], words[4], &header->source) &&
           read_text_address(is_v6, words[3], words[5], &header->destination);
}

static bool read_binary(struct proxy_header *header)
{
    const uint8_t *hosts = header->start + BINARY_PREFIX_SIZE;
    uint8_t command = header->start[BINARY_SIGNATURE.size], family = header->start[BINARY_SIGNATURE.size + 1];
    if (command != COMMAND_PROXY || (family != TCP_OVER_V4 && family != TCP_OVER_V6))
        return command == COMMAND_PROXY || command == COMMAND_LOCAL;
    bool is_v6 = family == TCP_OVER_V6;
    size_t host_size = is_v6 ? sizeof(struct in6_addr) : sizeof(struct in_addr);
    if (header->size < BINARY_PREFIX_SIZE + 2 * (host_size + sizeof(uint16_t)))
        return false;
    header->names_client = true;
    header->source = address_from(is_v6, hosts, load_u16(hosts + 2 * host_size));
    header->destination = address_from(is_v6, hosts + host_size, load_u16(hosts + 2 * host_size + sizeof(uint16_t)));
    return true;
}

static void take_byte(struct proxy_header *header, uint8_t byte)
{
    if (header->size < sizeof header->start)
        header->start[header->size] = byte;
    header->size++;
    bool is_line = header->start[0] == LINE_SIGNATURE.data[0];
    struct bytes signature = is_line ? LINE_SIGNATURE : BINARY_SIGNATURE;
    if (header->size <= signature.size && byte != signature.data[header->size - 1])
        header->status = header->size == 1 ? PROXY_ABSENT : PROXY_MALFORMED;
    else if (is_line && header->size > PROXY_LINE_SIZE_MAX)
        header->status = PROXY_MALFORMED;
    else if (is_line && byte == '\n')
        header->status = read_line(header) ? PROXY_COMPLETE : PROXY_MALFORMED;
    else if (!is_line && header->size == (size_t)BINARY_PREFIX_SIZE + load_u16(header->start + BINARY_PREFIX_SIZE - 2))
        header->status = read_binary(header) ? PROXY_COMPLETE : PROXY_MALFORMED;
}

size_t proxy_header_take(struct proxy_header *header, struct bytes input)
{
    size_t taken = 0;
    while (header->status == PROXY_INCOMPLETE && taken < input.size)
        take_byte(header, input.data[taken++]);
    return header->status == PROXY_ABSENT ? 0 : taken;
}
