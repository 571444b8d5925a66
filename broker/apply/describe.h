/* describe.h: the commands that create things, for submitting and for snapshots alike. They borrow their arguments. */
#pragma once

#include "broker/auth/user.h"
#include "broker/model/declared_queue.h"
#include "broker/model/parameter.h"
#include "broker/topology/command.h"

struct command describe_exchange(const struct vhost *vhost, const struct exchange_spec *spec);
/* The command also borrows the empty buffer `space`. */
struct command describe_queue(const struct vhost *vhost, const struct queue_spec *spec, struct placement placement,
                              struct buffer *space);
struct command describe_binding(const struct vhost *vhost, const struct exchange *source,
                                const struct binding_spec *spec);
/* `kind` is COMMAND_PUT_PARAMETER or COMMAND_CLEAR_PARAMETER. */
struct command parameter_command(enum command_kind kind, struct parameter_names names, struct bytes value);
/* The caller adds the description with the patterns. */
struct command describe_permission(struct bytes user, struct permission_scope scope);
