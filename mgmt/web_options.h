/* web_options.h: what the configuration says about the HTTP API and the metrics. The strings are NULL if not set. */
#pragma once

#include "core/base/named_value.h"

struct web_options {
    struct ring cors_origins; /* Holds struct named_value. */
    int64_t cors_max_age;     /* Seconds. */
    char *hsts, *xss_protection, *frame_options;
    int64_t session_timeout; /* Minutes after which the console logs out; zero for never. */
    bool locks_operator_policies, locks_replicas;
    bool metrics_need_login;
    char *metrics_path;
};
