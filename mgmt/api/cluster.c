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
    return (selection->types >> queue->identity.spec.type & 1) && !queue->delete_pending &&
           pattern_matches(selection->vhosts, queue->vhost->name) &&
           pattern_matches(selection->queues, queue->identity.spec.name);
}

/* Returns false, with the call refused, if the body is invalid. */
static bool for_each_queue(struct api_call *call, void (*act)(struct api_call *call, struct declared_queue *queue))
{
    struct selection selection = read_selection(call);
    bool valid = !call->in.failed;
    HASH_EACH (queue, broker_table(call->broker, TABLE_QUEUES), struct declared_queue, by_id) {
        struct members members = placement_of(queue).members;
        if (valid && is_selected(&selection, queue) && !(selection.only_even && members_voter_count(&members) % 2))
            act(call, queue);
    }
    pattern_free(selection.vhosts);
    pattern_free(selection.queues);
    if (!valid)
        api_refuse(call);
    return valid;
}

/* The request waits for the last command, and so for all. */
static void move_on_node(struct api_call *call, struct declared_queue *queue)
{
    bool add = !api_is_delete(call);
    struct placement placement = placement_of(queue);
    uint64_t node = node_by_name(call->broker, api_part(call, PART_NODE))->id;
    bool is_there = members_find_node(&placement.members, node) < placement.members.count;
    if (add ? is_there : !placement_wants(&placement, node) || members_voter_count(&placement.members) == 1)
        return;
    request_cancel(&call->request);
    cluster_move_member(call->broker, queue, api_part(call, PART_NODE), add, &call->request);
}

void api_grow_or_shrink(struct api_call *call)
{
    if (!node_by_name(call->broker, api_part(call, PART_NODE))) {
        api_reply_not_found(call);
    } else if (for_each_queue(call, move_on_node)) {
        api_await(call, true, STATUS_NO_CONTENT, NULL);
        if (!task_waiting(&call->request.done))
            request_complete(&call->request, broker_loop(call->broker));
    }
}

static void rebalance(struct api_call *call, struct declared_queue *queue)
{
    cluster_rebalance_queue(call->broker, queue);
}

void api_rebalance(struct api_call *call)
{
    if (for_each_queue(call, rebalance))
        api_reply(call, STATUS_NO_CONTENT, NULL);
}
