/* stream_access.h: what a client of the stream protocol can do to streams, with every check that goes with it.
 * Requests behave as in operations.h, and failures are those of super_stream.h. Names may be of any size. */
#pragma once

#include "broker/auth/client.h"
#include "broker/model/name.h"

/* NULL if the queue is missing, or is not a stream. Like RabbitMQ's metadata, this needs no permission. */
struct declared_queue *stream_find(const struct vhost *vhost, struct bytes name);
/* Checks and cleans the name of something new. `kind` is such as "partition". */
bool stream_take_name(const char *kind, struct bytes text, struct name *name, struct error *err);

struct declared_queue *broker_use_stream(struct client *client, enum access access, struct bytes name,
                                         struct error *err);
/* `arguments` are those of a queue, without its type. */
bool broker_create_stream(struct client *client, struct bytes name, struct bytes arguments, struct request *request);
bool broker_delete_stream(struct client *client, struct bytes name, struct request *request);

struct group_names {
    struct bytes group;
    struct bytes super_stream; /* May be empty. */
};

/* Attaches the consumer to a stream that the client may read, as streams/groups/group_membership.h describes. */
bool broker_join_stream_group(struct declared_queue *stream, struct consumer *consumer, struct group_names names,
                              struct error *err);
/* The rank for a new consumer; see struct consumer. */
uint64_t broker_next_rank(struct broker *broker);
/* Whether a consumer with these arguments is a group's member, and names a super stream and no queue. If so, adds the
 * partitions to `streams`, as struct declared_queue pointers. */
bool broker_find_partitions(struct client *client, struct bytes name, struct bytes arguments, struct ring *streams);
/* Checks all streams before any is attached to, so that a refused consumer creates no group. */
bool broker_check_readable(struct client *client, const struct ring *streams, struct error *err);
