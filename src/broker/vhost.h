/* vhost.h: a vhost's exchanges and queues. What creates or destroys here is called only while applying a command. */
#pragma once

#include "exchange/router.h"
#include "queues/queue.h"

struct broker;

#define ALTERNATE_EXCHANGE_KEY BYTES("alternate-exchange")

struct vhost {
    struct hash_link by_name;
    struct bytes name;
    struct hash_table exchanges, queues;
    struct router router;
};

/* A queue as the topology has it. */
struct declared_queue {
    struct queue_identity identity;
    struct vhost *vhost;
    struct queue *handle; /* NULL until it is opened. */
    struct destination destination;
    struct hash_link by_name, by_id;
    uint64_t boot;  /* In which it was declared. */
    uint64_t owner; /* The client to whom it is exclusive, or zero. */
    struct list in_owner;
    bool leaving; /* Its deletion has been submitted, so it already counts as missing. */
};

/* As in "queue 'q' in vhost '/'". */
struct label {
    char text[560];
};

struct label vhost_label(const struct vhost *vhost, enum destination_kind kind, struct bytes name);
/* Fills `err` with the usual text for a missing queue or exchange, and returns false. */
bool vhost_lacks(const struct vhost *vhost, enum destination_kind kind, struct bytes name, struct error *err);

struct vhost *vhost_find(const struct broker *broker, struct bytes name);
/* It starts with the default exchange and the amq.* set. */
struct vhost *vhost_create(struct broker *broker, struct bytes name);
/* With `delete`, the queues' messages go too. */
void vhost_destroy(struct broker *broker, struct vhost *vhost, bool delete);

struct exchange *vhost_find_exchange(const struct vhost *vhost, struct bytes name);
void vhost_add_exchange(struct vhost *vhost, const struct exchange_spec *spec);
bool vhost_check_exchange(const struct vhost *vhost, const struct exchange *current, const struct exchange_spec *wanted,
                          struct error *err);
/* These three also delete the auto-delete exchanges that lose their last binding. */
void vhost_delete_exchange(struct vhost *vhost, struct exchange *exchange);
void vhost_unbind(struct vhost *vhost, struct binding *binding);
void vhost_unbind_all(struct vhost *vhost, struct destination *destination);

/* In declared_queue.c. The first does not find one that is leaving. */
struct declared_queue *declared_queue_find(const struct vhost *vhost, struct bytes name);
struct declared_queue *declared_queue_by_id(const struct broker *broker, uint64_t id);
struct declared_queue *declared_queue_create(struct broker *broker, struct vhost *vhost, const struct queue_spec *spec,
                                             uint64_t id);
void declared_queue_open(struct broker *broker, struct declared_queue *queue);
void declared_queue_destroy(struct broker *broker, struct declared_queue *queue, bool delete);
/* Submits its deletion. `request` may be NULL. */
void declared_queue_discard(struct broker *broker, struct declared_queue *queue, struct request *request);
/* Whether the client `owner` may use it. If `strict`, it must also be exclusive exactly when `owner` is not zero. */
bool declared_queue_check_owner(const struct declared_queue *queue, uint64_t owner, bool strict, struct error *err);

static inline struct declared_queue *declared_queue_at(struct destination *destination)
{
    return CONTAINER_OF(destination, struct declared_queue, destination);
}

static inline struct exchange *exchange_at(struct destination *destination)
{
    return CONTAINER_OF(destination, struct exchange, destination);
}
