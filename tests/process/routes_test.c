/* Walks the route table as each kind of user. */
#include "mgmt/http/routes.h"

#include <criterion/criterion.h>

#include "process/web.h"

static struct program program;

struct kind_of_user {
    const char *name, *tags;
    bool has_permission;
    unsigned audiences, audiences_without_vhost; /* A bit for each that it belongs to. */
};

static const char *example_of(const struct api_route *route)
{
    const char *line = text_printf("%s /api", http_method_name(route->method));
    for (struct bytes rest = bytes_of(route->path); rest.size;) {
        struct bytes word = bytes_take_word(&rest, '/');
        line = text_printf("%s/%.*s", line, BYTES_ARGS(word.data[0] == '{' ? BYTES("x") : word));
    }
    return line;
}

static void walk_routes(const struct kind_of_user *user)
{
    for (const struct api_route *route = api_routes; route < api_routes + api_route_count; route++) {
        unsigned audiences = user->audiences | (strstr(route->path, "{vhost}") ? 0 : user->audiences_without_vhost);
        bool allowed = route->access_level == FOR_ANYONE || (audiences >> route->access_level & 1);
        /* A body that is no object stops a change after the check. The vhost cannot be deleted meanwhile. */
        if (allowed && route->handle == api_protect_vhost)
            continue;
        const char *body = route->method == HTTP_GET || route->method == HTTP_DELETE ? NULL : "7";
        struct web_answer answer =
            WEB(&program, example_of(route), body, user->name ? text_printf("%s:secret", user->name) : "");
        cr_assert((answer.status != 401) == allowed && answer.status != 405 && answer.status != 500, "%s as %s: %d %s",
                  example_of(route), user->name ? user->name : "nobody", answer.status, answer.text);
    }
}

Test(routes, every_route_admits_just_its_audience)
{
    enum {
        MANAGE = 1 << FOR_MANAGEMENT | 1 << FOR_OBSERVER,
        POLICIES = MANAGE | 1 << FOR_POLICYMAKER,
        MONITOR = MANAGE | 1 << FOR_MONITORING,
    };
    static const struct kind_of_user users[] = {
        {"untagged", "other", true, 0, 0},
        {"manager", "management", true, MANAGE, 0},
        {"outside-manager", "management", false, 0, MANAGE},
        {"policymaker", "policymaker", true, POLICIES, 0},
        {"outside-policymaker", "policymaker", false, 0, POLICIES},
        {"monitor", "monitoring", true, MONITOR, 0},
        {"outside-monitor", "monitoring", false, 1 << FOR_OBSERVER, MONITOR},
        {"administrator", "administrator", false, ~0U, 0},
    };
    program_init(&program);
    program_start(&program);
    web_expect(&program, 201, "PUT vhosts/x", "{'protected_from_deletion': true}");
    /* Every route shares the check of a password, and repeated failures are slowed, so one is enough. */
    cr_assert_eq(WEB(&program, "GET /api/overview", .login = "stranger:secret").status, 401);
    walk_routes(&(struct kind_of_user){0});
    for (const struct kind_of_user *user = users; user < users + LENGTH(users); user++) {
        web_expect(&program, 201, text_printf("PUT users/%s", user->name),
                   text_printf("{'password': 'secret', 'tags': '%s'}", user->tags));
        if (user->has_permission)
            web_expect(&program, 201, text_printf("PUT permissions/x/%s", user->name),
                       "{'configure': '.*', 'write': '.*', 'read': '.*'}");
        walk_routes(user);
    }
    program_free(&program);
}
