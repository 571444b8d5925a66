/* super_stream.h: a super stream is an exchange, and its partitions are the streams that are bound to it.
 * Requests behave as in operations.h. Names may be of any size.
 * Failure: ERROR_DENIED, ERROR_NOT_FOUND, ERROR_EXISTS or ERROR_INVALID; and
 * ERROR_UNAVAILABLE when the cluster cannot take the change. */
#pragma once

#include "broker/auth/client.h"

enum { PARTITIONS_MAX = 1000 };

struct super_stream_spec {
    struct bytes name;
    struct ring partitions, binding_keys; /* Of struct bytes. */
    struct bytes arguments;               /* Of each partition; see settings_add_stream_argument(). */
    bool by_hash;                         /* Its exchange hashes the routing key, and ignores the binding keys. */
};

/* Creates all of it or nothing. `spec` is needed only during the call. */
bool broker_create_super_stream(struct client *client, const struct super_stream_spec *spec, struct request *request);
bool broker_delete_super_stream(struct client *client, struct bytes name, struct request *request);

/* These two add struct declared_queue pointers to `streams`. As in RabbitMQ, they need no permission. */
bool super_stream_partitions(const struct vhost *vhost, struct bytes name, struct ring *streams, struct error *err);
bool super_stream_route(struct vhost *vhost, struct bytes name, struct bytes routing_key, struct ring *streams,
                        struct error *err);
/* The stream's place among the partitions, or -1 if it is none of them or there is no such super stream. */
int64_t super_stream_index(const struct vhost *vhost, struct bytes name, const struct declared_queue *stream);
