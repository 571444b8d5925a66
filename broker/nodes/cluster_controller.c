#include "broker/nodes/cluster_controller.h"

#include "broker/auth/client.h"
#include "broker/model/state.h"
#include "broker/nodes/defaults.h"
#include "broker/remote/absent_consumers.h"
#include "broker/remote/remote.h"
#include "broker/topology/proposals.h"
#include "core/base/logger.h"

/* Milliseconds. */
enum {
    RECONCILE_INTERVAL = 250,
    FORMING_INTERVAL = 20,
    LONE_START_TIME = 1000, /* A node that finds no majority serves after this, with what it knew when it stopped. */
    SLOW_START_TIME = 10000,
    PROBE_TIME = 3000,
    LOG_INTERVAL = 5000,
};

static struct command describe_node(enum command_kind kind, const struct node_identity *node)
{
    return (struct command){
        .kind = kind, .node.id = node->id, .node.name = bytes_of(node->name), .node.address = bytes_of(node->address)};
}

static void announce_boot(struct cluster_controller *controller)
{
    struct command command = describe_node(COMMAND_BOOT, cluster_self(&controller->broker->cluster));
    command.node.newest_version = FEATURE_VERSION_NEWEST;
    controller->announced = true;
    topology_submit(controller->broker, command, NULL);
    /* A restart ends maintenance. This node may not know yet that it was drained. */
    if (!controller->bootstrapped)
        topology_submit(controller->broker, (struct command){COMMAND_MARK_NODE, .mark.node = command.node.id}, NULL);
}

static bool may_log(struct cluster_controller *controller)
{
    if (controller->broker->loop->now - controller->last_logged_at < LOG_INTERVAL)
        return false;
    controller->last_logged_at = controller->broker->loop->now;
    return true;
}

/* The loop's clock stands still during recovery, which is no time spent waiting for others. */
static uint64_t time_waited(const struct cluster_controller *controller)
{
    return controller->waits_since ? controller->broker->loop->now - controller->waits_since : 0;
}

/* ---- Bootstrapping ---- */

static bool is_new(const struct broker *broker)
{
    return list_empty(&broker->nodes);
}

static bool should_bootstrap(struct cluster_controller *controller)
{
    struct mesh *mesh = &controller->broker->cluster.mesh;
    const struct broker_options *options = &controller->broker->options;
    if (time_waited(controller) < options->discovery_time)
        return false;
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh)
        if (peer->node.cluster ||
            (options->founder_role != FOUNDER_ALWAYS && strcmp(peer->node.name, mesh->self.node.name) < 0))
            return false;
    for (size_t i = 0; i < mesh->contacts.count; i++) {
        const struct mesh_contact *contact = RING_AT(&mesh->contacts, struct mesh_contact *, i);
        if (!contact->configured || mesh_is_up(mesh, contact->node))
            continue;
        if (may_log(controller))
            logger_warning("waiting for the node at %s: a new cluster needs all its peers", contact->address);
        return false;
    }
    return options->founder_role != FOUNDER_NEVER && !options->joined_peer;
}

static void drop_orphan_logs(struct cluster_controller *controller)
{
    if (controller->has_orphan_logs)
        store_delete_unopened(controller->broker->host.store, true);
    controller->has_orphan_logs = false;
}

static void bootstrap(struct cluster_controller *controller)
{
    drop_orphan_logs(controller);
    struct broker *broker = controller->broker;
    const struct node_identity *self = cluster_self(&broker->cluster);
    controller->bootstrapped = true;
    if (broker->topology->replica.proposed.index == 0)
        replica_bootstrap(&broker->topology->replica);
    topology_submit(broker, describe_node(COMMAND_PUT_NODE, self), NULL);
    announce_boot(controller);
    defaults_submit(broker);
}

/* ---- Other nodes ---- */

static bool admit(struct mesh *mesh, const struct node_identity *identity, struct error *err)
{
    struct broker *broker = CONTAINER_OF(mesh, struct broker, cluster.mesh);
    const struct cluster_node *node = node_by_id(broker, identity->id);
    if (node && node_is_forgotten(node))
        return error_set(err, ERROR_NOT_ALLOWED,
                         "%s has been removed from the cluster, and can join again only with an empty data directory",
                         identity->name);
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh)
        if (peer->node.id != identity->id && strcmp(peer->node.name, identity->name) == 0)
            return error_set(err, ERROR_NOT_ALLOWED, "another node that is up has the name %s", identity->name);
    return true;
}

/* One command at a time, so that none is repeated while it is on its way. */
static void admit_new_nodes(struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    struct mesh *mesh = &broker->cluster.mesh;
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh) {
        if (node_by_id(broker, peer->node.id) || peer->node.cluster || topology_is_behind(broker->topology))
            continue;
        if (nodes_count(broker) < NODES_MAX || node_by_name(broker, bytes_of(peer->node.name)))
            topology_submit(broker, describe_node(COMMAND_PUT_NODE, &peer->node), NULL);
        else if (may_log(controller))
            logger_error("node %s cannot join: a cluster has at most %d nodes", peer->node.name, NODES_MAX);
    }
}

/* Only a node that is up to date knows all the members. */
static void raise_feature_version(struct broker *broker)
{
    if (!cluster_supports(&broker->cluster, FEATURE_VERSION_NEWEST) && !topology_is_behind(broker->topology) &&
        !topology_is_cut_off(broker->topology) && nodes_support(broker, FEATURE_VERSION_NEWEST))
        topology_submit(
            broker, (struct command){.kind = COMMAND_RAISE_VERSION, .feature_version = FEATURE_VERSION_NEWEST}, NULL);
}

static void on_dial_refused(struct mesh *mesh)
{
    cluster_controller_reconcile_soon(CONTAINER_OF(mesh, struct broker, cluster.mesh));
}

static void declare_nodes_down(struct broker *broker)
{
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        if (node->is_gone && !(node->marks & (NODE_DOWN | NODE_FORGOTTEN)) && !topology_is_behind(broker->topology))
            topology_submit(broker, (struct command){COMMAND_MARK_NODE, NODE_DOWN, .mark = {node->id, node->boot}},
                            NULL);
}

bool cluster_controller_probe(struct broker *broker, const char *address, struct request *request)
{
    struct cluster_controller *controller = broker->controller;
    if (controller->probed || !(controller->probed = mesh_add_contact(&broker->cluster.mesh, address, false)))
        return error_set(&request->err, ERROR_UNAVAILABLE, "another join is under way, or too many have been tried");
    controller->probed->is_foreign = false;
    controller->probed->backoff = 0;
    controller->probe_deadline = broker->loop->now + PROBE_TIME;
    request_slot_put(&controller->probe, request);
    return true;
}

static void check_probe(struct cluster_controller *controller)
{
    struct mesh_contact *contact = controller->probed;
    if (!contact || (!contact->is_foreign && controller->broker->loop->now < controller->probe_deadline))
        return;
    struct error err;
    error_format(&err, ERROR_INVALID, "no node of another cluster with the same secret answers at %s",
                 contact->address);
    request_slot_complete(&controller->probe, controller->broker->loop, contact->is_foreign ? NULL : &err);
    contact->retired = !contact->configured;
    controller->probed = NULL;
}

/* ---- This node ---- */

static void transfer_leadership(struct broker *broker, struct replica *replica, struct declared_queue *queue)
{
    const struct cluster_node *successor =
        replica && replica->group && replica->serving ? placement_least_loaded(broker, replica_members(replica)) : NULL;
    if (successor)
        replica_transfer_leadership(replica, successor->id);
    if (successor && queue)
        placement_expect_leader(broker, queue, successor->id);
}

static void drain(struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    if (!controller->was_drained) {
        struct error reason;
        error_format(&reason, ERROR_FORCED_CLOSE, "Node was put into maintenance mode");
        logger_warning("this node is drained: it takes no clients and leads no replicated queues until it is revived");
        broker_close_clients(broker, &reason);
    }
    transfer_leadership(broker, &broker->topology->replica, NULL);
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (queue->local)
            transfer_leadership(broker, queue->local->replica, queue);
}

static void hand_over_if_dispensable(struct replica *replica)
{
    if (replica && replica->group && replica_has_quorum_without_self(replica))
        replica_transfer_leadership(replica, 0);
}

static void transfer_dispensable_leaderships(struct broker *broker)
{
    hand_over_if_dispensable(&broker->topology->replica);
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (queue->local)
            hand_over_if_dispensable(queue->local->replica);
}

/* A leader first hands over, so that consumers get their messages from a member that can read them. That also keeps
 * its followers, which may be asleep, from waiting for a leader that has been replaced. */
static void repair(struct cluster *cluster, struct replica *replica)
{
    struct broker *broker = CONTAINER_OF(cluster, struct broker, cluster);
    const struct declared_queue *queue = declared_queue_by_id(broker, log_id(replica->log));
    if (!queue || !replica_is_unreadable(replica))
        return;
    uint64_t leader = replica_leader(replica);
    bool may_rebuild =
        log_has_damage(replica->log) && placement_of(queue).settled && replica_has_quorum_without_self(replica);
    if (replica->serving) {
        replica_transfer_leadership(replica, 0);
    } else if (may_rebuild && leader && leader != nodes_own_id(broker) && !topology_is_behind(broker->topology)) {
        logger_limited(LOGGER_WARNING, "this node's copy of %s is damaged, and is rebuilt from the others",
                       queue->identity.label);
        declared_queue_rebuild(broker, queue);
    }
}

void cluster_controller_repair(struct cluster *cluster)
{
    cluster_visit_damaged(cluster, repair);
}

static bool is_voter(const struct broker *broker, uint64_t node)
{
    const struct members *members = replica_members(&broker->topology->replica);
    return members_votes(members, members_find(members, node));
}

static bool is_ready(const struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    const struct replica *replica = &broker->topology->replica;
    if (!is_voter(broker, nodes_own_id(broker)))
        return false;
    uint64_t waited = time_waited(controller);
    /* A policy that this node has missed was answered long ago, so its clients must find that in force. */
    if (nodes_have_booted(broker))
        return (!topology_is_behind(broker->topology) && list_empty(&broker->vhost_deletions) &&
                broker->policy_update_count == 0) ||
               waited >= SLOW_START_TIME;
    return nodes_count(broker) > 1 && waited >= (replica_leader(replica) ? SLOW_START_TIME : LONE_START_TIME);
}

/* The bootstrapping node waits for the peers that it has met, so that its first queue has all its members. */
static bool is_complete(const struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    LIST_EACH (peer, &broker->cluster.mesh.peers, struct peer, in_mesh)
        if (!peer->node.cluster && !is_voter(broker, peer->node.id))
            return time_waited(controller) >= SLOW_START_TIME;
    return true;
}

static void end_outdated(struct broker *broker)
{
    broker->host.is_outdated = false;
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id) {
        if (!queue->local || declared_queue_is_hidden(queue) || queue->for_replies)
            continue;
        queue->local->ops->reconfigure(queue->local);
        if (!traits_of(&queue->identity).is_replicated)
            remote_note_role(broker, queue);
    }
}

static bool reaches_majority(struct broker *broker)
{
    size_t up = 0;
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        up += !node_is_forgotten(node) && mesh_is_up(&broker->cluster.mesh, node->id);
    return 2 * up > nodes_count(broker);
}

/* A paused process does not see the others go silent, so it goes by the time between two checks. */
static void check_pause(struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    struct queue_host *host = &broker->host;
    controller->was_paused =
        (controller->was_paused || queue_host_pause_exceeded(host)) && topology_is_cut_off(broker->topology);
    uint64_t limit = MAX(broker->options.node_timeout, 2 * (uint64_t)MESH_FAILURE_TIMEOUT) - MESH_FAILURE_TIMEOUT;
    bool others_are_majority = broker->options.dialer && nodes_count(broker) > 2;
    host->pause_deadline = others_are_majority ? broker->loop->now + limit : 0;
}

/* A node that the others may have taken for gone must first catch up, to know which of its queues still exist. If
 * instead their processes have ended, it serves as any node without a majority does. */
static void check_contact(struct broker *broker)
{
    struct queue_host *host = &broker->host;
    topology_update_contact(broker->topology);
    check_pause(broker->controller);
    bool was_paused = broker->controller->was_paused;
    bool is_catching_up =
        (host->is_presumed_gone || was_paused) && reaches_majority(broker) && topology_is_cut_off(broker->topology);
    /* One broken link is enough if it is the one to the topology's leader. Other nodes can then serve in its place. */
    bool is_bypassed = nodes_one_may_presume_self_gone(broker) && topology_is_cut_off(broker->topology);
    if (is_bypassed && reaches_majority(broker))
        transfer_dispensable_leaderships(broker);
    bool is_presumed_gone = is_catching_up || is_bypassed || nodes_may_presume_self_gone(broker, was_paused);
    if (is_presumed_gone == host->is_presumed_gone)
        return;
    host->is_presumed_gone = is_presumed_gone;
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (queue->local && traits_of(&queue->identity).is_replicated)
            remote_note_role(broker, queue);
}

static void check_bootstrap(struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    bool has_no_cluster = is_new(broker) && !controller->bootstrapped && broker->topology->replica.proposed.index == 0;
    if (has_no_cluster && should_bootstrap(controller))
        bootstrap(controller);
    /* A node that joins announces its boot once it has been let in. */
    if (!controller->announced && node_by_id(broker, nodes_own_id(broker)))
        announce_boot(controller);
}

static void check_failures(struct broker *broker)
{
    if (nodes_update_liveness(broker))
        remote_note_gone_nodes(broker);
    absent_consumers_expire(broker);
    check_contact(broker);
    if (store_is_hung(broker->host.store))
        transfer_dispensable_leaderships(broker);
}

/* Only a node whose boot the topology has recorded may propose changes for the cluster. */
static void check_membership(struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    if (!nodes_have_booted(broker))
        return;
    raise_feature_version(broker);
    admit_new_nodes(controller);
    drop_orphan_logs(controller);
    cluster_controller_repair(&broker->cluster);
    if (broker->topology->replica.serving)
        declare_nodes_down(broker);
    reconciliation_check(&controller->members, broker);
    broker->hooks->resume_deletions(broker);
}

static void log_wait(struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    if (!broker->options.dialer || !may_log(controller))
        return;
    struct buffer names = {0};
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        if (!node_is_forgotten(node) && !mesh_is_up(&broker->cluster.mesh, node->id))
            buffer_format(&names, "%s%.*s", names.size ? ", " : "", BYTES_ARGS(node->name));
    if (names.size)
        logger_warning("waiting for a majority of the cluster; these nodes are down: %.*s. If they are lost for good, "
                       "see leveret --force-standalone",
                       BYTES_ARGS(buffer_bytes(&names)));
    else if (list_empty(&broker->cluster.mesh.peers))
        logger_warning("waiting for a node of the cluster to answer, with the same secret");
    else
        logger_warning("waiting for the cluster to admit this node, which needs a majority of its nodes");
    buffer_free(&names);
}

static void check_readiness(struct cluster_controller *controller)
{
    if (controller->broker->host.is_outdated && is_ready(controller))
        end_outdated(controller->broker);
    if (controller->ready.request && is_ready(controller) && is_complete(controller))
        request_slot_complete(&controller->ready, controller->broker->loop, NULL);
    if (controller->ready.request || !reaches_majority(controller->broker))
        log_wait(controller);
}

/* A node that stands alone has nothing to watch, unless it is drained. */
static void schedule_reconcile(struct cluster_controller *controller)
{
    struct broker *broker = controller->broker;
    if (broker_is_drained(broker) && !controller->was_drained)
        timer_set(broker->loop, &controller->timer, 0);
    else if (!timer_is_set(&controller->timer) && (broker->options.dialer || controller->was_drained))
        timer_set(broker->loop, &controller->timer, controller->ready.request ? FORMING_INTERVAL : RECONCILE_INTERVAL);
}

static void reconcile(struct task *task)
{
    struct cluster_controller *controller = CONTAINER_OF(task, struct cluster_controller, reconcile);
    if (controller->broker->host.stopping)
        return;
    check_bootstrap(controller);
    check_failures(controller->broker);
    check_probe(controller);
    check_membership(controller);
    check_readiness(controller);
    schedule_reconcile(controller);
}

static void on_timer(struct timer *timer)
{
    struct cluster_controller *controller = CONTAINER_OF(timer, struct cluster_controller, timer);
    bool drained = broker_is_drained(controller->broker);
    if (!controller->waits_since)
        controller->waits_since = controller->broker->loop->now;
    if (drained && !controller->broker->host.stopping)
        drain(controller);
    controller->was_drained = drained;
    cluster_controller_reconcile_soon(controller->broker);
}

void cluster_controller_reconcile_soon(struct broker *broker)
{
    if (broker->controller->broker)
        loop_defer(broker->loop, &broker->controller->reconcile);
}

/* Without links to other nodes, a member of a cluster would wait for them for ever. */
static bool check_alone(const struct broker *broker, struct error *err)
{
    const struct replica *replica = &broker->topology->replica;
    uint64_t self = nodes_own_id(broker);
    if (nodes_count(broker) > 1 ||
        (replica->proposed.index && !replica->serving && replica_members(replica)->count > 1))
        return error_set(err, ERROR_INVALID,
                         "this data directory belongs to a cluster, so cluster.secret_file must be set");
    if (!is_new(broker) && (!node_by_id(broker, self) || !is_voter(broker, self)))
        return error_set(err, ERROR_INTERNAL, "the topology in this data directory is that of another node");
    return true;
}

bool cluster_controller_open(struct cluster_controller *controller, struct broker *broker, struct request *ready,
                             struct error *err)
{
    const struct broker_options *options = &broker->options;
    const struct replica *replica = &broker->topology->replica;
    if (!options->dialer && !check_alone(broker, err))
        return false;
    *controller = (struct cluster_controller){
        .broker = broker,
        .waits_since = options->dialer ? 0 : broker->loop->now,
        .last_logged_at = broker->loop->now,
        .has_orphan_logs = is_new(broker),
        .reconcile.run = reconcile,
        .timer.fire = on_timer,
    };
    request_slot_put(&controller->ready, ready);
    broker->cluster.mesh.admit = admit;
    broker->cluster.mesh.dial_refused = on_dial_refused;
    for (size_t i = 0; options->peers && i < options->peers->count; i++)
        mesh_add_contact(&broker->cluster.mesh, RING_AT(options->peers, char *, i), true);
    for (size_t i = 0; options->optional_peers && is_new(broker) && i < options->optional_peers->count; i++)
        mesh_add_contact(&broker->cluster.mesh, RING_AT(options->optional_peers, char *, i), false);
    if (options->joined_peer)
        mesh_add_contact(&broker->cluster.mesh, options->joined_peer, true);
    nodes_changed(broker);
    /* This node bootstrapped its group before, but stopped before the first commands were durable. */
    if (is_new(broker) && replica->serving)
        bootstrap(controller);
    reconcile(&controller->reconcile);
    return true;
}

void cluster_controller_close(struct cluster_controller *controller)
{
    task_cancel(&controller->reconcile);
    if (!controller->broker)
        return;
    timer_cancel(controller->broker->loop, &controller->timer);
    request_slot_take(&controller->ready);
    request_slot_take(&controller->probe);
    controller->broker = NULL;
}
