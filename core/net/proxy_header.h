/* proxy_header.h: parses the header of the PROXY protocol, versions 1 and 2, by which a load balancer names the client
 * behind a connection. It does no I/O, and never takes a byte that follows the header. A zeroed parser is ready. */
#pragma once

#include "core/base/bytes.h"
#include "core/net/address.h"

enum { PROXY_LINE_SIZE_MAX = 107 };

struct proxy_header {
    enum { PROXY_INCOMPLETE, PROXY_COMPLETE, PROXY_ABSENT, PROXY_MALFORMED } status;
    bool names_client; /* False for the balancer's own health checks, and for addresses that are not IP. */
    struct address source, destination;

    uint8_t start[PROXY_LINE_SIZE_MAX + 1]; /* Version 2's addresses fit too, and its extensions are skipped. */
    size_t size;
};

/* Returns how many bytes of `input` belong to the header. Those must not be offered again. */
size_t proxy_header_take(struct proxy_header *header, struct bytes input);
