/* options.h: what the configuration tells the broker. */
#pragma once

#include "broker/stats/alarms.h"
#include "policy/queue_type.h"

/* Borrowed, for the life of the broker. */
struct broker_options {
    /* What a new data directory starts with. The tags are separated by spaces. */
    const char *default_vhost, *default_user, *default_password, *default_tags;
    const char *default_configure, *default_write, *default_read;
    bool starts_empty;                 /* Start with no default vhost or user. */
    const struct ring *loopback_users; /* Of char pointers: the users who may log in only from this machine. */
    size_t cache_budget;
    const char *node_name;
    const char *cluster_name; /* May be NULL. */
    enum queue_type default_queue_type;
    struct alarm_options alarms;

    struct mesh_dialer *dialer;  /* NULL for a node that stands alone, which needs none of the rest. */
    const char *cluster_address; /* Where other nodes reach this one: "host:port", or ":port" for any host. */
    const struct ring *peers;    /* Of char pointers: addresses. */
    const char *joined_peer;     /* One more peer, or NULL. */
    uint64_t node_timeout;       /* Milliseconds of silence after which a node's clients count as gone. */
    int64_t queue_leader_locator, stream_leader_locator; /* An enum leader_locator, or LOCATOR_OTHER_NODE. */
};
