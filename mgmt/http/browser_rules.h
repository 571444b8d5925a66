/* browser_rules.h: which web pages may use the API, and the headers that tell a browser so. */
#pragma once

#include "mgmt/http/http_request.h"
#include "mgmt/web_options.h"

/* Adds the configured security headers, and those of CORS if the request's origin is allowed. */
void browser_add_headers(const struct web_options *options, struct http_request *request);
/* A browser that has been given a login for the API adds it to requests that other sites make, too. */
bool browser_is_from_other_site(const struct web_options *options, struct http_request *request);
