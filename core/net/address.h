/* address.h: an IP address and port. An IPv4 address that came through an IPv6 socket reads as IPv4. */
#pragma once

#include <netinet/in.h>

#include "core/base/common.h"

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
};

struct address_text {
    char text[INET6_ADDRSTRLEN + 8];
};

struct address address_of(const struct sockaddr_storage *storage);
/* The address of the other end of a connected socket. */
struct address address_of_peer(int descriptor);
/* The address to which a socket is bound, with the port that the system chose if zero was asked for. */
struct address address_of_local(int descriptor);
socklen_t address_size(const struct address *address);
uint16_t address_port(const struct address *address);
void address_swap(struct address *a, struct address *b);
/* Whether the host is the wildcard address, which stands for all interfaces. */
bool address_is_any(const struct address *address);
bool address_is_loopback(const struct address *address);
struct address_text address_host(const struct address *address);
/* As in "127.0.0.1:5672" and "[::1]:5672". */
struct address_text address_format(const struct address *address);
