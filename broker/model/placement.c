#include "broker/model/placement.h"

#include "broker/model/state.h"

enum { DEFAULT_GROUP_SIZE = 3 };

void placement_encode(const struct placement *placement, struct buffer *out)
{
    members_encode(&placement->founders, out);
    members_encode(&placement->members, out);
    buffer_add_varint(out, placement->generation);
    buffer_add_u8(out, placement->settled);
}

bool placement_decode(struct placement *placement, struct bytes bytes)
{
    struct scanner in = scanner_of(bytes);
    placement->founders = members_scan(&in);
    placement->members = members_scan(&in);
    placement->generation = scan_varint(&in);
    placement->settled = scan_u8(&in);
    return scanner_done(&in) && placement->founders.count && placement->members.count;
}

struct placement placement_on(uint64_t node)
{
    struct placement placement = {.settled = true};
    members_put(&placement.founders, node, true);
    placement.members = placement.founders;
    return placement;
}

/* ---- Choosing ---- */

static int64_t locator_of(const struct broker *broker, const struct queue_spec *spec, const struct settings *settings)
{
    const struct broker_options *options = &broker->options;
    if (spec->exclusive)
        return LOCATOR_CLIENT_LOCAL;
    return settings_integer(settings, SETTING_LEADER_LOCATOR,
                            spec->type == QUEUE_STREAM ? options->stream_leader_locator
                                                       : options->queue_leader_locator);
}

static uint64_t load_of(const struct cluster_node *node, const struct placement_plan *plan, bool by_leaders)
{
    uint64_t load = by_leaders ? node->leader_counts[false] + node->leader_counts[true] : node->member_count;
    size_t place = members_find(&plan->nodes, node->id);
    return place < plan->nodes.count ? load + (by_leaders ? plan->leader_counts : plan->member_counts)[place] : load;
}

static void add_to_plan(struct placement_plan *plan, const struct members *founders)
{
    for (size_t i = 0; i < founders->count; i++) {
        if (!members_have(&plan->nodes, founders->ids[i]))
            members_put(&plan->nodes, founders->ids[i], true);
        size_t place = members_find(&plan->nodes, founders->ids[i]);
        plan->leader_counts[place] += i == 0;
        plan->member_counts[place]++;
    }
}

/* Of the nodes that are not yet among `taken`, the available one with the fewest leaders or members; else any. */
static struct cluster_node *least_used(struct broker *broker, const struct placement_plan *plan,
                                       const struct members *taken, bool by_leaders)
{
    struct cluster_node *best = NULL;
    uint64_t best_load = UINT64_MAX;
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker) {
        uint64_t load = load_of(node, plan, by_leaders);
        if (!node_is_available(broker, node))
            load += UINT32_MAX;
        if (!node_is_forgotten(node) && !members_have(taken, node->id) && load < best_load) {
            best = node;
            best_load = load;
        }
    }
    return best;
}

static uint64_t choose_leader(struct broker *broker, const struct placement_plan *plan, int64_t locator)
{
    uint64_t own = nodes_own_id(broker);
    struct members passed_over = {0};
    if (locator == LOCATOR_OTHER_NODE)
        members_put(&passed_over, own, true);
    const struct cluster_node *node =
        locator == LOCATOR_CLIENT_LOCAL ? NULL : least_used(broker, plan, &passed_over, true);
    return node && node_is_available(broker, node) ? node->id : own;
}

static int64_t initial_size(const struct broker *broker, enum queue_type type, const struct settings *settings)
{
    int64_t configured = type == QUEUE_QUORUM ? broker->options.quorum_size : 0;
    return queue_traits(type).is_replicated
               ? settings_integer(settings, SETTING_GROUP_SIZE, configured ? configured : DEFAULT_GROUP_SIZE)
               : 1;
}

const struct cluster_node *placement_find_growth(struct broker *broker, const struct declared_queue *queue,
                                                 struct placement_plan *plan)
{
    const struct queue_identity *identity = &queue->identity;
    struct placement placement = placement_of(queue);
    int64_t configured = identity->spec.type == QUEUE_QUORUM ? broker->options.reconciliation.target_size : 0;
    int64_t size =
        settings_integer(identity->settings, SETTING_TARGET_GROUP_SIZE,
                         configured ? configured : initial_size(broker, identity->spec.type, identity->settings));
    if (!traits_of(identity).is_replicated || !placement.settled || placement.members.count >= size)
        return NULL;
    struct members taken = {0}, added = {0};
    for (size_t i = 0; i < placement.members.count; i++)
        members_put(&taken, member_node(placement.members.ids[i]), true);
    const struct cluster_node *node = least_used(broker, plan, &taken, false);
    if (!node || !node_is_available(broker, node))
        return NULL;
    members_put(&added, node->id, true);
    add_to_plan(plan, &added);
    return node;
}

struct placement placement_choose(struct broker *broker, const struct policies *policies, const struct queue_spec *spec,
                                  struct placement_plan *plan)
{
    if (!broker->options.dialer)
        return placement_on(nodes_own_id(broker));
    struct settings settings;
    struct policy_match match = policies_match(policies, spec->type, spec->name);
    policy_match_resolve(&match, spec, BYTES(""), &settings);
    struct placement placement =
        placement_on(plan->leader ? plan->leader : choose_leader(broker, plan, locator_of(broker, spec, &settings)));
    int64_t size = initial_size(broker, spec->type, &settings);
    for (const struct cluster_node *node;
         placement.founders.count < size && (node = least_used(broker, plan, &placement.founders, false));)
        members_put(&placement.founders, node->id, true);
    placement.members = placement.founders;
    add_to_plan(plan, &placement.founders);
    return placement;
}

bool placement_check(const struct broker *broker, const struct placement *placement, struct error *err)
{
    for (size_t i = 0; i < placement->members.count; i++) {
        const struct cluster_node *node = node_by_id(broker, member_node(placement->members.ids[i]));
        if (!node || node_is_forgotten(node))
            return error_set(err, ERROR_UNAVAILABLE, "a node that was to hold the queue has left the cluster");
    }
    return true;
}

/* ---- The placement of a queue ---- */

struct placement placement_of(const struct declared_queue *queue)
{
    return queue->placement ? *queue->placement : placement_on(queue->home);
}

static void count_members(struct broker *broker, const struct declared_queue *queue, int change)
{
    struct placement placement = queue->home ? placement_of(queue) : (struct placement){0};
    for (size_t i = 0; i < placement.members.count; i++) {
        struct cluster_node *node = node_by_id(broker, member_node(placement.members.ids[i]));
        if (node)
            node->member_count += (uint64_t)change;
    }
}

void placement_expect_leader(struct broker *broker, struct declared_queue *queue, uint64_t node)
{
    struct cluster_node *before = node_by_id(broker, queue->counted_for), *after = node_by_id(broker, node);
    bool replicated = traits_of(&queue->identity).is_replicated;
    if (before)
        before->leader_counts[replicated]--;
    if (after)
        after->leader_counts[replicated]++;
    queue->counted_for = after ? node : 0;
}

void placement_set_leader(struct broker *broker, struct declared_queue *queue, uint64_t node)
{
    placement_expect_leader(broker, queue, node);
    queue->leader = node;
}

const struct cluster_node *placement_least_loaded(struct broker *broker, const struct members *members)
{
    const struct cluster_node *best = NULL;
    for (size_t i = 0; i < members->count; i++) {
        const struct cluster_node *node = node_by_id(broker, member_node(members->ids[i]));
        if (node && members_votes(members, i) && node_is_available(broker, node) &&
            (!best || node->leader_counts[true] < best->leader_counts[true]))
            best = node;
    }
    return best;
}

void placement_set(struct broker *broker, struct declared_queue *queue, const struct placement *placement)
{
    bool is_new = queue->home == 0;
    count_members(broker, queue, -1);
    free(queue->placement);
    queue->placement = NULL;
    if (!placement) {
        placement_set_leader(broker, queue, 0);
        return;
    }
    queue->home = member_node(placement->founders.ids[0]);
    /* Most queues have never had a member besides their home, and need no placement in memory. */
    if (placement->founders.count > 1 || placement->generation > 0) {
        queue->placement = xmalloc(sizeof *placement);
        *queue->placement = *placement;
    }
    count_members(broker, queue, 1);
    if (is_new && !broker->recovering)
        placement_expect_leader(broker, queue, queue->home);
    if (!broker->recovering)
        declared_queue_open(broker, queue);
}

void placement_add(struct placement *placement, uint64_t node)
{
    size_t place = members_find_node(&placement->members, node);
    if (place < placement->members.count)
        members_remove(&placement->members, place);
    /* The member number zero is reserved for the founding members. */
    members_put(&placement->members, node + 1 + placement->generation++ % MEMBER_NUMBER_MASK, true);
    placement->settled = false;
}

void placement_remove(struct placement *placement, uint64_t node)
{
    members_put(&placement->members, placement->members.ids[members_find_node(&placement->members, node)], false);
    placement->generation++;
    placement->settled = false;
}

void placement_force(struct placement *placement, uint64_t node)
{
    placement->members = (struct members){0};
    placement_add(placement, node);
    placement->founders = placement->members;
}

bool placement_is_forced(const struct placement *placement)
{
    uint64_t founder = placement->founders.ids[0];
    return !placement->settled && (founder & MEMBER_NUMBER_MASK) && placement->members.count == 1 &&
           placement->members.ids[0] == founder;
}

bool placement_wants(const struct placement *placement, uint64_t node)
{
    return members_votes(&placement->members, members_find_node(&placement->members, node));
}
