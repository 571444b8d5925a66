/* The commands on federation links that need more than one fixed request. */
#include "mgmt/ctl/ctl.h"

bool select_link(struct invocation *run, const json_t *row)
{
    return !option_text(run, "only-down") || json_object_get(row, "error");
}

/* The route needs the link's vhost and node, which the listing tells. */
void run_restart_link(struct invocation *run)
{
    const json_t *links = request(run, run->command->request, NULL, NULL).body;
    bool found = false;
    for (size_t i = 0; i < json_array_size(links); i++) {
        const json_t *link = json_array_get(links, i);
        if (!text_is(link, "id", run->arguments[0]))
            continue;
        struct invocation named = *run;
        named.arguments = (const char *[]){text_at(link, "vhost"), run->arguments[0], text_at(link, "node")};
        named.argument_count = 3;
        request(&named, "DELETE federation-links/vhost/{1}/{2}/{3}/restart", NULL, NULL);
        found = true;
    }
    if (!found)
        fail(run, EX_UNAVAILABLE, "Link with the given ID was not found");
    print_done(run, NULL);
}
