/* resolver.h: looks up the addresses of host names, by /etc/hosts and DNS, and follows changes of the system's
 * settings.
 * Threading: loop thread only. It never waits for DNS, but blocks while it reads its two files. */
#pragma once

#include "core/net/address.h"
#include "core/net/reactor.h"

enum { LOOKUP_ADDRESSES_MAX = 32 };

/* A lookup lives inside its owner. A zeroed lookup is idle. */
struct lookup {
    struct task done;
    struct address addresses[LOOKUP_ADDRESSES_MAX]; /* Without duplicates. */
    size_t count;                                   /* Zero after a failure, which has been logged. */
    struct dns_query *query;
};

struct resolver *resolver_open(struct reactor *reactor);
/* No lookup may be under way. */
void resolver_close(struct resolver *resolver);
/* `target` is "host:port", where the host may also be an address. `done` runs later. */
void resolver_look_up(struct resolver *resolver, const char *target, struct lookup *lookup);
void lookup_cancel(struct lookup *lookup);
