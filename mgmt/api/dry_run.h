/* dry_run.h: what a change of policies would delete. The caller plans the change, and each queue whose policy would
 * differ is then asked in turn, wherever it is.
 * Ownership: a dry run is the state of its call, and copies what it is given. */
#pragma once

#include "broker/ops/admin.h"
#include "mgmt/http/call.h"

struct dry_run;

/* Gives NULL unless the query has dry_run=true. Returns false, with the call refused, if its value is misspelt. */
bool dry_run_begin(struct api_call *call, struct dry_run **run);
/* `spec` must be valid. NULL plans to delete the policy. */
void dry_run_plan(struct dry_run *run, struct policy_names names, const struct policy_spec *spec);
/* The answer, to which the caller may add members. */
json_t *dry_run_report(struct dry_run *run);
/* Asks the queues, and answers the call. */
void dry_run_finish(struct dry_run *run);
