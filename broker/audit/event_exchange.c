#include "broker/audit/event_exchange.h"

#include "broker/model/state.h"
#include "broker/routing/outbox.h"
#include "broker/topology/topology.h"
#include "core/base/logger.h"

#define EXCHANGE_NAME BYTES("amq.rabbitmq.event")
#define WAITING_MAX (32 * MIB)
/* What fits the frames of every client that does not ask for smaller ones. */
#define PROPERTIES_SIZE_MAX (127 * KIB)

struct event_exchange {
    struct broker *broker;
    struct bytes vhost;
    struct ring unrouted; /* Of struct message pointers. */
    size_t unrouted_size;
    struct route route;
    struct outbox outbox;
    struct task send;
    struct request declaration;
};

static void ignore_result(struct task *task)
{
}

static void declare(struct event_exchange *self)
{
    struct command command = {COMMAND_DECLARE_EXCHANGE, FLAG_DURABLE | FLAG_INTERNAL, .vhost = self->vhost,
                              .exchange = {.name = EXCHANGE_NAME, .type = BYTES("topic")}};
    if (!request_is_pending(&self->declaration))
        topology_submit(self->broker, command, &self->declaration);
}

static struct message *take_unrouted(struct event_exchange *self)
{
    struct message *message = RING_AT(&self->unrouted, struct message *, 0);
    ring_pop(&self->unrouted);
    self->unrouted_size -= message_data_size(message);
    return message;
}

/* The exchange is missing if its vhost has been deleted and made again. */
static void send_events(struct task *task)
{
    struct event_exchange *self = CONTAINER_OF(task, struct event_exchange, send);
    struct vhost *vhost = self->broker->host.stopping ? NULL : vhost_find(self->broker, self->vhost);
    if (vhost && !vhost_find_exchange(vhost, EXCHANGE_NAME))
        declare(self);
    while (self->unrouted.count) {
        struct message *message = take_unrouted(self);
        if (vhost && route_collect(&self->route, vhost, message))
            outbox_add(&self->outbox, message, &self->route, 0, (struct confirm_token){0});
        message_release(message);
    }
    if (vhost)
        outbox_send(&self->outbox, self->broker, task);
}

static struct message *compose(const struct audit_event *event, uint64_t time)
{
    uint8_t seconds[sizeof(uint64_t)];
    put_u64(seconds, time / 1000);
    struct properties properties = {0};
    properties_set(&properties, PROPERTY_HEADERS, buffer_bytes(&event->details));
    properties_set(&properties, PROPERTY_DELIVERY_MODE, BYTES("\2"));
    properties_set(&properties, PROPERTY_TIMESTAMP, (struct bytes){seconds, sizeof seconds});
    struct message *message = message_compose(
        &(struct message_parts){.exchange = EXCHANGE_NAME, .routing_key = bytes_of(event->key), .body = BYTES("")},
        &properties);
    if (message->properties_size <= PROPERTIES_SIZE_MAX)
        return message;
    struct message *trimmed = message_trim_headers(message, PROPERTIES_SIZE_MAX, BYTES("user"));
    message_release(message);
    return trimmed;
}

void event_exchange_publish(struct event_exchange *self, struct audit_event *event)
{
    struct loop *loop = self->broker->loop;
    if (self->unrouted_size + self->outbox.size >= WAITING_MAX) {
        logger_limited(LOGGER_WARNING, "the event exchange has fallen behind, and left out %s", event->key);
        return;
    }
    audit_add_count(event, "timestamp_in_ms", loop->wall);
    struct message *message = RING_PUSH(&self->unrouted, struct message *) = compose(event, loop->wall);
    self->unrouted_size += message_data_size(message);
    if (!task_waiting(&self->send))
        loop_defer(loop, &self->send);
}

void event_exchange_start(struct broker *broker, struct bytes vhost_name)
{
    if (broker->audit->exchange)
        return;
    struct event_exchange *self = broker->audit->exchange = xmalloc(sizeof *self);
    *self = (struct event_exchange){
        .broker = broker,
        .vhost = bytes_copy(vhost_name),
        .unrouted = RING_OF(struct message *),
        .route = ROUTE_EMPTY,
        .send.run = send_events,
        .declaration.done.run = ignore_result,
    };
    outbox_init(&self->outbox);
    const struct vhost *vhost = vhost_find(broker, vhost_name);
    if (!vhost)
        topology_submit(broker, (struct command){COMMAND_PUT_VHOST, FLAG_IF_NEW, .vhost = vhost_name}, NULL);
    if (!vhost || !vhost_find_exchange(vhost, EXCHANGE_NAME))
        declare(self);
}

void event_exchange_stop(struct broker *broker)
{
    struct event_exchange *self = broker->audit->exchange;
    if (!self)
        return;
    broker->audit->exchange = NULL;
    while (self->unrouted.count)
        message_release(take_unrouted(self));
    ring_free(&self->unrouted);
    request_cancel(&self->declaration);
    task_cancel(&self->send);
    outbox_clear(&self->outbox);
    route_free(&self->route);
    bytes_free(self->vhost);
    free(self);
}
