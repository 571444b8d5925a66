#include "broker/reply_queue.h"

#include "broker/broker.h"
#include "broker/name.h"

bool reply_queue_attach(struct client *client, struct consumer *consumer, struct error *err)
{
    struct broker *broker = client->broker;
    if (!consumer->no_ack)
        return error_set(err, REPLY_PRECONDITION_FAILED, "reply consumer cannot acknowledge");
    struct name name = name_generate("amq.rabbitmq.reply-to.g");
    struct queue_spec spec = {.name = name_bytes(&name), .type = QUEUE_CLASSIC, .auto_delete = true};
    /* Random, because the files of an earlier boot's reply queues may still be waiting for their removal. */
    uint64_t id;
    random_fill(&id, sizeof id);
    struct declared_queue *queue = declared_queue_create(broker, client->vhost, &spec, id | REPLY_QUEUE_ID_BIT, NULL);
    queue->boot = broker->topology.boot;
    declared_queue_open(broker, queue);
    return queue_attach(queue->handle, consumer, BYTES(""), err);
}

struct declared_queue *reply_queue_find(const struct vhost *vhost, struct bytes name)
{
    if (!bytes_start_with(name, REPLY_PSEUDO_QUEUE))
        return NULL;
    struct declared_queue *queue = HASH_FIND(&vhost->reply_queues, name, struct declared_queue, by_name);
    return queue && !queue->leaving ? queue : NULL;
}

static void destroy_spent(struct task *task)
{
    struct broker *broker = CONTAINER_OF(task, struct broker, destroy_spent);
    LIST_EACH (queue, &broker->spent_reply_queues, struct declared_queue, in_owner)
        declared_queue_destroy(broker, queue, true);
}

void reply_queue_discard(struct broker *broker, struct declared_queue *queue)
{
    queue->leaving = true;
    broker->generation++;
    list_add(&broker->spent_reply_queues, &queue->in_owner);
    broker->destroy_spent.run = destroy_spent;
    loop_defer(broker->loop, &broker->destroy_spent);
}
