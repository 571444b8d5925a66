#include "broker/broker.h"
#include "broker/reply_queue.h"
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

static struct hash_table *table_of(const struct declared_queue *queue)
{
    return queue->for_replies ? &queue->vhost->reply_queues : &queue->vhost->queues;
}

static void match_policies(struct declared_queue *queue)
{
    const struct queue_spec *spec = &queue->identity.spec;
    if (!queue->for_replies)
        queue->policies = policies_match(&queue->vhost->policies, spec->type, spec->name);
}

static void resolve_settings(struct declared_queue *queue)
{
    policy_match_resolve(&queue->policies, &queue->identity.spec, queue->structure, &queue->identity.settings);
}

static void fix_structure(struct declared_queue *queue, const struct bytes *stored)
{
    struct buffer structure = {0};
    if (!stored)
        policy_match_structure(&queue->policies, &structure);
    else if (stored->size)
        buffer_add(&structure, *stored);
    queue->structure = buffer_bytes(&structure);
}

struct declared_queue *declared_queue_create(struct broker *broker, struct vhost *vhost, const struct queue_spec *spec,
                                             uint64_t id, const struct bytes *structure)
{
    struct declared_queue *queue = xcalloc(1, sizeof *queue);
    struct queue_identity *identity = &queue->identity;
    identity->spec = *spec;
    identity->spec.name = bytes_copy(spec->name);
    identity->spec.arguments = bytes_copy(spec->arguments);
    identity->id = id;
    identity->label = xstrdup(vhost_label(vhost, DESTINATION_QUEUE, spec->name).text);
    queue->vhost = vhost;
    queue->for_replies = id & REPLY_QUEUE_ID_BIT;
    match_policies(queue);
    fix_structure(queue, structure);
    resolve_settings(queue);
    destination_init(&queue->destination, DESTINATION_QUEUE, spec->name);
    hash_add(table_of(queue), &queue->by_name, identity->spec.name);
    hash_add(&broker->queues, &queue->by_id, hash_key_u64(&identity->id));
    return queue;
}

void declared_queue_apply_policies(struct declared_queue *queue)
{
    struct policy_match before = queue->policies;
    match_policies(queue);
    if (memcmp(&before, &queue->policies, sizeof before) == 0)
        return;
    resolve_settings(queue);
    if (queue->handle)
        queue->handle->ops->reconfigure(queue->handle);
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
    if (delete &&!broker->recovering && !queue->for_replies)
        meters_count_churn(&broker->meters, CHURN_QUEUE_DELETED);
    meter_free(&broker->meters, &queue->meter);
    vhost_unbind_all(queue->vhost, &queue->destination);
    hash_remove(table_of(queue), &queue->by_name);
    hash_remove(&broker->queues, &queue->by_id);
    list_remove(&queue->in_owner);
    bytes_free(queue->identity.spec.name);
    bytes_free(queue->identity.spec.arguments);
    bytes_free(queue->structure);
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
