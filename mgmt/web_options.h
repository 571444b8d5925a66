/* web_options.h: what the configuration says about the HTTP API and the metrics. The strings are NULL if not set. */
#pragma once

#include "core/base/named_value.h"

/* See http/sign_on.h. The rings hold struct named_value. */
struct sign_on_options {
    bool is_enabled, hides_password_form;
    int64_t is_idp_initiated, response_type;
    char *client_id, *client_secret, *provider_url, *metadata_url, *scopes;
    struct ring authorization_parameters, token_parameters, resources;
};

struct web_options {
    struct ring cors_origins; /* Holds struct named_value. */
    int64_t cors_max_age;     /* Seconds. */
    char *hsts, *xss_protection, *frame_options;
    int64_t session_timeout; /* Minutes after which the console logs out; zero for never. */
    bool locks_operator_policies, locks_replicas;
    bool metrics_need_login;
    char *metrics_path;
    bool refuses_basic_auth; /* On the API, but not for the metrics. */
    struct sign_on_options sign_on;
};
