/* quota.h: the vhost limits max-storage-bytes and max-publish-rate, which hold back only that vhost's publishers.
 * Both hold for the whole cluster. Ten times a second, each node tells the others what its queues hold and what its
 * clients have published. The rate is a token bucket that every node fills at the full rate and charges for the
 * publishes of all, so an excess between two reports becomes a debt that is paid off. A vhost without these limits has
 * no quota, and costs nothing. Threading: loop thread only. */
#pragma once

#include "broker/model/vhost.h"
#include "cluster/mesh.h"

#define VHOST_MAX_STORAGE BYTES("max-storage-bytes")
#define VHOST_MAX_PUBLISH_RATE BYTES("max-publish-rate")

enum quota_state { QUOTA_AVAILABLE, QUOTA_RATE_REACHED, QUOTA_STORAGE_REACHED };

/* What the quotas of one node share. */
struct quotas {
    struct mesh_service service;
    struct list all;
    struct timer tick; /* Set while there is a quota. */
};

void quotas_init(struct quotas *quotas, struct mesh *mesh);
/* Refuses a description that sets a limit which some node would ignore. */
bool quota_check_version(const struct broker *broker, struct bytes description, struct error *err);
/* Creates, changes or ends the vhost's quota, as its description says. */
void quota_configure(struct vhost *vhost);
/* Accepts NULL. */
void quota_free(struct quota *quota);

/* `size` is that of the bodies, once for each queue that gets them. */
void quota_charge(struct quota *quota, uint64_t count, uint64_t size);
bool quota_is_available(struct quota *quota);
/* Fills `why` unless a client may publish now. */
enum quota_state quota_check(struct quota *quota, struct error *why);
/* Runs `task` when clients may publish again. */
void quota_await(struct quota *quota, struct task *task);
