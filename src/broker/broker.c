#include "broker/broker.h"

#include "broker/parameter.h"
#include "broker/reply_queue.h"

static void discard(struct queue_host *host, struct queue *handle)
{
    struct broker *broker = CONTAINER_OF(host, struct broker, host);
    struct declared_queue *queue = declared_queue_of(handle);
    if (queue->for_replies)
        reply_queue_discard(broker, queue);
    else if (!broker->stopping)
        declared_queue_discard(broker, queue, NULL);
}

static const struct ring *route(struct queue_host *host, struct queue *from, const struct message *message)
{
    struct route *route = &CONTAINER_OF(host, struct broker, host)->dead_letter_route;
    return route_collect(route, declared_queue_of(from)->vhost, message) ? &route->queues : NULL;
}

static bool seed(struct broker *broker, struct error *err)
{
    const struct broker_options *options = &broker->options;
    struct bytes vhost = bytes_of(options->default_vhost), user = bytes_of(options->default_user);
    struct bytes patterns[ACCESS_COUNT] = {bytes_of(options->default_configure), bytes_of(options->default_write),
                                           bytes_of(options->default_read)};
    struct buffer account = {0}, permission = {0};
    user_describe_password(&account, bytes_of(options->default_password));
    user_describe_tags(&account, bytes_of(options->default_tags));
    bool ok = permission_describe(&permission, patterns, err);
    struct command commands[] = {
        {.kind = COMMAND_PUT_VHOST, .vhost = vhost},
        {.kind = COMMAND_PUT_USER, .name = user, .arguments = buffer_bytes(&account)},
        {.kind = COMMAND_PUT_PERMISSION, .vhost = vhost, .name = user, .arguments = buffer_bytes(&permission)},
    };
    for (size_t i = 0; ok && i < LENGTH(commands); i++)
        topology_submit(&broker->topology, &commands[i], NULL);
    buffer_free(&account);
    buffer_free(&permission);
    return ok;
}

struct broker *broker_open(struct loop *loop, struct store *store, const struct broker_options *options,
                           struct request *ready, struct error *err)
{
    struct broker *broker = xmalloc(sizeof *broker);
    *broker = (struct broker){
        .loop = loop,
        .options = *options,
        .host = {.loop = loop, .store = store, .cache = &broker->cache, .discard = discard, .route = route},
        .dead_letter_route = ROUTE_EMPTY,
        .recovering = true,
    };
    list_init(&broker->spent_reply_queues);
    alarms_init(&broker->alarms, loop, &options->alarms);
    meters_init(&broker->meters, loop);
    cache_init(&broker->cache, loop, options->cache_budget);
    if (!topology_open(&broker->topology, broker, err) || (!broker->seeded && !seed(broker, err))) {
        broker_close(broker);
        return NULL;
    }
    broker->recovering = false;
    /* The others belong to an earlier boot, and go when the command below is applied. */
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (queue->identity.spec.durable)
            declared_queue_open(broker, queue);
    store_delete_unopened(store);
    topology_submit(&broker->topology, &(struct command){.kind = COMMAND_BOOT}, ready);
    return broker;
}

void broker_stop(struct broker *broker)
{
    struct error reason;
    error_format(&reason, REPLY_CONNECTION_FORCED, "broker forced connection closure with reason 'shutdown'");
    /* A restart is not a queue's last consumer leaving. */
    broker->stopping = true;
    HASH_EACH (client, &broker->clients, struct client, by_id)
        client_expel(client, &reason);
    HASH_EACH (queue, &broker->queues, struct declared_queue, by_id)
        if (queue->handle)
            queue->handle->ops->stop(queue->handle);
}

void broker_close(struct broker *broker)
{
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name)
        vhost_destroy(broker, vhost, false);
    HASH_EACH (user, &broker->users, struct user, by_name)
        user_destroy(broker, user);
    parameters_free(&broker->parameters);
    meters_close(&broker->meters);
    topology_close(&broker->topology);
    task_cancel(&broker->destroy_spent);
    route_free(&broker->dead_letter_route);
    alarms_close(&broker->alarms);
    cache_close(&broker->cache);
    free(broker);
}
