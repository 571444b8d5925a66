/* command.h: one change to the topology. Commands are logged, and a snapshot is the commands that rebuild the state.
 * Applying one depends on nothing but that state, so every node comes to the same result.
 *
 *   u8 kind | varint flags | varint node | varint boot | varint sequence | two varints
 *   the vhost and five more strings, each after its size as a varint
 *
 * The table in command.c says which field of each kind goes where. */
#pragma once

#include "core/base/buffer.h"
#include "core/base/error.h"
#include "core/base/scanner.h"
#include "exchange/exchange.h"

struct broker;
struct vhost;

/* Each comment names the member of struct command that the kind uses. The numbers are stored. */
enum command_kind {
    COMMAND_BOOT = 1,         /* node */
    COMMAND_PUT_VHOST,        /* description */
    COMMAND_PUT_USER,         /* user */
    COMMAND_PUT_PERMISSION,   /* permission */
    COMMAND_DECLARE_EXCHANGE, /* exchange */
    COMMAND_DELETE_EXCHANGE,  /* exchange */
    COMMAND_DECLARE_QUEUE,    /* queue */
    COMMAND_DELETE_QUEUE,     /* deletion */
    COMMAND_BIND,             /* binding */
    COMMAND_UNBIND,           /* binding */
    COMMAND_DELETE_VHOST,
    COMMAND_DELETE_USER,      /* user */
    COMMAND_CLEAR_PERMISSION, /* permission */
    COMMAND_PUT_POLICY,       /* policy */
    COMMAND_CLEAR_POLICY,     /* policy */
    COMMAND_PUT_PARAMETER,    /* parameter */
    COMMAND_CLEAR_PARAMETER,  /* parameter */
    COMMAND_PUT_NODE,         /* node */
    COMMAND_MARK_NODE,        /* mark */
    COMMAND_MOVE_MEMBER,      /* move */
    COMMAND_MEMBERS_SETTLED,  /* settled */
    COMMAND_PUT_LAST_ID,      /* last_queue_id. Only in a snapshot. */
    COMMAND_BUNDLE,           /* bundle */
    COMMAND_PUT_ENDPOINTS,    /* advertised */
    /* The rest need FEATURE_VERSION_2. */
    COMMAND_RAISE_VERSION,      /* feature_version */
    COMMAND_LIFT_FENCE,         /* deletion */
    COMMAND_PUT_EXCLUSIVE_USER, /* exclusive. Only in a snapshot. */
    COMMAND_PAUSE_QUEUE,        /* paused_queue_id */
    COMMAND_RESUME_QUEUE,       /* paused_queue_id */
    COMMAND_PUT_ARGUMENTS,      /* change */
    COMMAND_KIND_END,
};

/* The bits 9 to 11 are those of enum node_mark. */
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
    FLAG_ADD = 1 << 12,
    FLAG_REMOVE = 1 << 13,         /* With FLAG_ADD, the member is replaced by a new one on the same node. */
    FLAG_IMPORTED = 1 << 14,       /* One of many that share a request. */
    FLAG_IF_UNPROTECTED = 1 << 15, /* The queue stays if its vhost is protected from deletion. */
    /* These need FEATURE_VERSION_2. */
    FLAG_FORCE = 1 << 20, /* The member becomes the queue's only one, with the log that it has. */
    FLAG_BEGIN = 1 << 21, /* The vhost is only marked as being deleted, which cannot be undone. */
    FLAG_IF_BEGUN = 1 << 22,
    FLAG_WITH_QUEUE = 1 << 23, /* Removing a queue's last binding deletes the queue. */
};

struct command {
    enum command_kind kind;
    unsigned flags;
    struct {
        uint64_t node, boot, sequence;
    } sender; /* Zeros in a snapshot. */
    struct bytes vhost;
    union {
        struct bytes description; /* See vhost.h. */
        struct {
            struct bytes name, description;
            uint64_t id; /* Only in a snapshot. */
        } user;
        struct {
            struct bytes user, topic_exchange, description;
        } permission;
        struct {
            struct bytes name, description;
        } policy;
        struct {
            struct bytes component, name, value;
            /* These need FEATURE_VERSION_2. With FLAG_IF_EXISTING, the command applies only to a value with this
             * checksum, and a put changes only the notes. */
            struct bytes notes;
            uint64_t checksum;
        } parameter;
        struct {
            struct bytes name, type, arguments, store_placement;
            uint64_t store_id; /* See delayed_store.h. */
        } exchange;
        struct {
            struct bytes name, type, arguments, placement;
            uint64_t id;    /* Only in a snapshot. */
            uint64_t owner; /* The client to whom it is exclusive, or zero. */
            union {
                struct bytes exclusive_key, structure; /* The first is used without an id, and the second with one. */
            };
        } queue;
        struct {
            struct bytes source, destination, key, arguments;
            uint64_t queue_id; /* Zero for an exchange. */
        } binding;
        struct {
            uint64_t queue_id, fence;
        } deletion; /* See fence.h. */
        struct {
            uint64_t queue_id, user_id;
        } exclusive;
        struct {
            uint64_t queue_id;
            struct bytes arguments;
        } change;
        struct {
            uint64_t queue_id, member;
        } move; /* The member is a node's id, unless it is to be replaced. */
        struct {
            uint64_t queue_id, generation;
        } settled;
        struct {
            uint64_t id, newest_version;
            struct bytes name, address, progress; /* `progress` is only in a snapshot. */
        } node;
        struct {
            uint64_t node, boot; /* `boot` is the run of the node that is down. */
        } mark;
        struct {
            uint64_t node;
            struct bytes endpoints;
        } advertised;
        struct bytes bundle; /* Deletions, or new exchanges and queues and the bindings between them. */
        uint64_t last_queue_id, paused_queue_id, feature_version;
    };
};

void command_encode(const struct command *command, struct buffer *out);
/* The command borrows from the scanner's bytes. Returns false if they are malformed. */
bool command_decode(struct command *command, struct scanner *in);
/* The name of the object that the command is about, or else of its vhost. */
struct bytes command_subject(const struct command *command);
/* The kind that removes what this one creates; zero if none does. */
enum command_kind command_opposite(enum command_kind kind);
/* The binding that COMMAND_BIND or COMMAND_UNBIND names. Its destination is NULL if that is missing. */
struct binding_spec command_binding(struct vhost *vhost, const struct command *command);

/* `vhost` is the command's own, or NULL if there is none of that name. A command that is refused changes nothing. */
typedef bool apply_function(struct broker *broker, struct vhost *vhost, const struct command *command,
                            struct error *err);
