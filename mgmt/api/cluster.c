/* Changes to a cluster: its nodes, and the members and leaders of its queues. The routes for quorum queues serve
 * streams too. An answer means that the change is agreed. Leaders then carry it out, which a queue's row shows. */
#include "broker/nodes/cluster_controller.h"
#include "broker/ops/cluster_admin.h"
#include "mgmt/http/routes.h"

/* ---- Nodes ---- */

static void join(struct api_call *call)
{
    const struct mgmt_options *options = &call->view.mgmt->options;
    if (cluster_check_join(call->broker, &call->request.err) &&
        options->join(options->context, (const char *)call->scratch.data, &call->request.err))
        api_reply(call, STATUS_NO_CONTENT, NULL);
    else
        api_refuse(call);
}

char *mgmt_peer_address(struct bytes given)
{
    bool is_whole = given.size && (memchr(given.data, ':', given.size) || memchr(given.data, '@', given.size));
    return xformat("%.*s%s", (int)MIN(given.size, MESH_TEXT_MAX - strlen(":25672")), (const char *)given.data,
                   is_whole ? "" : ":25672");
}

static bool is_fellow_member(struct broker *broker, struct bytes given)
{
    LIST_EACH (node, broker_nodes(broker), struct cluster_node, in_broker)
        if (!node_is_forgotten(node) && node->id != nodes_own_id(broker) &&
            (node_name_matches(node->name, given, BYTES("")) || bytes_equal(node->address, given)))
            return true;
    return false;
}

void api_join_cluster(struct api_call *call)
{
    struct bytes given = fields_name(&call->in, "address", FIELD_REQUIRED);
    if (is_fellow_member(call->broker, given)) {
        api_reply(call, STATUS_NO_CONTENT, NULL);
        return;
    }
    char *address = mgmt_peer_address(given);
    buffer_add(&call->scratch, (struct bytes){(const uint8_t *)address, strlen(address) + 1});
    free(address);
    bool started = !call->in.failed && cluster_check_join(call->broker, &call->request.err) &&
                   cluster_controller_probe(call->broker, (const char *)call->scratch.data, &call->request);
    api_await(call, started, STATUS_NO_CONTENT, join);
}

void api_forget_node(struct api_call *call)
{
    api_await(call, cluster_forget_node(call->broker, api_part(call, PART_NODE), &call->request), STATUS_NO_CONTENT,
              NULL);
}

void api_set_maintenance(struct api_call *call)
{
    bool drained = !api_is_delete(call);
    struct bytes name = api_parameter(call, "node");
    if (!name.data)
        name = bytes_of(broker_options(call->broker)->node_name);
    api_await(call, cluster_drain_node(call->broker, name, drained, &call->request), STATUS_NO_CONTENT, NULL);
}

/* ---- One queue ---- */

void api_change_member(struct api_call *call)
{
    struct bytes node = fields_name(&call->in, "node", FIELD_REQUIRED);
    bool started = !call->in.failed && cluster_move_member(call->broker, queue_or_store(&call->view), node,
                                                           !api_is_delete(call), &call->request);
    api_await(call, started, STATUS_NO_CONTENT, NULL);
}

void api_force_shrink(struct api_call *call)
{
    struct bytes node = fields_name(&call->in, "node", "");
    bool has_damaged_copies = fields_boolean(&call->in, "damaged_copies", false);
    bool started = !call->in.failed && cluster_force_shrink(call->broker, queue_or_store(&call->view), node,
                                                            has_damaged_copies, &call->request);
    api_await(call, started, STATUS_NO_CONTENT, NULL);
}

/* ---- Many queues ---- */

struct selection {
    struct pattern *vhosts, *queues;
    unsigned types; /* A bit for each queue type. */
    bool only_even;
};

static struct pattern *read_pattern(struct api_call *call, const char *key)
{
    struct bytes source = fields_string(&call->in, key, ".*");
    struct pattern *pattern = call->in.failed ? NULL : pattern_compile(source, call->in.err);
    call->in.failed = !pattern;
    return pattern;
}

static struct selection read_selection(struct api_call *call)
{
    static const char *const strategies[] = {"all", "even", NULL};
    static const char *const types[] = {"all", "classic", "quorum", "stream", NULL};
    size_t type = fields_optional_word(&call->in, "type", types);
    struct selection selection = {.types = (type ? 1U << (type - 1) : ~0U) & ~(1U << QUEUE_CLASSIC)};
    selection.only_even = fields_optional_word(&call->in, "strategy", strategies);
    selection.vhosts = read_pattern(call, "vhost_pattern");
    selection.queues = read_pattern(call, "queue_pattern");
    return selection;
}

static bool is_selected(const struct selection *selection, const struct declared_queue *queue)
{
    struct members members = placement_of(queue).members;
    return (selection->types >> queue->identity.spec.type & 1) && !queue->delete_pending &&
           !(selection->only_even && members_voter_count(&members) % 2) &&
           pattern_matches(selection->vhosts, queue->vhost->name) &&
           pattern_matches(selection->queues, queue->identity.spec.name);
}

/* A change to many queues is made in batches. Each is agreed before the next begins, and so has its own turn on every
 * node. Nothing answers a transfer of leadership, so a pause follows those. */
struct bulk_change {
    struct api_call *call;
    struct selection selection;
    bool (*act)(struct api_call *call, struct declared_queue *queue); /* Returns whether there was anything to do. */
    uint32_t cursor;
    struct timer pause;
};

static void release_change(void *state)
{
    struct bulk_change *change = state;
    timer_cancel(broker_loop(change->call->broker), &change->pause);
    pattern_free(change->selection.vhosts);
    pattern_free(change->selection.queues);
}

static void end_pause(struct timer *timer)
{
    struct api_call *call = CONTAINER_OF(timer, struct bulk_change, pause)->call;
    request_complete(&call->request, broker_loop(call->broker));
}

/* The refusal of one queue's change does not keep the others from theirs. */
static void change_batch(struct task *task)
{
    enum { CHANGES_MAX = 64, BUCKETS_MAX = 2048, PAUSE_MILLISECONDS = 10 };
    struct api_call *call = CONTAINER_OF(task, struct api_call, request.done);
    struct bulk_change *change = call->state;
    if (call->request.err.code == ERROR_UNAVAILABLE) {
        api_refuse(call);
        return;
    }
    call->request.err.code = ERROR_NONE;
    const struct hash_table *queues = broker_table(call->broker, TABLE_QUEUES);
    unsigned changes = 0, buckets = 0;
    do {
        for (struct hash_link *link = hash_scan(queues, &change->cursor); link; link = link->next) {
            struct declared_queue *queue = CONTAINER_OF(link, struct declared_queue, by_id);
            changes += is_selected(&change->selection, queue) && change->act(call, queue);
        }
    } while (change->cursor && changes < CHANGES_MAX && ++buckets < BUCKETS_MAX);
    if (!change->cursor)
        api_await(call, true, STATUS_NO_CONTENT, NULL);
    if (task_waiting(task))
        return;
    if (change->cursor && changes)
        timer_set(broker_loop(call->broker), &change->pause, PAUSE_MILLISECONDS);
    else
        loop_yield(broker_loop(call->broker), task);
}

static void change_all(struct api_call *call, bool (*act)(struct api_call *call, struct declared_queue *queue))
{
    struct bulk_change *change = api_attach(call, sizeof *change, release_change);
    *change = (struct bulk_change){call, read_selection(call), act, .pause.fire = end_pause};
    if (call->in.failed) {
        api_refuse(call);
        return;
    }
    call->request.done.run = change_batch;
    change_batch(&call->request.done);
}

/* The request waits for the batch's last command, and so for all. The node may have been forgotten meanwhile. */
static bool move_on_node(struct api_call *call, struct declared_queue *queue)
{
    bool add = !api_is_delete(call);
    struct placement placement = placement_of(queue);
    const struct cluster_node *node = node_by_name(call->broker, api_part(call, PART_NODE));
    if (!node)
        return false;
    bool is_there = members_find_node(&placement.members, node->id) < placement.members.count;
    if (add ? is_there : !placement_wants(&placement, node->id) || members_voter_count(&placement.members) == 1)
        return false;
    request_cancel(&call->request);
    return cluster_move_member(call->broker, queue, api_part(call, PART_NODE), add, &call->request);
}

void api_grow_or_shrink(struct api_call *call)
{
    if (node_by_name(call->broker, api_part(call, PART_NODE)))
        change_all(call, move_on_node);
    else
        api_reply_not_found(call);
}

static bool rebalance(struct api_call *call, struct declared_queue *queue)
{
    return cluster_rebalance_queue(call->broker, queue);
}

void api_rebalance(struct api_call *call)
{
    change_all(call, rebalance);
}
