#include "core/net/address.h"

#include <arpa/inet.h>

struct address address_of(const struct sockaddr_storage *storage)
{
    struct address address;
    memcpy(&address, storage, sizeof address);
    if (address.any.sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr))
        return address;
    struct address plain = {.v4 = {.sin_family = AF_INET, .sin_port = address.v6.sin6_port}};
    memcpy(&plain.v4.sin_addr, address.v6.sin6_addr.s6_addr + 12, sizeof plain.v4.sin_addr);
    return plain;
}

struct address address_of_peer(int descriptor)
{
    struct sockaddr_storage peer = {0};
    getpeername(descriptor, (struct sockaddr *)&peer, &(socklen_t){sizeof peer});
    return address_of(&peer);
}

struct address address_of_local(int descriptor)
{
    struct sockaddr_storage local = {0};
    getsockname(descriptor, (struct sockaddr *)&local, &(socklen_t){sizeof local});
    return address_of(&local);
}

static bool is_v6(const struct address *address)
{
    return address->any.sa_family == AF_INET6;
}

socklen_t address_size(const struct address *address)
{
    return is_v6(address) ? sizeof address->v6 : sizeof address->v4;
}

uint16_t address_port(const struct address *address)
{
    return ntohs(is_v6(address) ? address->v6.sin6_port : address->v4.sin_port);
}

void address_swap(struct address *a, struct address *b)
{
    struct address first = *a;
    *a = *b;
    *b = first;
}

bool address_is_any(const struct address *address)
{
    return is_v6(address) ? IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr) : address->v4.sin_addr.s_addr == INADDR_ANY;
}

bool address_is_loopback(const struct address *address)
{
    if (is_v6(address))
        return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
    return address->any.sa_family == AF_INET && ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
}

struct address_text address_host(const struct address *address)
{
    struct address_text host = {"unknown"};
    const void *bytes = is_v6(address) ? (const void *)&address->v6.sin6_addr : &address->v4.sin_addr;
    inet_ntop(address->any.sa_family, bytes, host.text, INET6_ADDRSTRLEN);
    return host;
}

struct address_text address_format(const struct address *address)
{
    struct address_text out;
    snprintf(out.text, sizeof out.text, "%s%.*s%s:%u", is_v6(address) ? "[" : "", INET6_ADDRSTRLEN - 1,
             address_host(address).text, is_v6(address) ? "]" : "", address_port(address));
    return out;
}
