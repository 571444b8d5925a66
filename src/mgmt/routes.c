#include "mgmt/routes.h"

#define GET HTTP_GET
#define PUT HTTP_PUT
#define POST HTTP_POST
#define PATCH HTTP_PATCH
#define DELETE HTTP_DELETE

/* docs/openapi.yaml describes the same routes, and a test holds it to this table. */
/* clang-format off */
const struct api_route api_routes[] = {
    {GET,    FOR_MANAGEMENT,    "whoami", api_whoami, NULL, 0},
    {GET,    FOR_MANAGEMENT,    "cluster-name", api_show_cluster_name, NULL, 0},
    {PUT,    FOR_ADMINISTRATOR, "cluster-name", api_put_cluster_name, NULL, 0},
    {GET,    FOR_MONITORING,    "nodes", api_list, &node_rows, 0},
    {GET,    FOR_MONITORING,    "nodes/{node}", api_show, &node_rows, 0},
    {GET,    FOR_MONITORING,    "node", api_show_this_node, NULL, 0},
    {PUT,    FOR_ADMINISTRATOR, "node/memory-high-watermark", api_set_memory_watermark, NULL, 0},
    {PUT,    FOR_ADMINISTRATOR, "node/disk-free-limit", api_set_disk_limit, NULL, 0},
    {PUT,    FOR_ADMINISTRATOR, "node/log-level", api_set_log_level, NULL, 0},

    {GET,    FOR_MANAGEMENT,    "vhosts", api_list, &vhost_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "vhosts/{vhost}", api_show, &vhost_rows, 0},
    {PUT,    FOR_ADMINISTRATOR, "vhosts/{vhost}", api_put_vhost, NULL, ROUTE_ANY_VHOST},
    {PATCH,  FOR_ADMINISTRATOR, "vhosts/{vhost}", api_patch_vhost, NULL, 0},
    {DELETE, FOR_ADMINISTRATOR, "vhosts/{vhost}", api_delete_vhost, NULL, 0},
    {POST,   FOR_ADMINISTRATOR, "vhosts/{vhost}/deletion/protection", api_protect_vhost, NULL, 0},
    {DELETE, FOR_ADMINISTRATOR, "vhosts/{vhost}/deletion/protection", api_protect_vhost, NULL, 0},
    {GET,    FOR_OBSERVER,      "vhost-limits", api_list, &vhost_limit_rows, 0},
    {GET,    FOR_OBSERVER,      "vhost-limits/{vhost}", api_list, &vhost_limit_rows, 0},
    {PUT,    FOR_ADMINISTRATOR, "vhost-limits/{vhost}/{name}", api_put_vhost_limit, NULL, 0},
    {DELETE, FOR_ADMINISTRATOR, "vhost-limits/{vhost}/{name}", api_delete_vhost_limit, NULL, 0},

    {GET,    FOR_ADMINISTRATOR, "users", api_list, &user_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "users/without-permissions", api_list, &unpermitted_user_rows, 0},
    {POST,   FOR_ADMINISTRATOR, "users/bulk-delete", api_delete_users, NULL, 0},
    {GET,    FOR_ADMINISTRATOR, "users/{user}", api_show, &user_rows, 0},
    {PUT,    FOR_ADMINISTRATOR, "users/{user}", api_put_user, NULL, 0},
    {PATCH,  FOR_ADMINISTRATOR, "users/{user}", api_patch_user, NULL, 0},
    {DELETE, FOR_ADMINISTRATOR, "users/{user}", api_delete_user, NULL, 0},
    {POST,   FOR_ADMINISTRATOR, "users/{user}/authenticate", api_authenticate, NULL, ROUTE_UNLOGGED},
    {GET,    FOR_ADMINISTRATOR, "auth/hash_password/{key}", api_hash_password, NULL, 0},
    {GET,    FOR_MANAGEMENT,    "user-limits", api_list, &user_limit_rows, 0},
    {GET,    FOR_MANAGEMENT,    "user-limits/{user}", api_list_of_user, &user_limit_rows, 0},
    {PUT,    FOR_ADMINISTRATOR, "user-limits/{user}/{name}", api_put_user_limit, NULL, 0},
    {DELETE, FOR_ADMINISTRATOR, "user-limits/{user}/{name}", api_delete_user_limit, NULL, 0},

    {GET,    FOR_ADMINISTRATOR, "permissions", api_list, &permission_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "vhosts/{vhost}/permissions", api_list, &permission_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "users/{user}/permissions", api_list_of_user, &permission_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "permissions/{vhost}/{user}", api_show, &permission_rows, 0},
    {PUT,    FOR_ADMINISTRATOR, "permissions/{vhost}/{user}", api_put_permission, NULL, ROUTE_ANY_VHOST},
    {DELETE, FOR_ADMINISTRATOR, "permissions/{vhost}/{user}", api_delete_permission, NULL, 0},
    {GET,    FOR_ADMINISTRATOR, "topic-permissions", api_list, &topic_permission_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "vhosts/{vhost}/topic-permissions", api_list, &topic_permission_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "users/{user}/topic-permissions", api_list_of_user, &topic_permission_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "topic-permissions/{vhost}/{user}", api_list_some, &topic_permission_rows, 0},
    {PUT,    FOR_ADMINISTRATOR, "topic-permissions/{vhost}/{user}", api_put_topic_permission, NULL, ROUTE_ANY_VHOST},
    {DELETE, FOR_ADMINISTRATOR, "topic-permissions/{vhost}/{user}", api_delete_topic_permission, NULL, 0},
    {GET,    FOR_ADMINISTRATOR, "topic-permissions/{vhost}/{user}/{exchange}",
                                api_list_some, &topic_permission_rows, 0},
    {DELETE, FOR_ADMINISTRATOR, "topic-permissions/{vhost}/{user}/{exchange}", api_delete_topic_permission, NULL, 0},

    {GET,    FOR_MANAGEMENT,    "policies", api_list, &policy_rows, 0},
    {GET,    FOR_MANAGEMENT,    "policies/{vhost}", api_list, &policy_rows, 0},
    {GET,    FOR_POLICYMAKER,   "policies/{vhost}/{name}", api_show, &policy_rows, 0},
    {PUT,    FOR_POLICYMAKER,   "policies/{vhost}/{name}", api_put_policy, NULL, 0},
    {DELETE, FOR_POLICYMAKER,   "policies/{vhost}/{name}", api_delete_policy, NULL, 0},
    {GET,    FOR_MANAGEMENT,    "operator-policies", api_list, &operator_policy_rows, 0},
    {GET,    FOR_MANAGEMENT,    "operator-policies/{vhost}", api_list, &operator_policy_rows, 0},
    {GET,    FOR_ADMINISTRATOR, "operator-policies/{vhost}/{name}", api_show, &operator_policy_rows, 0},
    {PUT,    FOR_ADMINISTRATOR, "operator-policies/{vhost}/{name}", api_put_operator_policy, NULL, 0},
    {DELETE, FOR_ADMINISTRATOR, "operator-policies/{vhost}/{name}", api_delete_operator_policy, NULL, 0},

    {GET,    FOR_POLICYMAKER,   "parameters", api_list, &parameter_rows, 0},
    {GET,    FOR_POLICYMAKER,   "parameters/{component}", api_list, &parameter_rows, 0},
    {GET,    FOR_POLICYMAKER,   "parameters/{component}/{vhost}", api_list, &parameter_rows, 0},
    {GET,    FOR_POLICYMAKER,   "parameters/{component}/{vhost}/{name}", api_show, &parameter_rows, 0},
    {PUT,    FOR_POLICYMAKER,   "parameters/{component}/{vhost}/{name}", api_put_parameter, NULL, 0},
    {DELETE, FOR_POLICYMAKER,   "parameters/{component}/{vhost}/{name}", api_delete_parameter, NULL, 0},
    {GET,    FOR_POLICYMAKER,   "vhosts/{vhost}/parameters", api_list, &parameter_rows, 0},
    {GET,    FOR_POLICYMAKER,   "global-parameters", api_list, &global_parameter_rows, 0},
    {GET,    FOR_POLICYMAKER,   "global-parameters/{name}", api_show, &global_parameter_rows, 0},
    {PUT,    FOR_POLICYMAKER,   "global-parameters/{name}", api_put_parameter, NULL, 0},
    {DELETE, FOR_POLICYMAKER,   "global-parameters/{name}", api_delete_parameter, NULL, 0},

    {GET,    FOR_MANAGEMENT,    "connections", api_list, &connection_rows, 0},
    {GET,    FOR_MANAGEMENT,    "connections/username/{user}", api_list, &connection_rows, 0},
    {DELETE, FOR_MANAGEMENT,    "connections/username/{user}", api_close_connections, &closable_connection_rows, 0},
    {GET,    FOR_MANAGEMENT,    "connections/{connection}", api_show, &connection_rows, 0},
    {DELETE, FOR_MANAGEMENT,    "connections/{connection}", api_close_connection, &closable_connection_rows, 0},
    {GET,    FOR_MANAGEMENT,    "connections/{connection}/channels", api_list, &channel_rows, 0},
    {GET,    FOR_MANAGEMENT,    "vhosts/{vhost}/connections", api_list, &connection_rows, 0},
    {GET,    FOR_MANAGEMENT,    "vhosts/{vhost}/channels", api_list, &channel_rows, 0},
    {GET,    FOR_MANAGEMENT,    "channels", api_list, &channel_rows, 0},
    {GET,    FOR_MANAGEMENT,    "channels/{channel}", api_show, &channel_rows, 0},
    {GET,    FOR_MANAGEMENT,    "consumers", api_list, &consumer_rows, 0},
    {GET,    FOR_MANAGEMENT,    "consumers/{vhost}", api_list, &consumer_rows, 0},
};
/* clang-format on */

const size_t api_route_count = LENGTH(api_routes);
