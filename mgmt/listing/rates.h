/* rates.h: meters as members of a row: a value as "NAME", and its rate and samples as "NAME_details". */
#pragma once

#include "core/json/document.h"
#include "mgmt/listing/view.h"

/* Meters to add up. Any of them may be NULL. */
struct metered {
    const struct meter *const *meters;
    size_t count;
};

#define METERED(one) ((struct metered){(const struct meter *const[]){one}, 1})

enum rates_subject { RATES_OF_CLIENTS, RATES_OF_QUEUE, RATES_OF_EXCHANGE };

/* Adds "message_stats". */
void rates_add_messages(json_t *row, const struct view *view, struct metered metered, enum rates_subject subject);
/* Adds "messages", "messages_ready" and "messages_unacknowledged". */
void rates_add_lengths(json_t *row, const struct view *view, struct metered metered);
/* Adds "recv_oct" and "send_oct". */
void rates_add_bytes(json_t *row, const struct view *view, struct metered metered);
/* Adds this node's churn counters, such as "connection_created". */
void rates_add_churn(json_t *row, const struct view *view);
