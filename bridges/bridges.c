#include "bridges/bridges.h"

#include <time.h>

#include "broker/topology/topology.h"
#include "core/base/logger.h"

/* Milliseconds. */
enum {
    STOP_TIME = 5000,     /* For a worker to settle what it holds. */
    FAILOVER_TIME = 3000, /* For a node that is silent to come back, before its bridges move. */
    CATCH_UP_TIME = 2000, /* For a node that was stalled to learn whether they have. */
};

static uint64_t now_of(const struct bridges *bridges)
{
    return broker_loop(bridges->broker)->now;
}

/* ---- Workers ---- */

static struct bytes make_key(struct buffer *space, struct bytes kind, struct bytes vhost, struct bytes name)
{
    buffer_add_short(space, kind);
    buffer_add_short(space, vhost);
    buffer_add(space, name);
    return buffer_bytes(space);
}

struct worker *bridges_find(const struct bridges *bridges, struct bytes kind, struct bytes vhost, struct bytes name)
{
    struct buffer space = {0};
    struct worker *worker = HASH_FIND(&bridges->workers, make_key(&space, kind, vhost, name), struct worker, by_key);
    buffer_free(&space);
    return worker;
}

bool bridges_want(struct bridges *bridges, const struct worker_plan *plan)
{
    struct worker *worker =
        bridges_find(bridges, bytes_of(plan->ops->kind), definition_names(plan->definition).vhost, plan->name);
    if (worker)
        worker->planned_phase = plan->is_here && plan->revision == worker->revision ? WORKER_RUNNING : WORKER_STOPPING;
    return plan->is_here && !worker;
}

void bridges_add(struct bridges *bridges, struct worker *worker, const struct worker_plan *plan)
{
    struct buffer space = {0};
    struct bytes vhost = definition_names(plan->definition).vhost;
    struct bytes key = make_key(&space, bytes_of(plan->ops->kind), vhost, plan->name);
    *worker = (struct worker){.ops = plan->ops,
                              .bridges = bridges,
                              .vhost = {key.data + key.size - plan->name.size - vhost.size, vhost.size},
                              .name = bytes_skip(key, key.size - plan->name.size),
                              .owner = bytes_copy(table_string(plan->definition.parameter->notes, NOTE_OWNER)),
                              .revision = plan->revision,
                              .is_successor = !bridges->has_planned || definition_number(plan->definition, NOTE_MOVES),
                              .started_at = broker_loop(bridges->broker)->wall};
    hash_add(&bridges->workers, &worker->by_key, key);
}

static void stop(struct worker *worker, enum worker_phase phase)
{
    if (worker->phase != WORKER_RUNNING)
        return;
    worker->phase = phase;
    worker->stop_deadline = now_of(worker->bridges) + STOP_TIME;
}

void worker_restart(struct worker *worker)
{
    stop(worker, WORKER_STOPPING);
}

static void destroy(struct worker *worker)
{
    struct bytes key = worker->by_key.key, owner = worker->owner;
    worker->bridges->is_planned = false;
    hash_remove(&worker->bridges->workers, &worker->by_key);
    worker->ops->destroy(worker);
    bytes_free(key);
    bytes_free(owner);
}

struct definition worker_definition(const struct worker *worker, struct bytes component)
{
    struct broker *broker = worker->bridges->broker;
    return (struct definition){
        vhost_find(broker, worker->vhost),
        parameter_find(broker, (struct parameter_names){worker->vhost, component, worker->name})};
}

json_t *worker_row(const struct worker *worker)
{
    char timestamp[sizeof "2000-01-01 00:00:00"];
    struct tm parts;
    strftime(timestamp, sizeof timestamp, "%F %T", gmtime_r(&(time_t){(time_t)(worker->started_at / 1000)}, &parts));
    json_t *row = json_object();
    document_set_text(row, "vhost", worker->vhost);
    document_set_string(row, "node", broker_options(worker->bridges->broker)->node_name);
    document_set_string(row, "timestamp", timestamp);
    worker->ops->describe(worker, row);
    return row;
}

/* ---- Definitions ---- */

typedef void definition_visitor(struct bridges *bridges, const struct bridge_kind *kind, struct definition definition);

static void visit_table(struct bridges *bridges, struct vhost *vhost, const struct hash_table *table,
                        definition_visitor *visit)
{
    HASH_EACH (parameter, table, struct parameter, by_names) {
        struct definition definition = {vhost, parameter};
        const struct bridge_kind *kind = bridge_kind_of(definition_names(definition));
        if (kind && kind->plan)
            visit(bridges, kind, definition);
    }
}

static void visit_definitions(struct bridges *bridges, definition_visitor *visit)
{
    visit_table(bridges, NULL, broker_table(bridges->broker, TABLE_PARAMETERS), visit);
    HASH_EACH (vhost, broker_table(bridges->broker, TABLE_VHOSTS), struct vhost, by_name)
        if (!vhost_is_being_deleted(vhost))
            visit_table(bridges, vhost, &vhost->parameters, visit);
}

static bool may_keep(struct bridges *bridges, const struct cluster_node *node)
{
    if (!node || node->is_gone || (node->marks & (NODE_DRAINED | NODE_FORGOTTEN)))
        return false;
    return !node->down_since || now_of(bridges) < node->down_since + FAILOVER_TIME;
}

/* The hash spreads the definitions without counting them. */
static void assign(struct bridges *bridges, const struct bridge_kind *kind, struct definition definition)
{
    struct broker *broker = bridges->broker;
    if (definition_why_stopped(definition) ||
        may_keep(bridges, node_by_id(broker, definition_number(definition, NOTE_NODE))))
        return;
    uint64_t chosen = 0, best = 0;
    LIST_EACH (node, broker_nodes(broker), struct cluster_node, in_broker) {
        uint64_t mixed = node->id ^ hash_stable(definition.parameter->by_names.key);
        uint64_t score = hash_stable(hash_key_u64(&mixed));
        if (node_is_available(broker, node) && score >= best) {
            chosen = node->id;
            best = score;
        }
    }
    if (chosen && definition_number(definition, NOTE_NODE))
        definition_note_number(broker, definition, NOTE_MOVES, definition_number(definition, NOTE_MOVES) + 1, NULL);
    if (chosen)
        definition_note_number(broker, definition, NOTE_NODE, chosen, NULL);
}

static void plan_one(struct bridges *bridges, const struct bridge_kind *kind, struct definition definition)
{
    bridges->has_definitions = true;
    kind->plan(bridges, definition);
}

static void plan(struct bridges *bridges)
{
    bridges->has_definitions = false;
    bridges->is_planned = true;
    bridges->planned_generation = broker_generation(bridges->broker);
    HASH_EACH (worker, &bridges->workers, struct worker, by_key)
        worker->planned_phase = WORKER_REMOVED;
    visit_definitions(bridges, plan_one);
    bridges->has_planned = true;
    HASH_EACH (worker, &bridges->workers, struct worker, by_key)
        if (worker->planned_phase != WORKER_RUNNING)
            stop(worker, worker->planned_phase);
}

/* A node that was stalled has not seen its bridges move. Beside their successors, they would change the order. */
static void notice_stall(struct bridges *bridges)
{
    uint64_t now = now_of(bridges), stall = now - bridges->ticked_at;
    bridges->ticked_at = now;
    if (!bridges->workers.count || stall < MESH_FAILURE_TIMEOUT + FAILOVER_TIME)
        return;
    LIST_EACH (node, broker_nodes(bridges->broker), struct cluster_node, in_broker) {
        if (node->id != nodes_own_id(bridges->broker)) {
            logger_warning("this node was stalled for %u s, so its bridges stop until it knows whether they have moved",
                           (unsigned)(stall / 1000));
            bridges->paused_until = now + CATCH_UP_TIME;
            return;
        }
    }
}

/* If the other nodes are known to have ended, none of them has taken over. */
static bool must_stand_down(struct bridges *bridges)
{
    struct broker *broker = bridges->broker;
    bool may_be_replaced = false;
    LIST_EACH (node, broker_nodes(broker), struct cluster_node, in_broker)
        may_be_replaced |= node_is_silent(broker, node->id);
    if (!may_be_replaced || !topology_is_cut_off(broker_topology(broker)))
        bridges->cut_off_since = 0;
    else if (!bridges->cut_off_since)
        bridges->cut_off_since = now_of(bridges);
    return broker_is_drained(broker) || broker_queue_host(broker)->is_outdated || broker_queue_host(broker)->stopping ||
           now_of(bridges) < bridges->paused_until ||
           (bridges->cut_off_since && now_of(bridges) >= bridges->cut_off_since + FAILOVER_TIME);
}

static void on_tick(struct timer *timer)
{
    struct bridges *bridges = CONTAINER_OF(timer, struct bridges, tick);
    struct topology *topology = broker_topology(bridges->broker);
    notice_stall(bridges);
    bool stands_down = must_stand_down(bridges);
    if (topology->replica.serving && !topology_is_behind(topology) && !broker_queue_host(bridges->broker)->stopping)
        visit_definitions(bridges, assign);
    if (!stands_down && (!bridges->is_planned || bridges->planned_generation != broker_generation(bridges->broker)))
        plan(bridges);
    HASH_EACH (worker, &bridges->workers, struct worker, by_key) {
        if (stands_down)
            stop(worker, WORKER_STOPPING);
        bool is_busy = worker->ops->tick(worker);
        if (worker->phase != WORKER_RUNNING && (!is_busy || now_of(bridges) >= worker->stop_deadline))
            destroy(worker);
    }
    if (bridges->has_definitions || bridges->workers.count || !bridges->is_planned)
        timer_set(broker_loop(bridges->broker), timer, BRIDGE_TICK);
}

static void on_changed(struct task *task)
{
    struct bridges *bridges = CONTAINER_OF(task, struct bridges, changed);
    bridges->is_planned = false;
    if (!timer_is_set(&bridges->tick))
        timer_set(broker_loop(bridges->broker), &bridges->tick, 0);
}

void bridges_open(struct bridges *bridges, struct broker *broker, struct bridge_host *host)
{
    *bridges = (struct bridges){.broker = broker, .host = host, .changed.run = on_changed, .tick.fire = on_tick};
    broker_watch_parameters(broker, &bridges->changed);
    on_changed(&bridges->changed);
}

void bridges_close(struct bridges *bridges)
{
    if (!bridges->broker)
        return;
    HASH_EACH (worker, &bridges->workers, struct worker, by_key)
        destroy(worker);
    hash_free(&bridges->workers);
    broker_watch_parameters(bridges->broker, NULL);
    task_cancel(&bridges->changed);
    timer_cancel(broker_loop(bridges->broker), &bridges->tick);
    bridges->broker = NULL;
}
