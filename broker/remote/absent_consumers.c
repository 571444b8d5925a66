#include "broker/remote/absent_consumers.h"

#include "broker/model/state.h"
#include "broker/remote/deletion.h"
#include "core/base/logger.h"

enum { REATTACH_TIME = 2000 /* Milliseconds. */ };

struct absent_consumers {
    struct hash_link by_queue;
    uint64_t queue_id;
    uint64_t kept_until; /* A node that seems to be up before then may have gone silent already. */
    struct members nodes;
    bool put_off_deletion;
};

static struct absent_consumers *find(const struct broker *broker, const struct declared_queue *queue)
{
    return HASH_FIND(&broker->absent_consumers, hash_key_u64(&queue->identity.id), struct absent_consumers, by_queue);
}

static void destroy(struct broker *broker, struct absent_consumers *absent)
{
    hash_remove(&broker->absent_consumers, &absent->by_queue);
    free(absent);
}

void absent_consumers_add(struct broker *broker, const struct declared_queue *queue, uint64_t node)
{
    if (traits_of(&queue->identity).is_replicated && !settings_have(queue->identity.settings, SETTING_EXPIRES))
        return;
    struct absent_consumers *absent = find(broker, queue);
    if (!absent) {
        absent = xmalloc(sizeof *absent);
        *absent = (struct absent_consumers){.queue_id = queue->identity.id};
        hash_add(&broker->absent_consumers, &absent->by_queue, hash_key_u64(&absent->queue_id));
    }
    if (absent->nodes.count < MEMBERS_MAX)
        members_put(&absent->nodes, node, false);
}

void absent_consumers_inherit(struct broker *broker, const struct declared_queue *queue)
{
    LIST_EACH (node, &broker->nodes, struct cluster_node, in_broker)
        if (node->id != nodes_own_id(broker) && !node_is_forgotten(node))
            absent_consumers_add(broker, queue, node->id);
    struct absent_consumers *absent = find(broker, queue);
    if (absent)
        absent->kept_until = broker->loop->now + REATTACH_TIME;
}

void absent_consumers_remove(struct broker *broker, const struct declared_queue *queue, uint64_t node)
{
    struct absent_consumers *absent = find(broker, queue);
    if (!absent)
        return;
    members_remove(&absent->nodes, members_find(&absent->nodes, node));
    if (absent->nodes.count == 0)
        destroy(broker, absent);
}

bool absent_consumers_exist(const struct broker *broker, const struct declared_queue *queue)
{
    return find(broker, queue) != NULL;
}

bool absent_consumers_keep(struct broker *broker, const struct declared_queue *queue)
{
    struct absent_consumers *absent = find(broker, queue);
    if (absent)
        absent->put_off_deletion = true;
    return absent != NULL;
}

static bool may_have_consumers(const struct broker *broker, const struct absent_consumers *absent, uint64_t id)
{
    const struct cluster_node *node = node_by_id(broker, id);
    return node && !node->is_gone &&
           (!node->up_since || broker->loop->now < MAX(node->up_since + REATTACH_TIME, absent->kept_until));
}

static void resume_deletion(struct broker *broker, struct declared_queue *queue)
{
    if (!queue->identity.spec.auto_delete) {
        queue_reset_expiry(queue->local);
    } else if (queue_count(queue->local).consumers == 0) {
        logger_warning(
            "auto-delete %s is deleted: its last consumer was on a node that went down, and has not come back",
            queue->identity.label);
        deletion_start_unused(broker, queue);
    }
}

void absent_consumers_expire(struct broker *broker)
{
    HASH_EACH (absent, &broker->absent_consumers, struct absent_consumers, by_queue) {
        struct declared_queue *queue = declared_queue_by_id(broker, absent->queue_id);
        for (size_t i = absent->nodes.count; i > 0; i--)
            if (!may_have_consumers(broker, absent, absent->nodes.ids[i - 1]))
                members_remove(&absent->nodes, i - 1);
        if (queue && absent->nodes.count > 0)
            continue;
        if (queue && absent->put_off_deletion && declared_queue_is_served_here(queue))
            resume_deletion(broker, queue);
        destroy(broker, absent);
    }
}

void absent_consumers_free(struct broker *broker)
{
    HASH_EACH (absent, &broker->absent_consumers, struct absent_consumers, by_queue)
        destroy(broker, absent);
}
