#include "broker/remote/announcements.h"

#include "broker/model/state.h"
#include "broker/remote/client_ids.h"
#include "broker/remote/volatile_subscriptions.h"
#include "broker/topology/topology.h"

enum { LOST_BOOTS_MAX = 64, REPEAT_DELAY = 500 /* Milliseconds. */ };

struct announcement_peer {
    struct list in_all;
    struct announcements *announcements;
    uint64_t node, boot;
    uint64_t passed;            /* The last of this node's barriers that the peer has passed. */
    uint64_t received, passing; /* Of the peer's barriers. */
    struct request catch_up;
    struct timer ask_to_repeat;
};

static struct mesh *mesh_of(const struct announcements *announcements)
{
    return &announcements->broker->cluster.mesh;
}

static void send_to(struct mesh *mesh, uint64_t node, enum announcement_kind kind, struct bytes rest)
{
    struct buffer *out = mesh_begin(mesh, node, MESH_ANNOUNCEMENTS);
    if (!out)
        return;
    buffer_add_u8(out, (uint8_t)kind);
    buffer_add(out, rest);
    mesh_end(mesh);
}

void announce(struct broker *broker, uint64_t node, enum announcement_kind kind, struct bytes rest)
{
    broker->announcements->has_news = true;
    LIST_EACH (peer, &broker->announcements->peers, struct announcement_peer, in_all)
        if (!node || peer->node == node)
            send_to(&broker->cluster.mesh, peer->node, kind, rest);
}

/* ---- Barriers ---- */

static void send_number(const struct announcement_peer *peer, enum announcement_kind kind, uint64_t number)
{
    struct buffer rest = {0};
    buffer_add_varint(&rest, number);
    send_to(mesh_of(peer->announcements), peer->node, kind, buffer_bytes(&rest));
    buffer_free(&rest);
}

static void complete_passed(struct announcements *announcements)
{
    uint64_t passed = UINT64_MAX;
    LIST_EACH (peer, &announcements->peers, struct announcement_peer, in_all)
        passed = MIN(passed, peer->passed);
    for (struct request *request;
         (request = LIST_FIRST(&announcements->requests, struct request, done.link)) && request->awaited <= passed;)
        request_complete(request, announcements->broker->loop);
}

static void send_barrier(struct task *task)
{
    struct announcements *announcements = CONTAINER_OF(task, struct announcements, send_barrier);
    announcements->last_barrier++;
    announcements->has_news = false;
    LIST_EACH (peer, &announcements->peers, struct announcement_peer, in_all)
        send_number(peer, ANNOUNCE_BARRIER, announcements->last_barrier);
}

void announcements_await(struct broker *broker, struct request *request)
{
    struct announcements *announcements = broker->announcements;
    request->awaited = announcements->last_barrier + announcements->has_news;
    list_add(&announcements->requests, &request->done.link);
    if (announcements->has_news)
        loop_defer_last(broker->loop, &announcements->send_barrier);
    complete_passed(announcements);
}

static void pass_barrier(struct announcement_peer *peer)
{
    if (peer->passing == peer->received || request_is_pending(&peer->catch_up))
        return;
    peer->passing = peer->received;
    topology_catch_up(peer->announcements->broker->topology, &peer->catch_up);
}

static void on_caught_up(struct task *task)
{
    struct announcement_peer *peer = CONTAINER_OF(task, struct announcement_peer, catch_up.done);
    send_number(peer, ANNOUNCE_PASSED, peer->passing);
    pass_barrier(peer);
}

/* ---- As a service of the mesh ---- */

static struct announcement_peer *find_peer(const struct announcements *announcements, uint64_t node)
{
    LIST_EACH (peer, &announcements->peers, struct announcement_peer, in_all)
        if (peer->node == node)
            return peer;
    return NULL;
}

static void ask_to_repeat(struct timer *timer)
{
    struct announcement_peer *peer = CONTAINER_OF(timer, struct announcement_peer, ask_to_repeat);
    send_to(mesh_of(peer->announcements), peer->node, ANNOUNCE_REPEAT, BYTES(""));
}

static enum mesh_result receive(struct mesh_service *service, struct peer *sender, struct scanner *in)
{
    struct announcements *announcements = CONTAINER_OF(service, struct announcements, service);
    struct broker *broker = announcements->broker;
    struct announcement_peer *peer = find_peer(announcements, sender->node.id);
    enum announcement_kind kind = scan_u8(in);
    if (!peer || kind < ANNOUNCE_BARRIER || kind > ANNOUNCE_MESSAGE)
        return MESH_MALFORMED;
    if (kind == ANNOUNCE_BARRIER) {
        peer->received = scan_varint(in);
        pass_barrier(peer);
    } else if (kind == ANNOUNCE_PASSED) {
        uint64_t passed = scan_varint(in);
        peer->passed = MAX(peer->passed, passed);
        complete_passed(announcements);
    } else if (kind == ANNOUNCE_REPEAT) {
        volatile_announce_all(broker, peer->node);
    } else if (kind == ANNOUNCE_CLAIM) {
        client_ids_receive(broker, peer->node, in);
    } else if (!volatile_receive(broker, peer->node, kind, in) && !timer_is_set(&peer->ask_to_repeat)) {
        timer_set(broker->loop, &peer->ask_to_repeat, REPEAT_DELAY);
    }
    return in->failed ? MESH_MALFORMED : MESH_HANDLED;
}

static void destroy_peer(struct announcement_peer *peer)
{
    request_cancel(&peer->catch_up);
    timer_cancel(peer->announcements->broker->loop, &peer->ask_to_repeat);
    list_remove(&peer->in_all);
    free(peer);
}

static void note_lost(struct ring *lost_boots, uint64_t boot)
{
    if (lost_boots->count == LOST_BOOTS_MAX)
        ring_pop(lost_boots);
    RING_PUSH(lost_boots, uint64_t) = boot;
}

/* A peer that comes back with the same boot has been running meanwhile, and may have taken this node for lost. */
static bool was_lost(const struct ring *lost_boots, uint64_t boot)
{
    RING_EACH (lost, lost_boots, const uint64_t)
        if (*lost == boot)
            return true;
    return false;
}

static void on_peer(struct mesh_service *service, const struct peer *changed, bool up)
{
    struct announcements *announcements = CONTAINER_OF(service, struct announcements, service);
    struct announcement_peer *peer = find_peer(announcements, changed->node.id);
    if (peer) {
        note_lost(&announcements->lost_boots, peer->boot);
        volatile_forget_node(announcements->broker, peer->node);
        /* No barrier waits for a node that is down. */
        peer->passed = UINT64_MAX;
        complete_passed(announcements);
        destroy_peer(peer);
    }
    /* A cluster with an older node takes no MQTT clients. */
    if (!up || changed->version < FEATURE_VERSION_2)
        return;
    peer = xmalloc(sizeof *peer);
    *peer = (struct announcement_peer){.announcements = announcements,
                                       .node = changed->node.id,
                                       .boot = changed->node.boot,
                                       .passed = announcements->last_barrier,
                                       .catch_up.done.run = on_caught_up,
                                       .ask_to_repeat.fire = ask_to_repeat};
    list_add(&announcements->peers, &peer->in_all);
    client_ids_announce_all(announcements->broker, peer->node);
    volatile_announce_all(announcements->broker, peer->node);
    if (was_lost(&announcements->lost_boots, peer->boot))
        client_ids_note_partition_ended(announcements->broker);
}

void announcements_init(struct broker *broker)
{
    struct announcements *announcements = broker->announcements;
    *announcements = (struct announcements){
        broker, {receive, on_peer}, .lost_boots = RING_OF(uint64_t), .send_barrier.run = send_barrier};
    list_init(&announcements->peers);
    list_init(&announcements->requests);
    broker->cluster.mesh.services[MESH_ANNOUNCEMENTS] = &announcements->service;
}

void announcements_free(struct broker *broker)
{
    LIST_EACH (peer, &broker->announcements->peers, struct announcement_peer, in_all)
        destroy_peer(peer);
    hash_free(&broker->announcements->client_ids);
    ring_free(&broker->announcements->lost_boots);
    task_cancel(&broker->announcements->send_barrier);
}
