/* admin.h: what an operator can change: vhosts, users, permissions, policies, limits and parameters. The front end has
 * already decided that its caller is an operator. Each call either refuses at once, returning false with `request->err`
 * filled, or returns true and completes the request later, which may still be with an error. A missing object gives
 * ERROR_NOT_FOUND, one that already exists ERROR_EXISTS, a protected one ERROR_CONFLICT, and a bad value
 * ERROR_INVALID. */
#pragma once

#include "broker/auth/user.h"
#include "broker/model/declared_queue.h"
#include "broker/model/parameter.h"
#include "broker/topology/command.h"

enum put_mode { PUT_ALWAYS, PUT_NEW, PUT_EXISTING };

/* `description` has the entries to change: see vhost.h and user.h. Those that it lacks stay as they are. */
bool admin_put_vhost(struct broker *broker, struct bytes name, struct bytes description, enum put_mode mode,
                     struct request *request);
bool admin_put_user(struct broker *broker, struct bytes name, struct bytes description, enum put_mode mode,
                    struct request *request);
/* Deleting a vhost or a user also closes its connections. */
bool admin_delete_vhost(struct broker *broker, struct bytes name, struct request *request);
bool admin_delete_user(struct broker *broker, struct bytes name, struct request *request);
/* On the topology's leader, goes on with the deletions that a crash has cut short. */
void vhost_deletions_resume(struct broker *broker);
void vhost_deletions_free(struct broker *broker);

/* A topic permission has no use for ACCESS_CONFIGURE. */
bool admin_put_permission(struct broker *broker, struct bytes user, struct permission_scope scope,
                          const struct bytes patterns[ACCESS_COUNT], struct request *request);
/* As permission_clear(). */
bool admin_clear_permission(struct broker *broker, struct bytes user, struct permission_scope scope,
                            struct request *request);

struct policy_names {
    enum policy_kind kind;
    struct bytes vhost, name;
};

bool admin_put_policy(struct broker *broker, struct policy_names names, const struct policy_spec *spec,
                      struct request *request);
bool admin_clear_policy(struct broker *broker, struct policy_names names, struct request *request);

bool admin_put_parameter(struct broker *broker, struct parameter_names names, struct bytes value, struct bytes notes,
                         struct request *request);
bool admin_clear_parameter(struct broker *broker, struct parameter_names names, struct request *request);

/* `kind` is as in "a policy name". */
bool admin_check_name(const char *kind, struct bytes name, struct error *err);
bool admin_check_vhost(const struct broker *broker, struct bytes name, struct bytes description, struct error *err);
bool admin_check_parameter(struct parameter_names names, struct error *err);
/* Checks the policy, and makes the command, which borrows from the empty buffer `space`. */
bool admin_prepare_policy(const struct broker *broker, struct policy_names names, const struct policy_spec *spec,
                          struct buffer *space, struct command *command, struct error *err);
/* As admin_prepare_policy(), for a permission. */
bool admin_prepare_permission(const struct broker *broker, struct bytes user, struct permission_scope scope,
                              const struct bytes patterns[ACCESS_COUNT], struct buffer *space, struct command *command,
                              struct error *err);
