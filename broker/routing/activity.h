/* activity.h: what front ends call to count a client's messages, on every meter that they concern.
 * `own` is the place of the channel's meter. */
#pragma once

#include "broker/broker.h"

static inline void activity_count(struct client *client, struct meter **own, enum counter counter, uint64_t amount)
{
    struct meters *meters = &client->broker->meters;
    meter_add(meters, own, counter, amount);
    meter_add(meters, &client->vhost->meter, counter, amount);
    meter_add(meters, &meters->node, counter, amount);
}

static inline void activity_count_on_queue(const struct queue *handle, enum counter counter, uint64_t amount)
{
    struct meters *meters = &CONTAINER_OF(handle->host, struct broker, host)->meters;
    struct declared_queue *queue = declared_queue_of(handle);
    if (!meter_is_awake(queue->meter))
        meter_follow(meters, queue);
    queue->meter->counts[counter] += amount;
    meters->by_queue_type[queue->identity.spec.type][counter] += amount;
}

/* Takes a consumer that has lost its queue, too. */
static inline void activity_count_consumer(struct client *client, struct meter **own, const struct consumer *consumer,
                                           enum counter counter, uint64_t amount)
{
    activity_count(client, own, counter, amount);
    if (consumer->queue)
        activity_count_on_queue(consumer->queue, counter, amount);
}

static inline void activity_count_delivery(struct client *client, struct meter **own, const struct consumer *consumer,
                                           const struct delivery *delivery)
{
    enum counter counter = consumer_pulls(consumer) ? (consumer->options.no_ack ? COUNT_GET_NO_ACK : COUNT_GET)
                                                    : (consumer->options.no_ack ? COUNT_DELIVER_NO_ACK : COUNT_DELIVER);
    activity_count_consumer(client, own, consumer, counter, 1);
    if (delivery->redelivered)
        activity_count_consumer(client, own, consumer, COUNT_REDELIVER, 1);
}

/* After route_find(). The queues count the message when they get it. */
static inline void activity_count_publish(struct client *client, struct meter **own, const struct route *route,
                                          bool mandatory)
{
    struct meters *meters = &client->broker->meters;
    activity_count(client, own, COUNT_PUBLISH, 1);
    meter_add(meters, &route->exchange->meter, COUNT_PUBLISH, 1);
    route->exchange->meter->counts[COUNT_ROUTED] += route->queues.count;
    if (route->queues.count > 0)
        return;
    enum counter fate = mandatory ? COUNT_RETURN_UNROUTABLE : COUNT_DROP_UNROUTABLE;
    activity_count(client, own, fate, 1);
    route->exchange->meter->counts[fate]++;
}

/* Follows the length of a queue that has messages which nobody counted, such as those from before a restart. */
static inline void activity_notice_queue(struct broker *broker, struct declared_queue *queue,
                                         struct queue_counts counts)
{
    if (counts.ready || counts.unacked)
        meter_follow(&broker->meters, queue);
}
