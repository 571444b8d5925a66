#include "broker/topology/topology.h"

#include "broker/model/state.h"
#include "core/base/logger.h"

enum {
    SEGMENT_SIZE = 16 * 1024 * 1024,
    SECTION_COMMANDS = SNAPSHOT_FIRST_MACHINE_SECTION,
    PROPAGATION_TIMEOUT = 2000, /* Milliseconds that a node which is up may hold up an answer. */
};

/* A snapshot must fit one frame between nodes, with room for what is on its way in. */
#define STATE_SIZE_MAX (512 * MIB)

enum topology_frame_kind {
    FRAME_COMMANDS = 1, /* varint term, then commands. They count only if the receiver leads in that term. */
    FRAME_APPLIED,      /* varint index. */
};

struct pending_command {
    uint64_t sequence;
    uint64_t deadline; /* UINT64_MAX for a command that must happen however late. */
    struct bytes encoded;
};

static struct topology *topology_of(struct replica *replica)
{
    return CONTAINER_OF(replica, struct topology, replica);
}

static struct mesh *mesh_of(const struct topology *topology)
{
    return &topology->broker->cluster.mesh;
}

/* ---- Answering ---- */

/* UINT64_MAX for a node that no request should wait for: this one, one that is down, or one that is catching up. */
static uint64_t awaited_index(struct topology *topology, const struct cluster_node *node)
{
    const struct peer *peer = mesh_find(mesh_of(topology), node->id);
    bool is_awaited = peer && peer != &mesh_of(topology)->self && peer->applied_index >= node->awaited_from;
    return is_awaited ? peer->applied_index : UINT64_MAX;
}

/* The last entry that has had its whole effect on this node. */
static uint64_t index_in_force(const struct topology *topology)
{
    return topology->broker->policy_update_count ? topology->told_index : topology->replica.applied.index;
}

static void answer_propagated(struct topology *topology)
{
    uint64_t index = index_in_force(topology);
    LIST_EACH (node, &topology->broker->nodes, struct cluster_node, in_broker)
        index = MIN(index, awaited_index(topology, node));
    for (struct request *request;
         (request = LIST_FIRST(&topology->propagating, struct request, done.link)) && request->awaited <= index;) {
        request_complete(request, topology->replica.loop);
        timer_cancel(topology->replica.loop, &topology->propagation_timeout);
    }
    if (!list_empty(&topology->propagating) && !timer_is_set(&topology->propagation_timeout))
        timer_set(topology->replica.loop, &topology->propagation_timeout, PROPAGATION_TIMEOUT);
}

static void on_propagation_timeout(struct timer *timer)
{
    struct topology *topology = CONTAINER_OF(timer, struct topology, propagation_timeout);
    const struct request *first = LIST_FIRST(&topology->propagating, struct request, done.link);
    LIST_EACH (node, &topology->broker->nodes, struct cluster_node, in_broker)
        if (first && awaited_index(topology, node) < first->awaited)
            node->awaited_from = topology->replica.applied.index;
    answer_propagated(topology);
}

static void drop_pending(struct topology *topology, size_t place)
{
    bytes_free(RING_AT(&topology->pending, struct pending_command, place).encoded);
    ring_remove(&topology->pending, place, 1);
    topology->forwarded -= place < topology->forwarded;
}

static void answer(struct topology *topology, uint64_t sequence, const struct error *refusal)
{
    for (const struct pending_command *first; (first = ring_first(&topology->pending)) && first->sequence <= sequence;)
        drop_pending(topology, 0);
    for (struct request *request;
         (request = LIST_FIRST(&topology->requests, struct request, done.link)) && request->awaited <= sequence;) {
        if (refusal && request->owns_awaited)
            request->err = *refusal;
        request->awaited = topology->replica.applied.index;
        list_remove(&request->done.link);
        list_add(&topology->propagating, &request->done.link);
    }
}

/* ---- As a state machine ---- */

/* Returns false for a command that has been applied before, or whose node is not in the cluster. */
static bool accept_once(struct broker *broker, const struct command *command)
{
    struct cluster_node *node = node_by_id(broker, command->sender.node);
    if (!node)
        return list_empty(&broker->nodes);
    if (node_is_forgotten(node) || (node->boot == command->sender.boot && node->sequence >= command->sender.sequence))
        return false;
    node->boot = command->sender.boot;
    node->sequence = command->sender.sequence;
    node->marks &= ~(unsigned)NODE_DOWN;
    return true;
}

/* An import lies within one entry, and its request waits for its last command. `left_out` counts until then. */
static void answer_imported(struct topology *topology, const struct command *command, const struct error *refusal,
                            uint64_t *left_out)
{
    enum { LOGGED_MAX = 1000 };
    if (refusal && ++*left_out <= LOGGED_MAX)
        logger_warning("definitions: an entry for '%.*s' is left out, as another change came first: %s",
                       BYTES_ARGS(command_subject(command)), refusal->text);
    struct request *request = LIST_FIRST(&topology->requests, struct request, done.link);
    if (request && request->owns_awaited && request->awaited == command->sender.sequence) {
        request->count = *left_out;
        *left_out = 0;
    }
    answer(topology, command->sender.sequence, NULL);
}

static bool apply(struct replica *replica, const struct entry *entry)
{
    struct topology *topology = topology_of(replica);
    uint64_t left_out = 0;
    topology->size += entry->payload.size;
    topology->may_be_smaller = true;
    for (struct scanner in = scanner_of(entry->payload); in.rest.size;) {
        struct command command;
        struct error refusal;
        if (!command_decode(&command, &in))
            return false;
        if (!accept_once(topology->broker, &command))
            continue;
        bool accepted = topology->ops->apply(topology->broker, &command, &refusal);
        if (command.sender.boot != mesh_of(topology)->self.node.boot)
            continue;
        if (command.flags & FLAG_IMPORTED)
            answer_imported(topology, &command, accepted ? NULL : &refusal, &left_out);
        else
            answer(topology, command.sender.sequence, accepted ? NULL : &refusal);
    }
    return true;
}

static bool restore(struct replica *replica, uint8_t section, struct bytes bytes)
{
    struct topology *topology = topology_of(replica);
    struct broker *broker = topology->broker;
    if (section != SECTION_COMMANDS || !topology->ops->merge_state(broker, bytes))
        return false;
    topology->size = bytes.size;
    struct error unknown;
    error_format(&unknown, ERROR_UNAVAILABLE,
                 "this node fell behind the cluster, and cannot tell whether the change was made");
    if (nodes_have_booted(broker))
        answer(topology, node_by_id(broker, nodes_own_id(broker))->sequence, &unknown);
    return true;
}

static void reset(struct replica *replica)
{
}

static void tell_applied(struct topology *topology, uint64_t node)
{
    struct buffer *out = mesh_begin(mesh_of(topology), node, MESH_TOPOLOGY);
    buffer_add_u8(out, FRAME_APPLIED);
    buffer_add_varint(out, index_in_force(topology));
    mesh_end(mesh_of(topology));
}

void topology_announce_applied(struct topology *topology)
{
    struct replica *replica = &topology->replica;
    if (index_in_force(topology) == topology->told_index)
        return;
    topology->told_index = replica->applied.index;
    /* Without a snapshot, one damaged entry would cost all that follow it. */
    log_request_backup_snapshot(replica->log, false);
    LIST_EACH (peer, &mesh_of(topology)->peers, struct peer, in_mesh)
        tell_applied(topology, peer->node.id);
    answer_propagated(topology);
    topology->ops->changed(topology->broker);
}

static void advanced(struct replica *replica)
{
    struct topology *topology = topology_of(replica);
    if (replica->applied.index != topology->told_index)
        mesh_retry_deferred(mesh_of(topology));
    topology_announce_applied(topology);
}

static void save(struct replica *replica, struct buffer *out)
{
    size_t section = snapshot_begin_section(out, SECTION_COMMANDS);
    struct topology *topology = topology_of(replica);
    struct state_cursor cursor = topology->ops->begin_state(topology->broker, out);
    topology->ops->continue_state(&cursor, out, SIZE_MAX);
    buffer_end_long(out, section);
}

static bool save_slice(struct replica *replica, struct buffer *out, bool first)
{
    struct topology *topology = topology_of(replica);
    if (first) {
        topology->section = snapshot_begin_section(out, SECTION_COMMANDS);
        topology->saved = topology->ops->begin_state(topology->broker, out);
    }
    bool last = topology->ops->continue_state(&topology->saved, out, out->size + SNAPSHOT_SLICE);
    buffer_end_long(out, topology->section);
    if (last)
        topology->size = out->size;
    return last;
}

static struct range next_live(struct replica *replica, uint64_t from)
{
    return RANGE_NONE;
}

/* ---- Getting commands to the leader ---- */

static void forward_again(struct topology *topology)
{
    topology->forwarded = 0;
    loop_defer_last(topology->replica.loop, &topology->forward);
}

static void changed_role(struct replica *replica)
{
    struct topology *topology = topology_of(replica);
    uint64_t leader = replica_leader(replica), term = replica_term(replica);
    if (leader != topology->leader || term != topology->term) {
        buffer_free(&topology->draft);
        topology->forwarded = 0;
    }
    topology->leader = leader;
    topology->term = term;
    loop_defer_last(replica->loop, &topology->forward);
}

static struct buffer *open_draft(struct topology *topology)
{
    if (topology->draft.size == 0)
        entry_begin(&topology->draft, 0);
    return &topology->draft;
}

static void forward_pending(struct topology *topology, uint64_t leader)
{
    bool own = leader == mesh_of(topology)->self.node.id;
    struct buffer *out = own ? open_draft(topology) : mesh_begin(mesh_of(topology), leader, MESH_TOPOLOGY);
    if (!out)
        return;
    if (!own) {
        buffer_add_u8(out, FRAME_COMMANDS);
        buffer_add_varint(out, topology->term);
    }
    for (; topology->forwarded < topology->pending.count; topology->forwarded++)
        buffer_add(out, RING_AT(&topology->pending, struct pending_command, topology->forwarded).encoded);
    if (!own)
        mesh_end(mesh_of(topology));
}

static void forward(struct task *task)
{
    struct topology *topology = CONTAINER_OF(task, struct topology, forward);
    uint64_t leader = replica_leader(&topology->replica);
    if (leader && topology->forwarded < topology->pending.count)
        forward_pending(topology, leader);
    if (topology->draft.size && topology->replica.serving)
        replica_propose_control(&topology->replica, &topology->draft);
}

static bool take_commands(struct topology *topology, const struct peer *peer, struct scanner *in)
{
    uint64_t term = scan_varint(in);
    struct bytes commands = in->rest;
    for (struct command command; in->rest.size;)
        if (!command_decode(&command, in) || command.sender.node != peer->node.id)
            return false;
    if (replica_leader(&topology->replica) != mesh_of(topology)->self.node.id ||
        term != replica_term(&topology->replica))
        return true;
    buffer_add(open_draft(topology), commands);
    loop_defer_last(topology->replica.loop, &topology->forward);
    return true;
}

static enum mesh_result receive(struct mesh_service *service, struct peer *peer, struct scanner *in)
{
    struct topology *topology = CONTAINER_OF(service, struct topology, service);
    uint8_t kind = scan_u8(in);
    if (kind == FRAME_COMMANDS)
        return take_commands(topology, peer, in) && !in->failed ? MESH_HANDLED : MESH_MALFORMED;
    uint64_t index = scan_varint(in);
    if (kind != FRAME_APPLIED || in->failed)
        return MESH_MALFORMED;
    peer->applied_index = index;
    answer_propagated(topology);
    return MESH_HANDLED;
}

static void on_peer(struct mesh_service *service, const struct peer *peer, bool up)
{
    struct topology *topology = CONTAINER_OF(service, struct topology, service);
    struct cluster_node *node = node_by_id(topology->broker, peer->node.id);
    if (node) {
        /* A link that replaces another comes up before the cluster controller has seen the node down. */
        node->up_since = 0;
        /* The snapshots of an older release leave out what a node has announced. */
        node->newest_version = peer->version;
        node->awaited_from = topology->replica.applied.index;
    }
    if (up)
        tell_applied(topology, peer->node.id);
    if (up && peer->node.id == topology->leader)
        forward_again(topology);
    answer_propagated(topology);
    topology->ops->changed(topology->broker);
}

/* ---- Contact with the leader ---- */

static bool reach_contact(struct topology *topology)
{
    if (topology->replica.applied.index < topology->next_contact.commit_index)
        return false;
    topology->contact_time = MAX(topology->contact_time, topology->next_contact.time);
    return true;
}

/* The target stays until it is reached, so that a node which always lags a little still gets there. */
void topology_update_contact(struct topology *topology)
{
    if (!reach_contact(topology))
        return;
    topology->next_contact = replica_leader_contact(&topology->replica);
    /* A new link is heard before Raft has sent anything on it, so it counts only with the leader's own progress. */
    const struct peer *leader = mesh_find(mesh_of(topology), replica_leader(&topology->replica));
    if (leader && leader != &mesh_of(topology)->self) {
        topology->next_contact.commit_index = MAX(topology->next_contact.commit_index, leader->applied_index);
        if (!leader->applied_index)
            topology->next_contact.time = 0;
    }
    reach_contact(topology);
}

static bool has_recent_contact(const struct topology *topology)
{
    return topology->contact_time && topology->replica.loop->now - topology->contact_time <= MESH_FAILURE_TIMEOUT;
}

bool topology_is_cut_off(struct topology *topology)
{
    if (!topology->broker->options.dialer || has_recent_contact(topology))
        return false;
    topology_update_contact(topology);
    return !has_recent_contact(topology);
}

/* ---- Giving up ---- */

static void fail_requests(struct topology *topology, uint64_t sequence)
{
    for (struct request *request;
         (request = LIST_FIRST(&topology->requests, struct request, done.link)) && request->awaited <= sequence;) {
        if (request->owns_awaited)
            error_format(&request->err, ERROR_UNAVAILABLE,
                         "no majority of the cluster's nodes has taken the change within %d s; it may yet take effect",
                         TOPOLOGY_TIMEOUT / 1000);
        request_complete(request, topology->replica.loop);
    }
}

static void on_timeout(struct timer *timer)
{
    struct topology *topology = CONTAINER_OF(timer, struct topology, timeout);
    struct loop *loop = topology->replica.loop;
    uint64_t overdue = topology->submitted;
    for (size_t place = 0; place < topology->pending.count;) {
        const struct pending_command *pending = ring_at(&topology->pending, place);
        if (pending->deadline == UINT64_MAX) {
            place++;
        } else if (pending->deadline <= loop->now) {
            drop_pending(topology, place);
        } else {
            overdue = pending->sequence - 1;
            timer_set(loop, timer, pending->deadline - loop->now);
            break;
        }
    }
    fail_requests(topology, overdue);
}

/* ---- Opening and submitting ---- */

bool topology_open(struct topology *topology, struct broker *broker, const struct topology_ops *ops, struct error *err)
{
    static const struct machine_ops machine = {restore, apply,        advanced, save,       next_live,
                                               reset,   changed_role, NULL,     save_slice, NULL};
    *topology = (struct topology){
        .ops = ops,
        .service = {receive, on_peer},
        .broker = broker,
        .size_max = STATE_SIZE_MAX,
        .pending = RING_OF(struct pending_command),
        .forward.run = forward,
        .timeout.fire = on_timeout,
        .propagation_timeout.fire = on_propagation_timeout,
    };
    list_init(&topology->requests);
    list_init(&topology->propagating);
    broker->cluster.mesh.services[MESH_TOPOLOGY] = &topology->service;
    struct replica_spec spec = {
        .log_id = TOPOLOGY_LOG_ID,
        .mode = REPLICA_RAFT,
        .segment_size = SEGMENT_SIZE,
        .ops = &machine,
        .needs_every_entry = true, /* Queues are numbered as they are declared. */
        .self = nodes_own_id(broker),
        .broadcasts_commits = true,
        .persists_commit_index = true,
    };
    return replica_open(&topology->replica, &broker->cluster, &spec, err) ||
           error_set(err, err->code, "cannot read the topology: %s" STORE_DAMAGE_HINT, err->text);
}

void topology_close(struct topology *topology)
{
    while (topology->pending.count)
        drop_pending(topology, 0);
    ring_free(&topology->pending);
    task_cancel(&topology->forward);
    timer_cancel(topology->replica.loop, &topology->timeout);
    timer_cancel(topology->replica.loop, &topology->propagation_timeout);
    buffer_free(&topology->draft);
    replica_close(&topology->replica, false);
}

static void await(struct topology *topology, struct request *request, bool owns)
{
    request->awaited = topology->submitted;
    request->owns_awaited = owns;
    list_add(&topology->requests, &request->done.link);
}

/* On a node that stands alone only the disk can hold a command up, and that is waited for. */
static void start_timeout(struct topology *topology)
{
    if (topology->broker->options.dialer && !timer_is_set(&topology->timeout))
        timer_set(topology->replica.loop, &topology->timeout, TOPOLOGY_TIMEOUT);
}

/* These commands never time out, because nobody would submit them again. */
static bool must_happen(const struct command *command, const struct request *request)
{
    bool ends_maintenance = command->kind == COMMAND_MARK_NODE && command->flags == 0;
    return !request && (ends_maintenance || command->kind == COMMAND_BOOT || command->kind == COMMAND_PUT_ENDPOINTS ||
                        command->kind == COMMAND_DELETE_QUEUE || command->kind == COMMAND_MEMBERS_SETTLED ||
                        command->kind == COMMAND_MOVE_MEMBER || command->kind == COMMAND_LIFT_FENCE);
}

static size_t measure(const struct topology *topology)
{
    struct buffer slice = {0};
    struct state_cursor cursor = topology->ops->begin_state(topology->broker, &slice);
    size_t size = 0;
    for (bool last = false; !last; slice.size = 0) {
        last = topology->ops->continue_state(&cursor, &slice, SNAPSHOT_SLICE);
        size += slice.size;
    }
    buffer_free(&slice);
    return size;
}

bool topology_admit(struct topology *topology, struct request *request)
{
    if (topology->size >= topology->size_max && topology->may_be_smaller) {
        topology->size = measure(topology);
        topology->may_be_smaller = false;
    }
    if (topology->size < topology->size_max)
        return true;
    error_format(&request->err, ERROR_INVALID,
                 "the topology has reached its limit of %zu MiB; delete queues, bindings or parameters",
                 topology->size_max / MIB);
    request_complete(request, topology->replica.loop);
    return false;
}

/* An import or a bundle is admitted as a whole, by its submitter. */
static bool needs_room(const struct command *command)
{
    return command_opposite(command->kind) && !(command->flags & FLAG_IMPORTED);
}

bool topology_submit(struct broker *broker, struct command command, struct request *request)
{
    struct topology *topology = broker->topology;
    if (request && needs_room(&command) && !topology_admit(topology, request))
        return true;
    struct buffer encoded = {0};
    command.sender.node = mesh_of(topology)->self.node.id;
    command.sender.boot = mesh_of(topology)->self.node.boot;
    command.sender.sequence = ++topology->submitted;
    command_encode(&command, &encoded);
    uint64_t deadline = must_happen(&command, request) ? UINT64_MAX : broker->loop->now + TOPOLOGY_TIMEOUT;
    RING_PUSH(&topology->pending, struct pending_command) =
        (struct pending_command){command.sender.sequence, deadline, buffer_bytes(&encoded)};
    loop_defer_last(broker->loop, &topology->forward);
    start_timeout(topology);
    if (request) {
        topology->ops->attribute(broker, command.sender.sequence, request->actor);
        await(topology, request, true);
    }
    return true;
}

void topology_catch_up(struct topology *topology, struct request *request)
{
    if (!topology_is_behind(topology) || !replica_leader(&topology->replica)) {
        request_complete(request, topology->replica.loop);
        return;
    }
    await(topology, request, false);
    start_timeout(topology);
}
