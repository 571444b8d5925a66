/* entity.h: the JSON form of each thing that an operator defines, which the API and definitions files share.
 * Ownership: what is read borrows from the JSON, and from `space`, an empty buffer of the caller's.
 * Failure: a reader returns false with the error of `in` filled. It checks types; the broker checks the values. */
#pragma once

#include "broker/ops/admin.h"
#include "broker/ops/operations.h"
#include "mgmt/http/call.h"
#include "mgmt/listing/listing.h"

/* The components under which RabbitMQ shows two things that we do not keep as parameters. */
#define COMPONENT_VHOST_LIMITS BYTES("vhost-limits")
#define COMPONENT_OPERATOR_POLICY BYTES("operator_policy")

/* limits.c. A table of limits names the keys of a description, and ends with NULL. */
extern const char *const vhost_limits[], *const user_limits[];
/* Includes only the limits that are set. */
json_t *limits_to_json(struct bytes description, const char *const *limits);
/* As {`kind`: `name`, "value": the limits}, or NULL if none is set. */
json_t *limits_row(const char *kind, struct bytes name, struct bytes description, const char *const *limits);
/* Adds to a description. With `whole`, the limits that the object does not name are lifted. */
bool limits_read(json_t *object, const char *const *limits, bool whole, struct buffer *out, struct error *err);
/* Describes the limit in the path in the call's scratch buffer. A DELETE has no "value", and so lifts the limit. */
bool limit_read(struct api_call *call, const char *const *limits);

/* users.c. Describes the members that are given. Unless `keeps_password`, no password means an empty one. */
bool user_read(struct fields *in, const struct password_rules *rules, const char *default_algorithm,
               bool keeps_password, struct buffer *space);
/* vhosts.c */
bool vhost_read(struct fields *in, struct buffer *space);
/* permissions.c */
struct bytes permission_stored_exchange(struct bytes name);
bool permission_read(struct fields *in, bool topic, struct bytes patterns[ACCESS_COUNT]);
/* What a vhost's creator gets there, as in RabbitMQ. */
#define FULL_ACCESS ((const struct bytes[ACCESS_COUNT]){BYTES(".*"), BYTES(".*"), BYTES(".*")})
/* policies.c */
const struct policy *policy_find(const struct broker *broker, struct policy_names names);
bool policy_read(struct fields *in, struct policy_spec *spec, struct buffer *space);
/* The result lacks the policy's vhost and name. */
json_t *policy_to_json(const struct policy *policy);
/* As {"policy": NAME, "operator_policy": NAME}, with null for none. */
json_t *policy_match_names(const struct policy_match *match);
/* Adds the names of the policies, and what they define together. */
void policy_match_to_json(json_t *row, const struct policy_match *match);
/* parameters.c. Gives the value as the broker keeps it. */
bool parameter_read(struct fields *in, struct parameter_names names, struct buffer *space);
/* queues.c and exchanges.c. These leave the name alone. `durable` is the default. */
bool queue_read(struct fields *in, bool durable, struct queue_spec *spec, struct buffer *space);
bool exchange_read(struct fields *in, bool durable, struct exchange_spec *spec, struct bytes *type,
                   struct buffer *space);
/* Returns zero if no node serves the queue now. */
uint64_t queue_serving_node(struct broker *broker, const struct declared_queue *queue);
/* How near a limit is to removing a message that nobody has read. The queue must be served here. */
uint64_t queue_limit_percent(const struct declared_queue *queue, struct queue_counts counts);
/* bindings.c */
bool binding_read(struct fields *in, struct binding_names *names, struct buffer *space);

/* clients.c. Appends the rows of the consumers of a queue. */
void consumers_of_queue(json_t *rows, const struct view *view, const struct queue *queue);
/* Adds "active" and "activity_status". */
void consumer_add_activity(json_t *row, bool is_single_active, bool is_active);
/* The item of a scan of clients, if it is a stream connection that the view selects and may see; else NULL. */
const struct client *stream_connection_select(struct table_scan *scan, struct hash_link *item);
/* The name and address of a connection, or null if the client is not a connection. */
json_t *connection_summary(const struct broker *broker, uint64_t client_id);
/* Adds the numbers of connections, channels and consumers that the user may see. */
void clients_add_totals(json_t *totals, const struct view *view);

/* overview.c. This node's ports. */
json_t *overview_listeners(const struct mgmt *mgmt);
void overview_add_versions(json_t *row, const struct mgmt_options *options);
