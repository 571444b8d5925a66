/* peer_address.h: a configured peer whose name resolves to several addresses, which may be those of several nodes. Each
 * address becomes a contact of the mesh, so that all are tried. A cluster is formed only once every configured contact
 * has answered, so the name itself is not dialed before its addresses have. Otherwise each node could reach only itself
 * by that name, and form a cluster of its own.
 * Threading: loop thread only. */
#pragma once

#include "cluster/mesh.h"

/* Returns whether `name` is to be dialed now, and then puts first the address to try first. */
bool peer_address_expand(struct mesh *mesh, const struct mesh_contact *name, struct address *addresses, size_t count);
