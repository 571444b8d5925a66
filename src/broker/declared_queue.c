#include "broker/broker.h"
#include "broker/vhost.h"
#include "queues/engine.h"
#include "streams/stream.h"

struct declared_queue *declared_queue_find(const struct vhost *vhost, struct bytes name)
{
    struct declared_queue *queue = HASH_FIND(&vhost->queues, name, struct declared_queue, by_name);
    return queue && !queue->leaving ? queue : NULL;
}

struct declared_queue *declared_queue_by_id(const struct broker *broker, uint64_t id)
{
    return HASH_FIND(&broker->queues, hash_key_u64(&id), struct declared_queue, by_id);
}

struct declared_queue *declared_queue_create(struct broker *broker, struct vhost *vhost, const struct queue_spec *spec,
                                             uint64_t id)
{
    struct declared_queue *queue = xcalloc(1, sizeof *queue);
    struct queue_identity *identity = &queue->identity;
    identity->spec = *spec;
    identity->spec.name = bytes_copy(spec->name);
    identity->spec.arguments = bytes_copy(spec->arguments);
    identity->id = id;
    identity->label = xstrdup(vhost_label(vhost, DESTINATION_QUEUE, spec->name).text);
    settings_resolve(&identity->settings, &identity->spec);
    queue->vhost = vhost;
    destination_init(&queue->destination, DESTINATION_QUEUE, spec->name);
    hash_add(&vhost->queues, &queue->by_name, identity->spec.name);
    hash_add(&broker->queues, &queue->by_id, hash_key_u64(&identity->id));
    return queue;
}

void declared_queue_open(struct broker *broker, struct declared_queue *queue)
{
    bool is_stream = queue->identity.spec.type == QUEUE_STREAM;
    queue->handle = (is_stream ? stream_open : engine_open)(&broker->host, &queue->identity);
}

void declared_queue_destroy(struct broker *broker, struct declared_queue *queue, bool delete)
{
    if (queue->handle)
        queue->handle->ops->close(queue->handle, delete);
    vhost_unbind_all(queue->vhost, &queue->destination);
    hash_remove(&queue->vhost->queues, &queue->by_name);
    hash_remove(&broker->queues, &queue->by_id);
    list_remove(&queue->in_owner);
    bytes_free(queue->identity.spec.name);
    bytes_free(queue->identity.spec.arguments);
    free((char *)queue->identity.label);
    free(queue);
}

void declared_queue_discard(struct broker *broker, struct declared_queue *queue, struct request *request)
{
    if (queue->leaving && !request)
        return;
    queue->leaving = true;
    broker->generation++;
    topology_submit(&broker->topology, &(struct command){.kind = COMMAND_DELETE_QUEUE, .id = queue->identity.id},
                    request);
}

bool declared_queue_check_owner(const struct declared_queue *queue, uint64_t owner, bool strict, struct error *err)
{
    if (queue->owner == owner || (queue->owner == 0 && !strict))
        return true;
    return error_set(err, REPLY_RESOURCE_LOCKED,
                     "cannot obtain exclusive access to locked %s. It could be originally declared on another "
                     "connection or the exclusive property value does not match that of the original declaration.",
                     queue->identity.label);
}
