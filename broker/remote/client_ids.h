/* client_ids.h: one owner for each MQTT client id of a vhost, across the cluster. A new claim ends any established
 * one. Between claims that cross, or that meet when a partition ends, the later wins.
 * Ownership: a claim lives inside its connection. Threading: loop thread only. */
#pragma once

#include "broker/remote/announcements.h"

struct client_id_claim {
    struct hash_link by_names;
    void (*lost)(struct client_id_claim *claim); /* Must call client_ids_release(). */
    void (*partition_ended)(struct client_id_claim *claim);
    uint64_t rank;       /* Rises with time. */
    bool is_established; /* Its owner sets this after announcements_await(). */
    bool is_superseded;  /* It has lost to a claim that did not wait for it, and so may be long under way. */
};

/* Both names have at most 255 bytes. */
void client_ids_claim(struct broker *broker, struct client_id_claim *claim, struct bytes vhost, struct bytes id);
/* Does nothing unless the claim has been made. */
void client_ids_release(struct broker *broker, struct client_id_claim *claim);

/* For announcements.c. */
void client_ids_receive(struct broker *broker, uint64_t node, struct scanner *in);
void client_ids_announce_all(struct broker *broker, uint64_t node);
void client_ids_note_partition_ended(struct broker *broker);
