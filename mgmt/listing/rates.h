/* rates.h: meters as members of a row: a figure as "NAME", and its rate and samples as "NAME_details". */
#pragma once

#include "mgmt/http/document.h"
#include "mgmt/listing/view.h"

/* Meters to add up. Any of them may be NULL. */
struct metered {
    const struct meter *const *meters;
    size_t count;
};

#define METERED(one) ((struct metered){(const struct meter *const[]){one}, 1})

enum rates_subject { RATES_OF_CLIENTS, RATES_OF_QUEUE, RATES_OF_EXCHANGE };

/* As "message_stats". */
void rates_add_messages(json_t *row, const struct view *view, struct metered metered, enum rates_subject subject);
/* "messages", "messages_ready" and "messages_unacknowledged". */
void rates_add_lengths(json_t *row, const struct view *view, struct metered metered);
/* "recv_oct" and "send_oct". */
void rates_add_bytes(json_t *row, const struct view *view, struct metered metered);
/* "connection_created" and its kin, for this node. */
void rates_add_churn(json_t *row, const struct view *view);
