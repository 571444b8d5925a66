/* console.h: serves the web console's files, which the build puts into the program. They need no login. */
#pragma once

#include "core/base/buffer.h"
#include "mgmt/http/http_request.h"

struct console_file {
    const char *name, *type;
    const char *tag; /* For ETag. */
    struct bytes contents;
};

/* Ends with a row that has no name. It is made by console/bundle.js, or is that of mgmt/console/absent.c. */
extern const struct console_file console_files[];

/* `rest` is the path after any prefix. Returns false, and does nothing, if it is none of the console's. */
bool console_serve(struct http_request *request, struct bytes rest);
/* Writes the console's page with a token that it is to log in with, and adds the page's headers. The token must hold
 * nothing that HTML would interpret. Returns false if the console was not built. */
bool console_render_with_token(struct buffer *out, struct http_request *request, struct bytes token);
