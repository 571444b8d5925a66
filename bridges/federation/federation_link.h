/* federation_link.h: what the links of exchanges and of queues share. Private to this folder. */
#pragma once

#include "bridges/federation/federation.h"
#include "bridges/transfer.h"

/* An upstream's value, with the overrides of a set. The names borrow from it. */
struct upstream {
    struct ring uris;
    struct bytes exchange, queue; /* With NULL data for the downstream's own name. */
    struct bytes queue_type, consumer_tag;
    int64_t max_hops, expires, message_ttl; /* The last two are negative if they are not given. */
    uint64_t reconnect_delay;
    uint16_t prefetch;
    bool no_ack, trusts_user_id, cleans_up;
};

struct federation_link {
    struct worker worker;
    struct transfer transfer;
    json_t *value;
    struct upstream upstream;
    enum destination_kind kind;
    struct name upstream_name, downstream, source; /* The last is the name of the exchange or queue upstream. */
    struct buffer headers, entry;                  /* For each message. */
};

struct link_plan {
    struct worker_plan worker;
    json_t *value;
    struct bytes downstream;
};

/* In exchange_link.c and queue_link.c. */
extern const struct worker_ops exchange_link_ops, queue_link_ops;
void exchange_link_start(struct bridges *bridges, const struct link_plan *plan);
void queue_link_start(struct bridges *bridges, const struct link_plan *plan);

/* The upstream's URIs must be freed after a failure too. */
void upstream_read(struct upstream *upstream, struct fields *in);

/* Holds the plan's value, which must be valid. */
void federation_link_open(struct federation_link *link, enum destination_kind kind, const struct transfer_ops *ops,
                          struct bridges *bridges, const struct link_plan *plan);
void federation_link_close(struct federation_link *link);
void federation_link_describe(const struct worker *worker, json_t *row);
/* NULL if it has gone. */
struct vhost *federation_link_vhost(const struct federation_link *link);
/* Empties `headers`, and starts `entry` with what every hop records. */
void federation_link_begin_hop(struct federation_link *link, bool redelivered);
/* As transfer_readdress() with `headers`, and without a user_id that is not trusted. */
struct message *federation_link_readdress(struct federation_link *link, const struct message *message,
                                          struct bytes exchange, struct bytes key);
