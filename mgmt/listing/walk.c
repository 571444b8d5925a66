#include "mgmt/listing/walk.h"

static void add_vhost(struct walk *walk, const struct vhost *vhost)
{
    if (vhost && view_sees_vhost(walk->view, vhost->name, ROLE_ADMINISTRATOR))
        buffer_add_short(&walk->vhosts, vhost->name);
}

void walk_begin(struct walk *walk, const struct view *view, const struct row_source *sources)
{
    *walk = (struct walk){.view = view, .source = sources};
    if (view->parts[PART_VHOST].data) {
        add_vhost(walk, vhost_find(view_broker(view), view->parts[PART_VHOST]));
        return;
    }
    HASH_EACH (vhost, broker_table(view_broker(view), TABLE_VHOSTS), struct vhost, by_name)
        add_vhost(walk, vhost);
}

static void visit_some(struct walk *walk, struct vhost *vhost)
{
    const struct row_source *source = walk->source;
    const struct hash_table *table = vhost ? (const void *)((const char *)vhost + source->table)
                                           : broker_table(view_broker(walk->view), (enum broker_table)source->table);
    struct bytes picked = walk->view->parts[source->picks];
    struct hash_link *link = picked.data ? hash_find(table, picked) : hash_scan(table, &walk->cursor);
    for (; link; link = picked.data ? NULL : link->next)
        source->visit(walk, vhost, link);
}

static void step_in_vhost(struct walk *walk)
{
    struct bytes name = {walk->vhosts.data + walk->at + 1, walk->vhosts.data[walk->at]};
    struct vhost *vhost = vhost_find(view_broker(walk->view), name);
    if (vhost)
        visit_some(walk, vhost);
    else
        walk->cursor = 0;
    if (walk->cursor == 0)
        walk->at += 1 + name.size;
}

bool walk_step(struct walk *walk)
{
    if (!walk->source->visit)
        return false;
    if (walk->source->table == SIZE_MAX)
        walk->source->visit(walk, NULL, NULL);
    else if (!walk->source->in_vhost)
        visit_some(walk, NULL);
    else if (walk->at < walk->vhosts.size)
        step_in_vhost(walk);
    if (walk->cursor == 0 && (!walk->source->in_vhost || walk->at == walk->vhosts.size)) {
        walk->source++;
        walk->at = 0;
    }
    return true;
}

void walk_end(struct walk *walk)
{
    buffer_free(&walk->vhosts);
}
