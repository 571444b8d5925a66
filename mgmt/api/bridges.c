/* The status of shovels, stream mirrors and federation links. Each node lists its own workers, by vhost, name and node.
 */
#include "bridges/federation/federation.h"
#include "bridges/mirror/mirror.h"
#include "mgmt/http/routes.h"

enum { KEY_VHOST, KEY_NAME, KEY_NODE, KEY_KIND };

static struct bytes own_name(const struct view *view)
{
    return bytes_of(broker_options(view_broker(view))->node_name);
}

static struct worker *find_worker(const struct view *view, const struct row_key *key)
{
    const struct bytes *parts = key->parts;
    if (!bytes_equal(parts[KEY_NODE], own_name(view)))
        return NULL;
    return bridges_find(view->mgmt->options.bridges, parts[KEY_KIND], parts[KEY_VHOST], parts[KEY_NAME]);
}

json_t *worker_render(const struct view *view, const struct row_key *key)
{
    const struct worker *worker = find_worker(view, key);
    return worker && worker->phase != WORKER_REMOVED ? worker_row(worker) : NULL;
}

void workers_offer(struct table_scan *scan, const char *kind)
{
    const struct view *view = scan->view;
    HASH_EACH (worker, &view->mgmt->options.bridges->workers, struct worker, by_key)
        if (strcmp(worker->ops->kind, kind) == 0 && view_selects(view, PART_VHOST, worker->vhost) &&
            view_selects(view, PART_NAME, worker->name) && view_selects(view, PART_NODE, own_name(view)) &&
            (worker->vhost.size == 0 || view_sees_vhost(view, worker->vhost, ROLE_MONITORING)))
            listing_offer(scan, ROW_KEY(worker->vhost, worker->name, own_name(view), bytes_of(kind)));
}

/* A bridge outlasts the login, and only the table of users can tell a user's rights without one. An administrator could
 * import the same bridge anyway, which also runs as the operator. */
bool api_find_author(struct api_call *call, struct bytes *author)
{
    const struct principal *principal = call->client.principal;
    *author = principal_is_internal(principal) ? principal->name : BYTES("");
    return principal_is_internal(principal) || (call->view.roles & ROLE_ADMINISTRATOR) ||
           error_set(&call->request.err, ERROR_DENIED,
                     "user '%.*s' is not internal, and so needs the administrator tag to define a bridge",
                     BYTES_ARGS(principal->name));
}

/* ---- Shovels ---- */

static void offer_shovels(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    workers_offer(scan, "shovel");
}

static const struct row_source shovel_sources[] = {{offer_shovels, ONCE, PART_NONE}, {0}};

const struct collection shovel_rows = {.sources = shovel_sources, .render = worker_render, .name_part = KEY_NAME};

void api_show_shovel(struct api_call *call)
{
    struct parameter_names names = {api_part(call, PART_VHOST), COMPONENT_SHOVEL, api_part(call, PART_NAME)};
    api_reply_row(call, parameter_rows.render(&call->view, ROW_KEY(names.vhost, names.component, names.name)));
}

void api_delete_shovel(struct api_call *call)
{
    call->view.parts[PART_COMPONENT] = COMPONENT_SHOVEL;
    api_delete_parameter(call);
}

void api_restart_shovel(struct api_call *call)
{
    struct parameter_names names = {api_part(call, PART_VHOST), COMPONENT_SHOVEL, api_part(call, PART_NAME)};
    struct definition definition = {vhost_find(call->broker, names.vhost), parameter_find(call->broker, names)};
    struct bytes author;
    if (definition.parameter)
        api_await(call,
                  api_find_author(call, &author) &&
                      definition_restart(call->broker, definition, author, &call->request),
                  STATUS_NO_CONTENT, NULL);
    else
        api_reply_not_found(call);
}

/* ---- Stream mirrors ---- */

static void offer_mirrors(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    workers_offer(scan, MIRROR_KIND);
}

static const struct row_source mirror_sources[] = {{offer_mirrors, ONCE, PART_NONE}, {0}};

const struct collection mirror_rows = {.sources = mirror_sources, .render = worker_render, .name_part = KEY_NAME};

void api_promote_mirror(struct api_call *call)
{
    call->view.parts[PART_COMPONENT] = COMPONENT_MIRROR;
    api_delete_parameter(call);
}

/* ---- Federation links ---- */

static void offer_links(struct table_scan *scan, struct vhost *vhost, struct hash_link *item)
{
    workers_offer(scan, FEDERATION_LINK_KIND);
}

static json_t *render_if_down(const struct view *view, const struct row_key *key)
{
    json_t *row = worker_render(view, key);
    if (!bytes_equal(document_bytes(json_object_get(row, "status")), BYTES("running")))
        return row;
    json_decref(row);
    return NULL;
}

static const struct row_source link_sources[] = {{offer_links, ONCE, PART_NONE}, {0}};

const struct collection link_rows = {.sources = link_sources, .render = worker_render, .name_part = KEY_NAME};
const struct collection down_link_rows = {.sources = link_sources, .render = render_if_down, .name_part = KEY_NAME};
const struct collection restarted_link_rows = {.sources = link_sources, .render = worker_render};

void link_restart_by_key(const struct view *view, const struct row_key *key)
{
    struct worker *worker = find_worker(view, key);
    if (worker)
        worker_restart(worker);
}

void api_restart_link(struct api_call *call)
{
    api_for_each(call, link_restart_by_key, true);
}
