#include "streams/tiering/object_cache.h"

#include "core/base/logger.h"

enum { EXPIRY_INTERVAL = 1000 /* Milliseconds. A fault is remembered for no longer than this. */ };

struct cache_slot {
    struct cached_part part;
    struct object_cache *cache;
    struct hash_link by_key;
    uint8_t key[OBJECT_NAME_SIZE + sizeof(uint64_t)];
    struct list in_order, waiters;
    size_t size;
    uint64_t used_at;
    bool is_read;

    struct object_request *request; /* NULL once it has loaded. */
    struct task attempted;
    struct manifest_item item;
    struct indexed_block expected; /* Zeroed for a head. */
    struct error *fault;
    struct missing_object missing; /* Zeroed unless the fault is that the store lacks the object. */
};

static struct loop *loop_of(const struct object_cache *cache)
{
    return cache->store->loop;
}

static void end_loading(struct cache_slot *slot)
{
    struct object_cache *cache = slot->cache;
    cache->loading_size -= slot->size;
    object_request_release(&slot->request);
    list_move_all(&loop_of(cache)->soon, &cache->waiting_for_room);
}

static void evict(struct cache_slot *slot)
{
    struct object_cache *cache = slot->cache;
    assert(list_empty(&slot->waiters));
    if (slot->request)
        end_loading(slot);
    cache->size -= slot->size;
    cache->unread_size -= slot->is_read ? 0 : slot->size;
    hash_remove(&cache->slots, &slot->by_key);
    list_remove(&slot->in_order);
    task_cancel(&slot->attempted);
    ring_free(&slot->part.items);
    ring_free(&slot->part.blocks);
    block_release(slot->part.block);
    free(slot->fault);
    free(slot);
}

static void expire(struct timer *timer)
{
    struct object_cache *cache = CONTAINER_OF(timer, struct object_cache, expiry);
    HASH_EACH (slot, &cache->slots, struct cache_slot, by_key) {
        if (list_empty(&slot->waiters) && (slot->fault || loop_of(cache)->now - slot->used_at >= CACHE_EXPIRY))
            evict(slot);
        else if (slot->fault)
            list_move_all(&loop_of(cache)->soon, &slot->waiters);
    }
    if (cache->slots.count)
        timer_set(loop_of(cache), timer, EXPIRY_INTERVAL);
}

static void touch(struct cache_slot *slot)
{
    struct object_cache *cache = slot->cache;
    slot->used_at = loop_of(cache)->now;
    list_remove(&slot->in_order);
    if (!slot->request && !slot->missing.checked_at)
        list_add(slot->is_read ? &cache->read : &cache->unread, &slot->in_order);
}

/* ---- Verifying ---- */

static const char *take_page(struct cache_slot *slot, const struct object_header *header)
{
    struct scanner in = scanner_of(header->body);
    manifest_items_scan(&slot->part.items, &in);
    const struct manifest_item *last = ring_last(&slot->part.items);
    bool is_sound = !in.failed && last && memcmp(&last->end, &slot->item.end, sizeof last->end) == 0;
    RING_EACH (item, &slot->part.items, const struct manifest_item)
        is_sound &= !item->is_page && item->epoch <= slot->item.epoch;
    return is_sound ? NULL : "its items are malformed";
}

static const char *take_head(struct cache_slot *slot, struct bytes bytes)
{
    struct object_header header;
    const char *fault = object_header_parse(bytes, slot->item.is_page ? OBJECT_PAGE : OBJECT_ENTRIES, &header);
    if (fault || header.checksum != slot->item.checksum)
        return fault ? fault : "it is not the object that the stream has uploaded";
    if (slot->item.is_page)
        return take_page(slot, &header);
    if ((fault = block_index_parse(&header, &slot->part.blocks)))
        return fault;
    const struct indexed_block *last = ring_last(&slot->part.blocks);
    if (last->end_offset != slot->item.end.offset || last->last_timestamp != slot->item.end.timestamp)
        return "its index does not match the manifest";
    slot->part.entries = bytes_skip(bytes, header.size);
    return indexed_block_verify(ring_first(&slot->part.blocks), slot->part.entries);
}

static void take_result(struct cache_slot *slot)
{
    struct object_request *request = slot->request;
    if (!request->err.code) {
        slot->part.block = block_hold(request->block);
        slot->part.entries = (struct bytes){request->block->data, request->size};
        const char *fault = slot->expected.size ? indexed_block_verify(&slot->expected, slot->part.entries)
                                                : take_head(slot, slot->part.entries);
        if (fault)
            error_format(&request->err, ERROR_INTERNAL, "%s in the object store is corrupt: %s", request->name.text,
                         fault);
    }
    if (request->err.code == ERROR_NOT_FOUND)
        slot->missing.checked_at = MAX(loop_of(slot->cache)->now, 1);
    if (request->err.code) {
        request->err.code = ERROR_INTERNAL;
        slot->fault = error_copy(&request->err);
    }
    end_loading(slot);
    /* Readers may wait at a missing object for long. It cannot be evicted meanwhile, so it must not take room. */
    if (slot->missing.checked_at) {
        slot->cache->size -= slot->size;
        slot->cache->unread_size -= slot->size;
        slot->size = 0;
    }
    touch(slot);
}

/* Waiters also run after a failed attempt, so that those that may not wait for the store can give up. */
static void on_attempted(struct task *task)
{
    struct cache_slot *slot = CONTAINER_OF(task, struct cache_slot, attempted);
    list_move_all(&loop_of(slot->cache)->soon, &slot->waiters);
    if (slot->request->is_done)
        take_result(slot);
}

/* ---- Loading ---- */

static size_t cost_of(const struct part_address *address)
{
    /* A page takes more room once its items are decoded. */
    enum { PAGE_EXPANSION = 5 };
    const struct manifest_item *item = address->item;
    size_t size =
        address->block ? address->block->size : (size_t)item->head_size * (item->is_page ? PAGE_EXPANSION : 1);
    return size + sizeof(struct cache_slot) + sizeof(struct object_request);
}

static void evict_for(struct object_cache *cache, struct list *slots, size_t size)
{
    LIST_EACH (slot, slots, struct cache_slot, in_order) {
        if (cache->size + size <= cache->budget)
            return;
        evict(slot);
    }
}

/* A quarter of the budget is kept for demand. A part that is larger than the budget is loaded alone. */
static bool make_room(struct object_cache *cache, size_t size, bool is_prefetch)
{
    if (is_prefetch ? cache->unread_size + size > cache->budget / 4 * 3
                    : cache->loading_size && cache->loading_size + size > cache->budget / 8 * 7)
        return false;
    evict_for(cache, &cache->read, size);
    evict_for(cache, &cache->unread, size);
    return true;
}

/* Returns NULL if there is no room now. */
static struct cache_slot *load(struct object_cache *cache, const struct part_address *address, struct bytes key,
                               bool is_prefetch)
{
    /* The address may point into a part that is about to be evicted, so it is copied first. */
    struct cache_slot draft = {
        .part = {.items = RING_OF(struct manifest_item), .blocks = RING_OF(struct indexed_block)},
        .cache = cache,
        .size = cost_of(address),
        .attempted.run = on_attempted,
        .item = *address->item,
        .expected = address->block ? *address->block : (struct indexed_block){0},
    };
    if (!make_room(cache, draft.size, is_prefetch))
        return NULL;
    struct cache_slot *slot = xmalloc(sizeof *slot);
    *slot = draft;
    list_init(&slot->waiters);
    put_bytes(slot->key, key);
    hash_add(&cache->slots, &slot->by_key, (struct bytes){slot->key, key.size});
    cache->size += slot->size;
    cache->unread_size += slot->size;
    cache->loading_size += slot->size;
    struct object_request *get = object_get(address->name, slot->expected.position,
                                            slot->expected.size ? slot->expected.size : slot->item.head_size);
    slot->request = object_store_submit(cache->store, get, &slot->attempted);
    if (!timer_is_set(&cache->expiry))
        timer_set(loop_of(cache), &cache->expiry, EXPIRY_INTERVAL);
    return slot;
}

/* A fault counts only when it is in a reader's way, because retention may delete an object that was prefetched. */
static enum log_read report_fault(struct cache_slot *slot, struct cache_access *access)
{
    struct object_cache *cache = slot->cache;
    access->err = *slot->fault;
    if (access->wake && !slot->is_read) {
        logger_limited(LOGGER_ERROR, "%s", slot->fault->text);
        cache->damage = *slot->fault;
        cache->damage_found_at = loop_of(cache)->now;
        cache->damage_count++;
    }
    return LOG_READ_DAMAGED;
}

static enum log_read wait_in(struct list *waiters, struct cache_access *access, const struct error *failure)
{
    if (access->wake)
        list_add(waiters, &access->wake->link);
    if (access->wake && failure)
        access->err = *failure;
    return LOG_READ_WAIT;
}

enum log_read object_cache_get(struct object_cache *cache, const struct part_address *address,
                               struct cache_access *access, const struct cached_part **part)
{
    uint8_t space[OBJECT_NAME_SIZE + sizeof(uint64_t)];
    uint8_t *end =
        put_bytes(put_u64(space, address->block ? address->block->position : 0), bytes_of(address->name.text));
    struct bytes key = {space, (size_t)(end - space)};
    struct cache_slot *slot = HASH_FIND(&cache->slots, key, struct cache_slot, by_key);
    if (!slot && !(slot = load(cache, address, key, !access->wake)))
        return wait_in(&cache->waiting_for_room, access, cache->store->failing ? &cache->store->failure : NULL);
    if (slot->request) {
        touch(slot);
        return wait_in(&slot->waiters, access, object_request_is_failing(slot->request) ? &slot->request->err : NULL);
    }
    if (access->wake && slot->missing.checked_at && !missing_object_is_lost(&slot->missing, address->replica))
        return wait_in(&slot->waiters, access, NULL);
    enum log_read result = slot->fault ? report_fault(slot, access) : LOG_READ_FOUND;
    if (access->wake && !slot->is_read) {
        slot->is_read = true;
        cache->unread_size -= slot->size;
    }
    touch(slot);
    *part = &slot->part;
    return result;
}

void object_cache_init(struct object_cache *cache, struct object_store *store, size_t budget)
{
    *cache = (struct object_cache){.store = store, .budget = budget, .expiry.fire = expire};
    list_init(&cache->unread);
    list_init(&cache->read);
    list_init(&cache->waiting_for_room);
}

void object_cache_close(struct object_cache *cache)
{
    HASH_EACH (slot, &cache->slots, struct cache_slot, by_key)
        evict(slot);
    hash_free(&cache->slots);
    timer_cancel(loop_of(cache), &cache->expiry);
}
