/* mesh.h: the links between this node and the others: one to each, over which frames arrive in order or not at all.
 * It does no I/O of its own. The links that it is given are already encrypted, and their peers know the secret.
 *
 *   frame:  u32 size of the rest | u8 service | payload
 *   hello:  "LEVERET1" | u16 oldest version | u16 newest version | u64 node | u64 boot | u64 cluster | name | address
 * After the hellos, the node with the lower id ends the link, or sends an empty frame to say that it keeps it.
 *
 * A node can send to itself too. Threading: loop thread only. Failure: a frame that makes no sense ends its link. */
#pragma once

#include "base/error.h"
#include "base/loop.h"
#include "base/scanner.h"
#include "net/link.h"

enum { MESH_TEXT_MAX = 255 };

/* The numbers are sent. */
enum mesh_service_id {
    MESH_OWN,
    MESH_GROUPS,
    MESH_TOPOLOGY,
    MESH_HANDLES,
    MESH_REPORTS,
    MESH_ALARMS,
    MESH_SERVICE_COUNT
};

struct node_identity {
    uint64_t id, boot;
    uint64_t cluster; /* Zero for a node that is in none yet. */
    char name[MESH_TEXT_MAX + 1];
    char address[MESH_TEXT_MAX + 1]; /* As "host:port". */
};

/* A node that is up. It lasts until its services have been told that it is down. */
struct peer {
    struct node_identity node;
    unsigned version; /* The newest that both speak. */
    unsigned alarms;  /* As it last told the service for those. */
    struct list in_mesh;
};

enum mesh_verdict {
    MESH_TAKEN,
    MESH_EARLY, /* It is about a queue whose declaration has yet to arrive. It comes again after mesh_retry_early(). */
    MESH_MALFORMED,
};

/* Lives inside its owner. */
struct mesh_service {
    enum mesh_verdict (*receive)(struct mesh_service *service, struct peer *peer, struct scanner *in);
    /* Not for this node itself. When it is down, mesh_is_up() already says so. */
    void (*changed)(struct mesh_service *service, const struct peer *peer, bool up);
};

/* An address at which a node may be. It lasts as long as the mesh. */
struct mesh_contact {
    char address[MESH_TEXT_MAX + 1];
    uint64_t node;   /* Who answered there last. */
    bool configured; /* It counts when a cluster is founded. */
    bool dialing;
    bool is_foreign; /* A node of another cluster has answered there. */
    bool retired;    /* It is not dialed until it is added again. */
    unsigned rest;   /* Ticks until the next attempt. */
};

struct mesh_dialer {
    /* Ends with one call of mesh_dialed(), later and within some seconds. */
    void (*dial)(struct mesh_dialer *dialer, struct mesh_contact *contact);
};

struct mesh {
    struct loop *loop;
    struct peer self;
    struct mesh_dialer *dialer; /* NULL for a node that stands alone. */
    /* Whether a node that knows the secret is welcome. May be NULL. */
    bool (*admit)(struct mesh *mesh, const struct node_identity *node, struct error *err);
    struct mesh_service *services[MESH_SERVICE_COUNT];

    struct list peers; /* Those that are up, without this node. */
    struct list wires;
    struct ring contacts; /* Of struct mesh_contact pointers. */
    struct timer tick;
    struct buffer to_self;
    struct task read_self, retry_early;
    struct buffer *open_frame;
    size_t open_frame_start;
    bool closed;
};

void mesh_init(struct mesh *mesh, struct loop *loop, const struct node_identity *self, struct mesh_dialer *dialer);
/* Ends all links, and takes no more. */
void mesh_shut(struct mesh *mesh);
/* The dialer must have been closed. */
void mesh_free(struct mesh *mesh);

/* From now on it keeps a link to whoever is there. Returns NULL if it knows too many. */
struct mesh_contact *mesh_add_contact(struct mesh *mesh, const char *address, bool configured);
/* These two take over the link. The second takes NULL if there is none. */
void mesh_accept(struct mesh *mesh, struct link *link);
void mesh_dialed(struct mesh *mesh, struct mesh_contact *contact, struct link *link);
/* Ends the link to that node, if there is one, later in this turn. */
void mesh_drop(struct mesh *mesh, uint64_t node, const char *reason);

/* NULL if it is down. */
struct peer *mesh_find(struct mesh *mesh, uint64_t node);

static inline bool mesh_is_up(struct mesh *mesh, uint64_t node)
{
    return mesh_find(mesh, node) != NULL;
}

/* Returns the buffer to which the caller adds the payload, before mesh_end(). NULL if the node is down. */
struct buffer *mesh_begin(struct mesh *mesh, uint64_t node, enum mesh_service_id service);
void mesh_end(struct mesh *mesh);
/* Bytes that wait to be sent to it. */
size_t mesh_unsent(struct mesh *mesh, uint64_t node);
void mesh_retry_early(struct mesh *mesh);
