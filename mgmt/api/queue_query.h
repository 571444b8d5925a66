/* queue_query.h: a call that puts one query to a queue. The query is freed with the call. */
#pragma once

#include "mgmt/http/call.h"

/* The caller fills in its question, and asks. The answer completes the call's request, for api_await(). */
struct query *api_begin_query(struct api_call *call, enum query_kind kind);
struct query *api_query(const struct api_call *call);
