#include "broker/broker.h"

#include "broker/model/parameter.h"
#include "broker/ops/redeclaration.h"
#include "broker/remote/absent_consumers.h"
#include "broker/remote/deletion.h"
#include "broker/remote/reply_queue.h"
#include "broker/routing/delayed_store.h"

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
    return topology_is_cut_off(&CONTAINER_OF(host, struct broker, host)->topology);
}

static const struct ring *route(struct queue_host *host, struct queue *from, const struct message *message)
{
    struct broker *broker = CONTAINER_OF(host, struct broker, host);
    struct route *route = &broker->dead_letter_route;
    /* By its id, because a stream's shared group has an identity of its own. */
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
    struct command command = {.kind = COMMAND_MEMBERS_SETTLED, .id = log_id, .owner = queue->placement->generation};
    topology_submit(&broker->topology, &command, NULL);
}

static bool describe_default_permission(const struct broker_options *options, struct buffer *out, struct error *err)
{
    struct bytes patterns[ACCESS_COUNT] = {bytes_of(options->default_configure), bytes_of(options->default_write),
                                           bytes_of(options->default_read)};
    return permission_describe(out, patterns, err);
}

static bool check_defaults(const struct broker *broker, struct error *err)
{
    struct buffer permission = {0};
    bool ok = !list_empty(&broker->nodes) || describe_default_permission(&broker->options, &permission, err);
    buffer_free(&permission);
    return ok;
}

void broker_seed(struct broker *broker)
{
    const struct broker_options *options = &broker->options;
    if (options->starts_empty)
        return;
    struct bytes vhost = bytes_of(options->default_vhost), user = bytes_of(options->default_user);
    struct buffer account = {0}, permission = {0};
    struct error checked_before;
    user_describe_password(&account, bytes_of(options->default_password));
    user_describe_tags(&account, bytes_of(options->default_tags));
    describe_default_permission(options, &permission, &checked_before);
    struct command commands[] = {
        {.kind = COMMAND_PUT_VHOST, .vhost = vhost},
        {.kind = COMMAND_PUT_USER, .name = user, .arguments = buffer_bytes(&account)},
        {.kind = COMMAND_PUT_PERMISSION, .vhost = vhost, .name = user, .arguments = buffer_bytes(&permission)},
    };
    for (size_t i = 0; i < LENGTH(commands); i++)
        topology_submit(&broker->topology, &commands[i], NULL);
    buffer_free(&account);
    buffer_free(&permission);
}

struct broker *broker_open(struct loop *loop, struct store *store, const struct broker_options *options,
                           struct request *ready, struct error *err)
{
    struct broker *broker = xmalloc(sizeof *broker);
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
                 .is_outdated = options->dialer != NULL},
        .dead_letter_route = ROUTE_EMPTY,
        .recovering = true,
    };
    /* So that no two nodes or boots number their clients alike: an exclusive queue's owner is known by it. */
    random_fill(&broker->last_client_id, sizeof broker->last_client_id);
    broker->last_client_id >>= 2;
    list_init(&broker->nodes);
    list_init(&broker->deletions);
    list_init(&broker->redeclarations);
    bulk_deletes_init(&broker->bulk_deletes, loop);
    list_init(&broker->closed_reply_queues);
    cluster_init(&broker->cluster, loop, store, options->node_name, options->cluster_address, options->dialer);
    broker->cluster.settled = members_settled;
    broker->cluster.found_damage = cluster_controller_repair;
    remote_init(broker);
    alarms_init(&broker->alarms, &broker->cluster.mesh, &options->alarms);
    meters_init(&broker->meters, loop);
    cache_init(&broker->cache, loop, options->cache_budget);
    bool ok = topology_open(&broker->topology, broker, err) && check_defaults(broker, err);
    broker->recovering = false;
    if (!ok || !cluster_controller_open(&broker->controller, broker, ready, err)) {
        broker_close(broker);
        return NULL;
    }
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        declared_queue_open(broker, queue);
    if (!broker->controller.holds_stray_logs)
        store_delete_unopened(store, false);
    return broker;
}

void broker_close_clients(struct broker *broker, const struct error *reason)
{
    broker->host.is_evicting = true;
    HASH_EACH (client, &broker->clients, struct client, by_id)
        client_force_close(client, reason);
    broker->host.is_evicting = false;
}

bool broker_is_drained(const struct broker *broker)
{
    const struct cluster_node *node = node_by_id(broker, nodes_own_id(broker));
    return node && (node->marks & FLAG_DRAINED);
}

void broker_stop(struct broker *broker)
{
    struct error reason;
    error_format(&reason, ERROR_FORCED_CLOSE, "broker forced connection closure with reason 'shutdown'");
    /* A restart is not a queue's last consumer leaving. */
    broker->host.stopping = true;
    broker_close_clients(broker, &reason);
    broker->remote.closed = true;
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id) {
        if (queue->local)
            queue->local->ops->stop(queue->local);
        proxy_server_close(queue, 0);
    }
    log_back_up(broker->topology.replica.log, true);
    store_wind_down(broker->host.store);
}

void broker_close(struct broker *broker)
{
    mesh_shut(&broker->cluster.mesh);
    cluster_controller_close(&broker->controller);
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name)
        vhost_destroy(broker, vhost, false);
    HASH_EACH (user, &broker->users, struct user, by_name)
        user_destroy(broker, user);
    parameters_free(&broker->parameters);
    meters_close(&broker->meters);
    deletions_free(broker);
    redeclarations_free(broker);
    absent_consumers_free(broker);
    remote_free(broker);
    bulk_deletes_free(&broker->bulk_deletes);
    topology_close(&broker->topology);
    nodes_free(broker);
    cluster_free(&broker->cluster);
    task_cancel(&broker->destroy_closed);
    route_free(&broker->dead_letter_route);
    alarms_close(&broker->alarms);
    cache_close(&broker->cache);
    free(broker);
}
