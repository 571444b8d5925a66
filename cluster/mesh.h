/* mesh.h: the links between this node and the others: one to each, over which frames arrive in order or not at all. It
 * does no I/O of its own. The links that it is given are already encrypted, and their peers know the secret.
 *
 *   frame:  u32 size of the rest | u8 service | payload
 *   hello:  "LEVERET1" | u16 oldest version | u16 newest version | u64 node | u64 boot | u64 cluster | name | address
 * After the hellos, the node with the lower id ends the link, or sends an empty frame to say that it keeps it.
 *
 * A node can send to itself too.
 * Threading: loop thread only.
 * Failure: a frame that makes no sense ends its link. */
#pragma once

#include "core/base/error.h"
#include "core/base/loop.h"
#include "core/base/scanner.h"
#include "core/net/link.h"

enum { MESH_TEXT_MAX = 255 };
/* Milliseconds of silence after which a node counts as down. */
enum { MESH_FAILURE_TIMEOUT = 1600 };

/* What a cluster may store and send. The topology records the highest version that all of its nodes support. Below a
 * version, a node writes no record and sends no frame that came with it, so that older nodes can still read them. */
enum feature_version {
    FEATURE_VERSION_1 = 1,
    FEATURE_VERSION_2,
    FEATURE_VERSION_NEWEST = FEATURE_VERSION_2,
};

/* These numbers are part of the protocol. */
enum mesh_service_id {
    MESH_CONTROL,
    MESH_GROUPS,
    MESH_TOPOLOGY,
    MESH_REMOTE_QUEUES,
    MESH_REPORTS,
    MESH_ALARMS,
    MESH_FORWARDED_CALLS, /* From FEATURE_VERSION_2 on. */
    MESH_QUOTAS,          /* From FEATURE_VERSION_2 on. */
    MESH_ANNOUNCEMENTS,   /* From FEATURE_VERSION_2 on. */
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
    enum feature_version version; /* The newest that both support. */
    unsigned alarms;              /* The alarms that the peer last reported. */
    uint64_t applied_index;       /* The topology index that the peer last reported on this link, or zero. */
    uint64_t heard_at;            /* When the peer was last known to be alive. */
    struct list in_mesh;
};

enum mesh_result {
    MESH_HANDLED,
    MESH_DEFERRED, /* The frame's queue is not known yet. The frame is delivered again after mesh_retry_deferred(). */
    MESH_MALFORMED,
};

/* A service lives inside its owner. */
struct mesh_service {
    enum mesh_result (*receive)(struct mesh_service *service, struct peer *peer, struct scanner *in);
    /* Runs when another node comes up or goes down. mesh_is_up() already reflects the change. */
    void (*changed)(struct mesh_service *service, const struct peer *peer, bool up);
};

/* An address at which a node may be. It lasts as long as the mesh. */
struct mesh_contact {
    char address[MESH_TEXT_MAX + 1];
    uint64_t node;   /* The node that last answered there. */
    bool configured; /* The contact must answer before a cluster is formed. */
    bool dialing;
    bool refused;     /* Its host refused the last attempt, so no process listens there. */
    bool is_foreign;  /* A node of another cluster has answered there. */
    bool retired;     /* The contact is not dialed until it is added again. */
    unsigned backoff; /* Ticks until the next attempt. */
};

struct mesh_dialer {
    /* Ends with one call of mesh_dialed() or mesh_dial_refused(), later and within some seconds. */
    void (*dial)(struct mesh_dialer *dialer, struct mesh_contact *contact);
};

struct mesh {
    struct loop *loop;
    struct peer self;
    struct mesh_dialer *dialer; /* NULL for a node that stands alone. */
    /* Whether a node that knows the secret is welcome. May be NULL. */
    bool (*admit)(struct mesh *mesh, const struct node_identity *node, struct error *err);
    /* mesh_node_has_exited() may have become true for some node. May be NULL. */
    void (*dial_refused)(struct mesh *mesh);
    struct mesh_service *services[MESH_SERVICE_COUNT];
    enum feature_version feature_version; /* The cluster's version, which every peer must support. */

    struct list peers; /* The nodes that are up, without this one. */
    struct list links;
    struct ring contacts; /* Holds struct mesh_contact pointers. */
    struct timer tick;
    struct buffer to_self;
    struct task read_self, retry_deferred, dial;
    struct buffer *open_frame;
    size_t open_frame_start;
    bool redialed_this_tick, closed;
};

void mesh_init(struct mesh *mesh, struct loop *loop, const struct node_identity *self, struct mesh_dialer *dialer);
/* Ends all links, and takes no more. */
void mesh_shutdown(struct mesh *mesh);
/* The dialer must have been closed. */
void mesh_free(struct mesh *mesh);

/* Keeps a link to the node at `address` from now on. Returns NULL if there are too many contacts. */
struct mesh_contact *mesh_add_contact(struct mesh *mesh, const char *address, bool configured);
/* These two take over the link. The second takes NULL if there is none. */
void mesh_accept(struct mesh *mesh, struct link *link);
void mesh_dialed(struct mesh *mesh, struct mesh_contact *contact, struct link *link);
/* In place of mesh_dialed(), if the connection was refused. */
void mesh_dial_refused(struct mesh *mesh, struct mesh_contact *contact);
/* Ends the links to the nodes that do not support that version, and takes none from now on. */
void mesh_raise_version(struct mesh *mesh, enum feature_version version);
/* Ends the link to that node, if there is one, later in this turn. */
void mesh_drop(struct mesh *mesh, uint64_t node, const char *reason);

/* Returns NULL if the node is down. */
struct peer *mesh_find(struct mesh *mesh, uint64_t node);

static inline bool mesh_is_up(struct mesh *mesh, uint64_t node)
{
    return mesh_find(mesh, node) != NULL;
}

static inline struct mesh_contact *mesh_contact_at(const struct mesh *mesh, size_t index)
{
    return RING_AT(&mesh->contacts, struct mesh_contact *, index);
}

/* Whether the node is down and its addresses refuse connections, which shows that its process has ended. */
bool mesh_node_has_exited(struct mesh *mesh, uint64_t node);

/* Returns the buffer to which the caller adds the payload, before mesh_end(). NULL if the node is down. */
struct buffer *mesh_begin(struct mesh *mesh, uint64_t node, enum mesh_service_id service);
void mesh_end(struct mesh *mesh);
/* Bytes that wait to be sent to the node. */
size_t mesh_unsent(struct mesh *mesh, uint64_t node);
void mesh_retry_deferred(struct mesh *mesh);
