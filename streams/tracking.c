#include "streams/tracking.h"

#include "core/base/scanner.h"

void tracking_init(struct tracking *tracking)
{
    *tracking = (struct tracking){0};
    list_init(&tracking->order);
}

void tracking_clear(struct tracking *tracking)
{
    LIST_EACH (tracked, &tracking->order, struct tracked, in_order)
        free(tracked);
    hash_free(&tracking->names);
    tracking_init(tracking);
}

struct tracked *tracking_find(const struct tracking *tracking, struct bytes name)
{
    return HASH_FIND(&tracking->names, name, struct tracked, by_name);
}

const struct tracked *tracking_victim(const struct tracking *tracking, struct bytes name)
{
    if (tracking->names.count < TRACKED_MAX || tracking_find(tracking, name))
        return NULL;
    return LIST_FIRST(&tracking->order, struct tracked, in_order);
}

void tracking_remove(struct tracking *tracking, struct bytes name)
{
    struct tracked *tracked = tracking_find(tracking, name);
    if (!tracked)
        return;
    hash_remove(&tracking->names, &tracked->by_name);
    list_remove(&tracked->in_order);
    free(tracked);
}

void tracking_put(struct tracking *tracking, struct bytes name, uint64_t value)
{
    const struct tracked *victim = tracking_victim(tracking, name);
    if (victim)
        tracking_remove(tracking, victim->by_name.key);
    struct tracked *tracked = tracking_find(tracking, name);
    if (!tracked) {
        tracked = xcalloc(1, sizeof *tracked + name.size);
        put_bytes(tracked->name, name);
        hash_add(&tracking->names, &tracked->by_name, (struct bytes){tracked->name, name.size});
    }
    tracked->value = value;
    list_remove(&tracked->in_order);
    list_add(&tracking->order, &tracked->in_order);
}

void tracking_save(const struct tracking *tracking, struct buffer *out)
{
    LIST_EACH (tracked, &tracking->order, struct tracked, in_order) {
        buffer_add_short(out, tracked->by_name.key);
        buffer_add_varint(out, tracked->value);
    }
}

bool tracking_restore(struct tracking *tracking, struct bytes saved)
{
    struct scanner in = scanner_of(saved);
    while (in.rest.size) {
        struct bytes name = scan_short(&in);
        tracking_put(tracking, name, scan_varint(&in));
    }
    return !in.failed;
}
