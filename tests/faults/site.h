/* site.h: three real brokers of one cluster, each in a network namespace of its own, joined by a bridge.
 * The test must run in a namespace of its own too, in which it may make others: see tests/run-isolated. */
#pragma once

#include "process/peer.h"

enum { SITE_NODES = 3 };

struct site {
    struct program programs[SITE_NODES];
    int namespaces[SITE_NODES], own_namespace;
};

/* None is started. */
void site_init(struct site *site);
void site_free(struct site *site);
void site_launch(struct site *site, unsigned node);
/* Waits until the node serves. A client reaches its node whatever is cut. */
void site_connect(struct site *site, unsigned node, struct peer *peer);
/* Between the node and all others. Neither side is told. */
void site_cut(unsigned node, bool cut);
/* Between the two other nodes, which both still reach this one. */
void site_cut_others(unsigned node, bool cut);
