#include "broker/apply/exclusive.h"

#include "broker/model/state.h"
#include "core/base/logger.h"

struct exclusive_key {
    uint64_t user, replaced;
};

/* Gives zeros in a cluster whose older nodes would ignore the key. */
static struct exclusive_key key_of(const struct declared_queue *queue, const struct command *declaration)
{
    struct scanner in = scanner_of(declaration->queue.exclusive_key);
    struct exclusive_key key = {0};
    if (!cluster_supports(&queue->vhost->broker->cluster, FEATURE_VERSION_2))
        return key;
    key.user = scan_varint(&in);
    key.replaced = scan_varint(&in);
    return key;
}

bool exclusive_may_replace(const struct client *client, const struct declared_queue *queue)
{
    return queue->owner_user && queue->owner_user == client->principal->user_id &&
           !mesh_is_up(&client->broker->cluster.mesh, queue->home);
}

void exclusive_encode_key(const struct client *client, const struct declared_queue *replaced, struct buffer *out)
{
    buffer_add_varint(out, client->principal->user_id);
    buffer_add_varint(out, replaced ? replaced->identity.id : 0);
}

bool exclusive_replace(struct declared_queue *queue, const struct command *declaration)
{
    if (key_of(queue, declaration).replaced != queue->identity.id)
        return false;
    exclusive_revoke(queue, "its user has declared it through another node, while its own was out of reach");
    return true;
}

void exclusive_note_user(struct declared_queue *queue, const struct command *declaration)
{
    queue->owner_user = key_of(queue, declaration).user;
}

void exclusive_revoke(struct declared_queue *queue, const char *reason)
{
    struct broker *broker = queue->vhost->broker;
    struct client *owner = HASH_FIND(&broker->clients, hash_key_u64(&queue->owner), struct client, by_id);
    struct error notice;
    error_format(&notice, ERROR_FORCED_CLOSE, "exclusive %s is deleted: %s", queue->identity.label, reason);
    if (!broker->recovering)
        logger_warning("%s", notice.text);
    declared_queue_destroy(broker, queue, true);
    if (owner)
        owner->force_close(owner, &notice);
}

bool apply_put_exclusive_user(struct broker *broker, struct vhost *vhost, const struct command *command,
                              struct error *err)
{
    struct declared_queue *queue = declared_queue_by_id(broker, command->exclusive.queue_id);
    if (queue)
        queue->owner_user = command->exclusive.user_id;
    return true;
}
