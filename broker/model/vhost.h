/* vhost.h: a vhost's exchanges, queues and policies. They change only while a command is being applied. A vhost is
 * described by a field table:
 *
 *   description, tags (separated by commas), default_queue_type, protected_from_deletion (boolean),
 *   max-connections, max-queues, max-storage-bytes, max-publish-rate (negative for no limit),
 *   deleting (1 once its deletion has begun)
 */
#pragma once

#include "broker/model/placement.h"
#include "broker/stats/meter.h"
#include "exchange/router.h"
#include "policy/policy.h"

struct broker;

#define VHOST_DESCRIPTION BYTES("description")
#define VHOST_TAGS BYTES("tags")
#define VHOST_DEFAULT_QUEUE_TYPE BYTES("default_queue_type")
#define VHOST_PROTECTED BYTES("protected_from_deletion")
#define VHOST_DELETING BYTES("deleting")
#define VHOST_MAX_CONNECTIONS BYTES("max-connections")
#define VHOST_MAX_QUEUES BYTES("max-queues")

struct vhost {
    struct broker *broker;
    struct hash_link by_name;
    struct bytes name, description;
    struct hash_table exchanges, queues, parameters;
    struct declared_queue *mqtt_store; /* It is not among the queues. NULL until a client needs it. */
    struct policies policies;
    struct router router;

    /* The rest is this node's own, and is not logged. */
    uint32_t connection_count;
    struct meter *meter;
    struct hash_table reply_queues; /* See reply_queue.h and volatile_subscriptions.h. */
    struct policy_update *update;   /* NULL unless one is running. */
    struct tracer *tracer;          /* NULL unless tracing is on. */
    struct quota *quota;            /* NULL unless it limits its storage or its publish rate. */
};

/* As in "queue 'q' in vhost '/'". */
struct label {
    char text[560];
};

struct label vhost_label(const struct vhost *vhost, enum destination_kind kind, struct bytes name);
/* Fills `err` with the usual text for a missing queue or exchange, and returns false. */
bool vhost_lacks(const struct vhost *vhost, enum destination_kind kind, struct bytes name, struct error *err);

struct vhost *vhost_find(const struct broker *broker, struct bytes name);
/* The default exchange and the amq.* set. */
void vhost_add_standard_exchanges(struct vhost *vhost);
/* The new vhost has the standard exchanges. */
struct vhost *vhost_create(struct broker *broker, struct bytes name);
/* With `delete`, the queues' messages go too. */
void vhost_destroy(struct broker *broker, struct vhost *vhost, bool delete);
bool vhost_is_being_deleted(const struct vhost *vhost);
bool vhost_is_protected(const struct vhost *vhost);
/* Brings the exchange in line with the policies. */
void vhost_apply_policies(const struct vhost *vhost, struct exchange *exchange);
enum queue_type vhost_default_queue_type(const struct broker *broker, const struct vhost *vhost);
/* The type for a queue whose arguments name none. */
enum queue_type vhost_type_for_queue(const struct broker *broker, const struct vhost *vhost,
                                     const struct queue_spec *spec);
/* Whether there is room for `count` more queues, of which `new_queue` is the last. */
bool vhost_check_queue_limit(const struct vhost *vhost, struct bytes new_queue, size_t count, struct error *err);
/* What a binding can lead to; NULL if it is missing. */
struct destination *vhost_find_destination(const struct vhost *vhost, enum destination_kind kind, struct bytes name);

struct exchange *vhost_find_exchange(const struct vhost *vhost, struct bytes name);
void vhost_add_exchange(struct vhost *vhost, const struct exchange_spec *spec);
bool vhost_check_exchange(const struct vhost *vhost, const struct exchange *current, const struct exchange_spec *wanted,
                          struct error *err);
/* These three also delete the auto-delete exchanges that lose their last binding. */
void vhost_delete_exchange(struct vhost *vhost, struct exchange *exchange);
void vhost_unbind(struct vhost *vhost, struct binding *binding);
void vhost_unbind_all(struct vhost *vhost, struct destination *destination);
