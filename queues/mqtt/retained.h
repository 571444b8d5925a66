/* retained.h: retained messages, in the order of their topics. Each member drops expired ones in its own time, since
 * none is ever read. Private to this folder. */
#pragma once

#include "queues/mqtt/mqtt_store.h"

struct retained_set {
    struct loop *loop;
    struct ring entries; /* Of pointers. */
    size_t size;         /* About the memory that it holds. */
    size_t expiring_count, sweep_position;
    struct timer sweep;
};

void retained_init(struct retained_set *set, struct loop *loop);
/* The set can be used again. */
void retained_clear(struct retained_set *set);
/* Holds the message. An empty one removes that of its topic. */
void retained_put(struct retained_set *set, struct message *message);
/* Whether the set stays within its bounds, given that `pending` bytes are about to be put before the message. */
bool retained_has_room(const struct retained_set *set, const struct message *message, size_t pending);
size_t retained_cost(const struct message *message);
/* Answers QUERY_RETAINED. */
void retained_search(const struct retained_set *set, struct bytes question, struct buffer *answer);

/* A topic, because expired messages may go between two slices. Zeroed, it is the start. */
struct retained_cursor {
    uint8_t size;
    uint8_t topic[MQTT_TOPIC_SIZE_MAX];
};

/* Both use a series of records. The first stops once `out` has that size, and returns whether it has added the last. */
bool retained_save(const struct retained_set *set, struct retained_cursor *next, struct buffer *out, size_t size);
bool retained_put_records(struct retained_set *set, struct bytes records);
