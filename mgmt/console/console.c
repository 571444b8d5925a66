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

static void send_file(struct http_request *request, const struct console_file *file)
{
    const char *known = http_header(request, "If-None-Match");
    bool is_known = known && strcmp(known, file->tag) == 0;
    for (size_t i = 0; i < LENGTH(headers); i++)
        http_add_header(request, headers[i][0], headers[i][1]);
    http_add_header(request, "Content-Type", file->type);
    http_add_header(request, "ETag", file->tag);
    http_reply(request, is_known ? STATUS_NOT_MODIFIED : STATUS_OK, is_known ? BYTES("") : file->contents);
}

/* The page names the others relative to itself, so its path must end with a slash. */
static void redirect(struct http_request *request)
{
    char *location = xformat("%.*s/", BYTES_ARGS(request->path));
    http_add_header(request, "Location", location);
    free(location);
    http_reply(request, STATUS_MOVED, BYTES(""));
}

bool console_serve(struct http_request *request, struct bytes rest)
{
    if (request->method != HTTP_GET || (rest.size && rest.data[0] != '/'))
        return false;
    if (rest.size == 0) {
        redirect(request);
        return true;
    }
    struct bytes name = rest.size == 1 ? BYTES("index.html") : bytes_skip(rest, 1);
    const struct console_file *file = console_files;
    while (file->name && !bytes_equal(name, bytes_of(file->name)))
        file++;
    if (file->name)
        send_file(request, file);
    return file->name != NULL;
}
