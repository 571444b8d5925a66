/* entity.h: the JSON form of each thing that an operator defines, which the API and definitions files share.
 * Ownership: what is read borrows from the JSON, and from `space`, an empty buffer of the caller's.
 * Failure: a reader returns false with the error of `in` filled. It checks types; the broker checks the values. */
#pragma once

#include "broker/admin.h"
#include "mgmt/fields.h"
#include "mgmt/listing.h"

/* The components under which RabbitMQ shows two things that we do not keep as parameters. */
#define COMPONENT_VHOST_LIMITS BYTES("vhost-limits")
#define COMPONENT_OPERATOR_POLICY BYTES("operator_policy")

/* limits.c. A table of limits names the keys of a description, and ends with NULL. */
extern const char *const vhost_limits[], *const user_limits[];
/* Only those that are set. */
json_t *limits_to_json(struct bytes description, const char *const *limits);
/* These two add to a description. With `whole`, the limits that the object does not name are lifted. */
bool limits_read(json_t *object, const char *const *limits, bool whole, struct buffer *out, struct error *err);
/* The limit `name` gets the member "value" or, if `in` is NULL, is lifted. */
bool limit_read(struct fields *in, struct bytes name, const char *const *limits, struct buffer *out, struct error *err);

/* users.c. These two readers make a description of the members that are given. */
bool user_read(struct fields *in, const char *default_algorithm, struct buffer *space);
/* vhosts.c */
bool vhost_read(struct fields *in, struct buffer *space);
json_t *vhost_to_json(const struct vhost *vhost);
/* permissions.c */
bool permission_read(struct fields *in, bool topic, struct bytes patterns[ACCESS_COUNT]);
/* policies.c */
bool policy_read(struct fields *in, struct policy_spec *spec, struct buffer *space);
/* Without its vhost and name. */
json_t *policy_to_json(const struct policy *policy);
/* parameters.c. Gives the value as the broker keeps it. */
bool parameter_read(struct fields *in, struct parameter_names names, struct buffer *space);
/* clients.c. Appends the rows of the consumers of a queue. */
void consumers_of_queue(json_t *rows, const struct view *view, const struct queue *queue);
/* The name and address of a connection, or null if the client is none. */
json_t *connection_summary(const struct broker *broker, uint64_t client_id);
