/* apply.h: the topology's state machine: what each command does, and the commands that rebuild the state. */
#pragma once

#include "broker/topology/topology.h"

/* In apply.c. */
bool command_apply(struct broker *broker, const struct command *command, struct error *err);
/* In apply_admin.c, apply_cluster.c and apply_bundle.c. */
apply_function apply_put_vhost, apply_delete_vhost, apply_put_user, apply_delete_user, apply_put_permission,
    apply_clear_permission, apply_put_policy, apply_clear_policy, apply_parameter;
apply_function apply_boot, apply_put_node, apply_mark_node, apply_move_member, apply_members_settled,
    apply_put_endpoints, apply_raise_version;
apply_function apply_bundle;

/* In describe.c and merge.c. See struct topology_ops. */
struct state_cursor command_begin_state(struct broker *broker, struct buffer *out);
bool command_continue_state(struct state_cursor *cursor, struct buffer *out, size_t size);
bool command_merge_state(struct broker *broker, struct bytes commands);
