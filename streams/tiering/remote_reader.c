#include "streams/tiering/remote_reader.h"

#include "streams/tiering/tier.h"

enum { WINDOW_GROWTH = 4, WINDOW_MAX = 24 };

/* A seek keeps what it has learned, because loading its next part may evict the one before. */
struct remote_seek {
    struct entry_target target;
    struct manifest_item object; /* Zeroed until it is known, as is the block. */
    struct indexed_block block;
};

static enum log_read locate_in_object(const struct tier *tier, struct remote_seek *seek, struct cache_access *access,
                                      const struct cached_part **part)
{
    struct object_cache *cache = &tier_tiering(tier)->cache;
    struct part_address address = tier_item_address(tier, &seek->object);
    if (!seek->block.size) {
        enum log_read result = object_cache_get(cache, &address, access, part);
        if (result != LOG_READ_FOUND)
            return result;
        const struct ring *blocks = &(*part)->blocks;
        size_t index = seek->target.key == TARGET_OFFSET
                           ? ring_search(blocks, offsetof(struct indexed_block, end_offset), seek->target.value + 1)
                           : ring_search(blocks, offsetof(struct indexed_block, last_timestamp), seek->target.value);
        seek->block = RING_AT(blocks, struct indexed_block, index);
        if (index == 0)
            return LOG_READ_FOUND;
    }
    address.block = &seek->block;
    return object_cache_get(cache, &address, access, part);
}

/* An object's other blocks can be asked for only when its head has come. Heads are therefore loaded a window further
 * ahead, so that waiting for one does not leave the window half empty. */
static void prefetch(const struct tier *tier, uint64_t offset, uint32_t window)
{
    struct cache_access access = {0};
    const struct cached_part *part;
    for (uint64_t count = 0; count < 2 * (uint64_t)window && offset < tier->manifest.local_first; count++) {
        struct remote_seek seek = {.target = {TARGET_OFFSET, offset}};
        if (tier_find_object(tier, seek.target, &access, &seek.object) != LOG_READ_FOUND)
            return;
        bool is_head = offset <= seek.object.first.offset;
        if (count < window || is_head)
            locate_in_object(tier, &seek, &access, &part);
        bool is_passed = !seek.block.size || count >= window;
        offset = is_passed ? seek.object.end.offset : seek.block.end_offset;
        /* Such a head stands for all blocks of its object. */
        if (is_passed && is_head)
            count += (seek.object.end.position - seek.object.first.position) / tier_tiering(tier)->options.block_size;
    }
}

static enum log_read locate(const struct tier *tier, struct remote_seek *seek, struct cache_access *access,
                            const struct cached_part **part)
{
    struct entry_target target = seek->target;
    if (!seek->object.head_size) {
        struct manifest_item object;
        enum log_read result = tier_find_object(tier, target, access, &object);
        if (result == LOG_READ_WAIT || result == LOG_READ_DAMAGED)
            return result;
        if (result == LOG_READ_FOUND)
            seek->object = object;
    }
    /* A page still lists the objects that retention has deleted. */
    if (target.key == TARGET_TIME && seek->object.end.offset <= tier->stream->first_offset)
        return LOG_READ_END;
    if (target.key == TARGET_TIME || (seek->object.head_size && seek->object.first.offset <= target.value))
        return locate_in_object(tier, seek, access, part);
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
    struct remote_seek seek = {.target = target};
    if (reader->seek && reader->seek->target.key == target.key && reader->seek->target.value == target.value)
        seek = *reader->seek;
    remote_reader_close(reader);
    struct cache_access access = {.wake = &reader->loaded};
    const struct cached_part *part = NULL;
    enum log_read result = locate(tier, &seek, &access, &part);
    if (result == LOG_READ_WAIT) {
        reader->has_waited = true;
        reader->seek = xmalloc(sizeof seek);
        *reader->seek = seek;
    }
    if (result == LOG_READ_WAIT && access.err.code)
        reader->outage = error_copy(&access.err);
    if (result == LOG_READ_DAMAGED)
        log->fault = error_copy(&access.err);
    if (result != LOG_READ_FOUND)
        return result;
    log_reader_hold(log, part->block, part->entries, target);
    adjust_window(reader, target);
    reader->has_waited = false;
    reader->block_end = seek.block.end_offset;
    reader->block_read_at = reader->loop->now;
    prefetch(tier, reader->block_end, reader->window);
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
    free(reader->seek);
    reader->outage = NULL;
    reader->seek = NULL;
}
