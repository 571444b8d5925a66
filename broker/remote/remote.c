#include "broker/remote/remote.h"

#include <stdio.h>

#include "broker/model/state.h"
#include "broker/remote/absent_consumers.h"
#include "broker/remote/reply_queue.h"
#include "broker/topology/proposals.h"
#include "core/message/record.h"

/* ---- Frames ---- */

/* A message between nodes is in no priority level, so that note carries MESSAGE_MOVED. Older nodes ignore it. */
enum { LEVEL_OF_MOVED = 1 };

struct buffer *remote_begin(const struct remote_end *end, enum remote_kind kind, const uint64_t *numbers, size_t count)
{
    struct buffer *out = mesh_begin(end->mesh, end->node, MESH_REMOTE_QUEUES);
    if (!out)
        return NULL;
    buffer_add_u8(out, (uint8_t)kind);
    buffer_add_varint(out, end->queue_id);
    buffer_add_varint(out, end->session);
    for (size_t i = 0; i < count; i++)
        buffer_add_varint(out, numbers[i]);
    return out;
}

void remote_send(const struct remote_end *end, enum remote_kind kind, const uint64_t *numbers, size_t count)
{
    if (remote_begin(end, kind, numbers, count))
        mesh_end(end->mesh);
}

void remote_send_message(const struct remote_end *end, enum remote_kind kind, const uint64_t *numbers, size_t count,
                         const struct message *message)
{
    struct buffer *out = remote_begin(end, kind, numbers, count);
    if (!out)
        return;
    record_add(out, message, (struct record_notes){.level = message->flags & MESSAGE_MOVED ? LEVEL_OF_MOVED : 0});
    mesh_end(end->mesh);
}

struct remote_link *remote_link_to(struct broker *broker, uint64_t node)
{
    LIST_EACH (link, &broker->remote->links, struct remote_link, in_remote)
        if (link->node == node)
            return link;
    struct remote_link *link = remote_link_create(&broker->cluster.mesh, node);
    list_add(&broker->remote->links, &link->in_remote);
    return link;
}

/* The numbers that nodes send for errors. A queue gives no others. */
static const uint16_t error_numbers[ERROR_CODE_COUNT] = {
    [ERROR_DENIED] = 403,      [ERROR_NOT_FOUND] = 404,   [ERROR_CONFLICT] = 405,    [ERROR_INVALID] = 406,
    [ERROR_UNAVAILABLE] = 506, [ERROR_NOT_ALLOWED] = 530, [ERROR_UNSUPPORTED] = 540, [ERROR_INTERNAL] = 541};

void remote_add_error(struct buffer *out, const struct error *err)
{
    buffer_add_varint(out, error_numbers[err->code && !error_numbers[err->code] ? ERROR_INTERNAL : err->code]);
    if (err->code)
        buffer_add(out, bytes_of(err->text));
}

struct error remote_scan_error(struct scanner *in)
{
    uint64_t number = scan_varint(in);
    struct error err = {ERROR_NONE, ""};
    while (err.code < ERROR_INTERNAL && error_numbers[err.code] != number)
        err.code++;
    struct bytes text = scan_bytes(in, in->rest.size);
    snprintf(err.text, sizeof err.text, "%.*s", BYTES_ARGS(text));
    return err;
}

struct message *remote_scan_message(struct scanner *in)
{
    struct message head;
    struct record_notes notes;
    struct bytes data;
    if (record_scan(in, &head, &notes, &data) && head.properties_size >= sizeof(uint16_t)) {
        head.flags |= notes.level == LEVEL_OF_MOVED ? MESSAGE_MOVED : 0U;
        return record_to_message(&head, data);
    }
    scanner_fail(in);
    return NULL;
}

/* ---- Who serves ---- */

static uint64_t term_of(const struct declared_queue *queue)
{
    const struct replica *replica = queue->local->replica;
    return replica ? log_vote(replica->log).term : 0;
}

static void announce(struct mesh *mesh, const struct declared_queue *queue, uint64_t node)
{
    remote_send(&(struct remote_end){mesh, node, queue->identity.id, term_of(queue)}, REMOTE_SERVES, NULL, 0);
}

static void note_leader(struct broker *broker, struct declared_queue *queue, uint64_t node)
{
    placement_set_leader(broker, queue, node);
    if (declared_queue_is_remote(queue))
        proxy_note_leader(queue->handle);
}

static void take_announcement(struct broker *broker, struct declared_queue *queue, uint64_t node, uint64_t term)
{
    /* An announcement from a leader that has since been deposed can come late. */
    if (term < queue->leader_term && queue->leader)
        return;
    queue->leader_term = term;
    note_leader(broker, queue, node);
    declared_queue_rebuild_if_damaged(broker, queue);
}

void remote_note_role(struct broker *broker, struct declared_queue *queue)
{
    struct mesh *mesh = &broker->cluster.mesh;
    if (queue->for_replies)
        return;
    fence_update(broker, queue);
    if (!declared_queue_is_served_here(queue)) {
        proxy_server_close(queue, 0);
        if (queue->leader == mesh->self.node.id)
            note_leader(broker, queue, 0);
        return;
    }
    if (term_of(queue) > MAX(queue->leader_term, FIRST_LED_TERM))
        absent_consumers_inherit(broker, queue);
    LIST_EACH (peer, &mesh->peers, struct peer, in_mesh)
        announce(mesh, queue, peer->node.id);
    declared_queue_watch_length(queue);
    take_announcement(broker, queue, mesh->self.node.id, term_of(queue));
}

void remote_hand_over(struct broker *broker, const struct declared_queue *queue, uint64_t node)
{
    remote_send(&(struct remote_end){&broker->cluster.mesh, queue->leader, queue->identity.id, node}, REMOTE_HAND_OVER,
                NULL, 0);
}

/* ---- As a service of the mesh ---- */

static bool receive_for(struct broker *broker, struct declared_queue *queue, const struct peer *peer,
                        enum remote_kind kind, uint64_t session, struct scanner *in)
{
    if (kind >= REMOTE_CLOSED)
        return !declared_queue_is_remote(queue) || proxy_receive(queue->handle, peer->node.id, kind, session, in);
    if (kind >= REMOTE_OPEN)
        return proxy_server_receive(broker, queue, peer, kind, session, in);
    if (kind == REMOTE_SERVES)
        take_announcement(broker, queue, peer->node.id, session);
    else if (kind == REMOTE_HAND_OVER && queue->local && queue->local->replica && queue->local->replica->group)
        replica_transfer_leadership(queue->local->replica, session);
    return kind == REMOTE_SERVES || kind == REMOTE_HAND_OVER;
}

static enum mesh_result receive(struct mesh_service *service, struct peer *peer, struct scanner *in)
{
    struct broker *broker = CONTAINER_OF(service, struct remote, service)->broker;
    enum remote_kind kind = scan_u8(in);
    uint64_t id = scan_varint(in), session = scan_varint(in);
    if (in->failed)
        return MESH_MALFORMED;
    if (kind == REMOTE_REPLY)
        return reply_queue_receive(broker, in) ? MESH_HANDLED : MESH_MALFORMED;
    if (kind == REMOTE_KEEP || kind == REMOTE_FORGET) {
        struct link_cache *cache = &remote_link_to(broker, peer->node.id)->cache;
        bool is_valid = kind == REMOTE_KEEP ? link_cache_keep(cache, in) : link_cache_forget(cache, in);
        return is_valid ? MESH_HANDLED : MESH_MALFORMED;
    }
    struct declared_queue *queue = id & REPLY_QUEUE_ID_BIT ? NULL : declared_queue_by_id(broker, id);
    /* The sender of a frame for a deleted queue is about to apply the deletion too. */
    if (!queue)
        return id > broker->cluster.last_log_id ? MESH_DEFERRED : MESH_HANDLED;
    return receive_for(broker, queue, peer, kind, session, in) && !in->failed ? MESH_HANDLED : MESH_MALFORMED;
}

static void on_peer(struct mesh_service *service, const struct peer *peer, bool up)
{
    struct broker *broker = CONTAINER_OF(service, struct remote, service)->broker;
    /* A direct reply has a route only while its requester's node is up. */
    broker->generation++;
    if (!up)
        link_cache_clear(&remote_link_to(broker, peer->node.id)->cache);
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id) {
        if (queue->for_replies)
            continue;
        if (up && declared_queue_is_served_here(queue))
            announce(&broker->cluster.mesh, queue, peer->node.id);
        if (!up) {
            proxy_server_close(queue, peer->node.id);
            note_leader(broker, queue, queue->leader == peer->node.id ? 0 : queue->leader);
        }
    }
}

void remote_note_gone_nodes(struct broker *broker)
{
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (!queue->for_replies && declared_queue_is_remote(queue))
            proxy_note_leader(queue->handle);
}

void remote_init(struct broker *broker)
{
    *broker->remote = (struct remote){.broker = broker, .service = {receive, on_peer}};
    list_init(&broker->remote->links);
    broker->cluster.mesh.services[MESH_REMOTE_QUEUES] = &broker->remote->service;
}

void remote_free(struct broker *broker)
{
    LIST_EACH (link, &broker->remote->links, struct remote_link, in_remote)
        remote_link_destroy(link);
}
