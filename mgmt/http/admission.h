/* admission.h: who calls the API, and whether they may call the route. */
#pragma once

#include "mgmt/http/call.h"

/* Logs the caller in, or for `trusted` takes it for the operator. Then answers the call, or runs its `admitted`. */
void admission_begin(struct api_call *call, bool trusted);
