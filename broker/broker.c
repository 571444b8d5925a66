#include "broker/broker.h"

#include "broker/apply/apply.h"
#include "broker/audit/audit.h"
#include "broker/audit/command_events.h"
#include "broker/model/parameter.h"
#include "broker/model/state.h"
#include "broker/nodes/cluster_controller.h"
#include "broker/nodes/defaults.h"
#include "broker/nodes/tiering_controller.h"
#include "broker/ops/admin.h"
#include "broker/ops/redeclaration.h"
#include "broker/remote/absent_consumers.h"
#include "broker/remote/announcements.h"
#include "broker/remote/deletion.h"
#include "broker/remote/remote.h"
#include "broker/remote/reply_queue.h"
#include "broker/routing/delayed_store.h"
#include "broker/routing/tracer.h"
#include "broker/topology/proposals.h"
#include "core/message/table.h"

static void discard(struct queue_host *host, struct queue *handle)
{
    struct broker *broker = CONTAINER_OF(host, struct broker, host);
    struct declared_queue *queue = declared_queue_of(handle);
    if (queue->for_replies)
        reply_queue_discard(broker, queue);
    else if (!broker->host.stopping && !absent_consumers_keep(broker, queue))
        deletion_start_unused(broker, queue);
}

static bool is_cut_off(struct queue_host *host)
{
    return topology_is_cut_off(CONTAINER_OF(host, struct broker, host)->topology);
}

static bool is_migrating(struct queue_host *host)
{
    const struct parameter *migration = parameter_find(CONTAINER_OF(host, struct broker, host), MIGRATION_NAMES);
    return migration && table_integer(migration->notes, NOTE_MIGRATING, 0);
}

static const struct ring *route(struct queue_host *host, struct queue *from, const struct message *message)
{
    struct broker *broker = CONTAINER_OF(host, struct broker, host);
    struct route *route = broker->dead_letter_route;
    /* The queue is looked up by id, because a stream's shared group has an identity of its own. */
    return route_collect(route, declared_queue_by_id(broker, from->identity->id)->vhost, message) ? &route->queues
                                                                                                  : NULL;
}

static void changed_role(struct queue_host *host, struct queue *queue)
{
    remote_note_role(CONTAINER_OF(host, struct broker, host), declared_queue_of(queue));
}

static void members_settled(struct cluster *cluster, uint64_t log_id)
{
    struct broker *broker = CONTAINER_OF(cluster, struct broker, cluster);
    const struct declared_queue *queue = declared_queue_by_id(broker, log_id);
    if (!queue || !queue->placement || queue->placement->settled)
        return;
    struct command command = {COMMAND_MEMBERS_SETTLED, .settled = {log_id, queue->placement->generation}};
    topology_submit(broker, command, NULL);
}

static void report_alarm(struct alarms *alarms, enum alarm alarm, bool raised)
{
    struct broker *broker = CONTAINER_OF(alarms, struct broker, alarms);
    struct audit_event event = {.key = raised ? "alarm.set" : "alarm.cleared"};
    audit_add_text(&event, "node", bytes_of(broker->options.node_name));
    audit_add_text(&event, "source", alarm == ALARM_MEMORY ? BYTES("memory") : BYTES("disk"));
    audit_emit(broker, NULL, &event);
}

static const struct broker_hooks hooks = {proxy_open,
                                          remote_note_role,
                                          declared_queue_rebuild_if_damaged,
                                          proxy_server_note_deletion,
                                          reply_queue_find,
                                          tracer_set,
                                          topology_announce_applied,
                                          command_events_note_auto_delete,
                                          vhost_deletions_resume};
static const struct topology_ops topology_ops = {
    command_apply,  command_begin_state, command_continue_state, command_merge_state, cluster_controller_reconcile_soon,
    audit_attribute};

/* One allocation, which begins with the broker. */
struct broker_parts {
    struct broker broker;
    struct topology topology;
    struct remote remote;
    struct announcements announcements;
    struct route dead_letter_route;
    struct cluster_controller controller;
    struct audit audit;
};

struct broker *broker_open(struct loop *loop, struct store *store, const struct broker_options *options,
                           struct request *ready, struct error *err)
{
    struct broker_parts *parts = xcalloc(1, sizeof *parts);
    struct broker *broker = &parts->broker;
    parts->dead_letter_route = ROUTE_EMPTY;
    *broker = (struct broker){
        .loop = loop,
        .options = *options,
        .host = {.loop = loop,
                 .store = store,
                 .cluster = &broker->cluster,
                 .cache = &broker->cache,
                 .discard = discard,
                 .route = route,
                 .route_delayed = delayed_store_route,
                 .changed_role = changed_role,
                 .is_cut_off = is_cut_off,
                 .is_migrating = is_migrating,
                 .is_outdated = options->dialer != NULL},
        .hooks = &hooks,
        .topology = &parts->topology,
        .remote = &parts->remote,
        .announcements = &parts->announcements,
        .dead_letter_route = &parts->dead_letter_route,
        .controller = &parts->controller,
        .audit = &parts->audit,
        .recovering = true,
    };
    /* Client ids start at random, because they identify an exclusive queue's owner across nodes and boots. */
    random_fill(&broker->last_client_id, sizeof broker->last_client_id);
    broker->last_client_id >>= 2;
    list_init(&broker->nodes);
    list_init(&broker->deletions);
    list_init(&broker->vhost_deletions);
    list_init(&broker->redeclarations);
    bulk_deletes_init(&broker->bulk_deletes, loop);
    list_init(&broker->closed_reply_queues);
    cluster_init(&broker->cluster, loop, store, options->node_name, options->cluster_address, options->dialer);
    broker->cluster.members_converged = members_settled;
    broker->cluster.found_damage = cluster_controller_repair;
    remote_init(broker);
    announcements_init(broker);
    audit_init(broker);
    quotas_init(&broker->quotas, &broker->cluster.mesh);
    alarms_init(&broker->alarms, &broker->cluster.mesh, &options->alarms);
    broker->alarms.changed = report_alarm;
    meters_init(&broker->meters, loop, declared_queue_own_counts, declared_queue_failures);
    cache_init(&broker->cache, loop, options->cache_budget);
    tiering_controller_open(broker);
    bool ok = topology_open(broker->topology, broker, &topology_ops, err) && defaults_check(broker, err);
    broker->recovering = false;
    if (!ok || !cluster_controller_open(broker->controller, broker, ready, err)) {
        broker_close(broker);
        return NULL;
    }
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        declared_queue_open(broker, queue);
    if (!broker->controller->has_orphan_logs)
        store_delete_unopened(store, false);
    return broker;
}

void broker_stop(struct broker *broker)
{
    struct error reason;
    error_format(&reason, ERROR_FORCED_CLOSE, "broker forced connection closure with reason 'shutdown'");
    /* A restart is not a queue's last consumer leaving. */
    broker->host.stopping = true;
    broker_close_clients(broker, &reason);
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id) {
        if (queue->local)
            queue->local->ops->stop(queue->local);
        proxy_server_close(queue, 0);
    }
    log_request_backup_snapshot(broker->topology->replica.log, true);
    store_begin_shutdown(broker->host.store);
}

void broker_close(struct broker *broker)
{
    mesh_shutdown(&broker->cluster.mesh);
    cluster_controller_close(broker->controller);
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name)
        vhost_destroy(broker, vhost, false);
    HASH_EACH (user, &broker->users, struct user, by_name)
        user_destroy(broker, user);
    tiering_controller_close(broker);
    parameters_free(&broker->parameters);
    meters_close(&broker->meters);
    audit_free(broker);
    deletions_free(broker);
    vhost_deletions_free(broker);
    redeclarations_free(broker);
    absent_consumers_free(broker);
    announcements_free(broker);
    remote_free(broker);
    bulk_deletes_free(&broker->bulk_deletes);
    topology_close(broker->topology);
    nodes_free(broker);
    cluster_free(&broker->cluster);
    task_cancel(&broker->destroy_closed);
    route_free(broker->dead_letter_route);
    alarms_close(&broker->alarms);
    cache_close(&broker->cache);
    free(broker->login_throttle);
    free(broker);
}

const struct hash_table *broker_table(const struct broker *broker, enum broker_table table)
{
    const struct hash_table *tables[] = {&broker->vhosts, &broker->users, &broker->parameters, &broker->queues,
                                         &broker->clients};
    return tables[table];
}

const struct list *broker_nodes(const struct broker *broker)
{
    return &broker->nodes;
}

const struct broker_options *broker_options(const struct broker *broker)
{
    return &broker->options;
}

struct loop *broker_loop(const struct broker *broker)
{
    return broker->loop;
}

struct alarms *broker_alarms(struct broker *broker)
{
    return &broker->alarms;
}

struct meters *broker_meters(struct broker *broker)
{
    return &broker->meters;
}

struct cluster *broker_cluster(struct broker *broker)
{
    return &broker->cluster;
}

struct topology *broker_topology(const struct broker *broker)
{
    return broker->topology;
}

const struct queue_host *broker_queue_host(const struct broker *broker)
{
    return &broker->host;
}

uint64_t broker_generation(const struct broker *broker)
{
    return broker->generation;
}

void broker_watch_parameters(struct broker *broker, struct task *task)
{
    broker->parameter_watcher = task;
}
