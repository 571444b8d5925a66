/* pipe.h: two links inside this process, each of which receives what the other sends.
 * Ownership: as for any link. The pipe is freed when both ends are closed. Threading: loop thread only. */
#pragma once

#include "core/base/loop.h"
#include "core/net/link.h"

/* The caller sets both users before the turn ends. `number` stands in for a port, so that the links have a name. */
void pipe_open(struct loop *loop, uint16_t number, struct link **client, struct link **server);
