/* command.h: one change to the topology. Commands are logged, and a snapshot is the commands that rebuild the state.
 * Applying one depends on nothing but that state, so every node comes to the same result.
 *
 *   u8 kind | varint flags | varint node | varint boot | varint sequence | varint id | varint owner
 *   vhost | name | type | destination | key | arguments, each after its size as a varint
 */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"
#include "core/base/scanner.h"

struct broker;
struct vhost;

/* With the fields that each uses. The numbers are stored. */
enum command_kind {
    COMMAND_BOOT = 1,         /* id, name, destination: the node's address; owner: its newest feature version */
    COMMAND_PUT_VHOST,        /* vhost, flags, arguments: see vhost.h */
    COMMAND_PUT_USER,         /* name, flags, arguments: see user.h; id in a snapshot */
    COMMAND_PUT_PERMISSION,   /* vhost, name of the user, arguments: see user.h; destination if it is on topics */
    COMMAND_DECLARE_EXCHANGE, /* vhost, name, type, flags, arguments; destination and id: see delayed_store.h */
    COMMAND_DELETE_EXCHANGE,  /* vhost, name, flags */
    COMMAND_DECLARE_QUEUE,    /* vhost, name, type, flags, arguments, owner, destination: see placement.h; key: see
                                 exclusive.h; in a snapshot, id and key: its structure */
    COMMAND_DELETE_QUEUE,     /* id, flags; owner: the number of its fence, or zero */
    COMMAND_BIND,             /* vhost, name of the source, destination, key, arguments; id if it is a queue */
    COMMAND_UNBIND,           /* the same */
    COMMAND_DELETE_VHOST,     /* vhost */
    COMMAND_DELETE_USER,      /* name */
    COMMAND_CLEAR_PERMISSION, /* vhost, name of the user, flags, destination */
    COMMAND_PUT_POLICY,       /* vhost, name, flags, arguments: see policy/policy.h */
    COMMAND_CLEAR_POLICY,     /* vhost, name, flags */
    COMMAND_PUT_PARAMETER,    /* vhost, type (the component), name, arguments (the value): see parameter.h */
    COMMAND_CLEAR_PARAMETER,  /* vhost, type, name */
    COMMAND_PUT_NODE,         /* id, name, destination: its address; flags, owner, arguments in a snapshot */
    COMMAND_MARK_NODE,        /* id, flags; owner: the boot that is down */
    COMMAND_MOVE_MEMBER,      /* id of the queue, owner: the node, or the member to replace; flags */
    COMMAND_MEMBERS_SETTLED,  /* id of the queue, owner: the generation of its placement */
    COMMAND_PUT_LAST_ID,      /* id: the last queue id given out. Only in a snapshot. */
    COMMAND_BUNDLE,           /* vhost, arguments: deletions, or new exchanges and queues and bindings between them */
    COMMAND_PUT_ADVERT,       /* id of the node, arguments: see nodes.h */
    /* The rest need FEATURE_VERSION_2. */
    COMMAND_RAISE_VERSION,      /* id: the cluster's feature version */
    COMMAND_LIFT_FENCE,         /* id of the queue, owner: the number of the fence; see fence.h */
    COMMAND_PUT_EXCLUSIVE_USER, /* id of the queue, owner: the id of the user who declared it. Only in a snapshot. */
    COMMAND_KIND_END,
};

enum command_flag {
    FLAG_DURABLE = 1 << 0,
    FLAG_AUTO_DELETE = 1 << 1,
    FLAG_INTERNAL = 1 << 2,
    FLAG_IF_UNUSED = 1 << 3,
    FLAG_IF_NEW = 1 << 4,
    FLAG_IF_EXISTING = 1 << 5,
    FLAG_TOPIC = 1 << 6,
    FLAG_OPERATOR = 1 << 7,
    FLAG_QUEUE_BY_NAME = 1 << 8, /* A binding to a queue whose id was not yet known. */
    FLAG_DRAINED = 1 << 9,
    FLAG_DOWN = 1 << 10,
    FLAG_FORGOTTEN = 1 << 11,
    FLAG_ADD = 1 << 12,
    FLAG_REMOVE = 1 << 13,         /* With the one before, the member is replaced by a new one on the same node. */
    FLAG_IMPORTED = 1 << 14,       /* One of many that share a request. */
    FLAG_IF_UNPROTECTED = 1 << 15, /* The queue stays if its vhost is protected from deletion. */
};

struct command {
    enum command_kind kind;
    unsigned flags;
    uint64_t node, boot, sequence; /* Who submitted it; zeros in a snapshot. */
    uint64_t id;
    uint64_t owner; /* The client to whom a queue is exclusive. */
    struct bytes vhost, name, type, destination, key, arguments;
};

void command_encode(const struct command *command, struct buffer *out);
/* The command borrows from the scanner's bytes. Returns false for what is no command. */
bool command_decode(struct command *command, struct scanner *in);

/* `vhost` is the command's own, or NULL if there is none of that name. */
typedef bool apply_function(struct broker *broker, struct vhost *vhost, const struct command *command,
                            struct error *err);

/* In apply_admin.c. */
apply_function apply_put_vhost, apply_delete_vhost, apply_put_user, apply_delete_user, apply_put_permission,
    apply_clear_permission, apply_put_policy, apply_clear_policy;

/* In apply_cluster.c. */
apply_function apply_boot, apply_put_node, apply_mark_node, apply_move_member, apply_members_settled, apply_put_advert,
    apply_raise_version;

/* In apply_bundle.c. */
apply_function apply_bundle;

/* In apply.c. A command that is refused changes nothing. */
bool command_apply(struct broker *broker, const struct command *command, struct error *err);
/* The kind that undoes one of a snapshot; zero if none does. */
enum command_kind command_opposite(enum command_kind kind);

/* What is to be described next, of each kind. They go in this order, and are NULL where none is left. */
struct state_cursor {
    struct broker *broker;
    struct vhost *described; /* The vhost that the next four are in. */
    struct hash_link *exchange, *queue;
    struct binding *binding;
    struct hash_link *source, *vhost, *user;
};

/* In describe.c: the commands that would build the broker's state. */
void command_encode_state(struct broker *broker, struct buffer *out);
/* The same in parts, between which the state must not change. The second stops once `out` has that size, and returns
 * whether it has ended. */
struct state_cursor command_begin_state(struct broker *broker, struct buffer *out);
bool command_continue_state(struct state_cursor *cursor, struct buffer *out, size_t size);
/* In merge.c. Brings a running broker to the state that those commands would build, and keeps what both have. */
bool command_merge_state(struct broker *broker, struct bytes commands);
