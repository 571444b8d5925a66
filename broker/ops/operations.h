/* operations.h: what a client can do to exchanges, queues and bindings, with every check that goes with it. A function
 * that takes a request either refuses at once, returning false with `request->err` filled, or returns true and
 * completes the request later, which may still be with an error. */
#pragma once

#include "broker/auth/client.h"
#include "broker/model/name.h"
#include "broker/remote/fence.h"

/* `kind` is "queue" or "exchange". */
bool broker_check_new_name(const char *kind, struct bytes name, struct error *err);
bool broker_check_exchange_arguments(const struct vhost *vhost, const struct exchange_spec *spec, struct error *err);
/* All checks that need no client. `planned` is as in node_limits.h. */
bool broker_check_new_queue(const struct broker *broker, const struct policies *policies, const struct queue_spec *spec,
                            const char *label, size_t planned, struct error *err);

/* `spec.type` is ignored in favour of `type`. */
bool broker_declare_exchange(struct client *client, struct exchange_spec spec, struct bytes type,
                             struct request *request);
bool broker_check_exchange(struct client *client, struct bytes name, struct error *err);
bool broker_delete_exchange(struct client *client, struct bytes name, bool if_unused, struct request *request);

/* `spec.type` is ignored in favour of the arguments. `name` gets the queue's name, which is generated if empty. */
bool broker_declare_queue(struct client *client, struct queue_spec spec, struct name *name, struct request *request);
/* For a name that the broker has made up, and which may therefore have the reserved prefix. */
bool broker_declare_generated_queue(struct client *client, struct queue_spec spec, struct request *request);
/* A passive declaration. */
bool broker_check_queue(struct client *client, struct bytes name, struct request *request);
/* As a declaration reports them: zero for a missing queue, and as in RabbitMQ without the readers of a stream. */
struct queue_counts broker_count_queue(struct client *client, struct bytes name);

/* These two complete with the number of messages removed. */
bool broker_delete_queue(struct client *client, struct bytes name, struct delete_conditions conditions,
                         struct request *request);
bool broker_purge_queue(struct client *client, struct bytes name, struct request *request);
/* Removes one ready or parked message, by an id from message_id_format(). */
bool broker_delete_message(struct client *client, struct bytes name, struct bytes id, struct request *request);
/* Stops or restarts the deliveries of a classic or quorum queue. */
bool broker_pause_queue(struct client *client, struct bytes name, bool pause, struct request *request);
bool broker_attach(struct client *client, struct bytes name, struct consumer *consumer, struct bytes arguments,
                   struct error *err);
/* Needs the same permission as consuming from the queue. */
bool broker_ask_queue(struct client *client, struct bytes name, struct query *query, struct error *err);

struct binding_names {
    struct bytes source;
    enum destination_kind kind;
    struct bytes destination, key, arguments;
};

bool broker_bind(struct client *client, struct binding_names names, struct request *request);
bool broker_unbind(struct client *client, struct binding_names names, struct request *request);
