/* bridge_service.h: the bridges of a running server, and their way to the network. */
#pragma once

#include "bridges/bridges.h"
#include "core/net/reactor.h"

struct bridge_service {
    struct bridge_host host;
    struct reactor *reactor;
    struct bridges bridges;
};
