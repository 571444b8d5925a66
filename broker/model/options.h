/* options.h: what the configuration tells the broker. */
#pragma once

#include "auth/chain.h"
#include "broker/stats/alarms.h"
#include "policy/pattern.h"
#include "policy/queue_type.h"
#include "streams/tiering/tiering.h"

/* A zeroed limit is none. */
struct limit {
    bool is_set;
    uint64_t value;
};

/* The first two count this node's clients, and the last three the whole cluster's objects. */
struct node_limits {
    struct limit connections, channels, consumers_per_channel, vhosts, exchanges, queues;
    bool disables_type[QUEUE_TYPE_COUNT], disables_local_random;
};

/* What is asked of a new password. */
struct password_rules {
    int64_t algorithm; /* An index into password_algorithm_names. */
    int64_t min_length;
    const struct pattern *pattern; /* May be NULL. */
};

/* Whether a header is added to each published message, and whether it replaces one that is there. */
enum interception { INTERCEPT_OFF, INTERCEPT_IF_ABSENT, INTERCEPT_ALWAYS };

/* A command to submit for each new vhost whose name matches. */
struct vhost_default {
    struct pattern *vhosts;
    struct bytes command; /* Encoded, without its vhost. */
};

/* Whether a node that is in no cluster may form one. By default the one whose name sorts first does. */
enum founder_role { FOUNDER_BY_NAME, FOUNDER_ALWAYS, FOUNDER_NEVER };

/* Whether and when the cluster gives queues the members that they lack. The times are in milliseconds. */
struct reconciliation_options {
    bool is_enabled;
    int64_t target_size; /* Zero for the size with which each queue was to start. */
    int64_t interval, trigger_interval;
};

/* Borrowed, for the life of the broker. */
struct broker_options {
    /* What a new data directory starts with. The tags are separated by spaces. */
    const char *default_vhost, *default_user, *default_password, *default_tags;
    const char *default_configure, *default_write, *default_read;
    bool starts_empty;                 /* Start with no default vhost or user. */
    const struct ring *loopback_users; /* Of char pointers: the users who may log in only from this machine. */
    struct auth_chain *auth;           /* NULL for the internal users alone. */
    size_t cache_budget;
    const char *node_name;
    const char *cluster_name; /* May be NULL. */
    enum queue_type default_queue_type;
    struct alarm_options alarms;
    struct node_limits limits;
    struct password_rules passwords;
    enum interception adds_timestamp, adds_routing_node;
    const struct ring *vhost_defaults; /* Of struct vhost_default. May be NULL. */
    struct tiering_options tiering;

    struct mesh_dialer *dialer;        /* NULL for a node that stands alone, which needs none of the rest. */
    const char *cluster_address;       /* Where other nodes reach this one: "host:port", or ":port" for any host. */
    const struct ring *peers;          /* Of char pointers: addresses. */
    const struct ring *optional_peers; /* Like `peers`, but a cluster forms without them. May be NULL. */
    enum founder_role founder_role;
    const char *joined_peer; /* One more peer, or NULL. */
    uint64_t node_timeout;   /* Milliseconds of silence after which a node's clients count as gone. */
    uint64_t discovery_time; /* Milliseconds for which a new node looks for a cluster before it may form one. */
    size_t target_size;      /* The number of nodes that the cluster is to have, or zero. */
    int64_t quorum_size;     /* The members of a new quorum queue, or zero for the default. */
    struct reconciliation_options reconciliation;
    int64_t queue_leader_locator, stream_leader_locator; /* An enum leader_locator, or LOCATOR_OTHER_NODE. */
};
