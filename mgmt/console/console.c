#include "mgmt/console/console.h"

#include "mgmt/http/call.h"

static const char *const headers[][2] = {
    {"Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
                                "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
                                "require-trusted-types-for 'script'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Referrer-Policy", "same-origin"},
    {"Cache-Control", "no-cache"},
};

static void add_headers(struct http_request *request)
{
    for (size_t i = 0; i < LENGTH(headers); i++)
        http_add_header(request, headers[i][0], headers[i][1]);
}

static const struct console_file *find_file(struct bytes name)
{
    const struct console_file *file = console_files;
    while (file->name && !bytes_equal(name, bytes_of(file->name)))
        file++;
    return file->name ? file : NULL;
}

static void send_file(struct http_request *request, const struct console_file *file)
{
    const char *known = http_header(request, "If-None-Match");
    bool is_known = known && strcmp(known, file->tag) == 0;
    add_headers(request);
    http_add_header(request, "Content-Type", file->type);
    http_add_header(request, "ETag", file->tag);
    http_reply(request, is_known ? STATUS_NOT_MODIFIED : STATUS_OK, is_known ? BYTES("") : file->contents);
}

/* Takes over the location. */
static void redirect(struct http_request *request, enum status status, char *location)
{
    http_add_header(request, "Location", location);
    free(location);
    http_reply(request, (int)status, BYTES(""));
}

/* Identity providers have these paths on record from RabbitMQ's console. */
static bool is_callback(struct bytes path)
{
    return bytes_equal(path, BYTES("/js/oidc-oauth/login-callback.html")) ||
           bytes_equal(path, BYTES("/js/oidc-oauth/logout-callback.html"));
}

bool console_serve(struct http_request *request, struct bytes rest)
{
    if (request->method != HTTP_GET || (rest.size && rest.data[0] != '/'))
        return false;
    const struct console_file *file = find_file(rest.size <= 1 ? BYTES("index.html") : bytes_skip(rest, 1));
    /* The page names the others relative to itself, so its path must end with a slash. */
    if (rest.size == 0)
        redirect(request, STATUS_MOVED, xformat("%.*s/", BYTES_ARGS(request->path)));
    else if (is_callback(rest))
        redirect(request, STATUS_SEE_OTHER, xformat("../../?%.*s", BYTES_ARGS(request->query)));
    else if (file)
        send_file(request, file);
    else
        return false;
    return true;
}

bool console_render_with_token(struct buffer *out, struct http_request *request, struct bytes token)
{
    const struct console_file *page = find_file(BYTES("index.html"));
    if (!page)
        return false;
    add_headers(request);
    http_add_header(request, "Cache-Control", "no-store");
    buffer_add(out, page->contents);
    buffer_format(out, "<meta name=\"access-token\" content=\"%.*s\" />\n", BYTES_ARGS(token));
    return true;
}
