/* Holds docs/reference/openapi.yaml to the route table. It relies on that file's layout: one path or method to a line.
 */
#include "core/base/file.h"
#include "mgmt/http/routes.h"
#include "support/literals.h"

static const char *const audiences[] = {"anyone",      "management", "observer",
                                        "policymaker", "monitoring", "administrator"};

static const struct api_route *find_route(struct bytes path, struct bytes method)
{
    for (const struct api_route *route = api_routes; route < api_routes + api_route_count; route++)
        if (bytes_equal(path, bytes_of(route->path)) &&
            strncasecmp((const char *)method.data, http_method_name(route->method), method.size) == 0)
            return route;
    cr_assert_fail("%.*s %.*s is described, but is no route", BYTES_ARGS(method), BYTES_ARGS(path));
    abort();
}

static bool take_prefix(struct bytes *line, struct bytes prefix)
{
    bool found = bytes_start_with(*line, prefix);
    *line = bytes_skip(*line, found ? prefix.size : 0);
    return found;
}

Test(openapi, it_describes_just_the_routes_and_who_may_call_them)
{
    struct buffer text = {0};
    struct error err;
    cr_assert(file_read(&text, REFERENCE_DIRECTORY "/openapi.yaml", MIB, &err), "%s", err.text);
    unsigned *described = xcalloc(api_route_count, sizeof *described);
    struct bytes path = {0}, method = BYTES("");
    for (struct bytes rest = buffer_bytes(&text); rest.size;) {
        struct bytes line = bytes_take_word(&rest, '\n');
        if (bytes_equal(line, BYTES("components:")))
            break;
        if (take_prefix(&line, BYTES("  /"))) {
            path = bytes_take_word(&line, ':');
        } else if (take_prefix(&line, BYTES("      x-audience: "))) {
            const struct api_route *route = find_route(path, method);
            assert_bytes(line, bytes_of(audiences[route->access_level]));
            described[route - api_routes]++;
        } else if (path.size && take_prefix(&line, BYTES("    ")) && line.size && line.data[0] != ' ') {
            method = bytes_take_word(&line, ':');
            if (!bytes_equal(method, BYTES("parameters")))
                find_route(path, method);
        }
    }
    for (size_t i = 0; i < api_route_count; i++)
        cr_expect_eq(described[i], 1, "%s %s is described %u times", http_method_name(api_routes[i].method),
                     api_routes[i].path, described[i]);
    free(described);
    buffer_free(&text);
}
