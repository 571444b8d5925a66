#include "mgmt/listing/table_scan.h"

static void add_vhost(struct table_scan *scan, const struct vhost *vhost)
{
    if (vhost && view_sees_vhost(scan->view, vhost->name, ROLE_ADMINISTRATOR))
        buffer_add_short(&scan->vhosts, vhost->name);
}

void table_scan_begin(struct table_scan *scan, const struct view *view, const struct row_source *sources)
{
    *scan = (struct table_scan){.view = view, .source = sources};
    if (view->parts[PART_VHOST].data) {
        add_vhost(scan, vhost_find(view_broker(view), view->parts[PART_VHOST]));
        return;
    }
    HASH_EACH (vhost, broker_table(view_broker(view), TABLE_VHOSTS), struct vhost, by_name)
        add_vhost(scan, vhost);
}

static void visit_some(struct table_scan *scan, struct vhost *vhost)
{
    const struct row_source *source = scan->source;
    const struct hash_table *table = vhost ? (const void *)((const char *)vhost + source->table)
                                           : broker_table(view_broker(scan->view), (enum broker_table)source->table);
    struct bytes selected = scan->view->parts[source->selector];
    struct hash_link *link = selected.data ? hash_find(table, selected) : hash_scan(table, &scan->cursor);
    for (; link; link = selected.data ? NULL : link->next)
        source->visit(scan, vhost, link);
}

static void step_in_vhost(struct table_scan *scan)
{
    struct bytes name = {scan->vhosts.data + scan->at + 1, scan->vhosts.data[scan->at]};
    struct vhost *vhost = vhost_find(view_broker(scan->view), name);
    if (vhost)
        visit_some(scan, vhost);
    else
        scan->cursor = 0;
    if (scan->cursor == 0)
        scan->at += 1 + name.size;
}

bool table_scan_step(struct table_scan *scan)
{
    if (!scan->source->visit)
        return false;
    if (scan->source->table == SIZE_MAX)
        scan->source->visit(scan, NULL, NULL);
    else if (!scan->source->in_vhost)
        visit_some(scan, NULL);
    else if (scan->at < scan->vhosts.size)
        step_in_vhost(scan);
    if (scan->cursor == 0 && (!scan->source->in_vhost || scan->at == scan->vhosts.size)) {
        scan->source++;
        scan->at = 0;
    }
    return true;
}

void table_scan_end(struct table_scan *scan)
{
    buffer_free(&scan->vhosts);
}
