/* command.h: one change to the topology. Commands are logged, and a snapshot is the commands that rebuild the state.
 * Applying one depends on nothing but that state, so every node comes to the same result.
 *
 *   u8 kind | varint flags | varint boot | varint sequence | varint id | varint owner
 *   vhost | name | type | destination | key | arguments, each after its size as a varint
 */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "base/scanner.h"

struct broker;
struct vhost;

/* With the fields that each uses. The numbers are stored. */
enum command_kind {
    COMMAND_BOOT = 1,         /* id: the last queue id given out, in a snapshot. Ends what earlier boots left. */
    COMMAND_PUT_VHOST,        /* vhost, flags, arguments: see vhost.h */
    COMMAND_PUT_USER,         /* name, flags, arguments: see user.h */
    COMMAND_PUT_PERMISSION,   /* vhost, name of the user, arguments: see user.h; destination if it is on topics */
    COMMAND_DECLARE_EXCHANGE, /* vhost, name, type, flags, arguments */
    COMMAND_DELETE_EXCHANGE,  /* vhost, name, flags */
    COMMAND_DECLARE_QUEUE,    /* vhost, name, type, flags, arguments, owner; id and key (its structure) in a snapshot */
    COMMAND_DELETE_QUEUE,     /* id */
    COMMAND_BIND,             /* vhost, name of the source, destination, key, arguments; id if it is a queue */
    COMMAND_UNBIND,           /* the same */
    COMMAND_DELETE_VHOST,     /* vhost */
    COMMAND_DELETE_USER,      /* name */
    COMMAND_CLEAR_PERMISSION, /* vhost, name of the user, flags, destination */
    COMMAND_PUT_POLICY,       /* vhost, name, flags, arguments: see policy/policy.h */
    COMMAND_CLEAR_POLICY,     /* vhost, name, flags */
    COMMAND_PUT_PARAMETER,    /* vhost, type (the component), name, arguments (the value): see parameter.h */
    COMMAND_CLEAR_PARAMETER,  /* vhost, type, name */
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
};

struct command {
    enum command_kind kind;
    unsigned flags;
    uint64_t boot, sequence; /* Who is waiting for it. */
    uint64_t id;
    uint64_t owner; /* The client, of that boot, to whom a queue is exclusive. */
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

/* In apply.c. A command that is refused changes nothing. */
bool command_apply(struct broker *broker, const struct command *command, struct error *err);
/* In describe.c. */
void command_encode_state(struct broker *broker, struct buffer *out);
