/* table_scan.h: iterates over some of the broker's tables in small steps, between which they may change. What is there
 * throughout is visited once.
 * Ownership: the view and the sources are borrowed. */
#pragma once

#include "mgmt/listing/view.h"

struct table_scan;

/* One table of the broker or, if `in_vhost`, one in each vhost that the view selects and may see. */
struct row_source {
    void (*visit)(struct table_scan *scan, struct vhost *vhost, struct hash_link *item);
    size_t table; /* An enum broker_table, or its offset in a vhost. */
    bool in_vhost;
    enum part selector; /* If the path has this part, only the item of that name is visited. */
};

#define IN_BROKER(table) table, false
#define IN_VHOST(member) offsetof(struct vhost, member), true
/* A source with no table, which is visited once with no item. */
#define ONCE SIZE_MAX, false

struct table_scan {
    const struct view *view;
    const struct row_source *source; /* The array ends with one that has no `visit`. */
    struct buffer vhosts;            /* The names of the vhosts to visit, as short strings. */
    size_t at;
    uint32_t cursor;
};

void table_scan_begin(struct table_scan *scan, const struct view *view, const struct row_source *sources);
/* Returns false once all has been visited. */
bool table_scan_step(struct table_scan *scan);
/* Accepts a zeroed scan. */
void table_scan_end(struct table_scan *scan);
