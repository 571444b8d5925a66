#include "broker/remote/reply_queue.h"

#include <inttypes.h>
#include <stdio.h>

#include "broker/model/name.h"
#include "broker/model/state.h"
#include "broker/remote/remote.h"
#include "core/base/logger.h"
#include "core/message/record.h"

#define PREFIX_FORMAT "amq.rabbitmq.reply-to.%016" PRIx64
#define UNSENT_MAX (64 * MIB)

struct reply_prefix {
    char text[sizeof "amq.rabbitmq.reply-to." + 16];
};

static struct reply_prefix prefix_of(uint64_t node)
{
    struct reply_prefix prefix;
    snprintf(prefix.text, sizeof prefix.text, PREFIX_FORMAT, node);
    return prefix;
}

bool reply_queue_attach(struct client *client, struct consumer *consumer, struct error *err)
{
    struct broker *broker = client->broker;
    if (!consumer->options.no_ack)
        return error_set(err, ERROR_INVALID, "reply consumer cannot acknowledge");
    struct name name = name_generate(prefix_of(nodes_own_id(broker)).text);
    struct declared_queue *queue =
        declared_queue_create_unlogged(client->vhost, name_bytes(&name), nodes_own_id(broker));
    declared_queue_open(broker, queue);
    return queue_attach(queue->handle, consumer, BYTES(""), err);
}

/* ---- The reply queues of another node, as one queue that takes only publishes ---- */

static bool relay(struct queue *handle, struct message *message, struct confirm_token token)
{
    const struct declared_queue *queue = declared_queue_of(handle);
    struct remote_end end = {.mesh = &handle->host->cluster->mesh, .node = queue->home};
    struct buffer *out =
        mesh_unsent(end.mesh, end.node) < UNSENT_MAX ? remote_begin(&end, REMOTE_REPLY, NULL, 0) : NULL;
    if (!out) {
        handle->host->losses.refused++;
        logger_limited(LOGGER_WARNING, "refused a direct reply, because the requester's node is down or far behind");
        confirm_token_refuse(token);
        return true;
    }
    buffer_add_short(out, queue->vhost->name);
    record_add(out, message, (struct record_notes){0});
    mesh_end(end.mesh);
    return true;
}

static void close_relay(struct queue *handle, bool delete)
{
    free(handle);
}

static struct declared_queue *find_relay(struct vhost *vhost, uint64_t node)
{
    static const struct queue_ops ops = {.publish = relay, .close = close_relay};
    struct reply_prefix name = prefix_of(node);
    struct declared_queue *queue = HASH_FIND(&vhost->reply_queues, bytes_of(name.text), struct declared_queue, by_name);
    if (queue)
        return queue;
    queue = declared_queue_create_unlogged(vhost, bytes_of(name.text), node);
    queue->handle = xmalloc(sizeof *queue->handle);
    *queue->handle = (struct queue){.ops = &ops, .host = &vhost->broker->host, .identity = &queue->identity};
    return queue;
}

static struct declared_queue *find_own(const struct vhost *vhost, struct bytes name)
{
    struct declared_queue *queue = HASH_FIND(&vhost->reply_queues, name, struct declared_queue, by_name);
    return queue && queue->local && !queue->delete_pending ? queue : NULL;
}

struct declared_queue *reply_queue_find(struct vhost *vhost, struct bytes name)
{
    if (!bytes_start_with(name, REPLY_PSEUDO_QUEUE))
        return NULL;
    LIST_EACH (peer, &vhost->broker->cluster.mesh.peers, struct peer, in_mesh)
        if (bytes_start_with(name, bytes_of(prefix_of(peer->node.id).text)))
            return find_relay(vhost, peer->node.id);
    return find_own(vhost, name);
}

bool reply_queue_receive(struct broker *broker, struct scanner *in)
{
    const struct vhost *vhost = vhost_find(broker, scan_short(in));
    struct message *message = remote_scan_message(in);
    struct declared_queue *queue = vhost && message ? find_own(vhost, message_routing_key(message)) : NULL;
    if (queue)
        queue_publish(queue->handle, message, (struct confirm_token){0});
    else
        logger_limited(LOGGER_INFO, "dropped a direct reply, because its requester has gone");
    message_release(message);
    return !in->failed;
}

static void destroy_closed(struct task *task)
{
    struct broker *broker = CONTAINER_OF(task, struct broker, destroy_closed);
    LIST_EACH (queue, &broker->closed_reply_queues, struct declared_queue, in_owner)
        declared_queue_destroy(broker, queue, true);
}

void reply_queue_discard(struct broker *broker, struct declared_queue *queue)
{
    queue->delete_pending = true;
    broker->generation++;
    list_add(&broker->closed_reply_queues, &queue->in_owner);
    broker->destroy_closed.run = destroy_closed;
    loop_defer(broker->loop, &broker->destroy_closed);
}
