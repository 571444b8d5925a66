#include "mgmt/http/browser_rules.h"

#include <strings.h>

static bool lists_origin(const struct web_options *options, const char *origin)
{
    RING_EACH (allowed, &options->cors_origins, struct named_value)
        if (strcasecmp(allowed->value, origin) == 0)
            return true;
    return false;
}

static void add_if_set(struct http_request *request, const char *name, const char *value)
{
    if (value)
        http_add_header(request, name, value);
}

void browser_add_headers(const struct web_options *options, struct http_request *request)
{
    add_if_set(request, "Strict-Transport-Security", options->hsts);
    add_if_set(request, "X-XSS-Protection", options->xss_protection);
    add_if_set(request, "X-Frame-Options", options->frame_options);
    const char *origin = options->cors_origins.count ? http_header(request, "Origin") : NULL;
    bool is_listed = origin && lists_origin(options, origin);
    /* A cache must not give an answer without these headers to a site that is allowed. */
    add_if_set(request, "Vary", options->cors_origins.count ? "Origin" : NULL);
    if (!origin || !(is_listed || lists_origin(options, "*")))
        return;
    http_add_header(request, "Access-Control-Allow-Origin", origin);
    /* With "*", a page must bring its own login, and cannot use the one that the browser remembers. */
    add_if_set(request, "Access-Control-Allow-Credentials", is_listed ? "true" : NULL);
    if (request->method != HTTP_OPTIONS)
        return;
    char age[24];
    snprintf(age, sizeof age, "%" PRId64, options->cors_max_age);
    http_add_header(request, "Access-Control-Max-Age", age);
    http_add_header(request, "Access-Control-Allow-Methods", "HEAD, GET, PUT, POST, PATCH, DELETE, OPTIONS");
    add_if_set(request, "Access-Control-Allow-Headers", http_header(request, "Access-Control-Request-Headers"));
}

static bool is_host_of(const char *origin, const char *hosts)
{
    const char *authority = strstr(origin, "://");
    struct bytes rest = bytes_of(hosts ? hosts : "");
    return authority && hosts && bytes_equal_any_case(bytes_take_word(&rest, ','), authority + strlen("://"));
}

/* A page can set none of the headers that count here, unless the browser has first asked for our consent. */
bool browser_is_from_other_site(const struct web_options *options, struct http_request *request)
{
    const char *origin = http_header(request, "Origin"), *site = http_header(request, "Sec-Fetch-Site");
    const char *type = http_header(request, "Content-Type");
    bool needs_consent = request->method != HTTP_POST || (type && strncasecmp(type, "application/json", 16) == 0);
    if (!origin || http_header(request, "X-Requested-With") || lists_origin(options, origin) ||
        (needs_consent && lists_origin(options, "*")))
        return false;
    if (site)
        return strcmp(site, "same-origin") != 0;
    return !is_host_of(origin, http_header(request, "Host")) &&
           !is_host_of(origin, http_header(request, "X-Forwarded-Host"));
}
