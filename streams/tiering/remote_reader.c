#include "streams/tiering/remote_reader.h"

#include "streams/tiering/tier.h"

enum { WINDOW_GROWTH = 4, WINDOW_MAX = 24 };

struct located_block {
    const struct cached_part *part;
    /* Also set for a block that has yet to load: the offset up to which the missing part reaches, and its blocks. */
    uint64_t end, count;
};

static enum log_read locate_in(const struct tier *tier, const struct manifest_item *object, struct entry_target target,
                               struct cache_access *access, struct located_block *found)
{
    struct tiering *tiering = tier_tiering(tier);
    struct part_address address = {tier_item_name(tier, object), object, NULL};
    found->end = object->end.offset;
    found->count = 1 + (object->end.position - object->first.position) / tiering->options.block_size;
    enum log_read result = object_cache_get(&tiering->cache, &address, access, &found->part);
    if (result != LOG_READ_FOUND)
        return result;
    const struct ring *blocks = &found->part->blocks;
    size_t index = target.key == TARGET_OFFSET
                       ? ring_search(blocks, offsetof(struct indexed_block, end_offset), target.value + 1)
                       : ring_search(blocks, offsetof(struct indexed_block, last_timestamp), target.value);
    address.block = ring_at(blocks, index);
    found->end = address.block->end_offset;
    found->count = 1;
    return index == 0 ? LOG_READ_FOUND : object_cache_get(&tiering->cache, &address, access, &found->part);
}

static void prefetch(const struct tier *tier, uint64_t offset, uint32_t window)
{
    struct cache_access access = {0};
    struct located_block found;
    for (uint64_t count = 0; count < window && offset < tier->manifest.local_first; count += found.count) {
        struct entry_target target = {TARGET_OFFSET, offset};
        struct manifest_item object;
        if (tier_find_object(tier, target, &access, &object) != LOG_READ_FOUND)
            return;
        locate_in(tier, &object, target, &access, &found);
        offset = found.end;
    }
}

static enum log_read locate(const struct tier *tier, struct entry_target target, struct cache_access *access,
                            struct located_block *found)
{
    const struct stream *stream = tier->stream;
    struct manifest_item object;
    enum log_read result = tier_find_object(tier, target, access, &object);
    if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
        return result;
    /* A page still lists the objects that retention has deleted. */
    if (target.key == TARGET_TIME && (result == LOG_READ_END || object.end.offset <= stream->first_offset))
        return LOG_READ_END;
    if (target.key == TARGET_TIME || (result == LOG_READ_FOUND && object.first.offset <= target.value))
        return locate_in(tier, &object, target, access, found);
    error_format(&access->err, ERROR_INTERNAL, "damage to its log has cost the name of the object with offset %" PRIu64,
                 target.value);
    return LOG_READ_DAMAGED;
}

/* A reader that pauses would only let its prefetched blocks expire. */
static void adjust_window(struct remote_reader *reader, struct entry_target target)
{
    if (target.key != TARGET_OFFSET || target.value != reader->block_end ||
        reader->loop->now - reader->block_read_at > CACHE_EXPIRY / 2)
        reader->window = 0;
    else if (reader->has_waited)
        reader->window = MIN(WINDOW_GROWTH * (reader->window + 1), WINDOW_MAX);
}

enum log_read remote_read(struct remote_reader *reader, const struct tier *tier, struct log_reader *log,
                          struct entry_target target, struct entry *entry)
{
    if (log->fault)
        return LOG_READ_DAMAGED;
    if (log_read_held(log, target, entry))
        return LOG_READ_FOUND;
    log_reader_close(log);
    remote_reader_close(reader);
    struct cache_access access = {.wake = &reader->loaded};
    struct located_block found;
    enum log_read result = locate(tier, target, &access, &found);
    reader->has_waited |= result == LOG_READ_WAIT;
    if (result == LOG_READ_WAIT && access.err.code)
        reader->outage = error_copy(&access.err);
    if (result == LOG_READ_DAMAGED)
        log->fault = error_copy(&access.err);
    if (result != LOG_READ_FOUND)
        return result;
    log_reader_hold(log, found.part->block, found.part->entries, target);
    adjust_window(reader, target);
    reader->has_waited = false;
    reader->block_end = found.end;
    reader->block_read_at = reader->loop->now;
    prefetch(tier, found.end, reader->window);
    bool is_in_block = log_read_held(log, target, entry);
    assert(is_in_block);
    return LOG_READ_FOUND;
}

static void on_loaded(struct task *task)
{
    struct remote_reader *reader = CONTAINER_OF(task, struct remote_reader, loaded);
    loop_defer(reader->loop, reader->wake);
}

void remote_reader_init(struct remote_reader *reader, struct loop *loop, struct task *wake)
{
    *reader = (struct remote_reader){.loaded.run = on_loaded, .loop = loop, .wake = wake};
}

void remote_reader_close(struct remote_reader *reader)
{
    task_cancel(&reader->loaded);
    free(reader->outage);
    reader->outage = NULL;
}
