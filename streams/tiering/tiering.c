#include "streams/tiering/tiering.h"

enum { UPLOAD_BUDGET = 4 /* In full objects. */, DAMAGE_TIME = 300000 /* Milliseconds. */ };

static void admit(struct task *own)
{
    struct tiering *tiering = CONTAINER_OF(own, struct tiering, admit);
    size_t size = tiering->options.object_size;
    /* Objects exceed their size by a part of an entry, so the last one is admitted if half of it fits. */
    while (!list_empty(&tiering->waiting) &&
           tiering->options.store->put_size + tiering->draft_count * size + size / 2 <= UPLOAD_BUDGET * size) {
        struct task *task = LIST_POP(&tiering->waiting, struct task, link);
        tiering->draft_count++;
        task->run(task);
    }
}

void tiering_init(struct tiering *tiering, const struct tiering_options *options, const struct tiering_ops *ops)
{
    *tiering = (struct tiering){.options = *options, .ops = ops, .admit.run = admit};
    list_init(&tiering->waiting);
    object_cache_init(&tiering->cache, options->store, options->cache_size);
    options->store->put_ended = &tiering->admit;
}

void tiering_close(struct tiering *tiering)
{
    object_cache_close(&tiering->cache);
    tiering->options.store->put_ended = NULL;
    task_cancel(&tiering->admit);
}

void tiering_await_draft(struct tiering *tiering, struct task *task)
{
    list_add(&tiering->waiting, &task->link);
    loop_defer(tiering->options.store->loop, &tiering->admit);
}

void tiering_end_draft(struct tiering *tiering)
{
    tiering->draft_count--;
    loop_defer(tiering->options.store->loop, &tiering->admit);
}

bool tiering_has_room(const struct tiering *tiering)
{
    return tiering->options.store->put_size <= (UPLOAD_BUDGET + 2) * tiering->options.object_size;
}

const char *tiering_fault(const struct tiering *tiering)
{
    const struct object_store *store = tiering->options.store;
    const struct object_cache *cache = &tiering->cache;
    if (store->failing)
        return store->failure.text;
    return cache->damage_count && store->loop->now - cache->damage_found_at < DAMAGE_TIME ? cache->damage.text : NULL;
}
