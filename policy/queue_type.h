/* queue_type.h: the types of queue, and the one table of how they differ. Most rows follow RabbitMQ. Which settings
 * each type takes is in setting_table.c. */
#pragma once

#include <stdbool.h>

enum queue_type { QUEUE_CLASSIC, QUEUE_QUORUM, QUEUE_STREAM, QUEUE_TYPE_COUNT };

struct queue_traits {
    /* The queue's log is a Raft group, so it can fail over. It is always durable, and its client must give it a
     * name. */
    bool is_replicated;
    bool keeps_consumed; /* Consuming removes nothing, and each consumer has a position of its own. */
    enum { CONDITIONS_CHECKED, CONDITIONS_REFUSED, CONDITIONS_IGNORED } delete_conditions;
    bool takes_shared_prefetch, takes_exclusive_consumer;
    /* A higher-priority consumer replaces the single active one, and basic.get cannot bypass that. */
    bool preempts_active_consumer;
    bool counts_deliveries;    /* Deliveries are always counted, and have a limit by default. */
    bool has_two_priorities;   /* High and normal, which are served in a ratio and not strictly. */
    bool requeues_in_sequence; /* A requeued message follows those requeued before it, and loses its old place. */
    bool has_soft_limits;      /* The length limit may be exceeded by incoming and requeued messages. */
};

static inline struct queue_traits queue_traits(enum queue_type type)
{
    static const struct queue_traits traits[QUEUE_TYPE_COUNT] = {
        [QUEUE_CLASSIC] = {.takes_shared_prefetch = true, .takes_exclusive_consumer = true},
        [QUEUE_QUORUM] = {.is_replicated = true,
                          .delete_conditions = CONDITIONS_REFUSED,
                          .preempts_active_consumer = true,
                          .counts_deliveries = true,
                          .has_two_priorities = true,
                          .requeues_in_sequence = true,
                          .has_soft_limits = true},
        [QUEUE_STREAM] = {.is_replicated = true, .keeps_consumed = true, .delete_conditions = CONDITIONS_IGNORED},
    };
    return traits[type];
}
