/* modify.h: logs the details of an AMQP 1.0 outcome, and applies them whenever the message leaves the queue. */
#pragma once

#include "queues/engine/backlog.h"

/* Logs a warning in place of what exceeds the bounds. */
void modify_note(struct backlog *backlog, const struct queue *queue, const struct queue_item *item,
                 struct outcome_details details);

static inline struct modification modify_find(const struct backlog *backlog, const struct queue_item *item)
{
    const struct modifications *set = &backlog->queue_state->levels[item->level].modifications;
    return set->size && item->logged ? modifications_find(set, item->offset) : (struct modification){0};
}

/* Returns a reference to the item's message as it has been modified. The message must be in memory. */
struct message *modify_apply(const struct backlog *backlog, const struct queue_item *item);
