#include "broker/remote/volatile_subscriptions.h"

#include <inttypes.h>

#include "broker/model/name.h"
#include "broker/model/state.h"
#include "broker/remote/remote.h"
#include "core/message/mqtt.h"
#include "core/message/record.h"
#include "core/message/table.h"

#define NAME_PREFIX "amq.mqtt.qos0."
/* Publishers are held back long before this, unless the other node has stopped reading. */
#define UNSENT_MAX (64 * MIB)

/* Like a reply queue, it is in no topology. It stays until its vhost goes. */
struct node_queue {
    struct queue handle;
    struct exchange *routed; /* Where routing finds it. It has the name of the real exchange. */
    /* The rest is only for this node's own. */
    struct exchange *subscribers;
    struct router router;
    struct hash_table filters;
};

struct filter_use {
    struct hash_link by_filter;
    size_t count;
    uint8_t filter[];
};

static struct node_queue *node_queue_of(struct queue *handle)
{
    return CONTAINER_OF(handle, struct node_queue, handle);
}

static struct declared_queue *declared_of(const struct node_queue *queue)
{
    return declared_queue_of(&queue->handle);
}

/* ---- As a queue ---- */

static void count_dropped(struct queue *handle, const char *why)
{
    declared_queue_of(handle)->vhost->broker->meters.volatile_drops++;
    queue_count_dropped(handle, DEATH_MAXLEN, why);
}

static bool deliver_here(struct queue *handle, struct message *message, struct confirm_token token)
{
    struct node_queue *queue = node_queue_of(handle);
    router_route(&queue->router, queue->subscribers, message);
    RING_EACH (found, &queue->router.queues, struct destination *) {
        struct volatile_subscriber *subscriber = CONTAINER_OF(*found, struct volatile_subscriber, destination);
        if (!subscriber->deliver(subscriber, message))
            count_dropped(handle, "a subscriber with QoS 0 is too far behind");
    }
    return true;
}

static void add_names(struct buffer *out, const struct node_queue *queue)
{
    buffer_add_short(out, declared_of(queue)->vhost->name);
    buffer_add_short(out, queue->routed->spec.name);
}

static bool relay(struct queue *handle, struct message *message, struct confirm_token token)
{
    struct mesh *mesh = &handle->host->cluster->mesh;
    uint64_t node = declared_queue_of(handle)->home;
    size_t unsent = mesh_unsent(mesh, node);
    struct buffer *out = unsent < UNSENT_MAX ? mesh_begin(mesh, node, MESH_ANNOUNCEMENTS) : NULL;
    if (!out) {
        count_dropped(handle, "the node of its subscribers with QoS 0 is down or far behind");
        return true;
    }
    buffer_add_u8(out, ANNOUNCE_MESSAGE);
    add_names(out, node_queue_of(handle));
    record_add(out, message, (struct record_notes){0});
    mesh_end(mesh);
    remote_link_count(remote_link_to(declared_queue_of(handle)->vhost->broker, node), remote_cost(message));
    return unsent < UNSENT_MAX / 8;
}

static void await_room(struct queue *handle, struct task *task)
{
    const struct declared_queue *queue = declared_queue_of(handle);
    if (remote_link_check_room(remote_link_to(queue->vhost->broker, queue->home), task, true))
        loop_yield(handle->host->loop, task);
}

static void close_queue(struct queue *handle, bool delete)
{
    struct node_queue *queue = node_queue_of(handle);
    assert(queue->filters.count == 0);
    if (queue->subscribers)
        exchange_destroy(queue->subscribers);
    router_free(&queue->router);
    hash_free(&queue->filters);
    free(handle->losses);
    free(queue);
}

static const struct queue_ops own_ops = {.publish = deliver_here, .close = close_queue};
static const struct queue_ops relay_ops = {.publish = relay, .await_room = await_room, .close = close_queue};

static struct exchange *create_topic_exchange(struct bytes name)
{
    return exchange_create(
        &(struct exchange_spec){name, exchange_type_find(BYTES("topic"), &(struct error){0}), .arguments = BYTES("")});
}

static struct exchange *ensure_routed(struct router *router, struct bytes name)
{
    struct exchange *routed = router_find_volatile(router, name);
    if (!routed)
        routed = RING_PUSH(&router->volatile_exchanges, struct exchange *) = create_topic_exchange(name);
    return routed;
}

static struct node_queue *ensure_queue(struct vhost *vhost, struct bytes exchange, uint64_t node)
{
    struct broker *broker = vhost->broker;
    char text[sizeof NAME_PREFIX + 16 + UINT8_MAX + 1];
    int size = snprintf(text, sizeof text, NAME_PREFIX "%" PRIx64 ".", node);
    put_bytes((uint8_t *)text + size, exchange);
    struct bytes name = {(uint8_t *)text, (size_t)size + exchange.size};
    struct declared_queue *declared = HASH_FIND(&vhost->reply_queues, name, struct declared_queue, by_name);
    if (declared)
        return node_queue_of(declared->handle);
    declared = declared_queue_create_unlogged(vhost, name, node);
    bool is_own = node == nodes_own_id(broker);
    struct node_queue *queue = xmalloc(sizeof *queue);
    *queue = (struct node_queue){
        .handle = {.ops = is_own ? &own_ops : &relay_ops, .host = &broker->host, .identity = &declared->identity},
        .routed = ensure_routed(&vhost->router, exchange),
        .subscribers = is_own ? create_topic_exchange(exchange) : NULL,
    };
    router_init(&queue->router, NULL);
    declared->handle = &queue->handle;
    return queue;
}

/* ---- Bindings ---- */

/* Returns whether that has changed anything. */
static bool set_binding(struct exchange *exchange, struct destination *destination, struct bytes key,
                        struct bytes filter, bool is_wanted)
{
    struct buffer arguments = {0};
    table_add_string(&arguments, MQTT_FILTER_KEY, filter);
    struct binding_spec spec = {destination, key, buffer_bytes(&arguments)};
    struct binding *binding = exchange_find_binding(exchange, &spec);
    bool changes = is_wanted == !binding;
    if (changes && is_wanted)
        exchange_bind(exchange, &spec);
    else if (changes)
        exchange_unbind(binding);
    buffer_free(&arguments);
    return changes;
}

static void set_routed(struct node_queue *queue, struct bytes key, struct bytes filter, bool is_wanted)
{
    set_binding(queue->routed, &declared_of(queue)->destination, key, filter, is_wanted);
    declared_of(queue)->vhost->broker->generation++;
}

static void announce_filter(const struct node_queue *queue, uint64_t node, struct bytes key, struct bytes filter,
                            bool is_wanted)
{
    struct buffer rest = {0};
    add_names(&rest, queue);
    buffer_add_short(&rest, key);
    buffer_add_short(&rest, filter);
    announce(declared_of(queue)->vhost->broker, node, is_wanted ? ANNOUNCE_BIND : ANNOUNCE_UNBIND, buffer_bytes(&rest));
    buffer_free(&rest);
}

void volatile_subscribe(struct volatile_subscriber *subscriber, struct vhost *vhost, struct bytes exchange,
                        struct bytes key, struct bytes filter)
{
    if (!subscriber->queue) {
        subscriber->queue = ensure_queue(vhost, exchange, nodes_own_id(vhost->broker));
        destination_init(&subscriber->destination, DESTINATION_QUEUE, BYTES(""));
    }
    struct node_queue *queue = subscriber->queue;
    if (!set_binding(queue->subscribers, &subscriber->destination, key, filter, true))
        return;
    struct filter_use *use = HASH_FIND(&queue->filters, filter, struct filter_use, by_filter);
    if (!use) {
        use = xcalloc(1, sizeof *use + filter.size);
        put_bytes(use->filter, filter);
        hash_add(&queue->filters, &use->by_filter, (struct bytes){use->filter, filter.size});
        set_routed(queue, key, filter, true);
        announce_filter(queue, 0, key, filter, true);
    }
    use->count++;
}

static void release_filter(struct node_queue *queue, struct bytes key, struct bytes filter)
{
    struct filter_use *use = HASH_FIND(&queue->filters, filter, struct filter_use, by_filter);
    if (--use->count > 0)
        return;
    set_routed(queue, key, filter, false);
    announce_filter(queue, 0, key, filter, false);
    hash_remove(&queue->filters, &use->by_filter);
    free(use);
}

static struct bytes filter_of(const struct binding *binding)
{
    return table_string(binding->spec.arguments, MQTT_FILTER_KEY);
}

void volatile_unsubscribe(struct volatile_subscriber *subscriber, struct bytes filter)
{
    if (!subscriber->queue)
        return;
    LIST_EACH (binding, &subscriber->destination.bindings, struct binding, in_destination) {
        if (filter.data && !bytes_equal(filter, filter_of(binding)))
            continue;
        release_filter(subscriber->queue, binding->spec.key, filter_of(binding));
        exchange_unbind(binding);
    }
}

/* ---- Other nodes ---- */

bool volatile_receive(struct broker *broker, uint64_t node, enum announcement_kind kind, struct scanner *in)
{
    struct vhost *vhost = vhost_find(broker, scan_short(in));
    struct bytes exchange = scan_short(in);
    if (exchange.size == 0)
        scanner_fail(in);
    if (!vhost || in->failed)
        return kind != ANNOUNCE_BIND;
    if (kind != ANNOUNCE_MESSAGE) {
        struct bytes key = scan_short(in), filter = scan_short(in);
        set_routed(ensure_queue(vhost, exchange, node), key, filter, kind == ANNOUNCE_BIND);
        return true;
    }
    struct message *message = remote_scan_message(in);
    if (message)
        deliver_here(&ensure_queue(vhost, exchange, nodes_own_id(broker))->handle, message, (struct confirm_token){0});
    message_release(message);
    return true;
}

void volatile_announce_all(struct broker *broker, uint64_t node)
{
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name)
        HASH_EACH (queue, &vhost->reply_queues, struct declared_queue, by_name)
            if (queue->handle && queue->handle->ops == &own_ops)
                LIST_EACH (binding, &queue->destination.bindings, struct binding, in_destination)
                    announce_filter(node_queue_of(queue->handle), node, binding->spec.key, filter_of(binding), true);
}

void volatile_forget_node(struct broker *broker, uint64_t node)
{
    broker->generation++;
    HASH_EACH (vhost, &broker->vhosts, struct vhost, by_name)
        HASH_EACH (queue, &vhost->reply_queues, struct declared_queue, by_name)
            if (queue->handle && queue->handle->ops == &relay_ops && queue->home == node)
                vhost_unbind_all(vhost, &queue->destination);
}
