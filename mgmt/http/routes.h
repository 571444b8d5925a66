/* routes.h: the one table of the HTTP API's routes, which decides who may call each, and the handlers that it names.
 * A handler gets a call whose user has passed that check, whose {vhost} exists, and whose body is a JSON object. */
#pragma once

#include "mgmt/http/call.h"
#include "mgmt/listing/listing.h"

/* Where the path has a {vhost}, all but an administrator also need a permission there. */
enum access_level {
    FOR_ANYONE, /* With no login. */
    FOR_MANAGEMENT,
    FOR_OBSERVER, /* Like FOR_MANAGEMENT, but a monitoring user needs no permission. */
    FOR_POLICYMAKER,
    FOR_MONITORING,
    FOR_ADMINISTRATOR,
};

enum route_flag {
    ROUTE_IN_VHOST = 1 << 0,    /* The call's client enters the vhost, and so acts under the user's permissions. */
    ROUTE_ANY_VHOST = 1 << 1,   /* The vhost need not exist. */
    ROUTE_RAW_BODY = 1 << 2,    /* The handler reads the body. */
    ROUTE_UNLOGGED = 1 << 3,    /* The request changes nothing worth logging, although it is not a GET. */
    ROUTE_DELETE_BODY = 1 << 4, /* A DELETE that takes a body. */
    ROUTE_QUEUE = 1 << 5,       /* The answer is 404 unless the {queue} exists. */
    ROUTE_USER = 1 << 6,        /* The answer is 404 unless the {user} exists. */
    ROUTE_METRICS = 1 << 7,     /* It is on the port of the metrics, to which the API's settings do not apply. */
    ROUTE_MEMBERS = 1 << 8,     /* As ROUTE_QUEUE, but the {queue} may be the MQTT store. */
};

struct api_route {
    enum http_method method;
    enum access_level access_level;
    const char *path; /* After "/api/". */
    api_handler *handle;
    const struct collection *rows; /* The collection that the route lists or changes, or NULL. */
    unsigned flags;
};

/* The first route that matches is taken. */
extern const struct api_route api_routes[];
extern const size_t api_route_count;

/* dispatch.c. Logs the caller in as the call's route requires, unless it is `trusted`, and runs the handler. */
void api_serve(struct api_call *call, bool trusted);

/* rows.c: all rows, one row, and all rows or else 404. */
api_handler api_list, api_show, api_list_some;
/* Applies `act` to each key of the route's collection, and answers 204, or 404 if there was none and `required`. */
void api_for_each(struct api_call *call, void (*act)(const struct view *view, const struct row_key *key),
                  bool required);
/* The same, but the call fails at a row in which its `node` gives a `refusal`. Other nodes may have acted by then. */
void api_for_each_unless_refused(struct api_call *call,
                                 void (*act)(const struct view *view, const struct row_key *key));
/* Answers with the columns of `row` that the query asks for, or with 404 if `row` is NULL. */
void api_reply_row(struct api_call *call, json_t *row);

/* users.c */
extern const struct collection user_rows, unpermitted_user_rows, user_limit_rows;
api_handler api_whoami, api_put_user, api_patch_user, api_delete_user, api_delete_users, api_hash_password,
    api_set_user_limit;

/* login_trial.c */
api_handler api_authenticate;

/* auth_caches.c */
extern const struct collection auth_cache_rows;
api_handler api_clear_auth_caches;
void auth_cache_clear_by_key(const struct view *view, const struct row_key *key);

/* code_flow.c */
api_handler api_show_sign_on, api_begin_sign_on, api_exchange_token, api_end_sign_on;

/* permissions.c */
extern const struct collection permission_rows, topic_permission_rows;
api_handler api_put_permission, api_delete_permission;

/* vhosts.c */
extern const struct collection vhost_rows, vhost_definition_rows, vhost_limit_rows;
api_handler api_put_vhost, api_delete_vhost, api_protect_vhost, api_set_vhost_limit;

/* policies.c */
extern const struct collection policy_rows, operator_policy_rows;
api_handler api_put_policy, api_delete_policy;

/* parameters.c */
extern const struct collection parameter_rows, global_parameter_rows;
api_handler api_put_parameter, api_delete_parameter, api_show_cluster_name, api_put_cluster_name;

/* clients.c */
extern const struct collection connection_rows, stream_connection_rows, closable_connection_rows, channel_rows,
    session_rows, consumer_rows, unacked_rows;
api_handler api_close_connections, api_list_unacked;
/* Closes the connection with the view's reason, if it is on this node. */
void connection_close_by_key(const struct view *view, const struct row_key *key);

/* stream_clients.c */
extern const struct collection stream_publisher_rows, stream_consumer_rows;

/* tracking.c */
extern const struct collection tracking_rows;
api_handler api_show_tracking;

/* stream_groups.c */
api_handler api_list_stream_groups, api_show_stream_group, api_seek_stream_group, api_delete_stream_group,
    api_compact_stream;

/* super_streams.c */
api_handler api_put_super_stream, api_delete_super_stream;

/* node.c */
extern const struct collection node_rows;
api_handler api_show_memory, api_list_auth_attempts, api_show_this_node, api_set_memory_watermark, api_set_disk_limit,
    api_set_log_level;

/* storage.c */
extern const struct collection damage_rows, acknowledged_damage_rows;
api_handler api_acknowledge_damage, api_scrub, api_backup;
void damage_acknowledge_by_key(const struct view *view, const struct row_key *key);

/* members.c */
extern const struct collection member_rows;

/* queues.c */
extern const struct collection queue_rows, queue_definition_rows;
api_handler api_put_queue, api_delete_queue, api_purge_queue;
/* The queue in the path, or NULL. */
struct declared_queue *api_queue(const struct api_call *call);
/* The queue in the path. For the routes that manage members, that may be the vhost's hidden MQTT store. */
struct declared_queue *queue_or_store(const struct view *view);
/* The part of a queue's row that names it and tells where it is. */
json_t *queue_summary(const struct declared_queue *queue);

/* exchanges.c */
extern const struct collection exchange_rows, exchange_definition_rows;
api_handler api_put_exchange, api_delete_exchange;
bool api_has_exchange(const struct api_call *call);

/* bindings.c */
extern const struct collection binding_rows, queue_binding_rows, exchange_binding_rows, binding_definition_rows;
api_handler api_bind, api_unbind;

/* explain.c */
api_handler api_show_settings, api_try_route;

/* messages.c */
api_handler api_publish, api_get;
/* queue_actions.c */
api_handler api_peek, api_move, api_redrive, api_delete_message, api_pause_queue, api_resume_group,
    api_list_paused_groups;
/* Answers the call and returns false if the queue in the path does not exist. */
bool api_require_queue(struct api_call *call);

/* dead_letters.c */
api_handler api_find_dead_letters;

/* audit_events.c */
extern const struct collection audit_event_rows;

/* overview.c */
extern const struct collection feature_flag_rows, overview_rows;
api_handler api_version, api_enable_feature_flag, api_list_deprecated_features;

/* health.c */
api_handler api_check_serving, api_check_in_service, api_check_ready, api_check_cluster_size, api_check_leaders,
    api_check_quorum_critical, api_check_alarms, api_check_local_alarms, api_check_connection_limit, api_check_port,
    api_check_protocols, api_check_certificates, api_check_damage, api_check_skipping, api_check_object_store;
/* Takes over `details`. A NULL reason is a pass. */
void api_reply_to_check(struct api_call *call, const char *reason, json_t *details);

/* object_store_check.c and stored_streams.c */
api_handler api_try_object_store, api_list_stored_streams, api_restore_stream, api_take_stream_ownership;

/* export.c and definitions.c */
api_handler api_export, api_import;

/* cluster.c */
api_handler api_join_cluster, api_forget_node, api_set_maintenance, api_change_member, api_force_shrink,
    api_grow_or_shrink, api_rebalance;

/* bridges.c. The first two make the collection of any kind of worker. */
void workers_offer(struct table_scan *scan, const char *kind);
json_t *worker_render(const struct view *view, const struct row_key *key);
/* Finds the owner of a bridge that the caller defines. Fails, with the request's error set, if there can be none. */
bool api_find_author(struct api_call *call, struct bytes *author);
extern const struct collection shovel_rows, mirror_rows, link_rows, down_link_rows, restarted_link_rows;
void link_restart_by_key(const struct view *view, const struct row_key *key);
api_handler api_show_shovel, api_delete_shovel, api_restart_shovel, api_promote_mirror, api_restart_link;

/* migration.c */
extern const struct collection migration_rows;
api_handler api_check_migration, api_start_migration, api_finish_migration, api_cancel_migration;
