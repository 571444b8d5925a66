#include "streams/tiering/object_scan.h"

void object_scan_start(struct object_scan *scan, struct object_store *store, struct object_request *listing,
                       object_visitor *visit, struct task *wake)
{
    object_scan_end(scan);
    *scan = (struct object_scan){store, wake, visit, .listing = object_store_submit(store, listing, wake)};
}

static struct object_request **free_slot(struct object_scan *scan)
{
    for (size_t i = 0; i < SCAN_DELETES_MAX; i++)
        if (!scan->deletes[i])
            return &scan->deletes[i];
    return NULL;
}

static void visit_listed(struct object_scan *scan)
{
    struct object_request *listing = scan->listing, **slot;
    for (; scan->next < listing->listed.count; scan->next++) {
        const struct listed_object *object = ring_at(&listing->listed, scan->next);
        enum scan_verdict verdict = (slot = free_slot(scan)) ? scan->visit(scan, object) : SCAN_WAIT;
        if (verdict == SCAN_STOP)
            object_request_release(&scan->listing);
        if (verdict == SCAN_STOP || verdict == SCAN_WAIT)
            return;
        if (verdict == SCAN_DELETE)
            *slot = object_store_submit(scan->store, object_delete(object->name), scan->wake);
    }
    scan->next = 0;
    scan->listing = listing->is_truncated
                        ? object_store_submit(scan->store, object_list(listing->name, listing->resume), scan->wake)
                        : NULL;
    object_request_release(&listing);
}

bool object_scan_continue(struct object_scan *scan)
{
    for (size_t i = 0; i < SCAN_DELETES_MAX; i++)
        if (scan->deletes[i] && scan->deletes[i]->is_done)
            object_request_release(&scan->deletes[i]);
    if (scan->listing && scan->listing->is_done)
        visit_listed(scan);
    bool is_running = scan->listing;
    for (size_t i = 0; i < SCAN_DELETES_MAX; i++)
        is_running |= scan->deletes[i] != NULL;
    return !is_running;
}

void object_scan_end(struct object_scan *scan)
{
    object_request_release(&scan->listing);
    for (size_t i = 0; i < SCAN_DELETES_MAX; i++)
        object_request_release(&scan->deletes[i]);
}
