/* Deletes the objects of a living stream that it no longer needs: those that retention has removed, orphans, and old
 * checkpoints. It acts on what a stored checkpoint has, so that a restore never finds an object missing. Every verdict
 * rests on committed state, so a deposed leader does no harm. */
#include "streams/tiering/tier_leader.h"

enum { SWEEPS_PER_ORPHAN_AGE = 24 };

static struct tier_leader *leader_of(struct object_scan *scan)
{
    return CONTAINER_OF(scan, struct tier_leader, gc.scan);
}

static enum scan_verdict visit_trimmed(struct object_scan *scan, const struct listed_object *object)
{
    uint64_t end = leader_of(scan)->gc.trimmed_end;
    struct range offsets;
    if (!item_name_parse(&object->name, &offsets, &(bool){0}))
        return SCAN_KEEP;
    if (offsets.first >= end)
        return SCAN_STOP;
    return offsets.end <= end ? SCAN_DELETE : SCAN_KEEP;
}

/* An object is an orphan only if the manifest has another of its kind for its first offset. It can then never be
 * logged. One that lies in a gap of the manifest may be the only copy of its messages, and stays. */
static enum scan_verdict visit_orphan(struct object_scan *scan, const struct listed_object *object)
{
    struct tier_leader *leader = leader_of(scan);
    struct object_gc *gc = &leader->gc;
    const struct tier *tier = leader->tier;
    struct range offsets;
    bool is_page;
    if (!item_name_parse(&object->name, &offsets, &is_page))
        return SCAN_KEEP;
    if (offsets.end <= gc->trimmed_end)
        return SCAN_DELETE;
    if (offsets.first >= leader->checkpoints.written.end ||
        object->modified + tier_tiering(tier)->options.orphan_age > tier_leader_loop(leader)->wall) {
        gc->next_swept_end = MIN(gc->next_swept_end, offsets.first);
        return SCAN_STOP;
    }
    struct entry_target target = {TARGET_OFFSET, offsets.first};
    const struct manifest_item *found = manifest_items_find(&tier->manifest.items, target);
    if (!found || (is_page && !found->is_page))
        return SCAN_KEEP;
    struct manifest_item item = *found;
    struct cache_access access = {.wake = &gc->page_loaded};
    enum log_read result = is_page ? LOG_READ_FOUND : tier_find_object(tier, target, &access, &item);
    if (result != LOG_READ_FOUND)
        return result == LOG_READ_WAIT ? SCAN_WAIT : SCAN_KEEP;
    bool is_orphan =
        item.first.offset <= offsets.first && strcmp(tier_item_name(tier, &item).text, object->name.text) != 0;
    return is_orphan ? SCAN_DELETE : SCAN_KEEP;
}

/* A leader that has written only one checkpoint learns here which came before it, and deletes the rest next time. */
static enum scan_verdict visit_own_checkpoint(struct tier_leader *leader, struct checkpoint_name name)
{
    struct checkpoint_writer *writer = &leader->checkpoints;
    if (name.index >= writer->written.index)
        return SCAN_KEEP;
    if (name.is_unfinished || name.index < writer->previous_index)
        return SCAN_DELETE;
    writer->previous_index = name.index;
    return SCAN_KEEP;
}

static enum scan_verdict visit_checkpoint(struct object_scan *scan, const struct listed_object *object)
{
    struct tier_leader *leader = leader_of(scan);
    size_t epoch_count = leader->checkpoints.written.epoch_count;
    struct checkpoint_name name;
    if (!checkpoint_name_parse(&object->name, &name))
        return SCAN_KEEP;
    for (size_t i = 0; i < epoch_count; i++)
        if (tier_epoch_equals(name.epoch, tier_epoch_at(leader->tier, i)) &&
            tier_right_of(leader->tier, i) != EPOCH_INHERITED)
            return i + 1 < epoch_count ? SCAN_DELETE : visit_own_checkpoint(leader, name);
    return SCAN_KEEP;
}

static void start_scan(struct tier_leader *leader, struct object_request *listing, object_visitor *visit)
{
    object_scan_start(&leader->gc.scan, tier_tiering(leader->tier)->options.store, listing, visit, &leader->wake);
}

/* Starts the phase's scan of the next epoch in which the stream may delete. Returns false if there is none. */
static bool scan_next_epoch(struct tier_leader *leader)
{
    struct object_gc *gc = &leader->gc;
    const struct tier *tier = leader->tier;
    while (gc->next_epoch < tier->manifest.epochs.count && tier_right_of(tier, gc->next_epoch) == EPOCH_INHERITED)
        gc->next_epoch++;
    if (gc->next_epoch == tier->manifest.epochs.count)
        return false;
    struct tier_epoch epoch = tier_epoch_at(tier, gc->next_epoch++);
    if (gc->phase == GC_RETENTION)
        start_scan(leader, object_list(epoch_prefix(epoch), NO_OBJECT_NAME), visit_trimmed);
    else
        start_scan(leader, object_list(epoch_prefix(epoch), epoch_name_before(epoch, gc->swept_end)), visit_orphan);
    return true;
}

/* An epoch that has just been adopted has yet to be looked at. */
static void note_adoptions(struct tier_leader *leader)
{
    struct object_gc *gc = &leader->gc;
    size_t count = 0;
    for (size_t i = 0; i < leader->tier->manifest.epochs.count; i++)
        count += tier_right_of(leader->tier, i) != EPOCH_INHERITED;
    if (count != gc->deletable_epochs)
        gc->trimmed_end = gc->swept_end = gc->sweep_at = 0;
    gc->deletable_epochs = count;
}

/* A sweep for orphans also repeats retention's scan, which finds uploads that have arrived late. */
static bool begin_pass(struct tier_leader *leader)
{
    struct object_gc *gc = &leader->gc;
    uint64_t first_offset = leader->checkpoints.written.first_offset;
    note_adoptions(leader);
    if (first_offset == gc->trimmed_end && !tier_leader_has_reached(leader, gc->sweep_at))
        return false;
    gc->phase = GC_RETENTION;
    gc->trimmed_end = first_offset;
    gc->next_epoch = first_offset ? 0 : leader->tier->manifest.epochs.count;
    return true;
}

/* A page is uploaded long after its first object, so its orphans may still appear from this offset on. */
static uint64_t paged_end(const struct manifest *manifest)
{
    size_t index = manifest_first_object(manifest);
    return index ? RING_AT(&manifest->items, struct manifest_item, index - 1).end.offset : manifest->start.offset;
}

static void begin_next_phase(struct tier_leader *leader)
{
    struct object_gc *gc = &leader->gc;
    uint64_t now = tier_leader_loop(leader)->now;
    gc->next_epoch = 0;
    if (gc->phase == GC_RETENTION && now >= gc->sweep_at) {
        gc->phase = GC_ORPHANS;
        gc->next_swept_end = MIN(leader->checkpoints.written.end, paged_end(&leader->tier->manifest));
        gc->sweep_at = now + tier_tiering(leader->tier)->options.orphan_age / SWEEPS_PER_ORPHAN_AGE;
    } else if (gc->phase == GC_ORPHANS) {
        gc->phase = GC_CATALOG;
        gc->swept_end = gc->next_swept_end;
        struct digest stream = checkpoint_writer_name(leader, leader->checkpoints.written).stream;
        start_scan(leader, object_list(catalog_prefix(stream), NO_OBJECT_NAME), visit_checkpoint);
    } else {
        gc->phase = GC_IDLE;
    }
}

void object_gc_continue(struct tier_leader *leader)
{
    struct object_gc *gc = &leader->gc;
    if (leader->checkpoints.written.epoch_count != leader->tier->manifest.epochs.count)
        return;
    while (object_scan_continue(&gc->scan) && (gc->phase != GC_IDLE || begin_pass(leader)))
        if (gc->phase == GC_CATALOG || !scan_next_epoch(leader))
            begin_next_phase(leader);
}

static void on_page_loaded(struct task *task)
{
    struct tier_leader *leader = CONTAINER_OF(task, struct tier_leader, gc.page_loaded);
    loop_defer(tier_leader_loop(leader), &leader->wake);
}

void object_gc_init(struct object_gc *gc)
{
    *gc = (struct object_gc){.page_loaded.run = on_page_loaded};
}

void object_gc_close(struct object_gc *gc)
{
    object_scan_end(&gc->scan);
    task_cancel(&gc->page_loaded);
}
