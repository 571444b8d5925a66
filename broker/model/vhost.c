#include <inttypes.h>
#include <stdio.h>

#include "broker/model/parameter.h"
#include "broker/model/policy_update.h"
#include "broker/model/state.h"
#include "policy/equivalence.h"

static const struct {
    const char *name, *type;
    bool internal;
} standard_exchanges[] = {
    {"", "direct", false},
    {"amq.direct", "direct", false},
    {"amq.fanout", "fanout", false},
    {"amq.topic", "topic", false},
    {"amq.headers", "headers", false},
    {"amq.match", "headers", false},
    {"amq.rabbitmq.trace", "topic", true},
};

struct label vhost_label(const struct vhost *vhost, enum destination_kind kind, struct bytes name)
{
    struct label label;
    snprintf(label.text, sizeof label.text, "%s '%.*s' in vhost '%.*s'",
             kind == DESTINATION_QUEUE ? "queue" : "exchange", BYTES_ARGS(name), BYTES_ARGS(vhost->name));
    return label;
}

bool vhost_lacks(const struct vhost *vhost, enum destination_kind kind, struct bytes name, struct error *err)
{
    return error_set(err, ERROR_NOT_FOUND, "no %s", vhost_label(vhost, kind, name).text);
}

struct vhost *vhost_find(const struct broker *broker, struct bytes name)
{
    return HASH_FIND(&broker->vhosts, name, struct vhost, by_name);
}

struct exchange *vhost_find_exchange(const struct vhost *vhost, struct bytes name)
{
    return HASH_FIND(&vhost->exchanges, name, struct exchange, by_name);
}

struct destination *vhost_find_destination(const struct vhost *vhost, enum destination_kind kind, struct bytes name)
{
    if (kind == DESTINATION_QUEUE) {
        struct declared_queue *queue = declared_queue_find(vhost, name);
        return queue ? &queue->destination : NULL;
    }
    struct exchange *exchange = vhost_find_exchange(vhost, name);
    return exchange ? &exchange->destination : NULL;
}

static struct destination *look_up(struct router *router, enum destination_kind kind, struct bytes name)
{
    struct vhost *vhost = CONTAINER_OF(router, struct vhost, router);
    if (kind != DESTINATION_QUEUE)
        return vhost_find_destination(vhost, kind, name);
    struct declared_queue *queue = vhost->broker->hooks->find_reply_queue(vhost, name);
    if (!queue)
        queue = HASH_FIND(&vhost->queues, name, struct declared_queue, by_name);
    return queue ? &queue->destination : NULL;
}

static bool is_local(struct destination *queue)
{
    return declared_queue_is_served_here(declared_queue_at(queue));
}

void vhost_add_standard_exchanges(struct vhost *vhost)
{
    for (size_t i = 0; i < LENGTH(standard_exchanges); i++) {
        struct error unused;
        struct exchange_spec spec = {
            .name = bytes_of(standard_exchanges[i].name),
            .type = exchange_type_find(bytes_of(standard_exchanges[i].type), &unused),
            .durable = true,
            .internal = standard_exchanges[i].internal,
        };
        vhost_add_exchange(vhost, &spec);
    }
}

struct vhost *vhost_create(struct broker *broker, struct bytes name)
{
    struct vhost *vhost = xcalloc(1, sizeof *vhost);
    vhost->broker = broker;
    vhost->name = bytes_copy(name);
    vhost->meter = meter_create(true);
    router_init(&vhost->router, look_up);
    vhost->router.is_local = is_local;
    hash_add(&broker->vhosts, &vhost->by_name, vhost->name);
    vhost_add_standard_exchanges(vhost);
    return vhost;
}

static void destroy_exchange(struct vhost *vhost, struct exchange *exchange, bool delete)
{
    if (exchange->delayed_store)
        declared_queue_destroy(vhost->broker, delayed_store_of(exchange), delete);
    meter_free(&vhost->broker->meters, &exchange->meter);
    bulk_delete_exchange(vhost->broker, exchange);
}

void vhost_destroy(struct broker *broker, struct vhost *vhost, bool delete)
{
    HASH_EACH (exchange, &vhost->exchanges, struct exchange, by_name) {
        hash_remove(&vhost->exchanges, &exchange->by_name);
        destroy_exchange(vhost, exchange, delete);
    }
    HASH_EACH (queue, &vhost->queues, struct declared_queue, by_name)
        declared_queue_destroy(broker, queue, delete);
    if (vhost->mqtt_store)
        declared_queue_destroy(broker, vhost->mqtt_store, delete);
    HASH_EACH (queue, &vhost->reply_queues, struct declared_queue, by_name)
        declared_queue_destroy(broker, queue, true);
    broker->hooks->set_tracing(vhost, false);
    quota_free(vhost->quota);
    policy_update_end(vhost);
    policies_free(&vhost->policies);
    parameters_free(&vhost->parameters);
    meter_free(&broker->meters, &vhost->meter);
    bytes_free(vhost->description);
    hash_remove(&broker->vhosts, &vhost->by_name);
    router_free(&vhost->router);
    bytes_free(vhost->name);
    free(vhost);
}

bool vhost_is_being_deleted(const struct vhost *vhost)
{
    return table_integer(vhost->description, VHOST_DELETING, 0) != 0;
}

bool vhost_is_protected(const struct vhost *vhost)
{
    struct field field;
    return table_find(vhost->description, VHOST_PROTECTED, &field) && field_is_true(field);
}

enum queue_type vhost_default_queue_type(const struct broker *broker, const struct vhost *vhost)
{
    enum queue_type type;
    struct error unset;
    struct bytes name = table_string(vhost->description, VHOST_DEFAULT_QUEUE_TYPE);
    return name.size && queue_type_find(name, &type, &unset) ? type : broker->options.default_queue_type;
}

/* Only a classic queue can be exclusive, transient or auto-delete, so the vhost's default does not reach those. */
enum queue_type vhost_type_for_queue(const struct broker *broker, const struct vhost *vhost,
                                     const struct queue_spec *spec)
{
    return spec->durable && !spec->auto_delete ? vhost_default_queue_type(broker, vhost) : QUEUE_CLASSIC;
}

bool vhost_check_queue_limit(const struct vhost *vhost, struct bytes new_queue, size_t count, struct error *err)
{
    int64_t limit = table_integer(vhost->description, VHOST_MAX_QUEUES, -1);
    if (limit < 0 || vhost->queues.count + count <= (uint64_t)limit)
        return true;
    return error_set(err, ERROR_INVALID,
                     "cannot declare queue '%.*s': queue limit in vhost '%.*s' (%" PRId64 ") is reached",
                     BYTES_ARGS(new_queue), BYTES_ARGS(vhost->name), limit);
}

void vhost_apply_policies(const struct vhost *vhost, struct exchange *exchange)
{
    struct policy_match match = policies_match(&vhost->policies, POLICY_EXCHANGES, exchange->spec.name);
    exchange_set_alternate(exchange, policy_match_alternate(&match, exchange->spec.arguments));
}

void vhost_add_exchange(struct vhost *vhost, const struct exchange_spec *spec)
{
    struct exchange *exchange = exchange_create(spec);
    vhost_apply_policies(vhost, exchange);
    hash_add(&vhost->exchanges, &exchange->by_name, exchange->spec.name);
}

bool vhost_check_exchange(const struct vhost *vhost, const struct exchange *current, const struct exchange_spec *wanted,
                          struct error *err)
{
    const struct exchange_spec *spec = &current->spec;
    struct label label = vhost_label(vhost, DESTINATION_EXCHANGE, spec->name);
    return equivalent_word("type", exchange_type_name(wanted->type), exchange_type_name(spec->type), label.text, err) &&
           equivalent_flag("durable", wanted->durable, spec->durable, label.text, err) &&
           equivalent_flag("auto_delete", wanted->auto_delete, spec->auto_delete, label.text, err) &&
           equivalent_flag("internal", wanted->internal, spec->internal, label.text, err) &&
           equivalent_argument(ALTERNATE_EXCHANGE_KEY, wanted->arguments, spec->arguments, label.text, err);
}

/* The exchange leaves the table now and waits in a ring, so that a long chain of deletions needs no recursion. */
static void schedule_deletion(struct vhost *vhost, struct exchange *exchange, struct ring *to_delete)
{
    if (vhost_find_exchange(vhost, exchange->spec.name) != exchange)
        return;
    hash_remove(&vhost->exchanges, &exchange->by_name);
    RING_PUSH(to_delete, struct exchange *) = exchange;
}

static void unbind(struct vhost *vhost, struct binding *binding, struct ring *to_delete)
{
    struct exchange *source = binding->source;
    if (binding->spec.destination->is_deleted)
        exchange_retire_binding(binding);
    else
        exchange_unbind(binding);
    if (!source->spec.auto_delete || !list_empty(&source->bindings) || vhost->broker->merging ||
        vhost_find_exchange(vhost, source->spec.name) != source)
        return;
    vhost->broker->hooks->auto_deleting_exchange(vhost, source);
    schedule_deletion(vhost, source, to_delete);
}

static void unbind_all(struct vhost *vhost, struct destination *destination, struct ring *to_delete)
{
    LIST_EACH (binding, &destination->bindings, struct binding, in_destination)
        unbind(vhost, binding, to_delete);
}

static void destroy_scheduled(struct vhost *vhost, struct ring *to_delete)
{
    while (to_delete->count) {
        struct exchange *exchange = RING_AT(to_delete, struct exchange *, 0);
        ring_pop(to_delete);
        unbind_all(vhost, &exchange->destination, to_delete);
        destroy_exchange(vhost, exchange, true);
    }
    ring_free(to_delete);
}

void vhost_delete_exchange(struct vhost *vhost, struct exchange *exchange)
{
    struct ring to_delete = RING_OF(struct exchange *);
    schedule_deletion(vhost, exchange, &to_delete);
    destroy_scheduled(vhost, &to_delete);
}

void vhost_unbind(struct vhost *vhost, struct binding *binding)
{
    struct ring to_delete = RING_OF(struct exchange *);
    unbind(vhost, binding, &to_delete);
    destroy_scheduled(vhost, &to_delete);
}

void vhost_unbind_all(struct vhost *vhost, struct destination *destination)
{
    struct ring to_delete = RING_OF(struct exchange *);
    unbind_all(vhost, destination, &to_delete);
    destroy_scheduled(vhost, &to_delete);
}
