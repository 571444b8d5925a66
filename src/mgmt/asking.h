/* asking.h: a call that puts one query to a queue. The query is the call's job, and is freed with it. */
#pragma once

#include "mgmt/call.h"

/* The caller fills in its question. */
struct query *api_begin_query(struct api_call *call, enum query_kind kind);
/* Refuses the call if the query fails, and otherwise runs `then`. */
void api_ask(struct api_call *call, struct queue *queue, struct query *query, api_handler *then);
struct query *api_query(const struct api_call *call);
