/* federation.h: upstreams, their sets, and the links that policies ask for. The node to which an upstream is assigned
 * runs its exchange links. A queue's link runs where the queue is served. */
#pragma once

#include "bridges/bridges.h"

#define FEDERATION_LINK_KIND "federation link"

extern const struct bridge_kind upstream_kind, upstream_set_kind;
