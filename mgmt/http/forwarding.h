/* forwarding.h: serves an operator's request that names another node of the cluster. What concerns that node alone is
 * passed on to it over the mesh. The rest is the same on every node, and is answered here.
 * Threading: loop thread only. Failure: if the node goes down meanwhile, the answer is 503. */
#pragma once

#include "mgmt/mgmt.h"

/* Holds the name, as `leveretctl --node` takes it. */
#define FORWARDING_HEADER "X-Node"

void forwarding_open(struct mgmt *mgmt);
void forwarding_close(struct mgmt *mgmt);
void forwarding_handle(struct mgmt *mgmt, struct http_request *request, struct bytes node);
